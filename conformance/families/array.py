"""Which trials an op with an array formula gets: each of its calls, with each kind of values that the call asks for."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import cast

from msgspec import structs

from conformance.catalog.array_formula import ArrayCallForm, ArrayFormula
from conformance.catalog.forms import form_of, forms_of
from conformance.catalog.tables import load_catalog
from conformance.errors import UsageError
from conformance.families.array_question import Question
from conformance.families.array_trial import ArrayRun, seeds_for
from conformance.families.arrays import shapes_for
from conformance.families.case import Case, Context, Trial
from conformance.formats import Format
from conformance.inputs.arguments import argument
from conformance.inputs.fills import FILLS, INTEGER_FILLS, region
from conformance.inputs.recipes import Recipe
from conformance.inputs.scope import inside, is_empty, recipe_into_scope
from conformance.inputs.shapes import Shapes
from conformance.program.arrays import language
from conformance.results import Check, Params, Scope

USUAL = ""
# The truth of a 64-bit result takes double-double arithmetic, which is slow, and no count overflows in such a type.
MAX_ELEMENTS_IN_64_BITS = 20_000


def variants(op: ArrayFormula, fmt: Format) -> Sequence[Params]:
    further = forms_of(op.name, fmt.name) if _is_shipped(op) else []
    return [*op.variant_params(), *(form.params for form in further)]


def _is_shipped(op: ArrayFormula) -> bool:
    """A user's table may give a shipped name another meaning."""
    return load_catalog().ops.get(op.name) == op


def checks(op: ArrayFormula, fmt: Format, params: Params) -> Sequence[Check]:
    if params in op.variant_params():
        return op.checks(fmt)
    return [check for check in op.checks(fmt) if check in (Check.FORWARD, Check.GRAD)]


def in_quick(op: ArrayFormula, fmt: Format, params: Params, check: Check) -> bool:
    usual = "float32" if "float32" in op.dtype_names else op.dtype_names[0]
    return fmt.name == usual and params == op.variant_params()[0]


def trials(case: Case, context: Context) -> Iterator[Trial]:
    op, scope = case.op, context.settings.scope
    assert isinstance(op, ArrayFormula)
    if is_empty(scope, op.argument_names, [op.format_of_argument(name, case.fmt) for name in op.arguments]):
        return
    variant = case.params
    if variant not in op.variant_params() and (further := form_of(op.name, case.fmt.name, variant)):
        op, variant = cast(ArrayFormula, further.op), {}
    if case.check != Check.FORWARD and op.derivative_allowance:
        op = structs.replace(op, allowance=op.derivative_allowance)
    for number, form in enumerate(_forms(op, variant, case, context)):
        traced = op.trace(form, case.fmt)
        questions = list(Question.all_of(op, case, form, traced))
        fills = [(USUAL, str(context.settings.seed))] if number == 0 else []
        for fill, key in [*fills, *((fill, "") for fill in _fills(op, case, form, context))]:
            names = {name: _fill_of(op, name, fill, case.fmt) for name in traced.inputs}
            if sources := _sources(op, case.fmt, form, names, key, scope):
                shown = fill or next(iter(names.values()))
                for question in questions:
                    for seeds in seeds_for(question, f"{shown} {key}"):
                        arrays, label = [*sources.values(), *seeds], region(shown, form.name)
                        yield ArrayRun(question, context, arrays, shown, label, bool(key), bool(key)).trial()


