"""How far a formula strays if it is computed as written, with exact arguments and a rounding after each step."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from conformance.formats import Array, Format
from conformance.oracle.float64 import Ieee, function
from conformance.program.evaluation import evaluate
from conformance.program.graph import Expr
from conformance.program.primitives import Trait, has

# Past this error in its argument, a function that oscillates may give anything.
_MOST_PHASE_ERROR = 1 / 8


@dataclass(frozen=True)
class _Stepwise:
    """Values are `[value, bound on its error]`."""

    fmt: Format

    def _rounding(self, value: Array) -> Array:
        """A step may flush a subnormal, and one that overflows loses everything."""
        size = np.abs(value)
        return np.where(size > self.fmt.largest, np.inf, np.where(size < self.fmt.tiny, size, size * self.fmt.eps / 2))

    def constant(self, value: Fraction | str, count: int) -> Array:
        values = Ieee().constant(value, count)
        return np.array([values, np.where(self.fmt.round(values) == values, 0.0, self._rounding(values))])

    def decide(self, relation: str, operands: list[Array]) -> Array:
        return Ieee().decide(relation, [operand[0] for operand in operands])

    def apply(self, name: str, operands: list[Array]) -> Array:
        compute, values = function(name), [operand[0] for operand in operands]
        result = compute(*values)
        # A library's function may be a whole ULP off, and an operator half of one.
        error = self._rounding(result) * (1 if has(name, Trait.OPERATOR) else 2)
        error = np.zeros(len(result)) if has(name, Trait.EXACT | Trait.STEP | Trait.COPIES_SIGN) else error
        for position, (value, inherited) in enumerate(operands):
            if has(name, Trait.SCALES_ARGUMENT | Trait.BACKWARD_STABLE):
                inherited = inherited + 2 * self._rounding(value)
            if inherited.any():
                ends = ([*values[:position], value + sign * inherited, *values[position + 1 :]] for sign in (1, -1))
                error = error + np.maximum(*(np.abs(compute(*end) - result) for end in ends))
            if has(name, Trait.OSCILLATES):
                error = np.where(inherited > _MOST_PHASE_ERROR, np.inf, error)
        return np.array([result, error])


def stepwise_error(formula: Expr, inputs: Mapping[str, Array], fmt: Format) -> Array:
    """A bound on the absolute error of a real formula in `fmt`. It is infinite where float64 cannot tell."""
    exact = {name: np.array([values, np.zeros(len(values))]) for name, values in inputs.items()}
    error = evaluate(formula, exact, _Stepwise(fmt), fmt)[1]
    return np.where(np.isnan(error), np.inf, error)
