"""How much of a cell fails. Beside the worst error, this keeps a rare, huge one from hiding a common, small one.

A cell's *tail* is its number of points, then how many fail, then how many are over 2, 4, 8... times their budget.
Its *shares* are the fractions of its points that fail, and that are over 16, 256 and 4,096 times their budget. In
both lists the last figure also holds for the levels after it.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from conformance.formats import Array
from conformance.judge.scores import round_up

DOUBLINGS_APART = 4
LEVELS = 4
# A gate compares a level with the one that is up to two doublings above it.
DOUBLINGS = DOUBLINGS_APART * (LEVELS - 1) + 2
# So few points come and go with any change of a kernel.
FEW = 8


def counts_over(excess: Array) -> Array:
    """For these failing points, a tail without its first figure."""
    return np.append(len(excess), (excess > 2.0 ** np.arange(1, DOUBLINGS + 1)[:, None]).sum(axis=1))


def trimmed(figures: Sequence[float]) -> list[float]:
    end = len(figures)
    while end > 1 and figures[end - 1] == figures[end - 2]:
        end -= 1
    return list(figures[:end])


def _at(figures: Sequence[float], level: int) -> float:
    return figures[min(level, len(figures) - 1)]


def shares_of(tails: Iterable[Sequence[int]]) -> tuple[float, ...]:
    """Those of the worst of these cells at each level. A cell with few failing points is left out of a level."""
    shares = np.zeros(LEVELS)
    for points, *counts in tails:
        levels = [_at(counts, level * DOUBLINGS_APART) for level in range(LEVELS)]
        shares = np.maximum(shares, [count / points if count > FEW / 2 else 0.0 for count in levels])
    return tuple(trimmed([round_up(share, 1) for share in shares]))


def commonness(tail: Sequence[int]) -> int:
    """Cells of one class can share a baseline's entry, and none hides much of another."""
    shares = shares_of([tail])
    return (shares[0] > 1 / 16) + (shares[0] >= 1 / 2) + (_at(shares, 2) >= 1 / 2)


def growth(tail: Sequence[int], recorded: Sequence[Sequence[float]], *, lenient: bool, thinning: int = 1) -> str | None:
    """In words, how far more of a cell fails than any of the recorded shares allows. None if it does not.

    A run that tried one point in `thinning` may have met every failing one.
    """
    points, *counts = tail
    for level in range(LEVELS):
        before = max(_at(shares, level) for shares in recorded)
        doublings = level * DOUBLINGS_APART + (2 if lenient else 1 if level else 0)
        count = _at(counts, doublings)
        if count > (2 * before * points * thinning + FEW) * (2 if lenient else 1):
            what = f"are over {2**doublings:,} times their budget" if doublings else "fail"
            earlier = f"at most {100 * before:.2g}% did" if before else "hardly any did"
            return f"{count / points:.0%} of a region's points {what}, where {earlier}"
    return None
