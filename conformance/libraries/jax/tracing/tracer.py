"""Walks a jaxpr: its calls, its control flow and its custom gradients."""

import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import jax
import numpy as np

from conformance.formats import FORMATS, Array, Format
from conformance.libraries.jax.tracing.extensions import Literal, jaxprs_in_params
from conformance.libraries.jax.tracing.fallback import as_function, fallback, is_differentiable
from conformance.libraries.jax.tracing.primitives import RULES
from conformance.libraries.jax.tracing.self_check import check_hooks
from conformance.program.arrays import moving
from conformance.program.arrays.elementwise import wide_dtype
from conformance.program.arrays.node import (
    Node,
    Source,
    apply,
    current_source,
    data,
    made_at,
    number,
    placeholder,
    where,
)
from conformance.program.arrays.schedule import steps_to
from conformance.tracing.functions import ELEMENTWISE, elementwise
from conformance.tracing.trace import (
    RANDOM,
    Trace,
    Untraceable,
    first_of_the_users,
    fitted,
    is_users,
    outputs_of,
    raising_line,
    with_own_gradient,
)

MOST_ITERATIONS = 10_000
CALLS = ("jit", "pjit", "closed_call", "core_call", "call", "checkpoint", "remat", "remat2")
_OPAQUE = ("ffi_call", "call_exported", "call_tf")
_CUSTOM = ("custom_jvp_call", "custom_vjp_call")
# The custom rules in these files of JAX are plain derivatives, so the graph's own are used, and can judge them.
_PLAIN_RULES = re.compile(r"jax._src.(nn.functions|lax.other)\.py$")
_FORWARD_ONLY = "pass check='forward' to leave gradients out"

_Run = Callable[[Any, Sequence[Node]], list[Node]]  # walks a jaxpr


def path_names(path: Sequence[Any]) -> tuple[str, ...]:
    return tuple(jax.tree_util.keystr([key], simple=True) for key in path)


