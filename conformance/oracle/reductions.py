"""Exact reductions and scans with their derivatives, on lanes: the rows of a 2-d array."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from conformance.catalog.array_ops import Reduction
from conformance.catalog.elementwise import Elementwise
from conformance.formats import FLOAT64, Array, Format
from conformance.oracle.elementwise import CONDITION_CAP, Quantity
from conformance.oracle.exact import Origin
from conformance.oracle.settle import Effort
from conformance.oracle.wide import ArrayReference, Method, Terms, WideNumbers, arithmetic, evaluate
from conformance.results import Check

# exp of this is zero in every format, and still quick to compute.
FAR_BELOW = -5000.0
# The fields of `Terms` that grow with a cotangent.
_LINEAR = ("scale", "centring", "slack", "shifted", "shared", "norm")


def total(terms: Array) -> Array:
    return np.asarray(terms.sum(axis=1, keepdims=True))


def root_sum_square(sizes: Array) -> Array:
    return np.asarray(np.hypot.reduce(np.asarray(sizes).astype(np.float64), axis=1, keepdims=True))


def before(terms: Array, operation: np.ufunc = np.add) -> Array:
    """For each element, the sum or product of those before it."""
    start = np.full((len(terms), 1), operation.identity, terms.dtype)
    return np.concatenate([start, operation.accumulate(terms[:, :-1], axis=1)], axis=1)


def others(terms: Array, operation: np.ufunc = np.add) -> Array:
    """For each element, the sum or product of the rest of its lane. Taking it off the total cancels."""
    return np.asarray(operation(before(terms, operation), before(terms[:, ::-1], operation)[:, ::-1]))


@dataclass
class Lanes:
    """The input of a formula, with what several formulas need."""

    numbers: WideNumbers
    floats: Array
    # A column stands for this many equal elements, the last of which it is. Only sums of values honour that.
    runs: Array | None = None
    correction: int = 0

    @cached_property
    def x(self) -> Array:
        return self.numbers.lift(self.floats)

    @cached_property
    def size(self) -> Array:
        return self.numbers.lift(np.abs(self.floats))

    @cached_property
    def capped(self) -> Array:
        return self.numbers.lift(np.fmin(np.abs(self.floats), CONDITION_CAP))

    @cached_property
    def counts(self) -> Array:
        return np.arange(1, self.floats.shape[1] + 1) if self.runs is None else np.cumsum(self.runs)

    @property
    def n(self) -> int:
        return int(self.counts[-1])

    def weighted(self, terms: Array) -> Array:
        return terms if self.runs is None else terms * self.runs

    def sum(self, terms: Array) -> Array:
        return total(self.weighted(terms))

    def as_one_term(self, sizes: Array) -> Array:
        """For each column, the size of a term whose square is the sum of the squares of its run."""
        sizes = np.asarray(sizes).astype(np.float64)
        return sizes if self.runs is None else sizes * np.sqrt(self.runs)

    def norm(self, sizes: Array) -> Array:
        return root_sum_square(self.as_one_term(sizes))

    def others(self, terms: Array) -> Array:
        return others(terms) if self.runs is None else others(terms * self.runs) + terms * (self.runs - 1)

    def like(self, floats: Array) -> "Lanes":
        return Lanes(self.numbers, floats)

    @cached_property
    def centred(self) -> Array:
        return self.x - self.sum(self.x) / self.n

    @cached_property
    def top(self) -> Array:
        return np.asarray(self.floats.max(axis=1, keepdims=True))

    @cached_property
    def at_top(self) -> Array:
        return np.asarray(self.floats == self.top, np.float64)

    @cached_property
    def powers(self) -> Array:
        far = self.floats - self.top < FAR_BELOW
        shift = self.numbers.lift(np.where(far, 0.0, self.top))
        return self.numbers.exp(self.numbers.lift(np.where(far, FAR_BELOW, self.floats)) - shift)

    @cached_property
    def p(self) -> Array:
        """The softmax."""
        return self.powers / self.sum(self.powers)

    @cached_property
    def q(self) -> Array:
        """`1 - p`."""
        return self.others(self.p)

    @cached_property
    def log_total(self) -> Array:
        """`log(sum(powers))`, where the greatest power is 1."""
        first = np.arange(self.floats.shape[1]) == self.floats.argmax(axis=1)[:, None]
        return self.numbers.log1p(total(self.weighted(self.powers) - first.astype(np.float64)))

    @cached_property
    def log_p_condition(self) -> Array:
        return np.asarray(self.q * self.capped + self.others(self.p * self.capped))


def _sum(v: Lanes) -> Terms:
    return Terms(v.sum(v.x), v.sum(v.size), v.n, norm=v.norm(np.abs(v.floats)))


def _sum_slope(v: Lanes, divisor: int = 1) -> Terms:
    slope = v.numbers.lift(np.ones((1, 1))) / divisor
    return Terms(np.broadcast_to(slope, v.floats.shape), slope, 1)


def _mean(v: Lanes) -> Terms:
    return Terms(v.sum(v.x) / v.n, v.sum(v.size) / v.n, v.n, norm=v.norm(np.abs(v.floats)) / v.n)


def _l2_loss(v: Lanes) -> Terms:
    value = v.sum(v.x * v.x) / 2
    return Terms(value, value, v.n, norm=v.norm(v.floats**2) / 2)


def _prod(v: Lanes) -> Terms:
    value = (v.x if v.runs is None else v.x**v.runs).prod(axis=1, keepdims=True)
    return Terms(value, abs(value), v.n)


def _prod_slope(v: Lanes) -> Terms:
    slope = others(v.x, np.multiply)
    return Terms(slope, abs(slope), v.n)


def _var(v: Lanes) -> Terms:
    divisor = v.n - v.correction
    value = v.sum(v.centred * v.centred) / divisor
    drift = v.sum(v.size) / (v.n * divisor) ** 0.5
    centring = v.sum(v.size * abs(v.centred)) / divisor
    return Terms(value, value, v.n, centring, drift, norm=2 * v.norm(v.size * abs(v.centred)) / divisor)


def _var_slope(v: Lanes) -> Terms:
    divisor = v.n - v.correction
    scale = 2 * (v.size + v.sum(v.size) / v.n) / divisor
    return Terms(2 * v.centred / divisor, scale, v.n, centring=scale)


def _std(v: Lanes) -> Terms:
    """Only the value is the root's: the rest is the variance's, through which it is judged."""
    variance = _var(v)
    return replace(variance, value=v.numbers.sqrt(variance.value))


def _std_slope(v: Lanes) -> Terms:
    kink = (v.floats == v.floats[:, :1]).all(axis=1, keepdims=True).astype(np.float64)
    deviation, of_variance = _std(v).value + kink, _var_slope(v)
    slope = of_variance.value / (2 * deviation)
    scale = (of_variance.scale / 2 + abs(slope) * v.sum(v.size) / v.n) / deviation
    return Terms(slope, scale, v.n, centring=scale, slack=kink)


def _norm(v: Lanes) -> tuple[Array, Array]:
    """The norm, and 1 where that is zero."""
    return v.numbers.sqrt(v.sum(v.x * v.x)), (v.floats == 0).all(axis=1, keepdims=True).astype(np.float64)


def _vector_norm(v: Lanes) -> Terms:
    norm, kink = _norm(v)
    return Terms(norm, v.sum(v.capped * v.size) / (norm + kink), v.n)


def _vector_norm_slope(v: Lanes) -> Terms:
    norm, kink = _norm(v)
    norm = norm + kink
    condition = (v.capped * others(v.x * v.x) + v.size * others(v.capped * v.size)) / (norm * norm * norm)
    greatest = np.abs(v.floats).max(axis=1, keepdims=True)
    shifted = norm / (greatest + kink) * np.asarray(np.abs(v.floats) == greatest, np.float64)
    return Terms(v.x / norm, v.size / norm + condition, v.n, slack=kink, shifted=shifted)


def _logsumexp(v: Lanes) -> Terms:
    value = np.where(np.isinf(v.top), v.top, v.log_total + v.top)
    return Terms(value, v.sum(v.p * v.capped), v.n, shifted=1.0)


def _logsumexp_slope(v: Lanes) -> Terms:
    return Terms(v.p, v.p * (1 + v.log_p_condition), v.n, shifted=v.at_top, shared=v.p * v.log_total)


def _softmax(v: Lanes) -> Terms:
    return Terms(v.p, v.p * v.log_p_condition, v.n)


def _log_softmax(v: Lanes) -> Terms:
    return Terms(v.x - v.numbers.lift(v.top) - v.log_total, v.log_p_condition, v.n, shifted=v.at_top * (1 + v.capped))


def _less_its_mean(v: Lanes, cotangent: Lanes) -> tuple[Array, Array]:
    """`cotangent - sum(p * cotangent)`, and the magnitudes of its terms."""
    return cotangent.x * v.q - others(v.p * cotangent.x), cotangent.size * v.q + others(v.p * cotangent.size)


def _softmax_derivative(v: Lanes, cotangent: Lanes) -> Terms:
    """The Jacobian is symmetric, so this serves both directions."""
    centred, magnitudes = _less_its_mean(v, cotangent)
    value = v.p * centred
    size = abs(value)
    condition = size * (abs(v.q - v.p) * v.capped + others(v.p * v.capped)) + v.p * others(size * v.capped)
    return Terms(value, v.p * magnitudes + condition, v.n, shifted=v.at_top * total(v.p * cotangent.size))


def _log_softmax_pull(v: Lanes, cotangent: Lanes) -> Terms:
    condition = abs(total(cotangent.x)) * v.p * v.log_p_condition
    scale = cotangent.size * v.q + v.p * others(cotangent.size) + condition
    shifted = v.at_top * total(cotangent.size) * (1 + v.capped)
    # The usual rule takes the softmax from the rounded result, as exp(result).
    shared = abs(total(cotangent.x)) * v.p * v.log_total
    return Terms(cotangent.x * v.q - v.p * others(cotangent.x), scale, v.n, shifted=shifted, shared=shared)


def _log_softmax_push(v: Lanes, cotangent: Lanes) -> Terms:
    centred, magnitudes = _less_its_mean(v, cotangent)
    scale = magnitudes + total(v.capped * v.p * abs(centred))
    return Terms(centred, scale, v.n, shifted=v.at_top * cotangent.size * (1 + v.capped))


def _cumulative_sum(v: Lanes) -> Terms:
    norm = np.hypot.accumulate(v.as_one_term(np.abs(v.floats)), axis=1)
    return Terms(v.weighted(v.x).cumsum(axis=1), v.weighted(v.size).cumsum(axis=1), v.counts, norm=norm)


def _cumulative_sum_pull(v: Lanes, cotangent: Lanes) -> Terms:
    backwards = _cumulative_sum(v.like(cotangent.floats[:, ::-1]))
    return Terms(
        backwards.value[:, ::-1], backwards.scale[:, ::-1], backwards.count[::-1], norm=backwards.norm[:, ::-1]
    )


def _cumulative_prod(v: Lanes) -> Terms:
    value = (v.x if v.runs is None else v.x**v.runs).cumprod(axis=1)
    return Terms(value, abs(value), v.counts)


def _recurrence(factors: Array, terms: Array) -> Array:
    """`y[k] = factors[k] * y[k - 1] + terms[k]`."""
    y = terms.copy()
    for k in range(1, y.shape[1]):
        y[:, k] += factors[:, k] * y[:, k - 1]
    return y


def _cumulative_prod_pull(v: Lanes, cotangent: Lanes) -> Terms:
    def pull(x: Array, g: Array) -> Any:
        return before(x, np.multiply) * _recurrence(np.roll(x[:, ::-1], 1, axis=1), g[:, ::-1])[:, ::-1]

    return Terms(pull(v.x, cotangent.x), pull(v.size, cotangent.size), v.n)


def _cumulative_prod_push(v: Lanes, cotangent: Lanes) -> Terms:
    def push(x: Array, t: Array) -> Array:
        return _recurrence(x, before(x, np.multiply) * t)

    return Terms(push(v.x, cotangent.x), push(v.size, cotangent.size), v.counts)


@dataclass(frozen=True)
class Rule:
    value: Callable[[Lanes], Terms]
    pull: Callable[[Lanes, Lanes], Terms]  # a cotangent, back to the input
    push: Callable[[Lanes, Lanes], Terms]  # a tangent, on to the output


def with_slope(value: Callable[[Lanes], Terms], slope: Callable[[Lanes], Terms]) -> Rule:
    """The rule of an op with one output per lane, from its derivative by each element."""

    def pull(v: Lanes, cotangent: Lanes) -> Terms:
        s, size = slope(v), cotangent.size
        return replace(s, value=s.value * cotangent.x, **{name: getattr(s, name) * size for name in _LINEAR})

    def push(v: Lanes, cotangent: Lanes) -> Terms:
        s = pull(v, cotangent)
        sums = {name: total(getattr(s, name)) for name in _LINEAR}
        return Terms(total(s.value), count=v.n, **sums | {"norm": root_sum_square(s.norm)})

    return Rule(value, pull, push)


def sum_of(term: str, method: Method) -> Rule:
    """The rule of `sum(term(x))`, for a formula of the elementwise oracle."""
    op = Elementwise(formula=term)

    def derivative(v: Lanes, order: int) -> Array:
        quantity = Quantity(op, FLOAT64, (Check.FORWARD, Check.GRAD, Check.GRAD2)[order], (0,) * order)
        points = [v.floats, np.ones_like(v.floats)][: len(quantity.names)]
        exact = quantity.reference(points, Effort(mpmath=method.mpmath_only), cache=method.cache).exact
        value = v.numbers.lift(exact.hi) + v.numbers.lift(exact.lo) * FLOAT64.ulp(exact.hi)
        return np.asarray(value.reshape(v.floats.shape))

    def value(v: Lanes) -> Terms:
        return Terms(total(derivative(v, 0)), total(v.capped * abs(derivative(v, 1))), v.n)

    def slope(v: Lanes) -> Terms:
        first = derivative(v, 1)
        return Terms(first, abs(first) + v.capped * abs(derivative(v, 2)), 1)

    return with_slope(value, slope)


RULES = {
    "sum": with_slope(_sum, _sum_slope),
    "mean": with_slope(_mean, lambda v: _sum_slope(v, v.n)),
    "l2_loss": with_slope(_l2_loss, lambda v: Terms(v.x, v.size, 1)),
    "prod": with_slope(_prod, _prod_slope),
    "var": with_slope(_var, _var_slope),
    "std": with_slope(_std, _std_slope),
    "vector_norm": with_slope(_vector_norm, _vector_norm_slope),
    "logsumexp": with_slope(_logsumexp, _logsumexp_slope),
    "softmax": Rule(_softmax, _softmax_derivative, _softmax_derivative),
    "log_softmax": Rule(_log_softmax, _log_softmax_pull, _log_softmax_push),
    "cumulative_sum": Rule(_cumulative_sum, _cumulative_sum_pull, lambda v, cotangent: _cumulative_sum(cotangent)),
    "cumulative_prod": Rule(_cumulative_prod, _cumulative_prod_pull, _cumulative_prod_push),
}
# These pick an element, so NumPy's own functions are exact.
SELECTIONS: dict[str, Callable[..., Array]] = {"min": np.min, "max": np.max, "argmin": np.argmin, "argmax": np.argmax}
_MODULAR: dict[str, Callable[..., Array]] = {
    "sum": np.sum,
    "prod": np.prod,
    "cumulative_sum": np.cumsum,
    "cumulative_prod": np.cumprod,
}


def of_integers(function: str, x: Array, dtype: np.dtype[Any]) -> Array:
    """The exact result, wrapped to `dtype`. Unsigned arithmetic is exact modulo 2**64."""
    return _MODULAR[function](x.astype(np.uint64), axis=1).astype(dtype)


def overflows(function: str, x: Array, fmt: Format) -> Array:
    """Where the exact result of integer lanes is at the ends of `fmt`, or beyond them."""
    least, greatest = map(float, fmt.integer_range)
    with np.errstate(all="ignore"):
        estimate = _MODULAR[function](x.astype(np.float64), axis=1)
    # In float64, a total just below the least int64 rounds onto it.
    return np.asarray((estimate >= greatest) | (estimate < least) | (estimate == -(2.0**63)))


def reference(
    op: Reduction,
    x: Array,
    fmt: Format,
    method: Method,
    *,
    check: Check = Check.FORWARD,
    cotangent: Array | None = None,
    runs: Array | None = None,
    correction: int = 0,
) -> ArrayReference:
    """For widened lanes of `fmt`. Derivatives need finite lanes and no `runs`."""
    rule = sum_of(op.term, method) if op.term else RULES[op.function]

    def formula(numbers: WideNumbers, floats: Array) -> Terms:
        if cotangent is None:
            return rule.value(Lanes(numbers, floats, runs, correction))
        # These ops are real on the real line, so conj(f'(z)) is f'(conj(z)).
        derivative, at = (rule.pull, floats.conj()) if check == Check.GRAD else (rule.push, floats)
        return derivative(Lanes(numbers, at, runs, correction), Lanes(numbers, cotangent))

    # A stand-in serves the outputs that a non-finite element leaves finite; IEEE arithmetic gives the rest.
    finite = np.where(x == -np.inf, -1e300, np.where(np.isfinite(x), x, 1.0))
    key: list[str | Array] = [
        f"{op.function} {op.term} {check} {correction}",
        finite,
        *(part for part in (cotangent, runs) if part is not None),
    ]
    result = evaluate(lambda numbers: formula(numbers, finite), fmt, method, key)
    if not np.isfinite(x).all():
        with arithmetic("float64") as numbers:
            ieee = formula(numbers, x).value.ravel()
        special = ~np.isfinite(ieee)
        result.exact.hi[special], result.exact.lo[special] = ieee[special], 0.0
        result.exact.origin[special] = Origin.SPECIAL
    return result
