"""Adds to a library's known faults those that some runs show."""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from conformance.catalog.tables import load_catalog
from conformance.errors import UsageError
from conformance.formats import in_groups
from conformance.judge.known.causes import KnownCause, KnownFaults, dtype_names, form_name
from conformance.judge.known.symptoms import INPUTS, Symptom, symptoms_of
from conformance.results import CHECKS, REVISION, SEVERITIES, BackendInfo, Result, Run

# A witness leaves out what is the same for every cause. For each such option, the number of its values.
_IMPLIED = {"--backend": 1, "--no-baseline": 0, "--out": 1}
# The nox sessions hold each library to this.
_USUAL_INSTRUCTIONS = "AVX2"


@dataclass(frozen=True)
class Sighting:
    result: Result
    symptom: Symptom
    seen_on: str


def require_plain(run: Run, path: Path) -> None:
    """Only then are its findings the library's own, by today's rules."""
    ops = load_catalog().ops
    if any(info.impl for info in run.environment.backends.values()) or any(r.op not in ops for r in run.results):
        raise UsageError(f"{path} is of your own code or ops; record those with `conformance baseline`")
    if run.profile != "default" or re.search("-(max-ulp|cases)", run.command) or run.revision != REVISION:
        raise UsageError(f"{path} was judged by other budgets or rules than this release's default ones")


def sightings_in(runs: Iterable[Run], library: str) -> Iterator[Sighting]:
    for run in runs:
        info = run.environment.backends.get(library, BackendInfo())
        place = info.cpu_path if info.device == "cpu" else info.device
        for result in run.results:
            for finding in result.findings if result.backend == library else ():
                if not finding.tolerated and finding.kind != "not_judged":
                    for symptom in symptoms_of(finding):
                        yield Sighting(result, symptom, "" if place == _USUAL_INSTRUCTIONS else place)


def extended(causes: Sequence[KnownCause], sightings: Iterable[Sighting]) -> list[KnownCause]:
    """No cause is dropped, since another version or CPU may still have it."""
    causes = list(causes)
    # A cause also covers milder symptoms, other modes and other forms, so those that cover most are added first.
    for _, alike in sorted(_grouped(sightings).items()):
        known = KnownFaults(cause for cause in causes if cause.kind == alike[0].symptom.kind)
        unlisted = [each for each in alike if not known.explaining(each.result, each.symptom)]
        if alike[0].symptom.is_grave:  # It never joins another, whose reason was not checked for it.
            causes += map(_cause_of, _exactly(unlisted))
        elif unlisted:
            _widen_or_add(_cause_of(unlisted), causes)
    return causes


def _grouped(sightings: Iterable[Sighting]) -> dict[tuple[object, ...], list[Sighting]]:
    groups: dict[tuple[object, ...], list[Sighting]] = {}
    for each in sightings:
        result, symptom = each.result, each.symptom
        key = (
            *(INPUTS.index(symptom.inputs), -SEVERITIES.index(symptom.severity), symptom.kind),
            *(result.mode != "eager", result.mode, _name_for(each)),
        )
        groups.setdefault(key, []).append(each)
    return groups


def _name_for(sighting: Sighting) -> str:
    return form_name(sighting.result) if sighting.symptom.is_grave else sighting.result.op


def _exactly(sightings: Sequence[Sighting]) -> list[list[Sighting]]:
    """Checks share a cause only if they fail in the same dtypes, so that it excuses no case that is right."""
    groups: dict[frozenset[str], list[Sighting]] = {}
    for each in sightings:
        dtypes = frozenset(other.result.dtype for other in sightings if other.result.check == each.result.check)
        groups.setdefault(dtypes, []).append(each)
    return list(groups.values())


def _cause_of(sightings: Sequence[Sighting]) -> KnownCause:
    first = min(sightings, key=_doubt)
    return KnownCause(
        ops=(_name_for(first),),
        modes=first.result.mode,
        dtypes=" ".join(in_groups(each.result.dtype for each in sightings)),
        checks=_in_order({each.result.check for each in sightings}),
        kind=first.symptom.kind,
        severity=first.symptom.severity,
        inputs=first.symptom.inputs,
        witness=_witness(first.symptom.rerun),
        seen_on=first.seen_on,
    )


def _doubt(sighting: Sighting) -> tuple[object, ...]:
    """The best witness shows on most machines, and is quick to replay."""
    result, symptom = sighting.result, sighting.symptom
    is_whole_case = symptom.rerun.startswith("conformance run")
    return bool(sighting.seen_on), not symptom.plainly_wrong, is_whole_case, CHECKS.index(result.check)


def _witness(rerun: str) -> str:
    try:
        words = shlex.split(rerun)[1:]
    except ValueError as error:
        raise UsageError(f"a finding's rerun is no command ({error}): {rerun!r}") from None
    for option, values in _IMPLIED.items():
        if option in words:
            del words[words.index(option) : words.index(option) + 1 + values]
    return shlex.join(words)


def _widen_or_add(new: KnownCause, causes: list[KnownCause]) -> None:
    """It joins a cause that differs from it only in its modes, or only in its dtypes and checks."""
    for at, old in enumerate(causes):
        if (old.ops, old.kind, old.severity, old.inputs) != (new.ops, new.kind, new.severity, new.inputs):
            continue
        if (old.dtypes, old.checks) == (new.dtypes, new.checks) and new.modes != "eager":
            causes[at] = replace(old, modes=f"{old.modes} {new.modes}")
            return
        if old.modes == new.modes:
            dtypes = " ".join(in_groups(dtype_names(old.dtypes) | dtype_names(new.dtypes)))
            causes[at] = replace(old, dtypes=dtypes, checks=_in_order({*old.checks.split(), *new.checks.split()}))
            return
    causes.append(new)


def _in_order(checks: set[str]) -> str:
    return " ".join(check for check in CHECKS if check in checks)
