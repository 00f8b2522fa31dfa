"""Decides, against a baseline, which findings fail."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from conformance.errors import unknown
from conformance.files import shipped
from conformance.judge.baseline import Baseline, Entry, Recording, key_of, load_baseline, objection
from conformance.judge.scores import SLACK
from conformance.results import BackendInfo, Environment, Finding, Result

SHIPPED = "shipped"
WITHIN_SLACK = f"but within the {SLACK} times that another seed or CPU is allowed"


def _needs_this_seed(finding: Finding, entries: Sequence[Entry]) -> bool:
    """Whether the points that every seed has are covered, so that nothing got worse: a known fault reaches further."""
    fixed = {cell: worst for cell, worst in (finding.cells | finding.seed_cells).items() if worst}
    at_any_seed = replace(finding, cells=fixed, severity="wrong" if finding.plainly_wrong else "minor")
    return bool(finding.seed_cells) and not (fixed and objection(at_any_seed, entries, slack=True))


def _gates(finding: Finding, recorded: Recording, info: BackendInfo) -> bool:
    """Whether a shipped baseline can speak for this library on this CPU."""
    same_library = (recorded.version, recorded.device) == (info.version, info.device)
    return same_library and (recorded.cpu_path == info.cpu_path or finding.severity == "wrong")


class Gate:
    """`baseline` is a user's file, `SHIPPED`, or None for no baseline."""

    def __init__(self, baseline: Path | str | None = SHIPPED, *, strict: bool = False) -> None:
        self.name = str(baseline or "")
        self._strict = strict
        self._own = load_baseline(baseline) if isinstance(baseline, Path) else None
        self._shipped: dict[str, Baseline | None] = {}

    def check_modes(self, modes: Mapping[str, Collection[str]]) -> None:
        """Refuses a user's file that names a mode which its backend lacks."""
        for backend, mode, _ in self._own.entries if self._own else ():
            if mode not in modes.get(backend, [mode]):
                raise unknown(f"mode in {self.name}, known.{backend}:", mode, modes[backend])

    def _baseline(self, result: Result, environment: Environment) -> Baseline | None:
        if self._own or not self.name or environment.backends.get(result.backend, BackendInfo()).impl:
            return self._own
        return self._named(f"{result.backend}-{result.mode}") or self._named(result.backend)

    def _named(self, stem: str) -> Baseline | None:
        if stem not in self._shipped:
            path = next((path for path in shipped("known").glob("*.toml") if path.stem == stem), None)
            self._shipped[stem] = load_baseline(path) if path else None
        return self._shipped[stem]

    def _known_on(self, cpu_path: str, result: Result) -> list[Entry]:
        """The shipped entries of faults that only this instruction set's kernels have."""
        stems = [] if self._own else [result.backend, f"{result.backend}-{result.mode}"]
        files = [self._named(f"{stem}.{cpu_path}") for stem in stems]
        return [entry for file in files if file for entry in file.applying_to(result)]

    def apply(self, result: Result, environment: Environment, seed: int, profile: str) -> None:
        """Sets each finding's standing, and the result's status."""
        counted = [finding for finding in result.findings if not finding.tolerated]
        if not counted or (baseline := self._baseline(result, environment)) is None:
            return
        info = environment.backends.get(result.backend, BackendInfo())
        recorded = baseline.recording(result.backend) or Recording(
            seed=seed, cpu=environment.cpu, cpu_path=info.cpu_path
        )
        moved = (recorded.seed, recorded.cpu, recorded.cpu_path) != (seed, environment.cpu, info.cpu_path)
        # A baseline shows which errors lie near its own budgets, and says nothing of others.
        slack = moved and baseline.is_for(result.backend, profile)
        entries = baseline.applying_to(result) + self._known_on(info.cpu_path, result)
        for finding in counted:
            reason = objection(finding, entries, slack=slack)
            if reason and entries and recorded.seed != seed and _needs_this_seed(finding, entries):
                finding.standing = "new" if self._strict else "unreviewed"
                finding.standing_why = f"{reason}, at inputs that the baseline's seed did not try"
                continue
            spared = slack and not reason and objection(finding, entries, slack=False)
            finding.standing_why = reason or (f"{spared}, {WITHIN_SLACK}" if spared else "")
            gates = self._own or self._strict or (result.check in recorded.checks and _gates(finding, recorded, info))
            finding.standing = "known" if reason is None else "new" if gates else "unreviewed"
        standings = {finding.standing for finding in counted}
        result.status = "fail" if "new" in standings else "unreviewed" if "unreviewed" in standings else "known"

    def ungated(self, results: Sequence[Result], environment: Environment) -> list[str]:
        """Why a shipped baseline did not gate in full, per backend."""
        reasons: dict[str, str] = {}
        for result in [] if self._own or self._strict else {(r.backend, r.mode, r.check): r for r in results}.values():
            baseline, info = self._baseline(result, environment), environment.backends.get(result.backend)
            if baseline and info and (recorded := baseline.recording(result.backend)):
                if result.check not in recorded.checks:
                    reasons[result.backend] = f"{result.backend}:{result.mode}'s baseline lacks {result.check}"
                for what in ("cpu_path", "device", "version"):
                    if (then := getattr(recorded, what)) != (now := getattr(info, what)):
                        noun = what.replace("cpu_path", "CPU path")
                        reasons[result.backend] = f"{result.backend}'s baseline is for {noun} {then}, not {now}"
        return list(reasons.values())

    def applies(self, results: Sequence[Result], environment: Environment) -> bool:
        return bool(self._own) or any(self._baseline(result, environment) for result in results)

    def stale(self, results: Sequence[Result], environment: Environment, profile: str) -> list[str]:
        found = []
        for result in results:
            if not (baseline := self._baseline(result, environment)) or not baseline.is_for(result.backend, profile):
                continue
            recorded, info = baseline.recording(result.backend), environment.backends.get(result.backend)
            # A shipped fault that another instruction set lacks is still there.
            if self._own or not (recorded and info) or recorded.cpu_path == info.cpu_path:
                found += [f"{' '.join(key_of(result))}: {entry}" for _, entry in baseline.stale([result])]
        return found
