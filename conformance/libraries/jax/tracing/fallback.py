"""A primitive that needs JAX itself: for the conventions of a factorisation, or else for all of it, in float64."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from conformance.formats import Array, format_of
from conformance.libraries.jax.tracing.extensions import ClosedJaxpr, DebugInfo, Jaxpr, Var, jaxpr_as_fun
from conformance.libraries.jax.tracing.factorisations import RULES
from conformance.program.arrays.node import Node
from conformance.tracing.factorisations import convention, preferred
from conformance.tracing.trace import by_the_library


def as_function(equation: Any) -> Callable[..., Any]:
    """From its operands, literals included, to a list of its results."""
    variables = [Var(each.aval) for each in equation.invars]
    alone = equation.replace(invars=variables, outvars=[Var(each.aval) for each in equation.outvars])
    names = DebugInfo("compare", equation.primitive.name, None, None)
    jaxpr = Jaxpr([], variables, alone.outvars, [alone], equation.effects, names)
    return jaxpr_as_fun(ClosedJaxpr(jaxpr, []))  # type: ignore[no-any-return]


def is_differentiable(equation: Any, operands: Sequence[Node]) -> bool:
    def backward(*given: Any) -> Any:
        def call(varied: dict[int, Any]) -> list[Any]:
            results = as_function(equation)(*(varied.get(at, x) for at, x in enumerate(given)))
            return [y for y in results if format_of(y.dtype).inexact]

        results, pull_back = jax.vjp(call, {at: x for at, x in enumerate(given) if operands[at].has_gradient})
        return pull_back(results)

    try:
        jax.eval_shape(backward, *(jax.ShapeDtypeStruct(x.shape, x.fmt.dtype) for x in operands))
    except (NotImplementedError, TypeError, ValueError):
        return False
    return True


def fallback(equation: Any, operands: Sequence[Node]) -> list[Node]:
    if equation.params.get("preferred_element_type") and format_of(equation.outvars[0].aval.dtype).inexact:
        equation = equation.replace(params={**equation.params, "preferred_element_type": None})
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
    nodes = [
        by_the_library(operands, *result, partial(value, at), partial(gradient, at))
        for at, result in enumerate(results)
    ]
    rule = RULES.get(equation.primitive.name)
    if not rule or not all(operand.size for operand in operands):
        return nodes
    theirs = [convention(partial(value, at), operands, *result) for at, result in enumerate(results)]
    return preferred(rule(theirs, *operands, **equation.params), nodes)
