"""Runs each NumPy call for real, and builds the node of its result."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from traceback import walk_stack
from types import FrameType
from typing import Any

import numpy as np

from conformance.formats import FORMATS, Array, Format
from conformance.libraries.numpy.tracing import factorisations
from conformance.libraries.numpy.tracing.composed import COMPOSED
from conformance.libraries.numpy.tracing.functions import MOVERS, RULES
from conformance.program.arrays import moving
from conformance.program.arrays.node import (
    BOOL,
    INDEX,
    Node,
    cast,
    constant,
    data,
    made_at,
    number,
    placeholder,
    promoted,
    where,
)
from conformance.program.arrays.strides import Strides
from conformance.tracing import entry, indexing
from conformance.tracing.containers import leaves, mapped
from conformance.tracing.factorisations import convention
from conformance.tracing.functions import ELEMENTWISE, elementwise
from conformance.tracing.memory import Memory
from conformance.tracing.trace import Trace, Untraceable, by_the_library, callers_line, fitted, is_users

_ABOUT_THE_TYPE = ("shape", "ndim", "size", "result_type", "iscomplexobj", "isrealobj", "can_cast")
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
# NumPy has no erf, so references write `np.vectorize(math.erf)`.
_IN_MATH = {id(function): name for name, function in vars(math).items() if name in ELEMENTWISE}


@dataclass
class NumPyTrace(Trace):
    refusal: Untraceable | None = None
    on_call: Callable[[str, Any, Any, Any], None] | None = None  # told of each real call: its name and arguments
    reads: int = 0  # of any traced array
    # Each float that went from an array to Python, by its `id`. If that very object comes back, it is followed.
    floats: dict[int, tuple[float, Node]] = field(default_factory=dict)
    settings: list[Node] = field(default_factory=list)  # the floats that were given to the library as they are
    frames: set[FrameType] = field(default_factory=set)  # the user's, that were running when values left an array

    def guard(self, node: Node, value: Array) -> None:
        super().guard(node, value)
        frames = (frame for frame, _ in walk_stack(sys._getframe()))
        within = takewhile(lambda frame: frame.f_code.co_filename != entry.__file__, frames)
        self.frames.update(frame for frame in within if is_users(frame.f_code.co_filename))

    def node_of(self, leaf: Any) -> Node | None:
        return moving.reshape(self.floats[id(leaf)][1], ()) if id(leaf) in self.floats else None


active: ContextVar[NumPyTrace | None] = ContextVar("active", default=None)


@contextmanager
def recording(trace: NumPyTrace | None) -> Iterator[None]:
    token = active.set(trace)
    try:
        yield
    finally:
        active.reset(token)


@contextmanager
def at_callers_line(call: str) -> Iterator[None]:
    """For the nodes that are made within. A refusal is kept, so that catching it does not hide it."""
    try:
        with made_at(callers_line(call)):
            yield
    except Untraceable as refusal:
        if (trace := active.get()) and not trace.refusal:
            trace.refusal = refusal
        raise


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
    trace: NumPyTrace
    is_scalar: bool = False  # the reference sees one of NumPy's scalars, which are never written into

    @property
    def _strides(self) -> Strides:
        size = self.value.itemsize
        steps = tuple(step // size for step in self.value.strides)
        return Strides(self.value.shape, steps, (_address(self.value) - self.start) // size)

    def read(self) -> Node:
        self.trace.reads += 1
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


def fresh(value: Any, node: Node, trace: NumPyTrace) -> Recorded:
    real = np.array(value, order="K")
    strides = Strides(real.shape, tuple(step // real.itemsize for step in real.strides))
    memory = Memory.holding(fitted(node, real.shape, format_in(real)), strides, real.size)
    return Recorded(real, memory, _address(real), trace, isinstance(value, np.generic))


def real_values(value: Any) -> Any:
    def real(leaf: Any) -> Any:
        if not isinstance(leaf, Holder):
            return leaf
        return leaf.recorded.value[()] if leaf.recorded.is_scalar else leaf.recorded.value

    return mapped(real, value)


def as_node(leaf: Any) -> Any:
    """Python's own numbers, and anything that is no array, stay as they are."""
    if isinstance(leaf, Holder):
        return leaf.recorded.read()
    if (trace := active.get()) and (node := trace.node_of(leaf)):
        return node
    if isinstance(leaf, np.generic) and format_in(np.asarray(leaf)).inexact:
        return number(format_in(np.asarray(leaf)).widen(leaf).item(), format_in(np.asarray(leaf)), was_rounded=True)
    if isinstance(leaf, np.ma.MaskedArray | np.matrix):
        raise Untraceable(f"a {type(leaf).__name__} is not supported")
    if isinstance(leaf, np.ndarray):
        format_in(leaf)
        return data(np.array(leaf))
    return leaf.item() if isinstance(leaf, np.generic) else leaf


