"""The exact run's values that a noise run looks at."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from conformance.formats import Array
from conformance.program.arrays.devices.array import DeviceArray, as_array, on_host
from conformance.program.arrays.elementwise import wide_dtype
from conformance.program.arrays.evaluation import Place, Program, Rounding, nearest, piece_of
from conformance.program.arrays.node import Node
from conformance.program.arrays.pieces import GraphRegion
from conformance.program.arrays.wide.base import Wide

# Up to this many elements, keeping them is worth the memory: computing them anew adds half to each noise run.
MOST_KEPT = 2**25


class Watch:
    """Which of these nodes are kept whole. The others lie inside regions, and are computed anew for each piece."""

    def __init__(self, program: Program, nodes: Sequence[Node]) -> None:
        self.program, wanted = program, dict.fromkeys(nodes)
        self.anew: dict[Node, GraphRegion] = {}
        for step in program.steps if sum(node.size for node in wanted) > MOST_KEPT else ():
            if isinstance(step.stage, GraphRegion):
                inner = [node for node in step.stage.nodes if node in wanted and node not in step.kept]
                self.anew |= dict.fromkeys(inner, step.stage.leading_to(inner))
        self.sources = {x for region in set(self.anew.values()) for x in region.outside}
        self.kept = {node for node in wanted if node not in self.anew} | self.sources


class WatchedValues(Rounding):
    """It takes them from the exact run, whose rounding it is. That run is in the arithmetic `real`."""

    def __init__(
        self, watch: Watch, inputs: Mapping[Node, Array], real: Any, rough: Sequence[Node], inner: Rounding | None
    ) -> None:
        """The `rough` ones only give a size, so float32 will do for them. `inner` sees the exact run too."""
        self._watch, self._inputs, self._real, self._inner = watch, inputs, real, inner
        self._rough = set(rough) - watch.sources
        self._kept: dict[Node, Any] = {}
        self._piece: tuple[GraphRegion, int] | None = None
        self._of_the_piece: dict[Node, Array] = {}
        self._lock = threading.Lock()  # blocks are computed in threads

    def result(self, node: Node, operands: Sequence[Array], value: Any, place: Place) -> Any:
        if node in self._watch.kept:
            self._keep(node, on_host(value), place)
        return self._inner.result(node, operands, value, place) if self._inner else value

    def _keep(self, node: Node, value: Any, place: Place) -> None:
        dtype = wide_dtype(node.fmt, np.float32 if node in self._rough else np.float64)
        if not place.block:
            self._kept[node] = value.astype(dtype) if node in self._rough else value
            return
        with self._lock:
            if node not in self._kept:
                self._kept[node] = value.zeros(node.shape) if isinstance(value, Wide) else np.empty(node.shape, dtype)
        place.of(self._kept[node])[...] = value

    def finish(self) -> None:
        """Drops the digits beyond float64 that nothing is computed from."""
        self._sources = {node: self._kept[node] for node in self._watch.sources}
        self.whole: dict[Node, Array] = {node: nearest(self._kept.pop(node)) for node in self._watch.kept}

    def at(self, node: Node, place: Place, noisy: Array) -> Array:
        """It is on a device only if the `noisy` value is."""
        if not (region := self._watch.anew.get(node)):
            return place.of(self.whole[node])
        with self._lock:
            if self._piece != (region, place.piece):
                self._piece, self._of_the_piece = None, {}
                wanted = [each for each in region.nodes if each in self._watch.anew]
                found = piece_of(region, place.piece, wanted, self._inputs, self._sources, self._real)
                self._piece, self._of_the_piece = (region, place.piece), {x: self._stored(x, found) for x in wanted}
            exact = Place(block=place.in_piece).of(self._of_the_piece[node])
        return exact if isinstance(noisy, DeviceArray) else as_array(on_host(exact))

    def _stored(self, node: Node, found: dict[Node, Any]) -> Array:
        value = nearest(found.pop(node))
        return value.astype(wide_dtype(node.fmt, np.float32)) if node in self._rough else value
