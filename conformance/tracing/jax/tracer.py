"""Walks a jaxpr: its calls, its control flow and its custom gradients."""

import traceback
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal, jaxprs_in_params

from conformance.formats import FORMATS, Array, Format
from conformance.program.arrays import moving
from conformance.program.arrays.evaluation import Program
from conformance.program.arrays.node import (
    Node,
    apply,
    current_source,
    data,
    made_at,
    number,
    placeholder,
)
from conformance.tracing.functions import ELEMENTWISE, elementwise
from conformance.tracing.jax.fallback import as_function, fallback
from conformance.tracing.jax.primitives import RULES
from conformance.tracing.trace import (
    RANDOM,
    Trace,
    Untraceable,
    first_of_the_users,
    fitted,
    is_users,
    outputs_of,
    with_own_gradient,
)

MOST_ITERATIONS = 10_000
_CALLS = ("jit", "pjit", "closed_call", "core_call", "call", "checkpoint", "remat", "remat2")
_CUSTOM = ("custom_jvp_call", "custom_vjp_call")


def path_names(path: Sequence[Any]) -> tuple[str, ...]:
    return tuple(jax.tree_util.keystr([key], simple=True) for key in path)


def _format(aval: Any) -> Format:
    if jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key):
        raise Untraceable(f"it {RANDOM}")
    if str(aval.dtype) not in FORMATS:
        raise Untraceable(f"an array of {aval.dtype} is not supported")
    return FORMATS[str(aval.dtype)]


def _constant(value: Any, aval: Any) -> Node:
    fmt = _format(aval)
    array = np.array(value, fmt.dtype)
    return data(array) if array.ndim else number(fmt.widen(array).item(), fmt, was_rounded=True)


