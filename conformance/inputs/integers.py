"""Other values for an example's integers, which stay valid for what the reference does with them."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from conformance.formats import Array
from conformance.inputs.domains import BITS_OF_EVIDENCE
from conformance.inputs.draws import Draws


@dataclass(frozen=True)
class IntegerUse:
    """What the reference's graph does with an array."""

    bound: int = 0  # the length of the axis that it indexes
    overwrites: bool = False  # at those places, so equal indices would race
    is_length: bool = False  # it is compared with positions, or goes to Python
    singled_out: frozenset[int] = frozenset()  # the constants that it is compared with, such as an ignored label


def shuffled(count: int, draws: Draws) -> Array:
    return np.argsort(draws.unit(count))


def _is_sorted(x: Array) -> bool:
    return x.ndim > 0 and x.shape[-1] > 2 and bool((np.diff(x) >= 0).all())


def _is_distinct(rows: Array) -> bool:
    ordered = np.sort(rows)
    return bool(((np.diff(ordered) != 0) | (ordered[:, 1:] < 0)).all())


class Integers:
    """`lengths` are those of the arguments' axes. Negative values stand for nothing, and keep their places."""

    def __init__(self, values: Array, use: IntegerUse, lengths: Collection[int]) -> None:
        self._dtype, self._use, self._x = values.dtype, use, (x := values.astype(np.int64))
        self._top = int(x.max(initial=0))
        self._limit = use.bound or self._top + 1
        is_list = x.ndim == 1 and x.size > 1 and not use.bound and x.min() >= 0
        # Offsets run from 0 to an axis's length, and counts add up to it.
        self.are_offsets = is_list and x[0] == 0 and bool((np.diff(x) >= 0).all()) and self._top in lengths
        self._are_counts = is_list and not self.are_offsets and int(x.sum()) in lengths and self._top not in lengths
        self._total = int(x.sum()) if self._are_counts else self._top
        self._is_tied = not use.bound and self._total in lengths
        self._exceeds_every_axis = not use.bound and self._top > max(lengths, default=0)
        self._is_data = not (use.bound or use.is_length) and (values.itemsize < 4 or x.min(initial=0) < -1)

    def _rows(self, x: Array) -> Array | None:
        """Those in which the example has no value twice."""
        for is_whole in (True, False) if self._x.ndim > 1 else (True,):
            old, new = (each.reshape(-1, each.size if is_whole else each.shape[-1]) for each in (self._x, x))
            if _is_distinct(old):
                return new
        return None

    @property
    def _is_distinct_on_purpose(self) -> bool:
        if (rows := self._rows(self._x)) is None:
            return False
        chance = sum(math.log2(max(1 - at / self._limit, 1e-9)) for at in range(min(rows.shape[1], 4096)))
        return self._use.overwrites or -chance * len(rows) >= BITS_OF_EVIDENCE

    def _like_the_example(self, x: Array, limit: int, draws: Draws) -> Array | None:
        """Distinct and sorted if it is. None if there are too few values for that."""
        if (rows := self._rows(x)) is not None and not _is_distinct(rows):
            if rows.shape[1] <= limit:
                # Sorted values that each gain their rank are distinct, and take no array as long as the limit.
                drawn = np.sort(draws.integers(0, limit - rows.shape[1], rows.size).reshape(rows.shape))
                drawn = (drawn + np.arange(rows.shape[1]))[:, shuffled(rows.shape[1], draws)]
                x = np.where(x < 0, x, drawn.reshape(x.shape))
            elif self._is_distinct_on_purpose:
                return None
        return (np.sort(x) if _is_sorted(self._x) else x).astype(self._dtype)

    def _parts_of(self, total: int, size: int, draws: Draws) -> Array | None:
        """Ragged offsets or counts. A part is empty only if one of the example's is."""
        least = int((self._x if self._are_counts else np.diff(self._x)).min() > 0)
        count = size if self._are_counts else size - 1
        if not 0 < count * max(least, 1e-9) <= total:
            return None
        cuts = np.sort(draws.integers(0, total - count * least, count - 1))
        counts = np.diff([0, *cuts, total - count * least]) + least
        return np.asarray(counts if self._are_counts else np.cumsum([0, *counts]), self._dtype)

    def others(self, ignored: Collection[object], draws: Draws) -> Iterator[tuple[str, Array | None, str]]:
        """Each with its label, and the property of the example that it lacks. `ignored` are values that are named."""
        x = self._x
        if self.are_offsets or self._are_counts:
            yield "ragged", self._parts_of(self._total, x.size, draws), ""
        elif self._use.bound:
            yield from self._other_indices(ignored, draws)
        elif self._use.is_length and x.min() > 0:
            ragged = draws.integers(1, max(self._top - 1, 1), x.size)
            ragged[1:2] = 1
            yield "ragged", np.asarray(np.sort(ragged) if _is_sorted(x) else ragged, self._dtype).reshape(x.shape), ""
            yield "of 1", np.ones_like(x, self._dtype), ""
        elif not _is_sorted(x):
            yield "shuffled", x.ravel()[shuffled(x.size, draws)].reshape(x.shape).astype(self._dtype), self._breaks_rows
        else:
            yield (
                "with other values",
                self._like_the_example(self._drawn(max(x.min(), 0), draws), self._limit, draws),
                "",
            )

    @property
    def _breaks_rows(self) -> str:
        is_by_row = self._is_distinct_on_purpose and not _is_distinct(self._x.reshape(1, -1))
        return "has no value twice in a row" if is_by_row else ""

    def _drawn(self, least: int, draws: Draws) -> Array:
        """With both ends."""
        drawn = draws.integers(least, self._limit - 1, self._x.size)
        drawn[shuffled(drawn.size, draws)[:2]] = [self._limit - 1, least][: drawn.size]
        return np.where(self._is_ignored, self._x, drawn.reshape(self._x.shape))

    @property
    def _is_ignored(self) -> Array:
        return (self._x < 0) | (self._x >= self._limit)

    def _other_indices(self, ignored: Collection[object], draws: Draws) -> Iterator[tuple[str, Array | None, str]]:
        drawn = self._drawn(0, draws)
        yield "over the whole range", self._like_the_example(drawn, self._limit, draws), ""
        if drawn.size > 1 and not self._use.overwrites:
            twice = drawn.ravel()[np.arange(drawn.size) // 2 * 2].reshape(drawn.shape)
            breaks = "has no value twice" if self._is_distinct_on_purpose else ""
            yield (
                "with each value twice",
                np.asarray(np.sort(twice) if _is_sorted(self._x) else twice, self._dtype),
                breaks,
            )
        for value in sorted(self._use.singled_out) if drawn.size > 1 and not _is_sorted(self._x) else ():
            if (
                not 0 <= value < self._limit
                and value not in self._x
                and np.can_cast(np.min_scalar_type(value), self._dtype)
            ):
                some = np.where(np.arange(drawn.size).reshape(drawn.shape) % 3 == 1, value, self._x).astype(self._dtype)
                yield f"with some {value}", some, "" if value in ignored else f"has no {value}"

    def resized(self, x: Array, lengths: Mapping[int, int], everywhere: Collection[int], draws: Draws) -> Array | None:
        """`x` has the new shape, and `lengths` the new ones by the old. Those in `everywhere` change on every axis."""
        x = x.astype(np.int64)
        if self.are_offsets or self._are_counts:
            total = lengths.get(self._total, self._total)
            is_same = total == self._total and x.shape == self._x.shape
            return x.astype(self._dtype) if is_same else self._parts_of(total, x.size, draws)
        if self._is_data:
            return x.astype(self._dtype)
        old, new = self._scale(lengths, everywhere)
        limit = max(self._limit * new // old, 1) if self._use.bound or not self._is_tied else new + 1
        if self._x.ndim and self._x.shape[-1] > 1 and (np.diff(self._x) == 1).all():  # positions
            return np.asarray(x[..., :1] * new // old + np.arange(x.shape[-1]), self._dtype)
        scaled = np.maximum(x * new // old, int(not self._use.bound and self._x.min(initial=1) > 0))
        if self._use.bound and new > old:  # the last index stays the last
            scaled = np.where(x == self._top, limit - 1, scaled)
        scaled = np.where((x < 0) | (x >= self._limit), x, scaled)
        if limit > np.iinfo(self._dtype).max:
            return None
        return self._like_the_example(scaled, limit, draws) if self._use.bound else scaled.astype(self._dtype)

    def _scale(self, lengths: Mapping[int, int], everywhere: Collection[int]) -> tuple[int, int]:
        """The old and the new length of the axis that its values refer to. In doubt they shrink, which is safe."""
        if bound := self._use.bound:
            new = lengths.get(bound, bound)
            return bound, new if new < bound or bound in everywhere else bound
        if self._is_tied:
            return self._top, lengths.get(self._top, self._top)
        shrunk = [(old, new) for old, new in lengths.items() if new < old]
        if self._exceeds_every_axis:  # as a length in a cache of pages does
            return math.prod(old for old, _ in shrunk), math.prod(new for _, new in shrunk)
        return min(((old, new) for old, new in shrunk if old > self._top), key=lambda x: x[1] / x[0], default=(1, 1))
