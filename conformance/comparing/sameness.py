"""Tells whether a kernel is only the reference under another name."""

import inspect
import os
from functools import partial
from types import FunctionType
from typing import Any

from conformance.backends.user_code.fingerprint import cell_contents

SAME_CODE = "the kernel and the reference are the same code"
_PLAIN = (str, bytes, int, float, complex, type(None))
_DEEPEST = 40


def is_same_code(a: Any, b: Any, depth: int = 0) -> bool:
    """One file may have been imported twice, and one class built twice. Arrays are data, and are not compared."""
    if a is b or (hasattr(a, "shape") and hasattr(b, "shape")):
        return True
    if depth > _DEEPEST or isinstance(a, _PLAIN):
        return isinstance(a, _PLAIN) and type(a) is type(b) and a == b
    first, second = _parts(a), _parts(b)
    if first is None or second is None or len(first) != len(second):
        return False
    return all(is_same_code(x, y, depth + 1) for x, y in zip(first, second, strict=True))


def _parts(value: Any) -> list[Any] | None:
    if isinstance(value, list | tuple | set):
        return list(value)
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if isinstance(value, FunctionType):
        code = value.__code__
        cells = [each for each in cell_contents(value).values() if not isinstance(each, type)]
        return [
            os.path.realpath(code.co_filename),
            repr(list(code.co_positions())),
            code.co_code,
            cells,
            value.__defaults__,
        ]
    if isinstance(value, type) or not callable(value) or not hasattr(value, "__dict__"):
        return None
    kinds = reversed(type(value).__mro__)
    methods = {name: each for kind in kinds for name, each in vars(kind).items() if isinstance(each, FunctionType)}
    methods.pop("__init__", None)
    return [methods, vars(value)] if "__call__" in methods else None
