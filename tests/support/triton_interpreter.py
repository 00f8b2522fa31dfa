"""Makes Triton's interpreter compute on a CPU what a GPU would. Import it before any kernel is defined."""

import os

os.environ["TRITON_INTERPRET"] = "1"

import ml_dtypes
import numpy as np
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle

_dtype_of, _convert_argument = interpreter._get_np_dtype, interpreter._implicit_cvt


def dtype_of(kind):
    """The interpreter holds bfloat16 as uint16, and would compute on those bits."""
    is_bfloat16 = getattr(kind, "scalar", kind) == tl.bfloat16
    return np.dtype(ml_dtypes.bfloat16) if is_bfloat16 else _dtype_of(kind)


def cast(builder, source, kind):
    """Its own casts to bfloat16 truncate."""
    return TensorHandle(source.data.astype(dtype_of(kind)), kind.scalar)


def load(builder, pointers, mask, other, *hints):
    """The interpreter's own code in C++ takes NumPy's built-in dtypes alone."""
    kind = pointers.get_element_ty()
    stored = _dtype_of(kind)
    fill = np.zeros(pointers.data.shape, stored) if other is None else other.data.view(stored)
    return TensorHandle(
        interpreter._interpreter.load(pointers.data, mask.data, fill, stored).view(dtype_of(kind)), kind
    )


def store(builder, pointers, values, mask, *hints):
    interpreter._interpreter.store(pointers.data, values.data.view(_dtype_of(values.dtype)), mask.data)


def total(reduction, terms):
    """NumPy would add 16-bit values one by one, which loses far more than a GPU's tree of sums."""
    data = terms.handle.data
    wide = data.astype(np.float32) if terms.dtype in (tl.bfloat16, tl.float16) else data
    return reduction.to_tensor(wide.sum(reduction.axis, keepdims=reduction.keep_dims).astype(data.dtype), terms.dtype)


def convert_argument(argument):
    if isinstance(argument, float):
        return tl.tensor(TensorHandle(np.array([argument], np.float32), tl.float32), tl.float32)
    return _convert_argument(argument)


def elementwise(function):
    return lambda x: tl.tensor(TensorHandle(function(x.handle.data), x.dtype.scalar), x.type)


interpreter._get_np_dtype, interpreter._implicit_cvt = dtype_of, convert_argument
interpreter.InterpreterBuilder.cast_impl, interpreter.ReduceOps.sum = cast, total
interpreter.InterpreterBuilder.create_masked_load, interpreter.InterpreterBuilder.create_masked_store = load, store
libdevice.tanh, libdevice.rsqrt = elementwise(np.tanh), elementwise(lambda x: 1 / np.sqrt(x))
