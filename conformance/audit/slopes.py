"""Derivatives against differences of the formula, which use none of the rules that they check."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cache

import numpy as np

from conformance.audit.comparison import AuditComparison, compared, place
from conformance.formats import Array
from conformance.judge.elementwise import take
from conformance.oracle.elementwise import COTANGENT, Quantity
from conformance.oracle.settle import Effort, settle
from conformance.program.graph import Expr, argument, node, number
from conformance.results import Check

# As powers of two, beside the point's smallest part. Two steps show whether the difference has converged.
STEPS = (-100, -120)
TOLERANCE = 2.0**-44
# With these, as in floor(x / y) and x ** y, one argument sets how small a step in the other must be.
_STEEP = ("floor", "ceil", "trunc", "rint", "pow")
_ONE_ORDER_LESS = {Check.GRAD: Check.FORWARD, Check.JVP: Check.FORWARD, Check.GRAD2: Check.GRAD, Check.JVP2: Check.JVP}
_SIZE, _DIRECTION = "_size", "_direction"


def derivatives_against_differences(quantity: Quantity, points: Sequence[Array], subject: str) -> AuditComparison:
    reference = quantity.reference(points)
    usable = np.flatnonzero(reference.exact.known & np.isfinite(reference.exact.rounded(quantity.fmt)))
    points, reference = take(points, usable), reference[usable]
    # A real slope is held to each side. A complex one is judged only where it has no sides.
    sides = [(1.0, reference.other)] if quantity.is_complex else [(1.0, reference.other), (-1.0, reference.exact)]
    judged, agrees = np.zeros(len(usable), bool), np.ones(len(usable), bool)
    ours, theirs = np.zeros((2, len(usable)), np.complex128 if quantity.is_complex else np.float64)
    for side, slope in sides:
        coarse, fine = (_estimate(quantity, points, side, step) for step in STEPS)
        allowed = max(TOLERANCE, quantity.fmt.eps / 256) * np.abs(fine) + 8 * quantity.fmt.least
        # Where the slope is zero, the difference shrinks with its step.
        vanishing = np.abs(fine) < np.abs(coarse) * 2.0**-10
        converged = np.isfinite(allowed) & (vanishing | (np.abs(fine - coarse) <= allowed))
        wrong = converged & ~(np.abs(slope.hi - fine) <= allowed + 2 * vanishing * np.abs(fine))
        ours[wrong], theirs[wrong] = slope.hi[wrong], fine[wrong]
        judged, agrees = judged | converged, agrees & ~wrong

    def explain(index: int) -> str:
        names = [*quantity.op.argument_names, "tangent" if quantity.check.is_forward_mode else "cotangent"]
        where = place(names, quantity.formats, points, index)
        return f"at {where} the rules give {ours[index].item()!r}, and differences {theirs[index].item()!r}"

    return compared("derivatives", subject, judged, agrees, explain)


def _estimate(quantity: Quantity, points: Sequence[Array], side: float, step: int) -> Array:
    inputs = quantity.inputs(points)
    cotangent = inputs.pop(COTANGENT)
    parts = np.abs([part for values in inputs.values() for part in (values.real, values.imag)])
    parts = np.where(parts == 0, 1.0, parts)
    size = parts.min(axis=0).clip(max=1.0)
    if len(inputs) > 1 and any(part.op in _STEEP for part in quantity.op.expression(quantity.fmt).walk()):
        size *= size / parts.max(axis=0).clip(min=1.0)
    # A second derivative is held to differences of the first, which is itself held to those of the value.
    below = replace(quantity, check=_ONE_ORDER_LESS[quantity.check], wrt=quantity.wrt[:-1])
    formula = _quotient(below.formula, quantity.names[quantity.wrt[-1]], step)

    def along(direction: Array | complex) -> Array:
        extra = {
            COTANGENT: np.ones_like(cotangent),
            _SIZE: size,
            _DIRECTION: np.zeros_like(cotangent) + side * direction,
        }
        return side * settle(formula, inputs | extra, quantity.fmt, Effort(filtered=False, max_precision=2560)).hi

    if not quantity.is_complex:
        return np.asarray(cotangent * along(1.0))
    if quantity.check.is_forward_mode:
        return along(cotangent)
    return np.asarray((cotangent.conj() * along(1.0)).real + 1j * (cotangent.conj() * along(1j)).real)


def _quotient(formula: Expr, name: str, step: int) -> Expr:
    """(f(x + 2h) - f(x + h)) / h. It leaves out x itself, where the formula may be 0/0."""
    size = node("*", argument(_SIZE), number(Fraction(2) ** step))
    once = node("*", size, argument(_DIRECTION))
    near, far = (
        _replaced(formula, argument(name), node("+", argument(name), move)) for move in (once, node("+", once, once))
    )
    return node("/", node("-", far, near), size)


@cache
def _replaced(formula: Expr, old: Expr, new: Expr) -> Expr:
    if not formula.operands:
        return new if formula is old else formula
    return node(formula.op, *(_replaced(operand, old, new) for operand in formula.operands))
