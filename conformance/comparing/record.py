"""Gathers all that is found about one quantity into its result."""

import hashlib
import math
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from conformance.comparing.calls import PlannedCall
from conformance.engine.scores import Score
from conformance.results import ERROR_CAP, SEVERITIES, Check, Compared, Finding, Result

BLIND = "zeros would pass"
_BY_ITS_LAYER = "the rounding of the other layers swamps this gradient, so it was judged in its own layer alone"


class FindingKey(NamedTuple):
    """Failures on several inputs make one finding if they agree in these."""

    kind: str
    is_tolerated: bool = False
    excuse: str = ""  # the assumption, or the cause that is tolerated

    @classmethod
    def of(cls, finding: Finding) -> "FindingKey":
        return cls(finding.kind, finding.tolerated, finding.assumption or (finding.blames if finding.tolerated else ""))


@dataclass
class ResultDraft:
    result: Result
    wrt: int | None = None
    compared: Compared = field(default_factory=Compared)
    findings: dict[FindingKey, Finding] = field(default_factory=dict)
    left_out: Counter[str] = field(default_factory=Counter)
    cannot_tell: str = ""  # why a failure on the example itself could not be laid at the kernel's door
    no_pass: str = ""  # why the kernel's agreeing with the truth would prove too little
    leave_out: dict[str, None] = field(default_factory=dict)  # as each failing call has it
    first_failing_call: PlannedCall | None = None
    zeros: int = 0  # elements on inputs where the whole truth is zero, and the kernel agrees
    # For saying what the errors look like: `Explainer.widths` on the ordinary inputs, unless they are recognised.
    widths: list[list[float]] = field(default_factory=list)
    has_pattern: bool = False

    def __post_init__(self) -> None:
        self._digest = hashlib.sha256()

    def saw(self, content: bytes) -> None:
        self._digest.update(content)

    @property
    def fails(self) -> bool:
        return any(not key.is_tolerated for key in self.findings)

    @property
    def is_always_zero(self) -> bool:
        return not self.result.points and 0 < self.zeros == self.left_out[BLIND]

    def count(self, label: str, found: Score) -> None:
        self.result.points += found.judged
        self.result.max_ulp = min(max(self.result.max_ulp or 0.0, found.max_ulp), ERROR_CAP)
        self.compared.inputs.append(label)

    @property
    def is_swamped(self) -> bool:
        """In a deep 16-bit model, the rounding of all the later layers can leave an early gradient without a digit."""
        return bool(self.left_out[BLIND]) and not self.result.points and not self.is_always_zero

    def pass_by_its_layer(self, size: int) -> None:
        if self.is_swamped:
            self.result.points = size
            self.compared.warnings[:] = [*(each for each in self.compared.warnings if BLIND not in each), _BY_ITS_LAYER]

    def extends(self, key: FindingKey, label: str, found: Score | None = None) -> bool:
        """Adds these inputs to the finding of their kind, if there is one. Its witness stays the first and mildest."""
        if finding := self.findings.get(key):
            finding.cells[label] = (
                (min(found.max_ulp, ERROR_CAP), min(found.excess, ERROR_CAP)) if found else (0.0, 0.0)
            )
            if found and found.failing:
                finding.tails[label] = [found.judged, found.failing]
            finding.region = " or ".join(finding.cells)
            finding.count += (found.failing or found.judged) if found else 1
        return bool(finding)

    def add(self, finding: Finding, label: str, found: Score | None = None, key: FindingKey | None = None) -> None:
        finding.standing, key = "tolerated" if finding.tolerated else "new", key or FindingKey.of(finding)
        known = self.findings.setdefault(key, finding)
        if known is finding:
            known.count = 0
        known.severity = max(known.severity, finding.severity, key=SEVERITIES.index)
        self.extends(key, label, found)

    def was_found_on(self, call: PlannedCall, key: FindingKey, since: int = 1) -> None:
        """`since` is the revision that first had the test."""
        finding, since = self.findings[key], max(since, call.since)
        finding.since = min(finding.since, since) if len(finding.cells) > 1 else since
        if not key.is_tolerated:
            self.leave_out[call.leave_out], self.first_failing_call = None, self.first_failing_call or call

    def note(self, key: FindingKey, sentence: str) -> None:
        finding = self.findings[key]
        finding.message = f"{finding.message}\n{sentence}".strip()

    @property
    def first_failure(self) -> Finding | None:
        return next((each for each in self.findings.values() if not each.tolerated), None)

    def remark(self, sentence: str) -> None:
        """On the first finding that fails."""
        if sentence and (first := self.first_failure):
            first.message = f"{first.message}\n{sentence}".strip()

    def finish(self, *, beside_others: bool = False) -> Result:
        """`beside_others` says that something else of the same function was judged."""
        result = self.result
        if self.is_always_zero and (result.check == Check.GRAD or beside_others):  # zeros are its right value
            result.points, result.max_ulp = self.zeros, 0.0
            self.left_out[BLIND] -= self.zeros
            self.compared.warnings[:] = [each for each in self.compared.warnings if BLIND not in each]
        if self.no_pass and not self.fails:
            self.left_out[self.no_pass], result.points, result.resolution = result.points, 0, None
        result.not_judged_why = dict(+self.left_out)
        result.not_judged, result.digest = sum(result.not_judged_why.values()), self._digest.hexdigest()[:16]
        result.findings, result.compared = sorted(self.findings.values(), key=lambda f: f.tolerated), self.compared
        if self.fails:
            result.status, result.resolution, self.compared.random_resolution = "fail", None, None
            self.compared.element_resolution = None
        elif self.cannot_tell:
            result.status, result.reason, result.points, result.findings = "error", self.cannot_tell, 0, []
        elif not result.points:
            reasons = "; ".join(result.not_judged_why) or "it has no elements"
            result.status, result.reason, result.findings = "unsupported", f"nothing could be judged: {reasons}", []
        return result


def finite(value: float) -> float | None:
    return min(value, ERROR_CAP) if not math.isnan(value) else None
