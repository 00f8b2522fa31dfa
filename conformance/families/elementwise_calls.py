"""How an elementwise op is called on one arrangement of points, and on other points in that shape."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from conformance.backends.protocol import Call, Failure, Values
from conformance.catalog.elementwise import Elementwise
from conformance.families.case import Case, Context
from conformance.formats import Array
from conformance.inputs.layouts import BROADCASTS, VECTOR_LENGTH, Arrangement, arrange, in_shape, main_shape
from conformance.inputs.scope import inside
from conformance.judge.elementwise import ElementwiseJudge, Points, take
from conformance.oracle.elementwise import Quantity

# CPU time that one element may take. Sound code needs microseconds.
PROBE_SECONDS = 1.0
# What is this costly for the oracle is a series or a continued fraction in libraries too.
_THINNING_OF_SLOW_OPS = 8


@dataclass(frozen=True)
class ElementwiseCalls:
    case: Case
    context: Context
    arrangement: Arrangement
    tries_short: bool = False  # the case also has arrays that are too short for vector code
    only: tuple[int, ...] | None = None  # one derivative, of all that the check has

    def __post_init__(self) -> None:
        """Points that ask for no particular layout or length get one of the user's shapes, if there are any."""
        given, shapes = self.arrangement, self.context.settings.scope.shapes
        if shapes and given.layout == "vector" and given.own_shape is None and given.count:
            args, cotangent = given.points[: len(given.args)], next(iter(given.points[len(given.args) :]), None)
            object.__setattr__(self, "arrangement", in_shape("vector", args, cotangent, main_shape(shapes)))

    @cached_property
    def judges(self) -> list[ElementwiseJudge]:
        """One for each output."""
        case, settings = self.case, self.context.settings
        op, budgets = cast(Elementwise, case.op), settings.profile.budgets(case.op, case.fmt, case.check)
        wrts = op.derivatives(case.check) if self.only is None else [self.only]
        quantities = (Quantity(op, case.fmt, case.check, wrt) for wrt in wrts)
        method = settings.mpmath_only, settings.cache, case.trusts_the_filter
        return [ElementwiseJudge(quantity, budgets, *method) for quantity in quantities]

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
        layout, cotangent = layout or self.arrangement.layout, next(iter(points[arity:]), None)
        if self.arrangement.own_shape is not None:
            return in_shape(layout, points[:arity], cotangent, self.arrangement.own_shape)
        return arrange(layout, points[:arity], cotangent, length)

    def for_a_few(self, points: Points) -> Arrangement:
        """In a vector no longer than a reproducer's, unless compiling that would cost more than the copies do."""
        layout, length = self.arrangement.layout, self.arrangement.length or 0
        is_slow = cast(Elementwise, self.case.op).thinning >= _THINNING_OF_SLOW_OPS and length >= 2**16
        shortens = layout in ("vector", "strided") and (is_slow or not self.context.traits.compiles_each_shape)
        if shortens and len(points[0]) <= VECTOR_LENGTH < length:
            return self.rearranged(points, layout, VECTOR_LENGTH)
        return self.rearranged(points)

    def ask(self, output: int, points: Points, layout: str | None = None) -> Array | None:
        """What the backend gives at other points, or None if it gives nothing or they lie outside the scope."""
        if not inside(self.context.settings.scope, self.case.op.argument_names, points).all():
            return None
        if self.arrangement.layout in (*BROADCASTS, "scalar-operand"):
            layout = "vector"
        arrangement = self.rearranged(points, layout) if layout else self.for_a_few(points)
        values = self.values_in(arrangement, output)
        if values is None or values.shape != arrangement.shape:
            return None
        return arrangement.flatten(values)[: len(points[0])]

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
