"""Tells a wrong formula from rounding, far below the noise.

A wrong formula makes the same error when the inputs move a little. Rounding makes a new one.
"""

import math
from functools import cached_property

import numpy as np
from scipy.special import fdtri

from conformance.engine.allowance import Allowance
from conformance.formats import Array
from conformance.judge.limits import AMPLIFIED, CERTAIN, FIXED_DEVIATIONS, FIXED_SHARE, OF_THE_RANDOM, SUSPECT

# So many elements tell as much as all do.
_MOST_ELEMENTS = 2**16


def _root_mean_square(values: Array) -> float:
    return math.sqrt(np.mean(np.square(np.abs(values)))) if values.size else 0.0


class RepeatedErrors:
    """A kernel's errors in some elements, on one set of inputs and on others near it. All sizes are in deviations."""

    def __init__(self, truth: Allowance, got: Array, chosen: Array, quiet: Array, always: Array) -> None:
        """`chosen` are indices. `quiet` raises deviations, and `always` is an error that may repeat in any case."""
        index = chosen[:: chosen.size // _MOST_ELEMENTS * 2 + 1]
        with np.errstate(all="ignore"):
            deviation = np.maximum(truth.margins(index, np.abs(truth.value[index]))[1], quiet[index])
            kept = np.isfinite(deviation) & np.isfinite(got[index])
        if truth.left_out is not None:
            kept &= ~truth.left_out[index]
        self._truth, self._index, self._weights = truth, index[kept], 1 / deviation[kept]
        self._always = always[self._index] * self._weights
        self._own = self._scaled(got, truth.value, truth.excess)
        self._errors: list[Array] = []
        self._last_roundings: list[Array] = []
        self._fixed: list[float] = []

    def _scaled(self, got: Array, value: Array, excess: Array | None = None) -> Array:
        with np.errstate(all="ignore"):
            error = got[self._index].astype(value.dtype) - value[self._index]
            scaled = (error if excess is None else error - excess[self._index]) * self._weights
            return np.asarray(np.where(np.abs(scaled) < 1e100, scaled, 0))

    def add(self, got: Array, value: Array, excess: Array | None) -> None:
        """The kernel's answer and the truth on nearby inputs."""
        self._errors.append(self._scaled(got, value, excess))
        with np.errstate(all="ignore"):
            self._last_roundings.append(self._scaled(value.astype(self._truth.fmt.dtype), value))
        vars(self).pop("_moments", None)

    def add_fixed(self, noisy: Array) -> None:
        """A run with noise only where a rounding would be the same on all those inputs."""
        self._fixed.append(_root_mean_square(self._scaled(noisy, self._truth.value)) / AMPLIFIED)

    @property
    def size(self) -> int:
        return self._index.size

    @property
    def count(self) -> int:
        return len(self._errors)

    @cached_property
    def _moments(self) -> tuple[Array, float, float]:
        """The mean error, the variance about it, and the number of independent errors that the elements amount to."""
        errors, count = np.array(self._errors), self.count
        mean = errors.mean(axis=0)
        centred = errors - mean
        products = np.einsum("ik,jk->ij", centred, centred.conj()).real / ((count - 1) * max(self.size, 1))
        variance = float(np.trace(products))
        if not variance:
            return mean, 0.0, 1.0
        # An unbiased estimate of the trace of the covariance's square. It is rough, so only a quarter is trusted.
        squares = (np.square(products / variance).sum() - 1 / (count - 1)) * (count - 1) ** 2
        squares /= max(count - 2, 1) * (count + 1)
        return mean, variance, max(min(1 / max(squares, 1e-9), self.size) / 4, 1.0)

    @property
    def random(self) -> float:
        return math.sqrt(self._moments[1])

    @property
    def repeatable(self) -> float:
        mean, variance, _ = self._moments
        return math.sqrt(max(_root_mean_square(mean) ** 2 - variance / self.count, 0))

    @property
    def limit(self) -> float:
        """What the reference's own constants, and the roundings that the inputs do not move, can repeat."""
        size = np.abs(self._truth.value[self._index]) * self._weights
        # A last rounding may not move either. Its worst case counts for few elements, and its usual size for many.
        last = size * self._truth.fmt.eps / 2 * min(0.5 + 2 / math.sqrt(max(self.size, 1)), 1)
        drift = 0.0 if self._truth.drift is None else self._truth.drift[self._index] * self._weights
        parts = [_root_mean_square(np.maximum(self._always, last) + drift)]
        if self._fixed:
            parts.append(FIXED_SHARE * float(np.mean(self._fixed)) + FIXED_DEVIATIONS * float(np.std(self._fixed)))
        if self.count > 1:
            parts[0] = max(parts[0], _root_mean_square(np.mean(self._last_roundings, axis=0)))
            parts.append(OF_THE_RANDOM * self.random)
        return math.hypot(*parts)

    def _chance(self, probability: float, count: int) -> float:
        """How large the mean of so many random errors gets."""
        _, variance, independent = self._moments
        return math.sqrt(fdtri(independent, independent * (count - 1), 1 - probability) * variance / count)

    @property
    def is_slight(self) -> bool:
        """Even if all of it repeated, it would be within the limit."""
        return _root_mean_square(self._own) <= self.limit

    @property
    def _shows_where_it_began(self) -> bool:
        """If not, the kernel has not followed the inputs, as when it has copies of some."""
        return bool(np.vdot(self._own, self._moments[0]).real / max(self.size, 1) >= self.repeatable**2 / 2)

    @property
    def is_suspect(self) -> bool:
        is_large = _root_mean_square(self._moments[0]) > math.hypot(self.limit, self._chance(SUSPECT, self.count))
        return is_large and self._shows_where_it_began

    @property
    def excess(self) -> float:
        """Over 1, neither the limit nor chance explains what repeats."""
        bound = self.limit + self._chance(CERTAIN, self.count)
        return _root_mean_square(self._moments[0]) / bound if bound and self._shows_where_it_began else 0.0

    def in_norm(self, deviations: float) -> float:
        """As a relative error of every element."""
        signal = _root_mean_square(self._truth.value[self._index] * self._weights)
        return deviations / signal if signal else math.inf

    def resolution(self, most_calls: int) -> float:
        """The relative error that would fail if every element had it, whatever the kernel's own."""
        chance = self._chance(SUSPECT, self.count), self._chance(CERTAIN, most_calls)
        return self.in_norm(self.limit + _root_mean_square(self._moments[0]) + 2 * max(chance))
