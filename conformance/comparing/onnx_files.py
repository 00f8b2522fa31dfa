"""Turns ONNX files and sessions into functions of the example, and leaves out of a comparison what they cannot do."""

import inspect
import keyword
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from conformance.comparing.example import UserExample
from conformance.comparing.options import CompareOptions, FunctionPair
from conformance.comparing.reference import TracedReference
from conformance.errors import UsageError
from conformance.libraries.caller import LEFT_IN
from conformance.libraries.choice import library_for
from conformance.libraries.graph_function import GraphFunction
from conformance.program.arrays.node import Node, NoValue
from conformance.results import Check

if TYPE_CHECKING:
    from conformance.libraries.onnx.model import OnnxModel

_LISTED = 4


class OnnxSession(Protocol):
    """ONNX Runtime's `InferenceSession`."""

    def get_providers(self) -> Any: ...


def is_onnx(given: Any) -> bool:
    if isinstance(given, str | os.PathLike):
        return os.fsdecode(given).endswith(".onnx")
    runtime = sys.modules.get("onnxruntime")
    return isinstance(given, GraphFunction) or bool(runtime and isinstance(given, runtime.InferenceSession))


def opened(given: Any) -> Any:
    """Anything but a file or a session is given back as it is."""
    if not is_onnx(given) or isinstance(given, GraphFunction):
        return given
    if missing := [name for name in ("onnx", "onnxruntime") if not find_spec(name)]:
        raise UsageError(f"an ONNX model needs {' and '.join(missing)}: pip install 'op-conformance[onnxruntime]'")
    from conformance.libraries.onnx.model import OnnxModel

    if not isinstance(given, str | os.PathLike):
        return OnnxModel(given)
    if not os.path.isfile(given):
        raise UsageError(f"{os.fsdecode(given)}: no such file")
    return OnnxModel(Path(given).absolute())


def only_values(options: CompareOptions) -> CompareOptions:
    if Check.GRAD in options.checks:
        raise UsageError("there is no gradient to check: an ONNX model has none")
    return replace(options, checks=(Check.FORWARD,))


def fitted(subject: FunctionPair, options: CompareOptions) -> tuple[FunctionPair, CompareOptions]:
    """Pairs the inputs and outputs of each side that `opened` made. Without such a side, nothing changes."""
    kernel, reference = subject.kernel, subject.reference
    if not (is_onnx(kernel) or is_onnx(reference)):
        return subject, options
    from conformance.libraries.onnx.model import OnnxModel

    if is_onnx(kernel) and is_onnx(reference):
        subject = _in_numpy(subject)
    options, args = only_values(options), subject.examples[0]
    if isinstance(reference, OnnxModel):
        reference.__signature__ = _named_like_the_inputs(reference, args, subject.kwargs)
    plain = CompareOptions(options.checks, seed=options.seed, outputs=options.outputs)
    example = UserExample(library_for((args, subject.kwargs)), reference, args, subject.kwargs, plain)
    for model in (each for each in (reference, kernel) if isinstance(each, OnnxModel)):
        _pair_inputs(model, subject, example)
    if not isinstance(kernel, OnnxModel):
        return subject, options
    kernel.require_to_run()
    if kernel is reference:
        return subject, options
    # A runtime copies every input into a layout of its own. ONNX does not say what a maximum makes of a NaN.
    options, notes = replace(options, layouts=False, may_lose_nan=True), []
    if left_out := _pair_outputs(kernel, _outputs_of(subject, example, plain)):
        if options.outputs:
            raise UsageError(f"{kernel.file.label} has no output {_listed(left_out)}")
        options = replace(options, outputs=tuple(kernel.outputs))
        notes.append(f"{kernel.file.label} has no output {_listed(left_out)}, so only the others are judged")
    if kernel.file.is_quantised and not (options.precision or is_onnx(reference)):
        notes.append(f'{kernel.file.label} is quantised, which only precision="int8" (--precision int8) allows for')
    # A float array that it does not take is a weight, of which it has a copy.
    if options.vary is None and (own := [x.name for x in example.leaves if x.is_float and x.name in kernel.not_taken]):
        options = replace(options, vary=tuple(x.name for x in example.varied if x.name not in own))
        notes.append(f"{kernel.file.label} has no input for {_listed(own)}, so only its float inputs are varied")
    return replace(subject, notes=(*subject.notes, *notes)), options


def _in_numpy(subject: FunctionPair) -> FunctionPair:
    """Where both sides are ONNX, the example's library has no part."""

    def converted(arguments: Any) -> Any:
        library = library_for((subject.examples[0], subject.kwargs))
        found, rebuild = library.flatten(arguments)
        return rebuild([library.to_numpy(x) if library.is_array(x) else x for _, x in found])

    make = subject.make_example
    return replace(
        subject, examples=list(map(converted, subject.examples)), kwargs=converted(dict(subject.kwargs)),
        make_example=make and (lambda **sizes: converted(make(**sizes))),
    )  # fmt: skip


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_LISTED]) + (f" and {len(names) - _LISTED} more" if len(names) > _LISTED else "")


def _named_like_the_inputs(model: "OnnxModel", args: Sequence[Any], kwargs: Mapping[str, Any]) -> inspect.Signature:
    """So that options and findings name the arguments as the file does."""
    from conformance.libraries.onnx.pairing import as_identifier

    taken = set(map(as_identifier, kwargs))
    names = list(dict.fromkeys(name for x in model.file.inputs if (name := as_identifier(x.name)) not in taken))
    is_flat = len(args) <= len(names) and all(hasattr(x, "shape") for x in args)
    if not (is_flat and all(name.isidentifier() and not keyword.iskeyword(name) for name in names)):
        return inspect.Signature()
    return inspect.Signature([inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names])


def _pair_inputs(model: "OnnxModel", subject: FunctionPair, example: UserExample) -> None:
    from conformance.libraries.onnx.pairing import ExamplePart

    library, parts = example.library, []
    found = library.flatten((tuple(subject.examples[0]), dict(subject.kwargs)))[0]
    for name, (path, x) in zip(example.names, found, strict=False):
        shape = tuple(x.shape) if library.is_array(x) else None
        parts.append(ExamplePart(name, shape, x if isinstance(x, int | float | str) else None, path[0] == "1"))
    model.take(parts)
    for args in subject.examples:
        model.require_to_take(args, subject.kwargs)


def _outputs_of(subject: FunctionPair, example: UserExample, options: CompareOptions) -> dict[str, Node]:
    """Those of the reference that are asked for, by their paths in what it returns."""
    try:
        trace = TracedReference(subject.reference, example, example.call({}), options).trace
    except NoValue as error:
        raise UsageError(str(error)) from None
    returned = list(trace.outputs.items())[: len(trace.outputs) - len(trace.written)]
    return {path: node for path, node in returned if not path.startswith(LEFT_IN)}


def _pair_outputs(kernel: "OnnxModel", wanted: Mapping[str, Node]) -> list[str]:
    """By name, or else by order. Gives those that the kernel lacks, if they pair by name."""
    own, shared = kernel.file.outputs, [name for name in wanted if name in kernel.file.outputs]
    if shared and (len(shared) == len(wanted) or len(own) != len(wanted)):
        kernel.outputs = {name: wanted[name].fmt for name in shared}
        return [name for name in wanted if name not in shared]
    if len(own) == len(wanted):
        # A name in common keeps its place, and the others fill the rest.
        rest = (name for name in own if name not in shared)
        kernel.outputs = {name if name in shared else next(rest): node.fmt for name, node in wanted.items()}
    return []
