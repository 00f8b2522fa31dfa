"""Runs each NumPy call for real, and builds the node of its result."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from conformance.formats import FORMATS, Array, Format
from conformance.program.arrays import moving
from conformance.program.arrays.node import BOOL, INDEX, Node, cast, constant, data, number, placeholder, where
from conformance.program.arrays.strides import Strides
from conformance.tracing import indexing
from conformance.tracing.containers import leaves, mapped
from conformance.tracing.functions import ELEMENTWISE, elementwise
from conformance.tracing.memory import Memory
from conformance.tracing.numpy.functions import MOVERS, RULES
from conformance.tracing.trace import Trace, Untraceable, by_the_library, fitted


def format_in(real: Array) -> Format:
    if real.dtype.name not in FORMATS:
        raise Untraceable(f"an array of {real.dtype} is not supported")
    return FORMATS[real.dtype.name]


def _address(real: Array) -> int:
    return int(real.__array_interface__["data"][0])


@dataclass(eq=False)
class Recorded:
    """A real array, and the memory of nodes that mirrors its buffer."""

    value: Array
    memory: Memory
    start: int  # the buffer's address
    trace: Trace

    @property
    def _strides(self) -> Strides:
        size = self.value.itemsize
        steps = tuple(step // size for step in self.value.strides)
        return Strides(self.value.shape, steps, (_address(self.value) - self.start) // size)

    def read(self) -> Node:
        return self.memory.read(self._strides, format_in(self.value))

    def write(self, node: Node) -> None:
        node = moving.reshape(node, node.shape[max(node.ndim - self.value.ndim, 0) :])
        self.memory.write(self._strides, moving.full(self.value.shape, node, format_in(self.value)))

    def known(self) -> Array:
        """The values, for Python's use. The trace then depends on them."""
        self.trace.guard(self.read(), self.value)
        return self.value


class Holder:
    """What the tracer's arrays have in common, as seen from here."""

    recorded: Recorded


