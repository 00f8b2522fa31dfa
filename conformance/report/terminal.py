"""Plain text: the failure message and the summary of a run."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from conformance.judge.baselines.gate import NEWER, WITHIN_SLACK
from conformance.report import compared, compared_causes, figure_table, overview, precision_cost, tried, words
from conformance.report.causes import Cause, also
from conformance.report.findings import (
    WORDS,
    Row,
    case_on_target,
    code_name,
    finding_rows,
    gist,
    heading,
    histogram,
    standing,
    sweep_rows,
)
from conformance.report.text import amount, columns, counted, listed, printable, printable_lines, shorten
from conformance.results import Check, Environment, Finding, Result, Run

IN_FULL = 4
ON_ONE_LINE = 8
LISTED = 3
NOTES_LISTED = 12
SWEEPS_IN_FULL = 8
MAX_NOTE_LINES = 12
BAR_WIDTH = 30


def finding_text(result: Result, finding: Finding, environment: Environment, more: Sequence[Row] = ()) -> str:
    """The failure message."""
    title = f"{WORDS[standing(result, finding)]} {heading(result, finding, environment)}"
    return "\n".join([printable(title), *_labelled(finding_rows(result, finding, more))])


def finding_line(result: Result, finding: Finding, environment: Environment | None = None) -> str:
    return printable(f"{case_on_target(result, environment)}: {gist(result, finding)}")


def _cause_text(cause: Cause, environment: Environment) -> str:
    return finding_text(*cause[0], environment, also(cause))


def _cause_line(cause: Cause, environment: Environment) -> str:
    others = f" (and {len(cause) - 1:,} more like it)" if len(cause) > 1 else ""
    return f"  {finding_line(*cause[0], environment)}{others}"


def failure_texts(run: Run) -> list[str]:
    """The paragraphs of an assertion's message."""
    if compared.is_comparison(run):
        return ["\n".join(map(printable, lines)) for lines in _failures_compared(run)]
    failures = [_cause_text(cause, run.environment) for cause in overview.causes_of(run, ["new"])]
    remarks = "\n".join(map(printable, [*overview.outside_ordinary_use(run), *overview.limits(run)]))
    return [remarks, *failures] if failures and remarks else failures


def compared_text(result: Result) -> str:
    """How much a comparison saw of one output or gradient."""
    tolerated = [("tolerated", gist(result, finding)) for finding in result.findings if finding.tolerated]
    return "\n".join(_labelled([*compared.result_rows(result), *tolerated]))


def summary(run: Run, report_path: Path | None) -> str:
    saved = shlex.quote(str(report_path.with_name("results.json"))) if report_path else "RESULTS.json"
    word, sentence = overview.verdict(run)
    if run.ungated:
        sentence += f": record a local baseline with `conformance baseline {saved} --out FILE`"
    if compared.is_comparison(run):
        body = [
            _what_was_compared(run),
            _figures(run),
            *_findings_compared(run),
            *_costs(run),
            _errors(run),
            _notes_compared(run),
        ]
    else:
        found = _findings(run)
        body = [_what_ran(run), _counts(run), *_sweeps(run), *found, _meanings(found)]
        body += [_errors(run), _resolutions(run), _notes(run)]
    remarks = (*run.ungated, *_unmet(run, sentence), *overview.outside_ordinary_use(run), *overview.limits(run))
    remarks += tuple(compared.assumptions(run.results))
    sections = [
        [f"{word}: {sentence}", *(f"  {reason}" for reason in remarks)],
        *body,
        _newer(run, saved),
        _stale(run, saved),
        [*_how_to_file(run, saved), f"Report: {report_path}"] if report_path else [],
    ]
    return "\n\n".join("\n".join(map(printable, lines)) for lines in sections if lines)


def _unmet(run: Run, said: str) -> list[str]:
    return [shorten(sentence, 300) for sentence in run.unmet if shorten(sentence, 200) not in said]


