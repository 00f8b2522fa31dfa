"""Notes where a run's trials have their largest error. A tally keeps only its size."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from conformance.backends.protocol import NoGradient
from conformance.formats import Array
from conformance.judge.scores import KIND, Scores
from conformance.judge.tally import Tally, Witness
from conformance.runner.case import Trial


class WorstWatch:
    def __init__(self) -> None:
        self.tally: Tally | None = None
        self.error = 0.0
        self.witness: Callable[[], Witness] | None = None

    def around(self, trial: Trial) -> Trial:
        def watched(values: list[Array | NoGradient], tally: Tally) -> None:
            self.tally = tally
            trial.judge(values, cast(Tally, _Watched(tally, self._see)))

        return replace(trial, judge=watched, halves=lambda: list(map(self.around, trial.halves())))

    def _see(self, scores: Scores, witness: Callable[[int], Witness]) -> None:
        measured = scores.judged & np.isfinite(scores.distance) & (scores.kind != KIND["flush"])
        errors = np.where(measured, scores.error, 0.0)
        if errors.max(initial=0.0) > self.error:
            self.error, self.witness = float(errors.max()), partial(witness, int(errors.argmax()))


class _Watched:
    """A tally that also shows the scores that it counts to `see`."""

    def __init__(self, tally: Tally, see: Callable[[Scores, Callable[[int], Witness]], None]) -> None:
        vars(self).update(_tally=tally, _see=see)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tally, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._tally, name, value)

    def add(self, scores: Scores, where: Any, witness: Callable[[int], Witness], **options: Any) -> None:
        self._tally.add(scores, where, witness, **options)
        if options.get("counted", True):
            self._see(scores, witness)
