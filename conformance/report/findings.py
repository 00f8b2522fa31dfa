"""What there is to say about one finding or one sweep, for every output format.

Nothing here is escaped: each format does that in its own way.
"""

import math

from conformance.formats import FORMATS
from conformance.report import compared, diagnosed
from conformance.report.text import amount, counted, decimal, percent, scalar, shorten
from conformance.results import (
    ERROR_CAP,
    SEVERITIES,
    TOGETHER,
    Environment,
    Exhaustive,
    Finding,
    Result,
    Scalar,
    params_text,
)

Row = tuple[str, str]

# The results and the HTML report have all of a longer one.
MAX_REGION = 140
STANDINGS = ("tolerated", "known", "unreviewed", "new")
WORDS = {"new": "FAIL", "known": "KNOWN", "unreviewed": "UNREVIEWED", "tolerated": "TOLERATED"}
_KINDS = {
    "nonfinite": "false or missing NaN or infinity",
    "special": "special value",
    "signed_zero": "sign of zero",
    "branch_cut": "side of a branch cut",
    "flush": "subnormal flushed to zero",
    "small_part": "smaller part lost",
    "property": "property broken",
    "dtype": "result's dtype",
    "shape": "result's shape",
    "mutation": "input changed in place",
    "nondeterminism": "answer varies between calls",
    "no_gradient": "gradient left out",
    "bias": "many results lean one way",
    "spread": "many results stray too far",
    "not_judged": "not judged",
}
# The size of the error says nothing about these.
_UNSIZED = frozenset(
    "signed_zero dtype shape mutation nondeterminism exception crash hang no_gradient not_judged".split()  # noqa: SIM905
)


def standing(result: Result, finding: Finding) -> str:
    """Also for a file that has only `tolerated` and the result's status to go by."""
    if finding.tolerated:
        return "tolerated"
    if finding.standing == "new" and result.status in ("known", "unreviewed"):
        return result.status
    return finding.standing


def excess(finding: Finding) -> float:
    """The error as a multiple of its budget; infinite where no value came back."""
    if finding.error is None:
        return math.inf if finding.kind in _UNSIZED else 0.0
    return finding.error / max(finding.budget or 0.0, 0.5)


def gravity(result: Result, finding: Finding) -> tuple[int, int, float, int]:
    """Sorts findings from the mildest to the worst."""
    rank = STANDINGS.index(standing(result, finding))
    return rank, SEVERITIES.index(finding.severity), excess(finding), finding.count


def target_name(result: Result) -> str:
    """As `--backend` takes it."""
    return result.backend if result.mode == "eager" else f"{result.backend}:{result.mode}"


def _params(result: Result) -> str:
    return f" [{params_text(result.params)}]" if result.params else ""


def op_name(result: Result) -> str:
    return result.op + _params(result)


def case_name(result: Result) -> str:
    """`tanh grad float32`"""
    return f"{result.op} {result.check} {result.dtype}{_params(result)}"


def case_on_target(result: Result) -> str:
    return f"{case_name(result)} on {target_name(result)}"


def fault_name(finding: Finding) -> str:
    if finding.diagnosis and finding.tolerated and finding.diagnosis.cause != "problem":
        return "bits are lost"
    if finding.diagnosis:
        return diagnosed.cause(finding.diagnosis) + " (NaN or infinity)" * (finding.kind == "nonfinite")
    if finding.kind == "accuracy":
        return finding.severity
    return f"{finding.severity} ({_KINDS.get(finding.kind, finding.kind)})"


def heading(result: Result, finding: Finding, environment: Environment) -> str:
    """The first line of a failure message, less its first word."""
    library, where = result.backend, result.mode
    if info := environment.backends.get(result.backend):
        library = " ".join(filter(None, [info.impl and f"{info.impl} with", library, info.version]))
        where = f"{info.device}, {where}"
    return f"{case_name(result)} on {library} ({where}): {fault_name(finding)}"


def argument_names(result: Result, count: int) -> list[str]:
    usual = ["x", "y", "z"] if count <= 3 else []
    known = result.arguments or usual
    return [known[at] if at < len(known) else f"arg{at}" for at in range(count)]


