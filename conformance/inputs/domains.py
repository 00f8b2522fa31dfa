"""What an array plainly shows of the values that it may have. Such a property does not come about by chance."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from conformance.formats import Array, Format, format_of
from conformance.inputs.draws import Draws

# A property counts if random values would have it less than once in 2 to this power.
BITS_OF_EVIDENCE = 8


@dataclass(frozen=True)
class ShownDomain:
    words: str  # they follow the array's name
    holds: Callable[[Array, Format], bool]
    restore: Callable[[Array, Array], Array]  # from changed values and spare ones, to near ones that have it
    evidence: Callable[[Array, Format], Any] = lambda x, fmt: x.size  # in bits


def _is_one(totals: Array, fmt: Format) -> bool:
    return bool((np.abs(totals - 1) <= max(4 * fmt.eps, 1e-5)).all())


def _norms(x: Array) -> Array:
    return np.asarray(np.sqrt(np.square(x).sum(-1, keepdims=True)))


def _over(x: Array, totals: Array, example: Array) -> Array:
    """A row of zeros cannot be scaled, and stays as it was."""
    return np.where(totals > 0, x / totals, example)


def _log_normalised(x: Array) -> Array:
    shifted = x - x.max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))


def _of_rows(x: Array, fmt: Format) -> float:
    """A row has a total of 1 to within a few roundings, which in 16 bits is no rare chance."""
    return x.size // x.shape[-1] * (min(fmt.precision, 16) - 6) if x.ndim and x.shape[-1] > 1 else 0


def _of_an_order(x: Array, fmt: Format) -> float:
    return (np.diff(x) != 0).sum() * math.lgamma(x.shape[-1] + 1) / x.shape[-1] if x.ndim else 0


def _of_matrices(x: Array, fmt: Format) -> float:
    return x.size if x.ndim > 1 and x.shape[-1] == x.shape[-2] > 2 else 0


_DOMAINS = (
    ShownDomain("is negative", lambda x, fmt: bool((x <= 0).all()), lambda x, _: -np.abs(x),
           lambda x, fmt: np.count_nonzero(x)),
    ShownDomain("has rows of unit norm", lambda x, fmt: _is_one(_norms(x), fmt),
           lambda x, example: _over(x, _norms(x), example), _of_rows),
    ShownDomain("has rows that add up to 1", lambda x, fmt: bool((x >= 0).all()) and _is_one(x.sum(-1), fmt),
           lambda x, example: _over(np.abs(x), np.abs(x).sum(-1, keepdims=True), example), _of_rows),
    ShownDomain("has logarithms of probabilities", lambda x, fmt: _is_one(np.exp(x).sum(-1) ** 0.25, fmt),
           lambda x, _: _log_normalised(x), _of_rows),
    ShownDomain("is sorted", lambda x, fmt: bool((np.diff(x) >= 0).all()), lambda x, _: np.sort(x), _of_an_order),
    ShownDomain("is sorted downward", lambda x, fmt: bool((np.diff(x) <= 0).all()), lambda x, _: -np.sort(-x),
                _of_an_order),
    ShownDomain("is symmetric", lambda x, fmt: np.array_equal(x, x.mT),
                lambda x, _: (x + x.mT) / 2 if x.shape == x.mT.shape else x, _of_matrices),
    ShownDomain("is lower triangular", lambda x, fmt: not np.triu(x, 1).any(), lambda x, _: np.tril(x), _of_matrices),
    ShownDomain("is upper triangular", lambda x, fmt: not np.tril(x, -1).any(), lambda x, _: np.triu(x), _of_matrices),
    # Large values are whole only because the dtype has no more digits.
    ShownDomain("has whole numbers", lambda x, fmt: bool((x == np.rint(x)).all()), lambda x, _: np.rint(x),
           lambda x, fmt: np.count_nonzero((x != 0) & (np.abs(x) < 0.25 / fmt.eps))),
)  # fmt: skip


def domains_of(x: Array, fmt: Format) -> tuple[ShownDomain, ...]:
    """Of widened values. An array with one value beside zero shows none: that is how weights and masks begin."""
    others = x[x != 0]
    if fmt.kind != "float" or (others == others[:1]).all():
        return ()
    with np.errstate(all="ignore"):
        return tuple(each for each in _DOMAINS if each.evidence(x, fmt) >= BITS_OF_EVIDENCE and each.holds(x, fmt))


def others_like(stored: Array, bounds: tuple[float, float] | None) -> Array:
    """Other values within the bounds, with all that these show. A new order alone would keep their sum."""
    fmt = format_of(stored.dtype)
    x = fmt.widen(stored)
    domains = domains_of(x, fmt)

    def bounded(values: Array) -> Array:
        return np.clip(values, *bounds) if bounds else values

    with np.errstate(all="ignore"):
        # Sorting the flipped values would only give these back.
        other = np.flip(x) if all(each.holds(np.flip(x), fmt) for each in domains) else x
        if np.array_equal(x, np.roll(x, 1)):
            smaller, larger = bounded(np.where(x, 0.75 * x, 0.5)), bounded(np.where(x, 1.5 * x, -0.5))
            other = np.where(smaller != x, smaller, larger)
        # Axes of one length have the same factors, so a matrix stays positive definite.
        other = bounded(other * math.prod(np.ix_(*(Draws(0).uniform(0.875, 1, length) for length in x.shape))))
        for each in domains:
            other = each.restore(other, x)
    return fmt.array(other)
