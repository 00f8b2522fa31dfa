"""Two arithmetics on NumPy's float64: plain IEEE 754, and the filter, which carries an error bound."""

from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np

from conformance.formats import FLOAT64, Array, Format
from conformance.program import in_float64
from conformance.program.derivatives import partial
from conformance.program.evaluation import TRUE, UNDECIDED, evaluate
from conformance.program.graph import COMPARISONS, Expr, argument, node
from conformance.program.primitives import OPERAND_NAMES, PRIMITIVES, Trait, has, in_numpy, is_series

_NAMED = {"pi": np.pi, "e": np.e, "j": 1j, "inf": np.inf, "nan": np.nan}


@cache
def function(name: str) -> Callable[..., Any]:
    return in_float64.unavailable if "'" in name else in_numpy(name)


def _nearest(value: Fraction | str) -> complex:
    if isinstance(value, str):
        return _NAMED[value]
    return float(value) if abs(value) <= FLOAT64.largest else np.nan


class Ieee:
    """What IEEE 754 gives, signed zeros, infinities and NaN included."""

    def constant(self, value: Fraction | str, count: int) -> Array:
        return np.full(count, _nearest(value))

    def apply(self, name: str, operands: list[Array]) -> Array:
        return np.asarray(function(name)(*operands))

    def decide(self, relation: str, operands: list[Array]) -> Array:
        return np.asarray((COMPARISONS.get(relation) or getattr(np, relation))(*operands) * np.uint8(TRUE))


def ieee(formula: Expr, inputs: Mapping[str, Array], fmt: Format) -> Array:
    """The formula in float64 or complex128; a condition gives booleans."""
    values = evaluate(formula, inputs, Ieee(), fmt)
    return values == TRUE if formula.is_condition else values


ROUNDOFF = 2.0**-52
UNDERFLOW = 1e-300
# Relative error granted to NumPy's and SciPy's functions. `conformance audit` checks both against mpmath.
ELEMENTARY_ERROR = 2.0**-49
SPECIAL_ERROR = 2.0**-45


class Bounded:
    """Values are `[midpoint, radius]`. A radius of NaN means no bound.

    An infinite midpoint with a radius of 0 is an overflow: a finite value far beyond any narrower format.
    """

    def constant(self, value: Fraction | str, count: int) -> Array:
        middle = float(_nearest(value).real)
        radius = 0.0 if value == middle else abs(middle) * ROUNDOFF + UNDERFLOW if np.isfinite(middle) else np.nan
        return np.broadcast_to(np.array([[middle], [radius]]), (2, count))

    def decide(self, relation: str, operands: list[Array]) -> Array:
        middles, radius = [operand[0] for operand in operands], sum(operand[1] for operand in operands)
        gap = np.abs(middles[0] - middles[1] if len(middles) == 2 else middles[0])
        certain = (gap > 2 * radius) | ((radius == 0) & np.isfinite(gap))
        if relation in ("isnan", "isinf"):
            return np.where(np.isfinite(radius), 0, UNDECIDED)
        return np.where(certain, Ieee().decide(relation, middles), UNDECIDED)

    def apply(self, name: str, operands: list[Array]) -> Array:
        middles, radii = [operand[0] for operand in operands], [operand[1] for operand in operands]
        if has(name, Trait.UNBOUNDED_ERROR):
            return np.full(operands[0].shape, np.nan)
        value = function(name)(*middles)
        if has(name, Trait.EXACT):
            return np.array([value, radii[0]])
        if has(name, Trait.COPIES_SIGN):
            return np.array([value, np.where(np.abs(middles[1]) > radii[1], radii[0], np.nan)])
        if has(name, Trait.STEP):
            reach = np.where(radii[0] > 0, 2 * radii[0] + ROUNDOFF * np.abs(middles[0]), radii[0])
            steady = function(name)(middles[0] - reach) == function(name)(middles[0] + reach)
            return np.array([value, np.where(steady & np.isfinite(value), 0.0, np.nan)])
        if has(name, Trait.OPERATOR):
            return np.array([value, _operator_radius(name, value, *middles, *radii)])
        return np.array([value, _function_radius(name, value, middles, radii)])


