"""A whole diagnosis: the example, the harder inputs, and an explanation of what fails."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from conformance.backends.user_code.identity import identity
from conformance.comparing import saved_inputs
from conformance.comparing.driver import Outcome, new_record
from conformance.comparing.example import UserExample, name_of
from conformance.comparing.options import CompareOptions
from conformance.comparing.record import FindingKey, ResultDraft, finite
from conformance.diagnosing import findings, wrong_gradients
from conformance.diagnosing.advice import advice
from conformance.diagnosing.attempt import Attempt, DiagnosisSubject
from conformance.diagnosing.branches import false_turn
from conformance.diagnosing.causes import Cause, Causes
from conformance.diagnosing.conditioning import ConditioningVerdict, is_ill_conditioned
from conformance.diagnosing.edge_inputs import Edge, edges
from conformance.diagnosing.losses import charge, losses
from conformance.diagnosing.lower_precision.cost import cost_of
from conformance.diagnosing.mildest import mildest
from conformance.engine.precision import PRECISIONS, Precision
from conformance.engine.scores import Score
from conformance.errors import UsageError
from conformance.inputs import harder
from conformance.inputs.harder import EXAMPLE, THE_EXAMPLE, Variant
from conformance.libraries.caller import Function, same_bits
from conformance.libraries.choice import library_for
from conformance.program.arrays.node import NoValue
from conformance.results import Blame, Check, Diagnosed, Finding
from conformance.steps import stage

# Each costs a search of its own. A model's many gradients mostly share one.
MOST_CAUSES = 4
_UNKNOWN = "the exact value is undefined, is too large for its dtype, or overflows float64 on the way"
_MILDER = (0.85, 0.7, 0.55)

# A quantity, and whether its failure is a NaN or an infinity.
Failure = tuple[int, bool]


class Diagnoser:
    def __init__(
        self,
        function: Function,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        options: CompareOptions,
        name: str = "",
    ) -> None:
        self._replayed = saved_inputs.load(options.replay) if options.replay else None
        options = replace(options, seed=self._replayed.seed) if self._replayed else options
        self._identity = identity(function, [args, dict(kwargs)], "diagnose")
        example = UserExample(library_for((args, kwargs)), function, args, kwargs, options)
        self._subject = DiagnosisSubject(function, name or name_of(function), example, options)
        self._records: dict[int, ResultDraft] = {}
        self._sizes: dict[int, int] = {}
        self._failures: dict[Failure, list[tuple[Variant, ConditioningVerdict]]] = defaultdict(list)
        self._blamed: list[tuple[int, list[Blame], float]] = []  # a quantity, a finding's blame, and its error

    def run(self) -> Outcome:
        subject = self._subject
        try:
            self._first = Attempt(subject, THE_EXAMPLE)
            is_defined = self._begin(self._first)
        except NoValue as error:
            raise UsageError(str(error)) from None
        is_complete = True
        try:
            self._try_harder_inputs(is_defined)
            with stage("looking for the cause"):
                self._explain()
            if name := subject.options.precision:
                with stage(f"running it in {name}"):
                    self._note_cost(PRECISIONS[name])
        except KeyboardInterrupt:
            is_complete = False
        for failure in [failure for failure, found in self._failures.items() if found]:
            self._add(failure, None, None, [])
        for at, blame, size in self._blamed:
            if (diagnosed := self._records[at].result.diagnosed) and diagnosed.losses:
                charge(diagnosed.losses, blame, size, self._first.reference.quantities[at].fmt)
        library = subject.example.library
        results = [record.finish() for record in self._records.values()]
        return Outcome(results, library.name, library.info(subject.example.leaves[0].original), is_complete)

    def _try_harder_inputs(self, is_defined: bool) -> None:
        for variant in self._variants():
            # An unstable formula may be beyond float64 too. Milder inputs can still show its fault.
            milder = (variant.milder(share) for share in _MILDER) if variant.milder and is_defined else ()
            for each in chain([variant], milder):
                if not self._try(each):
                    break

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
            changed = example.with_saved(saved)
            if not all(same_bits(changed[at], leaf.values) for at, leaf in enumerate(example.leaves)):
                yield Edge(saved.label.replace(EXAMPLE, "the saved inputs"), changed=changed, zero_over_zero_fails=True)
            return
        for generator in harder.FOR_DIAGNOSE:
            yield from (variant for variant in generator(example.varied, seed) if variant.changed)
        yield from edges(example, self._first.reference)

    def _begin(self, attempt: Attempt) -> bool:
        """Says whether the truth is finite everywhere."""
        subject, reference = self._subject, attempt.reference
        if not attempt.conditioning.allowances:
            raise UsageError("the function has no output of 16-bit floats or wider, so there is nothing to diagnose")
        if Check.GRAD in subject.options.checks and not any(each.check == Check.GRAD for each in reference.quantities):
            raise UsageError("there is no gradient to check: no output of the function has one")
        attempt.conditioning.extend(2)
        for at, verdict in attempt.verdicts.items():
            record = self._records[at] = new_record(subject.example, subject.name, reference.quantities[at])
            record.compared.identity, record.no_pass = self._identity, _why_no_pass(attempt, at)
            record.compared.fallbacks = reference.fallbacks(reference.quantities[at])
            record.compared.error = None if verdict.nonfinite else finite(verdict.error)
            record.result.diagnosed = Diagnosed(conditioning=finite(verdict.allowed))
            record.saw(attempt.got[at].tobytes())
        self._note_losses(attempt, next(iter(self._records)))
        subject.failed = {at for at, verdict in attempt.verdicts.items() if verdict.fails}
        self._sizes = {at: got.size for at, got in attempt.got.items()}
        self._put_on_record(attempt)
        return not attempt.is_undefined

    def _note_losses(self, attempt: Attempt, at: int) -> None:
        diagnosed = self._records[at].result.diagnosed
        assert diagnosed is not None
        diagnosed.losses = losses(attempt, at)

    def _note_cost(self, precision: Precision) -> None:
        if not (costed := cost_of(self._first, precision)):
            return
        quantities = enumerate(self._first.reference.quantities)
        at = next((at for at, x in quantities if (x.check, x.position) == (Check.FORWARD, costed.output)), 0)
        record = self._records[at]
        assert record.result.diagnosed is not None
        record.result.diagnosed.cost = costed.cost
        # A function that is in that precision already has failed for this overflow.
        if costed.failure and record.result.check == Check.FORWARD and at not in self._subject.failed:
            finding, score = costed.failure
            assert finding.array is not None
            record.count(finding.array.generator, score)
            self._file(at, finding, finding.array.generator, score, costed.cost.error)

    def _file(self, at: int, finding: Finding, label: str, score: Score, error: float) -> None:
        record = self._records[at]
        finding.wrt, key = record.wrt, findings.key_among(finding, record.findings)
        if key not in record.findings:
            self._blamed.append((at, finding.blame, error))
        record.add(finding, label, score, key)

    def _put_on_record(self, attempt: Attempt) -> None:
        for at, verdict in attempt.verdicts.items():
            if at in attempt.conditioning.ignored:
                continue
            record, truth = self._records[at], attempt.conditioning.truths[at]
            record.left_out[_UNKNOWN] += truth.value.size - verdict.judged
            if verdict.judged and attempt.variant.label not in record.compared.inputs:
                record.count(attempt.variant.label, verdict.score)
            if verdict.fails and (excuse := self._excuse(attempt, at)):
                record.add(excuse, attempt.variant.label, verdict.score)
            elif verdict.fails:
                self._failures[at, bool(verdict.nonfinite)].append((attempt.variant, verdict))
            elif is_ill_conditioned(verdict, truth.fmt, attempt.reference.asked_for.unit):
                record.add(findings.ill_conditioned(verdict), attempt.variant.label, verdict.score)
        self._hold_to_derivatives(attempt)

    def _hold_to_derivatives(self, attempt: Attempt) -> None:
        try:
            for at, derived in wrong_gradients.wrong_gradients(attempt):
                record, label, score = self._records[at], attempt.variant.label, derived.verdicts[at].score
                if not record.extends(FindingKey("accuracy"), label, score):
                    finding = findings.explained(derived, at, wrong_gradients.cause_of(attempt, at), [])
                    self._file(at, finding, label, score, derived.verdicts[at].failing_error)
        except (UsageError, NoValue) as error:
            if attempt.variant.is_example:
                for record in (each for each in self._records.values() if each.result.check == Check.GRAD):
                    record.no_pass = f"a custom gradient's forward pass cannot be differentiated: {error}"

    def _excuse(self, attempt: Attempt, at: int) -> Finding | None:
        """A tolerated finding, for what the usual, sound forms of many functions do too."""
        verdict, variant = attempt.verdicts[at], attempt.variant
        if verdict.is_undefined and not attempt.nan_origin and not variant.is_example:
            return findings.without_a_slope()
        values = [
            each for other, each in attempt.verdicts.items() if self._records[other].result.check == Check.FORWARD
        ]
        if verdict.nonfinite or not variant.is_hard or not values or any(each.fails for each in values):
            return None
        return findings.rough_gradient(verdict)

    def _explain(self) -> None:
        # Outputs come first, since their gradients' faults mostly follow from theirs. A NaN matters most.
        waiting = sorted(self._failures, key=lambda failure: (self._check(failure) == Check.GRAD, not failure[1]))
        causes = 0
        while waiting and causes < MOST_CAUSES:
            explained = self._explain_first(waiting)
            # What a cause leaves of a failure waits behind those that have no cause yet.
            waiting = sorted(filter(self._failures.get, waiting), key=explained.__contains__)
            causes += bool(explained)

    def _check(self, failure: Failure) -> str:
        return self._records[failure[0]].result.check

    def _cause_on(self, variant: Variant, at: int) -> tuple[Causes, Cause]:
        failed = self._first if variant.is_example else Attempt(self._subject, variant)
        # The mildest input is on the edge, where a library's rounding may fail and an emulated one just pass.
        for attempt in dict.fromkeys([mildest(failed, at), failed]):
            cause = (causes := Causes(attempt)).of(at)
            if cause.kind != "unknown":
                break
        return causes, cause

    def _explain_first(self, waiting: Sequence[Failure]) -> list[Failure]:
        """Gives those that it has explained along with the first."""
        lead = waiting[0]
        # The cause shows best where the whole array is off, and it matters most on the example.
        chosen, verdict = min(
            self._failures[lead],
            key=lambda each: (bool(each[1].small_values), not each[0].is_example, not each[0].milder),
        )
        causes, cause = self._cause_on(chosen, lead[0])
        witness = causes.attempt
        if cause.is_inside_a_call and not verdict.residual and (not chosen.is_example or verdict.small_values):
            self._failures[lead] = [each for each in self._failures[lead] if each[0] is not chosen]
            tolerated = findings.inside_a_call(verdict, cause)
            self._file(lead[0], tolerated, chosen.label, verdict.score, verdict.failing_error)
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
        left = self._left_by(cause, lead, chosen)
        others = [x for x in {EXAMPLE: THE_EXAMPLE, **failing}.values() if x.label not in left]
        cures = advice(witness, others, [at for at, _ in sharing], cause.calls, cause.harmed) if cause.calls else []
        for failure in sharing:
            self._add(failure, witness, cause, cures, left)
        return sharing

    def _left_by(self, cause: Cause, failure: Failure, explained: Variant) -> set[str]:
        """The inputs on which another fault shows. Of those that change the same arguments, one speaks for all."""
        alike: dict[object, list[Variant]] = defaultdict(list)
        for variant, _ in self._failures[failure] if cause.calls else ():
            alike[frozenset(variant.changed), type(variant)].append(variant)
        left = set()
        for variants in (each for each in alike.values() if not any(x is explained for x in each)):
            if not Causes(Attempt(self._subject, variants[0])).explained_by(cause, [failure[0]]):
                left |= {variant.label for variant in variants}
        return left

    def _add(
        self, failure: Failure, witness: Attempt | None, cause: Cause | None, cures: list[str],
        left: Collection[str] = (),
    ) -> None:  # fmt: skip
        if witness and cause:
            finding = findings.explained(witness, failure[0], cause, cures)
        else:
            (variant, verdict), shape = self._failures[failure][0], self._first.conditioning.truths[failure[0]].shape
            place = findings.array_witness(self._subject, variant.label, shape, int(verdict.failing[0]))
            finding = findings.unexplained(verdict, place)
        error = witness.verdicts[failure[0]].failing_error if witness else 0.0
        for variant, verdict in self._failures[failure]:
            if variant.label not in left:
                self._file(failure[0], finding, variant.label, verdict.score, error)
        self._failures[failure] = [each for each in self._failures[failure] if each[0].label in left]


def _why_no_pass(example: Attempt, at: int) -> str:
    if turn := false_turn(example.reference.trace.guards, example.conditioning.inputs):
        return f"{turn.source} finds a NaN or an infinity that only rounding made, and its other branch cannot be seen"
    if example.conditioning.unsure[at] is not None:
        return "the formula cancels more digits than its truth can be given at this size; try a smaller example"
    return example.reference.why_not_judged(example.reference.quantities[at])
