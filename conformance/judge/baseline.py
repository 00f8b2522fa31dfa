"""Baseline files: what is known to be broken today."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from msgspec import Meta, structs, to_builtins

from conformance.catalog.tables import load_catalog
from conformance.errors import UsageError, unknown
from conformance.files import FrozenRecord, Record, naming, read_extending, validate, write_atomically
from conformance.formats import format_of
from conformance.judge.regions import Region
from conformance.judge.scores import SLACK
from conformance.judge.tally import round_up
from conformance.results import CHECKS, ERROR_CAP, KINDS, SEVERITIES, Finding, Result, Run, Severity, params_text

FORMAT = 1
CAP_OVER_WORST = 2


class Entry(FrozenRecord, kw_only=True, frozen=True, omit_defaults=True):
    kind: str
    severity: Severity
    wrt: tuple[int, ...] = ()
    region: str
    cap: Annotated[float, Meta(ge=0)] | None = None  # of `accuracy`: in ULP, or for whole arrays in budgets

    def concerns(self, finding: Finding) -> bool:
        return self.kind == finding.kind and self.wrt == _wrt(finding)

    def __str__(self) -> str:
        return f"{self.kind}{f' wrt {list(self.wrt)}' if self.wrt else ''} at {self.region}"


class Recording(FrozenRecord, kw_only=True, frozen=True):
    version: str = ""
    device: str = "cpu"
    cpu_path: str = ""
    cpu: str = ""
    seed: int = 0
    profile: str = "default"
    checks: tuple[str, ...] = CHECKS

    def with_checks(self, more: Iterable[str]) -> "Recording":
        together = {*self.checks, *more}
        return structs.replace(self, checks=tuple(check for check in CHECKS if check in together))


class _File(Record, kw_only=True):
    format: int = FORMAT
    extends: str = ""
    own_ops: tuple[str, ...] = ()  # of users' tables, so that any other unknown name is a mistake
    recorded: dict[str, Recording] = {}
    # backend -> mode -> "op dtype check params" -> entries
    known: dict[str, dict[str, dict[str, object]]] = {}


Key = tuple[str, str, str]


def key_of(result: Result) -> Key:
    return (
        result.backend,
        result.mode,
        f"{result.op} {result.dtype} {result.check} {params_text(result.params)}".strip(),
    )


def _wrt(finding: Finding) -> tuple[int, ...]:
    return tuple(index for index in (finding.wrt, finding.wrt2) if index is not None)


@dataclass
class Baseline:
    recorded: dict[str, Recording] = field(default_factory=dict)
    entries: dict[Key, list[Entry]] = field(default_factory=dict)
    base: "tuple[Path, Baseline] | None" = None

    def applying_to(self, result: Result) -> list[Entry]:
        """A mode has its own entries and those of eager."""
        backend, mode, case = key_of(result)
        own = [
            entry for name in dict.fromkeys((mode, "eager")) for entry in self.entries.get((backend, name, case), [])
        ]
        return own + (self.base[1].applying_to(result) if self.base else [])

    def recording(self, backend: str) -> Recording | None:
        return self.recorded.get(backend) or (self.base[1].recording(backend) if self.base else None)

    def is_for(self, backend: str, profile: str) -> bool:
        """Under other budgets, a finding may be gone with its fault still there."""
        recording = self.recording(backend)
        return recording is None or Path(recording.profile).name == Path(profile).name

    def keep_the_rest_of(self, earlier: "Baseline", runs: Sequence[Run]) -> int:
        """Takes over the entries of cases that were not judged again on all of their inputs, and counts them."""
        judged = {key_of(r) for run in runs if not run.quick for r in run.results if r.points or r.findings}
        rest = {key: entries for key, entries in earlier.entries.items() if key not in judged}
        for key, entries in rest.items():
            self.entries[key] = _in_order({*entries, *self.entries.get(key, [])})
        for backend, then in earlier.recorded.items():
            now = self.recorded.get(backend, then)
            if any(key[0] == backend for key in rest) and (
                now.seed != then.seed or not earlier.is_for(backend, now.profile)
            ):
                raise UsageError(
                    f"its other entries for {backend} are of seed {then.seed} and profile {then.profile}, not of seed "
                    f"{now.seed} and profile {now.profile}; run with those, or write another file"
                )
            self.recorded[backend] = now.with_checks(then.checks)
        return sum(map(len, rest.values()))

    def stale(self, results: Iterable[Result]) -> Iterator[tuple[Key, Entry]]:
        """Entries of cases that were judged and no longer show them."""
        for result in results:
            if result.points or result.findings:
                for entry in self.entries.get(key_of(result), []):
                    region = Region(entry.region)
                    cells = (cell for f in result.findings if entry.concerns(f) for cell in f.cells or [f.region])
                    if not any(cell in region for cell in cells):
                        yield key_of(result), entry


def objection(finding: Finding, entries: Iterable[Entry], *, slack: bool) -> str | None:
    """Why the finding is not covered, or None if it is."""
    similar = [(entry, Region(entry.region)) for entry in entries if entry.concerns(finding)]
    lenient = slack and finding.kind == "accuracy"
    matched = []
    for cell, (error, excess) in (finding.cells or {finding.region: (finding.error or 0.0, ERROR_CAP)}).items():
        here = [entry for entry, region in similar if cell in region or cell == entry.region]
        matched += here
        if lenient and excess <= SLACK and finding.severity != "wrong":
            continue
        if not here:
            return "in a region that the baseline does not list" if similar else "not in the baseline"
        cap = max(ERROR_CAP if entry.cap is None else entry.cap for entry in here)
        size, unit = (excess, "budgets") if finding.array else (error, "ULP")
        if size > cap * (SLACK / CAP_OVER_WORST if lenient else 1):
            return f"its error of {size:.3g} {unit} is over the baseline's cap of {cap:.3g}"
    severer = all(SEVERITIES.index(entry.severity) < SEVERITIES.index(finding.severity) for entry in matched)
    if severer and (finding.plainly_wrong or not lenient):
        return f"now {finding.severity}, which is worse than in the baseline"
    return None


def record(runs: Iterable[Run], base: Path | None = None) -> Baseline:
    """Accepts every finding that the profile does not tolerate, but for those that eager or `base` has."""
    baseline = Baseline(base=(base, load_baseline(base)) if base else None)
    results: dict[Key, Result] = {}
    for run in runs:
        results |= {key_of(result): result for result in run.results}
        for backend in {result.backend for result in run.results}:
            info = run.environment.backends.get(backend)
            machine = (
                {} if info is None else {"version": info.version, "device": info.device, "cpu_path": info.cpu_path}
            )
            recording = Recording(**machine, cpu=run.environment.cpu, seed=run.seed, profile=run.profile, checks=())
            if baseline.recorded.setdefault(backend, recording) != recording:
                raise UsageError(f"these runs of {backend} differ in version, device, CPU, seed or profile")
    for backend, recording in baseline.recorded.items():
        baseline.recorded[backend] = recording.with_checks(r.check for r in results.values() if r.backend == backend)
    for key, result in sorted(results.items(), key=lambda item: item[1].mode != "eager"):
        inherited = baseline.applying_to(result)
        new = {_entry(f, result) for f in result.findings if not f.tolerated and objection(f, inherited, slack=False)}
        if new:
            baseline.entries[key] = _in_order(new)
            with naming(result.id):
                _verify(key[2], baseline.entries[key])
    return baseline


def _in_order(entries: Iterable[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda e: (e.kind, e.wrt, e.region, e.severity, e.cap or 0))


def _entry(finding: Finding, result: Result) -> Entry:
    # In ULP, the error of a sum that cancels is a matter of chance.
    excess = max((excess for _, excess in finding.cells.values()), default=0.0)
    worst = excess if finding.array else finding.worst_error
    # Results from elsewhere may give no error but the case's own.
    worst = worst or result.max_ulp or 0.0
    cap = round_up(CAP_OVER_WORST * worst) if finding.kind == "accuracy" and worst else None
    return Entry(kind=finding.kind, severity=finding.severity, wrt=_wrt(finding), region=finding.region, cap=cap)


def load_baseline(path: Path, *, _extending: tuple[Path, ...] = ()) -> Baseline:
    file = read_extending(path, _File, FORMAT, _extending)
    with naming(path):
        baseline, ops = Baseline(file.recorded), {*load_catalog().ops, *file.own_ops}
        if file.extends:
            base = path.parent / file.extends
            baseline.base = base, load_baseline(base, _extending=(*_extending, path.resolve()))
        for backend, recording in file.recorded.items():
            if misspelt := [check for check in recording.checks if check not in CHECKS]:
                raise unknown(f"check in recorded.{backend}:", misspelt[0], CHECKS)
        for backend, modes in file.known.items():
            if file.recorded and not baseline.recording(backend):
                raise unknown("backend under known, which recorded lacks:", backend, file.recorded)
            for mode, cases in modes.items():
                for case, listed in cases.items():
                    with naming(f"known.{backend}.{mode}.{case!r}"):
                        entries = baseline.entries[backend, mode, case] = validate(listed, list[Entry])
                        _verify(case, entries)
                        if (op := case.split(" ")[0]) not in ops:
                            raise unknown("op, neither shipped nor in own_ops:", op, ops)
    return baseline


def _verify(case: str, entries: list[Entry]) -> None:
    if len(words := case.split(" ")) < 3:
        raise UsageError("a case is named by its op, dtype and check, with a space between them")
    format_of(words[1])
    if words[2] not in CHECKS:
        raise unknown("check", words[2], CHECKS)
    for entry in entries:
        if entry.kind not in KINDS:
            raise unknown("kind", entry.kind, KINDS)
        Region(entry.region)


def write_baseline(baseline: Baseline, path: Path) -> None:
    """One line per entry, so that a change reads well in a review."""
    lines = ["# Known findings, written by `conformance baseline`.", f"format = {FORMAT}"]
    if baseline.base:
        lines.append(f"extends = {_toml(os.path.relpath(baseline.base[0], path.parent))}")
    if own_ops := sorted({case.split(" ")[0] for _, _, case in baseline.entries} - set(load_catalog().ops)):
        lines.append(f"own_ops = {_toml(own_ops)}")
    for backend, recording in sorted(baseline.recorded.items()):
        lines += ["", f"[recorded.{_key(backend)}]", *(f"{k} = {_toml(v)}" for k, v in to_builtins(recording).items())]
    section = None
    for (backend, mode, case), entries in sorted(baseline.entries.items()):
        if section != (backend, mode):
            section = backend, mode
            lines += ["", f"[known.{_key(backend)}.{_key(mode)}]"]
        written = [_toml(to_builtins(entry)) for entry in entries]
        if len(written) == 1:
            lines.append(f"{_toml(case)} = [{written[0]}]")
        else:
            lines += [f"{_toml(case)} = [", *(f"  {entry}," for entry in written), "]"]
    write_atomically(path, "\n".join([*lines, ""]).encode())


def _key(name: str) -> str:
    return name if name.isascii() and name.isidentifier() else _toml(name)


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + " }"
    if isinstance(value, float):
        return f"{value:g}"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
