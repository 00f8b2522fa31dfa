"""Generated Markdown tables: accuracy, and each backend's conventions."""

from collections.abc import Iterable

from conformance.formats import FORMATS
from conformance.report import compared, overview, words
from conformance.report.findings import (
    beyond_measure,
    case_on_target,
    gist,
    is_worst_tolerated,
    op_name,
    standing,
    sweep_rows,
    target_name,
)
from conformance.report.text import amount, counted, markdown, markdown_code, markdown_table
from conformance.results import CHECKS, SEVERITIES, Result, Run

_MARKS = {"minor": "m", "inaccurate": "i", "wrong": "w"}
_INTEGERS = "bool, ints"
_SMALL = "fp8, fp4"
FAULTS_LISTED = 10
_LEGEND = (
    "A cell is the worst error in ULP over the finite, unflushed results, and over an op's parameters. "
    "A fault that has no such size, such as a false NaN or infinity, stands before it. "
    "A correctly rounded result is within 0.5. A large figure without a mark is within a budget that grows "
    "with the condition number. Marks give the worst finding that the profile does not tolerate: "
    "**w** wrong, **i** inaccurate, **m** minor. `ok` has no error to measure, `error` could not be judged, "
    "and `-` is unsupported or does not apply."
)


def accuracy_markdown(run: Run) -> str:
    groups: dict[tuple[str, str, bool], list[Result]] = {}
    for result in run.results:
        if result.status != "unsupported" and not result.compared:
            key = target_name(result, run.environment), result.check, bool(result.exhaustive)
            groups.setdefault(key, []).append(result)
    blocks = ["# Accuracy", _provenance(run), *map(markdown, overview.limits(run))]
    if not compared.is_comparison(run):
        blocks += [*_leading_faults(run), "## How to read the tables", _LEGEND, _meanings()]
    for (target, check, swept), results in sorted(groups.items(), key=lambda group: _group_order(*group[0])):
        blocks.append(f"## {markdown(target)}, {markdown(check)} ({'exhaustive' if swept else 'sampled'})")
        blocks.append(_sweep_table(results) if swept else _sampled_table(results))
    return "\n\n".join([*blocks, *_comparison(compared.results_of(run))]) + "\n"


def _leading_faults(run: Run) -> list[str]:
    causes = overview.causes_of(run, ["new", "unreviewed", "known"])
    lines = [
        f"- {markdown(case_on_target(cause[0][0], run.environment))}: {markdown(gist(*cause[0]))}"
        + (f" (and {len(cause) - 1:,} more like it)" if len(cause) > 1 else "")
        for cause in overview.varied(causes, FAULTS_LISTED)
    ]
    if len(causes) > len(lines):
        lines.append(f"- and {counted(len(causes) - len(lines), 'more fault')}")
    parts = " ".join(overview.outside_ordinary_use(run)).split("`")
    remarks = "".join(markdown_code(part) if at % 2 else markdown(part) for at, part in enumerate(parts))
    return list(filter(None, ["## What matters most", remarks, "\n".join(lines)])) if causes else []


def _meanings() -> str:
    return "\n".join(f"- *{term}*: {words.MEANINGS[term]}." for term in ("ULP", *reversed(SEVERITIES)))


def _comparison(results: list[Result]) -> list[str]:
    if not results:
        return []
    rows = [
        [
            *map(markdown, [r.subject, compared.float_dtype(r), compared.label(r, [])]),
            r.status,
            *compared.figure_cells(r),
        ]
        for r in results
    ]
    notes = [
        *(f"{compared.label(r, results)}, {standing(r, f)}: {gist(r, f)}" for r in results for f in r.findings),
        *(f"{compared.label(r, results)}, error: {r.reason}" for r in results if r.status == "error"),
        *(f"layer: {note}" for note in dict.fromkeys(_layer_notes(results))),
        *compared.layers(results),
        *compared.caveats(results),
        *(f"Not judged: {counted(n, 'value')}: {why}" for why, n in overview.not_judged_reasons(results).items()),
    ]
    blocks = [
        "## Against exact arithmetic" if results[0].diagnosed else "## Against a reference function",
        markdown_table(
            [
                "function" if results[0].diagnosed else "against",
                "dtype",
                "result",
                "status",
                *compared.figure_names(results),
            ],
            rows,
        ),
        "  \n".join(compared.figures_legend(results)),
        "\n".join(f"- {markdown(note)}" for note in notes),
    ]
    return list(filter(None, blocks))


