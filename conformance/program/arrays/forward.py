"""Derivatives in forward mode. A tangent is a node too, and is linear in the tangents that it starts from."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce as fold
from typing import Any

from conformance.program.arrays import linear_algebra, moving
from conformance.program.arrays.formulas import formula, from_expr
from conformance.program.arrays.node import INDEX, Node, Operand, apply, cast, in_order, made_at, make, where
from conformance.program.arrays.operations import MOVES
from conformance.program.arrays.reducing import reduce, sort
from conformance.program.derivatives import ZERO, partial
from conformance.program.graph import COMPARISONS, argument
from conformance.program.graph import node as scalar
from conformance.program.primitives import OPERAND_NAMES, PRIMITIVES

Tangents = Sequence[Node | None]

_LINEAR = MOVES | {"neg", "real", "imag", "conj", "complex", "cast", "with_error"}
_LINEAR |= {"sum", "cumsum", "scatter_add", "fourier"}
# As kernels write them, from the result `f`. These forms cancel, and the allowance has to know that.
_USUAL_SLOPES = {"tanh": "1 - f * f", "sigmoid": "f * (1 - f)", "expm1": "f + 1", "square": "2 * x"}
# Their formulas are 0/0 at zero, where the slope is a half.
_BESSEL_OF_ORDER_ONE = ("i1", "i1e", "j1")


def push_forward(outputs: Sequence[Node], tangents: Mapping[Node, Node]) -> list[Node | None]:
    """The tangent of each output, or None where it is zero."""
    known = dict(tangents)
    for node in in_order(outputs):
        given = [known.get(operand) for operand in node.operands]
        if node not in known and node.has_gradient and any(given):
            with made_at(node.source):
                if tangent := _tangent(node, given):
                    known[node] = moving.full(node.shape, tangent, node.fmt)
    return [known.get(output) for output in outputs]


def total(parts: Iterable[Node | None]) -> Node | None:
    """The parts of a derivative are often zero in most places, and adding a zero does not round."""
    present = [part for part in parts if part]
    return fold(lambda a, b: apply("+", a, b, sparse=True), present) if present else None


def _tangent(node: Node, given: Tangents) -> Node | None:
    op, operands = node.op, node.operands
    if op in _LINEAR:
        filled = [tangent or _zeros(x) if x.fmt.inexact else x for x, tangent in zip(operands, given, strict=True)]
        return make(op, filled, node.shape, node.fmt, **node.params)
    if op in ("matmul", "convolve"):
        pairs = ((given[0], operands[1]), (operands[0], given[1]))
        return total(make(op, [a, b], node.shape, node.fmt, **node.params) for a, b in pairs if a and b)
    if op in ("own_gradient", "library"):
        wrt = [at for at, tangent in enumerate(given) if tangent and (at or op == "library")]
        parts = [tangent for at in wrt if (tangent := given[at])]
        return make("pulled_back", parts, node.shape, node.fmt, of=node, wrt=wrt) if wrt else None
    if op in linear_algebra.FACTORISATIONS:
        return linear_algebra.tangent_of(node, *given)
    if op == "where":
        return _of_where(node, given[1] or 0.0, given[2] or 0.0)
    if op in ("maximum", "minimum"):
        return _of_the_larger(node, given)
    if op in ("max", "min", "scatter_max", "sort"):
        return given[0] and (_of_sort if op == "sort" else _of_extreme)(node, given[0])
    return None if op == "bitcast" else _of_arithmetic(node, given)


def _zeros(like: Node) -> Node:
    return moving.full(like.shape, 0, like.fmt)


def _of_arithmetic(node: Node, given: Tangents) -> Node | None:
    (x, *rest), (dx, *others) = node.operands, given
    y, dy = (rest[0], others[0]) if rest else (x, None)
    match node.op:
        case "+" | "via_logarithm":
            return total(given)
        case "-":
            return total([dx, dy and -dy])
        case "*":
            return total([dx and dx * y, dy and dy * x])
        case "/":
            return total([dx and dx / y, dy and -(dy / y * node)])
        case "abs" if dx and x.fmt.kind == "float":
            at_zero = _kink(apply("==", x, 0), 0.0, x, sides=(-1, 1), of_a_norm=node.params.get("of_a_norm"))
            return dx * apply("+", apply("sign", x), at_zero, sparse=True)
        case "abs" if dx:
            return apply("real", apply("conj", x) * dx) / where(apply("==", node, 0), 1.0, node)
        case op if dx and op in _USUAL_SLOPES:
            return dx * formula(_USUAL_SLOPES[op], {"x": x, "f": node})
        case op if dx and x.fmt.kind == "complex" and PRIMITIVES[op].along:
            return formula(PRIMITIVES[op].along, {"x": x, "f": node, "d": dx})
    return _of_primitive(node, given)


def _of_primitive(node: Node, given: Tangents) -> Node | None:
    names = [argument(name) for name in OPERAND_NAMES[: len(given)]]
    expr = scalar(node.op, *names)
    known = {expr: node, **dict(zip(names, node.operands, strict=True))}
    return total(
        tangent * _defined_at_zero(node, at, from_expr(slope, known, node.fmt.part))
        for at, tangent in enumerate(given)
        if tangent and (slope := partial(expr, at)) is not ZERO
    )


def _defined_at_zero(node: Node, at: int, slope: Node) -> Node:
    """Fills in the points where a slope's formula has no value, though the function is smooth."""
    x, y = node.operands[0], node.operands[-1]
    if node.op in _BESSEL_OF_ORDER_ONE:
        return where(apply("==", x, 0), 0.5, slope)
    if node.op == "pow" and at == 0 and not (y.op == "constant" and y.params["value"].all()):
        return where(apply("==", x, 0) & apply("==", y, 0), 0.0, slope)
    return slope


