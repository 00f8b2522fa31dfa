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
    """The flat indices of the largest value, of the least, and of the nearest to zero."""
    if values.size:
        fmt = format_of(values.dtype)
        plain = values.astype(np.float32) if fmt.kind == "float" and fmt.bits < 32 else values.real
        yield from (int(plain.argmax()), int(plain.argmin()), int(np.abs(plain).argmin()))


def choose(tiles: Tiling, arrays: Sequence[tuple[Node, Array]], draws: Draws) -> Chosen:
    """A position for each tile, among those that it fills. The extremes of the arrays stay, the first arrays' first."""
    chosen = {}
    for dimension, tile_at in tiles.tile_at.items():
        order = np.argsort(draws.unit(dimension.length))
        chosen[dimension] = order[np.unique(tile_at[order], return_index=True)[1]]
    for node, index in reversed([(node, index) for node, values in arrays for index in _extremes(values)]):
        for dimension, position in tiles.positions(node, index).items():
            chosen[dimension][tiles.tile_at[dimension][position]] = position
    return chosen


class TiledReference(TracedReference):
    """It has the trace of the `whole` one, and the model of the tiles."""

    def __init__(self, whole: TracedReference, plan: Plan, chosen: Chosen) -> None:
        vars(self).update(vars(whole), model=plan.model)
        self._whole, self._tiles, self._small, self._chosen = whole, plan.tiles, plan.small, chosen

    @property
    def whole(self) -> TracedReference:
        return self._whole

    def _repeated(self, node: Node | None, values: Array) -> Array:
        return self._tiles.repeated(node, self._tiles.taken(node, values, self._chosen)) if node else values

    def as_called(self, call: FunctionCall) -> FunctionCall:
        values = [self._repeated(node, x) for node, x in zip(self.leaves, call.values, strict=True)]
        cotangents = {at: self._repeated(self.seeds.get(at), x) for at, x in call.cotangents.items()}
        return replace(call, values=values, cotangents=cotangents)

    def inputs(self, call: FunctionCall) -> dict[Node, Array]:
        given = self._whole.inputs(call).items()
        return {self._small[x]: self._tiles.taken(x, values, self._chosen) for x, values in given if x in self._small}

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
        one = tiles.taken(node, got, self._chosen)
        if tiles.repeated(node, one).tobytes() == got.tobytes():
            return [one.reshape(-1)]
        with np.errstate(all="ignore"):
            parts = [got.real, got.imag] if np.iscomplexobj(got) else [got]
            ends = [[tiles.over_copies(node, x, end) for x in parts] for end in (np.minimum, np.maximum)]
            joined = [end[0] + 1j * end[1] if len(end) > 1 else end[0] for end in ends]
        return [x.astype(got.dtype).reshape(-1) for x in (one, *joined)]

    def index_in_whole(self, quantity: int, index: Sequence[int]) -> list[int]:
        node = self._whole.results[quantity]
        places = self._tiles.taken(node, np.arange(node.size), self._chosen)
        return [int(each) for each in np.unravel_index(places[tuple(index)], node.shape)]