def _layer_notes(results: list[Result]) -> list[str]:
    return ["; ".join(f.layer_note.splitlines()) for r in results for f in r.findings if f.layer_note]


def conventions_markdown(run: Run) -> str:
    targets, rows = overview.conventions(run)
    if not rows:
        return "This run recorded no conventions.\n"
    cells = [[*key, *(choices.get(target, "-") for target in targets)] for key, choices in rows.items()]
    header = [markdown(name) for name in ["op", "check", "where", *targets]]
    return markdown_table(header, [[markdown(cell) for cell in row] for row in cells]) + "\n"


def _group_order(target: str, check: str, swept: bool) -> tuple[str, int, bool]:
    return target, CHECKS.index(check) if check in CHECKS else len(CHECKS), swept


def _provenance(run: Run) -> str:
    environment = run.environment
    settings = f"profile {run.profile}, seed {run.seed}" + (", quick" if run.quick else "")
    facts = {
        "Command": markdown_code(run.command) if run.command else "",
        "Libraries": markdown(", ".join(overview.backends(run))),
        "Machine": markdown(", ".join(filter(None, [environment.cpu, environment.platform]))),
        "Python": markdown(environment.python),
        "Settings": markdown(overview.settings(run) if compared.is_comparison(run) else settings),
        "Incomplete": "" if run.complete else "the run was interrupted",
    }
    return "\n".join(f"- {name}: {value}" for name, value in facts.items() if value)


def _column(dtype: str) -> str:
    """Dtypes that most ops lack share a column."""
    fmt = FORMATS.get(dtype)
    if fmt and not fmt.inexact:
        return _INTEGERS
    return _SMALL if fmt and fmt.bits < 16 else dtype


def _mark(results: Iterable[Result]) -> str:
    found = [f.severity for r in results for f in r.findings if standing(r, f) != "tolerated"]
    return f"**{_MARKS[max(found, key=SEVERITIES.index)]}**" if found else ""


def _cell(results: list[Result]) -> str:
    if not results:
        return "-"
    if any(result.status == "error" for result in results):
        return "error"
    measured = [result for result in results if result.max_ulp is not None]
    figures = [next(filter(None, map(beyond_measure, results)), "")]
    if worst := max(measured, key=lambda result: result.max_ulp or 0.0, default=None):
        figures.append(amount(worst.max_ulp or 0.0) + (" (tolerated)" if is_worst_tolerated(worst) else ""))
    return " ".join(filter(None, [", else ".join(filter(None, figures)), _mark(results)])) or "ok"


def _sampled_table(results: list[Result]) -> str:
    cells: dict[str, dict[str, list[Result]]] = {}
    for result in results:
        cells.setdefault(result.op, {}).setdefault(_column(result.dtype), []).append(result)
    present = dict.fromkeys(_column(result.dtype) for result in results)
    usual = [name for name in FORMATS if name in present]
    names = [*usual, *sorted(name for name in present if name not in usual)]
    rows = [[markdown(op), *(_cell(cells[op].get(name, [])) for name in names)] for op in sorted(cells)]
    return markdown_table(["op", *map(markdown, names)], rows)


def _sweep_table(results: list[Result]) -> str:
    rows = []
    for result in results:
        if result.exhaustive:
            figures = dict(sweep_rows(result, result.exhaustive))
            texts = [figures.get(name, "-") for name in ("inputs", "worst", "rounded")]
            cells = [op_name(result), result.dtype, *texts]
            rows.append([*map(markdown, cells), _mark([result]) or "none"])
    return markdown_table(["op", "dtype", "inputs", "worst error", "rounded", "findings"], sorted(rows))
