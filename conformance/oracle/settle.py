"""Settles a formula at finite points: by the float64 filter where it can, else by Arb at rising precision."""

import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from flint import acb, arb

from conformance.errors import OracleError
from conformance.formats import FLOAT64, Array, Format, hexadecimal, join
from conformance.oracle.balls import objects
from conformance.oracle.exact import STICKY, Exact, Origin
from conformance.oracle.float64 import bounded
from conformance.oracle.work import Batch
from conformance.program.evaluation import evaluate
from conformance.program.graph import Expr
from conformance.program.in_arb import TWO, ZERO, precision
from conformance.program.primitives import Trait, has, is_series

# The third covers the exponent range of float64, and the later ones its square and more.
PRECISIONS = (128, 320, 1280, 2560, 5120, 10240)
# A ball that is still unbounded here is undefined, or has an exponent of hundreds of digits.
HOPELESS_PRECISION = 2560
GUARD_BITS = 20
ROUGH_BITS = 24
# It usually leaves `ROUGH_BITS`, and a series takes about half as long as at the next precision.
SHORT_PRECISION = 64
# The filter settles a point only within this share of an ULP.
FILTER_ULP = 2.0**-13


@dataclass(frozen=True)
class Effort:
    """How much is asked of each point."""

    filtered: bool = True
    # Take the value from mpmath, and raise `OracleError` unless Arb confirms it.
    mpmath: bool = False
    # Find the sign of a value that underflows, and each part of a complex value however small.
    signs: bool = False
    # Find which side of a float the value lies on, however close.
    sides: bool = False
    # A few digits will do.
    rough: bool = False
    # It only sizes a budget. A formula with a series is tried at `SHORT_PRECISION` first, and `lo` may be left zero.
    for_a_budget: bool = False
    max_precision: int = PRECISIONS[-1]


ROUGH = Effort(rough=True, max_precision=PRECISIONS[-2])


@dataclass(frozen=True)
class Nudge:
    """Moves each argument by `directions[name] * 2**exponent`, exactly. Limits are taken this way."""

    directions: Mapping[str, Array]
    exponent: int


def require_gradual_underflow() -> None:
    if np.float64(5e-324) * np.float64(1.0) == 0 or np.float64(2.0**-1022) / 2 == 0:
        raise OracleError("this process flushes subnormals to zero, so it cannot compute references")


def settle(
    formula: Expr, inputs: Mapping[str, Array], fmt: Format, effort: Effort, nudge: Nudge | None = None
) -> Exact:
    """`inputs` are finite float64 or complex128 arrays. Points that cannot be settled stay unknown."""
    count = len(next(iter(inputs.values())))
    exact = Exact.unknown(count, is_complex=fmt.kind == "complex")
    if not count:
        return exact
    pending = np.arange(count)
    if effort.filtered and not effort.mpmath and not nudge and fmt.kind == "float" and (fmt.bits < 64 or effort.rough):
        exact = _filter(formula, inputs, fmt, effort)
        if not (pending := np.flatnonzero(~exact.known)).size:
            return exact
    used = {name: inputs[name] for name in formula.names()} or dict([next(iter(inputs.items()))])
    balls = {name: _balls(values, pending, fmt, nudge, name) for name, values in used.items()}
    precisions = [bits for bits in PRECISIONS if (-nudge.exponent if nudge else 0) < bits <= effort.max_precision]
    if effort.for_a_budget and not nudge and any(is_series(part.op.partition("'")[0]) for part in formula.walk()):
        precisions.insert(0, SHORT_PRECISION)
    batch = Batch(formula, len(pending), fmt)
    for bits in precisions:
        if not pending.size:
            break
        with precision(bits):
            values, reached = batch.evaluate(balls)
            exact.origin[pending[~reached]] = Origin.OUT_OF_REACH
            pending, balls = pending[reached], {name: column[reached] for name, column in balls.items()}
            found, done = _measure(values, fmt, effort, last=bits == precisions[-1])
            if effort.mpmath and done.any():
                points = {name: column[done] for name, column in balls.items()}
                found[done] = _from_mpmath(formula, points, found[done], fmt, effort, bits)
        exact[pending[done]] = found[done]
        rest = ~done
        if bits >= HOPELESS_PRECISION and not nudge:
            rest[rest] = [ball.is_finite() for ball in values[rest]]
        pending, balls = pending[rest], {name: column[rest] for name, column in balls.items()}
    return exact


