"""Integer and boolean formulas in Python's unbounded integers, wrapped to the dtype at the end."""

from collections.abc import Mapping
from fractions import Fraction

import numpy as np

from conformance.formats import Array, Format
from conformance.oracle.float64 import function
from conformance.program.evaluation import TRUE, evaluate
from conformance.program.graph import COMPARISONS, Expr
from conformance.program.primitives import PRIMITIVES


class _Integers:
    def constant(self, value: Fraction | str, count: int) -> Array:
        return np.full(count, 0 if isinstance(value, str) else int(value), object)

    def apply(self, name: str, operands: list[Array]) -> Array:
        # A condition may divide, as `isodd` does.
        return np.asarray(np.frompyfunc(PRIMITIVES[name].integers or function(name), len(operands), 1)(*operands))

    def decide(self, relation: str, operands: list[Array]) -> Array:
        if relation in COMPARISONS:
            return np.asarray(COMPARISONS[relation](*operands) * TRUE)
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
