"""What a backend's results depend on. Results that differ in any of it are never merged."""

import hashlib
import sys
from functools import cache
from importlib import import_module
from pathlib import Path

import msgspec

from conformance.backends.base import Backend
from conformance.backends.user_code.search_path import is_installed
from conformance.files import Record
from conformance.results import BackendInfo, Environment

_PACKAGE = Path(__file__).resolve().parents[1]


class Provenance(Record, kw_only=True):
    backend: BackendInfo
    environment: Environment
    cpu_features: str
    code: str  # a digest of ours
    impl_code: str  # and of the user's
    ml_dtypes: str = ""  # its version

    def difference(self, other: "Provenance") -> str | None:
        """The first thing in which they differ, with both values."""
        ours, theirs = self._facts(), other._facts()
        return next(
            (f"{name} ({ours[name]} and {theirs.get(name)})" for name in ours if ours[name] != theirs.get(name)), None
        )

    def _facts(self) -> dict[str, object]:
        return {
            **{f"the library's {key.replace('_', ' ')}": v for key, v in msgspec.structs.asdict(self.backend).items()},
            **{f"the version of {name}": version for name, version in self.environment.oracle.items()},
            "the version of ml_dtypes": self.ml_dtypes,
            "CPU features": self.cpu_features,
            "platform": self.environment.platform,
            "the code of conformance": self.code,
            "the code of --impl": self.impl_code,
        }


def digest(*contents: bytes) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(content).digest() for content in contents)).hexdigest()[:16]


@cache
def code_digest() -> str:
    return digest(*(path.read_bytes() for path in sorted(_PACKAGE.rglob("*.py"))))


def process_facts(backend: Backend) -> tuple[str, str]:
    """The CPU's features, and a digest of the user's code, from the backend's process before any call."""
    features = import_module("numpy._core._multiarray_umath").__cpu_features__
    files = _users_files(backend.target.impl) if backend.target.impl else []
    contents = sorted(path.read_bytes() for path in files if path.is_file())
    return " ".join(sorted(name for name in features if features[name])), digest(*contents)


def _users_files(impl: str) -> set[Path]:
    """The file or package that was named, and each module it imported that is not an installed one."""
    place = impl.rpartition(":")[0] or impl
    files = {Path(place).resolve()}
    for name, module in list(sys.modules.items()):
        file, package = getattr(module, "__dict__", {}).get("__file__"), name.partition(".")[0]
        if isinstance(file, str) and package != "conformance":
            path = Path(file).resolve()
            if package == place.partition(".")[0] or not (is_installed(file) or path.is_relative_to(_PACKAGE)):
                files.add(path)
    return files
