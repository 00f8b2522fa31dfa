"""Compares two runs, case by case. docs/reports.md gives the rules."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, get_args

from conformance.catalog.tables import load_catalog
from conformance.errors import UsageError
from conformance.inputs.elementwise import QUICK_SHARE
from conformance.judge import shares
from conformance.judge.entries import CAP_OVER_WORST
from conformance.judge.regions import EVERYTHING, Region
from conformance.judge.revisions import result_as_of
from conformance.judge.scores import SLACK
from conformance.judge.together import EXPLAINED_FROM, TOGETHER_SLACK
from conformance.report.findings import gist, gravity, standing
from conformance.report.text import amount, shorten
from conformance.results import SEVERITIES, TOGETHER, BackendInfo, Finding, Result, Run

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
    loose: bool = False  # some were compared across seeds, CPUs or ranges
    own_code: tuple[str, ...] = ()  # what `--impl` named in the new run

    @property
    def worse(self) -> bool:
        return any(change.category == "worse" for change in self.changes)

    def of(self, category: Category) -> list[Change]:
        return [change for change in self.changes if change.category == category]


def compare(old: Run, new: Run) -> Diff:
    before, after = ({result.id: result for result in run.results} for run in (old, new))
    changes, any_loose = [], False
    for key, result in after.items():
        if key not in before:
            changes.append(Change("appeared", result, (_state(result),)))
            continue
        same_inputs = _inputs(old, before[key]) == _inputs(new, result)
        loose = not same_inputs or _machine(old, result.backend) != _machine(new, result.backend)
        any_loose |= loose
        between = partial(compare_results, same_inputs=same_inputs, loose=loose, thinned=old.quick != new.quick)
        change = between(before[key], result)
        if old.revision != new.revision:
            common = min(old.revision, new.revision)
            alike = between(*(result_as_of(common, each) for each in (before[key], result)))
            if not (change and change.category == "worse"):
                change = alike and replace(alike, result=result)
            elif not (alike and alike.category == "worse"):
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
    return Diff(changes, _differences(old, new), len(before.keys() & after.keys()), any_loose, own_code)


def _info(run: Run, backend: str) -> BackendInfo:
    return run.environment.backends.get(backend, BackendInfo())


def _has_function(run: Run, result: Result) -> bool | None:
    """Whether the run's module has this op, which it may not have been asked for. None if there is no module."""
    if (functions := _info(run, result.backend).functions) is None:
        return None
    op = load_catalog().ops.get(result.op)
    return any(name in functions for name in (result.op, *(op.aliases if op else ())))


def compare_results(
    old: Result, new: Result, *, same_inputs: bool = True, loose: bool = False, thinned: bool = False
) -> Change | None:
    """How one case changed, or None if it did not. `thinned` says that one run was quick, and the other not."""
    if not (_judged(old) and _judged(new)):
        return _support_change(old, new)
    worse, better = (list(_regressions(*pair, loose, thinned)) for pair in ((old, new), (new, old)))
    gains = [f"{_GAINS[how]}; was {gist(old, finding)}" for finding, how, _ in better]
    gating = [(finding, f"{what}: {gist(new, finding)}") for finding, _, what in worse if not finding.tolerated]
    gating.sort(key=lambda pair: gravity(new, pair[0])[1:], reverse=True)
    losses = [text for _, text in gating] or _unexplained_loss(old, new, loose)
    if losses:
        return Change("worse", new, (*losses, *gains), gating[0][0] if gating else None)
    drift = [f"{what}, tolerated: {gist(new, finding)}" for finding, _, what in worse]
    factor = LOOSE_CAP if loose else DRIFT
    if _grew(old.max_ulp, new.max_ulp, factor):
        drift.append(_worst_error(old, new) + ("" if _faults(new) else ", within budget"))
    elif _grew(new.max_ulp, old.max_ulp, factor):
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
    return gist(result, faults[0]) if faults else result.status.replace("pass", "conforming")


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


def _regressions(old: Result, new: Result, loose: bool, thinned: bool) -> Iterator[tuple[Finding, str, str]]:
    """Each finding of `new` that `old` does not cover, how it does not, and that in words."""
    # A call that failed outright hid what its values would have shown. Only wrong values are no better than that.
    was_hidden = bool(new.points and not old.points and _faults(old))
    for finding in new.findings:
        if finding.kind == "not_judged" or (was_hidden and (finding.severity != "wrong" or finding.error is None)):
            continue
        peers = [f for f in old.findings if (f.wrt, f.wrt2) == (finding.wrt, finding.wrt2)]
        alike = [peer for peer in peers if (peer.kind, peer.cause) == (finding.kind, finding.cause)]
        graver = [peer for peer in peers if _rank(peer) > _rank(finding) and not peer.tolerated]
        # A milder fault in the place of a graver one is no regression, unless the graver one is still there.
        replaced = [peer for peer in graver if all(other.kind != peer.kind for other in new.findings)]
        lenient = loose and finding.kind == "accuracy"
        verdicts = [
            verdict
            for cell in finding.cells or [None]
            if not any(_covers(peer, finding, cell) for peer in replaced)
            and not (finding.kind in TOGETHER and _excused_together(peers, finding, cell, loose))
            and (
                verdict := _cell_verdict(alike, finding, cell, lenient) or _growth(alike, finding, cell, loose, thinned)
            )
        ]
        if verdicts:
            yield finding, *min(verdicts, key=lambda verdict: list(_GAINS).index(verdict[0]))


