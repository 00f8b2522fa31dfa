"""What there is to say about one finding or one sweep, for every output format.

Nothing here is escaped: each format does that in its own way.
"""

import math
from collections.abc import Sequence
from pathlib import PurePath

from msgspec import structs

from conformance.formats import FORMATS
from conformance.report import compared, diagnosed, ordinary, sizes, words
from conformance.report.sizes import UNSIZED, output_dtype
from conformance.report.text import amount, counted, decimal, percent, scalar, shorten
from conformance.results import (
    ERROR_CAP,
    SEVERITIES,
    TOGETHER,
    Check,
    Environment,
    Exhaustive,
    Finding,
    Result,
    Scalar,
    params_text,
)

Row = tuple[str, str]

# The results and the HTML report have all of a longer one.
MAX_REGION = 100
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
    "memory": "access outside its arrays",
    "nondeterminism": "answer varies between calls",
    "no_gradient": "gradient left out",
    "bias": "many results lean one way",
    "spread": "many results stray too far",
    "not_judged": "not judged",
}
# A worst error in ULP leaves these out. Each has a word to stand in its place.
FAILED_CALLS = {
    **{kind: kind for kind in ("crash", "hang", "dtype", "shape")},
    "exception": "raises",
    "no_gradient": "no gradient",
}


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
        return math.inf if finding.kind in UNSIZED else 0.0
    return finding.error / max(finding.budget or 0.0, 0.5)


def gravity(result: Result, finding: Finding) -> tuple[int, int, int, float, int]:
    """Sorts findings by how much they matter: their standing, how ordinary their inputs are, and then their size."""
    rank = STANDINGS.index(standing(result, finding))
    return rank, ordinary.nearness(result, finding), SEVERITIES.index(finding.severity), excess(finding), finding.count


def at_mildest(finding: Finding) -> Finding:
    """The finding with its mildest input as its witness."""
    return structs.replace(finding, **structs.asdict(finding.mildest), mildest=None) if finding.mildest else finding


def code_name(backend: str, mode: str, environment: Environment | None) -> str:
    """What was checked: `torch:compile`, or `kernels.py with torch` for the user's own code."""
    name = backend if mode == "eager" else f"{backend}:{mode}"
    info = environment.backends.get(backend) if environment else None
    return f"{PurePath(info.impl).name} with {name}" if info and info.impl else name


def target_name(result: Result, environment: Environment | None) -> str:
    return code_name(result.backend, result.mode, environment)


def _params(result: Result) -> str:
    return f" [{params_text(result.params)}]" if result.params else ""


def op_name(result: Result) -> str:
    return result.op + _params(result)


def variant_name(result: Result) -> str:
    """`grad float32`"""
    return f"{result.check} {result.dtype}{_params(result)}"


def case_name(result: Result) -> str:
    """`tanh grad float32`"""
    return f"{result.op} {variant_name(result)}"


def comparison_name(result: Result, environment: Environment | None) -> str:
    """Empty for anything but a result of `compare`."""
    if not result.compared or result.diagnosed:
        return ""
    info = environment.backends.get(result.backend) if environment else None
    return compared.title(result, result.compared.kernel or (info and info.impl) or "the kernel")


def case_on_target(result: Result, environment: Environment | None) -> str:
    if name := comparison_name(result, environment):
        return f"{result.test or name}, {compared.label(result, [])}"
    return f"{case_name(result)} on {target_name(result, environment)}"


def fault_name(finding: Finding) -> str:
    if finding.diagnosis and finding.tolerated and finding.diagnosis.cause != "problem":
        return "bits are lost"
    if finding.diagnosis:
        return diagnosed.cause(finding.diagnosis) + (" (NaN or infinity)" if finding.kind == "nonfinite" else "")
    if finding.blames and finding.kind in compared.OF_SIZE and not finding.tolerated:
        return "a wrong formula" if finding.blames == "formula" else "too coarse a rounding"
    if finding.kind == "accuracy":
        return finding.severity
    return f"{finding.severity} ({_KINDS.get(finding.kind, finding.kind)})"


def heading(result: Result, finding: Finding, environment: Environment) -> str:
    """The first line of a failure message, less its first word."""
    if name := comparison_name(result, environment):
        return f"{name}: {fault_name(finding)}"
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


def _unit(result: Result) -> str:
    fmt = FORMATS.get(output_dtype(result))
    return "" if fmt and not fmt.inexact else " ULP"


def _span(result: Result, finding: Finding) -> str:
    """Empty where it would repeat the witness, or take in inputs that do not fail."""
    span, phrases = finding.span or [], []
    # The box around failures in several arguments may be nearly all sound.
    if len(span) > 1 and (len(finding.cells) != 1 or finding.count <= len(span)):
        return ""
    for name, ends in zip(argument_names(result, len(span)), span, strict=True):
        values = list(dict.fromkeys(decimal(end, result.dtype) for end in ends))
        if len(values) == 1 or finding.count == len(values):
            phrases.append(f"{name} = {' and '.join(values)}")
        else:
            phrases.append(f"{name} in [{', '.join(values)}]")
    return ", ".join(phrases) if any(len(set(map(str, ends))) > 1 for ends in span) else ""


