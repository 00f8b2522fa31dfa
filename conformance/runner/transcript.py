"""What a case asked of its backend, what came back, and the result, in a form that the cache can hold."""

import dataclasses
import hashlib
import io
import pickle
import sys
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import msgspec
import numpy as np

from conformance.backends.protocol import Call, Replay
from conformance.formats import FORMATS, is_one_value_repeated
from conformance.results import Check, Result

Question = Call | Replay  # the second asks for a reproducer

_BUILDERS = {
    "numpy": ("broadcast_to", "dtype", "ndarray"),
    "numpy._core.multiarray": ("_reconstruct", "scalar"),
    "msgspec._core": ("_rebuild",),
    "msgspec._utils": ("rebuild",),
    "builtins": ("complex",),
    "conformance.results": ("Check",),
}


@dataclass(frozen=True)
class Exchange:
    question_digest: bytes
    question: bytes | None  # a pickle, or None for a planned call, whose arrays are cheaper to make again than to keep
    answer_digest: bytes


@dataclass(frozen=True)
class Transcript:
    exchanges: list[Exchange]
    result: Result


def digest_of(value: object) -> bytes:
    """Of every field and every bit, those that `==` and `repr` leave out included."""
    digest = hashlib.sha256()
    _feed(value, digest.update)
    return digest.digest()


def _feed(value: Any, update: Callable[[Any], None]) -> None:
    kind: Any = type(value)
    if isinstance(value, np.ndarray | np.generic):
        update(f"{kind.__name__} {_described(value.dtype)} {value.shape} {value.flags.f_contiguous} ".encode())
        distinct = value.flat[:1] if isinstance(value, np.ndarray) and is_one_value_repeated(value) else value
        update(np.ascontiguousarray(distinct).reshape(-1).view(np.uint8))
    elif read_parts := _reader_of_parts(kind):
        update(f"{kind.__name__} {len(parts := read_parts(value))} ".encode())
        for part in parts:
            _feed(part, update)
    else:
        update(f"{kind.__name__} {value!a} ".encode())


@cache
def _described(dtype: np.dtype[Any]) -> str:
    return repr(dtype)


@cache
def _reader_of_parts(kind: Any) -> Callable[[Any], Sequence[Any]] | None:
    if issubclass(kind, list | tuple):
        return tuple
    if issubclass(kind, Mapping):
        return lambda value: list(value.items())
    if issubclass(kind, set | frozenset):
        return lambda value: sorted(map(digest_of, value))
    if issubclass(kind, msgspec.Struct):
        return msgspec.structs.astuple
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
        return lambda value: [getattr(value, name) for name in names]
    return None


def dumps(value: Question | Transcript) -> bytes:
    # The calls that narrow a finding repeat one input many times, and shrink to a twentieth.
    _Compact(content := io.BytesIO(), 4).dump(value)
    return zlib.compress(content.getbuffer(), 1)


class _Compact(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if type(value) is np.ndarray and is_one_value_repeated(value):
            return np.broadcast_to, (value.flat[:1], value.shape)
        if isinstance(value, Check):  # Some Pythons pickle a member through `getattr`, which `loads` refuses.
            return Check, (value.value,)
        return NotImplemented


def loads(content: bytes) -> Any:
    """Raises `pickle.UnpicklingError` on anything but our records and arrays, so that a transcript runs no code."""
    return _RecordsOnly(io.BytesIO(zlib.decompress(content))).load()


class _RecordsOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name in _BUILDERS.get(module, ()):
            return super().find_class(module, name)
        if module == "ml_dtypes" and name in FORMATS:
            return super().find_class(module, name)
        found = getattr(sys.modules.get(module), name, None)
        is_record = isinstance(found, type) and (dataclasses.is_dataclass(found) or issubclass(found, msgspec.Struct))
        if is_record and found.__module__.startswith("conformance."):
            return found
        raise pickle.UnpicklingError(f"{module}.{name} is not part of a transcript")