def _kink(at_kink: Node, slope: Operand, like: Node, **params: Any) -> Node:
    """The slope at a kink, and 0 elsewhere. Noise runs vary it widely, since the slope of either side is right.

    `sides` are those two slopes. Along the axes `shared_along`, the slopes of a subgradient add up to 1.
    A kink `of_a_norm` is that of a vector of zeros.
    """
    return make("kink", [at_kink, cast(slope, like.fmt.part)], at_kink.shape, like.fmt.part, **params)


def _of_where(node: Node, if_true: Operand, if_false: Operand) -> Node:
    condition, a, b = node.operands
    chosen = where(condition, if_true, if_false)
    if condition.op not in COMPARISONS or not any(side.has_gradient for side in condition.operands):
        return chosen
    branches_meet = apply("==", *condition.operands) & apply("==", a, b)
    other = where(condition, if_false, if_true)
    # Away from the kink, the slope of the unused side may be infinite.
    change = apply("*", _kink(branches_meet, 0.0, node, sides=(0, 1)), other - chosen, zero_wins=True)
    return apply("+", chosen, change, sparse=True)


def _of_the_larger(node: Node, given: Tangents) -> Node | None:
    a, b = node.operands
    tie = apply("==", a, b)
    shares = (_kink(tie, 0.5, node, sides=sides) for sides in ((0, 1), (1, 0)))
    wins = (a > b, b > a) if node.op == "maximum" else (a < b, b < a)
    return total(d * where(won, 1.0, share) for d, won, share in zip(given, wins, shares, strict=True) if d)


def _of_extreme(node: Node, tangent: Node) -> Node:
    x, *indices = node.operands

    def gathered(values: Node) -> Node:
        if indices:
            return moving.scatter("scatter_add", node.shape, indices, values)
        return reduce("sum", values, node.params["axes"])

    def spread(values: Node) -> Node:
        return moving.gather(values, indices) if indices else values

    hit = apply("==", x, spread(node))
    ties = spread(gathered(cast(hit, INDEX)))
    even = 1 / cast(apply("maximum", ties, 1), x.fmt)
    share = _kink(hit & (ties > 1), even, node, sides=(0, 1), shared_along=node.params.get("axes"))
    return gathered(tangent * where(ties > 1, share, cast(hit, x.fmt)))


def _of_sort(node: Node, tangent: Node) -> Node:
    """Equal elements may come in any order, so each may get any other's part."""
    axis, x = node.params["axis"], node.operands[0]
    order = moving.indices_along(sort(x, axis)[1], axis)
    moved = moving.gather(tangent, order)
    same = apply("==", moving.along(node, axis, 1, None), moving.along(node, axis, None, -1))
    before, after = (moving.pad(same, [w if at == axis else (0, 0) for at in range(x.ndim)]) for w in ((1, 0), (0, 1)))
    mixed = reduce("sum", moved * _kink(before | after, 0.0, node), [axis]) * _kink(before | after, 0.0, node)
    return apply("+", moved, mixed, sparse=True)
