"""Compares two runs, case by case. docs/guides/libraries.md gives the rules."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, get_args

from conformance.catalog.tables import load_catalog
from conformance.inputs.elementwise import QUICK_SHARE
from conformance.judge.baselines.entries import CAP_OVER_WORST, entry_for, in_budgets
from conformance.judge.baselines.regression import BY_SIZE, Regression, Slack, regression
from conformance.judge.limits import SLACK
from conformance.report import compared, ordinary, overview
from conformance.report.findings import beyond_measure, extent, gist, gravity, region_text, standing
from conformance.report.text import amount, listed, shorten
from conformance.results import SEVERITIES, BackendInfo, Environment, Finding, Result, Run

Category = Literal["worse", "unreviewed", "better", "drifted", "appeared", "vanished", "bits"]
CATEGORIES: tuple[Category, ...] = get_args(Category)

# How much an error must grow to count: a baseline's cap, and its allowance on other inputs or another CPU.
CAP = CAP_OVER_WORST
LOOSE_CAP = SLACK
# The same for an error that does not gate, as a factor and in ULP.
DRIFT = 1.1
LEAST_DRIFT = 0.05
# A case that judges less than this share of its former points has lost part of its support.
KEPT_POINTS = 0.75


@dataclass(frozen=True)
class Change:
    category: Category
    result: Result  # the new one, if there is one
    reasons: tuple[str, ...] = ()
    finding: Finding | None = None  # the worst of those that got worse


@dataclass(frozen=True)
class Diff:
    changes: list[Change]
    differences: list[tuple[str, str, str]]  # of the set-up: what, old, new
    compared: int  # cases that both runs have
    loose: bool = False  # some were compared across seeds, CPUs, ranges or revisions
    own_code: tuple[str, ...] = ()  # what `--impl` named in the new run
    environment: Environment | None = None  # of the new run
    runs: tuple[str, str] = ("", "")  # what each run checked, and its file where that is known
    scopes_differ: bool = False

    @property
    def worse(self) -> bool:
        return any(change.category == "worse" for change in self.changes)

    def of(self, category: Category) -> list[Change]:
        return [change for change in self.changes if change.category == category]


def compare(old: Run, new: Run, files: tuple[str, str] = ("", "")) -> Diff:
    before, after = ({result.id: result for result in run.results} for run in (old, new))
    changes, any_loose = [], False
    inaccurate = {(r.backend, r.subject, r.dtype) for r in old.results if any(f.kind in BY_SIZE for f in _faults(r))}
    for key, result in after.items():
        if key not in before:
            changes.append(Change("appeared", result, (_state(result),)))
            continue
        same_inputs = _inputs(old, before[key]) == _inputs(new, result)
        loose = not same_inputs or _machine(old, result.backend) != _machine(new, result.backend)
        loose |= old.revision != new.revision
        was_sound = (result.backend, result.subject, result.dtype) not in inaccurate
        any_loose |= loose and not (result.compared and was_sound)
        change = compare_results(
            before[key], result, same_inputs=same_inputs, loose=loose, thinned=old.quick != new.quick,
            was_sound=was_sound,
        )  # fmt: skip
        # With the same answers, only the rules can have changed.
        same_answers = bool(result.digest) and result.digest == before[key].digest
        if change and change.category == "worse" and old.revision != new.revision and same_answers:
            change = replace(change, category="unreviewed")
        if change:
            changes.append(change)
    for key, result in before.items():
        if key not in after:
            was, impl = f"was {_state(result)}", _info(new, result.backend).impl
            if _judged(result) and _has_function(old, result) and _has_function(new, result) is False:
                changes.append(Change("worse", result, (f"{impl} no longer has a function for it", was)))
            else:
                changes.append(Change("vanished", result, (was,)))
    changes.sort(key=_urgency, reverse=True)
    own_code = tuple(dict.fromkeys(info.impl for info in new.environment.backends.values() if info.impl))
    return Diff(
        changes, _differences(old, new), len(before.keys() & after.keys()), any_loose, own_code, new.environment,
        (_name(old, files[0]), _name(new, files[1])), old.scope != new.scope,
    )  # fmt: skip


def _name(run: Run, file: str) -> str:
    return ", of ".join(filter(None, [file, listed(overview.backends(run), 3, ", ")]))


def _info(run: Run, backend: str) -> BackendInfo:
    return run.environment.backends.get(backend, BackendInfo())


def _has_function(run: Run, result: Result) -> bool | None:
    """Whether the run's module has this op, which it may not have been asked for. None if there is no module."""
    if (functions := _info(run, result.backend).functions) is None:
        return None
    op = load_catalog().ops.get(result.op)
    return any(name in functions for name in (result.op, *(op.aliases if op else ())))


