"""Judges each module of a kernel on the inputs that it really got. It runs in the kernel's process."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from conformance.comparing.handing import Handing
from conformance.comparing.options import CompareOptions, FunctionPair
from conformance.engine.precision import AS_WRITTEN, PRECISIONS
from conformance.errors import UsageError
from conformance.formats import format_of
from conformance.judge.limits import MADE_UP_FOR, NO_EFFECT
from conformance.libraries.caller import FunctionCall
from conformance.results import ERROR_CAP, Check, Finding, Layer, Result
from conformance.steps import stage

Judge = Callable[[FunctionPair, CompareOptions], list[Result]]


@dataclass
class LayerReport:
    layers: list[Layer] = field(default_factory=list)
    # Where the kernel first goes wrong, if that was found.
    path: str | None = None
    note: str = ""
    failure: tuple[str, Finding] | None = None  # of that layer's own comparison, with its check


def judge_layers(
    judge: Judge, options: CompareOptions, subject: FunctionPair, call: FunctionCall, handing: Handing
) -> LayerReport:
    """`judge` compares two functions."""
    from conformance.libraries.torch.layers.study import LayerStudy

    precision = PRECISIONS.get(options.precision or "", AS_WRITTEN)
    unit = 0.0 if precision.works_in else precision.unit
    study = LayerStudy(subject.kernel, handing.translated(call), subject.reference, call, unit)
    report, excused = LayerReport(), set[str]()
    for key, pair in study.pairs.items():
        report.layers.append(
            Layer(pair.path, *(min(x, ERROR_CAP) for x in (study.own_error(key), study.inherited[key])))
        )
    options = CompareOptions(
        () if call.cotangents else (Check.FORWARD,), () if options.vary == () else None, seed=options.seed,
        precision=options.precision, strict=options.strict, is_a_layer=True,
    )  # fmt: skip
    for key in study.suspects():
        path = study.pairs[key].path
        if (role := re.sub(r"\d+", "", path)) in excused:
            continue
        with stage(path):
            failure = _first_failure(judge, *study.on_its_own(key), options)
        if not failure:
            continue
        result, finding = failure
        # A model may move a step into the next layer, as when a norm is folded into a convolution.
        if result.check == Check.FORWARD and (
            study.share_that_arrives(key) < MADE_UP_FOR or study.weight(key) < NO_EFFECT
        ):
            excused.add(role)
            continue
        note = _note(path, result, precision.unit, before=list(study.pairs).index(key))
        return replace(report, path=path, note=note, failure=(result.check, finding))
    return report


def _first_failure(
    judge: Judge, kernel: Callable[..., object], reference: Callable[..., object], example: tuple[object, ...],
    options: CompareOptions,
) -> tuple[Result, Finding] | None:  # fmt: skip
    """The whole is judged in any case, so a module that cannot be judged alone is left to that."""
    try:
        results = judge(FunctionPair(kernel, reference, [example], {}), options)
    except UsageError:
        return None
    failures = ((r, f) for r in results for f in r.findings if not f.tolerated and f.is_of_values)
    return next(failures, None)


def _note(path: str, result: Result, unit: float, before: int) -> str:
    assert result.compared
    error, name = result.compared.error, result.params.get("wrt", "")
    what = name and f", in the gradient of {'an input' if re.fullmatch(r'arg[0-9]+', name) else name}"
    first = f"{path} is the first that is wrong on its own inputs{what}"
    fmt = format_of(result.result_dtype)
    usual = max(result.compared.reference_error or 0, fmt.eps / 2 if fmt.inexact else 0, unit)
    if error and error > usual:
        first += f": off by {_share(error)}, where rounding explains {_share(usual)}"
    rest = "the module before it is right" if before == 1 else f"the {before} modules before it are right"
    return f"{first}\n{rest}" if before else first


def _share(value: float) -> str:
    return f"{float(f'{100 * value:.2g}'):g}%" if value >= 1e-4 else f"{value:.1e}"
