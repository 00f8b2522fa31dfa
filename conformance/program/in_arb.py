"""The primitives that take more than a line in Arb. NaN marks what is undefined or out of reach."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
from flint import acb, arb, ctx

from conformance.program import identities

NAN = arb.nan()
ZERO, HALF, ONE, TWO = arb(0), arb(0.5), arb(1), arb(2)
# From these on, Arb's own sums take far longer than ours.
STEEP_ZETA_ORDER = 500
LONG_GAMMA_SERIES = 1000
# And from this on, ours takes longer than Arb's.
LONG_GAUSS_SERIES = 4096
# Enough for a slope at any float64. At more bits than this, one value can take seconds.
MAX_GAUSS_PRECISION = 3000
# Where Arb chooses the method, it can from here on.
MAX_TRANSFORMED_PRECISION = 700


@contextmanager
def precision(bits: int) -> Iterator[None]:
    before, ctx.prec = ctx.prec, bits
    try:
        yield
    finally:
        ctx.prec = before


def power(x: Any, y: Any) -> Any:
    if not x < 0 or abs(y) < 2**62:
        return x**y
    return (-x) ** y * (1 if (y / 2).is_integer() else -1) if y.is_integer() else NAN


def rint(x: Any) -> Any:
    if x.is_integer():
        return x
    return 2 * (x / 2 + HALF).floor() if (x + HALF).is_integer() else (x + HALF).floor()


def binade(x: Any) -> Any:
    if x.is_zero() or not x.is_exact():
        return x if x.is_zero() else NAN
    mantissa, exponent = x.man_exp()
    return TWO ** (int(exponent) + int(mantissa).bit_length() - 1)


def erfcx(x: Any) -> Any:
    return (x * x).hypgeom_u(HALF, HALF) / arb.pi().sqrt() if x > 64 else (x * x).exp() * x.erfc()


def bessel_i(order: int, scaled: bool, x: Any) -> Any:
    return abs(x).bessel_i(order, scaled=scaled) * (-1 if order and x < 0 else 1)


def with_guard_bits(function: Callable[[Any], Any], per_unit: float, x: Any) -> Any:
    """Arb sums a cancelling series until the asymptotic one is good enough; this pays for that at once."""
    size = float(abs(x))
    with precision(ctx.prec + (int(per_unit * size) + 8 if size < 0.36 * ctx.prec else 0)):
        return function(x)


def polygamma(n: Any, x: Any) -> Any:
    if not (n.is_integer() and 0 <= n <= identities.MAX_POLYGAMMA_ORDER):
        return NAN
    order = int(n.unique_fmpz())
    if x < 0:
        return identities.reflect_polygamma(order, polygamma(n, 1 - x), x.cot_pi(), arb.pi())
    return (-1) ** (order + 1) * n.fac() * (n + 1).zeta(x) if order else x.digamma()


def zeta(s: Any, q: Any) -> Any:
    if s > 1 and q < 0 and s.is_integer():
        # The terms below zero, mirrored, are a difference of two sums that start above it.
        start = q - q.floor()
        return zeta(s, start) + power(-ONE, s) * (zeta(s, 1 - start) - zeta(s, 1 - q))
    if not (s > 1 and q > 0):
        return NAN
    if s < STEEP_ZETA_ORDER:
        return s.zeta(q)
    # The sum itself, scaled by its first term. Where these terms are too few, the value is below every float.
    count = int(min(float(q * (3 * ctx.prec / s).expm1()), 63)) + 1
    *terms, following = ((-s * (k / q).log1p()).exp() for k in range(count + 1))
    return q**-s * (sum(terms) + ZERO.union(following * (1 + (q + count) / (s - 1))))


def incomplete_gamma(upper: bool, a: Any, x: Any) -> Any:
    if not (a > 0 and x >= 0):
        return NAN
    if x.is_zero():
        return arb(int(upper))
    right_tail = x > a
    if (decay := identities.gamma_tail_decay(a, x, arb.log)) > identities.NEGLIGIBLE_DECAY:
        tail = arb(0, (-decay.lower().min(2**20)).exp())
    elif not a < identities.MAX_GAMMA_SHAPE:
        return NAN
    elif x > ctx.prec + 2 * a:
        tail = x.gamma_upper(a, regularized=1)
    else:
        # The upper function is the series' complement, which cancels by about this many bits.
        lost = float((decay if x > a else ZERO) - a.min(ONE).log()) * 1.5 if upper else 0
        with precision(ctx.prec + 32 + int(min(lost, 10**4))):
            return 1 - _lower_gamma(a, x) if upper else _lower_gamma(a, x)
    return tail if upper == right_tail else 1 - tail


def _lower_gamma(a: Any, x: Any) -> Any:
    """By its series. Left to choose, Arb integrates numerically near x = a and for tiny a, which takes seconds."""
    shape, size, log_size = float(a), float(x), float(x.log())

    def log_term(n: float) -> float:
        return n * log_size - math.lgamma(shape + 1 + n)

    peak = max(size - shape, 0.0)
    terms, negligible = int(peak) + 8, log_term(peak) - math.log(2) * (ctx.prec + 16)
    while log_term(terms) > negligible:
        terms += terms // 8
    if size < LONG_GAMMA_SERIES:
        # However small the terms, Arb's bound on the rest is infinite short of about 2x of them.
        series = acb(x).hypgeom([1], [a + 1], n=max(terms, int(2 * size) + 8)).real
    else:
        # From the far end, where the rest is less than a geometric series.
        series = ONE.union(1 / (1 - x / (a + terms + 1)))
        for n in range(terms, 0, -1):
            series = series * x / (a + n) + 1
    return series * (a * x.log() - x - (a + 1).lgamma()).exp()


def incomplete_beta(upper: bool, a: Any, b: Any, x: Any) -> Any:
    if not (0 < a <= identities.MAX_PARAMETER and 0 < b <= identities.MAX_PARAMETER and 0 <= x <= 1):
        return NAN
    if x.is_zero() or (1 - x).is_zero():
        return arb(int(upper == x.is_zero()))
    # The series has no negative term, and is quick on the near side of the mean.
    mirrored = x * (a + b + 2) > a + 1
    front = (a * x.log() + b * (-x).log1p() + (a + b).lgamma() - a.lgamma() - b.lgamma()).exp()
    shape, at = (b, 1 - x) if mirrored else (a, x)
    tail = front / shape * _gauss(a + b, ONE, shape + 1, at)
    return tail if upper == mirrored else 1 - tail


def hyp2f1(a: Any, b: Any, c: Any, x: Any) -> Any:
    if not (x < 1 and all(abs(each) <= identities.MAX_PARAMETER for each in (a, b, c))):
        return NAN
    return _gauss(a, b, c, x)


def _gauss(a: Any, b: Any, c: Any, x: Any) -> Any:
    """By its series, unless that is long. Left to choose, Arb integrates numerically for large parameters."""
    if ctx.prec > MAX_GAUSS_PRECISION:
        return NAN
    # Pfaff's transformation takes a negative x to between 0 and 1.
    second, at = (c - b, x / (x - 1)) if x < 0 else (b, x)
    if (plan := _gauss_terms(float(a), float(second), float(c), float(at), ctx.prec)) is None:
        return x.hypgeom_2f1(a, b, c) if ctx.prec <= MAX_TRANSFORMED_PRECISION else NAN
    terms, cancelled = plan
    with precision(ctx.prec + cancelled):
        second, at, scale = (c - b, x / (x - 1), (1 - x) ** -a) if x < 0 else (b, x, ONE)
        return scale * acb(at).hypgeom([a, second], [c], n=terms).real


@lru_cache(maxsize=4096)  # the differences by each parameter all ask about the same floats
def _gauss_terms(a: float, b: float, c: float, x: float, bits: int) -> tuple[int, int] | None:
    """How many terms the series needs, and about how many bits cancel in it. None if it is too long."""
    for length in (256, LONG_GAUSS_SERIES):
        n = np.arange(length)
        with np.errstate(all="ignore"):
            # A factor that is zero as a float may be tiny as a ball, and then the series goes on.
            factors = [np.fmax(np.abs(each + n), 2.0**-64) for each in (a, b, c)]
            sizes = np.cumsum(np.log2(factors[0] * factors[1] * x / (factors[2] * (n + 1))))
            # Arb's bound on the rest is infinite until this falls below 1.
            ratio = x * (1 + abs(a - c) / factors[2]) * (1 + abs(b - 1) / (n + 1))
        peak = np.fmax(np.maximum.accumulate(sizes), 0)
        cancelled = peak if min(a, b, c) < 0 else 0 * peak
        enough = np.flatnonzero((sizes < peak - 2 * cancelled - bits - 8) & (ratio < 1 - 2**-7) & (c + n > 1))
        if enough.size:
            return int(enough[0]) + 2, int(cancelled[enough[0]]) + 16
    return None


def spence(x: Any) -> Any:
    if 0 < x < HALF:
        return arb.pi() ** 2 / 6 - x.log() * (-x).log1p() - x.polylog(2)
    return (1 - x).polylog(2)


def lgamma(x: Any) -> Any:
    return x.lgamma() if x > 0 else (arb.pi() / abs(x.sin_pi())).log() - (1 - x).lgamma()


def complex_part(name: str, z: Any) -> Any:
    """Arb's 1 / 0 has an imaginary part of exactly zero, which is no part of any value."""
    return acb(getattr(z, name) if z.is_finite() else NAN)
