"""The HTML report: one file that needs no network."""

from functools import cache
from pathlib import Path
from urllib.parse import urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from conformance.report import causes, compared, compared_causes, figure_table, overview, precision_cost, tried, words
from conformance.report.findings import case_on_target, code_name, comparison_name, gist, sweep_rows
from conformance.report.payload import card, payload
from conformance.report.text import counted, printable
from conformance.results import Result, Run, params_text

TEMPLATES = Path(__file__).with_name("templates")
WORST = 4
LISTED_ERRORS = 20
LISTED_SWEEPS = 4
# Leaves room for the rest of the page within 10 MB.
MAX_DATA_BYTES = 9_500_000


@cache
def _templates() -> Environment:
    return Environment(
        loader=FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable,
    )


def _printable(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return "\n".join(map(printable, value.split("\n")))
    return value


def _asset(name: str) -> Markup:
    return Markup((TEMPLATES / name).read_text(encoding="utf-8"))


def render_page(template: str, **values: object) -> str:
    return _templates().get_template(template).render(asset=_asset, **values)


def report_html(run: Run) -> str:
    index, details = payload(run, MAX_DATA_BYTES)
    word, sentence = overview.verdict(run)
    counts = overview.status_counts(run)
    also = compared_causes.also if compared.is_comparison(run) else causes.also
    worst = [
        (_link(cause[0][0]), card(*cause[0], run.environment, also(cause)))
        for cause in overview.leading(run, ["new", "unreviewed", "known"], WORST)
    ]
    statuses = [status for status in overview.STATUSES if any(row[status] for row in counts.values())]
    terms = [*(shown["severity"] for _, shown in worst), "ULP", "budget"] if worst else []
    errors = [result for result in run.results if result.status == "error"]
    return render_page(
        "report.html",
        run=run,
        word=word,
        sentence=sentence,
        settings=overview.settings(run),
        counts=counts,
        names={backend: code_name(backend, "eager", run.environment) for backend, _ in counts},
        statuses=statuses,
        # Every other part of a sentence is code.
        remarks=[sentence.split("`") for sentence in overview.outside_ordinary_use(run)],
        tried=tried.sentences(run),
        limits=overview.limits(run),
        meanings=words.MEANINGS,
        terms=dict.fromkeys(terms),
        sweeps=_sweeps(run),
        flushing=overview.flushing(run),
        points=sum(result.points for result in run.results),
        not_judged=sum(result.not_judged for result in run.results),
        ops=sorted({result.subject for result in run.results}),
        worst=worst,
        errors=[(_link(result), result) for result in errors[:LISTED_ERRORS]],
        error_count=len(errors),
        comparison=_comparison(run),
        costs=precision_cost.sections(run),
        # Base64 has nothing to escape.
        index=Markup(index),
        details=[Markup(chunk) for chunk in details],
    )


def _sweeps(run: Run) -> list[tuple[str, str, list[tuple[str, str]]]]:
    """A link, a name and figures for each, if they are few enough for the first screen."""
    swept = [(result, result.exhaustive) for result in run.results if result.exhaustive]
    shown = swept if len(swept) <= LISTED_SWEEPS else []
    return [(_link(r), case_on_target(r, run.environment), sweep_rows(r, sweep)) for r, sweep in shown]


def _comparison(run: Run) -> dict[str, object] | None:
    if not (results := compared.results_of(run)):
        return None
    names = list({comparison_name(result, run.environment) for result in results})
    left_out = overview.not_judged_reasons(results).most_common(LISTED_ERRORS)
    tolerated = compared_causes.causes_of(results)["tolerated"][:LISTED_ERRORS]
    return {
        "name": names[0] if len(names) == 1 else "",
        "columns": compared.figure_names(results),
        "rows": [(_link(row.result), row.name, row.status, row.cells) for row in figure_table.rows_of(results)],
        "legend": compared.figures_legend(results),
        "notes": [
            *compared.layers(results),
            *compared.caveats(results),
            *(f"Not judged: {counted(count, 'value')}: {why}." for why, count in left_out),
            *(f"Tolerated ({compared_causes.name_of(cause, results)}): {gist(*cause[0])}." for cause in tolerated),
        ],
    }


def _link(result: Result) -> str:
    names = {"op": result.subject, **{key: getattr(result, key) for key in ("dtype", "check", "backend", "mode")}}
    names["params"] = params_text(result.params)
    return "#" + urlencode({key: printable(name) for key, name in names.items() if name})
