"""Bounds the work that Arb does for one batch of points.

Work is counted from the primitives, the precision and the arguments, and never from a clock, so that the same points
are settled on every machine. Its unit is about a microsecond of a current CPU.
"""

import math
from collections.abc import Mapping
from functools import cache

import numpy as np
from flint import arb, ctx

from conformance.formats import Array, Format
from conformance.oracle.balls import Balls
from conformance.program.evaluation import evaluate
from conformance.program.graph import Expr
from conformance.program.primitives import ARITIES, PRIMITIVES, is_series

# Enough for one point at every precision, so that a witness is settled again when it is asked for alone.
PER_BATCH = 2_000_000
PER_POINT = 400
# A point gets its work at the two lowest precisions on top of that, up to this. Every shipped formula needs less.
MOST_FOR_TWO_TRIES = 2000
# No point is tried at a precision at which it could take more.
MOST_FOR_A_POINT = 1_000_000
_MOST_POINTS_AT_ONCE = 1024
# Up to this precision, a slope that is taken by differences counts as one call. The shipped ops need such slopes.
_CHEAP_DIFFERENCES = 2560
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2

# As `Primitive.series`, for the others.
_ARITHMETIC, _ELEMENTARY = (0.02, 1.4), (0.5, 1.4)
# Outside these sizes of the last argument, a few terms of a series are enough.
_SMALL, _LARGE, _SHORT_SERIES = 2.0**-64, 2.0**16, 1 / 8


@cache
def _of_a_call(name: str, bits: int) -> float:
    if "'" in name:
        inner = name.rpartition("'")[0]
        return _of_a_call(inner, bits) if bits <= _CHEAP_DIFFERENCES else 2 * _of_a_call(inner, 2 * bits)
    work, power = (PRIMITIVES[name].series or _ELEMENTARY) if name in ARITIES else _ARITHMETIC
    return float(1 + work * (bits / 128) ** power)


@cache
def of_a_point(formula: Expr, bits: int) -> float:
    """At ordinary arguments, and if every branch were taken."""
    return sum(_of_a_call(part.op, bits) for part in formula.walk() if part.operands)


def of_two_tries(formula: Expr) -> float:
    return of_a_point(formula, 128) + of_a_point(formula, 320)


def _calls(name: str, operands: list[Array]) -> float:
    """How many calls at ordinary arguments these calls are worth."""
    name = name.partition("'")[0]
    if not is_series(name):
        return len(operands[0])
    first, last = (_real_parts(column) for column in (operands[0], operands[-1]))
    weights = np.where((np.abs(last) > _SMALL) & (np.abs(last) < _LARGE), 1.0, _SHORT_SERIES)
    if name == "polygamma":
        # The reflection sums a polynomial of this degree.
        weights += np.where(last < 0, np.clip(np.nan_to_num(first), 0, 200) / 50, 0)
    return float(weights.sum())


def _real_parts(balls: Array) -> Array:
    return np.fromiter((float(ball if isinstance(ball, arb) else ball.real) for ball in balls), float, len(balls))


class Batch(Balls):
    """Evaluates a formula at `count` points, at one precision after another, out of one allowance of work."""

    def __init__(self, formula: Expr, count: int, fmt: Format) -> None:
        super().__init__(is_complex=fmt.kind == "complex")
        self.formula, self.fmt = formula, fmt
        self.left = PER_BATCH + count * (PER_POINT + min(of_two_tries(formula), MOST_FOR_TWO_TRIES))

    def apply(self, name: str, operands: list[Array]) -> Array:
        self.left -= _of_a_call(name, ctx.prec) * _calls(name, operands)
        return super().apply(name, operands)

    def evaluate(self, inputs: Mapping[str, Array]) -> tuple[Array, Array]:
        """The values at as many points as the allowance covers, and which points those are. They are spread evenly."""
        count, work = len(next(iter(inputs.values()))), max(of_a_point(self.formula, ctx.prec), 1)
        values, reached = np.empty(count, object), np.zeros(count, bool)
        waiting = np.argsort(np.arange(count) * _GOLDEN_RATIO % 1, kind="stable")
        while waiting.size and self.left > 0 and work <= MOST_FOR_A_POINT:
            index, waiting = np.split(waiting, [int(np.clip(self.left // work, 1, _MOST_POINTS_AT_ONCE))])
            some = {name: column[index] for name, column in inputs.items()}
            values[index], reached[index] = evaluate(self.formula, some, self, self.fmt), True
        return values[reached], reached
