"""References on disk, shared by backends and workers. A cache that fails costs only time."""

import hashlib
import io
import os
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import flint
import numpy as np
import platformdirs

from conformance.errors import UsageError
from conformance.files import write_atomically
from conformance.formats import Array

MAX_BYTES = 2**30
# Anything quicker is cheaper to compute again than to keep.
WORTH_KEEPING_SECONDS = 0.004


def directory() -> Path:
    return Path(os.environ.get("CONFORMANCE_CACHE") or platformdirs.user_cache_dir("conformance")) / "references"


@cache
def _code_digest() -> bytes:
    package = Path(__file__).parent.parent
    sources = [*sorted(package.glob("oracle/*.py")), *sorted(package.glob("catalog/*.py")), package / "formats.py"]
    versions = f"{flint.__version__} {np.__version__} {_scipy_version()}"
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources) + versions.encode()).digest()


def _scipy_version() -> str:
    import scipy

    return str(scipy.__version__)


def cached(key: Sequence[str | Array], compute: Callable[[], list[Array]], *, enabled: bool = True) -> list[Array]:
    """What `compute` gives. `key` must hold all that it depends on, but for the oracle's own code."""
    if not enabled:
        return compute()
    digest = hashlib.sha256(_code_digest())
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
    """Drops the entries that were used longest ago, until the rest fit."""
    with suppress(OSError):
        entries = sorted(
            ((entry.stat(), entry.path) for entry in os.scandir(directory())), key=lambda e: -e[0].st_mtime
        )
        for status, path in entries:
            limit -= status.st_size
            if limit < 0:
                os.unlink(path)
