"""One row of the graph's audit: a way to build an operation, and what it should compute."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from conformance.formats import FLOAT64, Array, Format, Kind, join
from conformance.inputs.draws import Draws
from conformance.program.arrays.node import Node
from conformance.program.arrays.strides import Shape
from conformance.results import Check

REAL: tuple[Kind, ...] = ("float",)
BOTH: tuple[Kind, ...] = ("float", "complex")
INTEGER: tuple[Kind, ...] = ("int",)
ORDERED, EVERY = (*REAL, *INTEGER), (*BOTH, *INTEGER)


@dataclass(frozen=True)
class Drawn:
    """A random argument, of the kind that the entry is being tried in."""

    shape: Shape | None = None  # by default, a vector of as many points as were asked for
    low: float = -3.0  # complex values have no range
    high: float = 3.0
    kind: Kind | None = None  # if it is always of one kind
    differentiated: bool = True

    def draw(self, draws: Draws, kind: Kind, points: int) -> Array:
        shape = (points,) if self.shape is None else self.shape
        size, kind = math.prod(shape), self.kind or kind
        if kind == "int":
            return draws.integers(int(self.low), int(self.high), size).reshape(shape)
        if kind == "float":
            # The division fills the last bits, which a difference of two larger numbers leaves empty.
            return (draws.uniform(3 * self.low, 3 * self.high, size) / 3).reshape(shape)
        # All four quadrants, clear of the poles and branch points on the axes.
        return join(draws.spread(-2, 0, size), draws.spread(-2, 0, size)).reshape(shape)


def shaped(*shape: int) -> Drawn:
    return Drawn(shape)


@dataclass(frozen=True)
class Entry:
    name: str
    build: Callable[..., Node]  # of a node for each argument
    define: Callable[..., Any]  # of an array of mpmath's numbers, or of Python's integers, for each argument
    arguments: tuple[Drawn | Array, ...]
    kinds: tuple[Kind, ...] = REAL
    # Where the derivative is a convention, as through `stop_gradient`: a function that has that derivative.
    differentiates_as: Callable[..., Any] | None = None
    checks: tuple[Check, ...] = (Check.FORWARD, Check.JVP, Check.GRAD)
    tangent_format: Format = FLOAT64  # holds the tangents and cotangents, for an operation that would round them
    is_pointwise: bool = False  # `define` takes one element of each argument
    thinning: int = 1  # a costly definition gets this many times fewer points
    least_eps: float = 0.0  # for a graph that is itself an approximation, as a series that is cut short is
