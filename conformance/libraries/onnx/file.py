"""What an ONNX file holds: its graph, its weights, and the arrays that it takes and gives."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx

from conformance.backends.refusals import describe
from conformance.errors import UsageError
from conformance.formats import FORMATS, Array, Format


class Unreadable(Exception):
    """Valid ONNX that the reader has no rule for."""


def format_for(element_type: int) -> Format:
    if not (fmt := FORMATS.get(onnx.helper.tensor_dtype_to_np_dtype(element_type).name)):
        raise Unreadable(f"the dtype {onnx.TensorProto.DataType.Name(element_type).lower()} is not supported")
    return fmt


def name_of_node(node: Any) -> str:
    """A name is optional, but every node has an output."""
    return str(node.name or next(filter(None, node.output), node.op_type))


@dataclass(frozen=True)
class FileInput:
    name: str
    fmt: Format
    sizes: tuple[int | str, ...] | None  # a string stands for any size, and None for any shape

    def takes(self, shape: tuple[int, ...]) -> bool:
        if self.sizes is None:
            return True
        fits = (isinstance(size, str) or size == given for size, given in zip(self.sizes, shape, strict=True))
        return len(self.sizes) == len(shape) and all(fits)

    def __str__(self) -> str:
        return self.name if self.sizes is None else f"{self.name} of shape [{', '.join(map(str, self.sizes))}]"


class OnnxFile:
    def __init__(self, source: Path | bytes) -> None:
        """Weights that lie in other files are read only when they are used."""
        self.label = source.name if isinstance(source, Path) else "the session's model"
        self.folder = str(source.parent) if isinstance(source, Path) else ""
        self._arrays: dict[str, Array] = {}
        try:
            self.proto = onnx.load_model_from_string(source.read_bytes() if isinstance(source, Path) else source)
        except Exception as error:
            raise UsageError(f"{self.label} cannot be read as ONNX: {describe(error)}") from None
        self.outputs: list[str] = [each.name for each in self.proto.graph.output]
        if not self.outputs:
            raise UsageError(f"{self.label} has no graph with an output")

    @cached_property
    def weights(self) -> dict[str, Any]:
        return {tensor.name: tensor for tensor in self.proto.graph.initializer}

    @property
    def is_quantised(self) -> bool:
        """It has a matrix of 8-bit integers among its weights."""
        kinds = onnx.TensorProto.INT8, onnx.TensorProto.UINT8
        return any(tensor.data_type in kinds and len(tensor.dims) > 1 for tensor in self.weights.values())

    @cached_property
    def inputs(self) -> list[FileInput]:
        """Those that must be given. Older files list their weights among them too."""
        return [self._input(each) for each in self.proto.graph.input if each.name not in self.weights]

    def _input(self, declared: Any) -> FileInput:
        kind = declared.type.tensor_type
        if not kind.elem_type:
            raise UsageError(f"the input {declared.name} of {self.label} is no tensor, which is not supported")
        sizes = tuple(
            x.dim_value if x.HasField("dim_value") and x.dim_value >= 0 else x.dim_param or "?" for x in kind.shape.dim
        )
        try:
            return FileInput(declared.name, format_for(kind.elem_type), sizes if kind.HasField("shape") else None)
        except Unreadable as error:
            raise UsageError(f"the input {declared.name} of {self.label}: {error}") from None

    def array(self, tensor: Any) -> Array:
        """A model is read once for each shape of its inputs, so its weights are kept."""
        if tensor.name not in self.weights or self.weights[tensor.name] is not tensor:
            return self._read(tensor)
        if tensor.name not in self._arrays:
            self._arrays[tensor.name] = self._read(tensor)
        return self._arrays[tensor.name]

    def _read(self, tensor: Any) -> Array:
        format_for(tensor.data_type)
        # Reading external data puts it into the tensor, and a model of over 2 GB could then not be written out.
        copy = onnx.TensorProto()
        copy.CopyFrom(tensor)
        array: Array = onnx.numpy_helper.to_array(copy, self.folder)
        return array
