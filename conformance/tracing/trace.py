"""What a tracer gives, and what all tracers need."""

import linecache
import os
import sys
import sysconfig
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import takewhile
from pathlib import Path
from traceback import walk_stack, walk_tb

import numpy as np

from conformance.errors import UsageError
from conformance.formats import FORMATS, Array, Format
from conformance.program.arrays.moving import broadcast, reshape
from conformance.program.arrays.node import (
    BOOL,
    INDEX,
    Node,
    Source,
    cast,
    constant,
    current_source,
    make,
    stop_gradient,
)
from conformance.program.arrays.strides import Shape
from conformance.tracing import entry

_OURS = os.path.join(Path(__file__).parent.parent, "")
_LIBRARIES = {"torch", "jax", "jaxlib", "numpy", "scipy", "opt_einsum", "einops"}
RANDOM = "draws random numbers, so there is no one right answer; pass them in as an argument, or turn dropout off"
LEAVES = "takes the values out of the array, and what is then done with them cannot be seen"

_OF_NUMBERS: dict[type, Format] = {bool: BOOL, int: INDEX, float: FORMATS["float64"], complex: FORMATS["complex128"]}

Unordered = dict[tuple[str, ...], tuple[int, int, int]]

# The paths of the modules that are running, with the innermost last.
running_modules: ContextVar[Sequence[str]] = ContextVar("running_modules", default=("",))


class Untraceable(UsageError):
    """Names the line of the reference, and what it does that cannot be followed."""

    def __init__(self, reason: str, source: Source | None = None) -> None:
        source = source or current_source()
        code = linecache.getline(source.file, source.line).strip()
        super().__init__(f"the reference cannot be traced: {source}: {reason}" + (f"\n  {code}" if code else ""))


@dataclass(frozen=True)
class Guard:
    """A value that went from an array to Python. The graph holds only where the node has that value."""

    node: Node
    value: Array
    source: Source


@dataclass
class Trace:
    outputs: dict[str, Node] = field(default_factory=dict)  # by their place in what was returned
    guards: list[Guard] = field(default_factory=list)
    # The last outputs are arguments that it wrote into. These are their positions.
    written: list[int] = field(default_factory=list)
    # Outputs that may come in any one order, and are sorted by the first of them. See `tracing.torch.unordered`.
    unordered: Unordered = field(default_factory=dict)
    has_dynamic_shapes: bool = False  # they depend on values in a way that no guard shows
    # Python computed one number from the floats that it took out. Rounding that happened before is then in the truth.
    unseen_number: Untraceable | None = None

    def guard(self, node: Node, value: Array) -> None:
        if node.is_variable:
            self.guards.append(Guard(node, np.array(value), current_source()))


@cache
def is_users(file: str) -> bool:
    parts = Path(file).parts
    installed = [parts[at + 1] for at, part in enumerate(parts[:-1]) if part.endswith("-packages")]
    if installed:
        return installed[-1] not in _LIBRARIES and not file.startswith(_OURS)
    return not file.startswith((_OURS, sysconfig.get_path("stdlib"), "<frozen"))


def first_of_the_users(lines: Iterable[tuple[str, int]], call: str) -> Source:
    """`lines` are a stack's, from the innermost outwards."""
    module = running_modules.get()[-1]
    for file, line in takewhile(lambda place: place[0] != entry.__file__, lines):
        if is_users(file):
            return Source(file, line, call, module)
    return Source(call=call, module=module)


def callers_line(call: str) -> Source:
    return first_of_the_users(((frame.f_code.co_filename, line) for frame, line in walk_stack(sys._getframe())), call)


def raising_line(error: BaseException) -> Source:
    lines = [(frame.f_code.co_filename, line) for frame, line in walk_tb(error.__traceback__)]
    return first_of_the_users(reversed(lines), "")


def fitted(node: Node, shape: Shape, fmt: Format) -> Node:
    """With the shape and dtype of the library's own result."""
    node = cast(node, fmt)
    return reshape(node, shape) if node.size == np.prod(shape) else broadcast(node, shape)


def with_own_gradient(
    value: Node, arguments: Sequence[Node], gradients: Callable[[Node], Sequence[Node | None]]
) -> Node:
    """`gradients` goes from the value's cotangent to those of the arguments."""

    def pull_back(node: Node, cotangent: Node, wrt: Sequence[int]) -> list[Node | None]:
        found = gradients(cotangent)
        return [found[at - 1] for at in wrt]

    return make("own_gradient", [stop_gradient(value), *arguments], value.shape, value.fmt, pull_back=pull_back)


def by_the_library(
    operands: Sequence[Node], shape: Shape, fmt: Format, value: Callable[..., Array],
    gradient: Callable[..., Array] | None = None, *, is_elementwise: bool = False,
) -> Node:  # fmt: skip
    """A call that the graph has no operation for. Both functions take the operands' values in float64.

    Before those, `gradient` takes the position of the operand that it is for, and the cotangent.
    """
    about = {"name": current_source().call, "is_elementwise": is_elementwise}

    def pull_back(node: Node, cotangent: Node, wrt: Sequence[int]) -> list[Node]:
        assert gradient is not None
        return [
            make("library", [cotangent, *operands], x.shape, x.fmt, function=partial(gradient, at), **about)
            for at in wrt
            for x in [operands[at]]
        ]

    return make("library", operands, shape, fmt, function=value, pull_back=pull_back, **about)


def outputs_of(
    trace: Trace, returned: Iterable[tuple[Sequence[str], object]], before: Sequence[Node], after: Sequence[Node]
) -> None:
    """Fills in the trace's outputs. `before` and `after` are what the inputs held around the call."""
    for path, leaf in returned:
        if isinstance(leaf, Node):
            trace.outputs[".".join(path)] = leaf
        elif fmt := next((fmt for kind, fmt in _OF_NUMBERS.items() if isinstance(leaf, kind)), None):
            trace.outputs[".".join(path)] = constant(leaf, fmt)
        elif hasattr(leaf, "__array__"):
            raise UsageError(
                f"the reference returns a {type(leaf).__name__}; it must return arrays of the arguments' library"
            )
    trace.written = [at for at, (old, new) in enumerate(zip(before, after, strict=True)) if old is not new]
    # Beside what is returned, a write has no gradient of its own.
    kept = stop_gradient if trace.outputs else lambda node: node
    trace.outputs |= {f"written {at}": kept(after[at]) for at in trace.written}
    if not trace.outputs:
        raise UsageError("the reference returns no array, and writes into none of its arguments")
