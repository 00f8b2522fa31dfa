"""Finds, from the formula, where a quantity crosses zero, overflows, underflows or stops being defined."""

from pathlib import Path

import numpy as np

from conformance.catalog.elementwise import Elementwise
from conformance.formats import Array, Format
from conformance.inputs.edges import both_signs
from conformance.oracle.cache import cached
from conformance.oracle.elementwise import Quantity
from conformance.oracle.settle import Effort
from conformance.results import Check

# Oscillating functions have more zeros than can be visited; those nearest to 1 in size are kept.
MAX_ZEROS = 12
MAX_THRESHOLDS = 16
CUTS = 5
_OTHER_ARGUMENT = (0.75, 2.5, -3.0, 100.0)


def landmarks(quantity: Quantity, *, cache: bool) -> list[Array]:
    """One array per argument. Each point is at a crossing along one argument, the others being ordinary."""
    return cached(["landmarks", repr(quantity), Path(__file__).read_text()], lambda: _search(quantity), enabled=cache)


def _grid(fmt: Format, *, fine: bool) -> Array:
    exponents = np.unique(np.linspace(fmt.emin - fmt.precision + 1, fmt.emax, 24 if fine else 8).astype(int))
    ordinary = np.arange(0.1, 12, 0.37) if fine else [0.3, 0.9, 1.3, 3.1, 20.3]
    sizes = np.concatenate([np.ldexp(1.0, exponents), ordinary, [30.3, 100.3, 1000.3, fmt.largest]])
    return np.unique(fmt.ordinal(both_signs(np.fmin(sizes, fmt.largest))))


def _search(quantity: Quantity) -> list[Array]:
    fmt, op = quantity.fmt, quantity.op
    arity = len(op.argument_names)
    grid = _grid(fmt, fine=arity == 1)
    lines = [
        (axis, other) for (axis,) in op.derivatives(Check.GRAD) for other in _OTHER_ARGUMENT[: 1 if arity == 1 else 4]
    ]
    axis, other = (np.repeat(column, len(grid)) for column in np.array(lines).T)
    ranks = np.tile(grid, len(lines))

    def points(ranks: Array) -> list[Array]:
        moving = fmt.from_ordinal(ranks)
        names = enumerate(op.argument_names)
        return [np.where(axis == i, moving, _allowed(op, name, other)).ravel() for i, name in names]

    classes = _classify(quantity, points(ranks))
    same_side = np.sign(ranks[:-1]) == np.sign(ranks[1:])
    crossings = np.flatnonzero((classes[:-1] != classes[1:]) & same_side)
    crossings = crossings[np.argsort(np.abs(np.abs(ranks[crossings]) - fmt.ordinal(1.0)), kind="stable")]
    is_zero = classes[crossings] == -classes[crossings + 1]
    crossings = np.concatenate([crossings[is_zero][:MAX_ZEROS], crossings[~is_zero][:MAX_THRESHOLDS]])
    axis, other = axis[crossings], other[crossings]
    # From the end with the higher class, so that a value that skips a class still finds where it overflows.
    swap = np.abs(classes[crossings + 1]) > np.abs(classes[crossings])
    near, far, start = ranks[crossings + swap], ranks[crossings + ~swap], classes[crossings + swap]
    each = np.arange(len(near))
    while np.any(np.abs(far - near) > 1):
        # The oracle's cost is mostly per call, so each call tries several cuts.
        stride = np.sign(far - near) * np.maximum(np.abs(far - near) // (CUTS + 1), 1)
        cuts = np.clip(near + np.outer(np.arange(1, CUTS + 1), stride), np.fmin(near, far), np.fmax(near, far))
        unchanged = _classify(quantity, points(cuts)).reshape(cuts.shape) == start
        kept, ends = np.cumprod(unchanged, axis=0).sum(axis=0), np.vstack([near, cuts, far])
        near, far = ends[kept, each], ends[kept + 1, each]
    return [*points(near), axis.astype(np.int64)]


def _allowed(op: Elementwise, name: str, values: Array) -> Array:
    """The nearest that an integer argument may take."""
    if name not in op.argument_dtypes:
        return values
    listed = np.array(op.choices.get(name) or range(101))
    return np.asarray(listed[np.abs(np.abs(values)[:, None] - listed).argmin(axis=1)])


def _classify(quantity: Quantity, arguments: list[Array]) -> Array:
    """0 where undefined; else the sign, times 1 for zero, 2 for subnormal, 3 for normal and 4 for overflow."""
    fmt, count = quantity.fmt, len(arguments[0])
    exact = quantity.reference([*arguments, np.ones(count)][: len(quantity.names)], Effort(max_precision=2560)).exact
    value = exact.rounded(fmt)
    size = 1 + np.searchsorted([fmt.least, fmt.tiny, np.inf], np.abs(value), side="right")
    return np.where(np.isnan(value), 0, np.where(value < 0, -size, size))
