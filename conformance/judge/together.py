"""The spread and bias tests, which judge many points together.

Each point's error is divided by its noise: the standard deviation that a sound kernel's error may have there.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec import structs

from conformance.files import Record
from conformance.formats import Array
from conformance.judge.limits import (
    CLIP,
    EXPLAINED_FROM,
    FEWEST_FOR_BIAS,
    FEWEST_FOR_SPREAD,
    NOISE_GROWTH,
    SHARED,
    bias_limit,
)
from conformance.judge.scored import Point, Scored

_FEWEST = {"spread": FEWEST_FOR_SPREAD, "bias": FEWEST_FOR_BIAS}


@dataclass(frozen=True)
class Breach:
    """A failed test. The error is the points' typical one, in raw ULP."""

    kind: str
    count: int
    error: float
    excess: float  # the statistic over its limit
    message: str


class Moments(Record, array_like=True):
    """Sums over the points of one region that pass one by one."""

    failing: int
    count: int
    lean: float  # in noises, as are the next three
    squares: float
    size: float
    rounding: float
    relative_lean: float
    relative_squares: float
    squares_in_ulp: float
    furthest: float
    witness: Point  # the one that strays furthest

    def __add__(self, other: "Moments") -> "Moments":
        sums = (a + b for a, b in zip(structs.astuple(self)[:-2], structs.astuple(other), strict=False))
        worse = self if self.furthest >= other.furthest else other
        return Moments(*sums, worse.furthest, worse.witness)  # type: ignore[call-arg]

    @property
    def resolution(self) -> float:
        """The least relative error that, added to every point in either direction, fails the bias test."""
        if not (self._applies("bias") and self.size):
            return math.inf
        return (bias_limit(self.count, SHARED) * self.count + abs(self.lean) + self.rounding) / self.size

    def _applies(self, kind: str) -> bool:
        return self.count >= _FEWEST[kind] and self.failing < EXPLAINED_FROM[kind] * (self.failing + self.count)

    def breaches(self) -> Iterator[Breach]:
        if not (count := self.count):
            return
        mean, typical = self.lean / count, math.sqrt(self.squares_in_ulp / count)
        biased = abs(mean) > bias_limit(count, SHARED) and self._applies("bias")
        if biased:
            direction = "large" if mean > 0 else "small"
            message = f"{count:,} results are too {direction} by {_percent(self.relative_lean / count)} on average"
            yield Breach("bias", count, typical, abs(mean) / bias_limit(count, SHARED), message)
        spread = math.sqrt(max(self.squares / count - mean**2 * biased, 0.0))
        if spread > 1 and self._applies("spread"):
            size = _percent(math.sqrt(self.relative_squares / count))
            message = f"{count:,} results stray by {size} (root mean square), further than rounding explains"
            yield Breach("spread", count, typical, spread, message)


def _percent(share: float) -> str:
    return f"{100 * abs(share):.2g}%"


def moments_by_group(scored: Scored, trial: int, usable: Array, groups: Array) -> Iterator[tuple[int, Moments]]:
    """`groups` numbers each point's region. Only `usable` points that have a noise take part."""
    scores = scored.scores
    index = np.flatnonzero(usable & (scores.noise > 0) & (scores.size > 0) & scores.judged)
    if not index.size:
        return
    is_present = np.bincount(codes := groups[index]) > 0
    names, group = np.flatnonzero(is_present), (is_present.cumsum() - 1)[codes]
    failing, noise, size = scores.failing[index], scores.noise[index], scores.size[index]
    passing = ~failing
    lean, error = (np.where(passing, column[index], 0.0) for column in (scores.lean, scores.error))
    stray, signal = error / noise, size / noise / (NOISE_GROWTH if scored.is_estimated else 1)
    if not scored.gives_resolution:
        signal = np.zeros_like(signal)
    columns = (
        failing, passing, np.clip(lean / noise, -CLIP, CLIP), np.fmin(stray, CLIP) ** 2, passing * signal,
        passing * 0.5 / noise, lean / size, (error / size) ** 2, np.fmin(error, 1e100) ** 2,
    )  # fmt: skip
    sums: list[list[Any]]
    if len(names) == 1:  # as for every whole array, and several times as quick
        sums, furthest, worst = [[float(c.sum()) for c in columns]], stray.max(keepdims=True), index[[stray.argmax()]]
    else:
        sums = np.array([np.bincount(group, column) for column in columns]).T.tolist()
        furthest = np.zeros(len(names))
        np.maximum.at(furthest, group, stray)
        candidates = np.flatnonzero(stray == furthest[group])
        worst = index[candidates[np.unique(group[candidates], return_index=True)[1]]]
    for name, (failed, count, *rest), most, at in zip(names.tolist(), sums, furthest, worst.tolist(), strict=True):
        yield name, Moments(int(failed), int(count), *rest, float(most), scored.point(trial, at))  # type: ignore[call-arg]
