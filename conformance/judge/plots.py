"""Boils a case's scores down to what the report draws."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from conformance.formats import Array, Format
from conformance.judge.regions import Axis
from conformance.judge.scores import KIND, Scores, over_budget
from conformance.results import ERROR_CAP, Curve, Plane

# Binade exponents: dense among ordinary magnitudes, sparse towards the ends of float64.
_CURVE_EDGES = (
    *(-1022, -512, -256, -126, -96, -64, -48, -32, -24, -16, -12, -8, -6, -4),
    *range(-3, 11),
    *(12, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1000),
)
_PLANE_EDGES = (-512, -64, -24, -10, -3, 0, 3, 10, 24, 64, 512)


class Mark(NamedTuple):
    """A point of a curve."""

    height: float  # what it is chosen by
    x: float
    error: float
    budget: float


def plot(scores: Scores, axes: Sequence[Axis], fmt: Format) -> Curve | Plane | None:
    if not fmt.inexact or len(axes) > 2:
        return None
    drawn = scores.judged & (scores.kind != KIND["flush"]) & np.all([np.isfinite(a.values) for a in axes], axis=0)
    excess, index = scores.excess, np.flatnonzero(drawn)
    if len(axes) == 1:
        return curve(axes[0].name, axes[0].values[index], scores.error[index], scores.budget[index], fmt)
    edges = _edges(_PLANE_EDGES, fmt)
    column, row = (np.searchsorted(edges, axis.values[index], side="right") for axis in axes)
    over = (scores.failing & (excess > 1))[index]
    level = np.where(over, np.clip(np.ceil(np.log10(np.fmax(excess[index], 1))), 1, 9), 0).astype(int)
    grid = np.full((len(edges) + 1,) * 2, -1)
    np.maximum.at(grid, (row, column), level)
    rows = ["".join(".0123456789"[cell + 1] for cell in line) for line in grid.tolist()]
    return Plane((axes[0].name, axes[1].name), [float(f"{edge:.3g}") for edge in edges], rows)


def curve(name: str, x: Array, error: Array, budget: Array, fmt: Format) -> Curve:
    """Of the point in each band of finite inputs that is furthest over its budget."""
    index = np.flatnonzero(x != 0)
    bands = np.searchsorted(_edges(_CURVE_EDGES, fmt), x[index], side="right")
    order = np.lexsort((-over_budget(error, budget)[index], bands))
    worst = index[order[np.flatnonzero(np.diff(bands[order], prepend=-1))]]
    columns = (x, error, np.fmin(budget, ERROR_CAP))
    return Curve(name, *([float(f"{min(max(v, -1.7e308), 1.7e308):.3g}") for v in c[worst]] for c in columns))


def _edges(exponents: Sequence[int], fmt: Format) -> Array:
    sizes = np.ldexp(1.0, [e for e in exponents if fmt.emin <= e <= fmt.emax])
    return np.concatenate([-sizes[::-1], [0.0], sizes])
