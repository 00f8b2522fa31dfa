"""Tiny functions whose traces are known. JAX does not promise to keep the names and parameters in its jaxprs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from conformance.formats import Array
from conformance.program.arrays.node import Node
from conformance.tracing.hooks import HookProbe, require
from conformance.tracing.trace import Trace

Tracer = Callable[[Callable[..., Any], Sequence[Array], Sequence[Node], Sequence[bool]], Trace]


def check_hooks(trace: Tracer) -> None:
    probe = HookProbe(lambda function, x: trace(function, [np.ones(2, np.float32)], [x], [False]))
    with_vjp, with_jvp = jax.custom_vjp(jax.lax.floor), jax.custom_jvp(jax.lax.floor)
    with_vjp.defvjp(lambda x: (x, x), lambda x, cotangent: (cotangent * jax.lax.tanh(x),))
    with_jvp.defjvps(lambda tangent, y, x: tangent * jax.lax.tanh(x))
    checks = {
        "see into jax.jit": partial(probe.has, "sin", jax.jit(jax.lax.sin)),
        "follow a custom_vjp": partial(probe.has, "tanh", with_vjp),
        "follow a custom_jvp": partial(probe.has, "tanh", with_jvp),
        "see a callback": partial(probe.refuses, lambda x: jax.pure_callback(np.sin, x, jax.lax.stop_gradient(x))),
    }
    require(jax, checks)
