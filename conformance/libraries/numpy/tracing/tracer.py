"""Traces a NumPy reference, by calling it with arrays that record what is done with them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from conformance.formats import FORMATS, Array
from conformance.libraries.numpy.tracing.array import Traced, refuse, traced_call
from conformance.libraries.numpy.tracing.escapes import refuse_unseen_work
from conformance.libraries.numpy.tracing.interception import intercepting
from conformance.libraries.numpy.tracing.recorder import (
    NumPyTrace,
    active,
    as_node,
    as_operand,
    at_callers_line,
    format_in,
    fresh,
    is_followed,
    real_values,
    recorded_in,
    recording,
    unwritten,
)
from conformance.program.arrays.node import INDEX, Node, cast, constant
from conformance.tracing.containers import leaves
from conformance.tracing.trace import RANDOM, Trace, outputs_of

# What these make is traced, so that the reference can write into it.
_BUFFERS = (np.zeros, np.ones, np.empty, np.full, np.zeros_like, np.ones_like, np.empty_like, np.full_like)
# What these make is traced if it is inexact, so that the roundings of a table that is made from it are seen.
_TABLES = (np.arange, np.linspace, np.eye, np.identity)
_CONVERTERS = (np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray)


def _made(plain: Any, trace: NumPyTrace, *args: Any, **kwargs: Any) -> Any:
    name = f"numpy.{plain.__name__}"
    if recorded_in((args, kwargs)):
        return traced_call(name, plain, args, kwargs)
    real = plain(*args, **kwargs)
    if type(real) is not np.ndarray or real.dtype.name not in FORMATS:
        return real
    if plain not in _BUFFERS and not format_in(real).inexact:
        return real
    with at_callers_line(name):
        fill = (args[1] if args[1:] else kwargs["fill_value"]) if plain in (np.full, np.full_like) else None
        if plain in (np.empty, np.empty_like):
            node = unwritten(real)
        elif fill is not None:
            node = cast(as_operand(fill), format_in(real))
        else:
            node = constant(real, format_in(real)) if np.array_equal(real, np.rint(real)) else as_node(real)
        return Traced(fresh(real, node, trace))


def _converted(plain: Any, trace: NumPyTrace, *args: Any, **kwargs: Any) -> Any:
    if not args or not is_followed(args[0]):
        is_new = bool(args) and (plain is np.array or isinstance(args[0], list | tuple))
        return (
            _made(plain, trace, *args, **kwargs) if is_new and not isinstance(plain, type) else plain(*args, **kwargs)
        )
    if isinstance(args[0], Traced):
        return traced_call("numpy.astype", plain, args, kwargs)
    with at_callers_line("numpy.array"):
        return Traced(fresh(plain(*real_values(args), **kwargs), as_operand(args[0]), trace))


def _opaque(name: str, plain: Any, trace: NumPyTrace, *args: Any, **kwargs: Any) -> Any:
    return traced_call(name, plain, args, kwargs) if recorded_in((args, kwargs)) else plain(*args, **kwargs)


def _vectorized(plain: Any, trace: NumPyTrace, *args: Any, **kwargs: Any) -> Any:
    function = plain(*args, **kwargs)
    return partial(_opaque, "numpy.vectorize", function, trace) if args else function


def _generator(plain: Any, trace: NumPyTrace, seed: Any = None) -> Any:
    return refuse(f"it {RANDOM}") if seed is None else plain(seed)


_HANDLERS: dict[int, Callable[..., Any]] = {
    **{id(plain): _made for plain in (*_BUFFERS, *_TABLES)},
    **{id(plain): _converted for plain in (*_CONVERTERS, *(fmt.dtype.type for fmt in FORMATS.values()))},
    id(as_strided): partial(_opaque, "numpy.as_strided"),
    id(np.vectorize): _vectorized,
    id(np.random.default_rng): _generator,
    id(np.random.RandomState): _generator,
}


def _stand_in(plain: Any) -> Any:
    handler = _HANDLERS.get(id(plain))
    # SciPy's other callables are ufuncs, which an array can take over, or classes and their instances.
    if type(plain).__name__ in ("function", "cython_function_or_method", "_Function"):
        package, _, rest = str(getattr(plain, "__module__", "")).partition(".")
        if package == "scipy":
            handler = partial(_opaque, f"scipy.{rest.partition('.')[0]}.{plain.__name__}")
    if type(plain) is np.vectorize:
        handler = partial(_opaque, "numpy.vectorize")
    if handler is None:
        return None

    def call(*args: Any, **kwargs: Any) -> Any:
        trace = active.get()
        return plain(*args, **kwargs) if trace is None else handler(plain, trace, *args, **kwargs)

    return call


def _output(leaf: Any, trace: NumPyTrace) -> Any:
    if isinstance(leaf, Traced | np.ndarray):
        return as_node(leaf)
    if isinstance(leaf, np.generic):
        return as_node(np.asarray(leaf))
    if node := trace.node_of(leaf):  # as in `return float(x.sum())`
        return node
    if isinstance(leaf, int) and trace.guards:  # it may have come out of an array
        return constant(leaf, FORMATS["bool"] if isinstance(leaf, bool) else INDEX)
    return leaf


def _followed(reference: Any) -> Any:
    """The reference may itself be one of SciPy's functions."""
    if isinstance(reference, partial):
        return partial(_followed(reference.func), *reference.args, **reference.keywords)
    return _stand_in(reference) or reference


def _recorded(
    reference: Callable[..., Any], apply: Callable[[Any, Sequence[Any]], Any], values: Sequence[Array],
    inputs: Sequence[Node], on_call: Callable[[str, Any, Any, Any], None] | None = None,
) -> NumPyTrace:  # fmt: skip
    found = NumPyTrace(on_call=on_call)
    arrays = [Traced(fresh(value, node, found)) for value, node in zip(values, inputs, strict=True)]
    try:
        with intercepting(reference, _stand_in), recording(found), np.errstate(all="ignore"):
            returned = apply(_followed(reference), arrays)
    finally:
        if found.refusal:  # which the reference, or NumPy, may have caught
            raise found.refusal
    results = [(path, _output(leaf, found)) for path, leaf in leaves(returned)]
    outputs_of(found, results, inputs, list(map(as_node, arrays)))
    if id(returned) in found.floats:
        found.guards = [guard for guard in found.guards if guard.node is not found.floats[id(returned)][1]]
    return found


def trace(
    reference: Callable[..., Any], apply: Callable[[Any, Sequence[Any]], Any], values: Sequence[Array],
    inputs: Sequence[Node], on_call: Callable[[str, Any, Any, Any], None] | None = None,
) -> Trace:  # fmt: skip
    """`apply` calls a function as the reference is called, given an array for each input."""
    found = _recorded(reference, apply, values, inputs, on_call)
    refuse_unseen_work(found, lambda others: _recorded(reference, apply, others, inputs), values, inputs)
    found.frames.clear()  # they hold all of the reference's variables
    return found
