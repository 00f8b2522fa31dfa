"""Integer and boolean formulas in Python's unbounded integers, wrapped to the dtype at the end."""

import operator
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from conformance.catalog.formula import Expr
from conformance.formats import Array, Format
from conformance.oracle.float64 import OPERATORS, RELATIONS
from conformance.oracle.graph import TRUE, evaluate

_WIDEST = 64
# A larger power is wrapped at once, since each nested one would have four times the digits.
_LONGEST_POWER = 64 * _WIDEST


def _pow(x: int, y: int) -> int:
    if y < 0:
        return 0
    return int(x**y) if y <= 4 and x.bit_length() * y <= _LONGEST_POWER else pow(x, y, 2**_WIDEST)


# Division by zero and shifts out of range give 0 here; tables leave those points open.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **OPERATORS,
    **dict.fromkeys(("floor", "ceil", "trunc", "rint"), operator.pos),
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "~": operator.invert,
    "//": lambda x, y: x // y if y else 0,
    "%": lambda x, y: x % y if y else 0,
    "<<": lambda x, y: x << y if 0 <= y <= _WIDEST else 0,
    ">>": lambda x, y: x >> min(y, 4 * _WIDEST) if y >= 0 else 0,
    "pow": _pow,
    "abs": abs,
    "sign": lambda x: (x > 0) - (x < 0),
    "popcount": int.bit_count,
}


class _Integers:
    def constant(self, value: Fraction | str, count: int) -> Array:
        return np.full(count, 0 if isinstance(value, str) else int(value), object)

    def apply(self, name: str, operands: list[Array]) -> Array:
        return np.asarray(np.frompyfunc(_FUNCTIONS[name], len(operands), 1)(*operands))

    def decide(self, relation: str, operands: list[Array]) -> Array:
        if relation in RELATIONS:
            return np.asarray(RELATIONS[relation](*operands) * TRUE)
        return np.asarray((operands[0] < 0) * TRUE * (relation == "signbit"))


def exactly(formula: Expr, inputs: Mapping[str, Array], fmt: Format) -> Array:
    """The formula's value in `fmt`, modulo its size, or a condition's truth."""
    whole = {name: (v.astype(np.uint8) if v.dtype == bool else v).astype(object) for name, v in inputs.items()}
    values = evaluate(formula, whole, _Integers(), fmt)
    if formula.is_condition:
        return np.asarray(values == TRUE)
    if fmt.kind == "bool":
        return np.asarray(values % 2 != 0)
    return np.asarray((values % 2**fmt.bits).astype(np.uint64).astype(fmt.dtype))
