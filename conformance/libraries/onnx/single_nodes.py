"""Runs a model with the outputs of all its nodes exposed, and judges each node on the inputs that it really got."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from conformance.engine.allowance import Allowance
from conformance.engine.model import Model
from conformance.engine.sampler import Sampler
from conformance.engine.scores import Score, score, small_part
from conformance.engine.stopping import Answer, Tests
from conformance.errors import UsageError
from conformance.formats import FORMATS, Array, format_of
from conformance.libraries.onnx import runtime
from conformance.libraries.onnx.file import OnnxFile, Unreadable, name_of_node
from conformance.libraries.onnx.reader import Reader
from conformance.program.arrays.node import Node, Source, placeholder
from conformance.program.arrays.reducing import with_error


@dataclass(frozen=True)
class NodeRun:
    node: Any
    inputs: Mapping[str, Array]
    outputs: Mapping[str, Array]

    @property
    def name(self) -> str:
        return name_of_node(self.node)

    @property
    def source(self) -> Source:
        return Source(call=self.node.op_type, module=self.name)

    @property
    def rounds(self) -> bool:
        """It may, since it has floats on both sides."""
        return all(any(format_of(x.dtype).inexact for x in side.values()) for side in (self.inputs, self.outputs))


def node_runs(file: OnnxFile, settings: runtime.SessionSettings, feeds: Mapping[str, Array]) -> list[NodeRun]:
    """Those of the main graph that take and give arrays of known dtypes. There are none if it does not run so."""
    exposed = onnx.ModelProto()
    exposed.CopyFrom(file.proto)
    names = [name for node in file.proto.graph.node for name in node.output if name]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in file.outputs)
    try:
        values = {**feeds, **runtime.run(settings.start(exposed.SerializeToString(), file.folder), feeds, names)}
    except Exception:
        return []
    found = []
    for node in (node for node in file.proto.graph.node if node.input):
        try:
            inputs = {x: values[x] if x in values else file.array(file.weights[x]) for x in filter(None, node.input)}
            outputs = {name: values[name] for name in filter(None, node.output)}
        except (KeyError, Unreadable):
            continue
        if all(x.dtype.name in FORMATS for x in (*inputs.values(), *outputs.values())):
            found.append(NodeRun(node, inputs, outputs))
    return found


def model_of(file: OnnxFile, run: NodeRun) -> bytes:
    """A file with that node alone."""
    inputs, outputs = (
        [onnx.helper.make_tensor_value_info(k, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for k, x in side]
        for side in (run.inputs.items(), run.outputs.items())
    )
    graph, whole = onnx.helper.make_graph([run.node], run.name, inputs, outputs), file.proto
    model = onnx.helper.make_model(
        graph, opset_imports=whole.opset_import, functions=whole.functions, ir_version=max(whole.ir_version, 4)
    )
    return bytes(model.SerializeToString())


class _OfOneNode(Tests):
    def score(self, answer: Answer) -> Score:
        """A runtime's polynomials are good to a rounding of the typical value, and not of each small one."""
        truth = self.sampler.truths[answer.quantity]
        return score(truth, answer.got, small_part(truth) if isinstance(truth, Allowance) else 0)

    def look_at(self, answer: Answer) -> None:
        answer.score = self.score(answer)


def fault_of(file: OnnxFile, run: NodeRun) -> str:
    """Empty if the node is right, or if it cannot be read alone."""
    given = {name: placeholder(x.shape, format_of(x.dtype)) for name, x in run.inputs.items()}
    values = {given[name]: x for name, x in run.inputs.items()}
    # A runtime that works in float32 may hand the next node more digits than it shows us.
    read = {name: with_error(x, 1) if x.fmt.inexact and x.fmt.bits == 16 else x for name, x in given.items()}
    try:
        found = Reader(file, values).one_node(run.node, read)
    except UsageError:
        return ""
    pairs = [(node, got) for name, got in run.outputs.items() if isinstance(node := found.get(name), Node)]
    lead = f"ONNX Runtime's {run.node.op_type} is wrong on its own inputs"
    for node, got in pairs:
        if node.shape != got.shape:
            return f"{lead}: it gives the shape {list(got.shape)}, not {list(node.shape)}"
    sampler = Sampler(Model([node for node, _ in pairs]), values, (0,))
    answers = [Answer(at, got.reshape(-1)) for at, (_, got) in enumerate(pairs)]
    # Most nodes only move values, and need no noise runs.
    answers = [each for each in answers if not np.array_equal(each.got, sampler.truths[each.quantity].value)]
    _OfOneNode(sampler).settle(answers, 1)
    wrong = (each for each in answers if each.score.fault)
    return next((f"{lead}: {_how_far(each, sampler)}" for each in wrong), "")


def _how_far(answer: Answer, sampler: Sampler) -> str:
    found, truth = answer.score, sampler.truths[answer.quantity]
    if not isinstance(truth, Allowance) or found.nonfinite:
        return f"{found.failing:,} of {answer.got.size:,} values are wrong"
    error, allowed = found.in_norm(found.error_squares), found.in_norm(found.variances)
    return f"off by {error:.2g} of its size, where rounding explains {allowed:.2g}"
