"""Python code that looks for NaN or infinity, and then raises or takes another way."""

from collections.abc import Mapping, Sequence

import numpy as np

from conformance.formats import Array
from conformance.program.arrays.evaluation import Program
from conformance.program.arrays.node import Node
from conformance.tracing.trace import Guard

_STEPS_BACK = 6


def hold_exactly(guards: Sequence[Guard], inputs: Mapping[Node, Array]) -> bool:
    """Whether the function would go the way of its trace, with no rounding."""
    values = Program(guard.node for guard in guards).run(inputs)
    return all(np.array_equal(x, guard.node.fmt.widen(guard.value)) for x, guard in zip(values, guards, strict=True))


def false_turn(guards: Sequence[Guard], inputs: Mapping[Node, Array]) -> Guard | None:
    """A test that found a NaN or an infinity where exact arithmetic has none."""
    tests = (guard for guard in guards if _tests_for_nonfinite(guard.node, _STEPS_BACK))
    return next((guard for guard in tests if not hold_exactly([guard], inputs)), None)


def _tests_for_nonfinite(node: Node, steps: int) -> bool:
    if node.op in ("==", "!=", "<"):
        constants = [x.params["value"] for x in node.operands if x.op == "constant"]
        if node.operands[0] is node.operands[1] or any(np.isinf(value).any() for value in constants):
            return True
    if node.op in ("isnan", "isinf"):
        return True
    return bool(steps) and any(_tests_for_nonfinite(x, steps - 1) for x in node.operands if not x.fmt.inexact)