def as_operand(value: Any) -> Any:
    """A list is an array here."""
    if not isinstance(value, list | tuple):
        return as_node(value)
    if not is_followed(value):
        return as_node(np.asarray(value))
    fmt = format_in(np.asarray(real_values(value)))
    return moving.stack([cast(as_operand(part), fmt) for part in value], 0)


def recorded_in(value: Any) -> list[Recorded]:
    return [leaf.recorded for _, leaf in leaves(value) if isinstance(leaf, Holder)]


def is_followed(value: Any) -> bool:
    """Whether it has a traced array, or a float just as it came out of one."""
    trace = active.get()
    return any(isinstance(leaf, Holder) or (trace and trace.node_of(leaf)) for _, leaf in leaves(value))


def record(name: str, function: Callable[..., Any], args: Any, kwargs: Any, wrap: Callable[[Recorded], Any]) -> Any:
    """`wrap` makes an array of the tracer's from each array that the call gives."""
    given, short = recorded_in((args, kwargs)), name.rpartition(".")[2]
    trace, real = given[0].trace, _for_real(name, function, args, kwargs)
    if short in ("nonzero", "flatnonzero", "argwhere") or (short == "where" and len(args) == 1):
        mask = cast(as_operand(args[0] if args else kwargs["a"]), BOOL)
        trace.guard(mask, np.asarray(real_values(args[0] if args else kwargs["a"])) != 0)
        return real
    real = mapped(partial(_as_scalar, given), real)
    count, factors = iter(range(len(list(leaves(real))))), _factorised(name, function, real, args, kwargs, trace)

    def result(value: Any) -> Any:
        at = next(count)
        factor = factors[at] if at < len(factors) else None
        if not isinstance(value, np.ndarray | np.generic):
            if factor and value is not None:
                trace.guard(moving.reshape(factor, ()), np.asarray(value))
            elif not factors and short not in _ABOUT_THE_TYPE:
                for each in given:
                    each.known()
            return value
        if base := next((each for each in given if np.may_share_memory(each.value, value)), None):
            return wrap(Recorded(np.asarray(value), base.memory, base.start, trace))
        out = placeholder(value.shape, format_in(np.asarray(value)))
        node = cast(0, out.fmt) if not value.size else factor or _by_rule(name, function, out, args, kwargs)
        return wrap(fresh(value, node or _by_numpy(function, at, out, args, kwargs, trace), trace))

    return mapped(result, real)


def _as_scalar(given: list[Recorded], value: Any) -> Any:
    """Some of SciPy's functions give a Python float, which could not be followed. It becomes one of NumPy's."""
    if type(value) not in (float, complex):
        return value
    floats = [each.value.real.dtype for each in given if each.value.dtype.kind in "fc"]
    return np.result_type(*floats, value).type(value)