def region_text(finding: Finding, limit: float = math.inf) -> str:
    """As many of its parts as fit. Empty for a finding that is anywhere."""
    parts = [words.region_part(part) for part in finding.region.split(" or ") if finding.region != "any"]
    kept = length = 0
    while kept < len(parts) and (not kept or length + len(parts[kept]) <= limit):
        kept, length = kept + 1, length + len(parts[kept])
    rest = [counted(len(parts) - kept, "more region")] if kept < len(parts) else []
    return "; or ".join([*(shorten(part, 2 * MAX_REGION) for part in parts[:kept]), *rest])


def extent(result: Result, finding: Finding) -> str:
    """`312 of 4,096 inputs fail, for x in [3.0, 44.0]`"""
    if span := _span(result, finding):
        where = f", for {span}"
    elif region := region_text(finding, MAX_REGION):
        # A region is made of whole cells, of which only a part may fail.
        where = f", among those with {region}" if finding.inputs and finding.error is not None else f", for {region}"
    else:
        where = ""
    if finding.kind == "not_judged":
        return region_text(finding, MAX_REGION)
    if finding.kind in TOGETHER:
        return f"{counted(finding.count, 'result')} fail together, though each passes alone{where}"
    verb = "fails" if finding.count == 1 else "fail"
    if finding.error is None and finding.kind in UNSIZED - {"signed_zero"}:
        return f"{counted(finding.count, 'call')} {verb}{where}"
    total = f" of {result.points:,}" if result.points >= finding.count else ""
    noun = "values" if finding.array else "inputs"
    return f"{finding.count:,}{total} {noun} {verb}{where}"


def _array(finding: Finding) -> str:
    if not (array := finding.array):
        return ""
    shapes = " and ".join(map(str, array.shapes))
    params = f", {params_text(array.params)}" if array.params else ""
    whole = "output" if finding.wrt is None else "derivative"
    element = f"; element {array.index} of the {whole}" if array.index else ""
    return f"{words.contents(array.generator)}; shape {shapes}, seed {array.seed}{params}{element}"


def _needs(finding: Finding) -> str:
    length = "" if finding.length is None else counted(finding.length, "element")
    return ", with ".join(filter(None, [finding.layout and words.layout(finding.layout), length]))


def _only_with(result: Result, finding: Finding) -> str:
    needed = ordinary.needs(result, finding)
    return f"with {', or '.join(need.words for need in needed)}" if needed else ""


def _cotangent(result: Result, finding: Finding) -> str:
    if finding.cotangent is None or decimal(finding.cotangent, result.dtype) in ("1.0", "1.0+0.0j"):
        return ""
    name = "tangent" if result.check in (Check.JVP, Check.JVP2) else "cotangent"
    return f"{name} {scalar(finding.cotangent, result.dtype)}"


def finding_rows(result: Result, finding: Finding, more: Sequence[Row] = ()) -> list[Row]:
    """The labelled lines under the heading. They are of the mildest input, and one of them has the worst."""
    rows = [
        *(compared.finding_rows if result.compared else _witness_rows)(result, finding),
        *more,
        ("gate", finding.standing_why),
        ("reason", finding.reason),
        ("url", finding.url),
        ("rerun", (finding.mildest or finding).rerun),
        ("test", finding.test),
    ]
    return [(label, text) for label, text in rows if text]


def _witness_rows(result: Result, finding: Finding) -> list[Row]:
    shown = at_mildest(finding)
    names = argument_names(result, len(shown.inputs))
    outputs = [("got", shown.got), ("want", shown.want)]
    cotangent = _cotangent(result, shown)
    # An op of one argument leaves no doubt what a derivative is taken in.
    variables = "" if len(shown.inputs) == 1 and not cotangent else _variables(result, shown)
    return [
        *((name, scalar(value, result.dtype)) for name, value in zip(names, shown.inputs, strict=True)),
        ("input", _array(shown)),
        ("wrt", "; ".join(filter(None, [variables, cotangent]))),
        ("needs", _needs(shown)),
        *((name, scalar(value, output_dtype(result))) for name, value in outputs if value is not None),
        ("note", shown.message),
        ("error", sizes.error_text(result, shown)),
        ("budget", sizes.budget_text(result, shown)),
        ("worst", _worst(result, finding)),
        ("where", extent(result, finding)),
        ("only", _only_with(result, finding)),
    ]


def _worst(result: Result, finding: Finding) -> str:
    if not finding.mildest:
        return ""
    conditions = filter(None, [point_text(result, finding.inputs), _cotangent(result, finding)])
    return f"at {', '.join(conditions)}{_outcome(result, finding)}"


