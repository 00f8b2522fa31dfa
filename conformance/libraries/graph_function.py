"""A function that is a graph already, as an ONNX file is. It takes any library's arrays, and has no gradients."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from conformance.formats import Array
from conformance.libraries.recording import LibraryCall
from conformance.program.arrays.node import Node
from conformance.tracing.trace import Trace


class GraphFunction(ABC):
    """`inputs` and `values` have an entry for each array among the example's arguments, in the example's order."""

    @abstractmethod
    def trace(self, inputs: Sequence[Node], values: Sequence[Array]) -> Trace:
        """Each node's source has the function's own node as its `module`. It may raise `UsageError`."""

    @abstractmethod
    def first_wrong_node(self, values: Sequence[Array]) -> tuple[str, str] | None:
        """The name of the first node that the runtime gets wrong on its own inputs, and a sentence on how."""

    @abstractmethod
    def calls(self, values: Sequence[Array]) -> list[LibraryCall]:
        """Each node as a function of its own, with the inputs that it really got."""
