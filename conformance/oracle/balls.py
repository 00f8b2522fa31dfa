"""Arb's ball arithmetic, real and complex. NaN marks what is undefined or out of reach."""

from collections.abc import Callable
from fractions import Fraction
from functools import cache, partial
from typing import Any

import numpy as np
from flint import acb, arb, ctx

from conformance.formats import Array
from conformance.program.evaluation import FALSE, TRUE, UNDECIDED
from conformance.program.graph import COMPARISONS
from conformance.program.in_arb import NAN, ONE, TWO, precision
from conformance.program.primitives import PRIMITIVES

_OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}


def objects(values: Any) -> Array:
    items = list(values)
    return np.fromiter(items, object, len(items))


def _difference(function: Callable[..., Any], index: int, *operands: Any) -> Any:
    """A central difference whose step is so small that its error is below the working precision."""
    bits = ctx.prec
    with precision(2 * bits + 32):
        step = (ONE if operands[index].is_zero() else abs(operands[index].mid())) * TWO**-bits
        above, below = (
            function(*operands[:index], operands[index] + offset, *operands[index + 1 :]) for offset in (step, -step)
        )
        return (above - below) / (2 * step) * arb(1, TWO ** (16 - bits))


@cache
def _function(name: str, is_complex: bool) -> Callable[..., Any]:
    if "'" in name:
        inner, _, index = name.rpartition("'")
        return partial(_difference, _function(inner, is_complex), int(index))
    own = PRIMITIVES[name]
    return (own.acb if is_complex else None) or own.arb or getattr(acb if is_complex else arb, name)


class Balls:
    """Works at the precision that `precision` has set."""

    def __init__(self, *, is_complex: bool) -> None:
        self.is_complex = is_complex

    def constant(self, value: Fraction | str, count: int) -> Array:
        if isinstance(value, Fraction):
            ball = arb(value.numerator) if value.denominator == 1 else arb(value.numerator) / value.denominator
        else:
            ball = {"pi": arb.pi(), "e": arb.const_e(), "j": acb(0, 1)}.get(value, NAN)
        return objects([acb(ball) if self.is_complex else ball] * count)

    def apply(self, name: str, operands: list[Array]) -> Array:
        function = _function(name, self.is_complex)
        if len(operands[0]) > 1 and all(column[0] is column[-1] and _uniform(column) for column in operands):
            return objects([function(*(column[0] for column in operands))] * len(operands[0]))
        return objects(map(function, *(column.tolist() for column in operands)))

    def decide(self, relation: str, operands: list[Array]) -> Array:
        if relation in ("isnan", "isinf"):
            return np.array([FALSE if ball.is_finite() else UNDECIDED for ball in operands[0]], np.uint8)
        if relation == "signbit":
            relation, operands = "<", [operands[0], self.constant(Fraction(0), len(operands[0]))]
        sides = [column.tolist() for column in operands]
        if self.is_complex and relation not in ("==", "!="):
            sides = [[ball.real for ball in side] for side in sides]
        holds, fails = (np.fromiter(map(COMPARISONS[r], *sides), bool) for r in (relation, _OPPOSITE[relation]))
        return np.where(holds, TRUE, np.where(fails, FALSE, UNDECIDED))


def _uniform(column: Array) -> bool:
    first = column[0]
    return all(ball is first for ball in column)