def _format(aval: Any) -> Format:
    if not isinstance(aval, jax.core.ShapedArray):
        raise Untraceable(f"{aval} is not a plain array")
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
        self._trace = trace
        self._example = example
        self._values: dict[Node, Array] = {}  # on the example, of the nodes that control flow has needed

    def closed(self, closed: Any, operands: Sequence[Node], *, at_callers_line: bool = False) -> list[Node]:
        """JAX keeps the jaxprs of its own functions, and their lines are those of whoever called them first."""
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
            # A print has no result, and float0 is the dtype of an integer's gradient, which nothing reads.
            if all(getattr(out.aval, "dtype", None) == jax.dtypes.float0 for out in equation.outvars):
                continue
            with made_at(source_of(equation, at_callers_line)):
                formats = [_format(out.aval) for out in equation.outvars]
                shapes = [(out.aval.shape, fmt) for out, fmt in zip(equation.outvars, formats, strict=True)]
                given = list(map(read, equation.invars))
                found = self._with_jaxprs(equation, given, at_callers_line)
                found = _primitive(equation, given, placeholder(*shapes[0])) if found is None else found
                for out, node, shape in zip(equation.outvars, found, shapes, strict=True):
                    known[out] = fitted(node, *shape)
        return list(map(read, jaxpr.outvars))

    def _with_jaxprs(self, equation: Any, operands: list[Node], at_callers_line: bool) -> list[Node] | None:
        """Calls and control flow. None for any other equation."""
        name, params = equation.primitive.name, equation.params
        run = partial(self.closed, at_callers_line=at_callers_line)
        if name in CALLS or name in _CUSTOM:
            inner = params.get("jaxpr") or params["call_jaxpr"]
            file = _file_of(getattr(inner, "jaxpr", inner))
            results = self.closed(inner, operands, at_callers_line=not is_users(file))
            if name in CALLS or (name == "custom_jvp_call" and _has_plain_rule(file, params)):
                return results
            return self._with_jaxs_gradient(results, equation, operands)
        if name == "custom_linear_solve":
            lengths = params["const_lengths"]
            fixed = operands[lengths.matvec + lengths.vecmat :][: lengths.solve]
            results = run(params["jaxprs"].solve, [*fixed, *operands[sum(lengths) :]])
            return self._with_jaxs_gradient(results, equation, operands)
        if name == "scan":
            return _scan(run, operands, **params)
        if name == "while":
            return [_without_gradient(x, "a while loop") for x in self._while(run, operands, **params)]
        if name == "cond":
            return run(params["branches"][int(self._value(operands[0]))], operands[1:])
        return None

    def _value(self, node: Node) -> Array:
        """On the inputs at hand, which the trace then depends on. A loop's earlier steps are not computed again."""
        for each in steps_to(node, lambda each: each not in self._values):
            if each.operands:
                with np.errstate(all="ignore"):
                    self._values[each] = each.compute([self._values[x] for x in each.operands], each.shape)
            elif each.op == "constant" or each in self._example:
                stored = each.params["value"] if each.op == "constant" else self._example[each]
                self._values[each] = stored.astype(wide_dtype(each.fmt))
            else:
                raise Untraceable(f"its backward pass branches or loops on the gradient's values; {_FORWARD_ONLY}")
        self._trace.guard(node, self._values[node])
        return self._values[node]

    def _with_jaxs_gradient(self, results: list[Node], equation: Any, operands: list[Node]) -> list[Node]:
        return [
            with_own_gradient(x, operands, partial(self._gradients, equation, operands, at))
            for at, x in enumerate(results)
        ]

    def _gradients(self, equation: Any, operands: list[Node], output: int, cotangent: Node) -> list[Node | None]:
        wrt = [at for at, operand in enumerate(operands) if operand.has_gradient]

        def pull_back(cotangent: Any, *given: Any) -> Any:
            def call(*varied: Any) -> Any:
                chosen = dict(zip(wrt, varied, strict=True))
                return as_function(equation)(*(chosen.get(at, x) for at, x in enumerate(given)))[output]

            return jax.vjp(call, *(given[at] for at in wrt))[1](cotangent)

        nodes = [apply("conj", cotangent), *operands]
        try:
            backward = jax.make_jaxpr(pull_back)(*map(_abstract, nodes))
        except Exception as error:
            reason = str(error).partition("\n")[0][:300]
            raise Untraceable(f"JAX cannot differentiate it ({reason}); {_FORWARD_ONLY}") from error
        is_jaxs = equation.primitive.name != "custom_vjp_call"
        found = dict(zip(wrt, self.closed(backward, nodes, at_callers_line=is_jaxs), strict=True))
        return [apply("conj", found[at]) if at in found else None for at in range(len(operands))]

    def _while(
        self, run: _Run, operands: list[Node], *, cond_jaxpr: Any, cond_nconsts: int, body_jaxpr: Any, body_nconsts: int
    ) -> list[Node]:
        fixed, carry = operands[cond_nconsts:][:body_nconsts], operands[cond_nconsts + body_nconsts :]
        for _ in range(MOST_ITERATIONS + 1):
            (going,) = run(cond_jaxpr, [*operands[:cond_nconsts], *carry])
            if not self._value(going).any():
                return carry
            after = run(body_jaxpr, [*fixed, *carry])
            if going.shape:  # under vmap, the rows that are done wait for the others
                masks = [moving.reshape(going, going.shape + (1,) * (x.ndim - going.ndim)) for x in carry]
                after = list(map(where, masks, after, carry))
            carry = after
        raise Untraceable(f"a loop must have at most {MOST_ITERATIONS:,} steps")


def _scan(run: _Run, operands: list[Node], *, jaxpr: Any, length: int, reverse: bool, **params: Any) -> list[Node]:
    if "ft_in" in params:  # JAX 0.11
        num_consts, num_carry, _ = map(len, params["ft_in"].unpack())
    else:
        num_consts, num_carry = params["num_consts"], params["num_carry"]
    fixed, carry = operands[:num_consts], operands[num_consts:][:num_carry]
    if length > MOST_ITERATIONS:
        raise Untraceable(f"a loop must have at most {MOST_ITERATIONS:,} steps")
    if not length:
        return [*carry, *(moving.full((0, *aval.shape), 0, _format(aval)) for aval in jaxpr.out_avals[num_carry:])]
    emitted = {}
    for step in reversed(range(length)) if reverse else range(length):
        items = [
            moving.reshape(moving.along(x, 0, step, step + 1), x.shape[1:]) for x in operands[num_consts + num_carry :]
        ]
        results = run(jaxpr, [*fixed, *carry, *items])
        carry, emitted[step] = results[:num_carry], results[num_carry:]
    in_order = [emitted[step] for step in range(length)]
    return [*carry, *(moving.stack(items, 0) for items in zip(*in_order, strict=True))]


