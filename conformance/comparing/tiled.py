"""The reference for a call that repeats a few slices. The kernel gets full sizes, and the engine only those slices."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from conformance.comparing.reference import TracedReference
from conformance.comparing.tile_plans import Plan
from conformance.engine.probes import RoundedAsWritten
from conformance.formats import Array, format_of
from conformance.inputs.draws import Draws
from conformance.libraries.caller import FunctionCall
from conformance.program.arrays.node import Node
from conformance.program.arrays.tiling.tiles import Chosen, Tiling
from conformance.tracing.trace import Guard


def _extremes(values: Array) -> Iterator[int]:
    """Flat indices: in the row that is nearest to zero, of the largest value, and of the least."""
    if values.size:
        fmt = format_of(values.dtype)
        plain = values.astype(np.float32) if fmt.kind == "float" and fmt.bits < 32 else values.real
        rows = np.abs(plain).reshape(-1, values.shape[-1] if values.ndim else 1)
        row = int(rows.max(1).argmin())
        yield from (row * rows.shape[1] + int(rows[row].argmin()), int(plain.argmax()), int(plain.argmin()))


def choose(tiles: Tiling, arrays: Sequence[tuple[Node, Array]], draws: Draws) -> Chosen:
    """The position that each tile is taken from. The arrays' extremes get the nearest free tile, while there is one."""
    extremes = [tiles.positions(node, index) for node, values in arrays for index in _extremes(values)]
    chosen = {}
    for dimension, tile_at in tiles.tile_at.items():
        order = np.argsort(draws.unit(dimension.length))
        chosen[dimension] = order[np.unique(tile_at[order], return_index=True)[1]]
        free = list(range(tiles.counts[dimension]))
        for position in list(dict.fromkeys(each[dimension] for each in extremes if dimension in each))[: len(free)]:
            tile = free.pop(int(np.abs(np.array(free) - tile_at[position]).argmin()))
            chosen[dimension][tile] = position
    return chosen


class TiledReference(TracedReference):
    """It has the trace of the `whole` one, and the model of the tiles."""

    is_tiled = True

    def __init__(self, whole: TracedReference, plan: Plan, chosen: Chosen) -> None:
        vars(self).update(vars(whole), model=plan.model)
        self._whole, self._tiles, self._small, self._chosen = whole, plan.tiles, plan.small, chosen

    @property
    def whole(self) -> TracedReference:
        return self._whole

    def repeated(self, node: Node | None, values: Array) -> Array:
        return self._tiles.repeated(node, self._tiles.taken(node, values, self._chosen)) if node else values

    def _one_copy(self, node: Node, repeated: Array) -> Array:
        return self._tiles.taken(node, repeated, self._tiles.firsts)

    def in_full(self, quantity: int, got: Array) -> Array:
        return self._tiles.repeated(self._whole.results[quantity], got).reshape(-1)

    def as_called(self, call: FunctionCall) -> FunctionCall:
        values = [self.repeated(node, x) for node, x in zip(self.leaves, call.values, strict=True)]
        cotangents = {at: self.repeated(self.seeds.get(at), x) for at, x in call.cotangents.items()}
        return replace(call, values=values, cotangents=cotangents)

    def inputs(self, call: FunctionCall) -> dict[Node, Array]:
        given = self._whole.inputs(call).items()
        return {self._small[x]: self._one_copy(x, values) for x, values in given if x in self._small}

    def emulated(self, call: FunctionCall) -> list[Array | None]:
        """The function itself would take the time and memory of the full size."""
        found = self.model.program.run(self.inputs(call), RoundedAsWritten(), self.model.quickest)
        with np.errstate(all="ignore"):
            return [x.astype(node.fmt.dtype).reshape(-1) for node, x in zip(self.results, found, strict=True)]

    def unsteady_guard(self, call: FunctionCall) -> Guard | None:
        return self._whole.unsteady_guard(call)

    def to_judge(self, quantity: int, got: Array) -> list[Array]:
        """One copy of each tile. If the copies differ, also the least and the largest of each element."""
        node, tiles = self._whole.results[quantity], self._tiles
        one = self._one_copy(node, got)
        if tiles.repeated(node, one).tobytes() == got.tobytes():
            return [one.reshape(-1)]
        with np.errstate(all="ignore"):
            parts = [got.real, got.imag] if np.iscomplexobj(got) else [got]
            ends = [[tiles.over_copies(node, x, end) for x in parts] for end in (np.minimum, np.maximum)]
            joined = [end[0] + 1j * end[1] if len(end) > 1 else end[0] for end in ends]
        return [x.astype(got.dtype).reshape(-1) for x in (one, *joined)]

    def index_in_whole(self, quantity: int, index: Sequence[int]) -> list[int]:
        node = self._whole.results[quantity]
        places = self._one_copy(node, np.arange(node.size))
        return [int(each) for each in np.unravel_index(places[tuple(index)], node.shape)]
