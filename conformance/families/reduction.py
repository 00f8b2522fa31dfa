"""Which trials a reduction, a scan or an op that normalises along an axis gets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from msgspec import structs

from conformance.catalog.array_formula import ArrayFormula
from conformance.catalog.array_ops import Reduction
from conformance.engine.stopping import Answer
from conformance.families.array_question import Question
from conformance.families.array_trial import ArrayRun, seeds_for
from conformance.families.arrays import shapes_for
from conformance.families.case import Case, Context, Trial
from conformance.families.extremes import ExtremeRun
from conformance.formats import FLOAT64, Array, Format, format_of
from conformance.inputs.fills import FILLS, INTEGER_FILLS, SEEDED, region, shaped
from conformance.inputs.recipes import Recipe
from conformance.inputs.reductions import EVERY_FILL, Layout, few_samples, samples
from conformance.inputs.scope import is_empty, recipe_into_scope
from conformance.judge.limits import FEWEST_FOR_BIAS, STEADY
from conformance.judge.scores import Scores, score_discrete
from conformance.judge.tally import Tally
from conformance.program.arrays.evaluation import Program
from conformance.results import CHECKS, Check, Params

ONE_HOT_UP_TO = 64
# The bias test is at its sharpest from this many points on, and a call may give only one.
POOLED_POINTS = 64


def variants(op: Reduction, fmt: Format) -> Sequence[Params]:
    return [{}, *({"ord": order} for order in op.orders)]


def checks(op: Reduction, fmt: Format, params: Params) -> Sequence[Check]:
    if not fmt.inexact or op.result == "index":
        return (Check.FORWARD,)
    return (Check.FORWARD, Check.GRAD) if params else CHECKS


def in_quick(op: Reduction, fmt: Format, params: Params, check: Check) -> bool:
    return not params and (fmt.name == "float32" or (check == Check.FORWARD and fmt.name in ("float16", "int32")))


def trials(case: Case, context: Context) -> Iterator[Trial]:
    op, settings = case.op, context.settings
    assert isinstance(op, Reduction)
    if is_empty(settings.scope, op.argument_names, [case.fmt]):
        return
    has_few_calls = bool(case.params) or case.check.is_second_order
    extent = shapes_for(case, context)
    compiles = case.target.mode != "eager" and bool(context.traits.compile_seconds)
    fused = compiles and not settings.scope.contiguous_only
    chosen = samples(op, case.fmt, case.check, extent, quick=settings.quick, fused=fused, shapes=settings.scope.shapes)
    if has_few_calls:
        chosen = few_samples(op, case.fmt, case.check, extent, settings.scope.shapes)

    @cache
    def question_for(layout: Layout) -> Question:
        formula = structs.replace(_formula(op, case, layout), each_element=not has_few_calls)
        is_strided = layout.strided and context.traits.has_strides and not settings.scope.contiguous_only
        form = replace(formula.call_forms({})[0], strided=is_strided, fused=layout.fused)
        return next(Question.all_of(formula, case, form, formula.trace(form, case.fmt)))

    for number, (layout, name) in enumerate(chosen):
        # So few lanes vary too much with the seed for a baseline to outlast it.
        seed = 0 if layout.size_class in (each.size_class for each in EVERY_FILL) else settings.seed
        key = str(seed) if name in SEEDED or number == 0 else ""
        source = recipe_into_scope(settings.scope, "x", layout.source(name, case.fmt, key), case.fmt)
        question = question_for(layout)
        x = source.then("transpose").then("copy") if layout.fused else source
        usual = question, context, [x], name, region(name, layout.size_class), bool(key), not number
        run = ArrayRun(*usual)
        if op.selects and layout.n and not case.check.is_second_order:
            run = ExtremeRun(*usual, layout=layout)
        elif op.result in ("total", "running total") and not case.fmt.inexact:
            run = _IntegerTotalRun(*usual)
        if has_few_calls:
            if layout.lanes < min(FEWEST_FOR_BIAS, question.results[0].size):
                # What a lane's errors share does not average out. The resolution needs it, and only later runs show it.
                run.fewest_runs = 2 * STEADY
            points = POOLED_POINTS if case.check.is_second_order and not number else 1
            for direction in range(-(-points // max(question.results[0].size, 1))):
                seeds = next(seeds_for(question, f"{name} " + "+" * direction))
                if case.check == Check.JVP2 and layout.same_tangents:
                    seeds[1] = seeds[0]
                yield replace(run, sources=[x, *seeds], is_seeded=False, is_repeated=False).trial()
            continue
        directions = list(_cotangents(op, case, layout, name, "" if number else key))
        if not number and case.check == Check.JVP and case.fmt.narrow and question.results[0].size == 1:
            # In 16 bits, no single result shows a slight factor.
            directions += [("", [layout.source("weights", case.fmt, f"+{at}")]) for at in range(1, POOLED_POINTS)]
        for kind, seeds in directions:
            named = replace(run, sources=[x, *seeds], generator=name + kind, length=layout.n)
            yield named.trial(may_raise=layout.n == 0 and op.empty_may_raise)


def _formula(op: Reduction, case: Case, layout: Layout) -> ArrayFormula:
    params = layout.params(op) | case.params
    call = layout.size_class, layout.shape, layout.reduced, layout.keepdims
    formula = op.as_formula(*call, params, second_order=case.check.is_second_order)
    if layout.fused:
        return structs.replace(formula, formula=f"x = transpose(x)\n{formula.formula}")
    if not layout.n:
        zeros = "sum(x > 0, axes, keep)" if op.result == "index" else "sum(x, axes, keep)"
        value = op.empty if op.empty and not op.empty.is_integer() else int(op.empty or 0)
        text, is_open = "x" if op.over == "lane" else f"{zeros} + {value}", op.empty is None and op.over != "lane"
        return structs.replace(formula, formula=text, undefined=(*FILLS, *INTEGER_FILLS) if is_open else ())
    return formula if case.check == Check.FORWARD else structs.replace(formula, undefined=op.not_smooth)


def _cotangents(op: Reduction, case: Case, layout: Layout, name: str, key: str) -> Iterator[tuple[str, list[Recipe]]]:
    """Cotangents or tangents, each with what it adds to the generator's name."""
    if case.check == Check.FORWARD:
        yield "", []
        return
    per_element = op.over == "lane" or case.check == Check.JVP
    # Under a one-hot cotangent nothing can hide behind the error that other terms are allowed.
    one_hot = layout.n <= ONE_HOT_UP_TO and (per_element or (name == op.fills[0] and layout.lanes > 1))
    for kind in ("weights", "one-hot")[: 1 + one_hot]:
        if per_element:
            cotangent = layout.source(kind, case.fmt, f"{name} {key}")
        else:
            cotangent = shaped(kind, case.fmt, (layout.lanes,), f"{name} {key}").then("reshape", layout.result_shape)
        yield " with a one-hot seed" if kind == "one-hot" else "", [cotangent]


@dataclass
class _IntegerTotalRun(ArrayRun):
    """The library chooses the result's type. The Array API leaves overflow open: it may wrap, or stop at an end."""

    def _values_in(self, fmt: Format) -> Array:
        traced = self.question.op.trace(self.question.form, fmt)
        return Program(traced.outputs).run({traced.inputs["x"]: self.arrays[0].astype(fmt.dtype)})[0].ravel()

    def right_values(self, at: int) -> Array:
        """Unsigned arithmetic is exact modulo 2**64."""
        return self._values_in(format_of("uint64"))

    def scores_of(self, answers: list[Answer], tally: Tally) -> list[Scores]:
        got = answers[0].got
        fmt, want = format_of(got.dtype), self.right_values(0).astype(got.dtype)
        if (saturated := (got != want) & np.isin(got, fmt.array(fmt.integer_range))).any():
            (least, greatest), estimate = map(float, fmt.integer_range), self._values_in(FLOAT64)
            # In float64, a total just below the least int64 rounds onto it.
            saturated &= (estimate >= greatest) | (estimate < least) | (estimate == -(2.0**63))
        if saturated.any():
            tally.conventions["overflow"] = "saturates"
        return [score_discrete(got, want, ~saturated)]
