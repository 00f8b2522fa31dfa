"""The data inside the HTML report: an index of all results, and details to unpack one op at a time."""

import base64
import gzip
import math
import shlex
import sys
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from conformance.formats import FORMATS, Array
from conformance.report import allclose, compared, ordinary, overview, words
from conformance.report.bug import bug_report
from conformance.report.causes import by_cause
from conformance.report.diff import compare_results
from conformance.report.findings import (
    WORDS,
    Row,
    beyond_measure,
    code_name,
    finding_rows,
    gist,
    gravity,
    heading,
    histogram,
    is_worst_tolerated,
    region_text,
    standing,
    sweep_rows,
    target_name,
)
from conformance.report.text import amount, number, printable, printable_lines, shorten
from conformance.results import CHECKS, Compared, Curve, Environment, Finding, Layer, Result, Run, case_id, params_text

# Curves travel as rounded logarithms, which compress well. plots.js reverses this.
ERROR_STEPS = 40  # per decade
INPUT_STEPS = 50
LENGTH_STEPS = 10**9  # fine enough to give each length back
DECADES_BELOW_ONE = 330
LEAST_ERROR = 0.01
CURVE_POINTS = 256
# Ever less to carry: the points of a curve, and whether each finding has its bug report.
_ECONOMIES = ((CURVE_POINTS, True), (CURVE_POINTS // 4, True), (CURVE_POINTS // 4, False))


def pack(data: object) -> str:
    return base64.b64encode(gzip.compress(msgspec.json.encode(data), compresslevel=6, mtime=0)).decode()


def payload(run: Run, max_bytes: int) -> tuple[str, list[str]]:
    """The packed index, and each op's packed details in the order of the index's `ops`."""
    by_op: dict[str, list[Result]] = {}
    # Backends' results for one case are much alike, and compress best side by side.
    for result in sorted(run.results, key=_case_order):
        by_op.setdefault(printable(result.subject), []).append(result)
    by_id = {result.id: result for result in run.results}
    pairs = overview.findings_of(run, WORDS)
    places = {id(finding): place for place, (_, finding) in enumerate(pairs)}
    # Each finding's place in the order of reading, and that of the first finding with its cause.
    ranks = {id(f): (places[id(f)], places[id(cause[0][1])]) for cause in by_cause(pairs) for _, f in cause}
    targets, conventions = overview.conventions(run)
    environment = run.environment
    index = {
        "ops": list(by_op),
        "targets": [
            _texts([backend, mode, code_name(backend, mode, environment), code_name(backend, "eager", environment)])
            for backend, mode in overview.status_counts(run)
        ],
        "dtypes": _texts(sorted({result.dtype for result in run.results}, key=_dtype_order)),
        "results": [[_entry(r, by_id, ranks, environment) for r in results] for results in by_op.values()],
        "conventions": {
            "targets": _texts(targets),
            "rows": [_texts([*key, *(row.get(t, "") for t in targets)]) for key, row in conventions.items()],
        },
        "meanings": words.MEANINGS,
    }
    packed_index = pack(index)
    chunks = [[(result, _details(result, results, environment)) for result in results] for results in by_op.values()]
    for curve_points, with_bugs in _ECONOMIES:
        details = _packed_details(
            chunks, curve_points, environment if with_bugs else None, max_bytes - len(packed_index)
        )
        if details is not None:
            return packed_index, details
    return packed_index, _packed_details(chunks, CURVE_POINTS // 16, None, math.inf) or []


def _packed_details(
    chunks: list[list[tuple[Result, dict[str, object]]]], curve_points: int, bugs_in: Environment | None, room: float
) -> list[str] | None:
    """None as soon as they are known not to fit. With `bugs_in`, they have bug reports."""
    packed = []
    for chunk in chunks:
        packed.append(pack([rest | _plot(result, curve_points) | _bugs(result, bugs_in) for result, rest in chunk]))
        if (room := room - len(packed[-1])) < 0:
            return None
    return packed


def _bugs(result: Result, environment: Environment | None) -> dict[str, object]:
    if not (environment and result.findings):
        return {}
    return {"bugs": [bug_report(result, finding, environment) for finding in _worst_first(result)]}


def _plot(result: Result, curve_points: int) -> dict[str, object]:
    plot = _curve(result.plot, curve_points) if isinstance(result.plot, Curve) else result.plot
    return {"plot": plot} if plot else {}


def _texts(texts: Any) -> list[str]:
    return [printable(text) for text in texts]


_DTYPES = {name: at for at, name in enumerate(sorted(FORMATS, key=lambda name: FORMATS[name].bits < 16))}


def _dtype_order(name: str) -> tuple[bool, int, str]:
    """The usual floats first, since most findings are theirs."""
    return name not in FORMATS or not FORMATS[name].inexact, _DTYPES.get(name, len(_DTYPES)), name


def _case_order(result: Result) -> tuple[object, ...]:
    check = CHECKS.index(result.check) if result.check in CHECKS else len(CHECKS)
    return result.subject, check, result.check, _dtype_order(result.dtype), params_text(result.params)


def _worst_first(result: Result) -> list[Finding]:
    return sorted(result.findings, key=lambda finding: gravity(result, finding), reverse=True)


def _entry(
    result: Result, by_id: dict[str, Result], ranks: dict[int, tuple[int, int]], environment: Environment
) -> list[object]:
    """data.js names these columns."""
    eager = by_id.get(case_id(result.backend, "eager", result.op, result.dtype, result.check, result.params))
    change = compare_results(eager, result) if eager and result.mode != "eager" else None
    names = [result.backend, result.mode, target_name(result, environment), result.dtype, result.check]
    return [
        *_texts([*names, params_text(result.params), result.status, shorten(result.reason, 400)]),
        # A compared output may cancel to nearly nothing, where an error in ULP is a matter of chance.
        result.max_ulp is not None and not result.compared and amount(result.max_ulp),
        not result.compared and beyond_measure(result),
        [[*_finding_entry(result, finding), *ranks[id(finding)]] for finding in _worst_first(result)],
        change and [change.category, _texts(change.reasons)],
        bool(result.exhaustive),
        result.resolution is not None and amount(result.resolution),
        _left_out(result),
        bool(result.compared and result.compared.layers),
        is_worst_tolerated(result),
        result.compared
        and not result.diagnosed
        and printable(f"{compared.label(result, [])}, {compared.float_dtype(result)}"),
    ]


def _finding_entry(result: Result, finding: Finding) -> list[object]:
    # JSON has no infinity, and the greatest float is as far out of any range that a reader types.
    def finite(value: float) -> float:
        return max(-sys.float_info.max, min(value, sys.float_info.max))

    spans = [[finite(end) for end in span] for span in ordinary.spans(finding) if span]
    is_located = finding.least_magnitude is not None or bool(spans)
    texts = _texts([standing(result, finding), finding.severity, finding.kind, gist(result, finding)])
    least = ordinary.least_magnitude(finding)
    # The severity is that of the worst input. Away from it, only that of the mildest is sure.
    worst = [finite(x) for x in map(number, finding.inputs) if isinstance(x, float) and not math.isnan(x)]
    milder = finding.mildest and finding.mildest.severity != finding.severity and [finding.mildest.severity, worst]
    return [*texts, least if least < math.inf else None, spans, is_located, milder]


def _left_out(result: Result) -> list[tuple[str, int]]:
    """Points by reason, which add up to all that were not judged."""
    reasons = [(printable(shorten(why, 400)), count) for why, count in result.not_judged_why.items()]
    rest = result.not_judged - sum(result.not_judged_why.values())
    return [*reasons, ("no reason was recorded", rest)] if rest > 0 else reasons


def card(result: Result, finding: Finding, environment: Environment, more: Sequence[Row] = ()) -> dict[str, Any]:
    """A finding as the report shows it."""
    rows, info = finding_rows(result, finding, more), environment.backends.get(result.backend)
    reproducer = (finding.mildest and finding.mildest.reproducer) or finding.reproducer
    return {
        "standing": standing(result, finding),
        "severity": finding.severity,
        "word": WORDS[standing(result, finding)],
        "title": printable(heading(result, finding, environment)),
        "rows": [(printable(label), "\n".join(printable_lines(text))) for label, text in rows],
        "region": "" if result.compared else printable(region_text(finding)),
        **({"kinds": _texts(compared.kinds_of_input(finding))} if result.compared else {}),
        "reproducer": "\n".join(printable_lines(reproducer)),
        "needs": printable(info.impl) if info and info.impl else "the library alone",
    }


def _details(result: Result, of_its_op: Sequence[Result], environment: Environment) -> dict[str, object]:
    sweep = result.exhaustive
    details: dict[str, object] = {
        "points": result.points,
        "id": result.findings and printable(shlex.quote(result.id)),
        "allclose": allclose.tolerances(result),
        "conventions": [_texts(pair) for pair in result.conventions.items()],
        "cards": [card(result, finding, environment) for finding in _worst_first(result)],
        "sweep": sweep and {"rows": [*map(_texts, sweep_rows(result, sweep))], "bins": histogram(sweep)},
        "compared": result.compared and _compared(result, result.compared, of_its_op),
    }
    return {key: value for key, value in details.items() if value}


def _layer_rows(layers: Sequence[Layer]) -> list[tuple[str, float, float]]:
    return [(printable(layer.module), layer.own, layer.inherited) for layer in layers]


def _compared(result: Result, found: Compared, of_its_op: Sequence[Result]) -> dict[str, object]:
    details: dict[str, object] = {
        "quantity": printable(compared.quantity(result)),
        "rows": [*map(_texts, compared.result_rows(result))],
        "kinds": _texts(compared.kinds_judged([result])),
    }
    if losses := result.diagnosed and result.diagnosed.losses:
        details["losses"] = {
            "inputs": printable(losses.inputs),
            "lines": [(printable(x.file), x.line, printable(x.code.expandtabs(4)), x.bits_lost) for x in losses.lines],
            "layers": _layer_rows(losses.layers),
            "blamed": [(printable(x.file), x.line) for finding in result.findings for x in finding.blame],
        }
    if found.layers:
        blamed = (f.layer for other in of_its_op if other.dtype == result.dtype for f in other.findings)
        details["layers"] = {"rows": _layer_rows(found.layers), "guilty": _texts(sorted(set(filter(None, blamed))))}
    if (error_map := found.map) and error_map.rows and all(error_map.rows):
        details["map"] = {
            "inputs": printable(error_map.inputs),
            "shape": error_map.shape,
            "rows": error_map.rows,
            "levels": compared.levels(error_map),
        }
    return details


def _curve(curve: Curve, limit: int) -> dict[str, object] | None:
    columns = (curve.x, curve.error, curve.budget)
    count = min(map(len, columns))
    points = np.array([column[:count] for column in columns], float).T
    points = points[np.isfinite(points[:, 0]) & ~np.isnan(points).any(axis=1)]
    if not len(points) or not limit:
        return None
    x, error, budget = _thinned(points[np.argsort(points[:, 0], kind="stable")], limit).T
    steps = LENGTH_STEPS if curve.axis == "length" else INPUT_STEPS
    magnitude = np.log10(np.fmax(np.abs(x), 5e-324)) + DECADES_BELOW_ONE
    places = (np.sign(x) * np.rint(magnitude * steps)).astype(np.int64)
    levels, limits = np.rint(np.log10(np.clip([error, budget], LEAST_ERROR, 1e300)) * ERROR_STEPS).astype(int)
    # Rounding must not carry a point across its budget.
    levels = np.where(error > budget, np.maximum(levels, limits + 1), np.minimum(levels, limits))
    return {
        "kind": "curve",
        "axis": printable(curve.axis),
        "scale": [steps, DECADES_BELOW_ONE, ERROR_STEPS],
        "x": np.diff(places, prepend=0).tolist(),
        "error": levels.tolist(),
        "budget": limits.tolist(),
    }


def _thinned(points: Array, limit: int) -> Array:
    """Of each run of neighbours, the one that is furthest over its budget."""
    width = -(-len(points) // limit)
    if width == 1:
        return points
    with np.errstate(all="ignore"):
        excess = np.nan_to_num(points[:, 1] / np.fmax(points[:, 2], LEAST_ERROR))
    runs = np.append(excess, np.full(-len(points) % width, -np.inf)).reshape(-1, width)
    return np.asarray(points[runs.argmax(axis=1) + width * np.arange(len(runs))])
