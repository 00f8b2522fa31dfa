"""Spares a case its judging when the backend answers exactly as it did before.

A result follows from our code, the case, the settings and the backend's answers. So every call of the earlier run is
made again, and its result stands only if each answer has the same bits. At the first that differs, the case is judged
from its start, on the answers that were just given: a fault that shows only now and then must not get a second try.
"""

import pickle
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from conformance.backends.protocol import Call, Target
from conformance.errors import UsageError
from conformance.families import family_of
from conformance.families.case import Case, Context, Explainer, Settings, Trial
from conformance.isolation.remote import RemoteBackend
from conformance.judge.tally import Tally
from conformance.oracle import cache
from conformance.results import Finding, Result
from conformance.runner.executor import Executor
from conformance.runner.explain import explained_findings
from conformance.runner.transcript import Exchange, Question, Transcript, digest_of, dumps, loads

# A case with more than this in calls that it did not plan is judged each time.
MAX_TRANSCRIPT_BYTES = 2**20


class CachingExecutor(Executor):
    """Also lets the backend keep what it compiles."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._recorder: _ExchangeRecorder | None = None

    @cached_property
    def _store(self) -> cache.ByteStore:
        return cache.transcripts(digest_of(self.settings).hex())

    def backend(self, target: Target) -> RemoteBackend:
        backend = super().backend(target)
        backend.keeps_programs = self.settings.cache
        return backend

    def context(self, target: Target) -> Context:
        context = super().context(target)
        return replace(context, call=self._recorder.ask) if self._recorder else context

    def findings(self, case: Case, tally: Tally, explain: Explainer) -> list[Finding]:
        if self._recorder is None:
            return super().findings(case, tally, explain)
        return explained_findings(case, tally, explain, self.settings, self._recorder.ask)

    def run(self, case: Case, trials: Iterable[Trial] | None = None) -> Result:
        backend = self.backend(case.target)
        if trials is not None or not self.settings.cache or backend.missing(case.name, case.check):
            return super().run(case, trials)
        # The user's function counts through its answers alone, as a library does.
        target = replace(case.target, function=case.target.function and b"a function")
        key, recorder = digest_of((replace(case, target=target), backend.traits)).hex(), _ExchangeRecorder(backend)
        if (earlier := self._read(key)) and self._answers_as_before(case, earlier, recorder):
            return earlier.result
        self._recorder = recorder
        try:
            result = self.attempt(case, lambda attempt: attempt.make(recorder.noting(self._trials(case))))
        finally:
            self._recorder = None
        if result.status != "error" and recorder.size <= MAX_TRANSCRIPT_BYTES:
            self._store.put(key, dumps(Transcript(recorder.exchanges, result)))
        return result

    def _read(self, key: str) -> Transcript | None:
        with suppress(pickle.UnpicklingError):
            if content := self._store.get(key):
                transcript: Transcript = loads(content)
                return transcript
        return None

    def _answers_as_before(self, case: Case, earlier: Transcript, recorder: "_ExchangeRecorder") -> bool:
        context = replace(self.context(case.target), call=_refuse_to_call)
        planned: dict[bytes, Call] = {}
        try:
            with np.errstate(all="ignore"):
                trials = iter(family_of(case.op).trials(case, context))
                for exchange in earlier.exchanges:
                    while exchange.question is None and exchange.question_digest not in planned:
                        call = next(trials).call
                        planned[digest_of(call)] = call
                    question = loads(exchange.question) if exchange.question else planned[exchange.question_digest]
                    if recorder.ask_ahead(question, exchange.question_digest) != exchange.answer_digest:
                        return False
        except UsageError:
            raise
        except Exception:  # A fault of ours shows again when the case is judged.
            return False
        return True


def _refuse_to_call(call: Call) -> NoReturn:
    raise LookupError("these trials depend on an answer")


class _ExchangeRecorder:
    """Stands between one case and its backend."""

    def __init__(self, backend: RemoteBackend) -> None:
        self._backend = backend
        self._ahead: deque[tuple[bytes, Any]] = deque()  # answers that are yet to be judged, by their question
        self._planned: set[bytes] = set()
        self._latest: tuple[Call | None, bytes] = None, b""  # of the planned calls
        self.exchanges: list[Exchange] = []
        self.size = 0

    def noting(self, trials: Iterable[Trial]) -> Iterator[Trial]:
        for trial in trials:
            self._latest = trial.call, digest_of(trial.call)
            self._planned.add(self._latest[1])
            yield trial

    def ask_ahead(self, question: Question, digest: bytes) -> bytes:
        """Gives the digest of the answer, and holds the answer for `ask`."""
        self._ahead.append((digest, answer := self._answer(question)))
        return digest_of(answer)

    def ask(self, question: Question) -> Any:
        digest = self._latest[1] if question is self._latest[0] else digest_of(question)
        held = next((at for at, (asked, _) in enumerate(self._ahead) if asked == digest), None)
        if held is None:
            answer = self._answer(question)
        else:
            answer = self._ahead[held][1]
            del self._ahead[held]
        if self.size <= MAX_TRANSCRIPT_BYTES:
            content = None if digest in self._planned else dumps(question)
            self.size += len(content or b"")
            self.exchanges.append(Exchange(digest, content, digest_of(answer)))
        return answer

    def _answer(self, question: Question) -> object:
        return self._backend.run(question) if isinstance(question, Call) else self._backend.reproducer(question)
