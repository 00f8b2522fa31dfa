"""C functions of one or two arguments: scalar ones, such as `float f(float)`, and those that work on arrays."""

import ctypes
import inspect
import os
import platform
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from conformance.backends.user_code import guarded_call
from conformance.backends.user_code.c_signature import ArraySignature
from conformance.errors import UsageError
from conformance.formats import Array

# Where PyUFunc_f_f, _d_d, _ff_f and _dd_d stand in NumPy's C API. They loop at C's speed with no compiler.
_LOOP_SLOTS = {("float32", 1): 6, ("float64", 1): 5, ("float32", 2): 14, ("float64", 2): 15}
_C_TYPES = {"float32": "float", "float64": "double"}


def _open(library: str, symbol: str) -> tuple[ctypes.CDLL, str]:
    """A library that has the symbol, and the name that it was loaded by."""
    # The loader looks for a bare name on the system's path only.
    place = os.path.join(".", library) if Path(library).is_file() else library
    try:
        loaded = ctypes.CDLL(place)
    except OSError as error:
        raise UsageError(f"--impl {library} cannot be loaded: {error}") from None
    if not _exports(loaded, symbol):
        raise UsageError(f'--impl {library} exports no symbol {symbol!r} (C++ needs extern "C")')
    return loaded, place


def _exports(library: ctypes.CDLL, symbol: str) -> bool:
    try:
        library[symbol]
    except (AttributeError, ValueError):
        return False
    return True


class CArrayFunction:
    def __init__(self, library: str, symbol: str, signature: ArraySignature) -> None:
        loaded, place = _open(library, symbol)
        self._function, self._symbol, self._signature = loaded[symbol], symbol, signature
        self._parameters = [(parameter.role, parameter.type) for parameter in signature.parameters]
        _, _, source = inspect.getsource(guarded_call).partition("\n\n")  # all but its docstring
        self.loader = (
            f"{source}\n\ndef impl(*args):\n"
            f"    return guarded_call(ctypes.CDLL({place!r})[{symbol!r}], {self._parameters!r}, args)\n\n"
        )

    def __call__(self, *args: Array, **params: Any) -> Array:
        dtype, count = self._signature.dtype, self._signature.inputs
        if params or len(args) != count or any(arg.dtype.name != dtype for arg in args):
            raise NotImplementedError(f"by its --signature, {self._symbol} takes {count} array(s) of {dtype}")
        return np.asarray(guarded_call.guarded_call(self._function, self._parameters, args))


class CFunction:
    def __init__(self, library: str, symbol: str) -> None:
        self._library, place = _open(library, symbol)
        self._symbol = symbol
        self._address = ctypes.cast(self._library[symbol], ctypes.c_void_p)
        self._dtypes: dict[int, tuple[str, ...]] = {}
        self.loader = (
            "import ctypes\n"
            "def impl(*args):\n"
            "    kind = np.ctypeslib.as_ctypes_type(args[0].dtype)\n"
            "    prototype = ctypes.CFUNCTYPE(kind, *[kind] * len(args))\n"
            f"    scalar = prototype(({symbol!r}, ctypes.CDLL({place!r})))\n"
            "    return np.vectorize(scalar, [args[0].dtype])(*args)"
        )

    def __call__(self, *args: Array, **params: Any) -> Array:
        dtype = args[0].dtype.name
        if params or (dtype, len(args)) not in _LOOP_SLOTS or any(arg.dtype != dtype for arg in args):
            raise NotImplementedError("a C function takes one or two floats, or one or two doubles")
        if len(args) not in self._dtypes:
            self._dtypes[len(args)] = self._signature(len(args))
        if dtype not in self._dtypes[len(args)]:
            raise NotImplementedError(f"{self._symbol} does not take {_C_TYPES[dtype]}")
        return self._apply(*args)

    def _has(self, symbol: str) -> bool:
        return _exports(self._library, symbol)

    def _apply(self, *args: Array) -> Array:
        operands = [np.array(arg, order="C", copy=None) for arg in np.broadcast_arrays(*args)]
        result = np.empty_like(operands[0])
        count = len(args) + 1
        pointers = (ctypes.c_void_p * count)(*(array.ctypes.data for array in [*operands, result]))
        steps = (ctypes.c_ssize_t * count)(*[result.itemsize] * count)
        loop = _loop(_LOOP_SLOTS[result.dtype.name, len(args)])
        loop(pointers, ctypes.byref(ctypes.c_ssize_t(result.size)), steps, self._address)
        return result

    def _signature(self, arity: int) -> tuple[str, ...]:
        """The dtypes that the function may take. A symbol has no type, and the wrong one gives garbage.

        A float travels in the low half of the register that holds a double. So each half is varied alone,
        to see which one the result follows. Where that cannot tell, C's naming decides, or both are tried.
        """
        if platform.machine().lower() in ("x86_64", "amd64", "aarch64", "arm64"):
            samples = np.array([[0.3, 0.8, 1.7, 2.6, -1.4, -0.6, 5.2], [0.9, 0.4, -1.2, 3.3, 0.7, 1.9, 2.1]])
            highs = (samples[:arity].view(np.uint64) >> 32)[:, :, None]
            lows = samples[:arity].astype(np.float32).view(np.uint32).astype(np.uint64)[:, None, :]
            bits = self._apply(*(highs << 32 | lows).view(np.float64)).view(np.uint64)
            high, low = bits >> 32, bits.astype(np.uint32)
            # Instructions on floats leave the high half of an operand as it was.
            untouched = np.any([(high == each).all(axis=0) for each in highs], axis=0)
            as_double = (~untouched & (high != high[0]).any(axis=0)).any()
            as_float = (low == low[0]).all() and (low != low[:, :1]).any()
            # Changing a double's sign, or nothing at all, leaves its low half as it was.
            if any((low == each).all() for each in lows):
                return ("float64",) if as_double else tuple(_C_TYPES)
            if not as_double and (low != low[:, :1]).any():
                return ("float32",)
            if as_double and not as_float:
                return ("float64",)
        if self._has(self._symbol + "f"):
            return ("float64",)
        return ("float32",) if self._symbol.endswith("f") and self._has(self._symbol[:-1]) else tuple(_C_TYPES)


@cache
def _loop(slot: int) -> Any:
    capsule = import_module("numpy._core._multiarray_umath")._UFUNC_API
    table_type = ctypes.POINTER(ctypes.c_void_p)
    unwrap = ctypes.PYFUNCTYPE(table_type, ctypes.py_object, ctypes.c_char_p)
    table = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)(table[slot])
