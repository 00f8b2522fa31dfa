"""PyTorch's operators as nodes. Most others reach these through PyTorch's own decompositions.

A rule gets `out`, which has the shape and dtype of the first result, and the operator's arguments by name, with `x`
for the first. Its result is then reshaped and cast to match. It gives None for a form that it does not cover.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from conformance.program.arrays import formulas, moving, reducing
from conformance.program.arrays.formulas import widened
from conformance.program.arrays.node import BOOL, INDEX, Node, Operand, apply, cast, stop_gradient, where
from conformance.program.arrays.reducing import reduce
from conformance.tracing import indexing
from conformance.tracing.functions import elementwise

Rule = Callable[..., Node | Sequence[Node] | None]
RULES: dict[str, Rule] = {}
Dims = int | Sequence[int] | None


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def _axes(x: Node, dim: Dims) -> list[int]:
    dims = [dim] if isinstance(dim, int) else dim or range(x.ndim)
    return [each % x.ndim for each in dims] if x.ndim else []


def _lanes(x: Node, dim: int | None) -> tuple[Node, int]:
    """A scalar has one axis here, and no axis at all means the flattened array."""
    return (moving.flatten(x), 0) if dim is None or not x.ndim else (x, dim % x.ndim)


@rule("clone", "_to_copy", "lift_fresh_copy", "_lazy_clone")
def _same(out: Node, x: Node, **_: Any) -> Node:
    return x


@rule("copy")
def _copy(out: Node, src: Node, **_: Any) -> Node:
    return moving.full(out.shape, moving.reshape(src, src.shape[max(src.ndim - out.ndim, 0) :]), out.fmt)


@rule("fill", "zero")
def _fill(out: Node, value: Operand = 0, **_: Any) -> Node:
    return cast(value, out.fmt)


@rule("add", "sub", "rsub")
def _add(out: Node, x: Operand, other: Operand, name: str, alpha: float = 1, **_: Any) -> Node:
    x, other = (other, x) if name == "rsub" else (x, other)
    scaled = other if alpha == 1 else widened(cast(other, out.fmt)) * alpha
    return elementwise(name.removeprefix("r"), [x, scaled], out.fmt)


@rule("div")
def _divide(out: Node, x: Operand, other: Operand, rounding_mode: str | None = None, **_: Any) -> Node:
    divide = {None: Node.__truediv__, "floor": formulas.floor_divide, "trunc": formulas.truncated_divide}
    return divide[rounding_mode](cast(x, out.fmt), cast(other, out.fmt))


@rule("round")
def _round(out: Node, x: Node, decimals: int = 0, **_: Any) -> Node:
    if not decimals:
        return elementwise("rint", [x], out.fmt)
    return apply("rint", widened(x) * 10.0**decimals) / 10.0**decimals


@rule("where")
def _where(out: Node, condition: Node, x: Operand, other: Operand, **_: Any) -> Node:
    return where(condition, cast(x, out.fmt), cast(other, out.fmt))


@rule("masked_fill")
def _masked_fill(out: Node, x: Node, mask: Node, value: Operand, **_: Any) -> Node:
    return where(mask, cast(value, out.fmt), x)


@rule("clamp", "clamp_min", "clamp_max")
def _clamp(out: Node, x: Node, min: Operand | None = None, max: Operand | None = None, **_: Any) -> Node:
    low, high = (None if end is None else cast(end, out.fmt) for end in (min, max))
    return formulas.clip(cast(x, out.fmt), low, high)


@rule("sum")
def _sum(out: Node, x: Node, dim: Dims = None, **_: Any) -> Node:
    return reduce("sum", cast(x, out.fmt), _axes(x, dim))


@rule("mean")
def _mean(out: Node, x: Node, dim: Dims = None, **_: Any) -> Node:
    return formulas.mean(cast(x, out.fmt), _axes(x, dim))


@rule("var", "var_mean", "std", "std_mean")
def _variance(out: Node, x: Node, name: str, dim: Dims = None, correction: float | None = None, **_: Any) -> list[Node]:
    variance = formulas.variance(x, _axes(x, dim), 1 if correction is None else correction)
    return [apply("sqrt", variance) if "std" in name else variance, formulas.mean(x, _axes(x, dim))]


@rule("linalg_vector_norm")
def _length(out: Node, x: Node, ord: float = 2, dim: Dims = None, **_: Any) -> Node | None:
    """PyTorch gives a vector of zeros a gradient, where the chain rule through its decomposition gives 0/0."""
    if ord != 2 or x.fmt.kind != "float" or not x.has_gradient:
        return None
    x, axes = widened(cast(x, out.fmt)), _axes(x, dim)
    squares = reduce("sum", apply("square", x), axes)
    at_zero = reduce("sum", apply("abs", x, of_a_norm=True), axes)
    return where(apply("==", stop_gradient(squares), 0), at_zero, apply("sqrt", squares))


@rule("prod")
def _product(out: Node, x: Node, dim: Dims = None, **_: Any) -> Node:
    return reducing.fold(Node.__mul__, widened(cast(x, out.fmt)), _axes(x, dim), 1)


@rule("amax", "amin", "any", "all")
def _extreme(out: Node, x: Node, name: str, dim: Dims = None, **_: Any) -> Node | None:
    if name in ("any", "all") and dim == []:
        return cast(x, BOOL)
    return reduce("max" if name in ("amax", "any") else "min", x if "m" in name else cast(x, BOOL), _axes(x, dim))


@rule("max", "min", "argmax", "argmin")
def _extreme_and_index(out: Node, x: Node, name: str, dim: int | None = None, **_: Any) -> list[Node]:
    x, axis = _lanes(x, dim)
    index = reducing.argmax(x if name.endswith("max") else reducing.reversed_order(x), axis)
    return [index] if name.startswith("arg") else [reduce(name, x, [axis]), index]


@rule("sort", "topk", "kthvalue")
def _sort(out: Node, x: Node, name: str, dim: int, k: int | None = None, **order: Any) -> list[Node]:
    x, axis = _lanes(x, dim)
    parts = reducing.sort(x, axis, descending=order.get("descending") or order.get("largest", False))
    return [moving.along(part, axis, k - 1 if k and name == "kthvalue" else 0, k) for part in parts]


@rule("cumsum", "cumprod", "logcumsumexp", "_logcumsumexp")
def _running(out: Node, x: Node, name: str, dim: int, **_: Any) -> Node:
    x, axis = _lanes(cast(x, out.fmt), dim)
    if name == "cumsum":
        return reducing.cumsum(x, axis)
    return reducing.scan(Node.__mul__ if name == "cumprod" else formulas.logaddexp, widened(x), axis)


@rule("_softmax", "_safe_softmax", "_log_softmax")
def _softmax(out: Node, x: Node, name: str, dim: int, **_: Any) -> Node:
    axes = _axes(x, dim)
    if name == "_safe_softmax":  # a row that is wholly masked gives zeros
        masked = apply("==", reduce("max", x, axes), -math.inf)
        weights = apply("exp", formulas.less_peak(where(masked, 0, x), axes))
        return where(masked, 0, weights / reduce("sum", weights, axes))
    shifted = formulas.less_peak(x, axes)
    weights = apply("exp", shifted)
    total = reduce("sum", weights, axes)
    return weights / total if name == "_softmax" else shifted - apply("log", total)


@rule("logsumexp")
def _logsumexp(out: Node, x: Node, dim: Dims, **_: Any) -> Node | None:
    return formulas.logsumexp(x, _axes(x, dim)) if x.size and x.fmt.kind == "float" else None


@rule("cat")
def _concatenate(out: Node, tensors: Sequence[Node], dim: int, **_: Any) -> Node:
    return moving.concatenate([cast(part, out.fmt) for part in tensors if part.size], dim)


@rule("constant_pad_nd")
def _pad(out: Node, x: Node, pad: Sequence[int], value: float, **_: Any) -> Node:
    widths = [pad[at : at + 2] for at in range(0, len(pad), 2)]
    return moving.pad(x, [*[(0, 0)] * (x.ndim - len(widths)), *reversed(widths)], value)


@rule("flip")
def _flip(out: Node, x: Node, dims: Sequence[int], **_: Any) -> Node:
    return moving.flip(x, _axes(x, dims)) if dims else x


@rule("repeat")
def _repeat(out: Node, x: Node, repeats: Sequence[int], **_: Any) -> Node:
    pairs = list(zip(repeats, (1,) * (len(repeats) - x.ndim) + x.shape, strict=True))
    spaced = moving.reshape(x, [size for _, own in pairs for size in (1, own)])
    return moving.broadcast(spaced, [size for pair in pairs for size in pair])


@rule("index", "_unsafe_index")
def _index(out: Node, x: Node, indices: indexing.Indices, **_: Any) -> Node:
    return indexing.picked(x, indices)


@rule("index_put", "_unsafe_index_put", "_index_put_impl")
def _index_put(out: Node, x: Node, indices: indexing.Indices, values: Node, accumulate: bool, **_: Any) -> Node:
    if (mask := indices[0]) and mask.fmt is BOOL:
        return where(moving.reshape(mask, mask.shape + (1,) * (x.ndim - mask.ndim)), cast(values, x.fmt), x)
    return indexing.placed(x, indices, values, accumulate=accumulate)


@rule("index_select")
def _index_select(out: Node, x: Node, dim: int, index: Node, **_: Any) -> Node:
    x, axis = _lanes(x, dim)
    return indexing.taken(x, moving.flatten(index), axis)


@rule("embedding")
def _embedding(out: Node, weight: Node, indices: Node, padding_idx: int, scale_grad_by_freq: bool, **_: Any) -> Node:
    rows = moving.gather(weight, [indices])
    if scale_grad_by_freq:
        counts = moving.scatter("scatter_add", weight.shape[:1], [indices], cast(1, INDEX))
        repeats = moving.reshape(moving.gather(counts, [indices]), (*indices.shape, 1))
        rows = stop_gradient(rows) + (rows - stop_gradient(rows)) / cast(repeats, rows.fmt)
    is_padding = moving.reshape(apply("==", indices, padding_idx), (*indices.shape, 1))
    return rows if padding_idx < 0 else where(is_padding, stop_gradient(rows), rows)


@rule("gather")
def _gather(out: Node, x: Node, dim: int, index: Node, **_: Any) -> Node:
    (x, axis), (index, _) = _lanes(x, dim), _lanes(index, dim)  # type: ignore[assignment]
    return moving.gather(x, moving.indices_along(index, axis))


@rule("scatter", "scatter_add", "scatter_reduce")
def _scatter(out: Node, x: Node, dim: int, index: Node, name: str, **rest: Any) -> Node | None:
    if not index.size:
        return x
    (x, axis), index = _lanes(x, dim), _lanes(index, dim)[0]
    values = cast(rest["src"] if "src" in rest else rest["value"], x.fmt)
    values = moving.slices(values, [slice(size) for size in index.shape]) if values.ndim else values
    indices, how = moving.indices_along(index, axis), rest.get("reduce", "sum" if name == "scatter_add" else "set")
    if how == "set":
        return moving.put(x, indices, values)
    counts = moving.scatter("scatter_add", x.shape, indices, cast(1, INDEX))
    with_self = rest.get("include_self", True)
    if how in ("amax", "amin"):
        turned = (lambda node: node) if how == "amax" else reducing.reversed_order
        best = moving.scatter("scatter_max", x.shape, indices, turned(values))
        return turned(apply("maximum", best, turned(x))) if with_self else where(counts > 0, turned(best), x)
    if how not in ("sum", "add", "mean") or not (x.fmt.inexact or how != "mean"):
        return None
    total = indexing.added_at(x if with_self else where(counts > 0, 0, x), indices, values)
    return widened(total) / apply("maximum", counts + int(with_self), 1) if how == "mean" else total


@rule("_fft_c2c", "_fft_r2c", "_fft_c2r")
def _fourier(
    out: Node, x: Node, name: str, dim: Sequence[int], normalization: int, forward: bool = True, **_: Any
) -> Node:
    to_real = name == "_fft_c2r"
    count = math.prod((out if to_real else x).shape[axis] for axis in dim)
    for axis in dim[: -1 if to_real else None]:
        x = reducing.fourier(x, axis, inverse=to_real or not forward)
    x = reducing.real_from_half_spectrum(x, dim[-1], out.shape[dim[-1]]) if to_real else x
    x = moving.slices(x, [slice(size) for size in out.shape])
    return x / count ** (normalization / 2) if normalization else x