def _forms(op: ArrayFormula, variant: Params, case: Case, context: Context) -> list[ArrayCallForm]:
    forms, scope = op.call_forms(variant), context.settings.scope
    if scope.shapes:
        forms = [form for shape in scope.shapes for form in in_own_shape(op, variant, shape, case.fmt)]
    if not forms:
        return []
    first, *rest = forms
    if scope.contiguous_only or not context.traits.has_strides:
        rest = [form for form in rest if not form.channels_last]
    if case.fmt.part.bits == 64 and not scope.shapes:
        rest = [form for form in rest if sum(map(math.prod, op.shapes(form).values())) <= MAX_ELEMENTS_IN_64_BITS]
    extent = Shapes.ALL if scope.shapes else shapes_for(case, context)
    if case.fmt.name == "complex64" and "float32" not in op.dtype_names and not context.settings.quick:
        extent = max(extent, Shapes.COMMON if case.check == Check.FORWARD else Shapes.PLAINEST)
    if case.check == Check.JVP or case.check.is_second_order:
        return [first, *(form for form in rest if extent == Shapes.ALL and not form.long)]
    if extent >= Shapes.COMMON:
        is_compiled_gradient = case.check == Check.GRAD and case.target.mode != "eager"
        return [first, *(form for form in rest if not (form.long and is_compiled_gradient))]
    wants_long = extent == Shapes.LONG and not context.settings.quick
    return [first, *[form for form in rest if form.long and wants_long][:1]]


def in_own_shape(op: ArrayFormula, params: Params, shape: Sequence[int], fmt: Format) -> Iterator[ArrayCallForm]:
    """Each call but the long ones, with its first argument in the user's shape, if it can take that."""
    name, first = next(iter(op.arguments.items()))
    sizes = [size.strip() for size in first.shape.split(",")]
    values: dict[str, object] = {size: n for size, n in zip(sizes, shape, strict=False) if size.isidentifier()}
    if sizes[-1].startswith("*"):
        values[sizes[-1][1:]] = tuple(shape[len(sizes) - 1 :])
    for usual in op.call_forms(params):
        form = replace(usual, name=f"{usual.name} in {'x'.join(map(str, shape))}", values=usual.values | values)
        with suppress(UsageError):
            if not form.long and op.trace(form, fmt).inputs[name].shape == tuple(shape):
                yield form


def _fills(op: ArrayFormula, case: Case, form: ArrayCallForm, context: Context) -> list[str]:
    """A fill goes to all the arguments that list it, at once."""
    given = [argument for name, argument in op.arguments.items() if name not in form.values]
    if not case.fmt.inexact:
        return [USUAL, *INTEGER_FILLS[2:]] if form.fills == "all" else [USUAL]
    listed = list(dict.fromkeys(fill for argument in given for fill in argument.fills[1:]))
    names = [fill for fill in listed if form.fills == "all" or fill in form.fills]
    if case.check != Check.FORWARD:
        has_slopes = (fill for fill in names if fill not in (*op.not_smooth, *op.undefined, *op.invalid))
        names = [fill for fill in has_slopes if fill not in FILLS or FILLS[fill].has_derivatives]
        if case.check != Check.GRAD and not form.name.startswith(next(iter(op.calls))):
            names = []
    return [USUAL, *names[: 2 if context.settings.quick else None]]


def _fill_of(op: ArrayFormula, name: str, fill: str, fmt: Format) -> str:
    own = op.arguments[name]
    if not fmt.inexact and not own.dtype:
        return fill or INTEGER_FILLS[0]
    return fill if fill in own.fills else own.fills[0]


def _sources(
    op: ArrayFormula, fmt: Format, form: ArrayCallForm, fills: dict[str, str], key: str, scope: Scope
) -> dict[str, Recipe] | None:
    """None if the arrays cannot be brought into the scope without losing their structure."""
    sources = {}
    for name, shape in op.shapes(form).items():
        own, own_format = op.arguments[name], op.format_of_argument(name, fmt)
        below = language.evaluate(own.below, form.values)
        source = argument(fills[name], own_format, shape, f"{name} {key}", below=below, hermitian=own.hermitian)
        if own_format.inexact or not own.dtype:
            if fills[name] in (*FILLS, *INTEGER_FILLS) and not own.exact and not own.hermitian:
                source = recipe_into_scope(scope, name, source, own_format)
            elif scope != Scope() and not inside(scope, [name], [source.build()]).all():
                return None
        sources[name] = source
    return sources
