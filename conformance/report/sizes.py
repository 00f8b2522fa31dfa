"""How large a finding's error and its budget are, in terms that need no knowledge of ULP. Nothing here is escaped."""

import cmath
import math
import re

from conformance.formats import FORMATS, Format
from conformance.judge.scores import CORRECTLY_ROUNDED
from conformance.report import words
from conformance.report.text import amount, number
from conformance.results import ERROR_CAP, TOGETHER, Finding, Result

# The size of the error says nothing about these.
UNSIZED = frozenset(
    "signed_zero dtype shape mutation nondeterminism exception crash hang no_gradient not_judged".split()  # noqa: SIM905
)


def output_dtype(result: Result) -> str:
    return result.result_dtype or result.dtype


def is_not_finite(finding: Finding) -> bool:
    """Whether the witness has a NaN or an infinity on either side."""
    values = (number(finding.got), number(finding.want))
    return any(value is not None and not cmath.isfinite(value) for value in values)


def _norm(value: complex) -> float:
    return math.hypot(value.real, value.imag)


def distance(finding: Finding) -> float | None:
    """From `got` to `want`, if both are finite."""
    got, want = number(finding.got), number(finding.want)
    return None if got is None or want is None or is_not_finite(finding) else _norm(got - want)


def _float_format(result: Result) -> Format | None:
    fmt = FORMATS.get(output_dtype(result))
    return fmt.part if fmt and fmt.inexact else None


def spacing(result: Result, finding: Finding) -> float | None:
    """One ULP at the witness."""
    fmt, want = _float_format(result), number(finding.want)
    return float(fmt.ulp(_norm(want))) if fmt and want is not None and cmath.isfinite(want) else None


def _figure(value: float) -> str:
    return amount(value) if value < ERROR_CAP else f"{value:.2g}".replace("+", "")


def _in_ulp(result: Result, size: float) -> str:
    """Empty for more ULP than the dtype has values between two powers of two, which tells a reader nothing."""
    fmt = _float_format(result)
    if size >= (2.0 ** (fmt.precision + 1) if fmt else ERROR_CAP):
        return ""
    return "under 1 ULP" if 1 - 1e-12 < size < 1 else f"{amount(size)} ULP"


def _is_of_the_whole_value(finding: Finding) -> bool:
    """Other errors are of many points together, or of one part of a complex number."""
    by_part = finding.kind == "small_part" or (finding.kind == "special" and isinstance(finding.want, list))
    return not by_part and finding.kind not in TOGETHER


def _relative(finding: Finding) -> float | None:
    apart, want = distance(finding), number(finding.want)
    return apart / _norm(want) if apart and want and _is_of_the_whole_value(finding) else None


def _digits(relative: float, fmt: Format) -> str:
    held = max(1, int(fmt.precision * math.log10(2)))
    right = min(held, int(-math.log10(min(max(relative, 1e-17), 1))))
    return f"about {right} of {held} digits right" if right else "no digit right"


def _has_a_size(finding: Finding) -> bool:
    return finding.error is not None and finding.kind not in UNSIZED and not is_not_finite(finding)


def error_text(result: Result, finding: Finding) -> str:
    """`absolute 2.4e-7, relative 3.1e-5: about 4 of 7 digits right (512 ULP)`"""
    if not _has_a_size(finding):
        return ""
    fmt, apart, in_ulp = _float_format(result), distance(finding), _in_ulp(result, finding.error or 0.0)
    if not fmt and output_dtype(result) in FORMATS:
        return f"off by {_figure(finding.error or 0.0)}"
    if not (fmt and apart and _is_of_the_whole_value(finding)):
        return in_ulp
    text = f"absolute {_figure(apart)}"
    if relative := _relative(finding):
        text += f", relative {_figure(relative)}: {_digits(relative, fmt)}"
    return f"{text} ({in_ulp})" if in_ulp else text


def brief_error(result: Result, finding: Finding) -> str:
    """For one line. Empty where `got` and `want` say it all."""
    relative = _relative(finding) if _has_a_size(finding) and _float_format(result) else None
    return f"relative error {_figure(relative)}" if relative else ""


def budget_text(result: Result, finding: Finding) -> str:
    """`4 ULP, or 1.9e-9 here (the limit in the OpenCL standard)`"""
    if finding.budget is None or not _has_a_size(finding) or finding.why == "exact":
        return ""
    in_ulp, unit = _in_ulp(result, finding.budget), spacing(result, finding)
    why = finding.why
    if finding.budget == CORRECTLY_ROUNDED and why.startswith("correctly rounded"):
        size, why = "only the correctly rounded value passes", why.removeprefix("correctly rounded").lstrip(":, ")
    else:
        here = f"{_figure(finding.budget * unit)} here" if unit and _is_of_the_whole_value(finding) else ""
        size, why = ", or ".join(filter(None, [in_ulp, here])), re.sub(f"^{re.escape(in_ulp)}(: |$)", "", why)
    return f"{size} ({words.budget_source(why)})" if size and why else size
