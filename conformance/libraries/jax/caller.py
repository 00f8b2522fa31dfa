"""JAX's arrays, in any of its pytrees."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from conformance.backends import cpu
from conformance.backends.refusals import describe
from conformance.formats import Array
from conformance.libraries.caller import Called, Function, FunctionCall, Library, Path
from conformance.libraries.jax.tracing.tracer import path_names, trace
from conformance.libraries.reach import Named
from conformance.program.arrays.node import Node
from conformance.results import BackendInfo
from conformance.tracing.repeatable import repeatable
from conformance.tracing.trace import Trace


class JaxLibrary(Library):
    name = "jax"
    compiles_each_shape, has_memory, layouts = True, False, ()

    def is_array(self, value: Any) -> bool:
        return isinstance(value, jax.Array) and not jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)

    def wants_gradient(self, array: Any) -> bool:
        return True

    def info(self, array: Any) -> BackendInfo:
        device = next(iter(array.devices()))
        name = "" if device.platform == "cpu" else str(device.device_kind)
        path = cpu.hardware(cpu.xla_cap())
        return BackendInfo(version=jax.__version__, device=device.platform, device_name=name, cpu_path=path)

    def flatten(self, value: Any) -> tuple[list[tuple[Path, Any]], Callable[[Sequence[Any]], Any]]:
        found, structure = jax.tree_util.tree_flatten_with_path(value)
        return [(path_names(path), leaf) for path, leaf in found], structure.unflatten

    def _results(self, returned: Any) -> list[Named]:
        return [(".".join(path), leaf) for path, leaf in self.flatten(returned)[0] if not isinstance(leaf, str)]

    def trace(self, reference: Function, call: FunctionCall, inputs: Sequence[Node]) -> Trace:
        weak = [leaf.original.weak_type for leaf in call.leaves]
        once = partial(trace, lambda *arrays: call.apply(reference, arrays, self._results), call.values, inputs, weak)
        is_example = all(x is leaf.values for leaf, x in zip(call.leaves, call.values, strict=True))
        return repeatable(once, reference) if is_example else once()

    def accepts(self, reference: Function, call: FunctionCall) -> bool:
        def outputs(*arrays: Any) -> Any:
            return call.apply(reference, arrays, self._results)

        try:
            jax.eval_shape(outputs, *(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in call.values))
        except Exception:
            return False
        return True

    def call(self, function: Function, call: FunctionCall, reference: Function) -> Called:
        def arrays() -> list[Any]:
            """New ones, since a kernel may donate them."""
            return [_like(leaf.original, x) for leaf, x in zip(call.leaves, call.values, strict=True)]

        def outputs(given: Sequence[Any]) -> list[Any]:
            return call.select(call.run(function, given, self._results), given)

        called = Called(list(map(self.output, outputs(arrays()))))
        wrt = [at for at, leaf in enumerate(call.leaves) if leaf.has_gradient]
        if not call.cotangents or len(called.outputs) != len(call.outputs):
            return called
        given = arrays()

        def differentiated(*varied: Any) -> list[Any]:
            chosen = dict(zip(wrt, varied, strict=True))
            results = outputs([chosen.get(at, x) for at, x in enumerate(given)])
            return [results[at] for at in call.cotangents]

        try:
            results, pull_back = jax.vjp(differentiated, *(given[at] for at in wrt))
            # JAX's convention for complex values is the conjugate of ours.
            cotangents = [_conjugate(x).astype(y.dtype) for x, y in zip(call.cotangents.values(), results, strict=True)]
            called.gradients = {at: _conjugate(np.array(x)) for at, x in zip(wrt, pull_back(cotangents), strict=True)}
        except (Exception, SystemExit) as error:
            called.backward_error = describe(error)
        return called


def _like(original: Any, values: Array) -> Any:
    if original.weak_type:  # an update keeps a dtype weak, which no conversion does
        return jax.numpy.resize(original, values.shape).at[...].set(values).copy()
    return jax.device_put(values.copy(), original.sharding)


def _conjugate(array: Any) -> Any:
    return array.conj() if np.iscomplexobj(array) else array


LIBRARY = JaxLibrary()
