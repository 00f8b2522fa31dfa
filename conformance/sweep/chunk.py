"""A worker's task: one stretch of inputs, on a few backends that share its right values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from conformance.backends.protocol import Failure, NoGradient, Outcome, Values
from conformance.families.case import Case
from conformance.formats import Array
from conformance.inputs.layouts import VECTOR_LENGTH
from conformance.isolation.messages import request
from conformance.judge.cells import Failures
from conformance.judge.regions import ANYWHERE
from conformance.judge.scored import values_at
from conformance.judge.tally import NO_REFERENCE, Tally
from conformance.oracle.settle import require_gradual_underflow
from conformance.runner.executor import Executor, recording_errors
from conformance.runner.outcome import Fault, faults_of, spoil_the_values
from conformance.sweep import machine_code
from conformance.sweep.domain import Domain
from conformance.sweep.exact_queue import ExactQueue, select
from conformance.sweep.open_backends import OpenBackend, backends_for
from conformance.sweep.pieces import Flat, Piece, Smooth, Void, describe
from conformance.sweep.pointwise import screen_pointwise
from conformance.sweep.provenance import Provenance
from conformance.sweep.screen import Screen, screen_smooth
from conformance.sweep.stretch_call import BLOCK, call_on_stretch
from conformance.sweep.subject import Results
from conformance.sweep.tiles import Tiles

# One call in this many inputs is made twice, to see whether the backend is deterministic.
REPEAT_EVERY = 2**26
# A sweep of fewer inputs is over before its loops would be compiled.
LEAST_COMPILED = 2**25
# After this many calls that gave no values, a case's other inputs are given up.
MAX_STRIKES = 8
_STRIKES = {"exception": 1, "crash": 1, "hang": 2, "mutation": 0}


def failed_calls(tally: Tally) -> list[Failures]:
    return [found for _, found in tally.failures() if found.witness.error is None]


def is_given_up(tally: Tally) -> bool:
    strikes = sum(found.count * _STRIKES.get(found.kind, MAX_STRIKES) for found in failed_calls(tally))
    return tally.ended is not None or strikes >= MAX_STRIKES


@dataclass(frozen=True)
class Chunk:
    """The cases differ in their target alone."""

    cases: tuple[Case, ...]
    domain: Domain
    start: int
    stop: int

    def __call__(self, executor: Executor) -> Iterator[list[tuple[Tally, Provenance]]]:
        require_gradual_underflow()
        found = backends_for([case.target for case in self.cases], executor.settings)
        is_long = len(self.domain) >= LEAST_COMPILED
        tiles = Tiles(machine_code.load(use_cache=executor.settings.cache) if is_long else None)
        sweeps = [_CaseSweep(case, opened, self.domain, tiles) for case, opened in zip(self.cases, found, strict=True)]
        with recording_errors([sweep.tally for sweep in sweeps]):
            self._sweep(sweeps, shortcuts=not executor.settings.mpmath_only)
        yield [(sweep.tally, sweep.opened.provenance) for sweep in sweeps]

    def _sweep(self, sweeps: Sequence["_CaseSweep"], *, shortcuts: bool) -> None:
        pieces = None
        for start, stop in self.domain.cut(BLOCK, self.start, self.stop):
            answers = [(sweep, sweep.ask(start, stop, first=start == self.start)) for sweep in sweeps]
            if pieces is None and any(stretches for _, stretches in answers):
                pieces = [Piece(self.start, self.stop)]
                if shortcuts and self.domain.is_float32:
                    pieces = describe(sweeps[0].subject, self.domain, self.start, self.stop)
            # Backends whose calls failed have other stretches than the rest.
            sharing: dict[tuple[int, int], list[tuple[_CaseSweep, Results]]] = {}
            for sweep, stretches in answers:
                for first, last, outputs in stretches:
                    sharing.setdefault((first, last), []).append((sweep, outputs))
            for (first, last), members in sorted(sharing.items()):
                for piece in pieces or ():
                    low, high = max(piece.start, first), min(piece.stop, last)
                    if low < high:
                        part = [
                            (sweep, select(outputs, slice(low - first, high - first))) for sweep, outputs in members
                        ]
                        _screen(piece, low, high, part, shortcuts=shortcuts)
        for sweep in sweeps:
            sweep.queue.settle()


def _screen(
    piece: Piece, start: int, stop: int, members: list[tuple["_CaseSweep", Results]], *, shortcuts: bool
) -> None:
    for sweep, outputs in members:
        sweep.follow(start, stop, outputs)
    single = [(sweep.screen, got) for sweep, (got, *_) in members if got is not None]
    if isinstance(piece, Void):
        for sweep, _ in members:
            sweep.tally.leave_out(stop - start, NO_REFERENCE)
        return
    if isinstance(piece, Smooth):
        screen_smooth(piece, start, single)
        return
    left = [(sweep.queue, outputs) for sweep, outputs in members]
    if isinstance(piece, Flat):
        single = [(screen, got) for screen, got in single if not screen.flat(start, got)]
        left = [(screen.queue, [got]) for screen, got in single]
    for screen, got in single:
        screen.watch_order(start, got)
    if left and shortcuts:
        screen_pointwise(start, stop, left, members[0][0].screen.tiles)
    for queue, outputs in [] if shortcuts else left:
        queue.add(np.arange(start, stop), select(outputs, np.arange(stop - start)))


class _CaseSweep:
    """One backend's way through a chunk."""

    def __init__(self, case: Case, opened: OpenBackend, domain: Domain, tiles: Tiles) -> None:
        self.case, self.opened, self.domain = case, opened, domain
        self.subject = opened.subject(case)
        self.queue = ExactQueue(self.subject, domain)
        self.screen, self.tally = Screen(self.queue, tiles), self.queue.tally
        # One length for all calls spares a compiler work, and a power of two leaves no tail.
        self._length = min(BLOCK, max(VECTOR_LENGTH, 1 << (len(domain) - 1).bit_length()))
        call = self.subject.trial([column[:1] for column in domain.at(np.array([domain.start]))]).call
        self._call = replace(call, args=(), cotangent=None if call.cotangent is None else call.cotangent[:0])
        self._last: tuple[int, Array] | None = None

    def ask(self, start: int, stop: int, *, first: bool) -> list[tuple[int, int, Results]]:
        """The results, in stretches. An input that fails a call is taken out, and the rest tried again."""
        if first and self.subject.direction and start > self.domain.start:
            before = self._outcome(start - 1, start, VECTOR_LENGTH)
            if isinstance(before, Values) and not spoil_the_values(self._faults(before, VECTOR_LENGTH)):
                self._last = start - 1, np.array(before.arrays[0])[:1]
        repeat = start == self.domain.start or start % REPEAT_EVERY == 0
        found, pending = [], [(start, stop)]
        while pending and not is_given_up(self.tally):
            low, high = pending.pop()
            outcome = self._outcome(low, high, self._length, repeat=repeat)
            faults = self._faults(outcome, self._length)
            if isinstance(outcome, Failure) and outcome.kind in ("unsupported", "error"):
                self.tally.ended = "error" if outcome.kind == "error" else "unsupported", outcome.message
            elif isinstance(outcome, Failure) or spoil_the_values(faults):
                pending += self._take_out_the_culprit(low, high, faults)
            else:
                if faults and all(earlier.kind != "mutation" for earlier in failed_calls(self.tally)):
                    faults[0].record(self.tally, ANYWHERE)
                if outputs := self._outputs(outcome, high - low):
                    # The next call would overwrite them.
                    whole = (low, high) == (start, stop)
                    found.append((low, high, outputs if whole else select(outputs, np.arange(high - low))))
        return found

    def _outcome(self, start: int, stop: int, length: int, *, repeat: bool = False) -> Outcome:
        call = replace(self._call, repeat=repeat)
        if self.domain.is_float32:
            asked = request(call_on_stretch, call, self.domain, start, stop, length)
            return self.opened.backend.ask(replace(asked, lends=True))
        cotangent = None if call.cotangent is None else np.ones(length, call.cotangent.dtype)
        return self.opened.backend.run(
            replace(call, args=tuple(self._arguments(start, stop, length)), cotangent=cotangent)
        )

    def _arguments(self, start: int, stop: int, length: int) -> list[Array]:
        args = self.domain.between(start, stop, length)
        if (barred := self.subject.barred(args)) is not None:
            for column in args:
                column[barred] = 1
        return args

    def _faults(self, outcome: Outcome, length: int) -> list[Fault]:
        return faults_of(self._call, outcome, [(self.subject.fmt, (length,))] * len(self.subject.wrts))

    def _outputs(self, values: Values, count: int) -> Results | None:
        outputs: list[Array | None] = []
        for position, value in enumerate(values.arrays):
            if (array := self.subject.readable(position, value, count, self.tally)) is None:
                self.tally.missing = cast(NoGradient, value).reason
            outputs.append(None if array is None else array[:count].astype(self.subject.fmt.dtype, copy=False))
        if all(output is None for output in outputs):
            self.tally.ended = "unsupported", self.tally.missing
            return None
        return outputs

    def _take_out_the_culprit(self, start: int, stop: int, faults: list[Fault]) -> list[tuple[int, int]]:
        """Records the faults, and gives the stretches that are still worth a call, the last first."""
        args, kind = self._arguments(start, stop, self._length), faults[-1].kind
        position = self.subject.culprit(args, kind) if kind in _STRIKES else 0
        for fault in faults:
            fault.record(self.tally, ANYWHERE, () if position is None else values_at(args, position))
        if position is None or kind not in _STRIKES:
            return []
        self.tally.leave_out(len(self.subject.wrts), f"the call failed ({kind})")
        culprit = start + position % (stop - start)
        return [(low, high) for low, high in ((culprit + 1, stop), (start, culprit)) if low < high]

    def follow(self, start: int, stop: int, outputs: Results) -> None:
        """Watches the order of results from one stretch to the next."""
        if self.subject.direction and (got := outputs[0]) is not None:
            if self._last and self._last[0] == start - 1:
                self.screen.watch_order(start - 1, np.concatenate([self._last[1], got[:1]]))
            self._last = stop - 1, got[-1:].copy()