def _resolutions(run: Run) -> list[str]:
    coarsest = overview.resolutions(run).items()
    rows = [[dtype, amount(r.resolution or 0.0), case_on_target(r, run.environment)] for dtype, r in coarsest]
    title = "Resolution: each case that passes would have failed, had all its results been off by this relative error."
    return [title, *(f"  {line}" for line in columns(rows, left=3))] if rows else []


def _newer(run: Run, saved: str) -> list[str]:
    count = sum(f.standing == "unreviewed" and NEWER in f.standing_why for r in run.results for f in r.findings)
    if not count:
        return []
    what = counted(count, "finding is", "findings are")
    how = f"`conformance baseline {saved} --out {shlex.quote(run.baseline)}`"
    return [f"{what} in cases that the baseline's release did not try; review, then record with {how}."]


def _labelled(rows: Sequence[Row]) -> list[str]:
    lines, width = [], max([6, *(len(printable(label)) for label, _ in rows)])
    for label, text in rows:
        first, *rest = printable_lines(text)
        if len(rest) >= MAX_NOTE_LINES:
            # A traceback ends in what matters.
            kept = MAX_NOTE_LINES - 2
            rest = [f"... {len(rest) - kept} lines ...", *rest[-kept:]]
        lines += [f"  {printable(label):<{width}} {first}", *(f"   {'':{width}}{line}" for line in rest)]
    return lines


def _some(lines: Sequence[str], total: int) -> list[str]:
    shown = [f"  {line}" for line in lines[:LISTED]]
    return [*shown, f"  and {total - len(shown):,} more"] if total > len(shown) else shown


def _what_ran(run: Run) -> list[str]:
    if not run.results:
        return []
    ops = counted(len({result.op for result in run.results}), "op")
    dtypes = counted(len({result.dtype for result in run.results}), "dtype")
    checks = ", ".join(dict.fromkeys(result.check for result in run.results))
    points = counted(sum(result.points for result in run.results), "point")
    return [
        _ran_on(run),
        f"{ops}, {dtypes}, {checks}; {points} judged; {overview.settings(run)}",
        *tried.sentences(run),
    ]


def _ran_on(run: Run) -> str:
    return f"Ran {', '.join(overview.backends(run))}" + (f" on {run.environment.cpu}" if run.environment.cpu else "")


def _counts(run: Run) -> list[str]:
    counts = overview.status_counts(run)
    seen = [s for s in overview.STATUSES if s in ("pass", "fail") or any(c[s] for c in counts.values())]
    rows = [
        [code_name(backend, "eager", run.environment), mode, *(f"{count[status]:,}" for status in seen)]
        for (backend, mode), count in counts.items()
    ]
    return [f"  {line}" for line in columns([["backend", "mode", *seen], *rows], left=2)] if rows else []


def _sweeps(run: Run) -> list[list[str]]:
    swept = [(result, result.exhaustive) for result in run.results if result.exhaustive]
    sections = []
    for result, sweep in swept:
        lines = [
            f"SWEEP {case_on_target(result, run.environment)}: {result.status}",
            *_labelled(sweep_rows(result, sweep)),
        ]
        bins = histogram(sweep) if len(swept) <= SWEEPS_IN_FULL else []
        most = max((count for _, count, _ in bins), default=1)
        table = columns([[label, f"{count:,}", share] for label, count, share in bins], left=1)
        for line, (_, count, _) in zip(table, bins, strict=True):
            lines.append(f"    {line}  {'#' * round(BAR_WIDTH * count / most)}".rstrip())
        sections.append(lines)
    return sections


def _findings(run: Run) -> list[list[str]]:
    if new := overview.causes_of(run, ["new"]):
        shown = overview.varied(new, IN_FULL + ON_ONE_LINE)
        sections = [_cause_text(cause, run.environment).split("\n") for cause in shown[:IN_FULL]]
        return [*sections, _in_brief(run, "more failing finding", shown[IN_FULL:], new, shown[:IN_FULL])]
    known = {name: overview.causes_of(run, [name]) for name in ("unreviewed", "known")}
    return [_in_brief(run, f"{name} finding", overview.varied(each, LISTED), each) for name, each in known.items()]


