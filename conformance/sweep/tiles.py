"""The errors of a cache-sized tile of a smooth piece, and their counts: by `loops` if compiled, and else by NumPy."""

from functools import cache

import numpy as np

from conformance.formats import Array, Format
from conformance.sweep import loops
from conformance.sweep.loops import CLEAR_OF_A_POWER, EXPONENT
from conformance.sweep.machine_code import MachineCode
from conformance.sweep.pieces import MAX_DOUBT, ROW, Smooth, unit_at

TILE = 2**18
# NumPy makes many passes, so it takes a tile in parts that stay in the processor's cache.
_PART = 2**16


class Tiles:
    """Holds the memory that a chunk's tiles reuse."""

    def __init__(self, code: MachineCode | None) -> None:
        self.code = code
        self.mask, self._beyond = np.empty((2, TILE), bool)
        self._right, self._gap, self._unit = np.empty((3, _PART))
        self._errors: list[Array] = []
        self._single, self._aside = np.empty(TILE, np.float32), np.empty(TILE, np.int64)

    def as_float32(self, got: Array) -> Array:
        """Results in a float format of 32 bits or fewer, until the next call."""
        if got.dtype == np.float32:
            return got
        single = self._single[: len(got)]
        if self.code and got.itemsize == 2:
            self.code[loops.look_up](_every_value(got.dtype), got.view(np.uint16), len(single), single)
        else:
            np.copyto(single, got, casting="unsafe")
        return single

    def errors(self, piece: Smooth, start: int, results: list[Array], fmt: Format) -> list[Array]:
        """For each backend's results from the point `start` on, the errors in ULP, as float32.

        An error is infinite where the result is not finite, where the piece's radius is too wide for the ULP there,
        and where it matters on which side of a power of two the right value lies.
        """
        count = len(results[0])
        self._errors += [np.empty(TILE, np.float32) for _ in results[len(self._errors) :]]
        errors = [error[:count] for error in self._errors[: len(results)]]
        if self.code:
            rows = piece.rows_of(start, start + count)
            divisors = piece.rows if piece.divisors is None else piece.divisors
            shape = len(piece.columns), piece.divisors is not None, start % ROW, count
            for got, error in zip(results, errors, strict=True):
                self.code[loops.smooth_errors](
                    piece.rows[rows], divisors[rows], piece.columns, *shape, self.as_float32(got),
                    piece.radius, fmt.tiny, fmt.eps, self._right, error,
                )  # fmt: skip
            return errors
        for aligned in range(start - start % _PART, start + count, _PART):
            first, last = max(aligned, start), min(aligned + _PART, start + count)
            right, part = self.right_values(piece, first, last), slice(first - start, last - start)
            units = self._units(piece, right, fmt)
            for got, error in zip(results, errors, strict=True):
                self._measure(got[part], right, *units, error[part])
        return errors

    def right_values(self, piece: Smooth, start: int, stop: int) -> Array:
        rows = piece.rows_of(start, stop)
        right = self._sum_of_terms(piece.rows[rows], piece.columns, self._right)
        if piece.divisors is not None:
            np.divide(right, self._sum_of_terms(piece.divisors[rows], piece.columns, self._unit), out=right)
        return right[start % ROW :][: stop - start]

    def _sum_of_terms(self, rows: Array, columns: Array, buffer: Array) -> Array:
        """`rows @ columns`, but in a known order, the smallest term first."""
        total, product = (each[: len(rows) * ROW].reshape(-1, ROW) for each in (buffer, self._gap))
        np.einsum("i,j->ij", rows[:, -1], columns[-1], out=total)
        for term in reversed(range(len(columns) - 1)):
            # A polynomial's first column is all ones.
            if not term and (columns[0] == 1).all():
                np.add(total, rows[:, :1], out=total)
            else:
                np.add(total, np.einsum("i,j->ij", rows[:, term], columns[term], out=product), out=total)
        return total.ravel()

    def _units(self, piece: Smooth, right: Array, fmt: Format) -> tuple[Array | float, Array, Array]:
        """The ULP of the right values, the points where it is too small, and those where it may be half that."""
        least, greatest, none = piece.least, piece.greatest, np.zeros(0, int)
        if least and unit_at(least, fmt) != unit_at(greatest, fmt):
            least, greatest = sorted((abs(float(right.min())), abs(float(right.max()))))
            least, greatest = least - piece.radius, greatest + piece.radius
        if least > 0 and unit_at(least, fmt) == unit_at(greatest, fmt):
            return unit_at(least, fmt), none, none
        above, below = self._unit[: len(right)], self._gap[: len(right)]
        np.abs(right, out=above)
        reach = piece.radius if piece.divisors is None else piece.radius * np.square(1 + above)
        np.subtract(above, reach, out=below)
        np.add(above, reach, out=above)
        for sizes in (above, below):
            np.bitwise_and(sizes.view(np.uint64), EXPONENT, out=sizes.view(np.uint64))
            # With no `least`, a subnormal is far too small for the radius in any case.
            if 0 < least < fmt.tiny:
                np.maximum(sizes, fmt.tiny, out=sizes)
        on_a_power = np.flatnonzero(above != below)
        units = np.multiply(above, fmt.eps, out=above)
        return units, none if least > 0 else np.flatnonzero(~(units >= reach / MAX_DOUBT)), on_a_power

    def _measure(
        self, got: Array, right: Array, units: Array | float, blind: Array, on_a_power: Array, error: Array
    ) -> None:
        gap = self._gap[: len(got)]
        np.copyto(gap, got, casting="unsafe")
        np.subtract(gap, right, out=gap)
        if isinstance(units, float):
            np.multiply(gap, 1 / units, out=gap)
        else:
            np.divide(gap, units, out=gap)
        np.copyto(error, gap, casting="same_kind")
        np.abs(error, out=error)
        if np.isnan(error.max()):
            error[np.isnan(error)] = np.inf
        if blind.size or on_a_power.size:
            error[blind] = error[on_a_power[error[on_a_power] >= CLEAR_OF_A_POWER]] = np.inf

    def count_errors(self, error: Array, bands: Array) -> tuple[list[int], Array]:
        """How many errors are above each band, and the points within any. Their errors become -1.

        `bands` has a row of float32 with both ends of each, the highest first.
        """
        if self.code:
            above = np.zeros(len(bands), np.int64)
            found = self.code[loops.count_errors](
                error.view(np.int32), len(error), bands.view(np.int32), len(bands), above, self._aside
            )
            return above.tolist(), np.sort(self._aside[:found])
        counts, aside, worst = [0] * len(bands), [np.zeros(0, np.int64)], error.max()
        for at, (low, high) in enumerate(bands.tolist()):
            if worst < low:
                continue
            reached = np.greater_equal(error, low, out=self.mask[: len(error)])
            beyond = np.greater(error, high, out=self._beyond[: len(error)])
            counts[at] = int(np.count_nonzero(beyond))
            if np.count_nonzero(reached) > counts[at]:
                aside.append(np.flatnonzero(np.not_equal(reached, beyond, out=reached)))
                error[aside[-1]] = -1
                worst = error.max() if high == np.inf else worst
        return counts, np.sort(np.concatenate(aside))

    def falls(self, got: Array, direction: int, allowed: float) -> Array:
        """Where the step to the next result goes against the direction by more than `allowed`."""
        # A float32 difference may be rounded.
        limit = np.float32(allowed * (1 - 2.0**-20))
        if got.dtype != np.float32:
            got = got.astype(np.float64)
        elif self.code and not self.code[loops.count_falls](got, len(got), direction, float(limit)):
            return np.zeros(0, int)
        return np.flatnonzero((got[:-1] - got[1:] if direction > 0 else got[1:] - got[:-1]) > limit)


@cache
def _every_value(dtype: np.dtype[np.generic]) -> Array:
    return np.arange(2**16, dtype=np.uint16).view(dtype).astype(np.float32)