class _ForABudget(Bounded):
    """Also takes `polygamma` from SciPy, whose last digits are not good enough for a reference."""

    def apply(self, name: str, operands: list[Array]) -> Array:
        if name != "polygamma":
            return super().apply(name, operands)
        (n, n_radius), (x, x_radius) = operands
        value, terms = in_float64.rough_polygamma(n, x)
        usable = (n_radius == 0) & (x_radius == 0) & np.isfinite(terms) & (terms > 1e-280)
        return np.array([value, np.where(usable, terms * 2.0**-36, np.nan)])


def _operator_radius(name: str, value: Array, a: Array, b: Array, ra: Array, rb: Array) -> Array:
    if name in "+-":
        b = b if name == "+" else -b
        b_kept = value - a
        radius = ra + rb + np.abs((a - (value - b_kept)) + (b - b_kept))
        stays_huge = np.fmin(np.abs(a), np.abs(b)) < 2.0**200
    elif name == "*":
        exact = (a == a.astype(np.float32)) & (b == b.astype(np.float32))
        radius = np.abs(a) * rb + np.abs(b) * ra + ra * rb + ~exact * (np.abs(value) * ROUNDOFF + UNDERFLOW)
        stays_huge = np.fmin(np.abs(a) - 2 * ra, np.abs(b) - 2 * rb) > 2.0**-8
    else:
        room = np.where(np.abs(b) > 2 * rb, np.abs(b) - rb, np.nan)
        radius = (ra + np.abs(value) * rb) / room + np.abs(value) * ROUNDOFF + UNDERFLOW * (a != 0)
        radius = np.where(np.isinf(b), np.where(np.abs(a) + ra + rb < 2.0**200, 2.0**-300, np.nan), radius)
        stays_huge = (room < 2.0**8) & np.isinf(a)
    return np.where(np.isinf(value), np.where(stays_huge & np.isfinite(ra + rb), 0.0, np.nan), radius)


def _function_radius(name: str, value: Array, middles: list[Array], radii: list[Array]) -> Array:
    relative = SPECIAL_ERROR if is_series(name) else ELEMENTARY_ERROR
    if has(name, Trait.SQUARES_ARGUMENT):
        relative = relative + ROUNDOFF * np.fmin(middles[0] ** 2, 750)
    radius = np.abs(value) * relative + UNDERFLOW
    if has(name, Trait.BACKWARD_STABLE):
        radii = [radii[0] + np.abs(middles[0]) * ELEMENTARY_ERROR]
        radius += SPECIAL_ERROR / 32 * has(name, Trait.POLES_BELOW_ZERO)
    names = OPERAND_NAMES[: len(middles)]
    usable = np.ones(value.shape, bool)
    for index, (middle, spread) in enumerate(zip(middles, radii, strict=True)):
        usable &= np.isfinite(middle)
        if not spread.any():
            continue
        # First-order propagation holds only while the argument's error is small.
        scale = np.fmin(np.abs(middle), 1.0) if has(name, Trait.OSCILLATES) else np.abs(middle)
        usable &= spread <= scale * 2.0**-26 + 2.0**-290
        rule, point = (partial(node(name, *map(argument, names)), index), dict(zip(names, middles, strict=True)))
        slope_bound = PRIMITIVES[name].slope_bound if name in PRIMITIVES else None
        slope = slope_bound(middle) if slope_bound else ieee(rule, point, FLOAT64)
        radius += np.where(spread == 0, 0.0, 2 * np.abs(slope) * spread)
    off_the_poles = middles[0] > 1 if has(name, Trait.POLES_BELOW_ZERO) else middles[0] != 0
    overflowed = np.isinf(value) & has(name, Trait.OVERFLOWS) & off_the_poles
    if name == "pow":
        # A negative base takes its sign from the exponent's last digit.
        usable &= (middles[0] >= 0) | (radii[1] == 0)
    return np.where(usable, np.where(np.isfinite(value), radius, np.where(overflowed, 0.0, np.nan)), np.nan)


def bounded(
    formula: Expr, inputs: Mapping[str, Array], fmt: Format, *, for_a_budget: bool = False
) -> tuple[Array, Array]:
    """The midpoint and radius of a real formula at finite inputs."""
    balls = {name: np.array([values, np.zeros(len(values))]) for name, values in inputs.items()}
    middle, radius = evaluate(formula, balls, _ForABudget() if for_a_budget else Bounded(), fmt)
    return middle, radius