def _in_brief(run: Run, noun: str, shown: list[Cause], every: list[Cause], told: Sequence[Cause] = ()) -> list[str]:
    """One line for each of `shown`, and a count of the findings that are neither there nor `told` before."""
    total = sum(map(len, every)) - sum(map(len, told))
    rest = total - sum(map(len, shown))
    lines = [_cause_line(cause, run.environment) for cause in shown]
    if rest:
        lines.append(f"  and {rest:,} more")
    return [f"{counted(total, noun)}:", *lines] if shown else []


def _meanings(sections: list[list[str]]) -> list[str]:
    """Of those of our terms that these lines use."""
    text = "\n".join(line for lines in sections for line in lines)
    terms = ("known", "unreviewed", "wrong", "inaccurate", "minor", "ULP")
    rows = [[term, words.MEANINGS[term]] for term in terms if re.search(rf"\b{term}\b", text)]
    return ["What the words mean:", *(f"  {line}" for line in columns(rows, left=2))] if rows else []


def _how_to_file(run: Run, saved: str) -> list[str]:
    first = overview.leading(run, ["new"], 1)
    return [f"For a bug report: conformance report {saved} --bug {shlex.quote(cause[0][0].id)}" for cause in first]


def _errors(run: Run) -> list[str]:
    errors = [result for result in run.results if result.status == "error"]
    lines = [f"{case_on_target(r, run.environment)}: {shorten(r.reason, 300)}" for r in errors[:LISTED]]
    return [f"{counted(len(errors), 'case')} ended in an error:", *_some(lines, len(errors))] if errors else []


def _notes(run: Run) -> list[str]:
    lines = []
    if flushing := overview.flushing(run):
        own = {name: info.impl for name, info in run.environment.backends.items() if info.impl}
        names = (
            own.get(name, name) + ("" if mode == "eager" else f":{mode}") + f" {often}"
            for (name, mode), often in flushing.items()
        )
        lines.append(f"Subnormals are flushed to zero by {', '.join(names)}.")
    if tolerated := sum(standing(r, f) == "tolerated" for r in run.results for f in r.findings):
        lines.append(f"The profile tolerates {counted(tolerated, 'finding')}: listed in the report, but not failing.")
    lines += _spared(run)
    reasons = overview.unsupported_reasons(run)
    skipped = [(sum(r.not_judged for r in run.results), "point"), (reasons.total(), "unsupported case")]
    if parts := [counted(count, noun) for count, noun in skipped if count]:
        lines.append(f"Not judged: {' and '.join(parts)}:")
    left_out = overview.not_judged_reasons(run.results).most_common(LISTED)
    lines += [f"  {counted(count, 'point')}: {shorten(reason, 100)}" for reason, count in left_out]
    lines += [f"  {count:,} x {shorten(reason, 100)}" for reason, count in reasons.most_common(LISTED)]
    return lines


def _spared(run: Run) -> list[str]:
    count = sum(f.standing == "known" and WITHIN_SLACK in f.standing_why for r in run.results for f in r.findings)
    if not count:
        return []
    return [f"The baseline is of another seed, CPU or release, and only that lets {counted(count, 'finding')} pass."]


def _what_was_compared(run: Run) -> list[str]:
    names = (f"{compared.reference_name(result)} in {compared.float_dtype(result)}" for result in run.results)
    references = ", ".join(dict.fromkeys(names))
    values = counted(sum(result.points for result in run.results), "value")
    kinds = counted(len(compared.kinds_judged(run.results)), "kind")
    judged = f"{values} judged, on {kinds} of input" if any(r.points for r in run.results) else "no value judged"
    verb = "diagnosed" if run.results[0].diagnosed else "against"
    calls = compared.calls_of_tests(run.results)
    what = f"{counted(calls, 'call')} of assert_matches" if calls else f"{verb} {references}"
    return [_ran_on(run), f"{what}; {judged}; {overview.settings(run)}", *tried.sentences(run)]


