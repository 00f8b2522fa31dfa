"""A buffer that several arrays are views of. It turns writing in place into new nodes."""

import math
from collections.abc import Callable
from functools import cached_property

from conformance.formats import Format
from conformance.program.arrays import moving
from conformance.program.arrays.node import Node, apply, current_source, made_at, make
from conformance.program.arrays.strides import Strides
from conformance.tracing.trace import Untraceable


class Memory:
    def __init__(self, first: Callable[[], Node]) -> None:
        self._first = first
        self._views: dict[tuple[Strides, Format], Node] = {}
        self.writes = 0

    @classmethod
    def holding(cls, node: Node, strides: Strides, size: int) -> "Memory":
        """What lies outside the view has never been written. Most are only read as they are, and need no flat form."""

        def flat() -> Node:
            with made_at(source):
                return moving.overwrite(
                    moving.full([size], math.nan if node.fmt.inexact else 0, node.fmt), strides, node
                )

        memory, source = cls(flat), current_source()
        memory._views[strides, node.fmt] = node
        return memory

    @cached_property
    def _flat(self) -> Node:
        return self._first()

    def _behind(self, strides: Strides, fmt: Format) -> Node:
        if not strides.lies_within((flat := _seen_as(self._flat, fmt)).size):
            raise Untraceable("a view reaches outside its array")
        return flat

    def read(self, strides: Strides, fmt: Format) -> Node:
        if (strides, fmt) not in self._views:
            self._views[strides, fmt] = moving.strided(self._behind(strides, fmt), strides)
        return self._views[strides, fmt]

    def write(self, strides: Strides, node: Node) -> None:
        flat = moving.overwrite(self._behind(strides, node.fmt), strides, node)
        self._flat, self._views = _seen_as(flat, self._flat.fmt), {(strides, node.fmt): node}
        self.writes += 1


def _seen_as(flat: Node, fmt: Format) -> Node:
    if flat.fmt is fmt:
        return flat
    if flat.fmt.part is fmt:
        return moving.flatten(moving.stack([apply("real", flat), apply("imag", flat)], 1))
    if fmt.part is flat.fmt:
        return apply("complex", moving.along(flat, 0, 0, -1, 2), moving.along(flat, 0, 1, None, 2))
    size = flat.size * flat.fmt.dtype.itemsize // fmt.dtype.itemsize
    whole = moving.along(flat, 0, 0, size * fmt.dtype.itemsize // flat.fmt.dtype.itemsize)
    return make("bitcast", [whole], (size,), fmt, source=flat.fmt)