def point_text(result: Result, inputs: list[Scalar]) -> str:
    pairs = zip(argument_names(result, len(inputs)), inputs, strict=True)
    return ", ".join(f"{name} = {decimal(value, result.dtype)}" for name, value in pairs)


def gist(result: Result, finding: Finding) -> str:
    """`inaccurate at x = 10.0: got 0.0, want 8.244614e-09 (relative error 1)`"""
    noted = " ".join(filter(None, [shorten(finding.reason, 100), finding.url]))
    return _gist(result, finding) + (f" [{noted}]" if noted else "")


def _gist(result: Result, finding: Finding) -> str:
    text = fault_name(shown := at_mildest(finding))
    if result.compared:
        # Its message may begin with the same words.
        return text + compared.gist(result, finding).replace(f": {text}: ", ": ", 1)
    if (variables := _variables(result, finding)) and len(finding.inputs) != 1:
        text += f" wrt {variables}"
    if finding.kind in TOGETHER:
        return f"{text} for {region_text(finding, 80) or 'any input'}: {shorten(finding.message, 160)}"
    if shown.inputs:
        text += f" at {point_text(result, shown.inputs)}"
    elif finding.array:
        shapes = " and ".join(map(str, finding.array.shapes))
        text += f" on {words.contents(finding.array.generator)}, in shape {shapes}"
    elif finding.region != "any":
        text += f" for {region_text(finding, 80)}"
    at_worst = "worst" if shown.severity == finding.severity else finding.severity
    return text + _outcome(result, shown) + (f"; {at_worst} {_worst(result, finding)}" if finding.mildest else "")


def _outcome(result: Result, finding: Finding) -> str:
    if finding.got is None or finding.want is None:
        return f": {shorten(finding.message, 100)}" if finding.message else ""
    got, want = (decimal(value, output_dtype(result)) for value in (finding.got, finding.want))
    if finding.kind == "property" and finding.message:
        return f": got {got}; {shorten(finding.message, 100)}"
    size = sizes.brief_error(result, finding)
    return f": got {got}, want {want}" + (f" ({size})" if size else "")


def place(result: Result, inputs: list[Scalar]) -> str:
    """`x = 10.0 (0x1.4p+3)`"""
    pairs = zip(argument_names(result, len(inputs)), inputs, strict=True)
    return ", ".join(f"{name} = {scalar(value, result.dtype)}" for name, value in pairs)


def worst_error(result: Result) -> str:
    error = result.max_ulp or 0.0
    return (f"{error:.4f}" if error < 1e3 else amount(error)) + _unit(result)


def beyond_measure(result: Result) -> str:
    """A word for the gravest fault that the worst error in ULP leaves out, since that is of finite results only."""
    faults = [f for f in result.findings if standing(result, f) != "tolerated"]
    if failed := next((f for f in faults if f.kind in FAILED_CALLS), None):
        return FAILED_CALLS[failed.kind]
    unbounded = any(f.kind == "nonfinite" or (f.kind not in UNSIZED and sizes.is_not_finite(f)) for f in faults)
    return "NaN/inf" if unbounded else ""


def is_worst_tolerated(result: Result) -> bool:
    """Whether the worst error in ULP is over its budget, and passes only because the profile accepts its kind."""
    errors = (
        f.worst_error for f in result.findings if f.tolerated and f.kind != "flush" and not sizes.is_not_finite(f)
    )
    return bool(result.max_ulp) and any(math.isclose(error, result.max_ulp or 0.0, rel_tol=0.01) for error in errors)


def sweep_rows(result: Result, sweep: Exhaustive) -> list[Row]:
    """A sweep's figures, less its histogram."""
    ends = [decimal(end, result.dtype) for end in sweep.range or ()]
    rows = [("inputs", f"all {sweep.inputs:,}" + (f" in [{', '.join(ends)}]" if ends else ""))]
    if result.max_ulp is not None:
        where = place(result, sweep.worst_inputs)
        others = f"{fault}; of the other results, " if (fault := beyond_measure(result)) else ""
        figure = worst_error(result) + (" (tolerated)" if is_worst_tolerated(result) else "")
        rows.append(("worst", others + figure + (f" at {where}" if where else "")))
    share = percent(sweep.correctly_rounded, result.points)
    return [*rows, ("rounded", f"{share} correctly ({sweep.correctly_rounded:,} of {result.points:,} judged)")]


def histogram(sweep: Exhaustive) -> list[tuple[str, int, str]]:
    """Label, points and share of each bin that is not empty."""
    total, bins, below = sum(count for _, count in sweep.histogram), [], 0.0
    for bound, count in sweep.histogram:
        if count:
            label = f"over {amount(below)}" if bound >= ERROR_CAP else f"{amount(below)} to {amount(bound)}"
            bins.append((f"{label} ULP", count, percent(count, total)))
        below = bound
    return bins
