"""The findings of a diagnosis."""

import math
from collections.abc import Mapping

import numpy as np

from conformance.comparing.record import FindingKey
from conformance.comparing.replay import replay_line
from conformance.diagnosing.attempt import Attempt, DiagnosisSubject
from conformance.diagnosing.causes import Cause
from conformance.diagnosing.conditioning import ConditioningVerdict, distances
from conformance.engine.allowance import Choices
from conformance.results import ArrayWitness, Diagnosis, Finding

_SHAPES_SHOWN = 6


def _bits(error: float) -> float:
    return 0.0 if error >= 1 else -math.log2(error) if error else math.inf


def ill_conditioned(verdict: ConditioningVerdict) -> Finding:
    message = (
        f"only about {_bits(verdict.error):.1f} bits are right, but rounding the inputs alone would lose as many, "
        "so no formula does better in this dtype"
    )
    return Finding(kind="accuracy", severity="minor", tolerated=True, message=message, diagnosis=Diagnosis("problem"))


def without_a_slope() -> Finding:
    message = "it is NaN where the function has no slope, as a square root has none at 0"
    return Finding(kind="nonfinite", severity="minor", tolerated=True, message=message, diagnosis=Diagnosis("problem"))


def rough_gradient(verdict: ConditioningVerdict) -> Finding:
    message = f"only about {_bits(verdict.error):.1f} bits are right, though the values are stable there"
    return Finding(kind="small_part", severity="minor", tolerated=True, message=message, diagnosis=Diagnosis("formula"))


def inside_a_call(verdict: ConditioningVerdict, cause: Cause) -> Finding:
    bits = _bits((verdict.small_values or verdict).error)
    message = f"only about {bits:.1f} bits are right, but the others are lost in one call's usual formula"
    return Finding(
        kind="spread", severity="minor", tolerated=True, message=message, blame=cause.blame,
        diagnosis=Diagnosis("library"),
    )  # fmt: skip


def unexplained(verdict: ConditioningVerdict, witness: ArrayWitness) -> Finding:
    message = "its cause was not looked for; mend any other failures first, and run it again"
    return Finding(
        kind="nonfinite" if verdict.nonfinite else "accuracy", severity="wrong", message=message, array=witness
    )


def array_witness(subject: DiagnosisSubject, label: str, shape: tuple[int, ...], place: int) -> ArrayWitness:
    shapes = [list(leaf.values.shape) for leaf in subject.example.leaves if leaf.argument][:_SHAPES_SHOWN]
    return ArrayWitness(label, shapes, subject.options.seed, [int(each) for each in np.unravel_index(place, shape)])


def _what_is_wrong(witness: Attempt, at: int) -> str:
    verdict, truth = witness.verdicts[at], witness.conditioning.truths[at]
    size = truth.value.size
    if verdict.is_undefined and witness.nan_origin:
        return "it is NaN in exact arithmetic too; guard that step, or rule such inputs out"
    if verdict.is_undefined:
        return "the function has no slope at some of its inputs"
    if verdict.nonfinite:
        return f"{verdict.nonfinite:,} of {size:,} values are NaN or infinite" if size > 1 else ""
    if isinstance(truth, Choices):
        return f"{verdict.failing.size:,} of {size:,} values are wrong, and not because of a near tie"
    if verdict.residual:
        return f"it misses its equations by {verdict.residual:.2g} roundings; use `solve`, and not the inverse"
    part = verdict.small_values or verdict
    should = min(_bits(part.allowed), truth.fmt.precision)
    where = f"in the {part.judged:,} smallest of {size:,} values, " if verdict.small_values else ""
    return f"{where}about {_bits(part.error):.1f} bits are right, and the inputs allow {should:.1f}"


def explained(witness: Attempt, at: int, cause: Cause, cures: list[str]) -> Finding:
    verdict, truth, got = witness.verdicts[at], witness.conditioning.truths[at], witness.got[at]
    with np.errstate(all="ignore"):
        worst = int(verdict.failing[np.argmax(np.nan_to_num(distances(truth, got)[verdict.failing], nan=np.inf))])
        shown, want = truth.fmt.array(got[worst]), truth.fmt.array(truth.value[worst])
    message = _what_is_wrong(witness, at)
    if np.isfinite(truth.value[worst]) and not np.isfinite(want):
        message += f"\nthe exact value, {truth.value[worst]:.3g}, is too large for {truth.fmt.name}"
    if witness.raised:
        message += f"\n{witness.raised.splitlines()[0][:200]}; what it would have given is emulated"
    is_wrong = verdict.nonfinite or (verdict.small_values or verdict).error > 0.1
    return Finding(
        kind="nonfinite" if verdict.nonfinite else "accuracy", severity="wrong" if is_wrong else "inaccurate",
        got=truth.fmt.encode(shown), want=truth.fmt.encode(want) if np.isfinite(shown) or np.isfinite(want) else None,
        message=f"{message}\n{cause.note}".strip(),
        array=array_witness(witness.subject, witness.variant.label, truth.shape, worst),
        blame=cause.blame, diagnosis=Diagnosis(cause.kind, cause.condition, cures),
        rerun=line_to_replay(witness), reproducer=cause.reproducer,
    )  # fmt: skip


def key_among(finding: Finding, known: Mapping[FindingKey, Finding]) -> FindingKey:
    """Failures of one kind are one finding, unless they are blamed on different lines."""
    usual, lines = FindingKey.of(finding), _lines_blamed(finding)
    if finding.tolerated or not lines or usual not in known:
        return usual
    for key, other in known.items():
        if FindingKey.of(other) == usual and not lines.isdisjoint(_lines_blamed(other)):
            return key
    return usual._replace(excuse=str(min(lines)))


def _lines_blamed(finding: Finding) -> set[tuple[str, int]]:
    return {(blame.file or blame.module, blame.line) for blame in finding.blame}


def line_to_replay(witness: Attempt) -> str:
    subject, in_python = witness.subject, "conformance.diagnose(fn, args"
    return replay_line(witness.call, witness.variant, 0, subject.name, subject.options, in_python)
