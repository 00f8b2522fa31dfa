"""The least or greatest element of each lane, its index, and its derivatives where several tie."""

import math
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from conformance.engine.stopping import Answer
from conformance.families.array_trial import ArrayRun
from conformance.formats import Array
from conformance.inputs.reductions import Layout
from conformance.judge.arrays import flushed, mark_flushes, note, score_same
from conformance.judge.scores import Scores, score, score_discrete
from conformance.judge.tally import Tally
from conformance.oracle.exact import Exact
from conformance.program.arrays.evaluation import Program
from conformance.results import Check


@dataclass
class ExtremeRun(ArrayRun):
    """It needs no noise runs."""

    layout: Layout = field(kw_only=True)

    @property
    def _short(self) -> None:
        return None

    def _chosen(self, x: Array) -> Array:
        traced = self.question.traced
        return Program(traced.outputs).run({traced.inputs["x"]: x})[0].reshape(-1, 1)

    def scores_of(self, answers: list[Answer], tally: Tally) -> list[Scores]:
        fmt = self.question.case.fmt
        x = fmt.widen(self.arrays[0])

        def without_subnormals(got: Array) -> Scores | None:
            if (without := flushed(x, fmt)) is None:
                return None
            # Comparisons that flush take all subnormals for equal, and may hand back any of them.
            is_element = got.dtype == fmt.dtype and not self.question.wrt and np.isin(fmt.widen(got), x).all()
            zeroed = flushed(fmt.widen(got), fmt) if is_element else None
            return self._scores(got if zeroed is None else fmt.array(zeroed), without, Tally())

        return [mark_flushes(self._scores(a.got, x, tally), partial(without_subnormals, a.got)) for a in answers]

    def _scores(self, got: Array, x: Array, tally: Tally) -> Scores:
        layout, fmt, chosen = self.layout, self.question.case.fmt, self._chosen(x)
        lanes = layout.as_lanes(x.T if layout.fused else x)
        if self.question.case.name.signature.result == "index":
            # The standards do not say whether a NaN is the extreme.
            if (has_nan := np.isnan(lanes).any(axis=1)).any():
                is_chosen = (got == chosen.ravel())[has_nan].all()
                note(tally.conventions, self.fill, "chosen" if is_chosen else "not chosen")
            return score_discrete(got, chosen, ~has_nan | (got < 0) | (got >= layout.n))
        if not self.question.wrt:
            return score_same(got, chosen, fmt, signs=False)
        tied, seed, budget = lanes == chosen, fmt.widen(self.arrays[1]), self.budget.for_one_term(fmt)
        has_one = tied.sum(axis=1) == 1
        if self.question.case.check == Check.GRAD:
            shares = layout.as_lanes(fmt.widen(got).reshape(layout.shape))
            if convention := _tie_convention(shares, tied):
                tally.conventions.setdefault("gradient at a tie", convention)
            want = layout.from_lanes(nearest_shares(shares, tied, seed.reshape(-1, 1)))
            return self._with_noise(score(got, Exact.of(want), fmt, budget), layout.from_lanes(tied & has_one[:, None]))
        # Any weighted mean of the tied tangents is right.
        least = np.min(layout.as_lanes(seed), axis=1, where=tied, initial=np.inf)
        greatest = np.max(layout.as_lanes(seed), axis=1, where=tied, initial=-np.inf)
        scores = score(got, Exact.of(np.fmin(np.fmax(fmt.widen(got), least), greatest)), fmt, budget)
        # Between tangents this far apart, zeros or a doubled result would be right too.
        far_apart = (greatest - least >= np.fmin(np.abs(least), np.abs(greatest))) & ~scores.failing
        scores.budget[far_apart] = np.fmax(scores.budget, scores.size)[far_apart]
        return self._with_noise(scores, has_one)

    def _with_noise(self, scores: Scores, is_untied: Array) -> Scores:
        """Errors that lean one way fail together, well within the budget. Not so at a tie, whose shares round alike."""
        if self.budget.noise:
            scores.noise = np.where(is_untied.ravel() & (scores.size > 0) & (scores.budget < scores.size), 0.5, 0)
        return scores


def nearest_shares(got: Array, tied: Array, cotangent: Array) -> Array:
    """A right gradient of each lane's extreme, which is `got` itself if that is one.

    Tied elements may share the cotangent in any way that adds up, and no other element gets any.
    """
    with np.errstate(all="ignore"):
        shares = np.where(tied, np.nan_to_num(np.clip(got / cotangent, 0, 1)), 0.0)
    shares = np.where(shares.any(axis=1, keepdims=True), shares, tied)
    totals = np.array([[math.fsum(lane)] for lane in shares.tolist()])
    return np.asarray(cotangent * (shares / totals))


def _tie_convention(got: Array, tied: Array) -> str | None:
    """How the lanes with a tie shared their gradient, if there are any."""
    lanes = (tied.sum(axis=1) > 1) & got.any(axis=1)
    if not lanes.any():
        return None
    receives, tied = got[lanes] != 0, tied[lanes]
    place = np.cumsum(tied, axis=1) * tied
    choices = {"all to the first": place == 1, "all to the last": place == place.max(axis=1)[:, None], "shared": tied}
    return next((name for name, chosen in choices.items() if np.array_equal(receives, chosen)), "varies")