def _variables(result: Result, finding: Finding) -> str:
    chosen = [at for at in (finding.wrt, finding.wrt2) if at is not None]
    known = result.arguments or argument_names(result, len(finding.inputs))
    return ", then ".join(known[at] if 0 <= at < len(known) else f"argument {at}" for at in chosen)


def _output_dtype(result: Result) -> str:
    return result.result_dtype or result.dtype


def _unit(result: Result) -> str:
    fmt = FORMATS.get(_output_dtype(result))
    return "" if fmt and not fmt.inexact else " ULP"


def _size(result: Result, finding: Finding) -> str:
    if finding.error is None or finding.kind in _UNSIZED:
        return ""
    if finding.error >= ERROR_CAP:
        return "unbounded"
    return amount(finding.error) + _unit(result)


def _budget(finding: Finding) -> str:
    if finding.budget is None or finding.kind in _UNSIZED:
        return ""
    limit = "under 1" if 1 - 1e-12 < finding.budget < 1 else amount(finding.budget)
    why = finding.why.removeprefix(f"{limit} ULP: ")
    return f"budget {limit}" + (f" ({why})" if why and why != f"{limit} ULP" else "")


def _span(result: Result, finding: Finding) -> str:
    """Empty where it would only repeat the witness."""
    span, phrases = finding.span or [], []
    for name, ends in zip(argument_names(result, len(span)), span, strict=True):
        values = list(dict.fromkeys(decimal(end, result.dtype) for end in ends))
        phrases.append(f"{name} = {values[0]}" if len(values) == 1 else f"{name} in [{', '.join(values)}]")
    return ", ".join(phrases) if any(len(set(map(str, ends))) > 1 for ends in span) else ""


def _extent(result: Result, finding: Finding) -> str:
    where = _span(result, finding) or shorten(finding.region, MAX_REGION)
    where = "" if where == "any" else f", for {where}"
    if finding.kind == "not_judged":
        return where.removeprefix(", for ")
    if finding.kind in TOGETHER:
        return f"{counted(finding.count, 'result')} fail together, though each passes alone{where}"
    verb = "fails" if finding.count == 1 else "fail"
    if finding.error is None and finding.kind in _UNSIZED - {"signed_zero"}:
        return f"{counted(finding.count, 'call')} {verb}{where}"
    total = f" of {result.points:,}" if result.points >= finding.count else ""
    noun = "values" if finding.array else "inputs"
    return f"{finding.count:,}{total} {noun} {verb}{where}"


def _array(finding: Finding) -> str:
    if not (array := finding.array):
        return ""
    shapes = " and ".join(map(str, array.shapes))
    params = f", {params_text(array.params)}" if array.params else ""
    element = f"; element {array.index} of the output" if array.index else ""
    return f"{array.generator}, shape {shapes}, seed {array.seed}{params}{element}"


def _needs(finding: Finding) -> str:
    needs = [("layout", finding.layout), ("length", finding.length)]
    return ", ".join(f"{name} {value}" for name, value in needs if value is not None)


def _cotangent(result: Result, finding: Finding) -> str:
    if finding.cotangent is None or decimal(finding.cotangent, result.dtype) in ("1.0", "1.0+0.0j"):
        return ""
    name = "tangent" if result.check.startswith("jvp") else "cotangent"
    return f"{name} {scalar(finding.cotangent, result.dtype)}"


def finding_rows(result: Result, finding: Finding) -> list[Row]:
    """The labelled lines under the heading."""
    rows = [
        *(compared.finding_rows if result.compared else _witness_rows)(result, finding),
        ("gate", finding.standing_why),
        ("reason", finding.reason),
        ("url", finding.url),
        ("rerun", finding.rerun),
    ]
    return [(label, text) for label, text in rows if text]