def _filter(formula: Expr, inputs: Mapping[str, Array], fmt: Format, effort: Effort) -> Exact:
    middle, radius = bounded(formula, inputs, fmt, for_a_budget=effort.for_a_budget)
    with np.errstate(all="ignore"):
        signed = np.abs(middle) > radius
        if has(formula.op, Trait.KEEPS_SIGN) and all(o.op == "argument" for o in formula.operands):
            signed |= radius > 0
        if effort.rough:
            good = radius <= np.fmax(np.abs(middle) * 2.0**-ROUGH_BITS, fmt.least * FILTER_ULP)
            good &= np.isfinite(middle) | (fmt.bits < 64)
        else:
            reach = np.where(radius > 0, radius + np.abs(middle) * 2.0**-51, radius)
            good = (radius <= fmt.ulp(middle) * FILTER_ULP) & (fmt.round(middle - reach) == fmt.round(middle + reach))
            good &= signed | (radius == 0) | (not effort.signs)
    origin = np.where(good, Origin.FILTER, Origin.UNKNOWN).astype(np.uint8)
    return Exact(np.where(good, middle, np.nan), np.zeros(len(middle)), origin, (signed & good).astype(np.uint8))


def _balls(values: Array, index: Array, fmt: Format, nudge: Nudge | None, name: str) -> Array:
    convert = acb if fmt.kind == "complex" else arb
    balls = list(map(convert, values[index].tolist()))
    if nudge and name in nudge.directions:
        with precision(FLOAT64.emax - nudge.exponent + 64):
            step = TWO**nudge.exponent
            directions = nudge.directions[name][index].tolist()
            balls = [ball + convert(direction) * step for ball, direction in zip(balls, directions, strict=True)]
    return objects(balls)


def _measure(values: Array, fmt: Format, effort: Effort, *, last: bool) -> tuple[Exact, Array]:
    """The balls as exact values, and which of them are narrow enough."""
    if fmt.kind != "complex":
        return _measure_real(values, fmt, effort, last=last)
    parts = [objects(getattr(ball, part) for ball in values) for part in ("real", "imag")]
    (real, real_done), (imag, imag_done) = (_measure_real(part, fmt.part, effort, last=last) for part in parts)
    done = real_done & imag_done
    if not effort.signs:
        # By norm: a part that is lost in the other's last digits counts as zero.
        wanted = _wanted_bits(fmt.part, effort)
        for index in np.flatnonzero(real_done != imag_done):
            large, small = (0, 1) if real_done[index] else (1, 0)
            if parts[small][index].rad() * TWO**wanted < abs(parts[large][index]):
                hi, lo = np.array(_split(parts[small][index].mid()))
                (real, imag)[small][[index]] = Exact.of(hi, lo)
                done[index] = True
    exact = Exact(join(real.hi, imag.hi), join(real.lo, imag.lo), real.origin, real.signed + 2 * imag.signed)
    exact.origin[:] = Origin.FORMULA
    return exact, done


def _wanted_bits(fmt: Format, effort: Effort) -> int:
    return (
        ROUGH_BITS if effort.rough else FLOAT64.precision + GUARD_BITS if effort.sides else fmt.precision + GUARD_BITS
    )


def _split(ball: Any) -> tuple[float, float]:
    """`hi` and `lo`, the latter zero if the ball leaves its sign open."""
    hi = float(ball)
    if math.isinf(hi):
        excess = (abs(ball) - TWO**1024) * TWO**-971
        return hi, float(excess) * math.copysign(1, hi) if excess < 0 else 0.0
    excess = (ball - hi) / math.ulp(hi)
    lo = float(excess)
    if abs(lo) > 1e-3:
        return hi, lo
    return hi, max(lo, STICKY) if excess > 0 else min(lo, -STICKY) if excess < 0 else 0.0


