"""A GPU's dtypes and roundings. Left alone, the interpreter takes the bits of bfloat16 for integers."""

import dataclasses
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
import triton.language as tl
from triton._C.libtriton import ir
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle

from conformance.formats import Array
from conformance.libraries.triton.patching import replace, wrap

_FLOATS: dict[str, Any] = {
    "fp64": np.float64, "fp32": np.float32, "fp16": np.float16, "bf16": ml_dtypes.bfloat16,
    "fp8e4nv": ml_dtypes.float8_e4m3fn, "fp8e5": ml_dtypes.float8_e5m2,
    "fp8e4b8": ml_dtypes.float8_e4m3fnuz, "fp8e5b16": ml_dtypes.float8_e5m2fnuz,
}  # fmt: skip
_TF32_BITS = np.uint32(0xFFFFE000)
# The interpreter's code in C++ takes only NumPy's own dtypes, which are these.
_stored_as = cache(interpreter._get_np_dtype)


def dtype_of(kind: Any) -> Any:
    """The 8-bit floats stay bytes, since all that Triton does with them is to convert them."""
    if kind.scalar.is_ptr():
        return np.dtype(np.uint64)
    return np.dtype(ml_dtypes.bfloat16) if kind.scalar.is_bf16() else _stored_as(kind.scalar)


def _cast(builder: Any, source: Any, kind: Any) -> Any:
    return TensorHandle(source.data.astype(dtype_of(kind)), kind.scalar)


def _convert_float(plain: Any, data: Array, source: Any, target: Any, rounding: Any) -> Any:
    """Gives the result's bits. The interpreter's own loses the carry of a rounding, so that 127 becomes 64."""
    if source.name not in _FLOATS or target.name not in _FLOATS:
        return plain(data, source, target, rounding)
    exact = data.view(_FLOATS[source.name]).astype(np.float64)
    if target.is_fp8():  # a GPU saturates
        largest = float(ml_dtypes.finfo(_FLOATS[target.name]).max)
        exact = exact.clip(-largest, largest)
    rounded = exact.astype(_FLOATS[target.name])
    bits = rounded.view(f"uint{target.primitive_bitwidth}")
    if rounding == ir.ROUNDING_MODE.RTZ:
        return bits - (np.abs(rounded.astype(np.float64)) > np.abs(exact))
    return bits


def _binary(plain: Any, builder: Any, left: Any, right: Any, function: Any) -> Any:
    """The interpreter gives a comparison the dtype of its operands, so that it may become a float in a mask."""
    result = plain(builder, left, right, function)
    if result.data.dtype == bool:
        result.dtype = tl.int1
    return result


def _load(builder: Any, pointers: Any, mask: Any, other: Any, *hints: Any, **named_hints: Any) -> Any:
    kind = pointers.get_element_ty()
    stored = _stored_as(kind)
    fill = np.zeros(pointers.data.shape, stored) if other is None else other.data.view(stored)
    loaded = interpreter._interpreter.load(pointers.data, mask.data, fill, stored)
    return TensorHandle(loaded.view(dtype_of(kind)), kind)


def _store(builder: Any, pointers: Any, values: Any, mask: Any, *hints: Any) -> None:
    data = values.data.view(np.uint16) if values.dtype.scalar.is_bf16() else values.data
    interpreter._interpreter.store(pointers.data, data, mask.data)


def _atomic(plain: Any, builder: Any, operation: Any, pointers: Any, values: Any, mask: Any, *order: Any) -> Any:
    if not (values.dtype.scalar.is_bf16() and operation == ir.ATOMIC_OP.FADD):
        return plain(builder, operation, pointers, values, mask, *order)
    before, waiting = np.zeros_like(values.data), np.flatnonzero(mask.data)
    while waiting.size:  # lanes that share an address take turns
        first = np.unique(pointers.data.flat[waiting], return_index=True)[1]
        lanes, waiting = waiting[first], np.delete(waiting, first)
        places = TensorHandle(pointers.data.flat[lanes], pointers.dtype)
        before.flat[lanes] = old = builder.create_load(places, None, False).data
        builder.create_store(places, TensorHandle(old + values.data.flat[lanes], tl.bfloat16), None)
    return TensorHandle(before, tl.bfloat16)


def _widened(data: Array) -> Array:
    return data.astype(np.float32) if data.dtype in (np.float16, ml_dtypes.bfloat16) else data


def _dot(builder: Any, a: Any, b: Any, start: Any, precision: Any, *hints: Any) -> Any:
    sums = _widened(start.data)

    def operand(x: Any) -> Any:
        if x.dtype.is_fp8():
            return interpreter._convert_float(x.data, x.dtype, tl.float32, None).view(np.float32)
        if x.dtype.is_fp32() and precision == ir.INPUT_PRECISION.TF32:
            # Triton hands float32 to the tensor cores as it is, and they ignore its last 13 bits.
            return (x.data.view(np.uint32) & _TF32_BITS).view(np.float32)
        return x.data.astype(sums.dtype)

    return TensorHandle((operand(a) @ operand(b) + sums).astype(start.data.dtype), start.dtype.scalar)


# NumPy would add 16-bit values one by one, which loses far more than a GPU's tree of sums.
def _sum(reduction: Any, terms: Any) -> Any:
    total = _widened(terms.handle.data).sum(reduction.axis, keepdims=reduction.keep_dims)
    return reduction.to_tensor(total, terms.dtype)


def _cumsum(scan: Any, terms: Any) -> list[Any]:
    return [scan.to_tensor(_widened(terms.handle.data).cumsum(scan.axis), terms.dtype)]


def _extreme(reduction: Any, terms: Any, val_reduce_op: Any, idx_reduce_op: Any = None) -> Any:
    """NumPy's `nanmax` and its kin warn or raise on a row of NaN, and a GPU does neither."""
    data, along = _widened(terms.handle.data), {"axis": reduction.axis, "keepdims": reduction.keep_dims}
    pick: Any = np.fmax if val_reduce_op is np.nanmax else np.fmin
    value = reduction.to_tensor(pick.reduce(data, **along), terms.dtype)
    if not idx_reduce_op:
        return value
    index = np.argmax(data == pick.reduce(data, reduction.axis, keepdims=True), **along)
    return value, reduction.to_tensor(index, tl.int32)


def install() -> None:
    replace(interpreter, _get_np_dtype=dtype_of)
    wrap(interpreter, _convert_float=_convert_float)
    builder = interpreter.InterpreterBuilder
    replace(builder, cast_impl=_cast, create_masked_load=_load, create_masked_store=_store, create_dot=_dot)
    wrap(builder, binary_op=_binary, create_atomic_rmw=_atomic)
    replace(interpreter.ReduceOps, sum=_sum, min_max=_extreme)
    replace(interpreter.ScanOps, cumsum=_cumsum)
    options = interpreter.interpreter_builder.options
    interpreter.interpreter_builder.options = dataclasses.replace(
        options,
        sanitize_overflow=False,  # it takes most of the time of integer arithmetic, and its result is not looked at
        allowed_dot_input_precisions=(*options.allowed_dot_input_precisions, "bf16x3", "bf16x6"),
    )
