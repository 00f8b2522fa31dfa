"""Tells a formula's fault from a library's, and gathers the blame for one failing quantity."""

import linecache
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from conformance.diagnosing.attempt import Attempt
from conformance.diagnosing.blame import LEAST_SHARE, MOST_BLAMED, Suspects, error_size
from conformance.diagnosing.emulation import Overflows
from conformance.diagnosing.events import Events, Story, op_name
from conformance.diagnosing.library_calls import FaultyCall, faulty_calls, reproducer
from conformance.program.arrays.node import Source
from conformance.results import Blame, Check

# Emulated rounding explains an error if it makes at least this share of it.
_EXPLAINED = 0.25
_MOST_OVERFLOWS = 16
_WITHOUT_A_VALUE = {"/": "divides 0 by 0, or infinity by infinity", "*": "multiplies 0 by infinity"}


@dataclass
class Cause:
    kind: Literal["formula", "library", "gradient", "unknown"]
    blame: list[Blame] = field(default_factory=list)
    calls: list[Source] = field(default_factory=list)  # those of `blame`
    harmed: list[Source] = field(default_factory=list)
    condition: str = ""
    note: str = ""
    reproducer: str = ""
    is_inside_a_call: bool = False  # the bits are lost between the steps of one library function


def blame_of(source: Source, share: float, note: str) -> Blame:
    code = linecache.getline(source.file, source.line).strip()[:200]
    return Blame(source.file, source.line, op_name(source), round(share, 3), source.module, code, note)


class Causes:
    """Of the failures on one set of inputs."""

    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
        self._reproducers: dict[int, str] = {}

    @cached_property
    def _faulty(self) -> list[FaultyCall]:
        return faulty_calls(self.attempt)

    def of(self, at: int) -> Cause:
        if (origin := self.attempt.nan_origin) and self.attempt.verdicts[at].is_undefined:
            note = _WITHOUT_A_VALUE.get(origin.op, "gets an input outside its domain")
            return _of_formula({origin.source: 1.0}, [Story(note)])
        for node in self.attempt.program(at).nodes:
            if step := node.params.get("wraps_at"):
                return Cause("formula", [blame_of(step.source, 1.0, f"overflows {step.fmt.name}, and wraps around")])
        suspects = Suspects(self.attempt, at)
        if not self.attempt.verdicts[at].nonfinite and (cause := self._hidden_overflow(at, suspects)):
            return cause
        if self.attempt.verdicts[at].nonfinite and suspects.error_with(()) and (cause := self._undefined(at)):
            return cause
        if suspects.error_with(None) >= _EXPLAINED * suspects.real_error:
            return self._formula(at, suspects)
        if cause := self._library(at, suspects):
            return cause
        # Too few elements fail to show their size, or long sums add what one rounding of their result does not.
        suspects = Suspects(self.attempt, at, with_sums=True)
        if suspects.error_with(None) >= _EXPLAINED**3 * suspects.real_error:
            return self._formula(at, suspects)
        note = "the formula's roundings do not explain it, and no call is off alone: suspect a compiler or a fused path"
        return Cause("unknown", note=note)

    def explained_by(self, cause: Cause, quantities: Sequence[int]) -> set[int]:
        """Of these failing quantities, those whose errors the formula's blamed calls make too."""
        attempt = self.attempt
        values = attempt.run(attempt.program(*quantities), attempt.emulation(cause.calls))
        return {
            at
            for at, value in zip(quantities, values, strict=True)
            if error_size(attempt, at, value) >= _EXPLAINED * error_size(attempt, at, attempt.got[at])
        }

    def _undefined(self, at: int) -> Cause | None:
        found = Events(self.attempt, at).undefined()
        return found and _of_formula({found[0]: 1.0}, [found[1]])

    def _hidden_overflow(self, at: int, suspects: Suspects) -> Cause | None:
        """The first call whose overflow alone makes the error. Those after it would overflow too, if it did not."""
        attempt, program = self.attempt, self.attempt.program(at)
        attempt.run(program, everywhere := Overflows())
        calls = dict.fromkeys(node.source for node in program.nodes if node in everywhere.makers)
        for call in list(calls)[:_MOST_OVERFLOWS]:
            (values,) = attempt.run(program, alone := Overflows({call}))
            if alone.makers and error_size(attempt, at, values) >= _EXPLAINED * suspects.real_error:
                story = Events(attempt, at).hidden_overflow(call)
                cause = _of_formula({call: 1.0}, [story])
                cause.is_inside_a_call = story.is_inside
                return cause
        return None

    def _formula(self, at: int, suspects: Suspects) -> Cause:
        if not (shares := suspects.shares()):
            return Cause("formula", note="no single call makes this error; it takes several together")
        if self.attempt.verdicts[at].nonfinite:
            shares = suspects.without_followers(shares)
        events = Events(self.attempt, at)
        cause = _of_formula(shares, stories := [events.story(call) for call in shares])
        cause.is_inside_a_call = all(story.is_inside for story in stories)
        return cause

    def _library(self, at: int, suspects: Suspects) -> Cause | None:
        """A call's share is its own error times the quantity's sensitivity to rounding there."""
        squares: dict[Source, tuple[float, FaultyCall]] = {}
        is_gradient = self.attempt.reference.quantities[at].check == Check.GRAD
        for faulty in (each for each in self._faulty if is_gradient or each.result.check == Check.FORWARD):
            source = faulty.call.source
            there = [each for each in suspects.calls if each.place == source.place]
            size = (faulty.roundings * (suspects.error_with(there) / suspects.real_error + 1e-9)) ** 2 * bool(there)
            if size > squares.get(source, (0.0,))[0]:
                squares[source] = size, faulty
        ranked, total = sorted(squares.values(), key=lambda each: -each[0]), sum(size for size, _ in squares.values())
        if not ranked:
            return None
        kept = [ranked[0], *(each for each in ranked[1:MOST_BLAMED] if each[0] > LEAST_SHARE * total)]
        if (key := id(first := ranked[0][1].call)) not in self._reproducers:
            self._reproducers[key] = reproducer(ranked[0][1], self.attempt)
        blame = [blame_of(faulty.call.source, size / total, faulty.note) for size, faulty in kept]
        return Cause("library", blame, [first.source], reproducer=self._reproducers[key])


def _of_formula(shares: dict[Source, float], stories: list[Story]) -> Cause:
    blame = [blame_of(call, share, story.note) for (call, share), story in zip(shares.items(), stories, strict=True)]
    return Cause("formula", blame, list(shares), [story.last for story in stories if story.last], stories[0].condition)
