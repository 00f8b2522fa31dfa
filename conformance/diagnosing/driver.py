"""A whole diagnosis: the example, the harder inputs, and an explanation of what fails."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from conformance.comparing import saved_inputs
from conformance.comparing.driver import Outcome, new_record
from conformance.comparing.example import Example, name_of
from conformance.comparing.libraries import library_for
from conformance.comparing.libraries.base import Function, same_bits
from conformance.comparing.options import Options
from conformance.comparing.record import Record, finite
from conformance.diagnosing import findings
from conformance.diagnosing.advice import advice
from conformance.diagnosing.attempt import Attempt, Subject
from conformance.diagnosing.causes import Cause, Causes
from conformance.diagnosing.conditioning import Verdict, is_ill_conditioned
from conformance.diagnosing.losses import losses
from conformance.diagnosing.mildest import mildest
from conformance.errors import UsageError
from conformance.inputs import harder
from conformance.inputs.harder import EXAMPLE, Variant
from conformance.program.arrays.operations import NoValue
from conformance.results import Diagnosed, Finding

# Each costs a search of its own. A model's many gradients mostly share one.
MOST_CAUSES = 4
_UNKNOWN = "the exact value is undefined, is too large for its dtype, or overflows float64 on the way"
_MILDER = (0.85, 0.7, 0.55)

# A quantity, and whether its failure is a NaN or an infinity.
Failure = tuple[int, bool]


class Diagnosis:
    def __init__(
        self, function: Function, args: Sequence[Any], kwargs: Mapping[str, Any], options: Options, name: str = ""
    ) -> None:
        self._replayed = saved_inputs.load(options.replay) if options.replay else None
        options = replace(options, seed=self._replayed.seed) if self._replayed else options
        example = Example(library_for((args, kwargs)), function, args, kwargs, options)
        self._subject = Subject(function, name or name_of(function), example, options)
        self._records: dict[int, Record] = {}
        self._sizes: dict[int, int] = {}
        self._failures: dict[Failure, list[tuple[Variant, Verdict]]] = defaultdict(list)

    def run(self) -> Outcome:
        subject = self._subject
        try:
            self._first = Attempt(subject, Variant(EXAMPLE))
            is_defined = self._begin(self._first)
        except NoValue as error:
            raise UsageError(str(error)) from None
        for variant in self._variants():
            # An unstable formula may be beyond float64 too. Milder inputs can still show its fault.
            milder = (variant.milder(share) for share in _MILDER) if variant.milder and is_defined else ()
            for each in chain([variant], milder):
                if not self._try(each):
                    break
        self._explain()
        library = subject.example.library
        results = [record.finish() for record in self._records.values()]
        return Outcome(results, library.name, library.info(subject.example.leaves[0].original))

    def _try(self, variant: Variant) -> bool:
        """Says whether it left something undefined, and found nothing."""
        try:
            self._put_on_record(attempt := Attempt(self._subject, variant))
        except (UsageError, NoValue) as error:
            for at, record in self._records.items():
                record.left_out[str(error).partition("\n")[0][:200]] += self._sizes[at]
            return False
        return attempt.is_undefined and not next(iter(attempt.verdicts.values())).fails

    def _variants(self) -> Iterator[Variant]:
        example, seed = self._subject.example, self._subject.options.seed
        if saved := self._replayed:
            names, values = [leaf.name for leaf in example.leaves], [leaf.values for leaf in example.leaves]
            changed = saved.for_leaves(names, values)
            if not all(map(same_bits, changed.values(), values)):
                yield Variant(saved.label.replace(EXAMPLE, "the saved inputs"), changed=changed)
            return
        yield from harder.variants(example.varied, seed, has_cotangents=False)
        yield from harder.further_shifts(example.varied, seed)

    def _begin(self, attempt: Attempt) -> bool:
        """Says whether the truth is finite everywhere."""
        subject, reference = self._subject, attempt.reference
        if not attempt.conditioning.truths:
            raise UsageError("the function has no output of 16-bit floats or wider, so there is nothing to diagnose")
        if "grad" in subject.options.checks and not any(each.check == "grad" for each in reference.quantities):
            raise UsageError("there is no gradient to check: no output of the function has one")
        attempt.conditioning.extend(2)
        for at, verdict in attempt.verdicts.items():
            record = self._records[at] = new_record(subject.example, subject.name, reference.quantities[at])
            record.compared.fallbacks = reference.fallbacks(reference.quantities[at])
            record.compared.error = None if verdict.nonfinite else finite(verdict.error)
            record.result.diagnosed = Diagnosed(conditioning=finite(verdict.allowed))
            record.saw(attempt.got[at].tobytes())
            if np.isnan(attempt.conditioning.truths[at].value).any() and not verdict.nonfinite:
                record.compared.warnings.append("on the example it is NaN in exact arithmetic too, as for log(-1)")
        self._note_losses(attempt, next(iter(self._records)))
        subject.failed = {at for at, verdict in attempt.verdicts.items() if verdict.fails}
        self._sizes = {at: got.size for at, got in attempt.got.items()}
        self._put_on_record(attempt)
        return not attempt.is_undefined

    def _note_losses(self, attempt: Attempt, at: int) -> None:
        diagnosed = self._records[at].result.diagnosed
        assert diagnosed is not None
        diagnosed.losses = losses(attempt, at)

    def _put_on_record(self, attempt: Attempt) -> None:
        for at, verdict in attempt.verdicts.items():
            record, truth = self._records[at], attempt.conditioning.truths[at]
            record.left_out[_UNKNOWN] += truth.value.size - verdict.judged
            if verdict.judged and attempt.variant.label not in record.compared.inputs:
                record.count(attempt.variant.label, findings.as_score(verdict))
            if verdict.fails and (excuse := self._excuse(attempt, at)):
                record.add(excuse, attempt.variant.label, findings.as_score(verdict))
            elif verdict.fails:
                self._failures[at, bool(verdict.nonfinite)].append((attempt.variant, verdict))
            elif is_ill_conditioned(verdict, truth.fmt):
                record.add(findings.ill_conditioned(verdict), attempt.variant.label, findings.as_score(verdict))

    def _excuse(self, attempt: Attempt, at: int) -> Finding | None:
        """A tolerated finding, for what the usual, sound forms of many functions do too."""
        verdict, variant = attempt.verdicts[at], attempt.variant
        if verdict.has_no_slope and variant.label != EXAMPLE:
            return findings.without_a_slope()
        values = [each for other, each in attempt.verdicts.items() if self._records[other].result.check == "forward"]
        is_gradient_alone = bool(values) and not any(each.fails for each in values)
        return (
            findings.rough_gradient(verdict)
            if is_gradient_alone and variant.is_hard and not verdict.nonfinite
            else None
        )

    def _explain(self) -> None:
        # Outputs come first, since their gradients' faults mostly follow from theirs. A NaN matters most.
        waiting = sorted(self._failures, key=lambda failure: (self._check(failure) == "grad", not failure[1]))
        causes = 0
        while waiting and causes < MOST_CAUSES:
            explained = self._explain_first(waiting)
            waiting = [failure for failure in waiting if failure not in explained and self._failures[failure]]
            causes += bool(explained)
        for failure in waiting:
            self._add(failure, None, None, [])

    def _check(self, failure: Failure) -> str:
        return self._records[failure[0]].result.check

    def _cause_on(self, variant: Variant, at: int) -> tuple[Causes, Cause]:
        failed = self._first if variant.label == EXAMPLE else Attempt(self._subject, variant)
        # The mildest input is on the edge, where a library's rounding may fail and an emulated one just pass.
        for attempt in dict.fromkeys([mildest(failed, at), failed]):
            cause = (causes := Causes(attempt)).of(at)
            if cause.kind != "unknown":
                break
        return causes, cause

    def _explain_first(self, waiting: Sequence[Failure]) -> list[Failure]:
        """Gives those that it has explained along with the first."""
        lead = waiting[0]
        variants = [variant for variant, _ in self._failures[lead]]
        chosen = min(variants, key=lambda variant: (variant.label != EXAMPLE, not variant.milder))
        causes, cause = self._cause_on(chosen, lead[0])
        witness = causes.attempt
        if cause.is_inside_a_call:
            ((_, verdict),) = (each for each in self._failures[lead] if each[0] is chosen)
            self._failures[lead] = [each for each in self._failures[lead] if each[0] is not chosen]
            self._records[lead[0]].add(findings.inside_a_call(verdict, cause), chosen.label, findings.as_score(verdict))
            return []
        verdicts = witness.verdicts
        alike = [
            each for each in waiting[1:] if verdicts[each[0]].fails and bool(verdicts[each[0]].nonfinite) == each[1]
        ]
        self._note_losses(witness, lead[0])
        if cause.kind != "formula":
            for failure in (lead, *alike):
                self._add(failure, witness, cause if failure is lead else causes.of(failure[0]), [])
            return [lead, *alike]
        explained = causes.explained_by(cause, [at for at, _ in alike])
        sharing = [lead, *(each for each in alike if each[0] in explained)]
        failing = {variant.label: variant for failure in sharing for variant, _ in self._failures[failure]}
        others = list({EXAMPLE: Variant(EXAMPLE), **failing}.values())
        cures = advice(witness, others, [at for at, _ in sharing], cause.calls, cause.harmed) if cause.calls else []
        for failure in sharing:
            self._add(failure, witness, cause, cures)
        return sharing

    def _add(self, failure: Failure, witness: Attempt | None, cause: Cause | None, cures: list[str]) -> None:
        record = self._records[failure[0]]
        finding = findings.unexplained(failure[1])
        if witness and cause:
            finding = findings.explained(witness, failure[0], cause, cures)
        finding.wrt = record.wrt
        for variant, verdict in self._failures[failure]:
            record.add(finding, variant.label, findings.as_score(verdict))
