"""Judges each module of a kernel on the inputs that it really got. It runs in the kernel's process."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from conformance.comparing.handing import Handing
from conformance.comparing.options import CompareOptions, FunctionPair
from conformance.engine.precision import AS_WRITTEN, PRECISIONS
from conformance.errors import UsageError
from conformance.formats import format_of
from conformance.judge.limits import LARGE_ERROR
from conformance.libraries.caller import FunctionCall
from conformance.results import ERROR_CAP, Check, Finding, Layer, Result
from conformance.steps import stage

if TYPE_CHECKING:
    from conformance.libraries.torch.layers.hooks import CallKey
    from conformance.libraries.torch.layers.study import LayerStudy

Judge = Callable[[FunctionPair, CompareOptions], list[Result]]


@dataclass(frozen=True)
class WrongLayer:
    path: str
    check: str
    finding: Finding  # of its own comparison


@dataclass
class LayerReport:
    layers: list[Layer] = field(default_factory=list)  # those that were judged
    # Where the kernel first goes wrong, if that was found.
    path: str | None = None
    note: str = ""
    wrong: list[WrongLayer] = field(default_factory=list)
    is_all_right: bool = False  # every module is, on its own inputs and cotangents
    right_gradients: set[int] = field(default_factory=set)  # the leaves that this covers, if they were asked for


def judge_layers(
    judge: Judge, options: CompareOptions, whole_fails: bool, is_swamped: bool, subject: FunctionPair,
    call: FunctionCall, handing: Handing,
) -> LayerReport:  # fmt: skip
    """`judge` compares two functions. `is_swamped` says that some gradient could not be judged in the whole."""
    from conformance.libraries.torch.caller import LIBRARY
    from conformance.libraries.torch.layers.study import LayerStudy

    precision = PRECISIONS.get(options.precision or "", AS_WRITTEN)
    unit = 0.0 if precision.works_in else precision.unit
    study = LayerStudy(subject.kernel, handing.translated(call), subject.reference, call, unit)
    for_a_layer = CompareOptions(
        checks=() if call.cotangents else (Check.FORWARD,), vary=() if options.vary == () else None, seed=options.seed,
        precision=options.precision, strict=options.strict, is_a_layer=True,
    )  # fmt: skip
    report = _judged(study, study.suspects(), judge, for_a_layer, stops_at_the_first=whole_fails)
    if is_swamped and report.is_all_right:
        plain = LIBRARY.call(subject.kernel, handing.translated(call), subject.reference)
        report.right_gradients = study.covered_gradients(plain)
    # A few large values can keep a real fault under a rounding in norm.
    if whole_fails and not report.wrong and (rest := study.differing() - study.suspects()):
        closer = _judged(study, rest, judge, for_a_layer, stops_at_the_first=True)
        return closer if closer.wrong else report
    return report


def _judged(
    study: "LayerStudy", suspects: set["CallKey"], judge: Judge, options: CompareOptions, *, stops_at_the_first: bool
) -> LayerReport:
    report, precision = LayerReport(), PRECISIONS.get(options.precision or "", AS_WRITTEN)
    in_doubt = set(suspects)
    for key, pair in study.pairs.items():
        error, failure = study.own_error(key), None
        is_open = not any(stops_at_the_first or f"{each.path}.".startswith(f"{pair.path}.") for each in report.wrong)
        if key in suspects and is_open:
            # So large an error is no rounding, and this test costs less.
            if error > LARGE_ERROR and study.is_harmless(key):
                continue
            try:
                with stage(pair.path):
                    kernel, reference, example = study.on_its_own(key)
                    results = judge(FunctionPair(kernel, reference, [example], {}), options)
            except UsageError:  # it is left to the whole
                continue
            failure = _first_failure(results)
            in_doubt -= {key} if all(result.status == "pass" for result in results) else set()
            if failure and failure[0].check == Check.FORWARD and error <= LARGE_ERROR and study.is_harmless(key):
                continue
        if failure and not report.wrong:
            before = len({each.module for each in report.layers} - {pair.path})
            report.path, report.note = pair.path, _note(pair.path, failure[0], precision.unit, before)
        report.wrong += [WrongLayer(pair.path, failure[0].check, failure[1])] if failure else []
        report.layers.append(Layer(pair.path, min(error, ERROR_CAP), min(study.inherited[key], ERROR_CAP)))
    report.is_all_right = not in_doubt
    return report


def _first_failure(results: Sequence[Result]) -> tuple[Result, Finding] | None:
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