class _Walk:
    def __init__(self, trace: Trace, example: dict[Node, Array]) -> None:
        self._trace, self._example = trace, example

    def closed(self, closed: Any, operands: Sequence[Node]) -> list[Node]:
        jaxpr = getattr(closed, "jaxpr", closed)
        known = dict(zip(jaxpr.invars, operands, strict=True))
        constants = dict(zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True))

        def read(atom: Any) -> Node:
            if isinstance(atom, Literal):
                return _constant(atom.val, atom.aval)
            if atom not in known:
                known[atom] = _constant(constants[atom], atom.aval)
            return known[atom]

        for equation in jaxpr.eqns:
            if not equation.outvars:  # such as a print
                continue
            frames = equation.source_info.traceback.frames if equation.source_info.traceback else ()
            source = first_of_the_users(((f.file_name, f.line_num) for f in frames), equation.primitive.name)
            # The frames inside one of JAX's own jitted functions are those of whoever called it first.
            outer = current_source()
            with made_at(
                type(source)(outer.file, outer.line, source.call) if outer.file and not _is_users(jaxpr) else source
            ):
                shapes = [(out.aval.shape, _format(out.aval)) for out in equation.outvars]
                found = self._equation(equation, list(map(read, equation.invars)), placeholder(*shapes[0]))
                for out, node, shape in zip(equation.outvars, found, shapes, strict=True):
                    known[out] = fitted(node, *shape)
        return list(map(read, jaxpr.outvars))

    def _equation(self, equation: Any, operands: list[Node], out: Node) -> Sequence[Node]:
        name, params = equation.primitive.name, equation.params
        if name in _CALLS or name in _CUSTOM:
            inner = params.get("jaxpr") or params["call_jaxpr"]
            results = self.closed(inner, operands)
            if name in _CALLS or not _is_users(inner.jaxpr):  # JAX's own custom rules are plain derivatives
                return results
            return [
                with_own_gradient(x, operands, partial(self._gradients, equation, operands, at))
                for at, x in enumerate(results)
            ]
        if name == "scan":
            return self._scan(operands, **params)
        if name == "while":
            return self._while(operands, **params)
        if name == "cond":
            return self.closed(params["branches"][int(self._value(operands[0]))], operands[1:])
        if name == "platform_index":
            return [number(int(as_function(equation)()[0]), out.fmt)]
        if name == "custom_linear_solve":
            return self._linear_solve(operands, **params)
        if name.startswith(("random_", "rng_", "threefry")):
            raise Untraceable(f"it {RANDOM}")
        if name in RULES and (found := RULES[name](out, *operands, **params)):
            return [found] if isinstance(found, Node) else found
        if name in ELEMENTWISE:
            return [elementwise(name, operands, out.fmt)]
        if "callback" in name or any(jaxprs_in_params(params)):
            raise Untraceable(f"{name} runs code that cannot be followed")
        return fallback(equation, operands)

    def _value(self, node: Node) -> Array:
        """On the inputs at hand, which the trace then depends on."""
        (value,) = Program([node]).run(self._example)
        self._trace.guard(node, value)
        return value

    def _gradients(self, equation: Any, operands: list[Node], output: int, cotangent: Node) -> list[Node | None]:
        wrt = [at for at, operand in enumerate(operands) if operand.has_gradient]

        def pull_back(cotangent: Any, *given: Any) -> Any:
            def call(*varied: Any) -> Any:
                chosen = dict(zip(wrt, varied, strict=True))
                return as_function(equation)(*(chosen.get(at, x) for at, x in enumerate(given)))[output]

            return jax.vjp(call, *(given[at] for at in wrt))[1](cotangent)

        nodes = [apply("conj", cotangent), *operands]
        found = dict(zip(wrt, self.closed(jax.make_jaxpr(pull_back)(*map(_abstract, nodes)), nodes), strict=True))
        return [apply("conj", found[at]) if at in found else None for at in range(len(operands))]

    def _scan(
        self, operands: list[Node], *, jaxpr: Any, num_consts: int, num_carry: int, length: int, reverse: bool, **_: Any
    ) -> list[Node]:
        fixed, carry, sequences = (
            operands[:num_consts],
            operands[num_consts:][:num_carry],
            operands[num_consts + num_carry :],
        )
        if not 0 < length <= MOST_ITERATIONS:
            raise Untraceable(f"a loop must have from 1 to {MOST_ITERATIONS:,} steps")
        emitted = {}
        for step in reversed(range(length)) if reverse else range(length):
            items = [moving.reshape(moving.along(x, 0, step, step + 1), x.shape[1:]) for x in sequences]
            results = self.closed(jaxpr, [*fixed, *carry, *items])
            carry, emitted[step] = results[:num_carry], results[num_carry:]
        return [
            *carry,
            *(moving.stack(items, 0) for items in zip(*(emitted[step] for step in range(length)), strict=True)),
        ]

    def _while(
        self, operands: list[Node], *, cond_jaxpr: Any, cond_nconsts: int, body_jaxpr: Any, body_nconsts: int
    ) -> list[Node]:
        fixed, carry = operands[cond_nconsts:][:body_nconsts], operands[cond_nconsts + body_nconsts :]
        for _ in range(MOST_ITERATIONS):
            (going,) = self.closed(cond_jaxpr, [*operands[:cond_nconsts], *carry])
            if going.shape:
                raise Untraceable("a while loop under vmap is not supported")
            if not self._value(going):
                return carry
            carry = self.closed(body_jaxpr, [*fixed, *carry])
        raise Untraceable(f"a loop must have at most {MOST_ITERATIONS:,} steps")

    def _linear_solve(self, operands: list[Node], *, const_lengths: Any, jaxprs: Any) -> list[Node]:
        if any(operand.has_gradient for operand in operands):
            raise Untraceable("the gradient of a linear solve is not supported; check the forward pass alone")
        start = const_lengths.matvec + const_lengths.vecmat
        return self.closed(
            jaxprs.solve, [*operands[start : start + const_lengths.solve], *operands[sum(const_lengths) :]]
        )


def _is_users(jaxpr: Any) -> bool:
    return is_users((jaxpr.debug_info.func_src_info or "").partition(" at ")[2].rpartition(":")[0])


def _abstract(node: Node) -> Any:
    return jax.ShapeDtypeStruct(node.shape, node.fmt.dtype)


def trace(call: Callable[..., Any], values: Sequence[Array], inputs: Sequence[Node]) -> Trace:
    """`call` takes an array for each input."""
    try:
        closed, shapes = jax.make_jaxpr(call, return_shape=True)(*map(_abstract, inputs))
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        lines = [(frame.filename, frame.lineno or 0) for frame in reversed(traceback.extract_tb(error.__traceback__))]
        reason = "it needs an array's values in Python, which jax.jit does not allow either; use jnp.where or lax.cond"
        raise Untraceable(reason, first_of_the_users(lines, "")) from None
    found = Trace()
    results = _Walk(found, dict(zip(inputs, values, strict=True))).closed(closed, inputs)
    paths = [path_names(path) for path, _ in jax.tree_util.tree_leaves_with_path(shapes)]
    outputs_of(found, zip(paths, results, strict=True), inputs, inputs)
    return found
