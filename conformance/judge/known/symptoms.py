"""How grave a finding is at ordinary inputs, and how grave beyond them."""

from dataclasses import dataclass
from typing import Literal, get_args

from conformance.judge.limits import LONG_AXIS
from conformance.judge.ordinary import may_be_ordinary
from conformance.results import SEVERITIES, Finding, Mildest, Severity

# `long` is for ordinary values along a long axis, where a sum's roundings pile up.
Inputs = Literal["ordinary", "long", "extreme"]
# A fault that is known at one of these excuses the later ones too.
INPUTS: tuple[Inputs, ...] = get_args(Inputs)


def is_grave(inputs: Inputs, severity: Severity) -> bool:
    """Such a fault fails a run unless it is known."""
    return severity == "wrong" and inputs != "extreme"


@dataclass(frozen=True)
class Symptom:
    kind: str
    inputs: Inputs
    severity: Severity
    plainly_wrong: bool
    rerun: str

    @property
    def is_grave(self) -> bool:
        return is_grave(self.inputs, self.severity)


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
    mildest = seen_at("long" if _is_long(finding) else "ordinary", ordinary)
    if SEVERITIES.index(ordinary.severity) < SEVERITIES.index(finding.severity):
        return [mildest, seen_at("extreme", finding)]
    return [mildest]


def _is_long(finding: Finding) -> bool:
    """A call that fails makes one finding for arrays of all sizes."""
    shapes = finding.array.shapes if finding.array and not finding.cause and len(finding.cells) <= 1 else []
    return any(length >= LONG_AXIS for shape in shapes for length in shape)
