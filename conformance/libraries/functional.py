"""Calls a kernel of a library whose arrays are never written, and which differentiates functions."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from conformance.backends.refusals import describe
from conformance.formats import Array
from conformance.libraries import objects
from conformance.libraries.caller import Called, Function, FunctionCall, KernelLibrary, Leaf
from conformance.libraries.reach import Named


class FunctionalLibrary(KernelLibrary):
    has_memory, layouts = False, ()

    @abstractmethod
    def pull_back(
        self, function: Callable[..., list[Any]], arrays: Sequence[Any], cotangents: Sequence[Array]
    ) -> Sequence[Array | None]:
        """The gradient of each array."""

    def results(self, returned: Any) -> Iterable[Named]:
        return objects.results_in(returned)

    def like(self, leaf: Leaf, values: Array) -> Any:
        return self.array(values)

    def call(self, function: Function, call: FunctionCall, reference: Function) -> Called:
        def arrays() -> list[Any]:
            """New ones, since a kernel may donate them."""
            return [self.like(leaf, x) for leaf, x in zip(call.leaves, call.values, strict=True)]

        def outputs(given: Sequence[Any]) -> list[Any]:
            return call.select(call.run(function, given, self.results), given)

        first = outputs(arrays())
        called = Called(list(map(self.output, first)), is_native=self.are_native(first))
        wrt = [at for at, leaf in enumerate(call.leaves) if leaf.has_gradient]
        if not call.cotangents or len(called.outputs) != len(call.outputs):
            return called
        given = arrays()

        def differentiated(*varied: Any) -> list[Any]:
            chosen = dict(zip(wrt, varied, strict=True))
            results = outputs([chosen.get(at, x) for at, x in enumerate(given)])
            return [results[at] for at in call.cotangents]

        try:
            cotangents = [x.astype(np.asarray(called.outputs[at]).dtype) for at, x in call.cotangents.items()]
            found = self.pull_back(differentiated, [given[at] for at in wrt], cotangents)
            called.gradients = dict(zip(wrt, found, strict=True))
        except (Exception, SystemExit) as error:
            called.backward_error = describe(error)
        return called
