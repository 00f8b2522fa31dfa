"""A worker's task: one stretch of inputs, on a few backends that share its right values."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from conformance.backends.protocol import Failure, NoGradient, Outcome, Values
from conformance.errors import OracleError, UsageError
from conformance.formats import Array
from conformance.inputs.layouts import VECTOR_LENGTH
from conformance.judge.tally import Tally
from conformance.oracle.settle import require_gradual_underflow
from conformance.results import Finding
from conformance.runner.attempt import screen_outcome
from conformance.runner.case import Case
from conformance.runner.executor import Executor
from conformance.runner.sweep.docket import Docket, select
from conformance.runner.sweep.domain import Domain
from conformance.runner.sweep.ledger import MAX_STRIKES, Ledger
from conformance.runner.sweep.pieces import Flat, Piece, Smooth, Void, describe
from conformance.runner.sweep.pointwise import screen_pointwise
from conformance.runner.sweep.provenance import Provenance
from conformance.runner.sweep.screen import Scratch, Screen, screen_smooth
from conformance.runner.sweep.station import Station, stations
from conformance.runner.sweep.subject import Outputs
from conformance.runner.sweep.window import BLOCK

# One call in this many inputs is made twice, to see whether the backend is deterministic.
REPEAT_EVERY = 2**26


@dataclass(frozen=True)
class Chunk:
    """The cases differ in their target alone."""

    cases: tuple[Case, ...]
    domain: Domain
    start: int
    stop: int

    def __call__(self, executor: Executor) -> Iterator[list[tuple[Ledger, Provenance]]]:
        require_gradual_underflow()
        found = stations([case.target for case in self.cases], executor.settings)
        lanes = [_Lane(case, station, self.domain) for case, station in zip(self.cases, found, strict=True)]
        with np.errstate(all="ignore"), recording_errors([lane.ledger for lane in lanes]):
            self._sweep(lanes, shortcuts=not executor.settings.mpmath_only)
        yield [(lane.ledger, lane.station.provenance) for lane in lanes]

    def _sweep(self, lanes: Sequence["_Lane"], *, shortcuts: bool) -> None:
        pieces, scratch = None, Scratch()
        for start, stop in self.domain.cut(BLOCK, self.start, self.stop):
            answers = [(lane, lane.ask(start, stop, first=start == self.start)) for lane in lanes]
            if pieces is None and any(stretches for _, stretches in answers):
                pieces = [Piece(self.start, self.stop)]
                if shortcuts and self.domain.is_float32:
                    pieces = describe(lanes[0].subject, self.domain, self.start, self.stop)
            # Backends whose calls failed have other stretches than the rest.
            sharing: dict[tuple[int, int], list[tuple[_Lane, Outputs]]] = {}
            for lane, stretches in answers:
                for first, last, outputs in stretches:
                    sharing.setdefault((first, last), []).append((lane, outputs))
            for (first, last), members in sorted(sharing.items()):
                for piece in pieces or ():
                    low, high = max(piece.start, first), min(piece.stop, last)
                    if low < high:
                        part = [(lane, select(outputs, slice(low - first, high - first))) for lane, outputs in members]
                        _screen(piece, low, high, part, scratch, shortcuts=shortcuts)
        for lane in lanes:
            lane.docket.settle()


def _screen(
    piece: Piece,
    start: int,
    stop: int,
    members: list[tuple["_Lane", Outputs]],
    scratch: Scratch,
    *,
    shortcuts: bool,
) -> None:
    for lane, outputs in members:
        lane.follow(start, stop, outputs)
    single = [(lane.screen, got) for lane, (got, *_) in members if got is not None]
    if isinstance(piece, Void):
        for lane, _ in members:
            lane.ledger.not_judged += stop - start
        return
    if isinstance(piece, Smooth):
        screen_smooth(piece, start, single, scratch)
        return
    left = [(lane.docket, outputs) for lane, outputs in members]
    if isinstance(piece, Flat):
        single = [(screen, got) for screen, got in single if not screen.flat(start, got)]
        left = [(screen.docket, [got]) for screen, got in single]
    for screen, got in single:
        screen.watch_order(start, got)
    if left and shortcuts:
        screen_pointwise(start, stop, left)
    for docket, outputs in [] if shortcuts else left:
        docket.add(np.arange(start, stop), select(outputs, np.arange(stop - start)))


@contextmanager
def recording_errors(ledgers: Sequence[Ledger]) -> Iterator[None]:
    """A fault of ours is the status of these cases, and the sweep goes on to others."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{Path(frame.filename).name}:{frame.lineno}"
        fault = f"a fault in conformance: {type(error).__name__}: {error} ({place})"
        for ledger in ledgers:
            ledger.ended = ledger.ended or ("error", str(error) if isinstance(error, OracleError) else fault)