def fresh(value: Any, node: Node, trace: Trace) -> Recorded:
    real = np.array(value, order="K")
    strides = Strides(real.shape, tuple(step // real.itemsize for step in real.strides))
    return Recorded(
        real, Memory.holding(fitted(node, real.shape, format_in(real)), strides, real.size), _address(real), trace
    )


def real_values(value: Any) -> Any:
    return mapped(lambda leaf: leaf.recorded.value if isinstance(leaf, Holder) else leaf, value)


def as_node(leaf: Any) -> Any:
    """Python's own numbers, and anything that is no array, stay as they are."""
    if isinstance(leaf, Holder):
        return leaf.recorded.read()
    if isinstance(leaf, np.generic) and format_in(np.asarray(leaf)).inexact:
        return number(format_in(np.asarray(leaf)).widen(leaf).item(), format_in(np.asarray(leaf)), was_rounded=True)
    if isinstance(leaf, np.ndarray):
        format_in(leaf)
        return data(leaf.copy())
    return leaf.item() if isinstance(leaf, np.generic) else leaf


def as_operand(value: Any) -> Any:
    """A list is an array here."""
    if not isinstance(value, list | tuple):
        return as_node(value)
    if not recorded_in(value):
        return as_node(np.asarray(value))
    fmt = format_in(np.asarray(real_values(value)))
    return moving.stack([cast(as_operand(part), fmt) for part in value], 0)


def recorded_in(value: Any) -> list[Recorded]:
    return [leaf.recorded for _, leaf in leaves(value) if isinstance(leaf, Holder)]


def record(name: str, function: Callable[..., Any], args: Any, kwargs: Any, wrap: Callable[[Recorded], Any]) -> Any:
    """`wrap` makes an array of the tracer's from each array that the call gives."""
    given = recorded_in((args, kwargs))
    trace, real = given[0].trace, function(*real_values(args), **real_values(kwargs))
    if name in ("nonzero", "flatnonzero", "argwhere") or (name == "where" and len(args) == 1):
        trace.guard(cast(given[0].read(), BOOL), given[0].value != 0)
        return real
    count = iter(range(len(list(leaves(real)))))

    def result(value: Any) -> Any:
        at = next(count)
        if not isinstance(value, np.ndarray | np.generic):
            if name not in ("shape", "ndim", "size", "result_type", "iscomplexobj", "isrealobj", "can_cast"):
                for each in given:
                    each.known()
            return value
        if base := next((each for each in given if np.may_share_memory(each.value, value)), None):
            return wrap(Recorded(np.asarray(value), base.memory, base.start, trace))
        out = placeholder(value.shape, format_in(np.asarray(value)))
        node = cast(0, out.fmt) if not value.size else _by_rule(name, function, out, args, kwargs)
        return wrap(fresh(value, node or _by_numpy(function, at, out, args, kwargs, trace), trace))

    return mapped(result, real)


def _by_rule(name: str, function: Callable[..., Any], out: Node, args: Any, kwargs: Any) -> Node | None:
    if isinstance(function, np.ufunc) and name in ELEMENTWISE and set(kwargs) <= {"dtype", "casting", "order"}:
        return elementwise(name, list(map(as_operand, args)), out.fmt)
    if name in RULES:
        is_list = name in ("concatenate", "stack")
        first = list(map(as_operand, args[0])) if is_list else as_operand(args[0]) if args else None
        nodes = [first, *(as_node(arg) for arg in args[1:])] if args else []
        named = {key: as_node(value) for key, value in kwargs.items() if value is not np._NoValue}
        try:
            inspect.signature(RULES[name]).bind(out, *nodes, **named)
            node = RULES[name](out, *nodes, **named)
        except (TypeError, AttributeError):  # a form that the rule does not take, such as a list for an array
            node = None
        if node:
            return node
    mode = kwargs.get("mode", args[2] if args[2:] else "") if name == "pad" else "edge"
    if name in MOVERS and mode in ("edge", "reflect", "symmetric", "wrap") and not recorded_in((args[1:], kwargs)):
        return _moved(function, out, args, kwargs)
    return None


def _moved(function: Callable[..., Any], out: Node, args: Any, kwargs: Any) -> Node:
    parts = [moving.full([1], 0, out.fmt)]

    def numbered(leaf: Any) -> Array:
        node, start = cast(as_node(leaf), out.fmt), sum(part.size for part in parts)
        parts.append(moving.flatten(node))
        return np.arange(start, start + node.size).reshape(node.shape)

    places = function(mapped(numbered, args[0]), *args[1:], **{key: kwargs[key] for key in kwargs if key != "dtype"})
    return moving.gather(moving.concatenate(parts, 0), [constant(places, INDEX)])


def _by_numpy(function: Callable[..., Any], output: int, out: Node, args: Any, kwargs: Any, trace: Trace) -> Node:
    operands = [each.read() for each in recorded_in((args, kwargs))]
    template = mapped(lambda leaf: Holder() if isinstance(leaf, Holder) else leaf, (args, kwargs))
    trace.depends_on_values = True  # its shape may

    def value(*arrays: Array) -> Array:
        given = iter(arrays)
        args, kwargs = mapped(lambda leaf: next(given) if isinstance(leaf, Holder) else _in_float64(leaf), template)
        return np.asarray(list(leaves(function(*args, **kwargs)))[output][1])

    return by_the_library(operands, out.shape, out.fmt, value)


def _in_float64(setting: Any) -> Any:
    is_dtype = isinstance(setting, np.dtype) or (isinstance(setting, type) and issubclass(setting, np.generic))
    if is_dtype and (fmt := FORMATS.get(np.dtype(setting).name)) and fmt.inexact:
        return complex if fmt.kind == "complex" else float
    return setting


def split_key(x: Recorded, key: Any) -> tuple[Recorded, list[Node | None], bool]:
    """The view that the slices in a key make, the arrays that then index it, and whether those stood apart."""
    parts: list[Any] = []
    for part in key if isinstance(key, tuple) else (key,):
        real = real_values(part)
        if isinstance(real, np.ndarray | list) and np.asarray(real).dtype == bool:
            parts += map(
                partial(constant, fmt=INDEX), np.nonzero(part.recorded.known() if isinstance(part, Holder) else real)
            )
        else:
            parts.append(cast(as_operand(part), INDEX) if isinstance(real, np.ndarray | list | tuple) else part)
    if any(isinstance(part, Node) for part in parts):
        parts = [cast(int(part), INDEX) if isinstance(part, int | np.integer) else part for part in parts]
    arrays = [at for at, part in enumerate(parts) if isinstance(part, Node)]
    if not any(part is ... for part in parts):
        parts.append(...)
    view = x.value[tuple(slice(None) if isinstance(part, Node) else part for part in parts)]
    indices: list[Node | None] = []
    for part in parts:
        indices += [None] * (view.ndim - len(parts) + 1) if part is ... else [part if isinstance(part, Node) else None]
    apart = bool(arrays) and arrays[-1] - arrays[0] + 1 > len(arrays)
    return Recorded(view, x.memory, x.start, x.trace), indices if arrays else [], apart


def assign(x: Recorded, key: Any, value: Any, *, accumulate: bool = False) -> None:
    new, mask = cast(as_operand(value), format_in(x.value)), real_values(key)
    if isinstance(mask, np.ndarray) and mask.dtype == bool and not new.ndim and not accumulate:
        x.write(where(moving.reshape(as_node(key), mask.shape + (1,) * (x.value.ndim - mask.ndim)), new, x.read()))
        return
    view, indices, apart = split_key(x, key)
    if indices:
        view.write(indexing.placed(view.read(), indices, new, accumulate=accumulate, apart=apart))
    else:
        view.write(view.read() + new if accumulate else new)


def unwritten(real: Array) -> Node:
    real[...] = math.nan if format_in(real).inexact else 0
    return cast(real.flat[0].item() if real.size else 0, format_in(real))