def compare_results(
    old: Result, new: Result, *, same_inputs: bool = True, loose: bool = False, thinned: bool = False,
    was_sound: bool = False,
) -> Change | None:  # fmt: skip
    """How one case changed, or None if it did not.

    `thinned` says that one run was quick, and the other not. `was_sound` says that no error of the op was too large.
    """
    if not (_judged(old) and _judged(new)):
        return _support_change(old, new)
    leniency = Slack(loose, QUICK_SHARE if thinned else 1)
    if new.compared:  # As in the gate, only a kernel that was over its limits gets any slack.
        leniency = Slack(loose and not was_sound, compared=True)
    worse, better = (list(_regressions(*pair, leniency)) for pair in ((old, new), (new, old)))
    if new.compared:  # A fault is not gone just because its inputs were not made.
        tried = tuple(new.compared.inputs)
        better = [each for each in better if all(kind.startswith(tried) for kind in each[0].cells)]
    gains = [f"{_GAINS[how]}; was {_in_full(old, finding)}" for finding, how, _ in better]
    gating = [(finding, f"{what}: {_in_full(new, finding)}") for finding, _, what in worse if not finding.tolerated]
    gating.sort(key=lambda pair: gravity(new, pair[0])[1:], reverse=True)
    losses = [text for _, text in gating] or _unexplained_loss(old, new, loose)
    if losses:
        return Change("worse", new, (*losses, *gains), gating[0][0] if gating else None)
    drift = [f"{what}, tolerated: {_in_full(new, finding)}" for finding, _, what in worse]
    factor = LOOSE_CAP if loose else DRIFT
    if _error_grew(old, new, factor):
        drift.append(_worst_error(old, new) + ("" if _faults(new) else ", within budget"))
    elif _error_grew(new, old, factor):
        gains.append(_worst_error(old, new))
    if not loose and (counts := [sum(f.count for f in _faults(r)) for r in (old, new)])[1] > CAP * counts[0]:
        drift.append(f"failing points {counts[0]:,} -> {counts[1]:,}")
    if loose and _faults(new) and not _faults(old):
        drift.append(f"over budget, but by less than {LOOSE_CAP:g} times: {gist(new, _faults(new)[0])}")
    if drift and not any(not finding.tolerated for finding, _, _ in better):
        return Change("drifted", new, (*drift, *gains))
    if gains:
        return Change("better", new, (*gains, *drift))
    choices = [
        f"{name}: {old.conventions[name]} -> {choice}"
        for name, choice in new.conventions.items()
        if old.conventions.get(name, choice) != choice
    ]
    if choices:
        return Change("drifted", new, tuple(choices))
    if same_inputs and _bits_differ(old, new):
        return Change("bits", new, (_worst_error(old, new),) if old.max_ulp != new.max_ulp else ())
    return None


def _in_full(result: Result, finding: Finding) -> str:
    return gist(result, finding) + ("" if result.compared else f"; {extent(result, finding)}")


def _judged(result: Result) -> bool:
    return result.status not in ("unsupported", "error") and (result.was_judged or not result.findings)


def _faults(result: Result) -> list[Finding]:
    """The findings that are not tolerated, the worst first."""
    faults = [f for f in result.findings if standing(result, f) != "tolerated" and f.kind != "not_judged"]
    return sorted(faults, key=lambda finding: gravity(result, finding)[1:], reverse=True)


def _state(result: Result) -> str:
    if not _judged(result):
        return ("error" if result.status == "error" else "unsupported") + (
            f" ({shorten(result.reason, 160)})" if result.reason else ""
        )
    faults = _faults(result)
    return _in_full(result, faults[0]) if faults else result.status.replace("pass", "conforming")


def _support_change(old: Result, new: Result) -> Change | None:
    if _judged(old) == _judged(new) and (old.status == "error") == (new.status == "error"):
        return None
    reasons = (f"now {_state(new)}", f"was {_state(old)}")
    if _judged(old):
        return Change("worse", new, reasons)
    if not _judged(new):
        return Change("drifted", new, reasons)
    if old.status == "error":
        return Change("appeared", new, reasons)
    faults = _faults(new)
    return Change("worse", new, reasons, faults[0]) if faults else Change("better", new, reasons)


# What each way of getting worse is called when it runs backwards.
_GAINS = {"new": "gone", "spread": "gone in part", "severity": "milder", "error": "smaller", "share": "rarer"}


def _regressions(old: Result, new: Result, leniency: Slack) -> Iterator[tuple[Finding, str, str]]:
    """Each finding of `new` that is worse than `old`, how it is, and that in words."""
    # Results say more than a baseline does, so each cell gets an entry of its own.
    known = {
        entry_for(finding, old, [cell] if finding.cells else [], cell, tailed=cell in finding.tails): finding
        for finding in old.findings
        for cell in finding.cells or [finding.region]
        if finding.kind != "not_judged"
    }
    for finding in new.findings:
        entries = [entry for entry, peer in known.items() if not peer.tolerated or peer.kind == finding.kind]
        worse = None if finding.kind == "not_judged" else regression(finding, entries, leniency, new.findings)
        if worse and not (worse.how == "error" and finding.tolerated):
            yield finding, worse.how, _in_words(worse, finding, [known[entry] for entry in worse.entries], new)


