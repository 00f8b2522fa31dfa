"""Puts JAX's persistent compilation cache in our store.

JAX's own files have no checksum, are not written atomically, and are not replaced once damaged. Its key also leaves
out which build of jaxlib made a program, so someone who works on XLA would be shown the faults of an earlier build.
"""

import os
import re
from pathlib import Path
from typing import Any

import jax
import jaxlib.version

from conformance.backends.stored_programs import Store

# JAX takes no cache without a folder's name. This one never reaches the file system.
_NAME = "conformance:programs"
_BINARIES = (".so", ".dylib", ".dll", ".pyd")


class _Cache:
    """As JAX's `CacheInterface`."""

    _path = Path(_NAME)

    def __init__(self, store: Store) -> None:
        self._store, self._build = store, _build()

    def get(self, key: str) -> bytes | None:
        return self._store.get(f"{self._build} {key}")

    def put(self, key: str, value: bytes) -> None:
        self._store.put(f"{self._build} {key}", value)


def keep_programs(store: Store) -> None:
    """Unless the user has a cache of their own, or has turned JAX's off."""
    if jax.config.jax_compilation_cache_dir is not None or not jax.config.jax_enable_compilation_cache:
        return
    try:
        from jax._src import compilation_cache

        theirs, ours = compilation_cache.get_file_cache, _Cache(store)
        jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    except (ImportError, AttributeError, OSError):
        # JAX has no public way to supply a cache, and a later release may move this one.
        return

    def get_file_cache(path: str) -> Any:
        # The user's code is loaded after this, and may still name a folder.
        return (ours, path) if path == _NAME else theirs(path)

    compilation_cache.get_file_cache = get_file_cache
    jax.config.update("jax_compilation_cache_dir", _NAME)
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _build() -> str:
    """A release is the same wherever it is installed. Other builds may share a version, so their dates count."""
    version = jaxlib.version.__version__
    is_release = re.fullmatch(r"[\d.]+", version)
    binaries = (path for path in Path(jaxlib.version.__file__).parent.iterdir() if path.suffix in _BINARIES)
    files = sorted((path.name, path.stat().st_size, 0 if is_release else path.stat().st_mtime_ns) for path in binaries)
    return repr(("jax", jax.__version__, version, getattr(jaxlib.version, "_git_hash", None), files))
