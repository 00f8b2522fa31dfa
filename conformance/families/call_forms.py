"""The other ways that people call an elementwise op, each a case with parameters.

docs/concepts/call-forms.md lists them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
from msgspec import structs

from conformance.backends.protocol import Traits
from conformance.backends.spelling import OPERATORS
from conformance.catalog.elementwise import Elementwise
from conformance.catalog.forms import form_of, forms_of
from conformance.catalog.op import Op
from conformance.families.call_form_trial import FormTrial
from conformance.families.case import Case, Context, Trial
from conformance.formats import FORMATS, Array, Format
from conformance.inputs import call_forms as inputs
from conformance.inputs.call_forms import Scalars
from conformance.inputs.elementwise import cotangents
from conformance.inputs.layouts import Arrangement, replacing_barred
from conformance.inputs.scope import changes_the_points, inside, into_scope, is_empty
from conformance.oracle.elementwise import Quantity
from conformance.results import Check, Params

FAMILY = "call_forms"
# Each form's dtypes, and then those of them that a mode which compiles gets.
_DTYPES = {
    "scalar": ("float16 bfloat16 float32 float64 int8 uint8", "bfloat16 float32 int8"),
    "scalar-first": ("bfloat16 float32 float64 int8", "float32"),
    "operator": ("float16 float32 int8", "float32"),
    "operator-first": ("float16 float32 int8", "float32"),
    "scalars": ("bfloat16 float32 int8 uint8", "float32 int8"),
    "bounds": ("int8 uint8 int16 uint16 int32 uint32", "int8 uint8"),
    "mixed": ("float32 int16", "float32"),
    "in-place": ("float32 int8", ""),
    "out": ("float32", ""),
    "keywords": ("float16 float32 float64 int8 uint8 int32 int64 uint64", "float32 int64"),
}
# The dtypes of the first argument and the others, which all promote to the case's. A compiled mode gets one pair.
_MIXED = {
    "float32": [("float16", "float32"), ("float32", "float16"), ("int8", "float32")],
    "int16": [("int8", "uint8"), ("uint8", "int8")],
}
# Of the arguments that are Python scalars.
_POSITIONS = {
    "scalar": (-1,), "scalar-first": (0,), "operator": (1,), "operator-first": (0,),
    "scalars": (1, 2), "bounds": (1, 2),
}  # fmt: skip
_IN_QUICK = ("pow", "clip", "round")


def as_form(op: Op) -> Op:
    """The op of a form's case. Being of another family keeps it from whatever takes only plain calls."""
    return structs.replace(op, family=FAMILY)


def further_dtypes(op: Elementwise) -> list[str]:
    """Those that the op takes only with a keyword."""
    return [name for name in _dtypes({})[0] if name not in op.possible_dtypes and forms_of(op.name, name)]


def variants(op: Elementwise, fmt: Format) -> Sequence[Params]:
    if op.composition or op.choices or (op.parameter_arguments and len(op.argument_names) > 2):
        return []
    several, keeps_dtype = len(op.argument_names) > 1, op.argument_formats(fmt)[0] == op.result_format(fmt)
    applies = {
        "scalar": several,
        "scalar-first": len(op.argument_names) == 2 and not op.argument_dtypes,
        "operator": op.name in OPERATORS,
        "operator-first": op.name in OPERATORS,
        "scalars": len(op.argument_names) == 3 and not op.argument_dtypes,
        "bounds": op.argument_names[1:] == ("low", "high"),
        "mixed": len(op.argument_names) - len(op.argument_dtypes) > 1,
        "in-place": keeps_dtype,
        "out": True,
    }
    if op.result_format(fmt).kind == "complex" or (op.accuracy == "special" and fmt.name != "float32"):
        return []
    calls: list[Params] = [{"call": name} for name, does in applies.items() if does and fmt.name in op.possible_dtypes]
    calls += [form.params for form in forms_of(op.name, fmt.name)]
    return [params for params in calls if fmt.name in _dtypes(params)[0]]


def checks(op: Elementwise, fmt: Format, params: Params) -> Sequence[Check]:
    has_gradient = fmt.name == "float32" and params.get("call") not in ("mixed", "out") and op.accuracy != "special"
    return _meaning(op, fmt, params).checks(fmt)[: 1 + has_gradient]


def in_quick(op: Elementwise, fmt: Format, params: Params, check: Check) -> bool:
    return op.name in _IN_QUICK and fmt.name == "float32" and check == Check.FORWARD and params.get("call") != "out"


def suits(traits: Traits, op: Op, fmt: Format, params: Params, check: Check) -> bool:
    """Whether a mode gets this case. One that compiles pays for each distinct call."""
    if params.get("call") in ("in-place", "out") and (traits.maps_batch or not traits.has_strides):
        return False
    if not traits.compile_seconds:
        return True
    plainest = check == Check.FORWARD or params.get("call") not in ("scalar-first", "operator", "operator-first")
    return fmt.name in _dtypes(params)[1] and op.accuracy != "special" and plainest


