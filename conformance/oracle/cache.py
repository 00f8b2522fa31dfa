"""References, compiled programs and transcripts on disk, shared by workers. A cache that fails costs only time."""

import hashlib
import io
import os
import platform
import re
import stat
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.metadata import version
from itertools import takewhile
from pathlib import Path

import numpy as np
import platformdirs

from conformance.errors import UsageError
from conformance.files import CASES, shipped, write_atomically
from conformance.formats import Array

MAX_BYTES = 2**30
# Anything quicker is cheaper to compute again than to keep.
WORTH_KEEPING_SECONDS = 0.004
PRUNE_EVERY_SECONDS = 60
_ENTRY = re.compile("[0-9a-f]{40}")
# What `write_atomically` leaves of an entry if its process is killed.
_DRAFT = re.compile(r"\.[0-9a-f]{40}\.[0-9a-f]{32}\.tmp")
_PROGRAMS, _TRANSCRIPTS = "programs", "transcripts"
# As x86 and Arm name them.
_CPU_FIELDS = ("vendor_id", "cpu family", "model", "model name", "flags", "CPU implementer", "CPU part", "Features")
_SOURCES = (
    *("oracle/**/*.py", "engine/*.py", "catalog/**/*.py", "program/**/*.py"),
    *("formats.py", "inputs/edges.py", "judge/limits.py"),
)

_next_pruning: dict[Path, float] = {}


def directory() -> Path:
    return Path(os.environ.get("CONFORMANCE_CACHE") or platformdirs.user_cache_dir("conformance")) / "references"


@cache
def _oracle_digest() -> bytes:
    """Of all that every reference depends on: our code, the libraries, and what their float64 functions run on."""
    package = Path(__file__).parent.parent
    sources = [path.read_bytes() for pattern in _SOURCES for path in sorted(package.glob(pattern))]
    facts = [
        *(import_module(name).__version__ for name in ("flint", "mpmath", "numpy", "scipy")),
        version("ml_dtypes"),  # importing it can take seconds
        getattr(import_module("flint"), "__FLINT_VERSION__", ""),
        import_module("mpmath.libmp").BACKEND,
        platform.python_version(),
        platform.machine(),
        platform.libc_ver(),
        import_module("numpy._core._multiarray_umath").__cpu_features__,
    ]
    return hashlib.sha256(b"\0".join([*sources, repr(facts).encode()])).digest()


def cached(key: Sequence[str | Array], compute: Callable[[], list[Array]], *, enabled: bool = True) -> list[Array]:
    """What `compute` gives. `key` must hold all that it depends on, but for the oracle's own code."""
    if not enabled:
        return compute()
    digest = hashlib.sha256(_oracle_digest())
    for part in key:
        content = part.encode() if isinstance(part, str) else f"{part.dtype}{part.shape}".encode() + part.tobytes()
        digest.update(len(content).to_bytes(8) + content)
    path = directory() / digest.hexdigest()[:40]
    with suppress(OSError, ValueError, EOFError):
        return _load(path)
    start = time.process_time()
    arrays = compute()
    if time.process_time() - start > WORTH_KEEPING_SECONDS:
        with suppress(UsageError):
            _store(path, arrays)
    return arrays


class ByteStore:
    """An entry is found only under the same `context`, and on the same kind of machine."""

    def __init__(self, folder: str, context: str = "") -> None:
        self._folder, self._context = directory().with_name(folder).absolute(), context

    def get(self, key: str) -> bytes | None:
        with suppress(OSError, ValueError, EOFError):
            (content,) = _load(self._path(key))
            return content.tobytes()
        return None

    def put(self, key: str, value: bytes) -> None:
        with suppress(UsageError, OSError):
            _store(self._path(key), [np.frombuffer(value, np.uint8)])

    def _path(self, key: str) -> Path:
        return self._folder / hashlib.sha256(f"{_machine()} {self._context} {key}".encode()).hexdigest()[:40]


def programs() -> ByteStore:
    """What a library has compiled."""
    return ByteStore(_PROGRAMS)


def transcripts(context: str) -> ByteStore:
    """The results of cases, which depend on all our code and tables."""
    return ByteStore(_TRANSCRIPTS, f"{_package_digest()} {context}")


@cache
def _package_digest() -> str:
    tables = (path for path in CASES.glob("*/*.toml") if path.parent != shipped("known"))
    sources = [path.read_bytes() for path in sorted([*Path(__file__).parent.parent.rglob("*.py"), *tables])]
    return hashlib.sha256(b"\0".join([_oracle_digest(), *sources])).hexdigest()


@cache
def _machine() -> str:
    """A compiler chooses instructions by the CPU's features and model, and folds constants with the C library."""
    described = []
    with suppress(OSError), open("/proc/cpuinfo") as file:
        first = takewhile(str.strip, file)
        described = [line for line in first if line.partition(":")[0].strip() in _CPU_FIELDS]
    features = import_module("numpy._core._multiarray_umath").__cpu_features__
    # Where the system does not describe its CPU, programs stay with the machine that made them.
    cpu = described or [platform.node(), platform.processor(), platform.release()]
    return repr([cpu, features, platform.system(), platform.machine(), platform.libc_ver()])


def _load(path: Path) -> list[Array]:
    content = path.read_bytes()
    if content[:4] != _checksum(path, content[4:]):
        raise ValueError("damaged entry")
    file, arrays = io.BytesIO(content[4:]), []
    while file.tell() < len(content) - 4:
        arrays.append(np.load(file, allow_pickle=False))
    with suppress(OSError):
        path.touch()
    return arrays


def _store(path: Path, arrays: list[Array]) -> None:
    file = io.BytesIO()
    for array in arrays:
        np.save(file, array, allow_pickle=False)
    write_atomically(path, _checksum(path, file.getvalue()) + file.getvalue(), durable=False)


def _checksum(path: Path, content: bytes) -> bytes:
    return zlib.crc32(content, zlib.crc32(path.name.encode())).to_bytes(4)


def prune(limit: int = MAX_BYTES) -> None:
    """Drops the entries that were used longest ago, until the rest fit. Other files neither count nor go."""
    candidates = []
    for folder in (directory(), *map(directory().with_name, (_PROGRAMS, _TRANSCRIPTS))):
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                # Another run may be pruning too.
                with suppress(OSError):
                    named_like_ours = _ENTRY.fullmatch(entry.name) or _DRAFT.fullmatch(entry.name)
                    if named_like_ours and stat.S_ISREG((status := entry.stat(follow_symlinks=False)).st_mode):
                        candidates.append((status.st_mtime, status.st_size, entry.path))
    if sum(size for _, size, _ in candidates) <= limit:
        return
    for _, size, path in sorted(candidates, reverse=True):
        with suppress(OSError):
            if _starts_like_an_entry(path) and (limit := limit - size) < 0:
                os.unlink(path)


def prune_if_due() -> None:
    """Listing a full cache takes longer than a short call of the API does."""
    if time.monotonic() >= _next_pruning.get(folder := directory().absolute(), 0.0):
        prune()
        _next_pruning[folder] = time.monotonic() + PRUNE_EVERY_SECONDS


def _starts_like_an_entry(path: str) -> bool:
    """The name is not enough, since other programs name files by a digest too."""
    with open(path, "rb") as file:
        return file.read(10)[4:] == b"\x93NUMPY"