def _in_words(worse: Regression, finding: Finding, peers: list[Finding], result: Result) -> str:
    if worse.how == "spread" and result.compared:
        earlier = {kind for peer in peers for kind in compared.kinds_of_input(peer)}
        return f"now also on {listed([kind for kind in compared.kinds_of_input(finding) if kind not in earlier], 3)}"
    if worse.how == "spread":
        before = "; or ".join(dict.fromkeys(region_text(peer, 80) for peer in peers))
        return f"spread from {shorten(before, 120)} to {region_text(finding, 80) or 'any input'}"
    if worse.how == "severity":
        return f"was only {max((peer.severity for peer in peers), key=SEVERITIES.index, default='minor')}"
    if worse.how == "error":
        cell, budgets = worse.entries[0].region, in_budgets(finding)
        was = peers[0].cells[cell][budgets] if cell in peers[0].cells else peers[0].error or 0.0
        return f"error grew from {amount(was)} to {amount(worse.size)} {'budgets' if budgets else 'ULP'}"
    return worse.words or "new"


def _unexplained_loss(old: Result, new: Result, loose: bool) -> list[str]:
    """Losses that no finding's own figures show."""
    if not loose and (refused := [part for part in new.refused if part not in old.refused]):
        return [f"now refuses {shorten(' or '.join(refused), 160)}"]
    if new.points < KEPT_POINTS * old.points and new.not_judged > old.not_judged:
        return [f"only {new.points:,} points could be judged, of {old.points:,} before"]
    if old.status == "pass" and new.status != "pass" and not new.findings:
        return [f"now {new.status}, was conforming"]
    unmeasured = any(f.error is None and not f.cells for f in [*_faults(old), *_faults(new)])
    if _faults(new) and unmeasured and _grew(old.max_ulp, new.max_ulp, LOOSE_CAP if loose else CAP):
        return [_worst_error(old, new)]
    return []


def _grew(old: float | None, new: float | None, factor: float) -> bool:
    """Up to half an ULP is correct rounding, and as good as none."""
    return old is not None and new is not None and new > max(factor * max(old, 0.5), old + LEAST_DRIFT)


def _error_grew(old: Result, new: Result, factor: float) -> bool:
    """Where a compared output cancels, its error in ULP is a matter of chance. So its error in norm counts."""
    if not (old.compared and new.compared):
        return _grew(old.max_ulp, new.max_ulp, factor)
    before, after = old.compared.error, new.compared.error
    return before is not None and after is not None and after > factor * max(before, old.compared.rounding_error or 0)


def _worst_error(old: Result, new: Result) -> str:
    if old.compared and new.compared:
        before, after = (compared.figures(result).get("kernel", "none") for result in (old, new))
        return "error on the example " + (f"{before} -> {after}" if before != after else f"still {after}")
    before, after = ("none" if r.max_ulp is None else amount(r.max_ulp) for r in (old, new))
    name = "worst finite error" if beyond_measure(old) or beyond_measure(new) else "worst error"
    return f"{name} {before} -> {after} ULP" if before != after else f"{name} still {after} ULP"


def _bits_differ(old: Result, new: Result) -> bool:
    return old.digest != new.digest if old.digest and new.digest else old.max_ulp != new.max_ulp


def _urgency(change: Change) -> tuple[int, tuple[float, ...]]:
    size = gravity(change.result, change.finding)[1:] if change.finding else (math.inf,)
    return -CATEGORIES.index(change.category), size


def _inputs(run: Run, result: Result) -> object:
    """What chose a result's inputs."""
    return ("all", result.exhaustive.range) if result.exhaustive else (run.seed, run.quick, run.scope)


def _machine(run: Run, backend: str) -> tuple[str, ...]:
    info = _info(run, backend)
    return run.environment.cpu, info.device, info.device_name, info.cpu_path


def _differences(old: Run, new: Run) -> list[tuple[str, str, str]]:
    shared = [name for name in new.environment.backends if name in old.environment.backends]
    before, after = (_set_up(run, shared, min(old.revision, new.revision) > 1) for run in (old, new))
    rows = [(key, before.get(key, ""), after.get(key, "")) for key in before | after]
    return [(key, was or "none", now or "none") for key, was, now in rows if was != now]


def _set_up(run: Run, backends: list[str], recorded: bool) -> dict[str, str]:
    """`recorded` says that both runs know their settings and imports."""
    environment = run.environment
    facts: dict[str, str] = {}
    for name in backends:
        info = environment.backends[name]
        facts |= {
            name: info.version,
            f"{name} device": f"{info.device} {info.device_name}".strip(),
            f"{name} CPU path": info.cpu_path,
            f"{name} code under test": info.impl,
            f"{name} TensorFloat-32": "on" if info.tf32 else "",
            **{f"{name} setting {key}": value for key, value in info.settings.items() if recorded},
            **{package: version for package, version in info.imports.items() if recorded},
        }
    return facts | {
        "CPU": environment.cpu,
        "seed": str(run.seed),
        "inputs": "quick" if run.quick else "full",
        "limited to": "; ".join(ordinary.restrictions(run.scope)),
        "profile": run.profile,
        "run": "complete" if run.complete else "interrupted",
        "Python": environment.python,
        "platform": environment.platform,
        "conformance": environment.conformance,
        "revision of the rules": str(run.revision),
        **{f"{name} (oracle)": version for name, version in environment.oracle.items()},
    }
