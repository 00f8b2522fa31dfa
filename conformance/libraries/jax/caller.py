"""JAX's arrays, in any of its pytrees."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import jax
import numpy as np

from conformance.backends import cpu
from conformance.formats import Array
from conformance.libraries.caller import Function, FunctionCall, Leaf, Library, Path
from conformance.libraries.functional import FunctionalLibrary
from conformance.libraries.jax.tracing.tracer import path_names, trace
from conformance.libraries.reach import Named
from conformance.program.arrays.node import Node
from conformance.results import BackendInfo
from conformance.tracing.repeatable import repeatable
from conformance.tracing.trace import Trace


class JaxLibrary(FunctionalLibrary, Library):
    name = "jax"
    compiles_each_shape = True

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

    def results(self, returned: Any) -> list[Named]:
        return [(".".join(path), leaf) for path, leaf in self.flatten(returned)[0] if not isinstance(leaf, str)]

    def trace(self, reference: Function, call: FunctionCall, inputs: Sequence[Node]) -> Trace:
        weak = [leaf.original.weak_type for leaf in call.leaves]
        once = partial(trace, lambda *arrays: call.apply(reference, arrays, self.results), call.values, inputs, weak)
        is_example = all(x is leaf.values for leaf, x in zip(call.leaves, call.values, strict=True))
        return repeatable(once, reference) if is_example else once()

    def accepts(self, reference: Function, call: FunctionCall) -> bool:
        def outputs(*arrays: Any) -> Any:
            return call.apply(reference, arrays, self.results)

        try:
            jax.eval_shape(outputs, *(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in call.values))
        except Exception:
            return False
        return True

    def array(self, values: Array) -> Any:
        return jax.numpy.array(values)

    def like(self, leaf: Leaf, values: Array) -> Any:
        if leaf.original.weak_type:  # an update keeps a dtype weak, which no conversion does
            return jax.numpy.resize(leaf.original, values.shape).at[...].set(values).copy()
        return jax.device_put(values.copy(), leaf.original.sharding)

    def holding_all_of(self, arrays: Sequence[Array]) -> AbstractContextManager[Any]:
        is_wide = any(x.dtype.name in ("float64", "complex128") for x in arrays)
        return jax.enable_x64(True) if is_wide else nullcontext()

    def pull_back(
        self, function: Callable[..., list[Any]], arrays: Sequence[Any], cotangents: Sequence[Array]
    ) -> Sequence[Array | None]:
        """JAX's convention for complex values is the conjugate of ours."""
        found = jax.vjp(function, *arrays)[1](list(map(_conjugate, cotangents)))
        return [_conjugate(np.array(x)) for x in found]


def _conjugate(array: Any) -> Any:
    return array.conj() if np.iscomplexobj(array) else array


LIBRARY = JaxLibrary()