def _dtypes(params: Params) -> list[list[str]]:
    return [names.split() for names in _DTYPES[params.get("call", "keywords")]]


def _meaning(op: Op, fmt: Format, params: Params) -> Elementwise:
    form = form_of(op.name, fmt.name, params)
    return cast(Elementwise, form.op if form else structs.replace(op, family="elementwise"))


def trials(case: Case, context: Context) -> Iterator[Trial]:
    op = _meaning(case.op, case.fmt, case.params)
    scope, way = context.settings.scope, case.params.get("call", "")
    case, formats = replace(case, op=op), op.argument_formats(case.fmt)
    compiles = bool(context.traits.compile_seconds)
    if scope.shapes or (scope.no_broadcasting and way in _POSITIONS):
        return
    if way == "mixed":
        free = [position for (position,) in op.derivatives(Check.GRAD)]
        for first, rest in _MIXED[case.fmt.name][: 1 if compiles else None]:
            sent = [FORMATS[first if at == free[0] else rest] if at in free else f for at, f in enumerate(formats)]
            yield from _trial(case, context, f"{first} with {rest}", sent)
    elif way == "bounds":
        for row, omitted in inputs.bounds(case.fmt):
            written = tuple(None if at == omitted else value for at, value in zip(_POSITIONS[way], row, strict=True))
            yield from _trial(case, context, f"Python integers {written}", formats, _POSITIONS[way], [row], omitted)
    elif way in _POSITIONS:
        positions = tuple(at % len(formats) for at in _POSITIONS[way])
        yield from _with_scalars(case, context, positions, few=compiles)
    else:
        yield from _trial(case, context, way or "keywords", formats)


def _with_scalars(case: Case, context: Context, positions: tuple[int, ...], *, few: bool) -> Iterator[Trial]:
    """The scalars that fit share one call. Each of the others, at which a library may well raise, has its own."""
    formats = cast(Elementwise, case.op).argument_formats(case.fmt)
    own, is_typical = [formats[at] for at in positions], case.fmt.name == "float32" and case.check == Check.FORWARD
    values = inputs.FEW_SCALARS if few and not (is_typical and positions[0]) else inputs.SCALARS
    yield from _trial(case, context, "Python scalars", formats, positions, inputs.held_by(own, values))
    if is_typical and not few:
        yield from _trial(case, context, "whole floats", formats, positions, inputs.held_by(own, inputs.WHOLE_FLOATS))
    for row in () if case.fmt.inexact else inputs.outside(own, few=few):
        yield from _trial(case, context, f"Python integers {row}".replace(",)", ")"), formats, positions, [row])


def _trial(
    case: Case, context: Context, label: str, sent: Sequence[Format], positions: tuple[int, ...] = (),
    rows: Sequence[Scalars] = ((),), omitted: int | None = None,
) -> Iterator[Trial]:  # fmt: skip
    """Nothing if the op's entry and the scope leave no point."""
    op, scope = cast(Elementwise, case.op), context.settings.scope
    if is_empty(scope, op.argument_names, sent):
        return
    # Integers are judged in 64 bits, which hold the scalars that their own dtype does not.
    wide = FORMATS["int64"] if positions and not case.fmt.inexact else case.fmt
    formats = op.argument_formats(wide)
    column = inputs.column if case.fmt.inexact or "call" in case.params else inputs.column_of_digits
    columns = [
        into_scope(scope, name, column(narrow, at)).astype(fmt.dtype)
        for at, (name, narrow, fmt) in enumerate(zip(op.argument_names, sent, formats, strict=True))
    ]
    kept: list[tuple[Scalars, list[Array]]] = []
    for row in rows:
        for at, value in zip(positions, row, strict=True):
            columns[at] = formats[at].array(np.full(inputs.LENGTH, value))
        barred = _barred(Quantity(op, case.fmt), columns) | ~inside(scope, op.argument_names, columns)
        if not barred.all():
            kept.append((row, [column[replacing_barred(barred, inputs.LENGTH)] for column in columns]))
    if not kept:
        return
    shape = (len(kept), inputs.LENGTH)[len(kept) == 1 :]
    args = tuple(np.stack(parts).reshape(shape) for parts in zip(*(points for _, points in kept), strict=True))
    cotangent = None if case.check == Check.FORWARD else cotangents(case.fmt, args[0].size).reshape(shape)
    trial = FormTrial(
        case, context, Arrangement("vector", args, cotangent), added=np.array([changes_the_points(scope)]),
        judged_in=wide, sent=tuple(sent), positions=positions, scalars=tuple(row for row, _ in kept), omitted=omitted,
    )  # fmt: skip
    if trial.judges:
        yield trial.as_form(label)


def _barred(value: Quantity, columns: Sequence[Array]) -> Array:
    op, barred = value.op, np.zeros(len(columns[0]), bool)
    if op.within:
        barred |= ~value.holds(op.within, columns)
    if condition := (op.slow if value.fmt.inexact else op.integer_open):
        barred |= value.holds(condition, columns)
    return barred
