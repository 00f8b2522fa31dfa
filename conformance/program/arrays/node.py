"""The nodes of the graph, and the elementwise ways to make one."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from conformance.formats import FORMATS, Array, Format, format_of
from conformance.program.arrays.devices.array import as_array
from conformance.program.arrays.elementwise import wide_dtype
from conformance.program.arrays.record import OPERATIONS
from conformance.program.arrays.strides import Shape
from conformance.program.graph import COMPARISONS, PREDICATES

BOOL, INDEX, FLOAT32 = FORMATS["bool"], FORMATS["int64"], FORMATS["float32"]
_KINDS = ("bool", "int", "float", "complex")
_serials = itertools.count()


class NoValue(Exception):
    """The reference has no value at these inputs, as for the inverse of a singular matrix."""


@dataclass(frozen=True)
class Source:
    """The line of the user's code that made a node, and the library's name for what it called."""

    file: str = ""
    line: int = 0
    call: str = ""
    module: str = ""  # the path of the `nn.Module` that was running

    @property
    def place(self) -> tuple[str, int, str]:
        return self.file, self.line, self.module

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.file else "the reference"


_source: ContextVar[Source | None] = ContextVar("source", default=None)


@contextmanager
def made_at(source: Source) -> Iterator[None]:
    token = _source.set(source)
    try:
        yield
    finally:
        _source.reset(token)


def current_source() -> Source:
    return _source.get() or Source()


class Node:
    """An array in the graph. `==` is identity; `apply("==", a, b)` compares elements."""

    def __init__(self, op: str, operands: "tuple[Node, ...]", shape: Shape, fmt: Format, **params: Any) -> None:
        self.op, self.operation = op, OPERATIONS[op]
        self.shape: Shape = tuple(map(int, shape))
        self.fmt = fmt  # as the reference is written; values are held in a wider dtype
        self.params: Mapping[str, Any] = params
        self.operands, self.source, self.serial = operands, current_source(), next(_serials)
        self.is_variable: bool = op == "input" or any(operand.is_variable for operand in operands)
        inherits = op != "stop_gradient" and not self.operation.is_step and any(x.has_gradient for x in operands)
        self.has_gradient: bool = fmt.inexact and (inherits or params.get("differentiated", False))

    def __repr__(self) -> str:
        return f"<{self.op} {self.fmt.name}{list(self.shape)}>"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def rounds(self) -> bool:
        """Whether the reference as written rounds here, where the exact answer does not."""
        if not self.fmt.inexact or self.fmt.bits <= 8:
            return False
        if self.op == "cast":
            source = self.operands[0].fmt
            if not source.inexact:
                return source.bits > self.fmt.precision
            return source.precision > self.fmt.precision or source.largest > self.fmt.largest
        if self.op == "abs":
            return self.operands[0].fmt.kind == "complex"
        return not (self.operation.selects or self.operation.is_discrete or self.operation.is_symbol)

    @property
    def exact_value(self) -> Array | None:
        """That of a constant which no implementation would round."""
        is_exact = self.op == "constant" and not (self.params.get("slack") or self.params.get("is_data"))
        return self.params["value"] if is_exact else None

    def compute(self, operands: Sequence[Array], shape: Shape, real: Any = np.float64) -> Array:
        """`shape` is its own, or that of the block that the operands are cut to."""
        if self.op == "broadcast":
            return np.broadcast_to(operands[0], shape)
        value = as_array(self.operation.value(self, *operands))
        if self.params.get("zero_wins") and value.size and np.isnan(value.max()):
            return np.where(operands[0] == 0, 0, value)
        if self.operation.is_elementwise and self.op != "cast":
            return value
        return value.astype(wide_dtype(self.fmt, real), copy=False)

    def count_terms(self, operands: Sequence[Array] = ()) -> Any:
        """In each element of a sum."""
        assert self.operation.terms
        return self.operation.terms(self, *operands)

    def __add__(self, other: "Operand") -> "Node":
        return apply("+", self, other)

    def __sub__(self, other: "Operand") -> "Node":
        return apply("-", self, other)

    def __rsub__(self, other: "Operand") -> "Node":
        return apply("-", other, self)

    def __mul__(self, other: "Operand") -> "Node":
        return apply("*", self, other)

    def __truediv__(self, other: "Operand") -> "Node":
        return apply("/", self, other)

    def __rtruediv__(self, other: "Operand") -> "Node":
        return apply("/", other, self)

    def __neg__(self) -> "Node":
        return apply("neg", self)

    def __lt__(self, other: "Operand") -> "Node":
        return apply("<", self, other)

    def __gt__(self, other: "Operand") -> "Node":
        return apply(">", self, other)

    def __and__(self, other: "Operand") -> "Node":
        return apply("&", self, other)

    def __or__(self, other: "Operand") -> "Node":
        return apply("|", self, other)

    def __invert__(self) -> "Node":
        return apply("~", self)

    __radd__, __rmul__ = __add__, __mul__


Operand = Node | complex


def in_order(outputs: Iterable[Node]) -> list[Node]:
    """All that these depend on, each after its operands."""
    seen = set(outputs)
    waiting = list(seen)
    while waiting:
        new = set(waiting.pop().operands) - seen
        seen |= new
        waiting += new
    return sorted(seen, key=lambda node: node.serial)


def make(op: str, operands: Iterable[Node], shape: Shape, fmt: Format, **params: Any) -> Node:
    """A node, or a constant if its value is known and exact."""
    operands = tuple(operands)
    if fmt.kind == "float" and fmt.bits <= 8 and op != "cast" and Node(op, operands, shape, FLOAT32).rounds:
        return cast(make(op, operands, shape, FLOAT32, **params), fmt)
    node = Node(op, operands, shape, fmt, **params)
    if node.operation.is_symbol or node.operation.is_opaque or any(x.exact_value is None for x in operands):
        return node
    with np.errstate(all="ignore"):
        value = node.compute([operand.params["value"] for operand in operands], node.shape)
        # In float64 itself, only a whole number is known to be exact.
        rounded = node.rounds and (np.rint(value) if fmt.precision == 53 else fmt.widen(fmt.array(value)))
    return constant(value, fmt) if not node.rounds or np.array_equal(rounded, value) else node


def placeholder(shape: Shape, fmt: Format, *, differentiated: bool = False, is_exact: bool = False) -> Node:
    """`is_exact` says that no sound kernel rounds it on reading, as for labels."""
    return Node("input", (), shape, fmt, differentiated=differentiated, is_exact=is_exact)


def constant(value: Any, fmt: Format) -> Node:
    """Exact values, such as indices or a mask."""
    array = np.asarray(value).astype(wide_dtype(fmt), copy=False)
    return Node("constant", (), array.shape, fmt, value=array)


def data(array: Array) -> Node:
    """An array that the reference holds, such as a weight or a table. It is treated as an input that never varies."""
    fmt = format_of(array.dtype)
    if not fmt.inexact:
        return constant(array, fmt)
    return Node("constant", (), array.shape, fmt, value=array, is_data=True)


def number(value: complex, fmt: Format, *, was_rounded: bool = False) -> Node:
    """A number in the source. Its `slack` is the relative noise that covers an implementation's rounding of it."""
    if not fmt.inexact:
        return constant(np.asarray(value), fmt)
    size, slack = abs(value), 0.0
    if 0 < size < math.inf and fmt.bits > 8:
        holder = fmt if fmt.tiny <= size <= fmt.largest or fmt.bits > 16 else FLOAT32
        slack = min(abs(complex(holder.array(value)) - value) / size, holder.eps) / 2
        is_short = (math.frexp(size)[0] * 16).is_integer() or (float(size).is_integer() and size <= 1 / fmt.eps)
        if (was_rounded or fmt.precision == 53) and not is_short:
            slack = fmt.eps / 8
    return Node("constant", (), (), fmt, value=np.asarray(value, wide_dtype(fmt)), slack=slack)


