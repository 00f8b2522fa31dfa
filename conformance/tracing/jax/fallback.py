"""A primitive that has no rule: JAX computes it, and its gradient, in float64."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Var, jaxpr_as_fun

from conformance.formats import Array, format_of
from conformance.program.arrays.node import Node
from conformance.tracing.trace import by_the_library


def as_function(equation: Any) -> Callable[..., Any]:
    """From its operands, literals included, to a list of its results."""
    variables = [Var(each.aval) for each in equation.invars]
    alone = equation.replace(invars=variables, outvars=[Var(each.aval) for each in equation.outvars])
    names = jax.extend.core.DebugInfo("compare", equation.primitive.name, None, None)
    jaxpr = Jaxpr([], variables, alone.outvars, [alone], equation.effects, names)
    return jaxpr_as_fun(ClosedJaxpr(jaxpr, []))  # type: ignore[no-any-return]


def fallback(equation: Any, operands: Sequence[Node]) -> list[Node]:
    call = as_function(equation)

    def value(output: int, *arrays: Array) -> Array:
        with jax.enable_x64():
            return np.asarray(call(*map(jax.numpy.asarray, arrays))[output])

    def gradient(output: int, at: int, cotangent: Array, *arrays: Array) -> Array:
        with jax.enable_x64():
            given = list(map(jax.numpy.asarray, arrays))
            _, pull_back = jax.vjp(lambda x: call(*given[:at], x, *given[at + 1 :])[output], given[at])
            return np.asarray(pull_back(cotangent.conj())[0]).conj()

    results = [(each.aval.shape, format_of(each.aval.dtype)) for each in equation.outvars]
    return [
        by_the_library(operands, *result, partial(value, at), partial(gradient, at))
        for at, result in enumerate(results)
    ]
