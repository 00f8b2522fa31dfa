"""JAX's primitives as nodes. A rule gets `out`, with the first result's shape and dtype, the operands, and the params.

It gives None for a form that it does not cover.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from conformance.formats import FORMATS
from conformance.libraries.jax.tracing import dot_algorithms
from conformance.program.arrays import formulas, moving, reducing
from conformance.program.arrays.elementwise import lowest
from conformance.program.arrays.formulas import widened
from conformance.program.arrays.node import BOOL, INDEX, Node, apply, cast, make, stop_gradient, where
from conformance.program.arrays.strides import Shape
from conformance.tracing import indexing
from conformance.tracing.trace import Untraceable, with_own_gradient

Rule = Callable[..., Node | Sequence[Node] | None]
_COMBINED_BY = {"add": "+", "sub": "-", "mul": "*", "max": "maximum", "min": "minimum"}


def _broadcast(out: Node, x: Node, *, broadcast_dimensions: Sequence[int], **_: Any) -> Node:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    return moving.broadcast(moving.reshape(x, [sizes.get(axis, 1) for axis in range(out.ndim)]), out.shape)


def _tile(out: Node, x: Node, *, reps: Sequence[int], **_: Any) -> Node:
    spaced = moving.reshape(x, [size for own in x.shape for size in (1, own)])
    return moving.broadcast(spaced, [size for pair in zip(reps, x.shape, strict=True) for size in pair])


def _slice(out: Node, x: Node, *, start_indices: Any, limit_indices: Any, strides: Any, **_: Any) -> Node:
    return moving.slices(x, list(map(slice, start_indices, limit_indices, strides or [1] * x.ndim)))


def _split(out: Node, x: Node, *, sizes: Sequence[int], axis: int, **_: Any) -> list[Node]:
    return [moving.along(x, axis, sum(sizes[:at]), sum(sizes[: at + 1])) for at in range(len(sizes))]


def select(out: Node, which: Node, *cases: Node, **_: Any) -> Node:
    chosen = cases[0]
    for at, case in enumerate(cases[1:], 1):
        chosen = where(which if which.fmt is BOOL else which > at - 1, case, chosen)
    return chosen


def _round(out: Node, x: Node, *, rounding_method: Any, **_: Any) -> Node:
    if rounding_method.name == "TO_NEAREST_EVEN":
        return apply("rint", x)
    whole = apply("trunc", x)
    return where(apply("==", apply("abs", x), apply("abs", whole) + 0.5), whole + apply("sign", x), apply("rint", x))


def _shift_logically(out: Node, x: Node, y: Node, **_: Any) -> Node:
    unsigned = FORMATS[f"uint{x.fmt.bits}"]
    return apply(">>", cast(x, unsigned), cast(y, unsigned))


def _reduce_precision(out: Node, x: Node, *, mantissa_bits: int, exponent_bits: int, **_: Any) -> Node | None:
    name = {(8, 7): "bfloat16", (5, 10): "float16", (8, 23): "float32"}.get((exponent_bits, mantissa_bits))
    return cast(x, FORMATS[name]) if name else None


def _running(combine: reducing.Combine | None, out: Node, x: Node, *, axis: int, reverse: bool, **_: Any) -> Node:
    flipped = [axis] if reverse else []
    x = moving.flip(x, flipped)
    return moving.flip(reducing.scan(combine, widened(x), axis) if combine else reducing.cumsum(x, axis), flipped)


def _sort(out: Node, key: Node, *others: Node, dimension: int, num_keys: int, **_: Any) -> list[Node] | None:
    values, order = reducing.sort(key, dimension)
    carried = [moving.gather(other, moving.indices_along(order, dimension)) for other in others]
    return [values, *carried] if num_keys == 1 else None


def _top_k(out: Node, x: Node, *, k: int, axis: int = -1, **_: Any) -> list[Node]:
    return [moving.along(part, axis % x.ndim, 0, k) for part in reducing.sort(x, axis % x.ndim, descending=True)]


def _dot(out: Node, a: Node, b: Node, *, dimension_numbers: Any, precision: Any, **_: Any) -> Node:
    (a_summed, b_summed), (a_batch, b_batch) = dimension_numbers
    shared = dict(zip((*b_summed, *b_batch), (*a_summed, *a_batch), strict=True))
    a_axes, b_axes = range(a.ndim), [shared.get(axis, a.ndim + axis) for axis in range(b.ndim)]
    axes = [*a_batch, *(axis for axis in (*a_axes, *b_axes) if axis not in shared.values())]
    if dot_algorithms.is_algorithm(precision) and out.fmt.kind == "float":
        terms = math.prod(a.shape[axis] for axis in a_summed)
        return dot_algorithms.product(
            lambda a, b: reducing.contract(a, a_axes, b, b_axes, axes), a, b, precision, terms
        )
    dot_algorithms.note(precision, a, b)
    return reducing.contract(cast(a, out.fmt) if a.fmt.bits < out.fmt.bits else a, a_axes, b, b_axes, axes)


def _convolve(out: Node, x: Node, weights: Node, *, dimension_numbers: Any, **sizes: Any) -> Node | None:
    if sizes["batch_group_count"] != 1:
        return None
    dot_algorithms.note(sizes.get("precision"), x, weights)
    x, weights = (
        moving.transpose(cast(each, out.fmt), order)
        for each, order in zip((x, weights), dimension_numbers, strict=False)
    )
    padding = [(*widths, gap - 1) for widths, gap in zip(sizes["padding"], sizes["lhs_dilation"], strict=True)]
    response = reducing.convolve(
        x, weights, padding, sizes["window_strides"], sizes["rhs_dilation"], sizes["feature_group_count"]
    )
    return moving.transpose(response, moving.inverse(dimension_numbers[2]))


def _pool(op: str, out: Node, x: Node, **sizes: Any) -> Node:
    if op == "min":
        return reducing.reversed_order(_pool("max", out, reducing.reversed_order(x), **sizes))
    widths = [(*ends, gap - 1) for ends, gap in zip(sizes["padding"], sizes["base_dilation"], strict=True)]
    padded = moving.pad(x, widths, 0 if op == "sum" else lowest(x.fmt))
    seen = moving.windows(padded, sizes["window_dimensions"], sizes["window_strides"], sizes["window_dilation"])
    return reducing.reduce(op, seen, range(x.ndim, 2 * x.ndim))


def _fourier(out: Node, x: Node, *, fft_type: Any, fft_lengths: Sequence[int], **_: Any) -> Node:
    inverse, to_real = fft_type.name.startswith("I"), fft_type.name == "IRFFT"
    for axis in range(x.ndim - len(fft_lengths), x.ndim - to_real):
        x = reducing.fourier(x, axis, inverse=inverse)
    x = (
        reducing.real_from_half_spectrum(x, x.ndim - 1, out.shape[-1])
        if to_real
        else moving.along(x, x.ndim - 1, 0, out.shape[-1])
    )
    return x / math.prod(fft_lengths) if inverse else x


def _window_at(shape: Shape, starts: Sequence[Node], sizes: Shape) -> list[Node]:
    clipped = [
        formulas.clip(cast(start, INDEX), 0, whole - size)
        for start, whole, size in zip(starts, shape, sizes, strict=True)
    ]
    return [start + moving.positions(sizes, axis) for axis, start in enumerate(clipped)]


def _places(x: Node, starts: Node, shape: Shape, numbers: Any) -> tuple[list[Node], Node]:
    """For XLA's gather and scatter: the index into each axis of x, and whether the window lay inside it.

    `shape` is that of the result or of the updates. Both kinds of dimension numbers list their parts in this order.
    """
    window_axes, dropped, started, batched, batched_in_starts = numbers
    batch_axes = [axis for axis in range(len(shape)) if axis not in window_axes]
    windows = dict(zip((axis for axis in range(x.ndim) if axis not in (*dropped, *batched)), window_axes, strict=True))
    indices, inside = [], cast(True, BOOL)
    for axis, size in enumerate(x.shape):
        index = moving.positions(shape, windows[axis]) if axis in windows else cast(0, INDEX)
        if axis in batched:
            index = moving.positions(shape, batch_axes[batched_in_starts[batched.index(axis)]])
        if axis in started:
            start = moving.along(cast(starts, INDEX), starts.ndim - 1, started.index(axis), started.index(axis) + 1)
            start = moving.reshape(start, [1 if at in window_axes else length for at, length in enumerate(shape)])
            clipped = formulas.clip(start, 0, size - (shape[windows[axis]] if axis in windows else 1))
            index, inside = index + clipped, inside & apply("==", start, clipped)
        indices.append(index)
    return [moving.broadcast(indices[0], shape), *indices[1:]], inside


def _drops_in_one_direction(mode: Any, inside: Node, x: Node) -> bool:
    """If an index breaks the promise to be in bounds, a gather clips it and a scatter drops it.

    Each is the other's backward pass, so the gradient then does what the value does not.
    """
    may_be_outside = inside.exact_value is None or not inside.exact_value.all()
    return bool(mode.name == "PROMISE_IN_BOUNDS" and x.has_gradient and may_be_outside)


def _gather(out: Node, x: Node, starts: Node, *, dimension_numbers: Any, mode: Any, fill_value: Any, **_: Any) -> Node:
    indices, inside = _places(x, starts, out.shape, dimension_numbers)
    values = moving.gather(x, indices)
    if _drops_in_one_direction(mode, inside, x):
        return where(inside, values, stop_gradient(values))
    return where(inside, values, cast(fill_value, x.fmt)) if mode.name == "FILL_OR_DROP" else values


def _scatter(
    how: str, out: Node, x: Node, starts: Node, values: Node, *, dimension_numbers: Any, mode: Any, **params: Any
) -> Node:
    if how == "set" and params["update_jaxpr"] is not None:
        raise Untraceable(".at[].apply is not supported; use .at[].set")
    if how == "mul" and not params["unique_indices"]:
        raise Untraceable(".at[].multiply is supported only with unique_indices=True")
    if not x.ndim:
        return values if how == "set" else apply(_COMBINED_BY[how], x, values)
    (first, *rest), inside = _places(x, starts, values.shape, dimension_numbers)
    # What falls outside goes to one more row, which is then cut off.
    indices = [first if mode.name == "CLIP" else where(inside, first, x.shape[0]), *rest]
    longer = moving.pad(x, [(0, 1), *[(0, 0)] * (x.ndim - 1)])
    if how in ("max", "min"):
        turned = (lambda node: node) if how == "max" else reducing.reversed_order
        new = turned(
            apply("maximum", turned(longer), moving.scatter("scatter_max", longer.shape, indices, turned(values)))
        )
    elif how in ("add", "sub"):
        new = indexing.added_at(longer, indices, values if how == "add" else -values)
    else:
        new = moving.put(longer, indices, values if how == "set" else moving.gather(longer, indices) * values)
    new = moving.along(new, 0, 0, -1)
    is_linear = how in ("add", "sub", "mul") or (how == "set" and params["unique_indices"])
    if not (is_linear and _drops_in_one_direction(mode, inside, values)):
        return new

    def gradients(cotangent: Node) -> list[Node]:
        slope = {"sub": -cotangent, "mul": cotangent * apply("conj", x)}.get(how, cotangent)
        return [cotangent, where(inside, 0, moving.gather(slope, [first, *rest]))]

    return with_own_gradient(new, [new, values], gradients)


def _reduction(op: str) -> Rule:
    return lambda out, x, *, axes, **_: reducing.reduce(op, x, axes)


RULES: dict[str, Rule] = {
    **dict.fromkeys(
        ("convert_element_type", "squeeze", "copy", "copy_p", "name", "sharding_constraint", "reshard"),
        lambda out, x, **_: x,
    ),
    **dict.fromkeys(("device_put", "optimization_barrier"), lambda out, *operands, **_: operands),
    "stop_gradient": lambda out, x, **_: stop_gradient(x),
    "bitcast_convert_type": lambda out, x, **_: make("bitcast", [x], out.shape, out.fmt, source=x.fmt),
    "reduce_precision": _reduce_precision,
    "div": lambda out, x, y, **_: x / y if out.fmt.inexact else formulas.truncated_divide(x, y),
    "max": lambda out, x, y, **_: apply("maximum", x, y),
    "min": lambda out, x, y, **_: apply("minimum", x, y),
    "clamp": lambda out, low, x, high, **_: formulas.clip(x, low, high),
    "integer_pow": lambda out, x, *, y, **_: formulas.power(x, y),
    "round": _round,
    "shift_right_logical": _shift_logically,
    "select_n": select,
    "iota": lambda out, *, dimension, **_: moving.full(out.shape, moving.positions(out.shape, dimension), out.fmt),
    "broadcast_in_dim": _broadcast,
    "tile": _tile,
    "reshape": lambda out, x, *, dimensions, **_: moving.transpose(x, dimensions) if dimensions else x,
    "transpose": lambda out, x, *, permutation, **_: moving.transpose(x, permutation),
    "rev": lambda out, x, *, dimensions, **_: moving.flip(x, dimensions),
    "slice": _slice,
    "split": _split,
    "unstack": lambda out, x, *, axis, **_: _split(out, x, sizes=[1] * x.shape[axis], axis=axis),
    "stack": lambda out, *parts, axis, **_: moving.stack(parts, axis),
    "concatenate": lambda out, *parts, dimension, **_: moving.concatenate(parts, dimension),
    "pad": lambda out, x, value, *, padding_config, **_: moving.pad(x, padding_config, value),
    "dynamic_slice": lambda out, x, *starts, **_: (
        moving.gather(x, _window_at(x.shape, starts, out.shape)) if starts else x
    ),
    "dynamic_update_slice": lambda out, x, new, *starts, **_: (
        moving.put(x, _window_at(x.shape, starts, new.shape), new) if starts else new
    ),
    "gather": _gather,
    "scatter": partial(_scatter, "set"),
    **{f"scatter{mark}{how}": partial(_scatter, how) for how in _COMBINED_BY for mark in "-_"},
    **{f"reduce_{op}": _reduction(op) for op in ("sum", "max", "min")},
    "reduce_or": lambda out, x, *, axes, **_: reducing.reduce("max", x, axes) if x.fmt is BOOL else None,
    "reduce_and": lambda out, x, *, axes, **_: reducing.reduce("min", x, axes) if x.fmt is BOOL else None,
    "reduce_prod": lambda out, x, *, axes, **_: reducing.fold(Node.__mul__, widened(x), axes, 1),
    "argmax": lambda out, x, *, axes, **_: reducing.argmax(x, axes[0]),
    "argmin": lambda out, x, *, axes, **_: reducing.argmax(reducing.reversed_order(x), axes[0]),
    "cumsum": partial(_running, None),
    "cumprod": partial(_running, Node.__mul__),
    "cummax": partial(_running, partial(apply, "maximum")),
    "cummin": partial(_running, partial(apply, "minimum")),
    "cumlogsumexp": partial(_running, formulas.logaddexp),
    "sort": _sort,
    "top_k": _top_k,
    "dot_general": _dot,
    "conv_general_dilated": _convolve,
    **{f"reduce_window_{op}": partial(_pool, op) for op in ("sum", "max", "min")},
    "fft": _fourier,
}