def _witness_rows(result: Result, finding: Finding) -> list[Row]:
    names = argument_names(result, len(finding.inputs))
    outputs = [("got", finding.got), ("want", finding.want)]
    size, budget, extent = _size(result, finding), _budget(finding), _extent(result, finding)
    cotangent = _cotangent(result, finding)
    # An op of one argument leaves no doubt what a derivative is taken in.
    variables = "" if len(finding.inputs) == 1 and not cotangent else _variables(result, finding)
    return [
        *((name, scalar(value, result.dtype)) for name, value in zip(names, finding.inputs, strict=True)),
        ("input", _array(finding)),
        ("wrt", "; ".join(filter(None, [variables, cotangent]))),
        ("needs", _needs(finding)),
        *((name, scalar(value, _output_dtype(result))) for name, value in outputs if value is not None),
        ("note", finding.message),
        ("error", "; ".join(filter(None, [size, budget, extent]))) if size else ("where", extent),
    ]


def _point(result: Result, inputs: list[Scalar]) -> str:
    pairs = zip(argument_names(result, len(inputs)), inputs, strict=True)
    return ", ".join(f"{name} = {decimal(value, result.dtype)}" for name, value in pairs)


def gist(result: Result, finding: Finding) -> str:
    """`inaccurate at x = 10.0: got 0.0, want 8.244614e-09 (9.3e6 ULP)`"""
    noted = " ".join(filter(None, [shorten(finding.reason, 100), finding.url]))
    return _gist(result, finding) + f" [{noted}]" * bool(noted)


def _gist(result: Result, finding: Finding) -> str:
    text = fault_name(finding)
    if result.compared:
        return text + compared.gist(finding)
    if variables := _variables(result, finding):
        text += f" wrt {variables}" * (len(finding.inputs) != 1)
    if finding.kind in TOGETHER:
        return f"{text} for {shorten(finding.region, 80)}: {shorten(finding.message, 160)}"
    if finding.inputs:
        text += f" at {_point(result, finding.inputs)}"
    elif finding.array:
        text += f" on {finding.array.generator} {' and '.join(map(str, finding.array.shapes))}"
    elif finding.region != "any":
        text += f" for {shorten(finding.region, 80)}"
    if finding.got is not None and finding.want is not None:
        got, want = (decimal(value, _output_dtype(result)) for value in (finding.got, finding.want))
        if finding.kind == "property" and finding.message:
            return f"{text}: got {got}; {shorten(finding.message, 100)}"
        size = _size(result, finding)
        return f"{text}: got {got}, want {want}" + f" ({size})" * size.endswith("ULP")
    return text + (f": {shorten(finding.message, 100)}" if finding.message else "")


def place(result: Result, inputs: list[Scalar]) -> str:
    """`x = 10.0 (0x1.4p+3)`"""
    pairs = zip(argument_names(result, len(inputs)), inputs, strict=True)
    return ", ".join(f"{name} = {scalar(value, result.dtype)}" for name, value in pairs)


def worst_error(result: Result) -> str:
    error = result.max_ulp or 0.0
    return (f"{error:.4f}" if error < 1e3 else amount(error)) + _unit(result)


def sweep_rows(result: Result, sweep: Exhaustive) -> list[Row]:
    """A sweep's figures, less its histogram."""
    ends = [decimal(end, result.dtype) for end in sweep.range or ()]
    rows = [("inputs", f"all {sweep.inputs:,}" + (f" in [{', '.join(ends)}]" if ends else ""))]
    if result.max_ulp is not None:
        where = place(result, sweep.worst_inputs)
        rows.append(("worst", worst_error(result) + (f" at {where}" if where else "")))
    share = percent(sweep.correctly_rounded, result.points)
    return [*rows, ("rounded", f"{share} correctly ({sweep.correctly_rounded:,} of {result.points:,} judged)")]


def histogram(sweep: Exhaustive) -> list[tuple[str, int, str]]:
    """Label, points and share of each bin that is not empty."""
    total, bins, below = sum(count for _, count in sweep.histogram), [], 0.0
    for bound, count in sweep.histogram:
        if count:
            label = f"> {amount(below)}" if bound >= ERROR_CAP else f"<= {amount(bound)}"
            bins.append((f"{label} ULP", count, percent(count, total)))
        below = bound
    return bins
