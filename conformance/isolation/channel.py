"""A connection on which large arrays travel through shared memory, where a pipe would cost more than the call."""

import io
import mmap
import os
import pickle
import sys
import tempfile
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import IO, Any

import numpy as np

from conformance.formats import Array, is_one_value_repeated

SHARED_BYTES = 2**25
LEAST_SHARED_BYTES = 2**16
_HALF = SHARED_BYTES // 2  # the upper one holds what is lent


def shared_file() -> IO[bytes]:
    """It has no name, so a kill leaves nothing behind, and its pages cost nothing until they are used."""
    file = open(os.memfd_create("conformance"), "r+b") if sys.platform == "linux" else tempfile.TemporaryFile()  # noqa: SIM115
    # Under a limit on the size of files, it stays empty.
    with suppress(OSError):
        file.truncate(SHARED_BYTES)
    return file


def map_file(descriptor: int) -> mmap.mmap | None:
    return mmap.mmap(descriptor, 0) if os.fstat(descriptor).st_size else None


class Channel:
    """Both ends use the same memory, so they must take turns at sending arrays. What does not fit takes the pipe."""

    def __init__(self, connection: Connection, memory: mmap.mmap | None) -> None:
        self.connection, self._memory = connection, memory

    def send(self, message: object, *, lend: bool = False) -> None:
        """Arrays that are lent are not copied again. They last until the next message that lends any."""
        content = io.BytesIO()
        _Packer(content, self._memory, _HALF if lend else 0).dump(message)
        self.connection.send_bytes(content.getbuffer())

    def receive(self) -> Any:
        return _Unpacker(io.BytesIO(self.connection.recv_bytes()), self._memory).load()


class _Packer(pickle.Pickler):
    def __init__(self, file: IO[bytes], memory: mmap.mmap | None, start: int) -> None:
        super().__init__(file, 4)
        self._memory, self._used, self._end = memory, start, start + _HALF

    def persistent_id(self, value: Any) -> object:
        if type(value) is not np.ndarray or value.nbytes < LEAST_SHARED_BYTES or value.dtype.hasobject:
            return None
        if is_one_value_repeated(value):
            return value.shape, value.flat[:1]
        if self._memory is None or (offset := self._used) + value.nbytes > self._end:
            return None
        np.ndarray(value.shape, value.dtype, self._memory, offset)[...] = value
        self._used += value.nbytes + -value.nbytes % mmap.PAGESIZE
        return value.shape, value.dtype, offset


class _Unpacker(pickle.Unpickler):
    def __init__(self, file: IO[bytes], memory: mmap.mmap | None) -> None:
        super().__init__(file)
        self._memory = memory

    def persistent_load(self, place: Any) -> Array:
        if len(place) == 2:
            return np.full(*place)
        shape, dtype, offset = place
        view: Array = np.ndarray(shape, dtype, self._memory, offset)
        return view if offset >= _HALF else view.copy()
