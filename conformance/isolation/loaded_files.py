"""The files that a process has loaded, so that a later change to any of them can be seen."""

import os
import site
import sys

from conformance.backends.user_code.stale_libraries import mapped_code

Stamps = dict[str, tuple[int, ...]]


def stamps() -> Stamps:
    """Of this process's modules and shared libraries, and of the folders that installing a package changes."""
    files = [getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())]
    files += [path for _, path in mapped_code()]
    files += [*site.getsitepackages(), site.getusersitepackages()]
    return {file: _stamp(file) for file in files if isinstance(file, str) and os.path.isabs(file)}


def any_changed(earlier: Stamps) -> bool:
    return any(_stamp(file) != stamp for file, stamp in earlier.items())


def _stamp(file: str) -> tuple[int, ...]:
    try:
        status = os.stat(file)
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
