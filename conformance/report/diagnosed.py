"""What there is to say about the findings of `diagnose`, for every output format. Nothing here is escaped."""

from pathlib import PurePath

from conformance.report.text import shorten
from conformance.results import Blame, Diagnosis, Finding, Result

FIGURES = ("error", "conditioning")
FIGURES_LEGEND = (
    "status: over all inputs. error: the function's relative error on the example alone, in norm.",
    "conditioning: the error that rounding the inputs alone would make, which no formula avoids.",
)
_CAUSES = {
    "formula": "the formula is unstable",
    "library": "a library op is off",
    "gradient": "a custom gradient is wrong",
    "range": "it overflows in the precision that was asked for",
    "problem": "ill-conditioned",
    "unknown": "it is off for an unknown reason",
}


def cause(diagnosis: Diagnosis) -> str:
    return _CAUSES[diagnosis.cause]


def place(blame: Blame) -> str:
    """`losses.py:8 in module blocks.2.norm`"""
    line = f"{PurePath(blame.file).name}:{blame.line}" if blame.file else ""
    module = f"module {blame.module}" if blame.module else ""
    return " in ".join(filter(None, [line, module]))


def likeness(finding: Finding) -> object:
    """One fault often shows in an output and in many gradients, and as a NaN on one input and lost bits on another."""
    calls = [(x.file, x.line, x.module, x.op) for x in finding.blame[:1]]
    return finding.diagnosis and finding.diagnosis.cause, *calls


def bug_title(result: Result, finding: Finding, fault: str) -> str:
    """It is headed with whoever can mend it."""
    if finding.diagnosis and finding.diagnosis.cause == "library" and finding.blame:
        return f"{result.backend}: {finding.blame[0].op} is off, as {result.op} calls it in {result.dtype}"
    return f"{result.op} in {result.dtype}: {fault}{gist(finding)}"


def blame_rows(finding: Finding) -> list[tuple[str, str]]:
    rows: list[tuple[str, str]] = []
    last = ""
    for blame in finding.blame:
        share = f" ({blame.share:.0%} of the error)" if len(finding.blame) > 1 or blame.share < 0.95 else ""
        said = f"{blame.op}{share}: {blame.note}"
        heading = "   ".join(filter(None, [place(blame), shorten(blame.code, 100)]))
        if heading and heading == last:
            rows[-1] = ("blame", f"{rows[-1][1]}\n  {said}")
        else:
            rows.append(("blame", f"{heading}\n  {said}" if heading else said))
        last = heading
    return rows


def advice_rows(finding: Finding) -> list[tuple[str, str]]:
    cures = finding.diagnosis.advice if finding.diagnosis else []
    if finding.diagnosis and finding.reproducer:
        return [("try", "reporting it: the HTML report and the finding's `reproducer` have a script for this one call")]
    if finding.blame and finding.diagnosis and finding.diagnosis.cause == "formula" and not cures:
        return [("try", "rewriting it: no known pattern or wider dtype cures it on all these inputs")]
    return [("try", cure.replace("; checked", "\n  checked")) for cure in cures]


def when(finding: Finding) -> str:
    if not (finding.diagnosis and finding.diagnosis.condition and finding.blame):
        return ""
    return finding.diagnosis.condition.replace("its input", f"the input of {finding.blame[0].op}")


def gist(finding: Finding) -> str:
    return f"; blame {finding.blame[0].op} at {place(finding.blame[0])}".removesuffix(" at ") if finding.blame else ""
