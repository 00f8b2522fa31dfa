"""What there is to say about a whole run, for every output format. Nothing here is escaped."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from typing import get_args

from conformance.formats import GROUPS
from conformance.judge.tally import NO_REFERENCE
from conformance.report import compared, compared_causes, ordinary
from conformance.report.causes import Cause, by_cause
from conformance.report.findings import gravity, op_name, standing, target_name
from conformance.report.text import counted, shorten
from conformance.results import BackendInfo, Check, Finding, Result, Run, Status

STATUSES: tuple[Status, ...] = get_args(Status)
_WORD = re.compile(r"(\w+)")


def verdict(run: Run) -> tuple[str, str]:
    """A word or two, and the sentence that follows them."""
    counts = Counter(result.status for result in run.results)
    judged = len(run.results) - counts["unsupported"] - counts["error"]
    phrases = [
        (counts["error"], "could not be judged", "could not be judged"),
        (counts["fail"], "fails", "fail"),
        (counts["unreviewed"], "has unreviewed findings", "have unreviewed findings"),
        (counts["known"], "has only known findings", "have only known findings"),
        (counts["pass"], "conforms", "conform"),
    ]
    tally = ", ".join(counted(*phrase) for phrase in phrases if phrase[0])
    sentence = f"of {counted(judged + counts['error'], 'case')}, {tally}" if tally else "no case was judged"
    if run.ungated:
        sentence += "; the run did not gate"
    if little := _how_little(run):
        sentence += f"; {little}"
    if not run.complete:
        return "INCOMPLETE", f"the run was interrupted; so far, {sentence}"
    if counts["error"]:
        return "ERROR", sentence
    if run.unmet and any(result.was_judged for result in run.results):
        return "ERROR", f"{shorten(run.unmet[0], 200)}; {sentence}"
    if run.exit_status == 2:
        cause = f" ({counted(counts['unsupported'], 'case')} unsupported)" if counts["unsupported"] else ""
        return "NOTHING COMPARED", f"no point was judged{cause}, so this is not a pass"
    if counts["fail"]:
        return "FAIL", sentence
    return "NOT GATED" if run.ungated else "PASS", sentence


def limits(run: Run) -> list[str]:
    """Sentences on what the run did not try."""
    restrictions = ordinary.restrictions(run.scope)
    return [f"Limited to: {'; '.join(restrictions)}.", *run.notes] if restrictions else list(run.notes)


def outside_ordinary_use(run: Run) -> list[str]:
    """Sentences for a run that fails, but not at any ordinary input. Empty for any other."""
    scope, failures = run.scope, [ordinary.needs(*pair) for pair in findings_of(run, ["new"])]
    # A range of the user's says what is ordinary for them, and may hold no input that is for us.
    has_a_range = scope.range or scope.argument_ranges or any(r.exhaustive and r.exhaustive.range for r in run.results)
    if run.exit_status != 1 or has_a_range or not failures or not all(failures):
        return []
    needed = list(dict.fromkeys(need for needs in failures for need in needs))
    accepted = any(not ordinary.needs(*pair) for pair in findings_of(run, ["known", "unreviewed"]))
    sentences = [
        "Nothing fails at ordinary inputs" + (", but for known or unreviewed findings." if accepted else "."),
        f"Every failure needs {', or '.join(need.words for need in needed)}.",
    ]
    if any(result.exhaustive for result in run.results):
        return sentences
    if options := ordinary.options_for(needed):
        sentences.append(f"If the code is not meant for those, leave them out with `{_spelt(options, run)}`.")
    if left := [need.words for need in needed if not need.option]:
        sentences.append(f"No option leaves out {' or '.join(left)}; a baseline can accept those findings.")
    return sentences


def _spelt(options: list[str], run: Run) -> str:
    prefix = "--conformance-" if run.command.startswith("pytest") else "--"
    return " ".join(prefix + option.removeprefix("--") for option in options)


def _how_little(run: Run) -> str:
    """Empty unless most points were left out, of the whole run or of some case of the user's own code."""
    own = {name for name, info in run.environment.backends.items() if info.impl}
    judged = [result for result in run.results if result.was_judged]
    thin = [result for result in judged if result.backend in own and _turned_away(result) > result.points]
    for results in (judged, thin):
        points, left_out = sum(r.points for r in results), sum(r.not_judged for r in results)
        if left_out > points:
            where = "" if len(results) == len(judged) else f"in {counted(len(results), 'case')}, "
            why = "".join(f" ({shorten(reason, 100)})" for reason, _ in not_judged_reasons(results).most_common(1))
            return f"{where}only {points:,} of {points + left_out:,} values were judged{why}"
    return ""


def _turned_away(result: Result) -> int:
    return sum(count for reason, count in result.not_judged_why.items() if reason != NO_REFERENCE)


def not_judged_reasons(results: Iterable[Result]) -> Counter[str]:
    """Points by why they were left out."""
    reasons: Counter[str] = Counter()
    for result in results:
        reasons.update(result.not_judged_why)
    return reasons


def resolutions(run: Run) -> dict[str, Result]:
    """For each dtype, the passing case that was least able to see an error."""
    passes = [result for result in run.results if result.status == "pass" and result.resolution and not result.compared]
    ordered = sorted(passes, key=lambda result: result.resolution or 0.0)
    coarsest = {result.result_dtype or result.dtype: result for result in ordered}
    return {dtype: coarsest[dtype] for dtype in (*GROUPS["real"], *GROUPS["complex"]) if dtype in coarsest}


def backend_text(name: str, info: BackendInfo) -> str:
    """`torch 2.13.0 (cpu, AVX2)`"""
    tf32 = "TensorFloat-32" if info.tf32 else ""
    details = ", ".join(filter(None, [info.device, info.device_name, info.cpu_path, tf32]))
    words = [info.impl and f"{info.impl} with", name, info.version, details and f"({details})"]
    return " ".join(filter(None, words))


