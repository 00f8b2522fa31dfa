"""A process keeps the shared library that it loaded, though the file is built again. A worker would load the new one.

It is read from /proc, so nothing is found where there is none.
"""

import ctypes
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from conformance.errors import UsageError

_PAGE = 4096
# The linker's digest of a library: an ELF note of type 3, which lies in the file's first page.
_BUILD_ID = re.compile(rb"\x04\0\0\0.\0\0\0\x03\0\0\0GNU\0(.{8})", re.DOTALL)

# In a worker, those of the process that sent it a function.
of_the_caller: set[str] = set()


class _Loaded(ctypes.Structure):
    """C's `Dl_info`."""

    _fields_ = (
        ("name", ctypes.c_char_p), ("base", ctypes.c_void_p), ("symbol", ctypes.c_char_p), ("address", ctypes.c_void_p),
    )  # fmt: skip


def mapped_code() -> Iterator[tuple[int, str]]:
    """Where each file with machine code lies in this process, and its path now."""
    with suppress(OSError):
        for line in os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines():
            fields = line.split(maxsplit=5)
            if fields[5:] and "x" in fields[1] and fields[5].startswith("/"):
                yield int(fields[0].partition("-")[0], 16), fields[5]


def of_this_process() -> list[str]:
    """The files that now stand where this process loaded another library from."""
    found = []
    for address, path in mapped_code():
        loaded = _Loaded()
        if ctypes.pythonapi.dladdr(ctypes.c_void_p(address), ctypes.byref(loaded)) and loaded.name:
            name = os.fsdecode(loaded.name)
            with suppress(OSError):
                if not (os.path.exists(path) and os.path.samefile(name, path)) and not _is_same_build(loaded, name):
                    found.append(os.path.realpath(name))
    return found


def _is_same_build(loaded: _Loaded, name: str) -> bool:
    with open(name, "rb") as file:
        then, now = (_BUILD_ID.findall(page) for page in (ctypes.string_at(loaded.base, _PAGE), file.read(_PAGE)))
    return bool(then) and then == now


def require_none_loaded() -> None:
    """A function may load a library at any of its calls."""
    for _, path in mapped_code() if of_the_caller else ():
        if path in of_the_caller:
            raise UsageError(
                f"{path} has been replaced since the caller loaded it, so other code would be judged than the caller "
                "runs. Restart Python, or build the library under a new name"
            )
