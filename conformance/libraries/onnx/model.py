"""An ONNX file or session, as a function of the example's arguments."""

import inspect
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from conformance.backends.refusals import describe
from conformance.errors import UsageError
from conformance.formats import Array, Format, format_of
from conformance.libraries.choice import library_for
from conformance.libraries.graph_function import GraphFunction
from conformance.libraries.onnx import runtime, single_nodes
from conformance.libraries.onnx.file import OnnxFile
from conformance.libraries.onnx.pairing import ExamplePart, as_input, paired
from conformance.libraries.onnx.reader import Reader
from conformance.libraries.onnx.step import stored
from conformance.libraries.recording import LibraryCall
from conformance.program.arrays.node import Node, cast
from conformance.tracing.trace import Trace


class OnnxModel(GraphFunction):
    """It can be called once `take` has told it the example."""

    def __init__(self, model: Any, settings: runtime.SessionSettings | None = None) -> None:
        """`model` is a path, a file's content or a session."""
        is_session = not isinstance(model, Path | bytes)
        self._source = runtime.source_of(model) if is_session else model
        self._settings = runtime.SessionSettings.of(model) if is_session else settings or runtime.SessionSettings()
        self._session = model if is_session else None
        self.__name__ = self._source.stem if isinstance(self._source, Path) else "session"
        self.__signature__ = inspect.Signature()
        self._parts: Sequence[ExamplePart] = ()
        self._places: Sequence[int] = ()  # of each of the file's inputs, among those
        # Those that it gives, each with the dtype that its integers are converted to.
        self.outputs: Mapping[str, Format | None] = dict.fromkeys(self.file.outputs)

    def __getstate__(self) -> dict[str, Any]:
        """Another process starts a session of its own."""
        return {key: value for key, value in vars(self).items() if key != "file"} | {"_session": None}

    @cached_property
    def file(self) -> OnnxFile:
        return OnnxFile(self._source)

    def take(self, parts: Sequence[ExamplePart]) -> None:
        self._parts, self._places = parts, paired(self.file, parts)

    @property
    def not_taken(self) -> list[str]:
        """The example's arrays that the file has no input for."""
        return [x.name for at, x in enumerate(self._parts) if x.shape is not None and at not in self._places]

    def require_to_take(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        try:
            self._feeds(_flattened(args, kwargs))
        except ValueError as error:
            raise UsageError(f"the example does not fit {self.file.label}: {error}") from None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        results = runtime.run(self._started(), self._feeds(_flattened(args, kwargs)), list(self.outputs))
        # JAX would sort the keys of a plain dict.
        return OrderedDict((name, _in_width(y, self.outputs[name])) for name, y in results.items())

    def _started(self) -> Any:
        if self._session is None:
            try:
                self._session = self._settings.start(self._source)
            except Exception as error:
                raise UsageError(f"ONNX Runtime cannot load {self.file.label}: {describe(error)}") from None
        return self._session

    def require_to_run(self) -> None:
        self._started()

    def _feeds(self, leaves: Sequence[Any]) -> dict[str, Array]:
        """What the file has no input for was fixed when it was exported, so it refuses any change of that."""
        if len(leaves) != len(self._parts):
            raise ValueError("the arguments are not of the same kind as those of the first example")
        for at, (part, leaf) in enumerate(zip(self._parts, leaves, strict=True)):
            is_same = tuple(leaf.shape) == part.shape if part.shape is not None else part.value in (None, leaf)
            if not (is_same or at in self._places):
                raise ValueError(f"it has no input for {part.name}, so that must stay as it is in the first example")
        return {each.name: as_input(leaves[at], each) for each, at in zip(self.file.inputs, self._places, strict=True)}

    def _among_the_parts(self, arrays: Sequence[Any]) -> list[Any]:
        given = iter(arrays)
        return [part.value if part.shape is None else next(given) for part in self._parts]

    def trace(self, inputs: Sequence[Node], values: Sequence[Array]) -> Trace:
        try:
            feeds = self._feeds(self._among_the_parts(values))
        except ValueError as error:
            raise UsageError(f"the arguments do not fit {self.file.label}: {error}") from None
        nodes, reader = self._among_the_parts(inputs), Reader(self.file, dict(zip(inputs, values, strict=True)))
        given = [
            cast(nodes[at], each.fmt) if isinstance(nodes[at], Node) else stored(feeds[each.name])
            for each, at in zip(self.file.inputs, self._places, strict=True)
        ]
        found = dict(zip(self.file.outputs, reader.outputs(given), strict=True))
        reader.trace.outputs = {name: found[name] for name in self.outputs}
        return reader.trace

    def _node_runs(self, values: Sequence[Array]) -> list[single_nodes.NodeRun]:
        return single_nodes.node_runs(self.file, self._settings, self._feeds(self._among_the_parts(values)))

    def first_wrong_node(self, values: Sequence[Array]) -> tuple[str, str] | None:
        faults = ((each.name, single_nodes.fault_of(self.file, each)) for each in self._node_runs(values))
        return next((each for each in faults if each[1]), None)

    def calls(self, values: Sequence[Array]) -> list[LibraryCall]:
        runs = (each for each in self._node_runs(values) if each.rounds)
        return [LibraryCall(x.source, self._alone(x), list(x.inputs.values()), "", "", ()) for x in runs]

    def _alone(self, run: single_nodes.NodeRun) -> Callable[..., Any]:
        alone = OnnxModel(single_nodes.model_of(self.file, run), self._settings)
        alone.take([ExamplePart(name, x.shape) for name, x in run.inputs.items()])
        return alone


def _flattened(args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    arguments = (tuple(args), dict(kwargs))
    return [leaf for _, leaf in library_for(arguments).flatten(arguments)[0]]


def _in_width(y: Array, fmt: Format | None) -> Array:
    """ONNX has its indices in int64, whatever the reference has."""
    if not (fmt and fmt.kind == format_of(y.dtype).kind == "int"):
        return y
    return converted if np.array_equal(converted := y.astype(fmt.dtype), y) else y