def _split_all(balls: list[Any], effort: Effort) -> tuple[Array, Array]:
    """As `_split`, which is left only the values near the ends of float64."""
    hi = np.fromiter(map(float, balls), float, len(balls))
    lo, is_plain = np.zeros(len(balls)), (np.abs(hi) > 2.0**-900) & np.isfinite(hi)
    if not effort.for_a_budget:
        excess = list(map(operator.sub, balls, hi.tolist()))
        with np.errstate(all="ignore"):
            lo = np.fromiter(map(float, excess), float, len(balls)) / FLOAT64.ulp(hi)
        for at in np.flatnonzero(is_plain & (np.abs(lo) <= 1e-3)).tolist():
            if excess[at].contains(ZERO):
                lo[at] = 0.0
            elif abs(lo[at]) < 2.0**-50:
                is_plain[at] = False
    for at in np.flatnonzero(~is_plain).tolist():
        hi[at], lo[at] = _split(balls[at])
    return hi, lo


def _measure_real(values: Array, fmt: Format, effort: Effort, *, last: bool) -> tuple[Exact, Array]:
    exact = Exact.unknown(len(values))
    accuracy = np.fromiter(map(arb.rel_accuracy_bits, values), np.float64, len(values))
    done = accuracy >= _wanted_bits(fmt, effort)
    done[done] = list(map(arb.is_finite, values[done].tolist()))
    exact.hi[done], exact.lo[done] = _split_all(values[done].tolist(), effort)
    exact.signed[done] = (exact.hi[done] != 0) | (exact.lo[done] != 0)
    if not last and not effort.rough:
        inexact = done & (accuracy < 2**30)
        for index in np.flatnonzero(inexact & _near_a_tie(exact, accuracy, fmt)):
            ends = np.array([_split(values[index].lower()), _split(values[index].upper())]).T
            done[index] = np.equal(*fmt.round(*ends))
        if effort.sides:
            done &= ~(inexact & (exact.lo == 0) & np.isfinite(exact.hi))
    # Far outside the format, a wide ball says enough.
    negligible, beyond = arb(fmt.least) * TWO**-GUARD_BITS, TWO ** (fmt.emax + 1)
    for index in np.flatnonzero(np.isnan(exact.hi)):
        ball = values[index]
        size = abs(ball)
        if size < negligible or size > beyond:
            sign = (ball > 0) - (ball < 0)
            exact.hi[index] = math.copysign(math.inf if size > beyond else 0.0, sign)
            exact.signed[index] = sign != 0
            done[index] = sign != 0 or last or not effort.signs
    exact.origin[:] = Origin.FORMULA
    return exact, done


def _near_a_tie(exact: Exact, accuracy: Array, fmt: Format) -> Array:
    with np.errstate(all="ignore"):
        if fmt.precision == FLOAT64.precision:
            # Below a power of two the spacing halves, and so does the tie's offset.
            return np.asarray(np.abs(np.abs(np.abs(exact.lo) - 0.375) - 0.125) < 2.0 ** (4 - GUARD_BITS))
        spread = np.exp2(2 - np.fmin(accuracy, 52))
        return np.asarray(fmt.round(exact.hi * (1 - spread)) != fmt.round(exact.hi * (1 + spread)))


