"""NumPy's functions as nodes. A rule gets `out`, with the result's shape and dtype, then the function's own arguments.

Arrays among those are nodes. A rule gives None, or does not accept the arguments, for a form that it does not cover.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from conformance.program.arrays import formulas, moving, reducing
from conformance.program.arrays.formulas import widened
from conformance.program.arrays.node import BOOL, INDEX, Node, Operand, apply, cast, promoted, where
from conformance.tracing import indexing
from conformance.tracing.einsum import einsum
from conformance.tracing.functions import elementwise

Rule = Callable[..., Node | None]
Axes = int | Sequence[int] | None


def _axes(x: Node, axis: Axes) -> tuple[int, ...]:
    return tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)


def _lanes(x: Node, axis: int | None) -> tuple[Node, int]:
    return (moving.flatten(x), 0) if axis is None else (x, axis % x.ndim)


def _total(op: str, out: Node, a: Node, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Node:
    x, axes = cast(a, out.fmt), _axes(a, axis)
    if op == "prod":
        return reducing.fold(Node.__mul__, widened(x), axes, 1)
    return formulas.mean(x, axes) if op == "mean" else reducing.reduce(op, x, axes)


def _variance(
    out: Node, a: Node, axis: Axes = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False
) -> Node:
    return formulas.variance(a if a.fmt.kind == "complex" else cast(a, out.fmt), _axes(a, axis), ddof)


def _deviation(*args: Any, **kwargs: Any) -> Node:
    return apply("sqrt", _variance(*args, **kwargs))


def _running(combine: reducing.Combine | None, out: Node, a: Node, axis: int | None = None, dtype: Any = None) -> Node:
    x, axis = _lanes(cast(a, out.fmt), axis)
    return reducing.scan(combine, widened(x), axis) if combine else reducing.cumsum(x, axis)


def _argmax(largest: bool, out: Node, a: Node, axis: int | None = None, *, keepdims: bool = False) -> Node:
    return reducing.argmax(*_lanes(a if largest else reducing.reversed_order(a), axis))


def _sort(part: int, out: Node, a: Node, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Node:
    return reducing.sort(*_lanes(a, axis))[part]


def _matmul(out: Node, a: Node, b: Node) -> Node:
    a = moving.reshape(a, (1, a.size)) if a.ndim == 1 else a
    b = moving.reshape(b, (b.size, 1)) if b.ndim == 1 else b
    return reducing.matmul(cast(a, out.fmt), cast(b, out.fmt))


def _tensordot(out: Node, a: Node, b: Node, axes: Any = 2) -> Node:
    pairs = (range(a.ndim - axes, a.ndim), range(axes)) if isinstance(axes, int) else axes
    shared = dict(zip(_axes(b, pairs[1]), _axes(a, pairs[0]), strict=True))
    a_axes, b_axes = range(a.ndim), [shared.get(axis, a.ndim + axis) for axis in range(b.ndim)]
    kept = [axis for axis in (*a_axes, *b_axes) if axis not in shared.values()]
    return reducing.contract(cast(a, out.fmt), a_axes, cast(b, out.fmt), b_axes, kept)


def _dot(out: Node, a: Operand, b: Operand) -> Node:
    a, b = cast(a, out.fmt), cast(b, out.fmt)
    return _tensordot(out, a, b, ([-1], [max(b.ndim - 2, 0)])) if a.ndim and b.ndim else a * b


def _einsum(out: Node, subscripts: Any, *operands: Node, optimize: Any = False, dtype: Any = None) -> Node | None:
    return einsum(subscripts, [cast(x, out.fmt) for x in operands]) if isinstance(subscripts, str) else None


def _correlate(flipped: bool, out: Node, a: Node, v: Node, mode: str = "") -> Node | None:
    if v.size > a.size:
        return None
    taps = moving.flip(v, [0]) if flipped else apply("conj", v)
    before = {a.size + v.size - 1: v.size - 1, a.size: v.size // 2}.get(out.size, 0)
    signal, weights = (moving.reshape(cast(x, out.fmt), (1, 1, x.size)) for x in (a, taps))
    return reducing.convolve(signal, weights, [(before, out.size - a.size + v.size - 1 - before)], [1], [1], 1)


def _fourier(name: str, out: Node, a: Node, n: int | None = None, axis: int = -1, norm: str | None = None) -> Node:
    axis, inverse = axis % a.ndim, name.startswith("i")
    length = out.shape[axis] if name == "irfft" else n or a.shape[axis]
    a = cast(a, promoted(a, out))
    if name == "irfft":
        x = reducing.real_from_half_spectrum(a, axis, length)
    else:
        padded = moving.pad(a, [(0, length - size if at == axis else 0) for at, size in enumerate(a.shape)])
        x = moving.along(reducing.fourier(padded, axis, inverse=inverse), axis, 0, out.shape[axis])
    return x / math.sqrt(length) if norm == "ortho" else x / length if inverse != (norm == "forward") else x


def _clip(out: Node, a: Node, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Node:
    ends = (a_min if min is None else min), (a_max if max is None else max)
    return formulas.clip(cast(a, out.fmt), *(None if end is None else cast(end, out.fmt) for end in ends))


def _round(out: Node, a: Node, decimals: int = 0) -> Node | None:
    if not decimals:
        return elementwise("rint", [a], out.fmt)
    return apply("rint", a * 10.0**decimals) / 10.0**decimals if a.fmt.kind == "float" else None


def _pad(out: Node, array: Node, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Node | None:
    is_one_value = constant_values.ndim == 0 if isinstance(constant_values, Node) else np.ndim(constant_values) == 0
    if mode != "constant" or not is_one_value:
        return None
    return moving.pad(array, np.broadcast_to(pad_width, (array.ndim, 2)).tolist(), constant_values)


def _take(out: Node, a: Node, indices: Any, axis: int | None = None) -> Node | None:
    x, axis = _lanes(a, axis)
    return indexing.taken(x, indices, axis) if isinstance(indices, Node) else None


def _take_along(out: Node, arr: Node, indices: Node, axis: int | None = -1) -> Node:
    x, axis = _lanes(arr, axis)
    return moving.gather(x, [indices if at == axis else moving.positions(x.shape, at) for at in range(x.ndim)])


def _nan_to_num(
    out: Node, x: Node, copy: bool = True, nan: float = 0.0, posinf: Any = None, neginf: Any = None
) -> Node | None:
    if x.fmt.kind != "float":
        return None
    ends = where(
        x > 0, cast(x.fmt.largest if posinf is None else posinf, x.fmt), -x.fmt.largest if neginf is None else neginf
    )
    return where(apply("isnan", x), nan, where(apply("isinf", x), ends, x))


def _filled(out: Node, a: Any, fill_value: Any, dtype: Any = None, **_: Any) -> Node | None:
    return None if isinstance(fill_value, list | tuple) else cast(fill_value, out.fmt)


def _reshaped(out: Node, a: Node, *settings: Any, order: str = "C", **_: Any) -> Node | None:
    return a if all(each == "C" for each in (*settings, order) if isinstance(each, str)) else None


RULES: dict[str, Rule] = {
    **dict.fromkeys(("copy", "astype", "real"), lambda out, a, *_, **__: a),
    **dict.fromkeys(("reshape", "ravel"), _reshaped),
    "imag": lambda out, a: apply("imag", a) if a.fmt.kind == "complex" else cast(0, out.fmt),
    **{name: partial(_total, name) for name in ("sum", "mean", "prod", "max", "min")},
    **{name: partial(_total, op) for name, op in {"amax": "max", "amin": "min", "any": "max", "all": "min"}.items()},
    "count_nonzero": lambda out, a, axis=None, *, keepdims=False: _total("sum", out, cast(cast(a, BOOL), INDEX), axis),
    "var": _variance,
    "std": _deviation,
    "cumsum": partial(_running, None),
    "cumprod": partial(_running, Node.__mul__),
    "cummax": partial(_running, partial(apply, "maximum")),
    "cummin": partial(_running, partial(apply, "minimum")),
    "argmax": partial(_argmax, True),
    "argmin": partial(_argmax, False),
    "sort": partial(_sort, 0),
    "argsort": partial(_sort, 1),
    "matmul": _matmul,
    "dot": _dot,
    "tensordot": _tensordot,
    "outer": lambda out, a, b: moving.reshape(cast(a, out.fmt), (a.size, 1)) * moving.flatten(cast(b, out.fmt)),
    "einsum": _einsum,
    "convolve": partial(_correlate, True),
    "correlate": partial(_correlate, False),
    **{name: partial(_fourier, name) for name in ("fft", "ifft", "rfft", "irfft")},
    "where": lambda out, condition, x, y: where(condition, cast(x, out.fmt), cast(y, out.fmt)),
    "clip": _clip,
    "round": _round,
    "around": _round,
    "angle": lambda out, z: apply("angle", z),
    "nan_to_num": _nan_to_num,
    "pad": _pad,
    "take": _take,
    "take_along_axis": _take_along,
    "concatenate": lambda out, parts, axis=0: None if axis is None else moving.concatenate(parts, axis),
    "stack": lambda out, arrays, axis=0: moving.stack(arrays, axis % out.ndim),
    "zeros_like": lambda out, a, *_, **__: cast(0, out.fmt),
    "ones_like": lambda out, a, *_, **__: cast(1, out.fmt),
    "empty_like": lambda out, a, *_, **__: cast(math.nan if out.fmt.inexact else 0, out.fmt),
    "full": _filled,
    "full_like": _filled,
}
# These only move the elements of their first argument, or put zeros, so running them on numbered elements shows how.
MOVERS = frozenset(
    "reshape ravel roll tile repeat triu tril diag diagflat pad take hstack vstack dstack column_stack concatenate "  # noqa: SIM905
    "delete resize fftshift ifftshift block".split()
)