def _factorised(
    name: str, function: Callable[..., Any], real: Any, args: Any, kwargs: Any, trace: Trace
) -> Sequence[Node | None]:
    """The nodes of all the results of a function of linear algebra, which share their work."""
    results = [np.asarray(value) for _, value in leaves(real) if value is not None]
    if name not in factorisations.RULES or not results[0].size:
        return ()
    operands, value = _on_arrays(function, args, kwargs, lambda setting: setting)
    theirs = [convention(partial(value, at), operands, x.shape, format_in(x)) for at, x in enumerate(results)]
    fmt = promoted(*operands, *(cast(0, x.fmt.part) for x in theirs if x.fmt.inexact))

    def operand(given: Any) -> Any:
        if isinstance(given, tuple) and name.endswith("_solve"):  # a factor, with its pivots or its side
            factor, other = given
            return as_operand(factor), as_node(other) if np.ndim(other) else bool(other)
        node = as_operand(given)
        return cast(node, promoted(node, cast(0, fmt))) if isinstance(node, Node) and node.ndim else node

    trace.has_dynamic_shapes = True  # the shapes and dtypes of its results may
    named = {key: operand(given) for key, given in kwargs.items() if key not in factorisations.NOT_MATHS}
    return _attempt(factorisations.RULES[name], theirs, *map(operand, args), **named) or ()


