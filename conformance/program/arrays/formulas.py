"""Puts a scalar formula into the graph of whole arrays, and defines the functions that all libraries share."""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction

from conformance.formats import Format
from conformance.program.arrays.node import BOOL, FLOAT32, Node, Operand, apply, cast, promoted, stop_gradient, where
from conformance.program.arrays.reducing import reduce, via_logarithm
from conformance.program.formula import parse
from conformance.program.graph import Expr, argument

_NAMED: dict[object, complex] = {"inf": math.inf, "nan": math.nan, "j": 1j}
_DIGITS: dict[object, Fraction] = {
    "pi": Fraction("3.14159265358979323846264338327950288"),
    "e": Fraction("2.71828182845904523536028747135266250"),
}
_LOGIC = {"and": "&", "or": "|", "not": "~"}


def exact_number(value: Fraction, fmt: Format) -> Node:
    """It keeps the digits beyond float64, which the exact answer for a float64 kernel needs."""
    node = cast(float(value), fmt)
    if not node.params.get("slack"):
        return node
    return Node("constant", (), (), fmt, **node.params, fraction=value)


def named_number(name: str, fmt: Format) -> Node:
    return exact_number(_DIGITS[name], fmt) if name in _DIGITS else cast(_NAMED[name], fmt)


def from_expr(expr: Expr, known: dict[Expr, Node], fmt: Format) -> Node:
    """`known` has the nodes of its arguments, and of any part that has been computed already."""
    if expr not in known:
        operands = [from_expr(operand, known, fmt) for operand in expr.operands]
        if expr.value is not None:
            value = expr.value
            known[expr] = exact_number(value, fmt) if isinstance(value, Fraction) else named_number(str(value), fmt)
        elif expr.op in ("if", "pick"):
            known[expr] = where(*operands)
        elif "'" in expr.op:  # a slope with no closed form is not judged
            known[expr] = operands[0] * math.nan
        else:
            known[expr] = apply(_LOGIC.get(expr.op, expr.op), *operands)
    return known[expr]


def formula(text: str, values: Mapping[str, Node]) -> Node:
    known = {argument(name): value for name, value in values.items()}
    return from_expr(parse(text, list(values)), known, promoted(*values.values()).part)


def widened(x: Node) -> Node:
    """A library computes one call in float32 at least, and rounds once."""
    return cast(x, FLOAT32) if x.fmt.narrow else x


def power(x: Operand, y: Operand) -> Node:
    exponent = y.exact_value if isinstance(y, Node) and not y.shape else y
    if isinstance(x, Node) and not isinstance(exponent, Node) and exponent in (0, 1, 2, 3, 4, -1, -2):
        whole = int(complex(exponent).real)
        if whole in (0, 1, 2):
            return where(cast(True, BOOL), 1, x) if not whole else x if whole == 1 else apply("square", x)
        if whole > 0 or x.fmt.inexact:
            wide = widened(x)
            return cast(1 / power(wide, -whole) if whole < 0 else apply("square", wide) * power(wide, whole - 2), x.fmt)
    return apply("pow", x, y)


def clip(x: Node, low: Operand | None, high: Operand | None) -> Node:
    x = x if low is None else apply("maximum", x, low)
    return x if high is None else apply("minimum", x, high)


def floor_divide(x: Node, y: Node) -> Node:
    return apply("floor", widened(x) / y) if x.fmt.inexact else apply("//", x, y)


def remainder(x: Node, y: Node) -> Node:
    """With the sign of y."""
    return widened(x) - floor_divide(x, y) * y if x.fmt.inexact else apply("%", x, y)


def truncated_divide(x: Node, y: Node) -> Node:
    if x.fmt.inexact:
        return apply("trunc", widened(x) / y)
    return apply("//", x, y) + (apply("!=", apply("%", x, y), 0) & apply("!=", x < 0, y < 0))


def truncated_remainder(x: Node, y: Node) -> Node:
    """With the sign of x."""
    return widened(x) - truncated_divide(x, y) * y


def _finite_peak(peak: Node) -> Node:
    """What is taken out before `exp`. It cancels, so it needs no gradient."""
    peak = stop_gradient(peak)
    return where(apply("isinf", peak), 0, peak)


def logaddexp(x: Node, y: Node) -> Node:
    x, y = widened(x), widened(y)
    peak = _finite_peak(apply("maximum", x, y))
    rough = apply("log", via_logarithm(apply("exp", x - peak) + apply("exp", y - peak), peak))
    # The sum drops a small term's digits. This puts them back, and leaves the gradient as it is.
    lost = stop_gradient(apply("log1p", apply("exp", apply("minimum", x, y) - peak)) - rough)
    return rough + where(apply("isinf", rough), 0, lost) + peak


def logsumexp(x: Node, axes: Sequence[int]) -> Node:
    x = widened(x)
    peak = _finite_peak(reduce("max", x, axes))
    return apply("log", reduce("sum", apply("exp", x - peak), axes)) + peak


def less_peak(x: Node, axes: Sequence[int]) -> Node:
    x = widened(x)
    return x - stop_gradient(reduce("max", x, axes))


def mean(x: Node, axes: Sequence[int], correction: float = 0) -> Node:
    return reduce("sum", widened(x), axes) / float(max(math.prod(x.shape[axis] for axis in axes) - correction, 0))


def variance(x: Node, axes: Sequence[int], correction: float) -> Node:
    centred = widened(x) - stop_gradient(mean(x, axes))
    return mean(apply("square", apply("abs", centred) if x.fmt.kind == "complex" else centred), axes, correction)
