"""Which trials a product of matrices, of stacks of them, or of vectors gets."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from conformance.catalog.array_ops import Product
from conformance.families.array_question import Question
from conformance.families.array_trial import ArrayRun, seeds_for
from conformance.families.arrays import Shape, shapes_for
from conformance.families.case import Case, Context, Trial
from conformance.formats import Format
from conformance.inputs import products as inputs
from conformance.inputs.fills import SEEDED, region, shaped
from conformance.inputs.scope import is_empty, recipe_into_scope
from conformance.inputs.shapes import Shapes
from conformance.results import CHECKS, Check, Params


def variants(op: Product, fmt: Format) -> Sequence[Params]:
    if not op.form:
        return [{}]
    forms = [{f"{op.form}_a": a, f"{op.form}_b": b} for a in (False, True) for b in (False, True)]
    return forms if fmt.inexact else forms[:1]


def checks(op: Product, fmt: Format, params: Params) -> Sequence[Check]:
    return CHECKS if fmt.inexact else (Check.FORWARD,)


def in_quick(op: Product, fmt: Format, params: Params, check: Check) -> bool:
    if fmt.name == "complex64":
        return check == Check.FORWARD and all(params.values())
    return fmt.name == "float32" and not any(params.values())


def trials(case: Case, context: Context) -> Iterator[Trial]:
    op, fmt, extent = case.op, case.fmt, shapes_for(case, context)
    assert isinstance(op, Product)
    if any(case.params.values()) and not case.target.impl:
        # The plain form stands for the others wherever shapes or references cost.
        costly = context.traits.compiles_each_shape or case.target.mode != "eager" or fmt.precision > 24
        extent = Shapes.PLAINEST if costly else extent
    scope = context.settings.scope
    if is_empty(scope, op.argument_names, [fmt, fmt]):
        return

    @cache
    def questions_for(sizes: inputs.Sizes, shapes: tuple[Shape, Shape]) -> list[Question]:
        params = case.params | ({"axis": sizes.axis} if op.operands == "vectors" else {})
        formula = op.as_formula(sizes.size_class, shapes, params)
        is_strided = sizes.strided and context.traits.has_strides and not scope.contiguous_only
        form = replace(formula.call_forms({})[0], strided=is_strided)
        return list(Question.all_of(formula, case, form, formula.trace(form, fmt)))

    for number, (sizes, pair) in enumerate(inputs.samples(op, fmt, case.check, extent, scope)):
        key = str(context.settings.seed) if pair in SEEDED else ""
        a, b = inputs.operands(op, sizes, fmt, case.params, broadcasts=not scope.no_broadcasting)
        pairs = zip("ab", (a, b), inputs.matrices(pair, fmt, a, b, key), strict=True)
        sources = [recipe_into_scope(scope, name, form.stored_source(source), fmt) for name, form, source in pairs]
        for question in questions_for(sizes, (a.stored_shape, b.stored_shape)):
            run = ArrayRun(question, context, sources, pair, region(pair, sizes.size_class), bool(key), not number)
            if case.check.is_second_order:
                yield replace(run, sources=[*sources, *next(seeds_for(question, f"{pair} "))]).trial()
            elif case.check == Check.FORWARD:
                yield replace(run, length=sizes.k).trial()
            else:
                like = inputs.result(a, b) if case.check == Check.GRAD else {"a": a, "b": b}[question.wrt[0]]
                for kind in ("weights",) if number else ("weights", "one-hot"):
                    seed = like.stored_source(shaped(kind, fmt, like.shape, pair if number else key))
                    generator = f"{pair} with a one-hot seed" if kind == "one-hot" else pair
                    yield replace(run, sources=[*sources, seed], generator=generator, length=sizes.k).trial()
        if case.check.is_second_order:
            return
