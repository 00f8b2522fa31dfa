"""Tiny functions whose traces are known. JAX does not promise to keep the names and parameters in its jaxprs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from conformance.formats import Array
from conformance.program.arrays.node import FLOAT32, Node, in_order, placeholder
from conformance.program.arrays.reverse import pull_back
from conformance.tracing.hooks import require
from conformance.tracing.trace import Trace, Untraceable

Tracer = Callable[[Callable[..., Any], Sequence[Array], Sequence[Node], Sequence[bool]], Trace]


def check_hooks(trace: Tracer) -> None:
    def operations(function: Callable[[Any], Any]) -> set[str]:
        """Of the output and its gradient."""
        x = placeholder((2,), FLOAT32, differentiated=True)
        (output,) = trace(function, [np.ones(2, np.float32)], [x], [False]).outputs.values()
        gradients = pull_back([(output, placeholder(output.shape, output.fmt))], [x])
        return {node.op for node in in_order([output, *filter(None, gradients)])}

    def has(op: str, function: Callable[[Any], Any]) -> bool:
        return op in operations(function)

    def refuses(function: Callable[[Any], Any]) -> bool:
        try:
            operations(function)
        except Untraceable:
            return True
        return False

    with_vjp, with_jvp = jax.custom_vjp(jax.lax.floor), jax.custom_jvp(jax.lax.floor)
    with_vjp.defvjp(lambda x: (x, x), lambda x, cotangent: (cotangent * jax.lax.tanh(x),))
    with_jvp.defjvps(lambda tangent, y, x: tangent * jax.lax.tanh(x))
    checks = {
        "see into jax.jit": partial(has, "sin", jax.jit(jax.lax.sin)),
        "follow a custom_vjp": partial(has, "tanh", with_vjp),
        "follow a custom_jvp": partial(has, "tanh", with_jvp),
        "see a callback": partial(refuses, lambda x: jax.pure_callback(np.sin, x, jax.lax.stop_gradient(x))),
    }
    require(jax, checks)
