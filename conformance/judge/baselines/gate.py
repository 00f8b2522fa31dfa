"""Decides which findings fail: against the user's baseline, or else against the library's known faults."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from conformance.errors import require_known
from conformance.inputs.elementwise import QUICK_SHARE
from conformance.inputs.scope import changes_the_points
from conformance.judge.baselines import chance, coverage, scopes
from conformance.judge.baselines.baseline import Baseline, Recording, key_of
from conformance.judge.baselines.entries import BaselineEntry, in_budgets, notes
from conformance.judge.baselines.file import load_baseline
from conformance.judge.baselines.regression import Regression, Slack, regression
from conformance.judge.known.causes import KnownFaults
from conformance.judge.known.file import known_faults
from conformance.judge.limits import SLACK
from conformance.results import BackendInfo, Environment, Finding, Result, Scope

SHIPPED = "shipped"
WITHIN_SLACK = f"but within the {SLACK} times that another seed, CPU or release is allowed"
NEWER = "but an earlier release of conformance recorded the baseline, and did not try this case"
OTHER_SCOPE = "at inputs that the baseline's scope did not try"
NAMESAKE = "whose entries of this name are for other code; if you edited that function, record it again"
OTHER_TEST = "which has no test of this name and path; if you moved it or pytest's rootdir, record it again"


def _in_words(worse: Regression, finding: Finding, entries: Sequence[BaselineEntry]) -> str:
    if worse.how == "error":
        unit = "budgets" if in_budgets(finding) else "ULP"
        return f"its error of {worse.size:.3g} {unit} is over the baseline's cap of {worse.entries[0].cap:.3g}"
    causes = sorted({entry.cause for entry in entries if entry.kind == finding.kind and entry.cause})
    return {
        "new": f"not in the baseline, which has only {', '.join(causes)}" if causes else "not in the baseline",
        "spread": "in a region that the baseline does not list",
        "severity": f"now {finding.severity}, which is worse than in the baseline",
        "share": worse.words,
    }[worse.how]


def _why_known(finding: Finding, entries: Sequence[BaselineEntry], leniency: Slack) -> str:
    """Empty if an entry plainly covers it."""
    if regression(finding, entries, leniency):
        return "in the place of a graver fault of the baseline's, which is gone"
    spared = (
        regression(finding, entries, Slack(thinning=leniency.thinning, compared=leniency.compared))
        if leniency.moved
        else None
    )
    return f"{_in_words(spared, finding, entries)}, {WITHIN_SLACK}" if spared else ""


def _needs_this_seed(finding: Finding, entries: Sequence[BaselineEntry]) -> bool:
    """Whether the points that every seed has are covered, so that nothing got worse: a known fault reaches further."""
    fixed = {cell: worst for cell, worst in (finding.cells | finding.seed_cells).items() if worst}
    at_any_seed = replace(finding, cells=fixed, severity="wrong" if finding.plainly_wrong else "minor")
    return bool(finding.seed_cells) and not (fixed and regression(at_any_seed, entries, Slack(moved=True)))


def _may_be_a_known_fault(finding: Finding, entries: Sequence[BaselineEntry]) -> bool:
    """At other points than the recorded ones: it is about as large where it is listed, and not wrong elsewhere."""
    known = [entry for entry in entries if entry.concerns(finding)]
    for cell, worst in finding.cells.items():
        here = [entry for entry in known if entry.reaches(cell)]
        if not here and finding.severity == "wrong":
            return False
        if not chance.is_within_reach(worst[in_budgets(finding)], here or known):
            return False
    return bool(known)


class Gate:
    """`baseline` is a user's file, `SHIPPED` for the libraries' known faults, or None. `scope` is the run's.

    `own_rules` says that the user gave budgets or tables, so that no departure from them is left unreviewed.
    """

    def __init__(
        self, baseline: Path | str | None = SHIPPED, *, strict: bool = False, scope: Scope | None = None,
        own_rules: bool = False,
    ) -> None:  # fmt: skip
        self.name = str(baseline or "")
        self.strict, self.scope, self._own_rules = strict, scope or Scope(), own_rules
        self._own = load_baseline(baseline) if isinstance(baseline, Path) else None

    @property
    def lists_tests(self) -> bool:
        return bool(self._own and self._own.lists_tests)

    def check_modes(self, modes: Mapping[str, Collection[str]]) -> None:
        """Refuses a user's file that names a mode which its backend lacks."""
        for backend, mode, _ in self._own.entries if self._own else ():
            require_known(f"mode in {self.name}, known.{backend}:", mode, modes.get(backend, [mode]))

    def _known_faults(self, result: Result, environment: Environment) -> KnownFaults | None:
        is_the_users = environment.backends.get(result.backend, BackendInfo()).impl
        return None if self._own or not self.name or is_the_users else known_faults(result.backend)

    def apply(self, result: Result, environment: Environment, seed: int, profile: str, *, quick: bool = False) -> None:
        """Sets each finding's standing, and the result's status. A second call changes nothing."""
        if result.status == "error":
            return
        if self._own:
            self._hold_to(self._own, result, environment, seed, profile, quick)
        elif known := self._known_faults(result, environment):
            for finding in _counted(result):
                known.review(result, finding, strict=self.strict or self._own_rules)
            _set_status(result)

    def _hold_to(
        self, baseline: Baseline, result: Result, environment: Environment, seed: int, profile: str, quick: bool
    ) -> None:
        info = environment.backends.get(result.backend, BackendInfo())
        recorded = baseline.recording(result.backend) or Recording(
            seed=seed, cpu=environment.cpu, cpu_path=info.cpu_path
        )
        if result.test and baseline.key_for(result) == key_of(result):
            seed = recorded.seed  # Each test has a seed of its own, which is as much a part of it as its example.
        moved = (recorded.seed, recorded.cpu, recorded.cpu_path) != (seed, environment.cpu, info.cpu_path)
        moved |= baseline.is_older(result.backend)
        # A baseline shows which errors lie near its own budgets, and says nothing of others.
        leniency = Slack(moved and baseline.is_for(result.backend, profile), QUICK_SHARE if quick else 1)
        if result.compared:
            # Its limits hold for every seed, so only a kernel that is known to be over them gets any slack.
            leniency = Slack(moved and baseline.knows_a_fault_of(result), compared=True)
        entries = baseline.applying_to(result)
        result.findings = [finding for finding in result.findings if finding.kind != "not_judged"]
        counted = _counted(result)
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
            if baseline.over_known_faults and not info.impl and (known := known_faults(result.backend)):
                known.review(result, finding, strict=True)
                if finding.standing == "known":
                    continue
            reason = _in_words(worse, finding, entries)
            if baseline.has_only_namesakes_of(result):
                reason += f", {NAMESAKE}"
            elif not entries and baseline.lacks_the_test_of(result):
                reason += f", {OTHER_TEST}"
            excuse = ""
            if baseline.may_predate(result) or finding.since > baseline.revision_of(result.backend):
                excuse = NEWER
            elif other_points and self._needs_this_scope(held, entries, recorded.scope, leniency):
                excuse = OTHER_SCOPE
            elif recorded.seed != seed and self._needs_this_seed(held, entries, result):
                excuse = "at inputs that the baseline's seed did not try"
            finding.standing = "unreviewed" if excuse and not self.strict else "new"
            finding.standing_why = f"{reason}, {excuse}" if excuse else reason
        _set_status(result)
        coverage.require_what_was_judged(result, baseline, info, self.scope)
        coverage.require_the_users_code(result, baseline, info)
        coverage.require_a_value(result)

    def _needs_this_seed(self, finding: Finding, entries: Sequence[BaselineEntry], result: Result) -> bool:
        # A finding does not tell the points that a scope adds from those that a seed moves.
        if not entries or changes_the_points(self.scope):
            return False
        return (chance.needs_these_harder_inputs if result.compared else _needs_this_seed)(finding, entries)

    def _needs_this_scope(
        self, finding: Finding, entries: Sequence[BaselineEntry], then: Scope, leniency: Slack
    ) -> bool:
        """Whether the fault is known, and nothing got worse at the inputs that both runs try."""
        if not changes_the_points(self.scope) or not _may_be_a_known_fault(finding, entries):
            return False
        shared = scopes.at_shared_inputs(finding)
        return not (shared and regression(shared, entries, leniency))

    def _other_scopes(self, results: Sequence[Result]) -> dict[str, bool]:
        """A sentence on each backend whose baseline is of another scope, and whether this run tried all of that."""
        found = {}
        for backend in dict.fromkeys(result.backend for result in results):
            if self._own and (then := self._own.scope_of(backend)) != self.scope:
                text = f"{backend}'s baseline was recorded with {scopes.in_words(then)}"
                found[f"{text}, and this run has {scopes.in_words(self.scope)}"] = scopes.covers(self.scope, then)
        return found

    def notes(self, results: Sequence[Result]) -> list[str]:
        return [f"{text}, which allows more inputs." for text, covers in self._other_scopes(results).items() if covers]

    def ungated(self, results: Sequence[Result]) -> list[str]:
        """Why the baseline did not gate in full, per backend."""
        narrower = (text for text, covers in self._other_scopes(results).items() if not covers)
        return [f"{text}, so only a part of it was checked" for text in narrower]

    def applies(self, results: Sequence[Result], environment: Environment) -> bool:
        return bool(self._own) or any(self._known_faults(result, environment) for result in results)

    def stale(self, results: Sequence[Result], profile: str) -> list[str]:
        """The entries of the user's baseline that no longer occur."""
        if not (baseline := self._own):
            return []
        alike = (
            r for r in results if baseline.is_for(r.backend, profile) and baseline.is_within(r.backend, self.scope)
        )
        return [f"{' '.join(key)}: {entry}" for key, entry in baseline.stale(alike)]


def _counted(result: Result) -> list[Finding]:
    return [finding for finding in result.findings if not finding.tolerated]


def _set_status(result: Result) -> None:
    if standings := {finding.standing for finding in _counted(result)}:
        result.status = "fail" if "new" in standings else "unreviewed" if "unreviewed" in standings else "known"
