"""What a case asked of its backend, what came back, and the result, in a form that the cache can hold."""

import dataclasses
import hashlib
import io
import pickle
import sys
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from conformance.backends.protocol import Call, Replay
from conformance.formats import FORMATS
from conformance.results import Result

Question = Call | Replay  # the second asks for a reproducer

_BUILDERS = {
    "numpy": ("dtype", "ndarray"),
    "numpy._core.multiarray": ("_reconstruct", "scalar"),
    "msgspec._core": ("_rebuild",),
    "msgspec._utils": ("rebuild",),
    "builtins": ("complex",),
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


def _feed(value: Any, update: Callable[[bytes], None]) -> None:
    parts: Any = None
    if isinstance(value, np.ndarray | np.generic):
        update(f"{type(value).__name__} {value.dtype!r} {value.shape} {value.flags.f_contiguous} ".encode())
        update(value.tobytes())
        return
    if isinstance(value, list | tuple):
        parts = value
    elif isinstance(value, Mapping):
        parts = list(value.items())
    elif isinstance(value, set | frozenset):
        parts = sorted(map(digest_of, value))
    elif isinstance(value, msgspec.Struct):
        parts = msgspec.structs.astuple(value)
    elif dataclasses.is_dataclass(value):
        parts = [getattr(value, field.name) for field in dataclasses.fields(value)]
    update(f"{type(value).__name__} {ascii(value) if parts is None else len(parts)} ".encode())
    for part in parts or ():
        _feed(part, update)


def dumps(value: Question | Transcript) -> bytes:
    # The calls that narrow a finding repeat one input many times, and shrink to a twentieth.
    return zlib.compress(pickle.dumps(value, 4), 1)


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
