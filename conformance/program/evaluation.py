"""Evaluates a formula over arrays of points, in any of the oracle's arithmetics."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Protocol

import numpy as np

from conformance.formats import Array, Format
from conformance.program.graph import Expr

# Conditions are three-valued, since a ball may straddle the boundary. `and` is a minimum, and `or` a maximum.
FALSE, UNDECIDED, TRUE = 0, 1, 2


class Arithmetic(Protocol):
    """Values are arrays whose last axis counts points."""

    def constant(self, value: Fraction | str, count: int) -> Array: ...

    def apply(self, function: str, operands: list[Array]) -> Array: ...

    def decide(self, relation: str, operands: list[Array]) -> Array: ...


def format_constant(name: str, fmt: Format) -> Fraction:
    if name == "bits":
        return Fraction(fmt.bits)
    if not fmt.inexact:
        lowest, largest = fmt.integer_range
        return Fraction({"lowest": lowest, "largest": largest}.get(name, 1))
    return Fraction(-fmt.largest if name == "lowest" else getattr(fmt, name))


def evaluate(formula: Expr, inputs: Mapping[str, Array], arithmetic: Arithmetic, fmt: Format) -> Array:
    count = next(iter(inputs.values())).shape[-1] if inputs else 1
    with np.errstate(all="ignore"):
        return _Evaluation(inputs, arithmetic, fmt, count).value(formula)


class _Evaluation:
    def __init__(self, inputs: Mapping[str, Array], arithmetic: Arithmetic, fmt: Format, count: int) -> None:
        self.inputs, self.arithmetic, self.fmt, self.count = inputs, arithmetic, fmt, count
        self.known: dict[Expr, Array] = {}

    def value(self, formula: Expr) -> Array:
        if formula not in self.known:
            self.known[formula] = self._compute(formula)
        return self.known[formula]

    def _compute(self, formula: Expr) -> Array:
        if formula.op == "argument":
            return self.inputs[str(formula.value)]
        if formula.value is not None:
            value = formula.value
            if isinstance(value, str) and value not in ("pi", "e", "j", "inf", "nan"):
                value = format_constant(value, self.fmt)
            return self.arithmetic.constant(value, self.count)
        if formula.op in ("if", "pick"):
            return self._choose(*formula.operands)
        operands = [self.value(operand) for operand in formula.operands]
        if formula.op == "not":
            return np.asarray(TRUE - operands[0])
        if formula.op in ("and", "or"):
            return np.asarray((np.minimum if formula.op == "and" else np.maximum)(*operands))
        return (self.arithmetic.decide if formula.is_condition else self.arithmetic.apply)(formula.op, operands)

    def _choose(self, condition: Expr, if_true: Expr, if_false: Expr) -> Array:
        """Each branch sees its own points only: it may be slow or undefined at the others."""
        verdict = self.value(condition)
        chosen = self.arithmetic.constant("nan", self.count).copy()
        for branch, where in ((if_true, verdict == TRUE), (if_false, verdict == FALSE)):
            if where.all():
                return self.value(branch)
            if where.any():
                index, needed = np.flatnonzero(where), set(branch.walk())
                inputs = {name: values.take(index, -1) for name, values in self.inputs.items()}
                part = _Evaluation(inputs, self.arithmetic, self.fmt, len(index))
                part.known = {key: values.take(index, -1) for key, values in self.known.items() if key in needed}
                values = part.value(branch)
                chosen = chosen.astype(np.result_type(chosen, values), copy=False)
                chosen[..., index] = values
        return chosen