def _from_mpmath(
    formula: Expr, points: Mapping[str, Array], certified: Exact, fmt: Format, effort: Effort, bits: int
) -> Exact:
    """mpmath's values, at the first precision at which each agrees with what Arb has certified.

    Where an argument is beyond mpmath's reach, Arb's value stands alone.
    """
    from conformance.oracle.multiprecision import Multiprecision

    pending = np.arange(len(certified))
    result, first = certified[pending], bits
    while pending.size:
        if bits > 4 * PRECISIONS[-1]:
            where = ", ".join(f"{name} = {_written(column[pending[0]])}" for name, column in points.items())
            raise OracleError(f"mpmath and Arb disagree at {where}; Arb gives {certified.hi[pending[0]]}")
        arithmetic = Multiprecision(bits, is_complex=fmt.kind == "complex")
        inputs = {name: objects(map(arithmetic.from_ball, column[pending])) for name, column in points.items()}
        with precision(bits):
            values = evaluate(formula, inputs, arithmetic, fmt)
            found, _ = _measure(objects(map(arithmetic.to_ball, values)), fmt, replace(effort, sides=False), last=True)
        agreed = _adopt(found, certified[pending], fmt, effort)
        result[pending[agreed]] = found[agreed]
        if arithmetic.refused and bits == first:
            for at in np.flatnonzero(~agreed):
                agreed[at] = _is_refused(formula, {name: column[[at]] for name, column in inputs.items()}, fmt, bits)
        pending, bits = pending[~agreed], 2 * bits
    return result


def _is_refused(formula: Expr, point: Mapping[str, Array], fmt: Format, bits: int) -> bool:
    from conformance.oracle.multiprecision import Multiprecision

    arithmetic = Multiprecision(bits, is_complex=fmt.kind == "complex")
    evaluate(formula, point, arithmetic, fmt)
    return arithmetic.refused


def _adopt(found: Exact, certified: Exact, fmt: Format, effort: Effort) -> Array:
    """Where `found` agrees. Digits and signs of it that Arb has not certified are replaced by Arb's."""
    pairs = (
        [(found.real, certified.real), (found.imag, certified.imag)] if fmt.kind == "complex" else [(found, certified)]
    )
    agreed = np.ones(len(found), bool)
    with np.errstate(all="ignore"):
        for ours, right in pairs:
            by_norm = fmt.kind == "complex" and not effort.signs
            spacing = fmt.ulp(np.abs(certified.hi) if by_norm else right.hi)
            excess = ours.lo * (FLOAT64.ulp(ours.hi) / spacing) - right.lo * (FLOAT64.ulp(right.hi) / spacing)
            gap = np.abs((ours.hi - right.hi) / spacing + excess)
            close = gap <= 2.0 ** (fmt.precision + 4 - min(_wanted_bits(fmt, effort), fmt.precision + GUARD_BITS))
            rounded = ours.rounded(fmt.part)
            outside = ((rounded == 0) | np.isinf(rounded)) & (rounded == right.rounded(fmt.part))
            agreed &= close | outside
            # Within the ball mpmath's last digits say nothing of ties, sides or the sign of a zero.
            unsure = outside | (np.abs(right.lo) < 1e-3) | (rounded != right.rounded(fmt.part))
            ours.hi[unsure], ours.lo[unsure] = right.hi[unsure], right.lo[unsure]
    found.signed[:] = certified.signed
    return agreed


def _written(ball: Any) -> str:
    return str(complex(ball)) if isinstance(ball, acb) else hexadecimal(float(ball))


def vanishes(formula: Expr, inputs: Mapping[str, Array], fmt: Format) -> Array:
    """Where a real formula is exactly zero, or where it takes too much work to rule that out."""
    middle, radius = bounded(formula, inputs, fmt)
    zero = (middle == 0) & (radius == 0)
    unsure = np.flatnonzero(~zero & ~(np.abs(middle) > radius))
    batch = Batch(formula, len(unsure), fmt)
    for bits in (PRECISIONS[0], PRECISIONS[3]):
        with precision(bits):
            balls = {name: _balls(values, unsure, fmt, None, name) for name, values in inputs.items()}
            values, reached = batch.evaluate(balls)
        zero[unsure[~reached]] = True
        unsure = unsure[reached]
        zero[unsure] = [ball.is_zero() for ball in values]
        unsure = unsure[~zero[unsure] & np.array([ball.contains(0) for ball in values], bool)]
    return np.asarray(zero)
