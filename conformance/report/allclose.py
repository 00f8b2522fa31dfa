"""The tolerances that a test with `allclose` would need, or why none will do. Nothing here is escaped."""

from conformance.judge.tolerances import Tolerances, with_headroom
from conformance.report import ordinary, sizes
from conformance.report.findings import FAILED_CALLS
from conformance.results import Finding, Result


def tolerances(result: Result) -> tuple[str, str] | None:
    """At ordinary values, and at all that were tried."""
    if result.allclose is None:
        return None
    # Results that lack the first pair may be of a release that left no headroom.
    everywhere = result.allclose if result.allclose_ordinary else with_headroom(result.allclose)
    at_ordinary_values = [
        finding
        for finding in result.findings
        if (not ordinary.needs(result, finding) if finding.remoteness is None else finding.remoteness <= 1)
    ]
    return _text(result.allclose_ordinary, at_ordinary_values), _text(everywhere, result.findings)


def _text(pair: Tolerances | None, findings: list[Finding]) -> str:
    if any(finding.kind in FAILED_CALLS for finding in findings):
        return "none passes: a call fails"
    if any(finding.kind not in sizes.UNSIZED and sizes.is_not_finite(finding) for finding in findings):
        return "none passes: a NaN or an infinity is false or missing"
    if pair is None:
        return "not measured"
    if max(pair) >= 1:
        return "none that would catch anything"
    return f"rtol={pair[0]:.2g}, atol={pair[1]:.2g}"