def backends(run: Run) -> list[str]:
    """Each backend that has results, with its version where the run recorded one."""
    known = run.environment.backends
    names = dict.fromkeys(result.backend for result in run.results)
    return [backend_text(name, known[name]) if name in known else name for name in names]


def settings(run: Run) -> str:
    baseline = {"": "no baseline", "shipped": "the library's known faults"}.get(
        run.baseline, f"baseline {run.baseline}"
    )
    if compared.is_comparison(run) and compared.calls_of_tests(run.results):  # Each call has its own seed.
        return baseline
    if compared.is_comparison(run):  # It has no profile, and only a replay has fewer inputs.
        return f"{baseline}, seed {run.seed}" + (", only the replayed inputs" if run.quick else "")
    # A search and a sweep have inputs of their own, not fewer.
    quick = run.quick and not run.command.startswith(("conformance search", "conformance sweep"))
    return f"profile {run.profile}, {baseline}, seed {run.seed}" + (", quick (fewer inputs)" if quick else "")


def status_counts(run: Run) -> dict[tuple[str, str], Counter[str]]:
    """By backend and mode."""
    counts: dict[tuple[str, str], Counter[str]] = {}
    for result in run.results:
        counts.setdefault((result.backend, result.mode), Counter())[result.status] += 1
    return counts


def flushing(run: Run) -> dict[tuple[str, str], str]:
    """How often each backend and mode flushes subnormals: one function may, where the rest do not."""
    judged = Counter((r.backend, r.mode) for r in run.results if r.points)
    flushed = Counter((r.backend, r.mode) for r in run.results if any(f.kind == "flush" for f in r.findings))
    return {
        target: f"in {count:,} of {counted(max(count, judged[target]), 'case')}"
        for target, count in flushed.most_common()
    }


def findings_of(run: Run, standings: Collection[str]) -> list[tuple[Result, Finding]]:
    """Those that matter most first."""
    pairs = [(r, f) for r in run.results for f in r.findings if standing(r, f) in standings]
    return sorted(pairs, key=lambda pair: gravity(*pair), reverse=True)


def causes_of(run: Run, standings: Collection[str]) -> list[Cause]:
    return by_cause(findings_of(run, standings))


def leading(run: Run, standings: list[str], limit: int) -> list[Cause]:
    """The few faults to show first. `standings` has the gravest first."""
    if not compared.is_comparison(run):
        return varied(causes_of(run, standings), limit)
    causes = compared_causes.causes_of(run.results)
    return [cause for name in standings for cause in causes[name]][:limit]


def varied(causes: list[Cause], limit: int) -> list[Cause]:
    """The first few of sorted causes. Among those that matter alike, ops, kinds and backends not yet shown lead."""
    left = list(enumerate(causes))
    chosen: list[Cause] = []
    ranks = [gravity(*cause[0]) for cause in causes]
    ops: Counter[str] = Counter()
    kinds: Counter[str] = Counter()
    libraries: Counter[str] = Counter()

    def order(entry: tuple[int, Cause]) -> tuple[int, ...]:
        (result, finding), (rank, nearness, severity, *_) = entry[1][0], ranks[entry[0]]
        return -rank, -nearness, ops[result.op], -severity, kinds[finding.kind], libraries[result.backend], entry[0]

    while left and len(chosen) < limit:
        _, cause = left.pop(min(range(len(left)), key=lambda at: order(left[at])))
        chosen.append(cause)
        result, finding = cause[0]
        ops[result.op] += 1
        kinds[finding.kind] += 1
        libraries[result.backend] += 1
    return chosen


def unsupported_reasons(run: Run) -> Counter[str]:
    """Reasons that differ only in the op's and dtype's names add up, with blanks for those."""
    groups: dict[str, list[str]] = {}
    for result in run.results:
        if result.status == "unsupported":
            names = {result.op: "<op>", result.dtype: "<dtype>", result.params.get("dtype"): "<dtype>"}
            general = "".join(names.get(word, word) for word in _WORD.split(result.reason))
            groups.setdefault(general, []).append(result.reason or "no reason given")
    return Counter(reason if len(set(same)) == 1 else general for general, same in groups.items() for reason in same)


def conventions(run: Run) -> tuple[list[str], dict[tuple[str, str, str], dict[str, str]]]:
    """The targets, and their choices by op, check and place. Derivatives are float32's where it ran."""
    in_float32 = {(r.op, r.check) for r in run.results if r.dtype == "float32" and r.conventions}
    found: dict[tuple[str, str, str], dict[str, dict[str, list[str]]]] = {}
    for result in run.results:
        if result.check != Check.FORWARD and result.dtype != "float32" and (result.op, result.check) in in_float32:
            continue
        for place, choice in result.conventions.items():
            row = found.setdefault((op_name(result), result.check, place), {})
            row.setdefault(target_name(result, run.environment), {}).setdefault(choice, []).append(result.dtype)
    rows = {key: {target: _choices(made) for target, made in found[key].items()} for key in sorted(found)}
    recorded = {target for row in rows.values() for target in row}
    targets = dict.fromkeys(target_name(result, run.environment) for result in run.results)
    return [name for name in targets if name in recorded], rows


def _choices(dtypes_by_choice: dict[str, list[str]]) -> str:
    """The usual choice, then the exceptions with their dtypes."""
    usual, *others = sorted(dtypes_by_choice, key=lambda choice: -len(dtypes_by_choice[choice]))
    return "; ".join([usual, *(f"{choice} in {', '.join(dtypes_by_choice[choice])}" for choice in others)])
