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


def bessel(kind: str, order: int, scaled: bool, mp: Any, x: Any) -> Any:
    value = getattr(mp, f"bessel{kind}")(order, abs(x)) * (-1 if order and x < 0 else 1)
    return value * mp.exp(x if kind == "k" else -abs(x)) if scaled else value