class _Lane:
    """One backend's way through a chunk."""

    def __init__(self, case: Case, station: Station, domain: Domain) -> None:
        self.case, self.station, self.domain = case, station, domain
        self.subject = station.subject(case)
        self.docket = Docket(self.subject, domain)
        self.screen, self.ledger = Screen(self.docket), self.docket.ledger
        # One length for all calls spares a compiler work, and a power of two leaves no tail.
        self._length = min(BLOCK, max(VECTOR_LENGTH, 1 << (len(domain) - 1).bit_length()))
        call = self.subject.trial([column[:1] for column in domain.at(np.array([domain.start]))]).call
        self._call = replace(call, args=(), seed=None if call.seed is None else call.seed[:0])
        self._last: tuple[int, Array] | None = None

    def ask(self, start: int, stop: int, *, first: bool) -> list[tuple[int, int, Outputs]]:
        """The results, in stretches. An input that fails a call is taken out, and the rest tried again."""
        if first and self.subject.direction and start > self.domain.start:
            before = self._outcome(start - 1, start, VECTOR_LENGTH)
            if self._is_sound(before, VECTOR_LENGTH) and isinstance(before, Values):
                self._last = start - 1, np.array(before.arrays[0])[:1]
        repeat = start == self.domain.start or start % REPEAT_EVERY == 0
        found, pending, ledger = [], [(start, stop)], self.ledger
        while pending and not ledger.closed:
            low, high = pending.pop()
            outcome = self._outcome(low, high, self._length, repeat=repeat)
            if isinstance(outcome, Values) and self._is_sound(outcome, self._length):
                if outcome.mutated and all(finding.kind != "mutation" for finding in ledger.broken_calls):
                    self._blame(low, high, outcome)
                if outputs := self._outputs(outcome, high - low):
                    # The next call would overwrite them.
                    whole = (low, high) == (start, stop)
                    found.append((low, high, outputs if whole else select(outputs, np.arange(high - low))))
            elif isinstance(outcome, Failure) and outcome.kind in ("unsupported", "error"):
                ledger.ended = "error" if outcome.kind == "error" else "unsupported", outcome.message
            else:
                pending += self._take_out_the_culprit(low, high, outcome)
        return found

    def _outcome(self, start: int, stop: int, length: int, *, repeat: bool = False) -> Outcome:
        call = replace(self._call, repeat=repeat)
        if self.domain.is_float32:
            return self.station.window.run(call, self.domain, start, stop, length)
        seed = None if call.seed is None else np.ones(length, call.seed.dtype)
        return self.station.backend.run(replace(call, args=tuple(self._arguments(start, stop, length)), seed=seed))

    def _arguments(self, start: int, stop: int, length: int) -> list[Array]:
        args = self.domain.between(start, stop, length)
        if (barred := self.subject.barred(args)) is not None:
            for column in args:
                column[barred] = 1
        return args

    def _is_sound(self, outcome: Outcome, length: int) -> bool:
        if isinstance(outcome, Failure) or outcome.nondeterministic or len(outcome.arrays) != len(self.subject.wrts):
            return False
        arrays = [array for array in outcome.arrays if not isinstance(array, NoGradient)]
        return all(
            array.shape == (length,)
            and (array.dtype == self.subject.fmt.dtype or array.dtype.name == outcome.declared_dtype)
            for array in arrays
        )

    def _outputs(self, values: Values, count: int) -> Outputs | None:
        outputs: list[Array | None] = []
        for position, array in enumerate(values.arrays):
            if not isinstance(array, NoGradient):
                outputs.append(array[:count].astype(self.subject.fmt.dtype, copy=False))
            elif (zeros := self.subject.absent(position, array, count)) is not None:
                outputs.append(zeros)
            else:
                outputs.append(None)
                self.ledger.missing = array.reason
        if all(output is None for output in outputs):
            self.ledger.ended = "unsupported", self.ledger.missing
            return None
        return outputs

    def _blame(self, start: int, stop: int, outcome: Outcome) -> list[Finding]:
        tally = Tally(self.subject.bench.settings.profile.tolerate)
        screen_outcome(self.subject.trial(self._arguments(start, stop, self._length)), outcome, tally)
        findings = self.station.executor.findings(self.case, tally)
        for finding in findings:
            self.ledger.note(finding)
        return findings

    def _take_out_the_culprit(self, start: int, stop: int, outcome: Outcome) -> list[tuple[int, int]]:
        """The stretches that are still worth a call, the last first."""
        findings, ledger = self._blame(start, stop, outcome), self.ledger
        if not isinstance(outcome, Failure) or outcome.kind == "dtype":
            ledger.strikes = MAX_STRIKES
            return []
        ledger.strikes += 2 if outcome.kind == "hang" else 1
        fmt, is_culprit = self.domain.fmt, np.ones(stop - start, bool)
        for column, written in zip(self.domain.at(np.arange(start, stop)), findings[0].inputs, strict=False):
            is_culprit &= column.view(f"u{column.itemsize}") == fmt.decode(written).view(f"u{column.itemsize}")
        if not findings[0].inputs or not is_culprit.any():
            return []
        ledger.not_judged += len(self.subject.wrts)
        culprit = start + int(is_culprit.argmax())
        return [(low, high) for low, high in ((culprit + 1, stop), (start, culprit)) if low < high]

    def follow(self, start: int, stop: int, outputs: Outputs) -> None:
        """Watches the order of results from one stretch to the next."""
        if self.subject.direction and (got := outputs[0]) is not None:
            if self._last and self._last[0] == start - 1:
                self.screen.watch_order(start - 1, np.concatenate([self._last[1], got[:1]]))
            self._last = stop - 1, got[-1:].copy()
