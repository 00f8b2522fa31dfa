"""What there is to say about the results of `compare`, for every output format. Nothing here is escaped."""

from collections.abc import Sequence
from itertools import pairwise

from conformance.formats import FORMATS
from conformance.report import diagnosed, sizes
from conformance.report.text import amount, counted, listed, percent, scalar, shorten
from conformance.results import ERROR_CAP, RATIO_EDGES, TOGETHER, Check, Compared, ErrorMap, Finding, Result, Run

Row = tuple[str, str]

KINDS_LISTED, _CALLS_LISTED = 3, 12
_REFUSED = "Refused by raising, and so not judged"
FIGURES = ("kernel", "reference", "rounding", "resolution", "if random", "if one")
FIGURES_LEGEND = (
    "kernel, reference (as written) and rounding (the best possible): the relative error on the example, in norm.",
    "resolution: the kernel would have failed, had all its values been off by this relative error.",
    "if random: the same for errors that change when the inputs move a little, as those of rounding do.",
    "if one: the same for one typical value alone.",
)
# One call that ends so gives each of its outputs and gradients the same finding.
OF_THE_CALL = ("exception", "crash", "hang", "mutation", "memory")
# These say only that finite errors are too large.
OF_SIZE = ("accuracy", "small_part", *TOGETHER)


def results_of(run: Run) -> list[Result]:
    return [result for result in run.results if result.compared]


def is_comparison(run: Run) -> bool:
    return bool(run.results) and all(result.compared for result in run.results)


def calls_of_tests(results: Sequence[Result]) -> int:
    return len({result.test for result in results if result.test})


def quantity(result: Result) -> str:
    """`the output`, `output 1`, `the gradient of x`"""
    if result.check == Check.GRAD:
        return f"the gradient of {result.params['wrt']}" if "wrt" in result.params else "the gradient"
    return f"output {result.params['output']}" if "output" in result.params else "the output"


def float_dtype(result: Result) -> str:
    """A model of token ids is filed under its integer dtype, and computes in that of its result."""
    floats = (name for name in (result.dtype, result.result_dtype) if name in FORMATS and FORMATS[name].inexact)
    return next(floats, result.dtype)


def title(result: Result, kernel: str) -> str:
    """`ported against original, bfloat16`"""
    precision = result.compared.precision if result.compared else ""
    lower = f" with precision {precision}" if precision not in ("", float_dtype(result)) else ""
    kernel = "the kernel" if kernel in (result.op, "lambda") else kernel
    return f"{kernel} against {reference_name(result)}, {float_dtype(result)}{lower}"


def reference_name(result: Result) -> str:
    """Baselines file a nameless function as `lambda`."""
    return "the reference" if result.op == "lambda" else result.op


def label(result: Result, among: Sequence[Result]) -> str:
    """As short a name as tells it from the others."""
    name = quantity(result).removeprefix("the ")
    if any(other.dtype != result.dtype for other in among):
        name = f"{name}, {float_dtype(result)}"
    return f"{result.subject}: {name}" if any(other.subject != result.subject for other in among) else name


def kinds_of_input(finding: Finding) -> list[str]:
    """Those that fail, with the witness's first."""
    kinds = list(finding.cells) or [kind for kind in finding.region.split(" or ") if kind != "any"]
    return list(dict.fromkeys([finding.array.generator, *kinds] if finding.array else kinds))


def _input(finding: Finding) -> str:
    first = "".join(kinds_of_input(finding)[:1])
    if not (array := finding.array) or not array.shapes:
        return first
    noun = "shapes" if len(array.shapes) > 1 else "shape"
    return f"{first} ({noun} {', '.join(map(str, array.shapes))}; seed {array.seed})"


def _also(finding: Finding) -> str:
    if not (others := kinds_of_input(finding)[1:]):
        return ""
    return f"on {counted(len(others), 'more kind')} of input: {listed(others, KINDS_LISTED)}"


def _has_witness(finding: Finding) -> bool:
    """Where the elements fail only together, the worst one passes and shows nothing."""
    return finding.got is not None and finding.want is not None and finding.kind not in TOGETHER


