"""Bounds a formula's error in float64 once for all finite inputs other than zero, where its form allows that.

The float64 filter carries a radius through every step at every point. For `x + y`, `floor(x)` or `x ** y`, one relative
bound does as well, and leaves one pass of NumPy for each step.
"""

import math
from dataclasses import dataclass, replace
from fractions import Fraction

from conformance.formats import FLOAT64, Format
from conformance.oracle.float64 import ELEMENTARY_ERROR, ROUNDOFF
from conformance.program.evaluation import format_constant
from conformance.program.graph import COMPARISONS, FORMAT_CONSTANTS, Expr
from conformance.program.primitives import PRIMITIVES, Trait, has, is_series

_MAX_EXPONENT = 1000
_TO_INTEGERS = ("floor", "ceil", "trunc", "rint")


@dataclass(frozen=True)
class NodeBound:
    """Of one node's value. Unless it is zero, its size is at least 2**low and under 2**high."""

    relative: float  # error; if it is 0, the value is also a multiple of 2**low and has at most `bits` digits
    bits: int
    low: int
    high: int
    nonnegative: bool = False
    # It may be infinite, NaN or lost to underflow, so no further step can be bounded.
    is_last: bool = False
    # It is one correctly rounded operation on values of the format. With more than twice the format's digits,
    # rounding it again gives what rounding the exact value would (Figueroa, "When is double rounding innocuous?").
    rounds_right: bool = False

    @property
    def is_exact(self) -> bool:
        return not self.relative and not self.is_last


def static_bound(formula: Expr, fmt: Format) -> NodeBound | None:
    """None if the formula has no such bound. An infinite or NaN value is not covered."""
    return _Bounds(fmt).of(formula)


