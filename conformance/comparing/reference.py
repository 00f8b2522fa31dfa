"""The reference as a graph: its outputs, its gradients, and what must hold for the graph to be valid."""

import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from conformance.backends.refusals import describe
from conformance.comparing.example import UserExample, plain_name
from conformance.comparing.options import CompareOptions
from conformance.comparing.outputs import keep_only, names_of_outputs
from conformance.comparing.room import OUT_OF_MEMORY, require_room
from conformance.engine.model import Model
from conformance.engine.noise import Noise
from conformance.engine.precision import AS_WRITTEN, PRECISIONS, Precision, narrowed
from conformance.errors import UsageError
from conformance.formats import Array, Format, format_of
from conformance.inputs.harder import Cotangents, cotangent
from conformance.judge.limits import INDEPENDENT_RUNS
from conformance.libraries.caller import LEFT_IN, Function, FunctionCall, same_bits
from conformance.libraries.graph_function import GraphFunction
from conformance.program.arrays.moving import full
from conformance.program.arrays.node import Node, cast, in_order, placeholder, stop_gradient
from conformance.program.arrays.reverse import pull_back
from conformance.results import Check
from conformance.tracing.switches import noting_switches
from conformance.tracing.trace import Guard, Trace, first_of_the_users


@dataclass(frozen=True)
class ComparedQuantity:
    """What one result is about: an output, or the gradient of an array."""

    check: Check
    name: str
    position: int  # among the outputs, or among the example's leaves
    fmt: Format


def _require_traced(trace: Trace) -> None:
    """A float output that no argument leads to may have been computed where the tracer could not see."""
    any_is_variable = any(output.is_variable for output in trace.outputs.values())
    floats_have_left = any(guard.node.fmt.inexact for guard in trace.guards)
    for name, output in trace.outputs.items():
        if output.is_variable or not output.fmt.inexact:
            continue
        nodes = in_order([output])
        has_data = any(node.params.get("is_data") for node in nodes)
        is_computed = any_is_variable or any(node.rounds for node in nodes)
        if floats_have_left or (has_data and (trace.guards or not is_computed)):
            which = f"output {name}" if name else "the output"
            where = f"; the values leave their arrays at {trace.guards[0].source}" if trace.guards else ""
            raise UsageError(
                f"the reference cannot be traced: no traced operation leads from the arguments to {which}{where}"
            )


def _could_have_a_gradient(output: Node) -> bool:
    return output.is_variable and output.fmt.inexact and output.fmt.bits > 8


def _coarsest(given: str | None, *asked: str) -> Precision:
    """The user's choice stands. Without one, the switches that the reference's products ran under have made it."""
    names = [given] if given else sorted(asked, key=list(PRECISIONS).index)
    return PRECISIONS[names[-1]] if names else AS_WRITTEN


