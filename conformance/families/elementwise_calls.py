"""How an elementwise op is called on one arrangement of points, and on other points in that shape."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from conformance.backends.protocol import Call, Failure, Values
from conformance.catalog.elementwise import Elementwise
from conformance.families.case import Case, Context
from conformance.formats import Array
from conformance.inputs.layouts import BROADCASTS, Arrangement, arrange
from conformance.judge.elementwise import ElementwiseJudge, Points, take
from conformance.oracle.elementwise import Quantity

# CPU time that one element may take. Sound code needs microseconds.
PROBE_SECONDS = 1.0


@dataclass(frozen=True)
class ElementwiseCalls:
    case: Case
    context: Context
    arrangement: Arrangement
    tries_short: bool = False  # the case also has arrays that are too short for vector code
    only: tuple[int, ...] | None = None  # one derivative, of all that the check has

    @cached_property
    def judges(self) -> list[ElementwiseJudge]:
        """One for each output."""
        case, settings = self.case, self.context.settings
        op, budgets = cast(Elementwise, case.op), settings.profile.budgets(case.op, case.fmt, case.check)
        wrts = op.derivatives(case.check) if self.only is None else [self.only]
        quantities = (Quantity(op, case.fmt, case.check, wrt) for wrt in wrts)
        return [ElementwiseJudge(quantity, budgets, settings.mpmath_only, settings.cache) for quantity in quantities]

    def call(self, arrangement: Arrangement) -> Call:
        wrt = tuple(judge.quantity.wrt for judge in self.judges if judge.quantity.wrt)
        return Call(
            self.case.name, arrangement.args, check=self.case.check, wrt=wrt, cotangent=arrangement.cotangent,
            strided=arrangement.layout == "strided", transposed=arrangement.layout == "transposed",
            rows=arrangement.rows,
        )  # fmt: skip

    def rearranged(self, points: Points, layout: str | None = None, length: int | None = None) -> Arrangement:
        """Other points, by default in this shape, which needs no new compilation."""
        arity, length = len(self.arrangement.args), length if layout else self.arrangement.length
        return arrange(layout or self.arrangement.layout, points[:arity], next(iter(points[arity:]), None), length)

    def ask(self, output: int, points: Points, layout: str | None = None) -> Array | None:
        """What the backend gives at other points, or None if it gives nothing."""
        if self.arrangement.layout in (*BROADCASTS, "scalar-operand"):
            layout = "vector"
        arrangement = self.rearranged(points, layout)
        values = self.values_in(arrangement, output)
        return None if values is None or values.shape != arrangement.shape else values.ravel()[: len(points[0])]

    def values_in(self, arrangement: Arrangement, output: int) -> Array | None:
        outcome = self.context.call(self.call(arrangement))
        values = outcome.arrays[output] if isinstance(outcome, Values) else None
        return values if isinstance(values, np.ndarray) else None

    def culprit(self, kind: str) -> int | None:
        """The position of one point that makes a call fail in this way alone, found by halving."""
        points = self.arrangement.points

        def fails(index: Array) -> bool:
            call = self.call(self.rearranged(take(points, index)))
            outcome = self.context.call(replace(call, seconds=PROBE_SECONDS) if kind == "hang" else call)
            return isinstance(outcome, Failure) and outcome.kind == kind

        suspects = np.arange(len(points[0]))
        if fails(suspects[:1]):
            return 0
        while len(suspects) > 1:
            first, second = np.array_split(suspects, 2)
            suspects = first if fails(first) else second
        return int(suspects[0]) if fails(suspects) else None
