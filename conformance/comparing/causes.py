"""Says whether a failure is a wrong formula or too coarse a rounding."""

import math
from typing import Literal

from conformance.comparing.judging import AnswerVerdict


def cause_of(verdict: AnswerVerdict) -> Literal["", "formula", "rounding"]:
    if verdict.loses_bits:
        return "rounding"
    if not (verdict.fails and verdict.repetition):
        return ""
    return "formula" if verdict.repetition.is_formula else "rounding"


def in_percent(error: float) -> str:
    return f"{100 * error:.2g}%" if 1e-4 <= error < 1 else f"{error:.2g}" if error < 1 else "over 100%"


def cause_in_words(verdict: AnswerVerdict) -> str:
    found, repetition = verdict.answer.score, verdict.repetition
    if verdict.loses_bits:
        bits = math.log2(max(found.error_squares / (found.rounding_squares or found.variances), 1)) / 2
        return f"another rounding: the errors are random, and cost about {bits:.1f} bits in norm"
    if not (verdict.fails and repetition):
        return ""
    if not repetition.is_formula:
        return "too coarse a rounding: the errors change when the inputs move a little"
    sizes = f"{in_percent(repetition.repeatable)} repeats when the inputs move a little"
    return f"a wrong formula: an error of {sizes}, where rounding explains {in_percent(repetition.limit)}"