class TracedReference:
    is_tiled = False

    def __init__(
        self, function: Function, example: UserExample, call: FunctionCall, options: CompareOptions,
        answers_in: Mapping[int, Format] | None = None, *, as_written: bool = False,
    ) -> None:  # fmt: skip
        """`answers_in` has the narrower dtypes of some outputs. With `as_written`, no precision changes the graph."""
        checks, seed = options.checks, options.seed
        self.leaves = [
            placeholder(x.shape, format_of(x.dtype), differentiated=leaf.has_gradient)
            for leaf, x in zip(call.leaves, call.values, strict=True)
        ]
        try:
            with noting_switches() as switches:
                if isinstance(function, GraphFunction):
                    self.trace: Trace = function.trace(self.leaves, call.values)
                else:
                    self.trace = example.library.trace(function, call, self.leaves)
        except UsageError:
            raise
        except MemoryError:
            raise UsageError(OUT_OF_MEMORY) from None
        except Exception as error:
            lines = [
                (frame.filename, frame.lineno or 0) for frame in reversed(traceback.extract_tb(error.__traceback__))
            ]
            source = first_of_the_users(lines, "")
            place = f" at {source}" if source.file else ""
            raise UsageError(f"the reference raised{place}: {describe(error)}") from error
        paths = list(self.trace.outputs)[: len(self.trace.outputs) - len(self.trace.written)]
        self._returned = [path for path in paths if not path.startswith(LEFT_IN)]
        if self._returned:  # beside those, state has no gradient of its own
            self.trace.outputs |= {x: stop_gradient(self.trace.outputs[x]) for x in paths if x not in self._returned}
        if example.outputs:
            keep_only(self.trace, example.outputs, [leaf.name for leaf in call.leaves])
        _require_traced(self.trace)
        guarded = set(in_order([guard.node for guard in self.trace.guards]))
        self._settings = call.settings
        self._guarded = {at: call.values[at] for at, x in enumerate(self.leaves) if x in guarded}
        self.precision = _coarsest(options.precision, *switches.of_products)
        self.asked_for = _coarsest(options.precision, *switches.of_products, *switches.of_autocast)
        if as_written:
            self.precision = AS_WRITTEN
        outputs = list(self.trace.outputs.values())
        outputs = narrowed(outputs, self.precision.works_in) if self.precision.works_in else outputs
        outputs = [cast(y, (answers_in or {}).get(at, y.fmt)) for at, y in enumerate(outputs)]
        self.trace.outputs = dict(zip(self.trace.outputs, outputs, strict=True))
        self.seeds = {at: placeholder(y.shape, y.fmt) for at, y in enumerate(outputs) if y.has_gradient}
        # An output that the reference detaches gets one too, since no gradient may flow back from it.
        self.cotangents = {
            at: cotangent(y.shape, y.fmt, seed, at)
            for at, (path, y) in enumerate(self.trace.outputs.items())
            if y.has_gradient or (self.seeds and path in self._returned and _could_have_a_gradient(y))
        }
        self.quantities = [
            ComparedQuantity(Check.GRAD, leaf.name, at, x.fmt)
            for at, (leaf, x) in enumerate(zip(call.leaves, self.leaves, strict=True))
            if x.has_gradient and self.seeds
        ]
        if Check.FORWARD in checks or not checks:
            names = names_of_outputs(self.trace, [leaf.name for leaf in call.leaves])
            pairs = enumerate(zip(names, outputs, strict=True))
            self.quantities[:0] = [
                ComparedQuantity(Check.FORWARD, name and plain_name(name), at, y.fmt) for at, (name, y) in pairs
            ]
        self.model = Model(self.with_outputs(outputs), outputs, self.precision)
        require_room(self.model)
        self.picks_indices = any(node.operation.orders and node.is_variable for node in in_order(outputs))

    @property
    def results(self) -> list[Node]:
        """The node of each quantity."""
        return self.model.program.outputs

    @property
    def whole(self) -> "TracedReference":
        """The one whose model has the sizes of the call."""
        return self

    @property
    def differentiated(self) -> list[int]:
        """The outputs that have a gradient."""
        return list(self.seeds)

    def with_outputs(self, outputs: Sequence[Node]) -> list[Node]:
        """The node of each quantity, if the function's outputs were these."""
        wrt = [self.leaves[each.position] for each in self.quantities if each.check == Check.GRAD]
        gradients = pull_back([(outputs[at], seed) for at, seed in self.seeds.items()], wrt)
        values = [outputs[each.position] for each in self.quantities if each.check == Check.FORWARD]
        return values + [gradient or full(x.shape, 0, x.fmt) for x, gradient in zip(wrt, gradients, strict=True)]

    def holds_for(self, call: FunctionCall) -> bool:
        """Whether the graph is the same there, since the values that went to Python are."""
        is_same = all(same_bits(values, call.values[at]) for at, values in self._guarded.items())
        is_alike = call.settings == self._settings and [x.shape for x in call.values] == [x.shape for x in self.leaves]
        return is_same and is_alike and not self.trace.has_dynamic_shapes

    def reads(self, leaf: int) -> bool:
        return self.leaves[leaf] in self.model.program.readings

    def takes_into_python(self, leaf: int) -> bool:
        return leaf in self._guarded

    def uses(self, leaf: int) -> bool:
        """It reads it, returns it, or takes it into Python."""
        return self.reads(leaf) or self.takes_into_python(leaf) or self.leaves[leaf] in self.results

    def fallbacks(self, quantity: ComparedQuantity) -> list[str]:
        output = self.model.program.outputs[self.quantities.index(quantity)]
        calls = (node for node in in_order([output]) if node.op == "library" and not node.params.get("is_convention"))
        return sorted({node.params["name"] for node in calls if node.fmt.inexact})

    def why_not_judged(self, quantity: ComparedQuantity) -> str:
        """Empty if the truth is wider than the quantity's dtype. If not, a failure counts, but a pass does not."""
        if quantity.fmt.inexact and quantity.fmt.precision == 53 and (calls := self.fallbacks(quantity)):
            return f"{calls[0]} can be computed only in float64, so the truth is no wider than the result"
        return ""

    def fills_with_nan(self, quantity: ComparedQuantity) -> bool:
        """Whether an output's last step chooses NaN for some elements, as `masked_fill` may."""
        node = self.model.program.outputs[self.quantities.index(quantity)]
        while (node.operation.moves or node.op == "cast") and len(node.operands) == 1:
            node = node.operands[0]
        sides = [source for side in node.operands[1:] if not side.is_variable for source in in_order([side])]
        return node.op == "where" and any(x.op == "constant" and np.isnan(x.params["value"]).any() for x in sides)

    def completed(self, call: FunctionCall, cotangents: Cotangents = Cotangents.USUAL) -> FunctionCall:
        """With what the trace has to say of a call."""
        return replace(
            call,
            outputs=list(self.trace.outputs),
            written=self.trace.written,
            returned=self._returned,
            unordered=self.trace.unordered,
            cotangents={at: cotangents.of(x) for at, x in self.cotangents.items()},
            expands_cotangents=cotangents is Cotangents.EXPANDED,
        )

    def as_called(self, call: FunctionCall) -> FunctionCall:
        """With the values that the kernel gets."""
        return call

    def to_judge(self, quantity: int, got: Array) -> list[Array]:
        """An answer, in the flat shape of the model's result."""
        return [got]

    def emulated(self, call: FunctionCall) -> list[Array | None]:
        """What stands for the answers of the reference as written. Empty if it can be called for them."""
        return []

    def inputs(self, call: FunctionCall) -> dict[Node, Array]:
        given = dict(zip(self.leaves, call.values, strict=True))
        return given | {node: call.cotangents[at] for at, node in self.seeds.items()}

    def unsteady_guard(self, call: FunctionCall) -> Guard | None:
        """One whose value depends on rounding, so that a sound kernel may have gone another way than the trace."""
        if not (guards := self.trace.guards):
            return None
        model, inputs = Model([guard.node for guard in guards]), self.inputs(call)
        for rounding in (None, *(Noise(model.sites, (run,)) for run in range(INDEPENDENT_RUNS))):
            for guard, value in zip(guards, model.program.run(inputs, rounding), strict=True):
                if not np.array_equal(value, guard.node.fmt.widen(guard.value)):
                    return guard
        return None