def _cell_verdict(alike: list[Finding], finding: Finding, cell: str | None, lenient: bool) -> tuple[str, str] | None:
    covering = [peer for peer in alike if _covers(peer, finding, cell)]
    error, excess = _measure(finding, cell)
    recorded = max((_measure(peer, cell)[0] or 0.0 for peer in covering), default=0.0)
    near_budget = excess <= LOOSE_CAP and finding.severity != "wrong"
    severer = finding.plainly_wrong and all(peer.severity != "wrong" for peer in alike)
    if lenient and not severer and error is not None and (near_budget or error <= LOOSE_CAP * recorded):
        return None
    if not alike:
        return "new", "new"
    if not covering:
        before = " or ".join(dict.fromkeys(peer.region for peer in alike))
        return "spread", f"spread from {shorten(before, 80)} to {shorten(finding.region, 80)}"
    # A finding's severity is that of its worst cell, so the others' cannot be told from it.
    severest = max((peer for peer in alike if _overlap(peer, finding)), key=_rank, default=covering[0])
    if _rank(finding) > _rank(severest):
        return "severity", f"was only {severest.severity}"
    if error is not None and recorded and error > CAP * recorded and not finding.tolerated:
        return "error", f"error grew from {amount(recorded)} to {amount(error)} ULP"
    return None


def _excused_together(peers: list[Finding], finding: Finding, cell: str | None, loose: bool) -> bool:
    """It is near its limit on other inputs, or its points used to fail one by one."""
    tails = [peer.tails[cell] for peer in peers if peer.kind == "accuracy" and cell in peer.tails]
    was_worse = shares.shares_of(tails)[0] >= EXPLAINED_FROM[finding.kind]
    return was_worse or (loose and _measure(finding, cell)[1] <= TOGETHER_SLACK)


def _growth(
    alike: list[Finding], finding: Finding, cell: str | None, loose: bool, thinned: bool
) -> tuple[str, str] | None:
    peers = [peer for peer in alike if cell in peer.tails]
    if not peers or cell not in finding.tails:
        return None
    before = [shares.shares_of([p.tails[cell]]) for p in peers if p.tails_in in ("", finding.tails_in)] or [(0.0,)]
    words = shares.growth(finding.tails[cell], before, lenient=loose, thinning=QUICK_SHARE if thinned else 1)
    return ("share", words) if words else None


def _rank(finding: Finding) -> int:
    return SEVERITIES.index(finding.severity)


def _measure(finding: Finding, cell: str | None) -> tuple[float | None, float]:
    """The worst error in a cell, and that over its budget. The witness stands in where cells are missing."""
    if cell in finding.cells:
        return finding.cells[cell]
    return finding.error, (finding.error or 0.0) / max(finding.budget or 0.0, 0.5)


def _overlap(peer: Finding, finding: Finding) -> bool:
    return any(_covers(peer, finding, cell) for cell in finding.cells or [None])


def _covers(peer: Finding, finding: Finding, cell: str | None) -> bool:
    """Whether `peer` reaches one cell of `finding`, or with no cell, all of its region."""
    if cell is not None and peer.cells:
        return cell in peer.cells
    if peer.region == finding.region:
        return True
    try:
        outer, inner = Region(peer.region), Region(finding.region)
    except UsageError:
        return False
    if cell is not None or outer.anywhere:
        return outer.anywhere or (cell or "") in outer
    return inner.labels <= outer.labels and all(
        any(all(box.get(name, EVERYTHING) <= cells for name, cells in big.items()) for big in outer.boxes)
        for box in inner.boxes
    )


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


def _worst_error(old: Result, new: Result) -> str:
    before, after = ("none" if r.max_ulp is None else amount(r.max_ulp) for r in (old, new))
    return f"worst error {before} -> {after} ULP" if before != after else f"worst error still {after} ULP"


def _bits_differ(old: Result, new: Result) -> bool:
    return old.digest != new.digest if old.digest and new.digest else old.max_ulp != new.max_ulp


def _urgency(change: Change) -> tuple[int, tuple[float, ...]]:
    size = gravity(change.result, change.finding)[1:] if change.finding else (len(SEVERITIES),)
    return -CATEGORIES.index(change.category), size


def _inputs(run: Run, result: Result) -> object:
    """What chose a result's inputs."""
    return ("all", result.exhaustive.range) if result.exhaustive else (run.seed, run.quick)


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
            f"{name} TensorFloat-32": "on" * info.tf32,
            **{f"{name} setting {key}": value for key, value in info.settings.items() if recorded},
            **{package: version for package, version in info.imports.items() if recorded},
        }
    return facts | {
        "CPU": environment.cpu,
        "seed": str(run.seed),
        "inputs": "quick" if run.quick else "full",
        "profile": run.profile,
        "run": "complete" if run.complete else "interrupted",
        "Python": environment.python,
        "platform": environment.platform,
        "conformance": environment.conformance,
        "revision of the rules": str(run.revision),
        **{f"{name} (oracle)": version for name, version in environment.oracle.items()},
    }