def _figures(run: Run) -> list[str]:
    if not any(map(compared.figures, run.results)):
        return []
    rows = [[row.name, row.status, *row.cells] for row in figure_table.rows_of(run.results)]
    lines = columns([["", "status", *compared.figure_names(run.results)], *rows], left=2)
    return [f"  {line}" for line in (*lines, *compared.figures_legend(run.results))]


def _costs(run: Run) -> list[list[str]]:
    return [
        [f"{precision_cost.title(cost)}:", *_labelled(precision_cost.rows(result, cost)), *precision_cost.table(cost)]
        for result, cost in precision_cost.costs(run)
    ]


def _one_line_each(run: Run, title: str, causes: Sequence[Cause]) -> list[str]:
    lines = [f"  {compared_causes.name_of(cause, run.results)}: {gist(*cause[0])}" for cause in causes[:ON_ONE_LINE]]
    if rest := len(causes) - len(lines):
        lines.append(f"  and {rest:,} more")
    return [f"{counted(len(causes), title)}:", *lines] if causes else []


def _failures_compared(run: Run) -> list[list[str]]:
    causes = compared_causes.causes_of(run.results)["new"]
    sections = [
        finding_text(*cause[0], run.environment, compared_causes.also(cause)).split("\n") for cause in causes[:IN_FULL]
    ]
    return [*sections, *filter(None, [_one_line_each(run, "more failing finding", causes[IN_FULL:])])]


def _diagnosed_cause(run: Run, name: str, cause: Cause) -> list[str]:
    (result, finding), more = cause[0], compared_causes.also(cause)
    if name == "new":
        return finding_text(result, finding, run.environment, more).split("\n")
    return [f"{name.capitalize()}, in {compared.quantity(result)}: {gist(result, finding)}", *_labelled(more)]


def _findings_compared(run: Run) -> list[list[str]]:
    causes = compared_causes.causes_of(run.results)
    if run.results[0].diagnosed:
        return [_diagnosed_cause(run, name, cause) for name, found in causes.items() for cause in found]
    others = (_one_line_each(run, f"{name} finding", causes[name]) for name in ("unreviewed", "known", "tolerated"))
    return [*_failures_compared(run), *others]


def _without_gradients(run: Run) -> list[str]:
    """Only PyTorch leaves them out unless it is asked."""
    if any(info.impl.endswith(".onnx") for info in run.environment.backends.values()):
        return []
    with_gradients = {result.test for result in run.results if result.check != Check.FORWARD}
    calls = sorted({result.test for result in run.results if result.backend == "torch"} - with_gradients)
    where = f" in {listed(calls, compared.KINDS_LISTED)}" if with_gradients else ""
    return [f"No gradient was checked{where}; `requires_grad` or `--check grad` asks for them."] if calls else []


def _notes_compared(run: Run) -> list[str]:
    reasons = overview.not_judged_reasons(result for result in run.results if result.status != "unsupported")
    left_out = [f"{counted(count, 'value')}: {shorten(reason, 200)}" for reason, count in reasons.most_common(LISTED)]
    notes = [*compared.layers(run.results), *compared.caveats(run.results)]
    if len(notes) > NOTES_LISTED:
        notes[NOTES_LISTED:] = [f"And {len(notes) - NOTES_LISTED:,} more such notes, which are in the HTML report."]
    notes += [*_without_gradients(run), *_spared(run)]
    if reasons:
        notes += ["Not judged:", *_some(left_out, len(reasons))]
    return notes


def _stale(run: Run, saved: str) -> list[str]:
    if not run.stale:
        return []
    title = counted(len(run.stale), "baseline entry no longer occurs", "baseline entries no longer occur")
    file = shlex.quote(run.baseline)
    return [f"{title}; drop with `conformance baseline {saved} --prune {file}`:", *_some(run.stale, len(run.stale))]
