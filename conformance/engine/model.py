"""A graph, with all that the engine knows of it before it has any inputs."""

from collections.abc import Sequence

from conformance.engine.exact_run import first_real, narrowest_real
from conformance.engine.precision import AS_WRITTEN, Precision
from conformance.engine.sites import Sites
from conformance.engine.ties import origin_of
from conformance.engine.watched import Watch
from conformance.program.arrays.evaluation import Program, is_wide
from conformance.program.arrays.node import Node, in_order


class Model:
    def __init__(
        self, outputs: Sequence[Node], forward: Sequence[Node] | None = None, precision: Precision = AS_WRITTEN
    ) -> None:
        """If there are gradients among the outputs, `forward` has the function's own."""
        # A scaled operand takes its scale from the whole array.
        self.program = Program(outputs, in_pieces=not precision.operand_step)
        self.sites = Sites(self.program, forward or outputs, precision)
        self.origins = {at: origin for at, output in enumerate(outputs) if (origin := origin_of(output))}
        keys = [origin.keys for origin in self.origins.values()]
        self.watch = Watch(self.program, [*self.sites.decisions, *self.sites.recomputed, *keys])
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
