"""The primitives that take more than a line in mpmath. `mp` is a context, so nothing here imports it."""

from typing import Any

from conformance.program import identities


def erfcx(mp: Any, x: Any) -> Any:
    if x < 2**20:
        return mp.exp(x * x) * mp.erfc(x)
    # Without gmpy2, mpmath's erfc overflows for large arguments.
    total, term, count = mp.zero, mp.one, 0
    while abs(term) > mp.eps:
        total, count = total + term, count + 1
        term *= (1 - 2 * count) / (2 * x * x)
    return total / (x * mp.sqrt(mp.pi))


def erfc(mp: Any, x: Any) -> Any:
    if isinstance(x, mp.mpc) or abs(x) < 2**20:
        return mp.erfc(x)
    return mp.exp(-x * x) * erfcx(mp, x) if x > 0 else mp.mpf(2)


def erfcinv(mp: Any, x: Any) -> Any:
    if x > 0.25:
        return mp.erfinv(1 - x)
    from scipy import special

    root = mp.mpf(float(special.erfcinv(max(float(x), 1e-320))))
    for _ in range(mp.prec.bit_length() + 6):
        scaled = erfcx(mp, root)
        root += (mp.log(scaled / x) - root * root) * scaled * mp.sqrt(mp.pi) / 2
    return root


def power(mp: Any, x: Any, y: Any) -> Any:
    if isinstance(x, mp.mpc) and x and abs(y) > 64:
        return mp.exp(y * mp.log(x))
    return mp.power(x, y) if x or not y else mp.zero if mp.re(y) > 0 else mp.nan


def polygamma(mp: Any, n: Any, x: Any) -> Any:
    order = int(mp.re(n))
    if mp.re(x) < 0:
        return identities.reflect_polygamma(order, mp.psi(order, 1 - x), mp.cospi(x) / mp.sinpi(x), +mp.pi)
    return mp.psi(order, x)


def zeta(mp: Any, s: Any, q: Any) -> Any:
    """By Euler-Maclaurin, scaled by the first term: mpmath's own tolerance is absolute, so it loses small values."""
    if q <= 0:
        start = q - mp.floor(q)
        if not (start and mp.isint(s)):
            return mp.nan
        return zeta(mp, s, start) + (1 if mp.isint(s / 2) else -1) * (zeta(mp, s, 1 - start) - zeta(mp, s, 1 - q))
    total, scaled, head = mp.zero, mp.one, 0
    # The expansion needs a start beyond `s`. The further off that is, the sooner the sum itself ends.
    while head < mp.prec / 2 + (s - q):
        total, head = total + scaled, head + 1
        scaled = mp.exp(-s * mp.log1p(head / q))
        if scaled * (1 + (q + head) / (s - 1)) < total * mp.eps:
            return total * q**-s
    start = q + head
    total += scaled * (start / (s - 1) + 0.5)
    factor = s * scaled / start / 2
    for k in range(1, mp.prec):
        term = mp.bernoulli(2 * k) * factor
        total += term
        if abs(term) < total * mp.eps:
            break
        factor *= (s + 2 * k - 1) * (s + 2 * k) / ((2 * k + 1) * (2 * k + 2) * start * start)
    return total * q**-s


def incomplete_gamma(upper: bool, mp: Any, a: Any, x: Any) -> Any:
    if not x or identities.gamma_tail_decay(a, x, mp.log) > identities.NEGLIGIBLE_DECAY:
        return mp.mpf(upper != (x > a))
    if upper and x > 2 * a + mp.prec / 2:
        # Legendre's continued fraction, from its far end: 1 - lower would lose a bit or more per unit of x.
        tail = mp.zero
        for k in range(mp.prec, 0, -1):
            tail = k * (k - a) / (x + 2 * k + 1 - a - tail)
        return mp.exp(a * mp.log(x) - x - mp.loggamma(a)) / (x + 1 - a - tail)
    lower = mp.exp(a * mp.log(x) - x - mp.loggamma(a + 1)) * mp.hyp1f1(1, a + 1, x, maxterms=10**5)
    return 1 - lower if upper else lower


def incomplete_beta(upper: bool, mp: Any, a: Any, b: Any, x: Any) -> Any:
    if not (0 < a <= identities.MAX_PARAMETER and 0 < b <= identities.MAX_PARAMETER):
        return mp.nan
    mirrored = x * (a + b + 2) > a + 1
    shape, at = (b, 1 - x) if mirrored else (a, x)
    tail = at and x**a * mp.exp(b * mp.log1p(-x)) / (shape * mp.beta(a, b)) * _gauss(mp, a + b, 1, shape + 1, at)
    return tail if upper == mirrored else 1 - tail


def hyp2f1(mp: Any, a: Any, b: Any, c: Any, x: Any) -> Any:
    return _gauss(mp, a, b, c, x) if x < 1 and max(map(abs, (a, b, c))) <= identities.MAX_PARAMETER else mp.nan


def _gauss(mp: Any, *arguments: Any) -> Any:
    """Without `zeroprec`, mpmath gives up on a sum that is exactly zero, as a part of a transformed one may be."""
    return mp.hyp2f1(*arguments, maxterms=10**5, maxprec=40 * mp.prec + 10**4, zeroprec=8 * mp.prec)


def spence(mp: Any, x: Any) -> Any:
    """Each branch gives the series an argument of at most a half."""
    if x > 2:
        return -spence(mp, 1 / x) - mp.log(x) ** 2 / 2
    if x > 1:
        return -_dilogarithm(mp, (x - 1) / x) - mp.log(x) ** 2 / 2
    if 0 < x < 0.5:
        return mp.pi**2 / 6 - mp.log(x) * mp.log1p(-x) - _dilogarithm(mp, x)
    return mp.nan if x < 0 else _dilogarithm(mp, 1 - x) if x else mp.pi**2 / 6


def _dilogarithm(mp: Any, x: Any) -> Any:
    return x * mp.hyp3f2(1, 1, 1, 2, 2, x)


def bessel(kind: str, order: int, scaled: bool, mp: Any, x: Any) -> Any:
    value = getattr(mp, f"bessel{kind}")(order, abs(x)) * (-1 if order and x < 0 else 1)
    return value * mp.exp(x if kind == "k" else -abs(x)) if scaled else value
