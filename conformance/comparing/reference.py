"""The reference as a graph: its outputs, its gradients, and what must hold for the graph to be valid."""

import traceback
from dataclasses import dataclass, replace

import numpy as np

from conformance.backends.refusals import describe
from conformance.comparing.example import Example, plain_name
from conformance.comparing.libraries.base import Call, Function
from conformance.errors import UsageError
from conformance.formats import Array, Format, format_of
from conformance.inputs.harder import cotangent
from conformance.oracle.rounding.noise import Noise
from conformance.oracle.rounding.runs import INDEPENDENT_RUNS, Model
from conformance.oracle.rounding.sites import ORDERINGS
from conformance.program.arrays.moving import full
from conformance.program.arrays.node import Node, in_order, placeholder
from conformance.program.arrays.reverse import pull_back
from conformance.tracing.trace import Guard, first_of_the_users


@dataclass(frozen=True)
class Quantity:
    """What one result is about: an output, or the gradient of an array."""

    check: str
    name: str
    position: int  # among the outputs, or among the example's leaves
    fmt: Format


class Reference:
    def __init__(self, function: Function, example: Example, call: Call, checks: tuple[str, ...], seed: int) -> None:
        self._inputs = [
            placeholder(x.values.shape, format_of(x.values.dtype), differentiated=x.has_gradient) for x in call.leaves
        ]
        try:
            self.trace = example.library.trace(function, call, self._inputs)
        except UsageError:
            raise
        except Exception as error:
            lines = [
                (frame.filename, frame.lineno or 0) for frame in reversed(traceback.extract_tb(error.__traceback__))
            ]
            source = first_of_the_users(lines, "")
            raise UsageError(f"the reference raised{f' at {source}' * bool(source.file)}: {describe(error)}") from error
        outputs = list(self.trace.outputs.values())
        self._seeds = {at: placeholder(y.shape, y.fmt) for at, y in enumerate(outputs) if y.has_gradient}
        self.cotangents = {at: cotangent(y.shape, y.fmt, seed, at) for at, y in self._seeds.items()}
        found: dict[Quantity, Node] = {}
        if "forward" in checks or not checks:
            names = [call.leaves[at].name for at in self.trace.written] or self.trace.outputs
            found = {
                Quantity("forward", plain_name(n) if n else "", at, y.fmt): y
                for at, (n, y) in enumerate(zip(names, outputs, strict=True))
            }
        wrt = {at: x for at, x in enumerate(self._inputs) if x.has_gradient and self._seeds}
        gradients = pull_back([(outputs[at], seed_node) for at, seed_node in self._seeds.items()], list(wrt.values()))
        for (at, x), gradient in zip(wrt.items(), gradients, strict=True):
            found[Quantity("grad", call.leaves[at].name, at, x.fmt)] = gradient or full(x.shape, 0, x.fmt)
        self.quantities, self.model = list(found), Model(list(found.values()), outputs)
        self.picks_indices = any(node.op in ORDERINGS and node.is_variable for node in in_order(outputs))

    def fallbacks(self, quantity: Quantity) -> list[str]:
        output = self.model.program.outputs[self.quantities.index(quantity)]
        return sorted({node.params["name"] for node in in_order([output]) if node.op == "library"})

    def completed(self, call: Call, *, positive: bool) -> Call:
        """With what the trace has to say of a call. `positive` is for the cotangents."""
        cotangents = {at: np.abs(x).astype(x.dtype) if positive else x for at, x in self.cotangents.items()}
        return replace(call, outputs=list(self.trace.outputs), written=self.trace.written, cotangents=cotangents)

    def inputs(self, call: Call) -> dict[Node, Array]:
        given = dict(zip(self._inputs, call.values, strict=True))
        return given | {node: call.cotangents[at] for at, node in self._seeds.items()}

    def unsteady_guard(self, call: Call) -> Guard | None:
        """One whose value depends on rounding, so that a sound kernel may have gone another way than the trace."""
        if not (guards := self.trace.guards):
            return None
        model, inputs = Model([guard.node for guard in guards]), self.inputs(call)
        for rounding in (None, *(Noise(model.sites, (run,)) for run in range(INDEPENDENT_RUNS))):
            for guard, value in zip(guards, model.program.run(inputs, rounding), strict=True):
                if not np.array_equal(value, guard.node.fmt.widen(guard.value)):
                    return guard
        return None
