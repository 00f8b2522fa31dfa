"""Reads an ONNX graph into our own, for inputs of known shapes."""

import inspect
from collections import ChainMap
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import onnx

from conformance.backends.refusals import describe
from conformance.errors import UsageError
from conformance.formats import Array
from conformance.libraries.onnx import schemas
from conformance.libraries.onnx.file import OnnxFile, Unreadable, name_of_node
from conformance.libraries.onnx.operators import RULES
from conformance.libraries.onnx.step import ReadStep, reading, stored
from conformance.program.arrays.evaluation import Place, Program, Rounding
from conformance.program.arrays.formulas import widened
from conformance.program.arrays.node import Node, Source, constant, made_at
from conformance.tracing.trace import Trace

# An array, a sequence of them, or an optional one that is left out.
Value = Node | list[Node] | None
# Before this, operators broadcast by other rules.
OLDEST_OPSET = 7


class _AsStored(Rounding):
    """A size that is computed in floats has the roundings of its dtype."""

    replaces = True

    def result(self, node: Node, operands: Sequence[Array], value: Array, place: Place) -> Array:
        return node.fmt.round(value) if node.fmt.kind == "float" else value


@dataclass(frozen=True)
class _Surroundings:
    """Of the nodes of one graph or function."""

    values: MutableMapping[str, Value]
    opsets: Mapping[str, int]
    attributes: Mapping[str, Any] = field(default_factory=dict)  # those that the function was called with
    prefix: str = ""  # of its nodes' names
    source: Source | None = None  # in the body of one of ONNX's operators, that of the node that it stands for


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(owner: Any) -> dict[str, int]:
    return {_domain(each.domain): each.version for each in owner.opset_import}


@cache
def _keywords(rule: Callable[..., Any]) -> set[str]:
    return set(inspect.signature(rule).parameters)