def _error_rows(result: Result, finding: Finding) -> list[Row]:
    # Integers and other exact choices have no budget, and `got` and `want` say it all.
    if finding.budget is None:
        return []
    return [("error", sizes.error_text(result, finding)), ("budget", sizes.budget_text(result, finding))]


def finding_rows(result: Result, finding: Finding) -> list[Row]:
    """What the finding itself says. Some rows may be empty."""
    if finding.kind == "not_judged":
        refused = "; ".join(kinds_of_input(finding))
        return [("from", result.test), ("in", quantity(result)), ("input", refused), ("note", finding.message)]
    rows = [
        ("layer", finding.layer_note or finding.layer or ""),
        ("from", result.test),
        ("in", "" if finding.kind in OF_THE_CALL else quantity(result)),
        ("input", _input(finding)),
        ("note", finding.message),
    ]
    if _has_witness(finding):
        dtype, index = result.result_dtype or result.dtype, finding.array and finding.array.index
        rows += [
            ("worst", f"element {index}" if index else ""),
            ("got", scalar(finding.got or "", dtype)),
            ("want", scalar(finding.want or "", dtype)),
            *_error_rows(result, finding),
        ]
    rows += [("when", diagnosed.when(finding)), *diagnosed.blame_rows(finding), *diagnosed.advice_rows(finding)]
    return [*rows, ("also", _also(finding))]


def gist(result: Result, finding: Finding) -> str:
    """What follows the fault's name on one line."""
    first, *others = kinds_of_input(finding) or [""]
    where = f" on {first}" if first else ""
    if others:
        where += f" and {counted(len(others), 'more kind')} of input"
    said = shorten("; ".join(finding.message.splitlines()), 240)
    if not said and _has_witness(finding):
        said = sizes.error_text(result, finding)
    layer = f"; in the layer {finding.layer}" if finding.layer else ""
    return where + layer + (f": {said}" if said else "") + diagnosed.gist(finding)


def figures(result: Result) -> dict[str, str]:
    """By their names, without those that were not measured."""
    found = result.compared or Compared()
    values: tuple[float | None, ...] = (found.error, found.reference_error, found.rounding_error)
    values += (result.resolution, found.random_resolution, found.element_resolution)
    values = (found.error, result.diagnosed.conditioning) if result.diagnosed else values
    pairs = zip(figure_names([result]), values, strict=True)
    return {name: _relative(value) for name, value in pairs if value is not None}


def figure_names(results: Sequence[Result]) -> tuple[str, ...]:
    return diagnosed.FIGURES if results[0].diagnosed else FIGURES


def figures_legend(results: Sequence[Result]) -> tuple[str, ...]:
    return diagnosed.FIGURES_LEGEND if results[0].diagnosed else FIGURES_LEGEND


def _relative(value: float) -> str:
    """Always as a power of ten, so that a column's figures can be told apart at a glance."""
    if not 0 < value < ERROR_CAP:
        return amount(value)
    digits, _, power = f"{value:.1e}".partition("e")
    return f"{digits}e{int(power)}"


def figure_cells(result: Result) -> list[str]:
    found = figures(result)
    return [found.get(name, "-") for name in figure_names([result])]


def kinds_judged(results: Sequence[Result]) -> list[str]:
    return list(dict.fromkeys(kind for result in results if result.compared for kind in result.compared.inputs))


def layers(results: Sequence[Result]) -> list[str]:
    """A sentence on each comparison that went layer by layer."""
    sentences = []
    for result in results:
        if result.compared and (found := result.compared.layers):
            worst = max(found, key=lambda layer: layer.own)
            judged = counted(len(found), "module was judged on its", "modules were judged on their")
            largest = f"the largest own error is {_relative(worst.own)}, in {worst.module or 'the top level'}"
            whose = f" ({result.test})" if calls_of_tests(results) > 1 else ""
            sentences.append(f"Layers{whose}: {judged} own inputs; {largest}.")
    return sentences


def assumptions(results: Sequence[Result]) -> list[str]:
    """A sentence, if the kernel is right only within a domain that the example shows."""
    found = dict.fromkeys(f.assumption for r in results for f in r.findings if f.assumption and f.tolerated)
    if not found or calls_of_tests(results) > 1:
        return []
    return [f"The kernel assumes that {' and that '.join(found)}, as in the example; --strict fails it elsewhere."]


