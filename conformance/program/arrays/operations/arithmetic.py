"""Elementwise arithmetic. Each scalar primitive has a record, which is listed only if it says more than that one."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from conformance.program import derivatives, graph
from conformance.program.arrays import elementwise
from conformance.program.arrays.formulas import formula, from_expr
from conformance.program.arrays.node import Node, apply, where
from conformance.program.arrays.operations.tangents import kink, linear, total
from conformance.program.arrays.record import OPERATIONS, Operation
from conformance.program.arrays.wide import functions
from conformance.program.arrays.wide import operations as wide
from conformance.program.arrays.wide.base import Complex
from conformance.program.primitives import OPERAND_NAMES, PRIMITIVES, Trait, has, is_series

_elementwise = partial(Operation, is_elementwise=True)


def _of_primitive(node: Node, *given: Node | None, filled: Callable[..., Node] | None = None) -> Node | None:
    """`filled` mends the points where a slope's formula has no value, though the function is smooth."""
    x = node.operands[0]
    if given[0] and x.fmt.kind == "complex" and (along := PRIMITIVES[node.op].along):
        return formula(along, {"x": x, "f": node, "d": given[0]})
    names = [graph.argument(name) for name in OPERAND_NAMES[: len(given)]]
    expr = graph.node(node.op, *names)
    known = {expr: node, **dict(zip(names, node.operands, strict=True))}
    parts = []
    for at, tangent in enumerate(given):
        if tangent and (slope := derivatives.partial(expr, at)) is not derivatives.ZERO:
            factor = from_expr(slope, known, node.fmt.part)
            parts.append(tangent * (filled(factor, at, *node.operands) if filled else factor))
    return total(parts)


def _primitive(name: str, tangent: Any = _of_primitive, *rules: Any, **traits: Any) -> dict[str, Operation]:
    function, cost = elementwise.function(name), 64 if is_series(name) else 1
    traits |= {"is_discrete": has(name, Trait.STEP), "cost": cost, "wide": wide.elementwise}
    return {name: _elementwise(lambda node, *operands: function(*operands), tangent, *rules, **traits)}


def _usual_slope(slope: str) -> Callable[[Node, Node], Node]:
    """As kernels write it, from the result `f`. These forms cancel, and the allowance has to know that."""
    return lambda node, dx: dx * formula(slope, {"x": node.operands[0], "f": node})


def _half_at_zero(slope: Node, at: int, x: Node) -> Node:
    return where(apply("==", x, 0), 0.5, slope)


def _flat_at_zero(slope: Node, at: int, x: Node, y: Node) -> Node:
    if at or (y.op == "constant" and y.params["value"].all()):
        return slope
    return where(apply("==", x, 0) & apply("==", y, 0), 0.0, slope)


def _of_abs(node: Node, dx: Node) -> Node:
    x = node.operands[0]
    if x.fmt.kind != "float":
        return apply("real", apply("conj", x) * dx) / where(apply("==", node, 0), 1.0, node)
    at_zero = kink(apply("==", x, 0), 0.0, x, sides=(-1, 1), of_a_norm=node.params.get("of_a_norm"))
    return dx * apply("+", apply("sign", x), at_zero, sparse=True)


def _of_quotient(node: Node, dx: Node | None, dy: Node | None) -> Node | None:
    return total([dx and dx / node.operands[1], dy and -(dy / node.operands[1] * node)])


def _scaled_back(node: Node, at: int, cotangent: Node) -> Node:
    # The unused side of a `where` has no gradient, even where its slope is infinite.
    return apply(node.op, cotangent, apply("conj", node.operands[1 - at]), zero_wins=True)


_SCALES: dict[str, Any] = {"is_correctly_rounded": True, "keeps_relative_errors": True}

for _name in (*PRIMITIVES, *graph.COMPARISONS, *graph.PREDICATES):
    OPERATIONS.update(_primitive(_name))
# fmt: off
OPERATIONS.update({
    **_primitive("+", lambda node, *given: total(given), lambda node, at, ct: ct,
                 is_arithmetic=True, is_correctly_rounded=True),
    **_primitive("-", lambda node, dx, dy: total([dx, dy and -dy]), lambda node, at, ct: -ct if at else ct,
                 is_arithmetic=True, is_correctly_rounded=True),
    **_primitive("*", lambda node, dx, dy: total([dx and dx * node.operands[1], dy and dy * node.operands[0]]),
                 _scaled_back, is_arithmetic=True, **_SCALES),
    **_primitive("/", _of_quotient, _scaled_back, **_SCALES),
    **_primitive("neg", linear, lambda node, at, ct: -ct, selects=True, is_arithmetic=True, keeps_relative_errors=True),
    **_primitive("abs", _of_abs, selects=True, is_arithmetic=True),
    **_primitive("copysign", selects=True),
    **_primitive("real", linear, lambda node, at, ct: ct, selects=True),
    **_primitive("imag", linear, lambda node, at, ct: apply("complex", 0.0, ct), selects=True),
    **_primitive("conj", linear, lambda node, at, ct: apply("conj", ct), selects=True),
    **_primitive("sqrt", is_correctly_rounded=True),
    **_primitive("pow", partial(_of_primitive, filled=_flat_at_zero), is_arithmetic=True),
    **_primitive("tanh", _usual_slope("1 - f * f")),
    **_primitive("expm1", _usual_slope("f + 1")),
    **_primitive("i1", partial(_of_primitive, filled=_half_at_zero)),
    **_primitive("i1e", partial(_of_primitive, filled=_half_at_zero)),
    **_primitive("j1", partial(_of_primitive, filled=_half_at_zero)),
    "square": _elementwise(lambda node, x: np.square(x), _usual_slope("2 * x"), wide=lambda node, x: x * x,
                           is_arithmetic=True, **_SCALES),
    "sigmoid": _elementwise(lambda node, x: 1 / (1 + np.exp(-x)), _usual_slope("f * (1 - f)"),
                            wide=lambda node, x: 1.0 / (functions.apply("exp", -x) + 1.0)),
    "complex": _elementwise(lambda node, *parts: elementwise.join(*parts), linear,
                            lambda node, at, ct: apply("imag" if at else "real", ct),
                            wide=lambda node, *parts: Complex(*parts), selects=True),
    "cast": _elementwise(lambda node, x: elementwise.cast(x, node.fmt), linear, lambda node, at, ct: ct, **_SCALES),
})
# fmt: on
