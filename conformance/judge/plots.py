"""Boils a case's scores down to what the report draws."""

from collections.abc import Sequence

import numpy as np

from conformance.formats import Array, Format
from conformance.judge.regions import Axis
from conformance.judge.scores import CORRECTLY_ROUNDED, KIND, Scores
from conformance.results import ERROR_CAP, Curve, Plane

# Binade exponents: dense among ordinary magnitudes, sparse towards the ends of float64.
_CURVE_EDGES = (
    *(-1022, -512, -256, -126, -96, -64, -48, -32, -24, -16, -12, -8, -6, -4),
    *range(-3, 11),
    *(12, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1000),
)
_PLANE_EDGES = (-512, -64, -24, -10, -3, 0, 3, 10, 24, 64, 512)


def plot(scores: Scores, axes: Sequence[Axis], fmt: Format) -> Curve | Plane | None:
    if not fmt.inexact or len(axes) > 2:
        return None
    drawn = scores.judged & (scores.kind != KIND["flush"]) & np.all([np.isfinite(a.values) for a in axes], axis=0)
    with np.errstate(all="ignore"):
        excess = np.fmin(scores.error / np.fmax(scores.budget, CORRECTLY_ROUNDED), ERROR_CAP)
    index = np.flatnonzero(drawn)
    if len(axes) == 1:
        x = axes[0].values
        index = index[x[index] != 0]
        worst = _worst_in_each(np.searchsorted(_edges(_CURVE_EDGES, fmt), x[index], side="right"), excess, index)
        columns = (x, scores.error, np.fmin(scores.budget, ERROR_CAP))
        return Curve(
            axes[0].name, *([float(f"{min(max(v, -1.7e308), 1.7e308):.3g}") for v in c[worst]] for c in columns)
        )
    edges = _edges(_PLANE_EDGES, fmt)
    column, row = (np.searchsorted(edges, axis.values[index], side="right") for axis in axes)
    over = (scores.failing & (excess > 1))[index]
    level = np.where(over, np.clip(np.ceil(np.log10(np.fmax(excess[index], 1))), 1, 9), 0).astype(int)
    grid = np.full((len(edges) + 1,) * 2, -1)
    np.maximum.at(grid, (row, column), level)
    rows = ["".join(".0123456789"[cell + 1] for cell in line) for line in grid.tolist()]
    return Plane((axes[0].name, axes[1].name), [float(f"{edge:.3g}") for edge in edges], rows)


def _edges(exponents: Sequence[int], fmt: Format) -> Array:
    sizes = np.ldexp(1.0, [e for e in exponents if fmt.emin <= e <= fmt.emax])
    return np.concatenate([-sizes[::-1], [0.0], sizes])


def _worst_in_each(bins: Array, excess: Array, index: Array) -> Array:
    order = np.lexsort((-excess[index], bins))
    return np.asarray(index[order[np.flatnonzero(np.diff(bins[order], prepend=-1))]])
