"""The truth about one output, and how far the noise runs strayed from it. All arrays are flat."""

import math
from dataclasses import dataclass, field

import numpy as np

from conformance.engine.ties import Ties
from conformance.formats import Array, Format
from conformance.judge.limits import AMPLIFIED, EACH_ELEMENT, STEADY, WORST_FACTOR, least_error
from conformance.program.arrays.evaluation import in_parallel
from conformance.program.arrays.schedule import BLOCK


def chunks(size: int) -> list[slice]:
    return [slice(start, start + BLOCK) for start in range(0, size, BLOCK)]


@dataclass
class Truth:
    fmt: Format
    shape: tuple[int, ...]
    value: Array
    runs: int = 0
    left_out: Array | None = None  # where the reference is at fault
    nan_is_meant: bool = False


@dataclass
class Choices(Truth):
    """For integers, booleans and floats of up to 8 bits: the range of values that the runs gave."""

    is_index: bool = False
    ties: Ties | None = None  # if its elements are indices as an ordering gave them

    def __post_init__(self) -> None:
        self.low, self.high = self.value.copy(), self.value.copy()
        self.is_open = np.zeros(self.value.shape, bool)  # an index among many that tie

    def add(self, noisy: Array, smooth: Array) -> None:
        if self.is_index:
            self.is_open |= (self.low != self.high) & (noisy != self.low) & (noisy != self.high)
        np.minimum(self.low, noisy, out=self.low)
        np.maximum(self.high, noisy, out=self.high)
        self.runs += 1


@dataclass
class Allowance(Truth):
    excess: Array | None = None  # the truth's digits beyond float64
    doubt: Array | None = None  # how far another right answer lies, where float64 loses a term that a wider run keeps
    drift: Array | None = None  # an error that may go one way in every element
    ceiling: Array | None = None  # a bound on the error, which may be below what the runs allow
    least_deviation: Array | None = None
    most_deviations: float = math.inf  # that a limit may be
    times: float = 1.0  # a factor on the whole allowance
    means: list[float] = field(default_factory=list)  # of each run's signed errors, in deviations
    # What real rounding shows where many values are equal, and so round alike.
    common_bias: float = 0.0
    common_spread: float = 0.0

    def __post_init__(self) -> None:
        # The squares of 64-bit errors may leave float64, so there `_squares` holds the root of their sum.
        self._is_rooted = self.fmt.precision == 53
        self._farthest, self._squares = np.zeros(self.value.shape), np.zeros(self.value.shape)
        peak = np.abs(self.value).max(initial=0, where=np.isfinite(self.value)) if self._is_rooted else 1
        self.unit = float(peak) if peak and not 1e-100 < peak < 1e100 else 1.0  # that sums of squares are taken in

    @property
    def state(self) -> list[Array]:
        return [self._farthest, self._squares, np.array(self.means)]

    def restore(self, runs: int, state: list[Array]) -> None:
        self.runs, self._farthest, self._squares, self.means = runs, state[0], state[1], state[2].tolist()

    @property
    def shared(self) -> float:
        """In deviations: the mean error of a noise run, which does not average out over the elements."""
        return float(np.sqrt(np.mean(np.square(self.means)))) if self.means else 0.0

    @property
    def limit(self) -> Array:
        return self.margins(slice(None), np.abs(self.value))[0]

    def margins(self, part: slice | Array, size: Array, raised: float = 0.0) -> tuple[Array, Array]:
        """The limit of each element's error, and its standard deviation. `size` is the truth's magnitude."""
        beside = raised if self.doubt is None else raised + self.doubt[part]
        floor = size * (self.fmt.eps / 2)
        floor += least_error(self.fmt) + beside
        limit, deviation = self._farthest[part] + floor, self._deviation(part, floor)
        limit *= WORST_FACTOR
        if self.ceiling is not None:
            limit = np.fmin(limit, self.ceiling[part] + WORST_FACTOR * beside)
        if self.most_deviations < math.inf:
            limit = np.minimum(limit, self.most_deviations * deviation)
        if self.times != 1:
            limit, deviation = limit * self.times, deviation * self.times
        if self.drift is not None:
            limit, deviation = np.maximum(limit, self.drift[part] + floor), deviation + self.drift[part]
        if self.least_deviation is not None:
            least = self.least_deviation[part]
            limit, deviation = np.maximum(limit, EACH_ELEMENT * least), np.maximum(deviation, least)
        return limit, deviation

    def _deviation(self, part: slice | Array, floor: Array) -> Array:
        amplified = AMPLIFIED**2 * max(self.runs, 1)
        if self._is_rooted:
            return np.asarray(np.hypot(self._squares[part] / amplified**0.5, floor))
        variance = floor * floor
        if self.runs:
            variance += self._squares[part] * (1 / amplified)
        return np.asarray(np.sqrt(variance, out=variance))

    def add(self, noisy: Array, smooth: Array) -> None:
        """`smooth` is the same run, with every decision made as in the exact one."""
        jumped = smooth is not noisy
        self.runs += 1

        def add_part(part: slice) -> tuple[float, int]:
            truth = self.value[part]
            error = noisy[part] - truth
            distance = np.abs(error)
            np.maximum(self._farthest[part], distance, out=self._farthest[part])
            if jumped:
                # A jump is no larger for the noise being amplified, and a kernel may make it every time.
                held = np.where(np.isfinite(smooth[part]), smooth[part] - truth, error)
                error = held + 2 * AMPLIFIED * (error - held)
                distance = np.abs(error)
            squares = self._squares[part]
            if self._is_rooted:
                np.hypot(squares, distance, out=squares)
            else:
                squares += np.square(distance, out=distance)
            if self.runs <= STEADY:
                return 0.0, 0
            floor = np.abs(truth) * (self.fmt.eps / 2) + least_error(self.fmt)
            signed = (error * np.sign(truth).conj()).real / self._deviation(part, floor)
            counted = np.isfinite(signed) & (truth != 0)
            return float(signed.sum(where=counted)), int(np.count_nonzero(counted))

        sums = in_parallel(add_part, chunks(self.value.size))
        if count := sum(count for _, count in sums):
            self.means.append(sum(total for total, _ in sums) / count / AMPLIFIED)
