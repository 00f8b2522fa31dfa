"""The one check of what a call gave, before any value is judged."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from conformance.backends.protocol import Call, Failure, NoGradient, Outcome, Values
from conformance.families.case import Outputs
from conformance.formats import Format, format_of, name_of
from conformance.judge.regions import Axis
from conformance.judge.scored import Point
from conformance.judge.tally import Tally

Expected = Sequence[tuple[Format, tuple[int, ...]]]


@dataclass(frozen=True)
class Fault:
    """Of a whole call."""

    kind: str
    message: str
    cause: str = ""  # what tells it from other faults of its kind
    row: int | None = None

    def record(self, tally: Tally, where: Sequence[Axis] | str, values: tuple[str, ...] = ()) -> None:
        tally.fail_call(self.kind, where, Point(index=self.row, values=values, message=self.message), cause=self.cause)


def faults_of(call: Call, outcome: Outcome, expect: Expected) -> list[Fault]:
    if isinstance(outcome, Failure):
        return [Fault(outcome.kind, outcome.message, cause_of(outcome), outcome.row)]
    found = []
    if outcome.mutated:
        changed = "its input" if call.cotangent is None else "its input or its cotangent"
        found.append(Fault("mutation", f"the call changed {changed}"))
    if outcome.nondeterministic:
        found.append(Fault("nondeterminism", "the same call gave another result the second time"))
    return [*found, *islice(_mismatches(call, outcome, expect), 1)]


def spoil_the_values(faults: Sequence[Fault]) -> bool:
    return any(fault.kind != "mutation" for fault in faults)


def cause_of(failure: Failure) -> str:
    return f"{failure.kind} {failure.message.partition(':')[0]}"


def _mismatches(call: Call, outcome: Values, expect: Expected) -> Iterator[Fault]:
    if len(outcome.arrays) != len(expect):
        yield Fault("shape", f"gave {len(outcome.arrays)} output(s), not {len(expect)}")
    for array, (fmt, shape) in zip(outcome.arrays, expect, strict=False):
        if isinstance(array, NoGradient):
            continue
        if name_of(array.dtype) not in (fmt.name, outcome.declared_dtype):
            message = f"gave {array.dtype.name}, not {outcome.declared_dtype or fmt.name}"
            yield Fault("dtype", message, cause=message)
        if array.shape != tuple(shape):
            yield Fault("shape", f"gave the shape {array.shape[call.rows :]}, not {tuple(shape[call.rows :])}")


def as_expected(outcome: Values, expect: Expected) -> Outputs | None:
    """The values, with floats of too wide a dtype rounded to the right one. None if they cannot be judged."""
    if len(outcome.arrays) != len(expect):
        return None
    arrays: Outputs = []
    for array, (fmt, shape) in zip(outcome.arrays, expect, strict=True):
        if isinstance(array, np.ndarray) and name_of(array.dtype) not in (fmt.name, outcome.declared_dtype):
            given = format_of(array.dtype)
            if not fmt.inexact or given.kind != fmt.kind or given.bits <= fmt.bits:
                return None
            array = fmt.array(given.widen(array))
        if isinstance(array, np.ndarray) and array.shape != tuple(shape):
            return None
        arrays.append(array)
    return arrays
