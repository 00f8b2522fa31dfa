"""Keeps a call from being blamed for what an earlier one did to its process.

After an illegal access, CUDA raises on every later call. A kernel that raises half-way may leave wrong state behind.
A new process after every failure would be safe, but must load and compile the user's code again. So:

- a case never inherits a process in which a call raised;
- after any other failure, and within a case, a call that succeeded before must first give the same values again;
- a call that raises or crashes in a process that served other cases is tried again in a new one.
"""

from collections.abc import Callable
from dataclasses import replace

from conformance.backends.arrays import same_values
from conformance.backends.protocol import Call, Failure, Outcome, Values

MAX_PROBE_BYTES = 2**22


class Recovery:
    """`send` makes a call, in a new process if there is none. `stop` ends the process."""

    def __init__(self, send: Callable[[Call], Outcome], stop: Callable[[], object]) -> None:
        self._send, self._stop = send, stop
        self._case: object = None
        self._probe: tuple[Call, Values] | None = None
        # Of the case: the exceptions that a sound process gave, and whether one of them broke it.
        self._exceptions: list[tuple[str, str]] = []
        self._breaks = False
        self.forget_process()

    def forget_process(self) -> None:
        self._used = self._inherited = self._raised = self._suspect = False

    def forget_probe(self) -> None:
        self._probe = None

    def stop_if_suspect(self) -> None:
        if self._suspect or self._raised:
            self._stop()

    def note(self, outcome: object) -> None:
        """Of any work that the process did."""
        # A crash or a hang took the process with it.
        self._used = not (isinstance(outcome, Failure) and outcome.kind in ("crash", "hang"))
        if isinstance(outcome, Failure) and outcome.kind in ("exception", "unsupported"):
            self._suspect = True
            self._raised |= outcome.kind == "exception"

    def run(self, call: Call) -> Outcome:
        if (case := _case_of(call)) != self._case:
            if self._raised:
                self._stop()
            self._case, self._exceptions, self._breaks, self._inherited = case, [], False, self._used
        if self._suspect:
            self._examine()
        suspect, inherited = self._suspect, self._inherited
        outcome = self._send(call)
        failed = outcome.kind if isinstance(outcome, Failure) else ""
        if (suspect and not self._is_no_news(outcome)) or (inherited and failed in ("exception", "crash")):
            self._stop()
            first, outcome = outcome, self._send(call)
            self._breaks |= suspect and isinstance(first, Failure) and isinstance(outcome, Values)
        self.note(outcome)
        if isinstance(outcome, Failure):
            if outcome.kind == "exception":
                self._exceptions.append((outcome.message, outcome.raised_at))
        elif 0 < sum(arg.nbytes for arg in call.args) <= MAX_PROBE_BYTES and not (call.rows or outcome.mutated):
            self._probe = replace(call, repeat=False), outcome
        return outcome

    def _examine(self) -> None:
        """Clears the suspicion or ends the process, where there is a way to tell."""
        if self._breaks:
            self._stop()
        elif self._probe and (not self._raised or _case_of(self._probe[0]) == self._case):
            before, now = self._probe[1].arrays, self._send(self._probe[0])
            if isinstance(now, Values) and len(now.arrays) == len(before) and all(map(same_values, now.arrays, before)):
                self._suspect = False
            else:
                self._breaks = True
                self._stop()
        # Code that has only ever raised gets a new process after 1, 2, 4, 8, ... calls.
        elif self._raised and len(self._exceptions).bit_count() <= 1:
            self._stop()

    def _is_no_news(self, outcome: Outcome) -> bool:
        if not isinstance(outcome, Failure):
            return False
        # A broken device repeats its message, but from wherever it is next used.
        return outcome.kind == "unsupported" or (outcome.message, outcome.raised_at) in self._exceptions


def _case_of(call: Call) -> object:
    return call.op.name, call.check, call.params.get("dtype"), [arg.dtype for arg in call.args]
