"""Keeps, of a checkpoint that another release wrote, the cases that can be shown to hold still."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import structs

from conformance.backends.protocol import Target
from conformance.families.case import Case
from conformance.judge.profile import Profile
from conformance.judge.scores import WRONG
from conformance.sweep import format1
from conformance.sweep.checkpoint import Checkpoint, Progress, target_name
from conformance.sweep.conditions import change, judged_format
from conformance.sweep.provenance import Provenance


def carry_over(
    old: Checkpoint, new: Checkpoint, cases: Sequence[Case], profile: Profile, found: Mapping[Target, Provenance]
) -> dict[str, list[str]]:
    """Fills `new`. Gives the ids of the cases that must be swept again, by the reason."""
    terms = format1.terms_then(old.settings, new.settings, cases, new.terms, profile) if old.format == 1 else old.terms
    again: dict[str, list[str]] = {}
    progress = Progress(old.progress.reached)
    for case in cases:
        if case.id not in old.results and case.id not in old.progress.cases:
            continue
        if isinstance(terms, str) or case.id not in terms:
            reason: str | None = terms if isinstance(terms, str) else "their budgets were not recorded"
        else:
            reason = change(case, terms[case.id], new.terms[case.id]) or _doubt(old, case, found.get(case.target))
        if reason:
            again.setdefault(reason, []).append(case.id)
        elif case.id in old.results:
            new.results[case.id] = old.results[case.id]
        elif case.id in old.progress.tallies:
            progress.tallies[case.id] = old.progress.tallies[case.id]
        else:
            progress.ledgers[case.id] = old.progress.ledgers[case.id]
    new.progress = progress if progress.cases else Progress()
    return again


def _doubt(old: Checkpoint, case: Case, now: Provenance | None) -> str | None:
    """About the backend and the machine."""
    then = old.provenance.get(target_name(case.target))
    result, so_far = old.results.get(case.id), old.progress.tallies.get(case.id) or old.progress.ledgers.get(case.id)
    if then is None or now is None or (result and not result.points) or (so_far and so_far.ended):
        return "they had no verdict"
    if _may_hide_a_grave_fault(old, case):
        return "their gravest ordinary input was not recorded"
    if old.format == 1:
        if reason := _unrecorded(old, case, now):
            return reason
        backend = structs.replace(now.backend, tf32=False, settings={}, imports={})
        now = structs.replace(now, backend=backend, ml_dtypes="")
    difference = then.difference(structs.replace(now, code=then.code))
    return difference and f"then and now differ in {difference}"


def _may_hide_a_grave_fault(old: Checkpoint, case: Case) -> bool:
    """A library's known faults gate by that input. Before revision 4, only the mildest and the worst were kept."""
    terms, result, tally = old.terms.get(case.id), old.results.get(case.id), old.progress.tallies.get(case.id)
    if case.target.impl or terms is None or terms.revision >= 4:
        return False
    if result:
        return any(f.severity == "wrong" and f.mildest and (f.remoteness or 0) <= 1 for f in result.findings)
    return bool(tally and any(f.rank[0] == WRONG and f.mildest and not f.mildest.rank[0] for _, f in tally.failures()))


def _unrecorded(old: Checkpoint, case: Case, now: Provenance) -> str | None:
    """What matters to this case, and format 1 does not tell."""
    target = case.target
    if target.device != "cpu":
        return "the device's settings were not recorded"
    unknown = now.backend.imports.keys() - {*now.environment.oracle, target.backend, f"{target.backend}-cpu"}
    # These compute in the small floats by ml_dtypes.
    if target.backend in ("numpy", "scipy") and not all(hasattr(np, f.name) for f in (case.fmt, judged_format(case))):
        unknown.add("ml_dtypes")
    if unknown:
        return f"the version of {', '.join(sorted(unknown))} was not recorded"
    ours = f"{target.backend}-{target.mode}-"
    findings = [f for name, result in old.results.items() if name.startswith(ours) for f in result.findings]
    findings += [f for name, each in old.progress.ledgers.items() if name.startswith(ours) for f in each.broken_calls]
    if target.impl and any(finding.kind == "exception" for finding in findings):
        return "a call raised, and may have left its process broken"
    return None
