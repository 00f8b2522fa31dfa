"""Decides, against a baseline, which findings fail."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from conformance.errors import require_known
from conformance.files import shipped
from conformance.inputs.elementwise import QUICK_SHARE
from conformance.inputs.scope import changes_the_points
from conformance.judge.baselines import chance, coverage, scopes
from conformance.judge.baselines.baseline import Baseline, Recording
from conformance.judge.baselines.entries import Entry, in_budgets, notes
from conformance.judge.baselines.file import load_baseline
from conformance.judge.baselines.regression import Leniency, Regression, regression
from conformance.judge.baselines.revisions import as_of
from conformance.judge.scores import SLACK
from conformance.results import REVISION, BackendInfo, Environment, Finding, Result, Scope

SHIPPED = "shipped"
_WRONG = Finding(kind="not_judged", severity="wrong")
WITHIN_SLACK = f"but within the {SLACK} times that another seed or CPU is allowed"
NEWER = "but the release of conformance that recorded the baseline could not find it"
OTHER_SCOPE = "at inputs that the baseline's scope did not try"
NAMESAKE = "whose entries of this name are for other code; if you edited that function, record it again"


def _in_words(worse: Regression, finding: Finding, entries: Sequence[Entry]) -> str:
    if worse.how == "error":
        unit = "budgets" if in_budgets(finding) else "ULP"
        return f"its error of {worse.size:.3g} {unit} is over the baseline's cap of {worse.entries[0].cap:.3g}"
    causes = sorted({entry.cause for entry in entries if entry.kind == finding.kind and entry.cause})
    return {
        "new": "not in the baseline" + f", which has only {', '.join(causes)}" * bool(causes),
        "spread": "in a region that the baseline does not list",
        "severity": f"now {finding.severity}, which is worse than in the baseline",
        "share": worse.words,
    }[worse.how]


def _why_known(finding: Finding, entries: Sequence[Entry], leniency: Leniency) -> str:
    """Empty if an entry plainly covers it."""
    if regression(finding, entries, leniency):
        return "in the place of a graver fault of the baseline's, which is gone"
    spared = (
        regression(finding, entries, Leniency(thinning=leniency.thinning, compared=leniency.compared))
        if leniency.moved
        else None
    )
    return f"{_in_words(spared, finding, entries)}, {WITHIN_SLACK}" if spared else ""


def _needs_this_seed(finding: Finding, entries: Sequence[Entry]) -> bool:
    """Whether the points that every seed has are covered, so that nothing got worse: a known fault reaches further."""
    fixed = {cell: worst for cell, worst in (finding.cells | finding.seed_cells).items() if worst}
    at_any_seed = replace(finding, cells=fixed, severity="wrong" if finding.plainly_wrong else "minor")
    return bool(finding.seed_cells) and not (fixed and regression(at_any_seed, entries, Leniency(moved=True)))


def _may_be_a_known_fault(finding: Finding, entries: Sequence[Entry]) -> bool:
    """At other points than the recorded ones: it is about as large where it is listed, and not wrong elsewhere."""
    known = [entry for entry in entries if entry.concerns(finding)]
    for cell, worst in finding.cells.items():
        here = [entry for entry in known if entry.reaches(cell)]
        if not here and finding.severity == "wrong":
            return False
        if not chance.is_within_reach(worst[in_budgets(finding)], here or known):
            return False
    return bool(known)


def _gates(finding: Finding, recorded: Recording, info: BackendInfo) -> bool:
    """Whether a shipped baseline can speak for this library on this CPU."""
    same_release = (_release(recorded.version), recorded.device) == (_release(info.version), info.device)
    same_kernels = (recorded.version, recorded.cpu_path) == (info.version, info.cpu_path)
    return same_release and (same_kernels or finding.severity == "wrong")


def _release(version: str) -> str:
    """Without the label of a build, as in `2.13.0+cu130`."""
    return version.partition("+")[0]


class Gate:
    """`baseline` is a user's file, `SHIPPED`, or None for no baseline. `scope` is the run's."""

    def __init__(
        self, baseline: Path | str | None = SHIPPED, *, strict: bool = False, scope: Scope | None = None
    ) -> None:
        self.name = str(baseline or "")
        self.strict, self.scope = strict, scope or Scope()
        self._own = load_baseline(baseline) if isinstance(baseline, Path) else None
        self._shipped: dict[str, Baseline | None] = {}

    def check_modes(self, modes: Mapping[str, Collection[str]]) -> None:
        """Refuses a user's file that names a mode which its backend lacks."""
        for backend, mode, _ in self._own.entries if self._own else ():
            require_known(f"mode in {self.name}, known.{backend}:", mode, modes.get(backend, [mode]))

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

    def apply(self, result: Result, environment: Environment, seed: int, profile: str, *, quick: bool = False) -> None:
        """Sets each finding's standing, and the result's status. A second call changes nothing."""
        if (baseline := self._baseline(result, environment)) is None or result.status == "error":
            return
        info = environment.backends.get(result.backend, BackendInfo())
        recorded = baseline.recording(result.backend) or Recording(
            seed=seed, cpu=environment.cpu, cpu_path=info.cpu_path
        )
        moved = (recorded.seed, recorded.cpu, recorded.cpu_path) != (seed, environment.cpu, info.cpu_path)
        # A baseline shows which errors lie near its own budgets, and says nothing of others.
        leniency = Leniency(moved and baseline.is_for(result.backend, profile), QUICK_SHARE if quick else 1)
        if result.compared:
            # Its limits hold for every seed, so only a kernel that is known to be over them gets any slack.
            leniency = Leniency(moved and baseline.knows_a_fault_of(result), compared=True)
        entries = baseline.applying_to(result) + self._known_on(info.cpu_path, result)

        def gates(finding: Finding) -> bool:
            return bool(self._own) or (result.check in recorded.checks and _gates(finding, recorded, info))

        result.findings = [finding for finding in result.findings if finding.kind != "not_judged"]
        counted = [finding for finding in result.findings if not finding.tolerated]
        other_points = not scopes.same_points(recorded.scope, self.scope)
        for finding in counted:
            cells = finding.cells or [finding.region]
            noted = [e for e in entries if (e.reason or e.url) and e.concerns(finding) and any(map(e.reaches, cells))]
            finding.reason, finding.url = notes(noted).values()
            # The share of a cell that fails depends on which part of it is tried.
            held = replace(finding, tails={}) if other_points else finding
            if not (worse := regression(held, entries, leniency, counted)):
                finding.standing, finding.standing_why = "known", _why_known(held, entries, leniency)
                continue
            reason = _in_words(worse, finding, entries)
            if baseline.has_only_namesakes_of(result):
                reason += f", {NAMESAKE}"
            excuse = ""
            if (revision := baseline.revision_for(result)) < REVISION:
                earlier = as_of(revision, held, result)
                excuse = "" if earlier and regression(earlier, entries, leniency, counted) else NEWER
            if baseline.could_not_list(result):
                excuse = NEWER
            if other_points and self._needs_this_scope(held, entries, recorded.scope, leniency):
                excuse = excuse or OTHER_SCOPE
            if recorded.seed != seed and self._needs_this_seed(held, entries, result):
                excuse = excuse or "at inputs that the baseline's seed did not try"
            finding.standing = "new" if self.strict or (gates(finding) and not excuse) else "unreviewed"
            finding.standing_why = f"{reason}, {excuse}" if excuse else reason
        if standings := {finding.standing for finding in counted}:
            result.status = "fail" if "new" in standings else "unreviewed" if "unreviewed" in standings else "known"
        if self.strict or gates(_WRONG):
            coverage.require_what_was_judged(result, baseline, info, self.scope)
        if self._own:
            coverage.require_the_users_code(result, baseline, info)
            coverage.require_a_value(result)

    def _needs_this_seed(self, finding: Finding, entries: Sequence[Entry], result: Result) -> bool:
        # A finding does not tell the points that a scope adds from those that a seed moves.
        if not entries or changes_the_points(self.scope):
            return False
        return (chance.needs_these_harder_inputs if result.compared else _needs_this_seed)(finding, entries)

    def _needs_this_scope(self, finding: Finding, entries: Sequence[Entry], then: Scope, leniency: Leniency) -> bool:
        """Whether nothing got worse at the inputs that both runs try. Of a user's code, the fault must be known too."""
        if not changes_the_points(self.scope) or (self._own and not _may_be_a_known_fault(finding, entries)):
            return False
        # A library picks another kernel for another shape. The user's code answers for all of its paths.
        shared = scopes.at_shared_inputs(finding, then, then if self._own else self.scope)
        return not (shared and regression(shared, entries, leniency))

    def _other_scopes(self, results: Sequence[Result], environment: Environment) -> dict[str, bool]:
        """A sentence on each baseline of another scope, and whether this run tried all that it allows."""
        found = {}
        for result in {(r.backend, r.mode): r for r in results}.values():
            baseline = self._baseline(result, environment)
            if baseline and (then := baseline.scope_of(result.backend)) != self.scope:
                text = f"{result.backend}'s baseline was recorded with {scopes.in_words(then)}"
                found[f"{text}, and this run has {scopes.in_words(self.scope)}"] = scopes.covers(self.scope, then)
        return found

    def notes(self, results: Sequence[Result], environment: Environment) -> list[str]:
        wider = (text for text, covers in self._other_scopes(results, environment).items() if covers)
        return [f"{text}, which allows more inputs." for text in wider]

    def ungated(self, results: Sequence[Result], environment: Environment) -> list[str]:
        """Why a baseline did not gate in full, per backend."""
        reasons: dict[str, str] = {}
        for result in [] if self._own or self.strict else {(r.backend, r.mode, r.check): r for r in results}.values():
            baseline, info = self._baseline(result, environment), environment.backends.get(result.backend)
            if baseline and info and (recorded := baseline.recording(result.backend)):
                if result.check not in recorded.checks:
                    reasons[result.backend] = f"{result.backend}:{result.mode}'s baseline lacks {result.check}"
                for what in ("cpu_path", "device", "version"):
                    if (then := getattr(recorded, what)) != (now := getattr(info, what)):
                        noun = what.replace("cpu_path", "CPU path")
                        partly = _gates(_WRONG, recorded, info) * ", so only wrong findings gate"
                        reasons[result.backend] = f"{result.backend}'s baseline is for {noun} {then}, not {now}{partly}"
        narrower = (text for text, covers in self._other_scopes(results, environment).items() if not covers)
        return [*reasons.values(), *(f"{text}, so only a part of it was checked" for text in narrower)]

    def applies(self, results: Sequence[Result], environment: Environment) -> bool:
        return bool(self._own) or any(self._baseline(result, environment) for result in results)

    def stale(self, results: Sequence[Result], environment: Environment, profile: str) -> list[str]:
        found = []
        for result in results:
            if not (baseline := self._baseline(result, environment)) or not baseline.is_for(result.backend, profile):
                continue
            if not baseline.is_within(result.backend, self.scope):
                continue
            recorded, info = baseline.recording(result.backend), environment.backends.get(result.backend)
            # A shipped fault that another instruction set lacks is still there.
            if self._own or not (recorded and info) or recorded.cpu_path == info.cpu_path:
                found += [f"{' '.join(key)}: {entry}" for key, entry in baseline.stale([result])]
        return found