def _for_real(name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Calls it on the real arrays. Whatever it does besides giving a result would be lost, so that is refused."""
    given = recorded_in((args, kwargs))
    args, kwargs = real_values(args), real_values(kwargs)
    if name == "numpy.spacing":
        raise Untraceable(f"{name} has no exact value, since it depends on the dtype")
    if on_call := given[0].trace.on_call:
        on_call(name, function, args, kwargs)
    if isinstance(function, np.ufunc):
        return function(*args, **kwargs)
    before, reads = [each.value.tobytes() for each in given], given[0].trace.reads
    with recording(None):
        real = function(*args, **kwargs)
    if given[0].trace.reads != reads:
        raise Untraceable(f"{name} calls a function that uses traced arrays, which cannot be followed")
    if isinstance(real, np.ndarray) and any(real is each for each in (*args[1:], *kwargs.values())):
        raise Untraceable(f"{name} writes its result into an argument; pass that as `out=`, or assign the result")
    if before != [each.value.tobytes() for each in given]:
        raise Untraceable(f"{name} writes into an argument, which cannot be followed")
    return real


def _attempt(rule: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    try:
        return rule(*args, **{key: value for key, value in kwargs.items() if value is not np._NoValue})
    except (TypeError, AttributeError):  # a form that the rule does not take, such as a list for an array
        return None


def _by_rule(name: str, function: Callable[..., Any], out: Node, args: Any, kwargs: Any) -> Node | None:
    module, _, short = name.rpartition(".")
    if isinstance(function, np.ufunc) and short in ELEMENTWISE and set(kwargs) <= {"dtype", "casting", "order"}:
        operands = list(map(as_operand, args))
        if short in _COMPARISONS and any(isinstance(each, int) for each in operands):
            # NumPy compares with a Python integer even where the array's dtype cannot hold it.
            operands = [cast(x, INDEX) if _is_short_integer(x) else x for x in operands]
        return elementwise(short, operands, out.fmt)
    if isinstance(function, np.vectorize) and len(args) == 1 and (in_math := _IN_MATH.get(id(function.pyfunc))):
        return elementwise(in_math, [cast(as_operand(args[0]), FORMATS["float64"])], FORMATS["float64"])
    if name in COMPOSED:
        composed = _attempt(COMPOSED[name], *args, **kwargs)
        return as_node(composed) if isinstance(composed, Holder) else None
    if module not in ("numpy", "numpy.fft", "numpy.linalg") or not args:
        return None
    if short in RULES:
        is_list = short in ("concatenate", "stack")
        first = list(map(as_operand, args[0])) if is_list else as_operand(args[0])
        named = {key: as_node(value) for key, value in kwargs.items()}
        if node := _attempt(RULES[short], out, first, *map(as_node, args[1:]), **named):
            return node  # type: ignore[no-any-return]
    if short in MOVERS and (short != "pad" or _pads_with_copies(*args[2:], **kwargs)):
        return _moved(function, out, args, kwargs)
    return None


def _is_short_integer(x: Any) -> bool:
    return isinstance(x, Node) and x.fmt.kind == "int" and x.fmt.bits < 64


def _pads_with_copies(mode: Any = "constant", *, reflect_type: str = "even", **_: Any) -> bool:
    return mode in ("edge", "reflect", "symmetric", "wrap") and reflect_type == "even"


def _moved(function: Callable[..., Any], out: Node, args: Any, kwargs: Any) -> Node:
    for counts in recorded_in((args[1:], kwargs)):
        counts.known()
    rest, named = real_values(args[1:]), real_values({key: kwargs[key] for key in kwargs if key != "dtype"})
    # The orders "A" and "K" read an array as it lies in memory.
    order: Any = "A" if any(isinstance(x, str) and x == "A" for x in (*rest, *named.values())) else "K"
    parts = [moving.full([1], 0, out.fmt)]

    def numbered(leaf: Any) -> Array:
        node, start = cast(as_node(leaf), out.fmt), sum(part.size for part in parts)
        parts.append(moving.flatten(node))
        numbers = np.empty_like(real_values(leaf), np.int64, order)
        numbers[...] = np.arange(start, start + node.size).reshape(node.shape)
        return numbers

    places = function(mapped(numbered, args[0]), *rest, **named)
    return moving.gather(moving.concatenate(parts, 0), [constant(places, INDEX)])


def _on_arrays(
    function: Callable[..., Any], args: Any, kwargs: Any, setting: Callable[[Any], Any]
) -> tuple[list[Node], Callable[..., Array]]:
    """The nodes of the call's arrays, and a function from a result's position and such arrays to that result."""

    def is_array(leaf: Any) -> bool:
        return isinstance(leaf, Holder) or (isinstance(leaf, np.ndarray) and leaf.dtype.name in FORMATS)

    operands = [as_node(leaf) for _, leaf in leaves((args, kwargs)) if is_array(leaf)]
    template = mapped(lambda leaf: Holder() if is_array(leaf) else leaf, (args, kwargs))

    def value(output: int, *arrays: Array) -> Array:
        given = map(np.array, arrays)  # copies, which it may overwrite
        args, kwargs = mapped(lambda leaf: next(given) if isinstance(leaf, Holder) else setting(leaf), template)
        return np.asarray(list(leaves(function(*args, **kwargs)))[output][1])

    return operands, value


def _by_numpy(function: Callable[..., Any], output: int, out: Node, args: Any, kwargs: Any, trace: NumPyTrace) -> Node:
    operands, value = _on_arrays(function, args, kwargs, _in_float64)
    floats = (leaf for _, leaf in leaves((args, kwargs)) if issubclass(type(leaf), float | np.floating))
    trace.settings += [number(float(leaf), FORMATS["float64"]) for leaf in floats]
    trace.has_dynamic_shapes = True  # its shape may
    is_elementwise = isinstance(function, np.ufunc | np.vectorize) and not function.signature
    return by_the_library(operands, out.shape, out.fmt, partial(value, output), is_elementwise=is_elementwise)


def _in_float64(setting: Any) -> Any:
    is_dtype = isinstance(setting, np.dtype) or (isinstance(setting, type) and issubclass(setting, np.generic))
    if is_dtype and (fmt := FORMATS.get(np.dtype(setting).name)) and fmt.inexact:
        return complex if fmt.kind == "complex" else float
    return setting


def split_key(x: Recorded, key: Any, *, may_be_view: bool = False) -> tuple[Recorded, list[Node | None], bool]:
    """The view that the slices in a key make, the arrays that then index it, and whether those stood apart."""
    parts: list[Any] = []
    for part in key if isinstance(key, tuple) else (key,):
        real = real_values(part)
        if isinstance(real, bool | np.bool_):
            raise Untraceable("a single True or False as an index is not supported")
        if isinstance(real, np.ndarray | list) and np.asarray(real).dtype == bool:
            for mask in recorded_in(part):
                mask.known()
            parts += map(partial(constant, fmt=INDEX), np.nonzero(real))
        elif isinstance(part, Holder) and part.recorded.is_scalar and may_be_view:
            parts.append(int(part.recorded.known()))
        elif isinstance(part, Holder) or isinstance(real, np.ndarray | list | tuple | range):
            parts.append(cast(as_operand(list(part) if isinstance(part, range) else part), INDEX))
        else:
            parts.append(part)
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