class Reader:
    def __init__(self, file: OnnxFile, values: Mapping[Node, Array]) -> None:
        """`values` are those of the placeholders. `trace` gets a guard for each value that decides the graph."""
        self._file, self._values, self.trace = file, values, Trace()
        self._functions = {(each.domain, each.name, each.overload): each for each in file.proto.functions}
        self._opsets = _opsets(file.proto)
        if (version := self._opsets.get("", OLDEST_OPSET)) < OLDEST_OPSET:
            raise UsageError(f"{file.label} has opset {version}, and the oldest that is supported is {OLDEST_OPSET}")

    def outputs(self, inputs: Sequence[Node]) -> list[Node]:
        """Of the whole file, given a node for each of its inputs."""
        named: dict[str, Value] = {each.name: x for each, x in zip(self._file.inputs, inputs, strict=True)}
        found = self._graph(self._file.proto.graph, _Surroundings(named, self._opsets))
        for name, value in zip(self._file.outputs, found, strict=True):
            if not isinstance(value, Node):
                raise UsageError(f"the output {name} of {self._file.label} is no tensor, which is not supported")
        return [value for value in found if isinstance(value, Node)]

    def one_node(self, node: Any, given: Mapping[str, Value]) -> dict[str, Value]:
        """The outputs of one node of the main graph, by name."""
        values = ChainMap[str, Value]({}, dict(given))
        self._node(node, _Surroundings(values, self._opsets))
        return dict(values.maps[0])

    def _value_of(self, node: Node) -> Array:
        if node.exact_value is not None:
            return node.exact_value
        (value,) = Program([node]).run(self._values, _AsStored())
        self.trace.guard(node, node.fmt.array(value))
        return value

    def _graph(self, graph: Any, around: _Surroundings) -> list[Value]:
        for tensor in graph.initializer:
            try:
                with made_at(Source(call="initializer", module=tensor.name)):
                    around.values[tensor.name] = stored(self._file.array(tensor))
            except (Unreadable, OSError, ValueError, onnx.checker.ValidationError) as error:
                raise UsageError(f"{self._file.label}: the weight {tensor.name} cannot be read: {error}") from None
        for node in graph.node:
            self._node(node, around)
        if missing := [each.name for each in graph.output if each.name not in around.values]:
            raise UsageError(f"{self._file.label}: no node gives the output {missing[0]}")
        return [around.values[each.name] for each in graph.output]

    def _subgraph(self, graph: Any, around: _Surroundings, *inputs: Value) -> list[Value]:
        named = {each.name: x for each, x in zip(graph.input, inputs, strict=True)}
        return self._graph(graph, replace(around, values=ChainMap(named, around.values)))

    def _node(self, node: Any, around: _Surroundings) -> None:
        source = around.source or Source(call=node.op_type, module=around.prefix + name_of_node(node))
        try:
            if missing := [name for name in node.input if name and name not in around.values]:
                raise ValueError(f"no earlier node gives its input {missing[0]}")
            operands = [around.values[name] if name else None for name in node.input]
            with made_at(source):
                results = self._results(_with_attributes(node, around.attributes), operands, around, source)
                if any(node.output[len(results) :]):
                    raise Unreadable(f"only its first {len(results)} output(s) are supported")
                around.values.update(
                    (name, self._folded(x)) for name, x in zip(node.output, results, strict=False) if name
                )
        except UsageError:
            raise
        except (Unreadable, ValueError, TypeError, LookupError, ZeroDivisionError) as error:
            reason = error if isinstance(error, Unreadable) else describe(error)
            raise UsageError(
                f"{self._file.label}: the node {source.module} ({source.call}) cannot be read: {reason}"
            ) from error

    def _folded(self, x: Value) -> Value:
        """An integer that no input decides is exact, though floats may have gone into it."""
        if isinstance(x, Node) and not (x.is_variable or x.fmt.inexact) and x.exact_value is None:
            return constant(self._value_of(x), x.fmt)
        return x

    def _results(self, node: Any, operands: list[Value], around: _Surroundings, source: Source) -> list[Value]:
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            inner = _Surroundings({}, around.opsets, prefix=f"{source.module}/", source=around.source)
            return self._called(function, node, operands, inner)
        name = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
        version = around.opsets[node.domain]
        schema = schemas.schema_of(node, version)
        if rule := RULES.get(name):
            results = self._by_rule(rule, node, operands, around)
        elif schema and (found := self._by_body(schema, node, operands, around, source)):
            results = found
        else:
            raise Unreadable(f"the operator {name} is not supported")
        return [
            schemas.rounded_like_its_input(schema, at, x, operands) if isinstance(x, Node) else x
            for at, x in enumerate(results)
        ]

    def _by_rule(
        self, rule: Callable[..., Any], node: Any, operands: list[Value], around: _Surroundings
    ) -> list[Value]:
        if unknown := [each.name for each in node.attribute if each.name not in _keywords(rule)]:
            raise Unreadable(f"the attribute {unknown[0]} of {node.op_type} is not supported")
        attributes = {each.name: self._attribute(each, around) for each in node.attribute}
        while operands and operands[-1] is None:
            operands = operands[:-1]
        with reading(ReadStep(around.opsets[node.domain], len(node.output), self._value_of)):
            results = rule(*operands, **attributes)
        return list(results) if isinstance(results, tuple) else [results]

    def _attribute(self, attribute: Any, around: _Surroundings) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto):
            return self._file.array(value)
        if isinstance(value, onnx.GraphProto):
            return partial(self._subgraph, value, around)
        return value.decode() if isinstance(value, bytes) else value

    def _by_body(
        self, schema: Any, node: Any, operands: list[Value], around: _Surroundings, source: Source
    ) -> list[Value]:
        wide = [widened(x) if isinstance(x, Node) and x.fmt.bits == 16 else x for x in operands]
        if (body := schemas.body_of(schema, node, around.opsets[node.domain], wide)) is None:
            return []
        return self._called(body, node, wide, _Surroundings({}, around.opsets, source=source))

    def _called(self, function: Any, node: Any, operands: list[Value], inner: _Surroundings) -> list[Value]:
        inner.values.update(dict.fromkeys(function.input) | dict(zip(function.input, operands, strict=False)))
        attributes = {each.name: each for each in (*function.attribute_proto, *node.attribute)}
        inner = replace(inner, attributes=attributes, opsets={**inner.opsets, **_opsets(function)})
        for step in function.node:
            self._node(step, inner)
        return [inner.values.get(name) for name in function.output]


def _with_attributes(node: Any, given: Mapping[str, Any]) -> Any:
    """In a function, an attribute may stand for one of the call's. If that is not given, it is left out."""
    if node.domain == _domain(node.domain) and not any(each.ref_attr_name for each in node.attribute):
        return node
    filled = onnx.helper.make_node(
        node.op_type, node.input, node.output, domain=_domain(node.domain), overload=node.overload
    )
    for each in node.attribute:
        if (value := given.get(each.ref_attr_name) if each.ref_attr_name else each) is not None:
            filled.attribute.append(value)
            filled.attribute[-1].name = each.name
    return filled
