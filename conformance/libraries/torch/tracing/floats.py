"""Floats that `item` takes into Python. They stay in the graph through plain arithmetic, and are known by value."""

import math
import operator
from collections.abc import Callable
from typing import Any

from conformance.program.arrays import formulas
from conformance.program.arrays.node import Node, apply, made_at, stop_gradient
from conformance.tracing.trace import callers_line

# An operator that gets one of these has more likely got it from the source than from a tensor.
_COMMON = (0, 0.5, 1, 2, math.inf)


class Floats:
    def __init__(self) -> None:
        self.nodes: dict[float, Node] = {}
        self._last: tuple[float, Node] | None = None

    def note(self, value: float, node: Node) -> None:
        """A float has left a tensor that holds this node."""
        self._last = value, (node := formulas.widened(stop_gradient(node)))
        if abs(value) not in _COMMON:
            self.nodes[value] = node

    def followed(self, take: Callable[[], Any]) -> Any:
        """What `take` returns, as a float that notes what is computed from it."""
        self._last = None
        value = take()
        return _Float(*self._last, self.nodes) if self._last else value


def _method(plain: Callable[..., Any], traced: Callable[..., Node], *, is_reflected: bool = False) -> Any:
    def method(self: "_Float", *others: Any) -> Any:
        operands = (*others, self) if is_reflected else (self, *others)
        if not all(isinstance(x, int | float) for x in operands):
            return NotImplemented
        value = plain(*(float(x) if isinstance(x, _Float) else x for x in operands))
        if not isinstance(value, float):
            return value
        with made_at(callers_line(f"float.{plain.__name__}")):
            self.nodes[value] = traced(*(x.node if isinstance(x, _Float) else x for x in operands))
        return _Float(value, self.nodes[value], self.nodes)

    return method


def _both_ways(plain: Callable[..., Any], traced: Callable[..., Node] | None = None) -> tuple[Any, Any]:
    return _method(plain, traced or plain), _method(plain, traced or plain, is_reflected=True)


class _Float(float):
    node: Node
    nodes: dict[float, Node]

    def __new__(cls, value: float, node: Node, nodes: dict[float, Node]) -> "_Float":
        self = super().__new__(cls, value)
        self.node, self.nodes = node, nodes
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return float, (float(self),)

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __pow__, __rpow__ = _both_ways(operator.pow, formulas.power)
    __neg__ = _method(operator.neg, operator.neg)
    __abs__ = _method(operator.abs, lambda x: apply("abs", x))


_Float.__name__ = "float"  # in messages
