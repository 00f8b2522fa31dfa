"""Puts a failure into words: where it is, how large, and what it looks like."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from conformance.comparing import patterns
from conformance.comparing.places import places, whole_extent
from conformance.engine.allowance import Allowance
from conformance.engine.probes import OperandsAlone, SumsAlone
from conformance.engine.sampler import Sampler
from conformance.engine.scores import Score, ratios, score
from conformance.engine.stopping import Answer
from conformance.formats import Array
from conformance.judge.limits import WRONG_ATOL, wrong_rtol
from conformance.results import ERROR_CAP, TOGETHER, ArrayWitness, Finding, Severity

_PROBE_RUNS = 4


class Explainer:
    """For the failures on one set of inputs."""

    def __init__(self, sampler: Sampler, as_written: Callable[[], list[Array | None]]) -> None:
        self._sampler, self._as_written = sampler, as_written

    def finding(self, answer: Answer, kind: str) -> tuple[Finding, bool]:
        """It also says whether the errors have been recognised."""
        truth = self._sampler.truths[answer.quantity]
        ratio = ratios(truth, answer.got)
        at = int(np.nanargmax(ratio))
        finding = self.at(answer, answer.score, at, kind)
        if 0 < ratio[at] < np.inf and isinstance(truth, Allowance) and finding.error is not None:
            finding.budget = finding.error / float(ratio[at])
        sentences, has_pattern = self._sentences(answer, ratio > 1, ratio)
        finding.message = "\n".join(filter(None, sentences))
        return finding, has_pattern

    def severity(self, answer: Answer, kind: str) -> Severity:
        """As its `finding` would have it."""
        at = int(np.nanargmax(ratios(self._sampler.truths[answer.quantity], answer.got)))
        return self.at(answer, answer.score, at, kind).severity

    def at(self, answer: Answer, found: Score, at: int, kind: str = "") -> Finding:
        """With one element as its witness, and no words yet."""
        truth, kind = self._sampler.truths[answer.quantity], kind or found.fault
        fmt, want, got = truth.fmt, truth.value[at], answer.got[at]
        with np.errstate(all="ignore"):
            distance = abs(fmt.widen(got) - want) if fmt.inexact else abs(int(got) - int(want))
            error = float(
                np.nan_to_num(distance / (fmt.ulp(abs(want)) if fmt.inexact else 1), nan=ERROR_CAP, posinf=ERROR_CAP)
            )
        is_wrong = not fmt.inexact or (
            kind not in TOGETHER and not distance <= WRONG_ATOL + wrong_rtol(fmt) * abs(want)
        )
        index = [int(each) for each in np.unravel_index(at, truth.shape)]
        return Finding(
            kind=kind, severity="minor" if kind == "small_part" else "wrong" if is_wrong else "inaccurate",
            count=found.failing or found.judged, got=fmt.encode(got), want=fmt.encode(fmt.array(want)),
            error=min(error, ERROR_CAP), why="from the reference's dtypes",
            array=ArrayWitness("", [], 0, index),
        )  # fmt: skip

    def _sentences(self, answer: Answer, failing: Array, ratio: Array) -> tuple[list[str], bool]:
        truth, found = self._sampler.truths[answer.quantity], answer.score
        is_local = found.failing and not self._is_general(answer, failing)
        if found.failing and not is_local:
            first = f"the errors are too large in most elements, and over the limit in {found.failing:,} of them"
        elif found.failing:
            first = self._where(answer, failing) if truth.shape else ""
        elif found.repeatable:
            first = ""
        elif found.truncates:
            first = "the errors all lean toward zero"
        elif found.fault == "spread":
            first = f"the errors' root mean square is {found.excess:.2g} times its limit"
        else:
            side = "away from" if found.bias > 0 else "toward"
            first = f"the errors lean {side} zero, by {found.excess:.2g} times the limit of their mean"
        if not isinstance(truth, Allowance) or found.nonfinite:
            return [first], False
        with np.errstate(all="ignore"):
            errors = patterns.Errors.at(truth, answer.got, failing if is_local else ~np.isnan(ratio))
            looks = patterns.plain_pattern(errors, truth) or patterns.narrow_result(errors, truth.fmt.precision)
            sentences = [first, patterns.bits(errors, truth.fmt.precision), looks]
        if (own := self._as_written()[answer.quantity]) is not None and score(truth, own).fault:
            sentences.append(
                "the reference as written fails here too, so the fault may be in the library that both use"
            )
        return sentences, bool(looks)

    def _where(self, answer: Answer, failing: Array) -> str:
        truth = self._sampler.truths[answer.quantity]
        extent = failing.reshape(truth.shape)
        if isinstance(truth, Allowance) and not answer.score.nonfinite:
            with np.errstate(all="ignore"):
                distance = np.abs(answer.got.astype(truth.value.dtype) - truth.value)
                measures = (distance, distance / np.abs(truth.value))
                extent = whole_extent(extent, (sizes.reshape(truth.shape) for sizes in measures))
        return f"the errors are {places(extent)}"

    def _is_general(self, answer: Answer, failing: Array) -> bool:
        """Whether the failing elements are only the tail of errors that are too large everywhere."""
        truth = self._sampler.truths[answer.quantity]
        if not isinstance(truth, Allowance) or answer.score.nonfinite or failing.mean() > 0.5:
            return False
        with np.errstate(all="ignore"):
            rest = patterns.Errors.at(truth, answer.got, ~failing & (truth.value != 0))
            return rest.got.size > 0 and bool(np.median(np.abs(rest.got - rest.truth) / rest.deviation) > 0.8)

    @cached_property
    def _probes(self) -> list[list[list[Array]]]:
        """By explanation, run and quantity: the errors."""
        sampler = self._sampler
        return [
            [
                [
                    value - truth.value if truth.fmt.inexact else value
                    for value, truth in zip(sampler.run(kind(sampler.model.sites, (run,))), sampler.truths, strict=True)
                ]
                for run in range(_PROBE_RUNS)
            ]
            for kind in (SumsAlone, OperandsAlone)
        ]

    def widths(self, answer: Answer) -> list[float] | None:
        """The bits of accumulators and of operands that would each explain the errors."""
        truth = self._sampler.truths[answer.quantity]
        if not isinstance(truth, Allowance) or answer.score.nonfinite:
            return None
        with np.errstate(all="ignore"):
            errors = patterns.Errors.at(truth, answer.got, ~np.isnan(ratios(truth, answer.got)))
            of_sums, of_operands = ([run[answer.quantity] for run in kind] for kind in self._probes)
            return [patterns.width(errors, of_sums), patterns.width(errors.less_a_factor(), of_operands)]