class _Bounds:
    def __init__(self, fmt: Format) -> None:
        self.fmt = fmt
        self._known: dict[Expr, NodeBound | None] = {}

    def of(self, formula: Expr) -> NodeBound | None:
        if formula not in self._known:
            found = self._find(formula)
            self._known[formula] = found if found and max(-found.low, found.high) < _MAX_EXPONENT else None
        return self._known[formula]

    def _find(self, formula: Expr) -> NodeBound | None:
        op, fmt = formula.op, self.fmt
        if op == "argument":
            return NodeBound(0.0, fmt.precision, fmt.emin - fmt.precision + 1, fmt.emax + 1)
        if formula.value is not None:
            value = format_constant(str(formula.value), fmt) if formula.value in FORMAT_CONSTANTS else formula.value
            return _of_number(value) if isinstance(value, Fraction) else None
        if op in ("if", "pick"):
            return self._of_choice(*formula.operands)
        bounds = [bound for operand in formula.operands if (bound := self.of(operand))]
        if len(bounds) < len(formula.operands) or op not in PRIMITIVES:
            return None
        if op in ("neg", "abs"):
            return replace(bounds[0], nonnegative=op == "abs")
        if any(bound.is_last for bound in bounds):
            return None
        if has(op, Trait.OPERATOR):
            return self._of_operator(formula, *bounds)
        if has(op, Trait.STEP):
            return self._of_step(formula, bounds[0])
        if op == "sqrt":
            root = NodeBound(bounds[0].relative + ROUNDOFF, 0, bounds[0].low // 2, bounds[0].high // 2 + 1, True)
            return replace(root, is_last=not bounds[0].nonnegative, rounds_right=self._fit_the_format(*bounds))
        # What follows may have rules of its own at a zero.
        if not all(_is_never_zero(operand) and b.is_exact for operand, b in zip(formula.operands, bounds, strict=True)):
            return None
        if has(op, Trait.COPIES_SIGN):
            return replace(bounds[0], nonnegative=False)
        is_elementary = not is_series(op) and not has(op, Trait.EXACT | Trait.BACKWARD_STABLE | Trait.SQUARES_ARGUMENT)
        return NodeBound(ELEMENTARY_ERROR, 0, 0, 0, is_last=True) if is_elementary else None

    def _fit_the_format(self, *bounds: NodeBound) -> bool:
        precision = self.fmt.precision
        return 2 * precision + 2 <= FLOAT64.precision and all(b.is_exact and b.bits <= precision for b in bounds)

    def _is_decided(self, condition: Expr) -> bool:
        """Whether float64 gets it right."""
        if condition.op in ("and", "or", "not"):
            return all(map(self._is_decided, condition.operands))
        if condition.op not in COMPARISONS:
            return all(operand.op == "argument" for operand in condition.operands)
        return all((bound := self.of(operand)) is not None and bound.is_exact for operand in condition.operands)

    def _of_choice(self, condition: Expr, if_true: Expr, if_false: Expr) -> NodeBound | None:
        a, b = self.of(if_true), self.of(if_false)
        if a is None or b is None or not self._is_decided(condition):
            return None
        return NodeBound(
            max(a.relative, b.relative), max(a.bits, b.bits), min(a.low, b.low), max(a.high, b.high),
            a.nonnegative and b.nonnegative, a.is_last or b.is_last,
            all(each.rounds_right or not each.relative for each in (a, b)),
        )  # fmt: skip

    def _of_operator(self, formula: Expr, a: NodeBound, b: NodeBound) -> NodeBound | None:
        op, exact, nonnegative = formula.op, a.is_exact and b.is_exact, a.nonnegative and b.nonnegative
        # The factor covers products of errors.
        inexact, rounds_right = (a.relative + b.relative) * (1 + 2**-20) + ROUNDOFF, self._fit_the_format(a, b)
        if op == "/":
            is_last = not _is_never_zero(formula.operands[1])
            return NodeBound(inexact, 0, a.low - b.high, a.high - b.low, nonnegative, is_last, rounds_right)
        if op == "*":
            bits, low, high = a.bits + b.bits, a.low + b.low, a.high + b.high
            nonnegative |= formula.operands[0] is formula.operands[1]
        elif exact or (op == "+" and nonnegative):
            low, high, nonnegative = min(a.low, b.low), max(a.high, b.high) + 1, nonnegative and op == "+"
            bits = high - low
        else:
            return None
        relative = 0.0 if exact and bits <= FLOAT64.precision else inexact
        return NodeBound(relative, bits, low, high, nonnegative, rounds_right=rounds_right)

    def _of_step(self, formula: Expr, inner: NodeBound) -> NodeBound | None:
        (operand,), high = formula.operands, max(inner.high, 0) + 1
        if inner.is_exact:
            low = 0 if formula.op in _TO_INTEGERS else min(inner.low, 0)
            return NodeBound(0.0, max(inner.bits, 1), low, high, inner.nonnegative)
        if formula.op not in _TO_INTEGERS or operand.op != "/":
            return None
        # A quotient of short numbers that is no multiple of a half is further from one than float64 can move it.
        a, b = map(self.of, operand.operands)
        if a and b and a.is_exact and b.is_exact and max(inner.high, a.bits) + b.bits < FLOAT64.precision:
            return NodeBound(0.0, high, 0, high, inner.nonnegative)
        return None


def _is_never_zero(formula: Expr) -> bool:
    return formula.op == "argument" or (formula.op == "number" and formula.value != 0)


def _of_number(value: Fraction) -> NodeBound | None:
    if not value:
        return NodeBound(0.0, 0, 0, 0, nonnegative=True)
    if not 2**-_MAX_EXPONENT < abs(value) < 2**_MAX_EXPONENT:
        return None
    nearest = Fraction(float(value))
    high, digits = math.frexp(nearest)[1], abs(nearest.numerator)
    bits = (digits // (digits & -digits)).bit_length()
    return NodeBound(0.0 if nearest == value else ROUNDOFF, bits, high - bits, high, nonnegative=value > 0)