def caveats(results: Sequence[Result]) -> list[str]:
    """Sentences on what makes a verdict say less than it seems to. Each is there once, however many it holds for."""
    concerned: dict[tuple[str, str], list[Result]] = {}
    for result in results:
        found = result.compared or Compared()
        said = [("Warning", shorten(warning, 300)) for warning in found.warnings]
        if found.precision:
            said.append(("Precision", f"the kernel may round as {found.precision} allows"))
        if found.fallbacks:
            calls = listed(found.fallbacks, 8, ", ")
            said.append(("Fallback", f"for {calls}, the truth is the library's own float64"))
        if result.refused:
            layouts = listed(result.refused, 4, " or ")
            said.append(("Refused", f"the kernel raises on inputs that are {layouts}, so those are not judged"))
        if result.status == "unsupported":
            said.append(("Not judged", shorten(result.reason, 300)))
        for each in dict.fromkeys(said):
            concerned.setdefault(each, []).append(result)
    sentences = []
    for (word, text), some in concerned.items():
        names = listed([label(result, results) for result in some[:KINDS_LISTED]], KINDS_LISTED, total=len(some))
        sentences.append(f"{word} ({names}): {text}." if len(some) < len(results) else f"{word}: {text}.")
    # What one test's kernel passed says nothing of another's. Each result's page has its own.
    if calls_of_tests(results) > 1:
        tests = list(dict.fromkeys(result.test for result in results if result.compared and result.compared.refused))
        return [*sentences, f"{_REFUSED}: some calls of {listed(tests, _CALLS_LISTED)}."] if tests else sentences
    tried = [each for result in results if result.compared for each in result.compared.tried]
    refused = [each for result in results if result.compared for each in result.compared.refused]
    for word, labels in (("Also passed", tried), (_REFUSED, refused)):
        if labels:
            sentences.append(f"{word}: {listed(list(dict.fromkeys(labels)), _CALLS_LISTED)}.")
    return sentences


def result_rows(result: Result) -> list[Row]:
    """How much was seen of one output or gradient."""
    found, kinds = figures(result), kinds_judged([result])
    sources = {"kernel": "the kernel", "reference": "the reference as written", "rounding": "correct rounding"}
    sources |= {"error": "the function", "conditioning": "rounding the inputs alone"}
    errors = ", ".join(f"{found[name]} for {source}" for name, source in sources.items() if name in found)
    resolution = f"a uniform relative error of {found['resolution']} would fail" if "resolution" in found else ""
    if resolution and "if random" in found:
        resolution += f", and so would a random one of {found['if random']}"
    if resolution and "if one" in found:
        resolution += f", or one of {found['if one']} in one typical value alone"
    parts = result.compared or Compared()
    if parts.repeatable_error is not None and parts.random_error is not None:
        errors += f"; {_relative(parts.repeatable_error)} repeats nearby, and {_relative(parts.random_error)} is random"
    rows = [
        ("error", errors and f"{errors} (relative, in norm, on the example)"),
        ("resolution", resolution),
        ("judged", f"{counted(result.points, 'value')}, on {counted(len(kinds), 'kind')} of input" if kinds else ""),
        *(("not judged", f"{counted(count, 'value')}: {why}") for why, count in result.not_judged_why.items()),
        *(("note", sentence) for sentence in (*layers([result]), *assumptions([result]), *caveats([result]))),
    ]
    return [(name, text) for name, text in rows if text]


def levels(error_map: ErrorMap) -> list[tuple[str, int, str, bool]]:
    """For each level of an error over its limit: its name, its elements, their share, and whether they fail."""
    names = [
        f"up to {amount(RATIO_EDGES[0])}",
        *(f"{amount(low)} to {amount(high)}" for low, high in pairwise(RATIO_EDGES)),
        f"over {amount(RATIO_EDGES[-1])}",
    ]
    counts = [*error_map.histogram, *[0] * len(names)][: len(names)]
    return [
        (name, count, percent(count, sum(counts)), low >= 1)
        for name, count, low in zip(names, counts, (0, *RATIO_EDGES), strict=True)
    ]
