"""Refuses a reference that draws random numbers outside the traced arrays, where they would pass for constants."""

import inspect
import pickle
import random
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from conformance.program.arrays.node import Node, Source, in_order
from conformance.tracing.trace import RANDOM, Trace, Untraceable

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


def function_behind(reference: Any) -> Any:
    """The Python function under any partials, decorators and methods."""
    while hasattr(reference, "func"):
        reference = reference.func
    reference = inspect.unwrap(reference)
    return getattr(reference, "__func__", reference) if inspect.isroutine(reference) else type(reference).__call__


def repeatable(trace: Callable[[], Trace], reference: Callable[..., Any]) -> Trace:
    """Traces twice. A generator that the reference seeds for itself gives the same numbers, and is fine."""
    first, states = trace(), _states(reference)
    second = trace()
    if node := _first_difference(_nodes(first), _nodes(second)):
        raise Untraceable(f"a value here changes from call to call, as when it {RANDOM}", node.source)
    # A draw may decide a branch that went the same way twice.
    if states != _states(reference):
        code = getattr(function_behind(reference), "__code__", None)
        raise Untraceable(f"it {RANDOM}", Source(code.co_filename, code.co_firstlineno) if code else None)
    return second


def _states(reference: Callable[..., Any]) -> list[bytes]:
    """Of the global generators, and of those that the reference names."""
    states: list[Any] = [random.getstate(), np.random.get_state(legacy=False)]
    if inspect.isfunction(function := function_behind(reference)):
        named = [function.__globals__.get(name) for name in function.__code__.co_names]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # a variable that has no value yet
                named.append(cell.cell_contents)
        states += [each for each in named if isinstance(each, _GENERATORS) and type(each) is not random.SystemRandom]
    return list(map(pickle.dumps, states))


def _nodes(trace: Trace) -> list[Node]:
    return in_order([*trace.outputs.values(), *(guard.node for guard in trace.guards)])


def _first_difference(first: list[Node], second: list[Node]) -> Node | None:
    def facts(node: Node) -> tuple[Any, ...]:
        return node.op, node.shape, node.fmt, node.params.get("strides")

    for a, b in zip(first, second, strict=False):
        if facts(a) != facts(b) or (a.op == "constant" and a.params["value"].tobytes() != b.params["value"].tobytes()):
            return a
    return None if len(first) == len(second) else max(first, second, key=len)[-1]
