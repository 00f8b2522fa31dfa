"""How grave a finding is at ordinary inputs, and how grave beyond them."""

from dataclasses import dataclass
from typing import Literal

from conformance.judge.ordinary import may_be_ordinary
from conformance.results import SEVERITIES, Finding, Mildest, Severity

Inputs = Literal["ordinary", "extreme"]
# Such a fault fails a run unless it is known.
GRAVE = ("ordinary", "wrong")


@dataclass(frozen=True)
class Symptom:
    kind: str
    inputs: Inputs
    severity: Severity
    plainly_wrong: bool
    rerun: str

    @property
    def is_grave(self) -> bool:
        return (self.inputs, self.severity) == GRAVE


def symptoms_of(finding: Finding) -> list[Symptom]:
    """Two, if it shows at ordinary inputs and is graver at extreme ones."""

    def seen_at(inputs: Inputs, witness: Finding | Mildest) -> Symptom:
        return Symptom(finding.kind, inputs, witness.severity, witness.plainly_wrong, witness.rerun)

    if finding.remoteness is None:
        is_ordinary = any(map(may_be_ordinary, finding.cells or [finding.region]))
    else:
        is_ordinary = finding.remoteness <= 1
    if not (is_ordinary or finding.gravest_ordinary):
        return [seen_at("extreme", finding)]
    ordinary = finding.gravest_ordinary or finding.mildest or finding
    if SEVERITIES.index(ordinary.severity) < SEVERITIES.index(finding.severity):
        return [seen_at("ordinary", ordinary), seen_at("extreme", finding)]
    return [seen_at("ordinary", ordinary)]
