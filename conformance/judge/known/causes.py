"""A library's known faults, and the one rule by which they gate."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache

from conformance.files import FrozenRecord
from conformance.formats import expand_dtypes, format_of
from conformance.judge.known.symptoms import INPUTS, Inputs, Symptom, is_grave, symptoms_of
from conformance.results import SEVERITIES, Finding, Result, Severity, params_text

UNLISTED = "not among the library's known faults"


class KnownCause(FrozenRecord, kw_only=True, frozen=True, omit_defaults=True):
    ops: tuple[str, ...]  # each a name, which covers every form of call, or a name and the parameters of one form
    modes: str = "eager"  # which covers every mode. These three are lists, with spaces between the names
    dtypes: str
    checks: str
    kind: str
    severity: Severity
    inputs: Inputs
    witness: str  # the arguments of a command that shows it, on the library in the first of the modes
    seen_on: str = ""  # the instruction set or device on which the witness was found, unless that is AVX2
    reason: str = ""
    url: str = ""

    @property
    def is_grave(self) -> bool:
        return is_grave(self.inputs, self.severity)

    def explains(self, result: Result, symptom: Symptom) -> bool:
        return (
            self.kind == symptom.kind
            and INPUTS.index(self.inputs) <= INPUTS.index(symptom.inputs)
            and SEVERITIES.index(self.severity) >= SEVERITIES.index(symptom.severity)
            and (result.op in self.ops or form_name(result) in self.ops)
            and not {"eager", result.mode}.isdisjoint(self.modes.split())
            and result.check in self.checks.split()
            and result.dtype in dtype_names(self.dtypes)
        )


@cache
def dtype_names(dtypes: str) -> frozenset[str]:
    return frozenset(expand_dtypes(dtypes.split()))


def form_name(result: Result) -> str:
    return f"{result.op} {params_text(result.params)}".strip()


class KnownFaults:
    def __init__(self, causes: Iterable[KnownCause]) -> None:
        self._by_op: dict[str, list[KnownCause]] = {}
        for cause in causes:
            for op in {form.partition(" ")[0] for form in cause.ops}:
                self._by_op.setdefault(op, []).append(cause)

    def explaining(self, result: Result, symptom: Symptom) -> list[KnownCause]:
        return [cause for cause in self._by_op.get(result.op, []) if cause.explains(result, symptom)]

    def review(self, result: Result, finding: Finding, *, strict: bool) -> None:
        """Sets the finding's standing."""
        found = {symptom: self.explaining(result, symptom) for symptom in symptoms_of(finding)}
        # A reason for ordinary inputs need not hold for an extreme one that the same cause excuses.
        pairs = [(symptom, cause) for symptom, causes in found.items() for cause in causes]
        alike = [cause for symptom, cause in pairs if symptom.inputs != "extreme" or cause.inputs == "extreme"]
        finding.reason = "; ".join(dict.fromkeys(cause.reason for cause in alike if cause.reason))
        finding.url = " ".join(dict.fromkeys(cause.url for cause in alike if cause.url))
        if not (unlisted := [symptom for symptom, causes in found.items() if not causes]):
            finding.standing, finding.standing_why = "known", ""
            return
        finding.standing = "new" if strict or self._fail(result, unlisted) else "unreviewed"
        finding.standing_why = f"{unlisted[0].severity} at {unlisted[0].inputs} inputs, which is {UNLISTED}"

    def _fail(self, result: Result, unlisted: Sequence[Symptom]) -> bool:
        # In a narrow type `wrong` begins at a few ULP, which a known inaccuracy may cross with another seed or CPU.
        is_narrow = format_of(result.result_dtype or result.dtype).narrow
        return any(
            symptom.plainly_wrong
            or not is_narrow
            or not self.explaining(result, replace(symptom, severity="inaccurate"))
            for symptom in unlisted
            if symptom.is_grave
        )
