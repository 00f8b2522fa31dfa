"""The fixed grid that findings and baselines are located on.

An argument's axis has 15 cells: -inf, six negative bands, six positive ones, +inf and NaN. A cell of the grid is
written `x:9 y:3`, and a region is text such as `1 <= x < 1024, |y| < 1 or x is nan`. Inputs that are whole arrays
have a label for a cell, and their region lists labels.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Literal

import numpy as np

from conformance.errors import UsageError
from conformance.formats import Array

EDGES = (2.0**-64, 2.0**-10, 1.0, 1024.0, 2.0**64, np.inf)
EDGE_NAMES = ("0", "2^-64", "2^-10", "1", "1024", "2^64", "inf")
BANDS = len(EDGE_NAMES)  # per sign, infinity included
NAN = 2 * BANDS
EVERYTHING = frozenset(range(NAN + 1))
ANYWHERE = "any"
# On a coarse axis these runs of bands are one cell each, named by its first band.
COARSE_RUNS = ((0, 1), (2, 3), (4, 5), (6,))


@dataclass(frozen=True)
class Axis:
    name: str
    values: Array  # float64
    coarse: bool = False
    of: Literal["float", "integer", "complex"] = "float"  # what the argument is

    def cells(self, index: Array | slice) -> Array:
        values = self.values[index]
        band = np.searchsorted(EDGES, np.abs(values), side="right")
        if self.coarse:
            band = band - band % 2
        return np.where(np.isnan(values), NAN, np.where(np.signbit(values), BANDS - 1 - band, BANDS + band))


def extent(cell: int, *, coarse: bool) -> frozenset[int]:
    """The fine cells that one cell of an axis covers."""
    if not coarse or cell == NAN:
        return frozenset([cell])
    negative = cell < BANDS
    return _signed(COARSE_RUNS[(BANDS - 1 - cell if negative else cell - BANDS) // 2], negative)


class Grid:
    """Numbers the cells of points that lie on these axes, or all in the cell of one label."""

    def __init__(self, where: Sequence[Axis] | str) -> None:
        self._label, self.axes = (where, ()) if isinstance(where, str) else ("", tuple(where))
        self.names = tuple(axis.name for axis in self.axes)
        self._shape = (NAN + 1,) * len(self.axes)

    def codes(self, index: Array | slice, count: int = 0) -> Array:
        """`count` is the length of a slice, which a label cannot tell."""
        if not self.axes:
            return np.zeros(count if isinstance(index, slice) else len(index), np.int64)
        return np.asarray(np.ravel_multi_index([axis.cells(index) for axis in self.axes], self._shape))

    def code(self, place: tuple[int, ...] | str) -> int:
        return 0 if isinstance(place, str) else int(np.ravel_multi_index(place, self._shape))

    def place(self, code: int) -> tuple[int, ...] | str:
        return _unravelled(int(code), self._shape) if self.axes else self._label


@cache
def _unravelled(code: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(code, shape)))


def complex_axes(name: str, values: Array) -> list[Axis]:
    parts = {"re": values.real, "im": values.imag}
    return [Axis(f"{name}.{suffix}", part, coarse=True, of="complex") for suffix, part in parts.items()]


def _signed(bands: Iterable[int], negative: bool) -> frozenset[int]:
    return frozenset(BANDS - 1 - band if negative else BANDS + band for band in bands)


@cache
def _phrases() -> dict[frozenset[int], str]:
    """Every set of cells that one phrase can name, with `{}` for the argument."""
    phrases = {frozenset([NAN]): "{} is nan"}
    for first in range(NAN):
        for last in range(first, NAN):
            phrases[frozenset(range(first, last + 1))] = _interval(first, last, "{}")
    for first in range(1, BANDS):
        for last in range(first, BANDS):
            bands = range(first, last + 1)
            phrases[_signed(bands, True) | _signed(bands, False)] = _interval(BANDS + first, BANDS + last, "|{}|")
    for last in range(BANDS - 1):
        bands = range(last + 1)
        phrases[_signed(bands, True) | _signed(bands, False)] = f"|{{}}| < {EDGE_NAMES[last + 1]}"
    return phrases


def _interval(first: int, last: int, name: str) -> str:
    if first == last and first in (0, NAN - 1):
        return f"{name} = -inf" if first == 0 else f"{name} = inf"
    if first < BANDS:
        lower = "-inf <=" if first == 0 else f"-{EDGE_NAMES[BANDS - first]} <"
    else:
        lower = f"{EDGE_NAMES[first - BANDS]} <="
    if last < BANDS:
        upper = f"<= -{EDGE_NAMES[BANDS - 1 - last]}"
    else:
        upper = "<= inf" if last == NAN - 1 else f"< {EDGE_NAMES[last - BANDS + 1]}"
    return f"{lower} {name} {upper}"


def cell_name(names: Sequence[str], cell: Sequence[int] | str) -> str:
    """A label is its own name."""
    return (
        cell if isinstance(cell, str) else " ".join(f"{name}:{index}" for name, index in zip(names, cell, strict=True))
    )


def describe(names: Sequence[str], cells: Iterable[tuple[int, ...]]) -> str:
    """Exactly these fine cells, as a few boxes."""
    inside = set(cells)
    left, boxes = set(inside), []
    choices = sorted([*_phrases(), EVERYTHING], key=lambda choice: (-len(choice), sorted(choice)))
    while left:
        box = [frozenset([index]) for index in min(left)]
        for axis in reversed(range(len(names))):
            others = list(product(*box[:axis], [0], *box[axis + 1 :]))
            free = {i for i in EVERYTHING if all((*c[:axis], i, *c[axis + 1 :]) in inside for c in others)}
            box[axis] = next(choice for choice in choices if box[axis] <= choice <= free)
        left -= set(product(*box))
        boxes.append([_phrases()[s].format(n) for n, s in zip(names, box, strict=True) if s != EVERYTHING])
    return " or ".join(", ".join(box) or ANYWHERE for box in boxes)


_CELL = re.compile(r"[\w.]+:\d\d?( [\w.]+:\d\d?)*")
_LIKE_A_BOX = re.compile(r"[<>]| = |is nan")
_ARGUMENT = re.compile(r"(?<![\w^.])(?!inf\b|is\b|nan\b)[^\W\d][\w.]*")


def is_of_the_grid(cell: str) -> bool:
    """Any other cell is a label."""
    return bool(_CELL.fullmatch(cell))


def least_in(cell: str) -> float:
    """Each point in this cell of the grid has an argument at least this large. NaN counts as infinite."""
    band = max(at - BANDS if at >= BANDS else BANDS - 1 - at for at in _read_cell(cell).values())
    return (0.0, *EDGES)[min(band, len(EDGES))]


def region_of(cells: Iterable[str]) -> str:
    """The region of exactly these cells, which are all labels or all of the same axes."""
    cells = list(cells)
    if not _CELL.fullmatch(cells[0]):
        return " or ".join(cells)
    places = list(map(_read_cell, cells))
    extents = ([extent(at, coarse="." in name or len(place) > 2) for name, at in place.items()] for place in places)
    return describe(list(places[0]), (fine for box in extents for fine in product(*box)))


def _read_cell(cell: str) -> dict[str, int]:
    return {name: int(index) for name, index in (pair.split(":") for pair in cell.split())}


class Region:
    """A region's text, read back. A part that is no box of the grid is a label, as `x.shape[0] = 33` is."""

    def __init__(self, text: str) -> None:
        parts = text.split(" or ")
        self.anywhere = ANYWHERE in parts
        boxes = {part: _box_or_none(part) for part in parts}
        self.labels = {part for part, box in boxes.items() if box is None}
        self.boxes = [box for box in boxes.values() if box is not None]

    def overlaps(self, other: "Region") -> bool:
        return (
            self.anywhere
            or other.anywhere
            or bool(self.labels & other.labels)
            or any(
                all(cells & theirs.get(name, EVERYTHING) for name, cells in ours.items())
                for ours, theirs in product(self.boxes, other.boxes)
            )
        )

    def __contains__(self, cell: str) -> bool:
        if self.anywhere or cell in self.labels:
            return True
        if not self.boxes:
            return " or " in cell and set(cell.split(" or ")) <= self.labels
        if _CELL.fullmatch(cell):
            place = _read_cell(cell)
            return any(all(place.get(name) in cells for name, cells in box.items()) for box in self.boxes)
        inner = Region(cell)
        return inner.labels <= self.labels and all(
            any(all(box.get(name, EVERYTHING) <= cells for name, cells in big.items()) for big in self.boxes)
            for box in inner.boxes
        )


def require_boxes(region: str) -> None:
    """Refuses a part that looks like a box of the grid and is none. No label of the catalogue's looks so."""
    for part in region.split(" or "):
        if _LIKE_A_BOX.search(part):
            _read_box(part)


def _box_or_none(part: str) -> dict[str, frozenset[int]] | None:
    try:
        return _read_box(part) if _LIKE_A_BOX.search(part) else None
    except UsageError:
        return None


def _read_box(part: str) -> dict[str, frozenset[int]]:
    return dict(map(_read_phrase, part.split(", ")))


@cache
def _read_phrase(phrase: str) -> tuple[str, frozenset[int]]:
    if argument := _ARGUMENT.search(phrase):
        for cells, template in _phrases().items():
            if template.format(argument[0]) == phrase:
                return argument[0], cells
    raise UsageError(f"{phrase!r} is not a region of the grid, whose edges are {', '.join(EDGE_NAMES)}")
