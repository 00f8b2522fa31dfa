"""The truth about one output, and how far the noise runs strayed from it. All arrays are flat."""

from dataclasses import dataclass, field

import numpy as np

from conformance.formats import Array, Format
from conformance.oracle.rounding.noise import AMPLIFIED
from conformance.oracle.rounding.ties import Ties
from conformance.program.arrays.evaluation import in_parallel
from conformance.program.arrays.schedule import BLOCK

WORST_FACTOR = 3
# With fewer runs than this, the deviations are too rough to scale a run's mean error by.
_RUNS_BEFORE_MEANS = 8


def chunks(size: int) -> list[slice]:
    return [slice(start, start + BLOCK) for start in range(0, size, BLOCK)]


def least_error(fmt: Format) -> float:
    """No smaller error counts. Wide formats flush subnormals, also on the way; and float64 has to hold the square."""
    return fmt.least if fmt.emin > -100 else max(fmt.tiny * 2**16, 1e-150)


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
    means: list[float] = field(default_factory=list)  # of each run's signed errors, in deviations
    # What real rounding shows where many values are equal, and so round alike.
    common_bias: float = 0.0
    common_spread: float = 0.0

    def __post_init__(self) -> None:
        self._farthest, self._squares = np.zeros(self.value.shape), np.zeros(self.value.shape)

    def margins(self, part: slice | Array, size: Array, raised: float = 0.0) -> tuple[Array, Array]:
        """The limit of each element's error, and its standard deviation. `size` is the truth's magnitude."""
        floor = size * (self.fmt.eps / 2) + (least_error(self.fmt) + raised)
        if self.doubt is not None:
            floor = floor + self.doubt[part]
        variance = self._squares[part] * (1 / (AMPLIFIED**2 * max(self.runs, 1))) + floor * floor
        return WORST_FACTOR * (self._farthest[part] + floor), np.sqrt(variance)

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
            self._squares[part] += distance * distance
            if self.runs <= _RUNS_BEFORE_MEANS:
                return 0.0, 0
            signed = (error * np.sign(truth).conj()).real / self.margins(part, np.abs(truth))[1]
            counted = np.isfinite(signed) & (truth != 0)
            return float(signed.sum(where=counted)), int(np.count_nonzero(counted))

        sums = in_parallel(add_part, chunks(self.value.size))
        if count := sum(count for _, count in sums):
            self.means.append(sum(total for total, _ in sums) / count / AMPLIFIED)
