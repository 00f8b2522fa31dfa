"""How a kernel is handed its arrays: in which library, and in which dtype."""

import sys
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import numpy as np

from conformance.formats import Array, Format, format_of
from conformance.libraries.caller import Called, Function, FunctionCall, KernelLibrary, Leaf
from conformance.libraries.choice import BACKENDS, kernel_library


@dataclass(frozen=True)
class Handing:
    library: KernelLibrary
    is_foreign: bool = False  # the reference is in another library, so the kernel shares no parameter with it
    narrows_to: Format | None = None  # the dtype that it gets its wider floats in

    def call(self, kernel: Function, call: FunctionCall, reference: Function) -> Called:
        with self.surroundings(call):
            called = self.library.call(kernel, self.translated(call), reference)
        called.is_foreign = self.is_foreign
        return called

    def surroundings(self, call: FunctionCall) -> AbstractContextManager[object]:
        return self.library.holding_all_of(call.values if self.is_foreign else ())

    def translated(self, call: FunctionCall) -> FunctionCall:
        if not (self.is_foreign or self.narrows_to):
            return call
        pairs = [
            self._argument(leaf, values) if leaf.argument else (leaf, values)
            for leaf, values in zip(call.leaves, call.values, strict=True)
            if leaf.argument or not self.is_foreign
        ]
        state = self.library.no_state() if self.is_foreign else call.state
        return replace(call, leaves=[leaf for leaf, _ in pairs], values=[x for _, x in pairs], state=state)

    def _argument(self, leaf: Leaf, values: Array) -> tuple[Leaf, Array]:
        fmt = format_of(values.dtype)
        if self.narrows_to and fmt.kind == "float" and fmt.precision > self.narrows_to.precision:
            with np.errstate(over="ignore"):
                values = values.astype(self.narrows_to.dtype)
        original = self.library.array(leaf.values) if self.is_foreign else leaf.original
        return replace(leaf, original=original), values


def other_libraries(own: KernelLibrary) -> list[Handing]:
    """A kernel's library has been imported by the time that it has been called."""
    return [Handing(kernel_library(name), True) for name in BACKENDS if name in sys.modules and name != own.name]