def _primitive(equation: Any, operands: list[Node], out: Node) -> list[Node]:
    name, params = equation.primitive.name, equation.params
    if name == "platform_index":
        return [number(int(as_function(equation)()[0]), out.fmt)]
    if name.startswith(("random_", "rng_", "threefry")):
        raise Untraceable(f"it {RANDOM}")
    if name in RULES and (found := RULES[name](out, *operands, **params)):
        return [found] if isinstance(found, Node) else list(found)
    if name in ELEMENTWISE:
        return [elementwise(name, operands, out.fmt)]
    if "callback" in name or name in _OPAQUE or any(jaxprs_in_params(params)):
        raise Untraceable(f"{name} runs code that cannot be followed")
    results = fallback(equation, operands)
    if any(x.fmt.inexact and x.is_variable for x in results) and not any(x.fmt.inexact for x in operands):
        raise Untraceable(f"{name} cannot be followed, and takes no float that we could widen")
    if any(x.has_gradient for x in results) and not is_differentiable(equation, operands):
        return [_without_gradient(x, name) for x in results]
    return results


def _without_gradient(x: Node, what: str) -> Node:
    """Refused only if an output's gradient goes through it."""

    def refuse(cotangent: Node) -> list[Node]:
        raise Untraceable(f"JAX has no gradient of {what}; {_FORWARD_ONLY}")

    return with_own_gradient(x, [x], refuse) if x.has_gradient else x


def source_of(equation: Any, at_callers_line: bool) -> Source:
    name, outer = equation.primitive.name, current_source()
    if not (at_callers_line and outer.file):
        frames = equation.source_info.traceback.frames if equation.source_info.traceback else ()
        if (own := first_of_the_users(((frame.file_name, frame.line_num) for frame in frames), name)).file:
            return own
    return Source(outer.file, outer.line, name)


def _file_of(traced: Any) -> str:
    """Of the function that a jaxpr, or a rule, was made from."""
    return str((traced.debug_info.func_src_info or "").partition(" at ")[2].rpartition(":")[0])


def _has_plain_rule(file: str, params: dict[str, Any]) -> bool:
    return bool(_PLAIN_RULES.search(file)) and not is_users(_file_of(params["jvp_jaxpr_fun"]))


def _abstract(node: Node, weak_type: bool = False) -> Any:
    return jax.ShapeDtypeStruct(node.shape, node.fmt.dtype, weak_type=weak_type)


def _trace(call: Callable[..., Any], values: Sequence[Array], inputs: Sequence[Node], weak: Sequence[bool]) -> Trace:
    try:
        # A new function each time, since JAX would otherwise reuse an earlier trace.
        closed, shapes = jax.make_jaxpr(lambda *x: call(*x), return_shape=True)(*map(_abstract, inputs, weak))
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        reason = "it needs an array's values in Python, which jax.jit does not allow either; use jnp.where or lax.cond"
        raise Untraceable(reason, raising_line(error)) from None
    found = Trace()
    results = _Walk(found, dict(zip(inputs, values, strict=True))).closed(closed, inputs)
    paths = [path_names(path) for path, _ in jax.tree_util.tree_leaves_with_path(shapes)]
    outputs_of(found, zip(paths, results, strict=True), inputs, inputs)
    return found


@cache
def _check_once() -> None:
    check_hooks(_trace)


def trace(call: Callable[..., Any], values: Sequence[Array], inputs: Sequence[Node], weak: Sequence[bool]) -> Trace:
    """`call` takes an array for each input. `weak` says which have a weak dtype, as a Python number has."""
    _check_once()
    return _trace(call, values, inputs, weak)
