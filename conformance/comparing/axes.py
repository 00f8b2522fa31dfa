"""The sizes of an example: which axes are tied, and the calls that have other sizes."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, islice
from typing import Protocol

from conformance.comparing.calls import Setting
from conformance.comparing.other_values import integers_of
from conformance.comparing.reference import TracedReference
from conformance.formats import Array
from conformance.inputs.draws import Draws
from conformance.inputs.harder import SHAPES, Option, Variant
from conformance.inputs.masks import is_any_mask, keep_rows_open
from conformance.inputs.resizing import redrawn, stretched

Axis = tuple[int, int]  # a leaf, and one of its axes
# Of the reference, in looking for the axes that can change apart from others of their length.
_MOST_PROBES = 40


@dataclass(frozen=True)
class Size:
    name: str
    value: int
    axes: frozenset[Axis] = frozenset()  # longer ones among them stay as many times as long, or one longer
    equals: str = ""  # the name of a size that the example gives the same value, and that the reference does not tie


def resized_variant(sizes: Mapping[Size, int], changed: Mapping[int, Array], settings: Mapping[str, Option]) -> Variant:
    label = ", ".join(f"{size.name} = {value}" for size, value in sizes.items())
    return Variant(
        label, True, changed, settings=settings, may_be_refused=True, has_usual_values=True, leave_out=SHAPES, since=4
    )


class Resizer(Protocol):
    @property
    def sizes(self) -> Sequence[Size]: ...

    def parts_of(self, size: Size) -> Sequence[Size]:
        """Those that can change without the rest of it."""

    def readings(self, sizes: Mapping[Size, int]) -> Iterator[Variant]:
        """The calls that these sizes could mean, the likeliest first."""

    def is_meant(self, reference: TracedReference) -> bool:
        """Whether the reference, as it was traced on a reading, still does what it did."""

    def control(self, size: Size) -> Variant | None:
        """The example's sizes, with values that have been through the same change."""


