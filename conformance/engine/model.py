"""A graph, with all that the engine knows of it before it has any inputs."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from conformance.engine.exact_run import first_real, narrowest_real
from conformance.engine.precision import AS_WRITTEN, Precision
from conformance.engine.sites import Sites
from conformance.engine.ties import origin_of
from conformance.engine.watched import Watch
from conformance.formats import Array
from conformance.program.arrays.devices.device import Device
from conformance.program.arrays.evaluation import Program, Rounding, is_wide
from conformance.program.arrays.node import Node, in_order

# Elements in the average node. A device takes tens of microseconds to start a step, which NumPy needs for so many.
LEAST_FOR_A_DEVICE = 2**17


class Model:
    def __init__(
        self, outputs: Sequence[Node], forward: Sequence[Node] | None = None, precision: Precision = AS_WRITTEN
    ) -> None:
        """If there are gradients among the outputs, `forward` has the function's own."""
        # A scaled operand takes its scale from the whole array.
        self._in_pieces = not precision.operand_step
        self.program = Program(outputs, in_pieces=self._in_pieces)
        self.sites = Sites(self.program, forward or outputs, precision)
        self.origins = {at: origin for at, output in enumerate(outputs) if (origin := origin_of(output))}
        keys = [origin.keys for origin in self.origins.values()]
        self._watched = [*self.sites.decisions, *self.sites.recomputed, *keys]
        self.watch = Watch(self.program, self._watched)
        self.may_jump = bool(self.sites.decisions) or any(node.operation.may_jump for node in self.program.nodes)
        self.real, self.quickest = first_real(self.program), narrowest_real(self.program)
        self.is_wide = is_wide(self.real)
        self.is_index = [x.fmt.kind == "int" and any(node.operation.orders for node in in_order([x])) for x in outputs]
        self._parts: dict[frozenset[int], Program] = {}

    def leading_to(self, outputs: frozenset[int]) -> Program:
        """For the runs that only these outputs need."""
        if outputs not in self._parts:
            self._parts = {outputs: self.program.leading_to([self.program.outputs[at] for at in sorted(outputs)])}
        return self._parts[outputs]

    @property
    def suits_a_device(self) -> bool:
        nodes = self.program.nodes
        if self.is_wide or any(node.fmt.kind == "complex" for node in nodes):
            return False
        return sum(node.size for node in nodes if not node.operation.is_view) >= LEAST_FOR_A_DEVICE * len(nodes)

    @cached_property
    def watch_on_a_device(self) -> Watch:
        """Its program has larger pieces."""
        return Watch(Program(self.program.outputs, in_pieces=self._in_pieces, for_a_device=True), self._watched)

    def run_on(self, device: Device, inputs: Mapping[Node, Array], rounding: Rounding | None) -> list[Array]:
        found = self.watch_on_a_device.program.run(inputs, rounding, device)
        # What is not finite may go unjudged, so only NumPy may say that it is not.
        device.is_trusted &= all(np.isfinite(value).all() for value in found)
        return found
