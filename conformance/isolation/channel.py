"""A connection on which large arrays travel through shared memory, where a pipe would cost more than the call."""

import io
import mmap
import os
import pickle
import sys
import tempfile
from contextlib import suppress
from contextvars import ContextVar
from multiprocessing.connection import Connection
from typing import IO, Any

import numpy as np

from conformance.formats import Array, is_one_value_repeated

SHARED_BYTES = 2**25
LEAST_SHARED_BYTES = 2**16
_HALF = SHARED_BYTES // 2  # the upper one holds what is lent
_RECEIVING: ContextVar[mmap.mmap | None] = ContextVar("the memory of the channel that is being read")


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
        self.connection, self.memory = connection, memory

    def send(self, message: object, *, lend: bool = False) -> None:
        """Arrays that are lent are not copied again. They last until the next message that lends any."""
        content = io.BytesIO()
        _Packer(content, self.memory, _HALF if lend else 0).dump(message)
        self.connection.send_bytes(content.getbuffer())

    def receive(self) -> Any:
        content = self.connection.recv_bytes()
        token = _RECEIVING.set(self.memory)
        try:
            return pickle.loads(content)
        finally:
            _RECEIVING.reset(token)


class _Packer(pickle.Pickler):
    def __init__(self, file: IO[bytes], memory: mmap.mmap | None, start: int) -> None:
        super().__init__(file, 4)
        self._memory, self._used, self._end = memory, start, start + _HALF

    def reducer_override(self, value: Any) -> Any:
        """Unlike `persistent_id`, this is not called for each number and string."""
        if type(value) is not np.ndarray or value.nbytes < LEAST_SHARED_BYTES or value.dtype.hasobject:
            return NotImplemented
        if is_one_value_repeated(value):
            return np.full, (value.shape, value.flat[:1])
        if self._memory is None or (offset := self._used) + value.nbytes > self._end:
            return NotImplemented
        np.ndarray(value.shape, value.dtype, self._memory, offset)[...] = value
        self._used += value.nbytes + -value.nbytes % mmap.PAGESIZE
        return _from_shared_memory, (value.shape, value.dtype, offset)


def _from_shared_memory(shape: tuple[int, ...], dtype: np.dtype[Any], offset: int) -> Array:
    view: Array = np.ndarray(shape, dtype, _RECEIVING.get(), offset)
    return view if offset >= _HALF else view.copy()
