"""The exact value, or a derivative, of an elementwise op."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from conformance.catalog.elementwise import Elementwise
from conformance.formats import FLOAT64, Array, Format
from conformance.oracle import integers, limits
from conformance.oracle.cache import cached
from conformance.oracle.exact import Exact, Origin
from conformance.oracle.float64 import ieee
from conformance.oracle.settle import ROUGH, Effort, require_gradual_underflow, settle, vanishes
from conformance.oracle.special_values import Inputs, all_finite, special_values, subset
from conformance.program import derivatives
from conformance.program.formula import substitute
from conformance.program.graph import IMAGINARY_UNIT, Expr, argument, node
from conformance.results import Check

COTANGENT = "_cotangent"
# Beyond this size, rounding an argument is no excuse: bad range reduction would pass.
CONDITION_CAP = 1024
_FOR_A_BUDGET = replace(ROUGH, for_a_budget=True)


@dataclass
class Reference:
    """At a kink, `exact` and `other` are the two one-sided slopes. Elsewhere they are equal."""

    exact: Exact
    other: Exact

    def __getitem__(self, index: Any) -> "Reference":
        return Reference(self.exact[index], self.other[index])

    @property
    def kinks(self) -> Array:
        return np.asarray(self.exact.known & (self.exact.hi != self.other.hi) & ~np.isnan(self.exact.hi))

    def nearest(self, got: Array) -> Exact:
        """The acceptable value that is closest to each result."""
        index = np.flatnonzero(self.kinks)
        if not index.size:
            return self.exact
        chosen, ends, value = self.exact[np.arange(len(got))], self[index], got[index]
        nearer = np.abs(value - ends.other.hi) < np.abs(value - ends.exact.hi)
        chosen[index[nearer]] = ends.other[nearer]
        between = (value > np.minimum(ends.exact.hi, ends.other.hi)) & (
            value < np.maximum(ends.exact.hi, ends.other.hi)
        )
        chosen[index[between]] = Exact.of(value[between])
        return chosen


@dataclass(frozen=True)
class Quantity:
    """What is judged. Its points are one array per argument, then for a derivative the cotangent or tangent."""

    op: Elementwise
    fmt: Format
    check: Check = Check.FORWARD
    wrt: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "check", Check(self.check))

    @cached_property
    def names(self) -> tuple[str, ...]:
        return (*self.op.argument_names, COTANGENT) if self.wrt else self.op.argument_names

    @cached_property
    def formats(self) -> list[Format]:
        """Of each array of its points."""
        cotangent = self.op.result_format(self.fmt) if self.check == Check.GRAD else self.fmt
        return [*self.op.argument_formats(self.fmt), cotangent][: len(self.names)]

    @cached_property
    def result_format(self) -> Format:
        return (
            self.op.result_format(self.fmt) if self.check == Check.FORWARD or self.check.is_forward_mode else self.fmt
        )

    @property
    def is_complex(self) -> bool:
        return self.fmt.kind == "complex"

    @cached_property
    def _antiderivative(self) -> Expr:
        """What `formula` is the derivative of."""
        value = self.op.expression(self.fmt)
        return value if len(self.wrt) < 2 else self._derive(value, self.wrt[0], derivatives.ONE)

    def _derive(self, formula: Expr, position: int, cotangent: Expr) -> Expr:
        rule = derivatives.push_forward if self.check.is_forward_mode else derivatives.pull_back
        return rule(formula, self.names[position], cotangent, is_complex=self.is_complex)

    @cached_property
    def formula(self) -> Expr:
        return (
            self._derive(self._antiderivative, self.wrt[-1], argument(COTANGENT)) if self.wrt else self._antiderivative
        )

    @cached_property
    def _key(self) -> str:
        # On real numbers the two modes have one formula, and so share their references.
        shares = self.check.is_forward_mode and self.wrt and not self.is_complex
        return repr(replace(self, check=Check.GRAD if len(self.wrt) == 1 else Check.GRAD2) if shares else self)

    @property
    def judges_signs(self) -> bool:
        """Whether the sign of a zero that the formula yields is specified. Special values say for themselves."""
        by_norm = self.is_complex and self.op.by_norm
        return not self.wrt and self.op.accuracy not in ("compound", "special") and not by_norm

    @property
    def effort(self) -> Effort:
        by_part = self.is_complex and not self.wrt and not self.op.by_norm
        return Effort(signs=self.judges_signs or by_part)

    def inputs(self, points: Sequence[Array]) -> dict[str, Array]:
        wide = np.complex128 if self.is_complex else np.float64
        with np.errstate(invalid="ignore"):
            return {name: np.asarray(v).astype(wide).ravel() for name, v in zip(self.names, points, strict=True)}

    def holds(self, condition: str, points: Sequence[Array]) -> Array:
        """Where a condition of the table or a profile is true."""
        if self.fmt.inexact:
            return ieee(self.op.read(condition), self.inputs(points), self.fmt)
        return integers.exactly(self.op.read(condition), dict(zip(self.names, points, strict=True)), self.fmt)

    def discrete(self, points: Sequence[Array]) -> tuple[Array, Array]:
        """An integer or boolean result, and where the standards specify it."""
        specified = np.ones(len(points[0]), bool)
        if self.fmt.inexact:
            return ieee(self.formula, self.inputs(points), self.fmt), specified
        if self.op.integer_open:
            specified = ~self.holds(self.op.integer_open, points)
        return integers.exactly(self.formula, dict(zip(self.names, points, strict=True)), self.fmt), specified

    def reference(self, points: Sequence[Array], effort: Effort | None = None, *, cache: bool = False) -> Reference:
        """A float or complex result."""
        require_gradual_underflow()
        inputs, asked = self.inputs(points), effort or self.effort

        def compute() -> list[Array]:
            found = self._derivative(inputs, asked) if self.wrt else Reference(*[self._value(inputs, asked)] * 2)
            kinks = np.flatnonzero(found.kinks)
            return [*vars(found.exact).values(), *vars(found.other[kinks]).values(), kinks]

        *columns, kinks = cached([self._key, repr(asked), *inputs.values()], compute, enabled=cache)
        exact = Exact(*columns[:4])
        other = exact[np.arange(len(exact))]
        other[kinks] = Exact(*columns[4:])
        if self.is_complex and self.result_format.kind == "float":
            return Reference(exact.real, other.real)
        return Reference(exact, other)

    def _value(self, inputs: Inputs, effort: Effort) -> Exact:
        formula = self.op.expression(self.fmt)
        exact = special_values(self.op, self.fmt, inputs)
        index = np.flatnonzero((exact.origin == Origin.UNKNOWN) & all_finite(inputs))
        finite = subset(inputs, index)
        found = settle(formula, finite, self.fmt, effort)
        if self.is_complex:
            # No standard gives the sign of a part that underflows.
            lost = [(np.abs(p.hi) < self.fmt.least) & (p.signed != 0) for p in (found.real, found.imag)]
            limits.take_sides(formula, finite, found, self.fmt, effort)
            found.signed &= ~(lost[0] + 2 * lost[1]).astype(np.uint8)
        limits.fill_removable(formula, finite, found, self.fmt, effort)
        if not self.judges_signs:
            found.signed[:] = 0
        if self.op.zero_sign != "open" and (self.op.zero_sign or self.op.ieee) and not self.is_complex:
            zeros = np.flatnonzero((found.hi == 0) & (found.signed == 0))
            sign = ieee(self.op.read(self.op.zero_sign or self.op.formula), subset(finite, zeros), self.fmt)
            found.hi[zeros], found.signed[zeros] = np.copysign(0.0, sign), 1
        exact[index] = found
        if self.op.zero_sign == "open":
            exact.signed[np.isfinite(exact.hi)] = 0
        return exact

    def _defined(self, inputs: Inputs) -> Array:
        """Where the arguments are finite and the op has a value, however large."""
        arguments = {name: values for name, values in inputs.items() if name != COTANGENT}
        special = special_values(self.op, self.fmt, arguments)
        listed = special.origin != Origin.UNKNOWN
        defined = all_finite(inputs) & (~listed | np.isfinite(special.hi))
        if self.op.domain and not self.is_complex:
            defined &= ieee(self.op.read(self.op.domain), arguments, self.fmt)
        formula = self.op.expression(self.fmt)
        # Where float64 gives a finite value, so does the formula.
        quick = np.isfinite(ieee(formula, arguments, self.fmt))
        doubtful = np.flatnonzero(defined & ~listed & ~quick)
        if doubtful.size:
            value = replace(self, check=Check.FORWARD, wrt=())
            defined[doubtful] = value._value(subset(arguments, doubtful), ROUGH).known
        if self.is_complex:
            # A slope may jump where the value does not, as that of x**y by y does at y = 0.
            slope = derivatives.differentiate(formula, self.names[self.wrt[-1]], is_complex=True)
            for jumping in [formula, slope][: len(arguments)]:
                index = np.flatnonzero(defined)
                defined[index] = ~limits.on_a_cut(jumping, subset(arguments, index), self.fmt)
        return np.asarray(defined)

    def _derivative(self, inputs: Inputs, effort: Effort) -> Reference:
        count = len(inputs[COTANGENT])
        exact, other = (Exact.unknown(count, is_complex=self.is_complex) for _ in range(2))
        index = np.flatnonzero(self._defined(inputs))
        inputs = subset(inputs, index)
        exact[index] = other[index] = direct = settle(self.formula, inputs, self.fmt, effort)
        at_equality, at_kink = np.zeros((2, len(index)), bool)
        # A kink leaves a step in the slope, but may leave no trace in the formula of the second derivative.
        formulas = [] if self.is_complex else [self.formula, self._antiderivative][: len(self.wrt)]
        for switch, is_equality in dict.fromkeys(chain(*map(derivatives.switches, formulas))):
            (at_equality if is_equality else at_kink)[vanishes(switch, inputs, self.fmt)] = True
        arguments = {name: values for name, values in inputs.items() if name != COTANGENT}
        # Along one axis of several, a second derivative can have a limit where the function is singular.
        beside_a_zero = np.any([values == 0 for values in arguments.values()], axis=0) & (len(self.wrt) == 1)
        hole = ~direct.known & (beside_a_zero if len(arguments) > 1 else limits.may_be_a_hole(arguments))
        doubtful = np.flatnonzero(at_equality | at_kink | hole)
        exact.signed[:] = other.signed[:] = 0
        if not doubtful.size:
            return Reference(exact, other)
        below, above = self._one_sided(subset(inputs, doubtful), effort)
        # With no branch in the formula, unequal sides make the tip of a cone, where x / r is 0/0 for everyone.
        below.origin[~(at_equality | at_kink)[doubtful] & ~limits.close(below.hi, above.hi)] = Origin.UNKNOWN
        # A value that is set apart by `==` and is no limit, as in div_no_nan, keeps its own slope.
        keep = ~below.known & (at_equality & ~at_kink)[doubtful]
        exact[index[doubtful[~keep]]], other[index[doubtful[~keep]]] = below[~keep], above[~keep]
        return Reference(exact, other)

    def _one_sided(self, inputs: Inputs, effort: Effort) -> list[Exact]:
        """The slopes on both sides. They are unknown unless both exist and the function is continuous."""
        name = self.names[self.wrt[-1]]
        below, above = limits.one_sided(self.formula, inputs, name, self.fmt, effort)
        index = np.flatnonzero(below.known & above.known)
        inputs = subset(inputs, index)
        left, right = limits.one_sided(self._antiderivative, inputs, name, self.fmt, ROUGH)
        at = settle(self._antiderivative, inputs, self.fmt, ROUGH)
        continuous = left.known & right.known & limits.close(left.hi, right.hi)
        continuous &= ~at.known | limits.close(at.hi, right.hi)
        if self.is_complex:
            continuous &= limits.close(below.hi[index], above.hi[index])
            continuous &= derivatives.is_holomorphic(self.op.expression(self.fmt))
        usable = np.isin(np.arange(len(below)), index[continuous])
        below.origin[~usable] = above.origin[~usable] = Origin.UNKNOWN
        return [below, above]

    def sensitivity(self, points: Sequence[Array], spacing: Array, *, cache: bool = False) -> Array:
        """`eps * sum(min(|x|, 1024) * |df/dx|)`, in units of `spacing`: what rounding the arguments would do."""
        inputs = self.inputs(points)

        def compute() -> list[Array]:
            total, finite = np.zeros(len(spacing)), all_finite(inputs)
            for (position,) in self.op.derivatives(Check.GRAD):
                if (name := self.names[position]) in self.op.exact_arguments:
                    continue
                index = np.flatnonzero(finite & (inputs[name] != 0))
                here = subset(inputs, index)
                nudge = limits.to_its_side(here) if self.is_complex else None
                term = settle(self._sensitivity_to(name), here, self.fmt, _FOR_A_BUDGET, nudge).real
                with np.errstate(all="ignore"):
                    steps = term.hi / spacing[index] + term.lo * (FLOAT64.ulp(term.hi) / spacing[index])
                total[index] += np.where(term.known, steps, 0.0)
                total[index[term.origin == Origin.OUT_OF_REACH]] = np.inf
            return [total]

        return cached(["sensitivity", self._key, *inputs.values(), spacing], compute, enabled=cache)[0]

    def _sensitivity_to(self, name: str) -> Expr:
        slope = node("abs", derivatives.differentiate(self.formula, name, is_complex=self.is_complex))
        if self.is_complex and not derivatives.is_holomorphic(self.op.expression(self.fmt)):
            sideways = derivatives.differentiate(self.formula, name, IMAGINARY_UNIT, is_complex=True)
            slope = derivatives.add(slope, node("abs", sideways))
        # A derivative takes several steps, and from a subnormal each rounds by `least`, not by `eps * |x|`.
        size = "(tiny if abs(x) < tiny else abs(x))" if self.wrt else "abs(x)"
        text = f"eps * ({size} if abs(x) < {CONDITION_CAP + 2**-30!r} else {CONDITION_CAP}) * slope"
        return substitute(text, {"x": argument(name), "slope": slope})