def promoted(*operands: Operand) -> Format:
    """The dtype that holds them all. Python numbers only raise its kind."""
    fmt = reduce(_wider, (each.fmt for each in operands if isinstance(each, Node)), BOOL)
    for each in operands:
        if isinstance(each, complex) or (isinstance(each, float) and not fmt.inexact):
            fmt = _wider(fmt, FORMATS["complex64"] if isinstance(each, complex) else FLOAT32)
        elif fmt is BOOL and not isinstance(each, Node | bool):
            fmt = INDEX
    return fmt


def _wider(a: Format, b: Format) -> Format:
    if a is b or a.inexact != b.inexact:
        return max(a, b, key=lambda fmt: _KINDS.index(fmt.kind))
    if not a.inexact:
        return format_of(np.promote_types(a.dtype, b.dtype))
    bits = max(a.part.bits, b.part.bits, 32)
    return FORMATS[f"complex{2 * bits}" if "complex" in (a.kind, b.kind) else f"float{bits}"]


def cast(x: Operand, fmt: Format) -> Node:
    if not isinstance(x, Node):
        return number(x, fmt)
    if x.fmt is fmt:
        return x
    if fmt is BOOL:
        return apply("!=", x, 0)
    if x.fmt.kind == "complex" and fmt.kind != "complex":
        return cast(apply("real", x), fmt)
    return make("cast", [x], x.shape, fmt)


def apply(op: str, *operands: Operand, **params: Any) -> Node:
    """An elementwise operation. Its operands broadcast."""
    fmt = promoted(*operands)
    nodes = [cast(operand, fmt) for operand in operands]
    if op in ("real", "conj") and fmt.kind != "complex":
        return nodes[0]
    if op in (*COMPARISONS, *PREDICATES):
        fmt = BOOL
    elif op in ("abs", "real", "imag", "angle"):
        fmt = fmt.part
    elif op == "complex":
        fmt = promoted(nodes[0], 1j)
    return make(op, nodes, np.broadcast_shapes(*(node.shape for node in nodes)), fmt, **params)


def where(condition: Node, if_true: Operand, if_false: Operand) -> Node:
    fmt = promoted(if_true, if_false)
    nodes = [cast(condition, BOOL), cast(if_true, fmt), cast(if_false, fmt)]
    return make("where", nodes, np.broadcast_shapes(*(node.shape for node in nodes)), fmt)


def stop_gradient(x: Node) -> Node:
    return make("stop_gradient", [x], x.shape, x.fmt) if x.has_gradient else x


def optional_gradient(x: Node) -> Node:
    """For a shift or a scale that cancels. Half of its slope is taken, so the noise has the errors of both ways."""
    return make("optional_gradient", [x], x.shape, x.fmt) if x.has_gradient else x
