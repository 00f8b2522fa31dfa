"""The fifth stage of a comparison: revises verdicts by whether their errors repeat on nearby inputs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from conformance.comparing.judging import AnswerVerdict, Repetition
from conformance.comparing.nearby import Nearby
from conformance.engine.allowance import Allowance
from conformance.engine.fixed_noise import FixedNoise
from conformance.engine.leniency import quiet_deviations
from conformance.engine.repeatable import RepeatedErrors
from conformance.engine.sampler import Sampler
from conformance.engine.scores import small_part
from conformance.engine.sums import allow_for_drift
from conformance.formats import FORMATS, Array
from conformance.judge.limits import (
    FIXED_RUNS,
    LARGE_MOVE,
    LEAST_MOVE,
    MOSTLY_REPEATABLE,
    NEARBY_CALLS,
    QUIET_MAY_REPEAT,
    RANDOM_ROUNDINGS,
)

# With this many elements, half of the first calls tell as much.
_MANY = 256


@dataclass
class _Watched:
    verdict: AnswerVerdict
    errors: RepeatedErrors
    must_be_random: bool = False  # or it is not tolerated


class FormulaOrRounding:
    """`nearby` gives inputs that have moved by this share of themselves."""

    def __init__(self, sampler: Sampler, nearby: Callable[[float], Nearby]) -> None:
        self._sampler, self._nearby = sampler, nearby
        self._grain = max((fmt.eps for fmt in sampler.model.sites.grain.values()), default=0.0)

    def revise(self, verdicts: Sequence[AnswerVerdict]) -> None:
        """An error that is tolerated as random fails if it repeats. So does a pass on the example, in 16 bits."""
        if not (watched := [each for verdict in verdicts for each in self._to_watch(verdict) if each.errors.size]):
            return
        nearby = self._nearby(max(2 * self._grain, LEAST_MOVE))
        if nearby.can_move:
            self._settle(nearby, watched)
        for each in watched:
            _conclude(each)

    def _to_watch(self, verdict: AnswerVerdict) -> Iterator[_Watched]:
        answer, leniency = verdict.answer, verdict.leniency
        truth, call = self._sampler.truths[answer.quantity], answer.call
        if not (isinstance(truth, Allowance) and call.is_first) or verdict.fails or call.variant.breaks:
            return
        everywhere = np.arange(answer.got.size)
        if self._is_blunt(verdict) and not verdict.repetition:
            yield _Watched(verdict, self._errors(verdict, truth, everywhere))
        if leniency:
            excused = np.flatnonzero(leniency.quiet) if leniency.is_for_quiet_elements else everywhere
            # A few elements that are always wrong would be lost among the others.
            for part in (excused, answer.score.over):
                if not (errors := self._errors(verdict, truth, part)).is_slight:
                    yield _Watched(verdict, errors, must_be_random=True)

    def _is_blunt(self, verdict: AnswerVerdict) -> bool:
        """Whether this is the example, with roundings to 16 bits in its allowance that could hide a wrong formula."""
        model, call = self._sampler.model, verdict.answer.call
        grain = model.sites.grain.get(model.program.outputs[verdict.answer.quantity])
        return call.variant.is_example and not verdict.unsteady and grain is not None and grain.narrow

    def _errors(self, verdict: AnswerVerdict, truth: Allowance, chosen: Array) -> RepeatedErrors:
        quiet = verdict.leniency.quiet if verdict.leniency else quiet_deviations(truth)
        always = np.maximum(QUIET_MAY_REPEAT * quiet, small_part(truth))
        with np.errstate(all="ignore"):
            if self._grain > FORMATS["float32"].eps:  # the noise of 16 bits has taken the place of that of float32
                always = np.fmax(always, RANDOM_ROUNDINGS * FORMATS["float32"].eps / 2 * np.abs(truth.value))
        return RepeatedErrors(
            truth, verdict.answer.got, chosen, quiet, always + (0 if truth.doubt is None else truth.doubt)
        )

    def _settle(self, nearby: Nearby, watched: Sequence[_Watched]) -> None:
        """More calls are made only while some error looks as if it repeats."""
        stages, waiting, runs = list(NEARBY_CALLS), list(watched), 0
        is_example = watched[0].verdict.answer.call.variant.is_example
        if not is_example and all(each.errors.size >= _MANY for each in watched):
            stages.insert(0, stages[0] // 2)
        for calls in stages:
            _call(nearby, waiting, calls)
            waiting = [each for each in waiting if each.errors.count > 2]
            if is_example or any(each.errors.is_suspect for each in waiting):
                runs = self._add_fixed_runs(nearby, waiting, runs, FIXED_RUNS[0])
            if waiting := [each for each in waiting if each.errors.is_suspect]:
                runs = self._add_fixed_runs(nearby, waiting, runs, FIXED_RUNS[1])
            is_enough = calls >= NEARBY_CALLS[1]
            waiting = [x for x in waiting if x.errors.is_suspect and not (is_enough and x.errors.excess > 1)]
            if not waiting:
                return

    def _add_fixed_runs(self, nearby: Nearby, watched: Sequence[_Watched], made: int, count: int) -> int:
        sampler = self._sampler
        fixed = FixedNoise(sampler.model.sites, nearby.movement)
        quantities = {each.verdict.answer.quantity for each in watched}
        for run in range(made, count):
            noisy = sampler.noisy(fixed.run((*sampler.seed, -1, run)), outputs=quantities)
            for each in watched:
                each.errors.add_fixed(noisy[each.verdict.answer.quantity])
            del noisy
        if made < count == FIXED_RUNS[1]:
            allow_for_drift(sampler)
        return max(made, count)

    def name_causes(self, verdicts: Sequence[AnswerVerdict]) -> None:
        """Of failures. On ordinary inputs the moves are large, or an operand that is cut short would stay the same."""
        watched = [
            _Watched(each, self._errors(each, truth, found.over if found.failing else np.arange(each.answer.got.size)))
            for each in verdicts
            if isinstance(truth := self._sampler.truths[each.answer.quantity], Allowance)
            if each.answer.call.is_first and not (found := each.answer.score).nonfinite and not each.repetition
        ]
        if not (watched := [each for each in watched if each.errors.size]):
            return
        least = LEAST_MOVE if watched[0].verdict.answer.call.variant.is_hard else LARGE_MOVE
        if (nearby := self._nearby(max(2 * self._grain, least))).can_move:
            _call(nearby, watched, NEARBY_CALLS[0])
        for each in (each for each in watched if each.errors.count > 2):
            errors, truncates = each.errors, each.verdict.answer.score.truncates
            is_noisy = errors.random > max(errors.repeatable / MOSTLY_REPEATABLE, 1)
            each.verdict.repetition = _repetition(errors, is_formula=errors.is_suspect and not (is_noisy or truncates))


def _conclude(watched: _Watched) -> None:
    verdict, errors = watched.verdict, watched.errors
    if verdict.fails:
        return
    if errors.count <= 2:
        if watched.must_be_random:
            verdict.fail()
    elif errors.count >= NEARBY_CALLS[1] and errors.is_suspect and errors.excess > 1:
        if not watched.must_be_random:
            verdict.answer.score = replace(verdict.answer.score, repeatable=errors.excess)
        verdict.repetition = _repetition(errors, is_formula=True)
        verdict.fail()
    else:
        verdict.repetition = verdict.repetition or _repetition(errors, is_formula=False)


def _call(nearby: Nearby, watched: Sequence[_Watched], count: int) -> None:
    while nearby.count < count:
        answers = nearby.next()
        for each in watched:
            if found := answers.get(each.verdict.answer.quantity):
                each.errors.add(*found)
        answers, found = {}, None  # a model's gradients are too large to keep beside the next


def _repetition(errors: RepeatedErrors, *, is_formula: bool) -> Repetition:
    sizes = (errors.in_norm(each) for each in (errors.repeatable, errors.random, errors.limit))
    return Repetition(is_formula, errors.resolution(NEARBY_CALLS[-1]), *sizes)