class Axes:
    """Axes of one length change together. The reference says which of them may, by returning or raising."""

    def __init__(self, setting: Setting, reference: TracedReference) -> None:
        self._setting, self._leaves = setting, setting.example.leaves
        self._outputs = list(reference.trace.outputs.values())
        self._integers = integers_of(setting, reference)
        self._by_length: dict[int, list[Axis]] = defaultdict(list)
        for at, leaf in enumerate(self._leaves):
            for axis, length in enumerate(leaf.values.shape if leaf.argument else ()):
                self._by_length[length].append((at, axis))
        self._held = {length for leaf in self._leaves if not leaf.argument for length in leaf.values.shape}

    def _length(self, axis: Axis) -> int:
        return int(self._leaves[axis[0]].values.shape[axis[1]])

    def _name(self, axis: Axis) -> str:
        return f"{self._leaves[axis[0]].name}.shape[{axis[1]}]"

    def _size(self, axes: Sequence[Axis], equals: str = "") -> Size:
        first = min(axes, key=lambda axis: (self._length(axis), axis))
        return Size(self._name(first), self._length(first), frozenset(axes), equals)

    def _accepts(self, size: Size, value: int) -> bool:
        example, function = self._setting.example, self._setting.function
        calls = (example.call(each.changed, each.settings) for each in self.readings({size: value}))
        return any(example.library.accepts(function, call) for call in calls)

    def _is_free(self, size: Size) -> bool:
        """A length of 1 is no evidence, since it would broadcast."""
        n = size.value
        return any(self._accepts(size, value) for value in (n - 1, n + 1, 2 * n) if value > 1)

    @cached_property
    def sizes(self) -> list[Size]:
        if 0 in self._by_length:
            return []
        groups = [self._size(axes) for length, axes in self._by_length.items() if length > 1]
        free = [size for size in groups if self._is_free(size)]
        fixed = [size for size in groups if size not in free]
        for a, b in islice(combinations(sorted(fixed, key=lambda size: size.value), 2), _MOST_PROBES):
            is_related = b.value % a.value == 0 or b.value == a.value + 1
            if is_related and a in fixed and b in fixed and self._is_free(both := self._size([*a.axes, *b.axes])):
                free, fixed = [*free, both], [size for size in fixed if size not in (a, b)]
        # A size that a parameter fixes may have the length of another by chance.
        free += [replace(part, equals="") for size in fixed for part in _disjoint(self.parts_of(size))]
        return [*free, *self._of_length_one()]

    def _of_length_one(self) -> Iterator[Size]:
        """Those of the first array of the most axes, but for its last. Offsets stand for a batch of their own."""
        arrays = [leaf.values for leaf in self._leaves if leaf.argument]
        if not any(each.are_offsets for each in self._integers.values()):
            main = max(arrays, key=lambda x: x.ndim)
            ones = [position for position, length in enumerate(main.shape) if length == 1]
            for rank, position in enumerate(each for each in ones if each < main.ndim - 1):
                axes = []
                for at in sorted({at for at, _ in self._by_length[1]}):
                    own = [axis for leaf, axis in self._by_length[1] if leaf == at]
                    # An array with as many such axes has the same ones, though perhaps in other places.
                    axis = own[rank] if len(own) == len(ones) > 1 else position
                    axes += (
                        [(at, axis)]
                        if axis in own and (self._leaves[at].values.ndim > 1 or at in self._integers)
                        else []
                    )
                yield self._size(axes)

    def parts_of(self, size: Size) -> list[Size]:
        axes = sorted(size.axes)
        if size.value < 2 or len({*map(self._length, axes)}) > 1:
            return []
        by_place: dict[int, list[Axis]] = defaultdict(list)
        for at, axis in axes:
            by_place[axis].append((at, axis))
            by_place[axis - self._leaves[at].values.ndim].append((at, axis))
        found = [each for each in dict.fromkeys(map(tuple, by_place.values())) if self._is_apart(each, axes)]
        smallest: list[tuple[Axis, ...]] = []
        candidates = (each for count in (1, 2, 3) for each in combinations(axes, count))
        for each in islice((x for x in candidates if not any({*x} & {*y} for y in smallest)), _MOST_PROBES):
            smallest += [each] if each in found or self._is_apart(each, axes) else []
        parts = dict.fromkeys([*found, *smallest])
        return [self._size(part, self._name(next(x for x in axes if x not in part))) for part in parts]

    def _is_apart(self, part: Sequence[Axis], whole: Sequence[Axis]) -> bool:
        """A loop over one array takes another that is longer, so both directions count."""
        size = self._size(part)
        values = [2 * size.value, *([size.value // 2] if size.value > 3 else [])]
        return len(part) < len(whole) and all(self._accepts(size, value) for value in values)

    def _lengths(self, sizes: Mapping[Size, int]) -> dict[Axis, int]:
        return {
            axis: value + 1 if old == size.value + 1 and old % size.value else value * old // size.value
            for size, value in sizes.items()
            for axis in size.axes
            for old in [self._length(axis)]
        }

    def readings(self, sizes: Mapping[Size, int]) -> Iterator[Variant]:
        """Python's integers may be sizes or not, and an axis of length 1 may be meant to broadcast."""
        lengths = self._lengths(sizes)
        if (changed := self._arrays(lengths)) is None:
            return
        yield (variant := resized_variant(sizes, changed, self._following(lengths)))
        if variant.settings:
            yield replace(variant, settings={})
        if all(size.value == 1 for size in sizes):
            main = max((self._leaves[at].values.shape for at in sorted(changed)), key=len)
            if (
                alike := {at: x for at, x in changed.items() if self._leaves[at].values.shape == main}
            ).keys() != changed.keys():
                yield replace(variant, changed=alike)

    def is_meant(self, reference: TracedReference) -> bool:
        """An output that was as long as an argument must stay so. If not, a constant such as a padding fixes a size."""
        outputs = list(reference.trace.outputs.values())
        lengths = {
            old: {reference.leaves[at].shape[axis] for at, axis in axes} for old, axes in self._by_length.items()
        }
        # One that stays as it was may have had that length by chance, unless two changes have cancelled.
        may_stay = sum(new != {old} for old, new in lengths.items()) < 2
        return [y.ndim for y in outputs] == [y.ndim for y in self._outputs] and all(
            old == 1 or new in lengths.get(old, [new]) or (may_stay and new == old)
            for before, after in zip(self._outputs, outputs, strict=True)
            for old, new in zip(before.shape, after.shape, strict=True)
        )

    def _following(self, lengths: Mapping[Axis, int]) -> dict[str, int]:
        """An integer that equals a length goes with it, and one that was within a length stays so."""
        by_length, found = {self._length(axis): new for axis, new in lengths.items()}, {}
        for name, value in self._setting.example.settings.items():
            if type(value) is not int or value < 2 or (value < 8 and name.endswith(("dim", "axis"))):
                continue
            if value in by_length:
                found[name] = by_length[value]
            elif value > 3 and (within := [new for old, new in by_length.items() if new < value < old]):
                found[name] = min(within)
        return found

    def _arrays(self, lengths: Mapping[Axis, int]) -> dict[int, Array] | None:
        by_length = {self._length(axis): new for axis, new in lengths.items() if self._length(axis) > 1}
        everywhere = {old for old in by_length if old not in self._held and lengths.keys() >= {*self._by_length[old]}}
        changed = {}
        for at, leaf in enumerate(self._leaves):
            shape = [lengths.get((at, axis), length) for axis, length in enumerate(leaf.values.shape)]
            if at in self._integers:
                draws = Draws(self._setting.options.seed, at, *shape)
                values = self._integers[at].resized(stretched(leaf.values, shape), by_length, everywhere, draws)
                if values is None:
                    return None
                changed[at] = values
            elif tuple(shape) != leaf.values.shape:
                changed[at] = self._floats(at, leaf.values, shape)
                if is_any_mask(leaf.values) and not keep_rows_open(changed[at], leaf.values):
                    return None
        return changed

    def _floats(self, at: int, values: Array, shape: Sequence[int]) -> Array:
        draws = Draws(self._setting.options.seed, at, *shape)
        new = redrawn(values, shape, draws) if self._leaves[at].is_varied else stretched(values, shape)
        return self._setting.domains.restored(at, new, new)

    def control(self, size: Size) -> Variant | None:
        halved, changed = self._lengths({size: math.ceil(size.value / 2)}), {}
        for at in {at for at, _ in size.axes} - self._integers.keys():
            old = self._leaves[at].values
            smaller = self._floats(at, old, [halved.get((at, axis), length) for axis, length in enumerate(old.shape)])
            changed[at] = self._floats(at, smaller, old.shape)
        return resized_variant({size: size.value}, changed, {}) if changed and size.value > 1 else None


def _disjoint(parts: Sequence[Size]) -> list[Size]:
    chosen: list[Size] = []
    for part in parts:
        chosen += [] if any(part.axes & each.axes for each in chosen) else [part]
    return chosen
