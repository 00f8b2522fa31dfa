"""Chooses the axes along which a large call may repeat a few slices, and how few."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from conformance.comparing.calls import Setting
from conformance.comparing.other_values import only_for_the_kernel
from conformance.comparing.reference import TracedReference
from conformance.engine.model import Model
from conformance.program.arrays.node import Node, in_order
from conformance.program.arrays.strides import Strides
from conformance.program.arrays.tiling.dimensions import Dimension, Tracker
from conformance.program.arrays.tiling.tiles import TURNS, Tiling

# Work is counted in elements. A graph is large from the first number, and is not made smaller than the second.
LARGE, ENOUGH = 2**23, 2**19
# Tiles should leave the first share of the work, and are of no use above the second.
_WANTED, WORTH_IT = 1 / 128, 1 / 2
# Python's time for one node is the work of the first number of elements, and an element that of so many products.
_OF_A_NODE, _PRODUCTS = 1000, 32
# A long dimension keeps this many stretches.
_STRETCHES = 4


def _work_of_terms(node: Node) -> float:
    return node.size * node.count_terms() / _PRODUCTS if node.operation.is_product else 0.0


@dataclass(frozen=True)
class Plan:
    tiles: Tiling
    small: dict[Node, Node]
    model: Model


class TilePlans:
    """For one trace of the reference."""

    def __init__(self, setting: Setting, reference: TracedReference) -> None:
        self._setting, self._reference = setting, reference
        self._forward = list(reference.trace.outputs.values())
        self._nodes = in_order([*reference.results, *self._forward])

    def _work(self, tiles: Tiling) -> float:
        nodes = (node for node in self._nodes if not node.operation.is_view)
        return sum(x.size * tiles.share(x) + _work_of_terms(x) * tiles.share_of_terms(x) for x in nodes)

    @cached_property
    def _whole(self) -> float:
        return self._work(Tiling({}))

    def _may_change(self, at: int) -> bool:
        leaf, reference = self._setting.example.leaves[at], self._reference
        is_allowed = leaf.is_varied or (bool(leaf.argument) and self._setting.options.vary is None)
        return is_allowed and not reference.takes_into_python(at)

    @cached_property
    def _dimensions(self) -> list[Dimension]:
        """Those that nothing is summed along come first, and those that the function itself sums along come last."""
        reference, found = self._reference, list[Dimension]()
        if self._whole < LARGE or reference.trace.has_dynamic_shapes or only_for_the_kernel(self._setting, reference):
            return []
        tracker, forward = Tracker(self._nodes), set(in_order(self._forward))
        fixed = {leaf for at, leaf in enumerate(reference.leaves) if not self._may_change(at)}
        for leaf in (leaf for leaf in reference.leaves if leaf not in fixed):
            for length, step in zip(leaf.shape, Strides.dense(leaf.shape).steps, strict=True):
                if length < 2 * TURNS or any(each.steps.get(leaf) == step for each in found):
                    continue
                new = tracker.dimension(leaf, length, step)
                if new and fixed.isdisjoint(new.steps) and not any(new.overlaps(each) for each in found):
                    found.append(new)
        return sorted(
            found, key=lambda each: (not forward.isdisjoint(each.reductions), bool(each.reductions), -each.length)
        )

    def _tiles(self, dimensions: Sequence[Dimension]) -> Tiling | None:
        counts: dict[Dimension, int] = {}
        goal, overhead = max(_WANTED * self._whole, ENOUGH), _OF_A_NODE * len(self._nodes)
        for each in dimensions:
            stretches = _STRETCHES if each.length >= 4 * TURNS * _STRETCHES else 1
            if self._work(Tiling(counts)) <= goal:
                break
            counts[each] = TURNS * stretches
            while 4 * counts[each] <= each.length and self._work(Tiling({**counts, each: 2 * counts[each]})) <= goal:
                counts[each] *= 2
        is_worth_it = self._work(Tiling(counts)) + overhead <= WORTH_IT * (self._whole + overhead)
        return Tiling(counts) if counts and is_worth_it else None

    def _plan(self, tiles: Tiling) -> Plan:
        reference = self._reference
        small = tiles.graph([*reference.results, *self._forward])
        results, forward = ([small[node] for node in nodes] for nodes in (reference.results, self._forward))
        return Plan(tiles, small, Model(results, forward, reference.precision))

    @cached_property
    def quickest(self) -> list[Plan]:
        """One, or none."""
        return [self._plan(tiles)] if (tiles := self._tiles(self._dimensions)) else []

    @cached_property
    def for_every_sum(self) -> list[Plan]:
        """Repeated terms hide the loss of one. So each sum has all its terms distinct in one of these."""
        if self._picks_extremes:
            return []
        found = list(self._each_sum_whole())
        is_cheap = all(found) and sum(self._work(each) for each in found if each) <= WORTH_IT * self._whole
        return [self._plan(each) for each in found if each] if is_cheap else []

    @property
    def _picks_extremes(self) -> bool:
        """A lost element then shows only in the few rows where it wins. The mere shift of a softmax does not count."""
        read = (x for node in self._nodes if node.op != "stop_gradient" for x in node.operands)
        return any(x.op in ("max", "min", "sort") or x.operation.orders for x in (*read, *self._forward))

    def _each_sum_whole(self) -> Iterator[Tiling | None]:
        waiting = [each for each in self._dimensions if each.reductions]
        if not waiting:
            yield self._tiles(self._dimensions)
        while waiting:
            others = [each for each in self._dimensions if each.reductions.isdisjoint(waiting[0].reductions)]
            yield (tiles := self._tiles(others))
            waiting = [each for each in waiting if tiles and each in tiles.counts]
