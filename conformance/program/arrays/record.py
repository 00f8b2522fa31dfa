"""What the rest of the package knows of an operation of the graph. The records are in `operations`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


def _missing(node: Any, *_: Any) -> Any:
    raise AssertionError(f"the record of {node.op} lacks a rule")


def before_its_axes(node: Any) -> int:
    return int(min(node.params["axes"], default=node.ndim))


@dataclass(frozen=True, slots=True)
class Operation:
    """Each rule takes the node first."""

    value: Callable[..., Any] = _missing  # of the operands' arrays
    tangent: Callable[..., Any] = _missing  # of the operands' tangents. None stands for zero
    transpose: Callable[..., Any] = _missing  # of the position of an operand that it is linear in, and the cotangent
    wide: Callable[..., Any] | None = None  # the value of wide arrays, if `value` cannot take them
    terms: Callable[..., Any] | None = None  # for a sum: how many each element has, given the operands' arrays
    # How many of the result's first axes it treats index by index, if it is not elementwise. It may be cut along those.
    apart: Callable[..., int] = lambda node: 0
    cost: int = 1  # of an element in a wide arithmetic

    is_elementwise: bool = False
    is_arithmetic: bool = False  # on integers it means the same as on floats, until it wraps
    selects: bool = False  # it gives its operands' values, but for their signs, so it does not round
    moves: bool = False  # it selects by position alone
    is_view: bool = False  # it moves, and shares its operand's memory
    is_discrete: bool = False  # it does not round, and has no slope between its jumps
    orders: bool = False  # it gives indices, by the size of the values
    is_product: bool = False  # its terms are products of its two operands, and it counts them without their arrays
    is_running: bool = False  # a sum along `axis` that gives every total on the way
    is_factorisation: bool = False
    is_transform: bool = False  # its error goes with the size of the whole result along `axis`
    is_opaque: bool = False  # a library computes it, in float64, with an error that goes with the whole result
    is_symbol: bool = False  # it stands for a value that is given: it does not round, and never becomes a constant
    is_correctly_rounded: bool = False
    keeps_relative_errors: bool = False
    may_jump: bool = False  # a small change of its operand can make a large one, though it is not discrete

    @property
    def is_step(self) -> bool:
        return self.is_discrete and self.is_elementwise

    @property
    def errs_in_norm(self) -> bool:
        return self.is_transform or self.is_opaque


OPERATIONS: dict[str, Operation] = {}
