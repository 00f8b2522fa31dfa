"""The nodes that formulas are made of."""

import operator
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import cache
from typing import Any

CONSTANTS = ("pi", "e", "inf", "nan")
# Of the dtype under test. `tiny` is the smallest normal and `least` the smallest subnormal.
FORMAT_CONSTANTS = ("eps", "tiny", "least", "largest", "lowest", "bits")

PREDICATES = ("isnan", "isinf", "signbit")
COMPARISONS: dict[str, Callable[..., Any]] = {
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne,
}  # fmt: skip


class Expr:
    """A node. Equal formulas are the same object, so shared parts are evaluated once.

    The leaves are `argument` and `constant`, with a name for a value, and `number`, with a Fraction.
    """

    __slots__ = ("op", "operands", "value")

    def __init__(self, op: str, operands: "tuple[Expr, ...]", value: str | Fraction | None) -> None:
        self.op, self.operands, self.value = op, operands, value

    @property
    def is_condition(self) -> bool:
        return self.op in (*COMPARISONS, *PREDICATES, "and", "or", "not")

    def walk(self) -> "Iterator[Expr]":
        """Every node once."""
        seen, waiting = {self}, [self]
        while waiting:
            current = waiting.pop()
            yield current
            for operand in current.operands:
                if operand not in seen:
                    seen.add(operand)
                    waiting.append(operand)

    def names(self) -> set[str]:
        """The arguments that it depends on."""
        return {str(part.value) for part in self.walk() if part.op == "argument"}


@cache
def node(op: str, *operands: Expr, value: str | Fraction | None = None) -> Expr:
    return Expr(op, operands, value)


def number(value: Fraction | int) -> Expr:
    return node("number", value=Fraction(value))


def argument(name: str) -> Expr:
    return node("argument", value=name)


IMAGINARY_UNIT = node("constant", value="j")
