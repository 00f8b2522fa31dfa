"""The findings of a diagnosis."""

import math

import numpy as np

from conformance.comparing.replay import replay_line
from conformance.diagnosing.attempt import Attempt
from conformance.diagnosing.causes import Cause
from conformance.diagnosing.conditioning import Verdict, distances
from conformance.judge.compared.scores import Score
from conformance.results import ArrayWitness, Diagnosis, Finding

_SHAPES_SHOWN = 6


def as_score(verdict: Verdict) -> Score:
    return Score(verdict.judged, verdict.failing.size, verdict.nonfinite, worst=verdict.excess)


def _bits(error: float) -> float:
    return 0.0 if error >= 1 else -math.log2(error) if error else math.inf


def ill_conditioned(verdict: Verdict) -> Finding:
    message = (
        f"only about {_bits(verdict.error):.1f} bits are right, but rounding the inputs alone would lose as many, "
        "so no formula does better in this dtype"
    )
    return Finding(kind="accuracy", severity="minor", tolerated=True, message=message, diagnosis=Diagnosis("problem"))


def without_a_slope() -> Finding:
    message = "it is NaN where the function has no slope, as a square root has none at 0"
    return Finding(kind="nonfinite", severity="minor", tolerated=True, message=message, diagnosis=Diagnosis("problem"))


def rough_gradient(verdict: Verdict) -> Finding:
    message = f"only about {_bits(verdict.error):.1f} bits are right, though the values are stable there"
    return Finding(kind="small_part", severity="minor", tolerated=True, message=message, diagnosis=Diagnosis("formula"))


def inside_a_call(verdict: Verdict, cause: Cause) -> Finding:
    message = (
        f"only about {_bits(verdict.error):.1f} bits are right, but the others are lost in one call's usual formula"
    )
    return Finding(
        kind="spread", severity="minor", tolerated=True, message=message, blame=cause.blame,
        diagnosis=Diagnosis("library"),
    )  # fmt: skip


def unexplained(is_nonfinite: bool) -> Finding:
    message = "its cause was not looked for; mend the other failures first"
    return Finding(kind="nonfinite" if is_nonfinite else "accuracy", severity="wrong", message=message)


def explained(witness: Attempt, at: int, cause: Cause, cures: list[str]) -> Finding:
    verdict, truth, got = witness.verdicts[at], witness.conditioning.truths[at], witness.got[at]
    with np.errstate(all="ignore"):
        worst = int(verdict.failing[np.argmax(np.nan_to_num(distances(truth, got)[verdict.failing], nan=np.inf))])
    if verdict.has_no_slope:
        message = "the function has no slope at some of its inputs"
    elif verdict.nonfinite:
        message = f"{verdict.nonfinite:,} of {got.size:,} values are NaN or infinite" * (got.size > 1)
    else:
        should = min(_bits(verdict.allowed), truth.fmt.precision)
        message = f"about {_bits(verdict.error):.1f} bits are right, and the inputs allow {should:.1f}"
    shapes = [list(leaf.values.shape) for leaf in witness.call.leaves if leaf.argument][:_SHAPES_SHOWN]
    index = [int(each) for each in np.unravel_index(worst, truth.shape)]
    return Finding(
        kind="nonfinite" if verdict.nonfinite else "accuracy",
        severity="wrong" if verdict.nonfinite or verdict.error > 0.1 else "inaccurate",
        got=truth.fmt.encode(truth.fmt.array(got[worst])), want=truth.fmt.encode(truth.fmt.array(truth.value[worst])),
        message="\n".join(filter(None, [message, cause.note])),
        array=ArrayWitness(witness.variant.label, shapes, witness.subject.options.seed, index),
        blame=cause.blame, diagnosis=Diagnosis(cause.kind, cause.condition, cures),
        rerun=_replay_line(witness), reproducer=cause.reproducer,
    )  # fmt: skip


def _replay_line(witness: Attempt) -> str:
    subject, in_python = witness.subject, "conformance.diagnose(fn, args"
    return replay_line(witness.call, witness.variant, 0, subject.name, subject.options, in_python)
