"""What one call of an array formula asks: its values or one derivative, as a graph and as a call."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from conformance.backends.protocol import Call, OpName
from conformance.catalog.array_formula import ArrayCallForm, ArrayFormula, CallGraph
from conformance.catalog.op import Wrapping
from conformance.engine.model import Model
from conformance.engine.precision import AS_WRITTEN, TF32
from conformance.families.case import Case
from conformance.program.arrays import moving
from conformance.program.arrays.forward import push_forward
from conformance.program.arrays.node import Node, apply, placeholder
from conformance.program.arrays.reverse import pull_back
from conformance.results import Check, Params

_PLAIN_SYNTAX = (
    ast.Expression, ast.BinOp, ast.operator, ast.Call, ast.Subscript, ast.Slice, ast.Tuple, ast.Constant, ast.Load,
)  # fmt: skip


def _derivatives(check: Check, output: Node, wrt: Sequence[Node], seed: Node, inner: Node | None = None) -> list[Node]:
    """For a second derivative `wrt` has two arguments, and `inner` weighs the output or is the first tangent."""
    found: Sequence[Node | None]
    if check == Check.GRAD:
        found = pull_back([(output, seed)], wrt)
    elif check == Check.JVP:
        found = push_forward([output], {wrt[0]: seed})
    elif check == Check.GRAD2 and inner:
        (slope,) = pull_back([(output * inner, moving.full(output.shape, 1, output.fmt))], wrt[:1])
        found = pull_back([(slope, seed)], wrt[1:]) if slope else [None]
    else:
        assert inner
        (slope,) = push_forward([output], {wrt[0]: inner})
        found = push_forward([slope], {wrt[1]: seed}) if slope else [None]
    like = wrt if check == Check.GRAD else [wrt[1] if check == Check.GRAD2 else output]
    return [node or moving.full(x.shape, 0, x.fmt) for node, x in zip(found, like, strict=True)]


@dataclass(frozen=True)
class Question:
    """The values of one call form, or one of its derivatives. Its graph serves every fill."""

    op: ArrayFormula
    case: Case
    form: ArrayCallForm
    traced: CallGraph
    wrt: tuple[str, ...] = ()  # for `grad` all at once; for a second derivative the first and the second

    @classmethod
    def all_of(cls, op: ArrayFormula, case: Case, form: ArrayCallForm, traced: CallGraph) -> Iterator["Question"]:
        free = tuple(name for name in traced.inputs if op.is_differentiated(name, case.fmt))
        if case.check != Check.FORWARD and not free:
            return
        each: dict[str, list[tuple[str, ...]]] = {
            Check.FORWARD: [()],
            Check.GRAD: [free],
            Check.JVP: [(name,) for name in free],
        }
        for wrt in each.get(case.check, [(*free[:1], name) for name in free]):
            yield cls(op, case, form, traced, wrt)

    @cached_property
    def judged(self) -> list[Node]:
        """The outputs, or their magnitudes where the sign is the library's choice."""
        pairs = zip(self.op.outputs, self.traced.outputs, strict=True)
        return [apply("abs", node) if name in self.op.up_to_sign else node for name, node in pairs]

    @cached_property
    def extra_inputs(self) -> list[tuple[Node, bool]]:
        """A second derivative's inner weights or tangent, and then the seed. Each says if it must be Hermitian."""
        check, output = self.case.check, (self.judged[0], False)
        arguments = [(self.traced.inputs[name], self.op.arguments[name].hermitian) for name in self.wrt]
        like = {Check.FORWARD: [], Check.GRAD: [output], Check.GRAD2: [output, *arguments[:1]]}.get(check, arguments)
        return [(placeholder(node.shape, node.fmt), hermitian) for node, hermitian in like]

    @cached_property
    def model(self) -> Model:
        precision = TF32 if self.case.target.tf32 and self.case.fmt.part.name == "float32" else AS_WRITTEN
        if not self.wrt:
            return Model(self.judged, precision=precision)
        *inner, seed = (node for node, _ in self.extra_inputs)
        wrt = [self.traced.inputs[name] for name in self.wrt]
        return Model(_derivatives(self.case.check, self.judged[0], wrt, seed, *inner), self.judged[:1], precision)

    @property
    def results(self) -> list[Node]:
        """Nodes with the shapes and dtypes of what the call gives."""
        if not self.wrt or self.case.check.is_forward_mode:
            return self.judged[:1] if self.wrt else self.traced.outputs
        return [self.traced.inputs[name] for name in self.wrt[self.case.check == Check.GRAD2 :]]

    def derivative_of(self, output: int) -> tuple[int, ...]:
        """By the positions of the op's arguments, those that are left out included."""
        names = self.wrt[output : output + 1] if self.case.check == Check.GRAD else self.wrt
        return tuple(map(self.op.argument_names.index, names))

    @property
    def params(self) -> Params:
        values = {name: self.form.values[name] for name in self.op.signature.defaults}
        chosen = {"dtype": self.case.fmt.name} if self.op.takes_dtype else {}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()} | chosen

    @property
    def shown_params(self) -> Params:
        """JSON has no infinity."""
        return {name: str(value) if value in (np.inf, -np.inf) else value for name, value in self.params.items()}

    def name(self, result: str = "{call}") -> OpName:
        """With a tangent or weights of ones, many second derivatives are zero, so the call brings its own."""
        given, check = list(self.traced.inputs), self.case.check
        arguments = {name: f"{{{at}}}" for at, name in enumerate(given)}
        if self.form.channels_last:
            arguments[given[0]] = "{channels_last}({0})"
        if self.form.fused:
            arguments[given[0]] = "({adjoint}({0}) * 1)"
        if check == Check.JVP2:
            arguments[self.wrt[0]] = f"({arguments[self.wrt[0]]} + {{{len(given)}}} * {{{len(given) + 1}}})"
        signature = self.case.name.signature
        if self.wrt and (check == Check.GRAD2 or self.op.outputs[0] in self.op.up_to_sign):
            if signature.several_outputs:
                result += "[0]"
            result = f"abs({result})" if self.op.outputs[0] in self.op.up_to_sign else result
            result = f"({result}) * {{{len(given)}}}" if check == Check.GRAD2 else result
            signature = replace(signature, several_outputs=False)
        wrapping = Wrapping(tuple(arguments.get(name, "None") for name in self.op.arguments), result)
        return replace(self.case.name, signature=replace(signature, wrapping=wrapping))

    @property
    def wrt_in_call(self) -> tuple[tuple[int, ...], ...]:
        given = list(self.traced.inputs)
        positions = tuple(map(given.index, self.wrt))
        if self.case.check.is_second_order:
            return ((len(given), positions[1]) if self.case.check == Check.JVP2 else positions,)
        return tuple((position,) for position in positions)

    def is_hermitian_gradient(self, output: int) -> bool:
        if not self.wrt or self.case.check.is_forward_mode:
            return False
        return self.op.arguments[self.op.argument_names[self.derivative_of(output)[-1]]].hermitian

    def shape_of(self, output: int) -> tuple[int, ...]:
        """The op's identities are numbered after the results."""
        if output < len(self.results):
            return self.results[output].shape
        identity = self.op.identities[output - len(self.results)]
        return self.op.sides(identity, self.traced.names, self.traced.outputs, self.case.fmt)[0].shape

    def showing(self, call: Call, output: int) -> Call | None:
        """The call, changed so that its first value is this output, or the left side of this identity."""
        op, inputs = self.op, self.traced.inputs
        if self.wrt:
            return replace(call, wrt=call.wrt[output : output + 1])
        if output < len(op.outputs):
            shown = f"abs({op.outputs[output]})" if op.outputs[output] in op.up_to_sign else op.outputs[output]
        elif not (shown := self._as_source(op.identities[output - len(op.outputs)].partition("==")[0])):
            return None
        if shown == op.outputs[0]:
            return call
        names, given = ", ".join([*op.outputs, *inputs]), ", ".join(f"{{{at}}}" for at in range(len(inputs)))
        body, star = (f"[{shown}]", "*") if len(op.outputs) > 1 else (shown, "")
        return replace(call, op=self.name(f"(lambda {names}: {body})({star}{{call}}, {given})"))

    def _as_source(self, side: str) -> str:
        """Empty unless it uses only arrays, operators and `adjoint`, which every library has."""
        try:
            tree = ast.parse(side.strip(), mode="eval")
        except SyntaxError:  # it has named steps
            return ""
        known = {*self.op.outputs, *self.traced.inputs, "adjoint"}
        is_plain = all(
            part.id in known if isinstance(part, ast.Name) else isinstance(part, _PLAIN_SYNTAX) and not _is_text(part)
            for part in ast.walk(tree)
        )
        return re.sub(r"\badjoint\(", "{adjoint}(", ast.unparse(tree)) if is_plain else ""


def _is_text(part: ast.AST) -> bool:
    return isinstance(part, ast.Constant) and isinstance(part.value, str | bytes)
