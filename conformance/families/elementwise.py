"""Which trials an elementwise op gets: its points in one long array, then a few in each other layout."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import cast

import numpy as np

from conformance.catalog.elementwise import Elementwise
from conformance.families.case import Case, Context, Trial
from conformance.families.elementwise_trial import ElementwiseTrial
from conformance.formats import Array, Format
from conformance.inputs.draws import Draws
from conformance.inputs.elementwise import QUICK_SHARE, Sample, cotangents, sample
from conformance.inputs.layouts import (
    BROADCASTS,
    LOOP_LENGTHS,
    MOST_CALLS,
    ODD_LENGTH,
    OPERAND_ROW,
    SHORT_LENGTH,
    TRANSPOSED_SHAPE,
    VECTOR_LENGTH,
    Arrangement,
    arrange,
    in_shape,
    main_shape,
    replacing_barred,
)
from conformance.inputs.scope import changes_the_points, into_scope
from conformance.inputs.scoped_sample import in_scope
from conformance.oracle.elementwise import Quantity
from conformance.oracle.settle import ROUGH
from conformance.results import Check, Params, Scope

# Exponents and divisors that libraries have shortcuts for, and two that they have none for.
SCALAR_OPERANDS = (2, 3, 1, 0, -1, -2, 0.5, -0.5, 0.1, 7)
MAX_PROBES = 12
# A probe fills a whole call. In a larger shape than this, sound code could use up a probe's time.
MAX_PROBE_ELEMENTS = 2**14
# The distinct points in each of the user's shapes. No width of a register or a block maps a prime number onto itself.
SHAPE_POINTS = 251


def variants(op: Elementwise, fmt: Format) -> Sequence[Params]:
    return [{}]


def checks(op: Elementwise, fmt: Format, params: Params) -> Sequence[Check]:
    return op.checks(fmt)


def in_quick(op: Elementwise, fmt: Format, params: Params, check: Check) -> bool:
    wanted = ("float32", "complex64", *(("float64", "int32", "bool") if check == Check.FORWARD else ()))
    return fmt.name in wanted or not set(wanted) & set(op.dtype_names)


def trials(case: Case, context: Context, ends: tuple[float, float] | None = None) -> Iterator[Trial]:
    """With `ends`, only the points whose arguments all lie between them."""
    op, settings = cast(Elementwise, case.op), context.settings
    value, quantity = (Quantity(op, case.fmt), Quantity(op, case.fmt, case.check, op.derivatives(case.check)[0]))
    points = in_scope(sample(quantity, settings.seed, cache=settings.cache), quantity, settings.scope, settings.seed)
    if ends:
        wide = np.array([column.astype(np.float64) for column in points.columns])
        points = points.where(np.asarray(((wide >= ends[0]) & (wide <= ends[1])).all(axis=0)))
    slow = np.zeros(len(points), bool)
    if op.may_be_slow(case.check) and case.fmt.kind == "float":
        slow = value.holds(op.slow, points.columns)
    left_open = np.zeros(len(points), bool)
    if op.integer_open and not case.fmt.inexact:
        left_open = value.holds(op.integer_open, points.columns)
    usual = points.where(~slow & ~left_open)
    if not len(usual):
        return
    scope, unmoved = settings.scope, usual.unmoved

    def variant(arrangement: Arrangement) -> ElementwiseTrial:
        added = np.array([changes_the_points(scope)])
        return ElementwiseTrial(case, context, arrangement, is_sample=True, added=added)

    yield _main(case, context, quantity, usual).as_main(tries_short="short" in _layouts(case, context))
    if len(unmoved):
        others = _in_our_shapes(case, context, quantity, unmoved), _in_the_users_shapes(context, quantity, unmoved)
        yield from (variant(arrangement).as_variant() for arrangement in chain(*others))
    smallest = min(scope.shapes, key=math.prod, default=None)
    if smallest and math.prod(smallest) > MAX_PROBE_ELEMENTS:
        return
    for apart, choose in ((slow, _probes), (left_open, _open_points)):
        # A hang costs a second, and a new process.
        if (
            apart.any()
            and not (apart is slow and settings.quick)
            and len((probes := choose(points.where(apart).unmoved))[0])
        ):
            args = [np.concatenate(pair) for pair in zip(_ordinary(unmoved, value, 1, scope), probes, strict=True)]
            cotangent = _cotangent(quantity, len(args[0]))
            alone = arrange("0-d", args, cotangent) if smallest is None else in_shape("0-d", args, cotangent, smallest)
            yield variant(alone).as_probe(may_raise=apart is left_open)


def _main(case: Case, context: Context, quantity: Quantity, usual: Sample) -> ElementwiseTrial:
    settings, shapes = context.settings, context.settings.scope.shapes
    tried = usual.thinned(QUICK_SHARE) if settings.quick else usual
    if shapes:
        tried = tried.thinned(-(-len(tried) // (MOST_CALLS * math.prod(main_shape(shapes)))))
    args, cotangent = _with_cotangents(case, context, quantity, tried, usual.unmoved)
    saved = len(settings.extra_inputs.get((case.op.name, case.fmt.name), ()))
    position = np.arange(len(args[0]))
    added = (position >= len(tried) + saved) & changes_the_points(settings.scope)
    added[: len(tried)] = False if tried.added is None else tried.added
    return ElementwiseTrial(
        case, context, arrange("vector", args, cotangent), is_sample=True, added=added,
        moved=(position >= tried.fixed) & (position < len(tried)),
        replayed=(position >= len(tried)) & (position < len(tried) + saved),
    )  # fmt: skip


def _in_our_shapes(case: Case, context: Context, quantity: Quantity, points: Sample) -> Iterator[Arrangement]:
    value, layouts = Quantity(quantity.op, case.fmt), _layouts(case, context)
    lengths = LOOP_LENGTHS if case.target.signature and "odd" in layouts else ()
    for layout, length in [*((layout, None) for layout in layouts), *(("odd", length) for length in lengths)]:
        args = _points_for(layout, case, points, value, context.settings.scope)
        if len(args[0]):
            yield arrange(layout, args, _cotangent(quantity, len(args[0]), varied=layout in BROADCASTS), length)


def _in_the_users_shapes(context: Context, quantity: Quantity, points: Sample) -> Iterator[Arrangement]:
    scope = context.settings.scope
    views = context.traits.has_strides and not scope.contiguous_only
    for shape in scope.shapes:
        args = _spread(points, SHAPE_POINTS // 8, SHAPE_POINTS - SHAPE_POINTS // 8)
        wanted = {
            "vector": True,
            "strided": views and bool(shape),
            "transposed": views and len(shape) == 2 and quantity.check in (Check.FORWARD, Check.GRAD),
        }
        for layout in filter(wanted.get, wanted):
            yield replace(
                in_shape(layout, args, _cotangent(quantity, SHAPE_POINTS, varied=True), shape), every_copy=True
            )


def _cotangent(quantity: Quantity, count: int, *, varied: bool = False) -> Array | None:
    if quantity.check == Check.FORWARD:
        return None
    return cotangents(quantity.formats[-1], count) if varied else np.ones(count, quantity.formats[-1].dtype)


def _with_cotangents(
    case: Case, context: Context, quantity: Quantity, tried: Sample, unmoved: Sample
) -> tuple[list[Array], Array | None]:
    """A derivative is taken at every point with a cotangent of 1, and at some again with another."""
    settings, args, arity = context.settings, list(tried.columns), len(tried.columns)
    if saved := settings.extra_inputs.get((case.op.name, case.fmt.name)):
        columns = [
            np.array([fmt.decode(point[i]) for point in saved]) for i, fmt in enumerate(quantity.formats[:arity])
        ]
        args = [np.concatenate(pair) for pair in zip(args, columns, strict=True)]
    if case.check == Check.FORWARD:
        return args, None
    again = unmoved.take(np.arange(0, len(unmoved), 4 * QUICK_SHARE))
    cotangent_format = quantity.formats[-1]
    cotangent = np.concatenate(
        [np.ones(len(args[0]), cotangent_format.dtype), cotangents(cotangent_format, len(again[0]))]
    )
    return [np.concatenate(pair) for pair in zip(args, again, strict=True)], cotangent


def _layouts(case: Case, context: Context) -> list[str]:
    scope, takes_buffers = context.settings.scope, bool(case.target.signature)
    left_out = []
    if scope.no_broadcasting or takes_buffers:
        left_out += ["scalar-operand", *BROADCASTS]
    if scope.contiguous_only or takes_buffers:
        left_out += ["strided", "transposed"]
    return [] if scope.shapes else [layout for layout in _usual_layouts(case, context) if layout not in left_out]


def _usual_layouts(case: Case, context: Context) -> list[str]:
    if context.settings.quick and context.traits.compiles_each_shape:
        return []
    op = cast(Elementwise, case.op)
    forward, several = case.check == Check.FORWARD, len(op.argument_names) > 1 and not op.choices
    typical = case.fmt.name == ("float32" if "float32" in op.dtype_names else op.dtype_names[-1])
    if (context.traits.compiles_each_shape or context.settings.quick) and not typical:
        return ["short"] if forward and case.fmt.name in ("float64", "complex64") and not context.settings.quick else []
    cheap, own_code = not context.traits.compiles_each_shape, bool(case.target.impl)
    # A library has one mechanism for shapes and strides. A user's kernels may each have their own.
    every_shape = own_code or (cheap and typical)
    broadcasts = []
    if several and case.check in (Check.FORWARD, Check.GRAD):
        broadcasts = list(BROADCASTS)[: None if every_shape else 2]
    wanted = {
        "short": forward or cheap,
        "odd": forward or own_code or (cheap and case.check == Check.GRAD),
        "strided": context.traits.has_strides,
        "transposed": context.traits.has_strides and every_shape and case.check in (Check.FORWARD, Check.GRAD),
        "0-d": forward,
        "empty": forward and not op.choices,
        "scalar-operand": several and forward,
    }
    return [layout for layout, tried in wanted.items() if tried] + broadcasts


def _spread(points: Sample, edges: int, others: int) -> list[Array]:
    """The same few edges for every seed, and points from all over the rest."""
    draws = Draws(0)
    chosen = np.arange(points.edges) if points.edges <= edges else draws.integers(0, points.edges - 1, edges)
    rest = draws.integers(min(points.edges, len(points) - 1), len(points) - 1, edges + others - len(chosen))
    return points.take(np.concatenate([chosen, rest]))


def _ordinary(points: Sample, value: Quantity, count: int, scope: Scope) -> list[Array]:
    """Points whose arguments lie between 1/2 and 4, where a zero cotangent meets no infinite slope."""
    plain = np.ones(len(points), bool)
    for fmt, column in zip(value.formats, points.columns, strict=True):
        if fmt.kind != "bool":
            wide = fmt.widen(column).astype(np.complex128)
            plain &= (wide.real > 0.5) & (wide.real < 4) & (np.abs(wide.imag) < 4)
    index = np.flatnonzero(plain)[: 20 * count][::-1]
    if not index.size and any(map(scope.range_of, value.op.argument_names)):
        index = _moderate(points, value)
    return points.take(np.resize(index, count) if index.size else index)


def _moderate(points: Sample, value: Quantity) -> Array:
    """For a range that has no ordinary point: some from inside it, whose arguments and values are far from extremes."""
    index = np.arange(points.edges, len(points))[:: len(points) // 256 + 1][::-1]
    if not (index.size and value.result_format.inexact):
        return index
    args, limit = points.take(index), math.sqrt(value.fmt.largest)
    sizes = [np.abs(fmt.widen(arg)) for fmt, arg in zip(value.formats, args, strict=True) if fmt.inexact]
    sizes.append(np.abs(value.reference(args, ROUGH).exact.hi) + 1)
    return np.asarray(index[np.all([(size > 1 / limit) & (size < limit) for size in sizes], axis=0)])


def _points_for(layout: str, case: Case, points: Sample, value: Quantity, scope: Scope) -> list[Array]:
    if layout == "short":
        calls = 32 if case.check == Check.FORWARD else 12
        return _spread(points, calls, calls * (SHORT_LENGTH - 1))
    if layout in ("odd", "transposed"):
        count = ODD_LENGTH if layout == "odd" else math.prod(TRANSPOSED_SHAPE)
        # These look for a value in the wrong place. Few distinct points spare the oracle, and as there is a prime
        # number of them, no register's width maps one onto itself.
        return [np.resize(column, count) for column in _spread(points, 8, 29)]
    if layout == "strided":
        count = min(VECTOR_LENGTH, max(len(points) // 12, 8))
        return _spread(points, count // 4, count - count // 4)
    if layout == "0-d":
        return _spread(points, 32, 8) if len(points.columns) == 1 else _spread(points, 12, 4)
    if layout == "empty":
        return points.take(np.arange(1))
    if layout == "scalar-operand":
        first = np.tile(_spread(points, OPERAND_ROW // 2, OPERAND_ROW // 2)[0], len(SCALAR_OPERANDS))
        rest = [
            np.repeat(np.array(SCALAR_OPERANDS) + position, OPERAND_ROW)
            .astype(np.int64 if not f.inexact else float)
            .astype(f.dtype)
            for position, f in enumerate(value.formats[1:])
        ]
        rest = [into_scope(scope, name, arg) for name, arg in zip(value.op.argument_names[1:], rest, strict=True)]
        return _allowed([first, *rest], value, OPERAND_ROW)
    args = _ordinary(points, value, 6, scope)
    if len(args[0]):
        args = _allowed(arrange(layout, args, None).points, value, 6)
    return args


def _allowed(args: list[Array], value: Quantity, row: int) -> list[Array]:
    """Without the rows that hold a point which the table keeps out of ordinary calls."""
    op, barred = value.op, np.zeros(len(args[0]), bool)
    if op.within:
        barred |= ~value.holds(op.within, args)
    if condition := (op.slow if value.fmt.inexact else op.integer_open):
        barred |= value.holds(condition, args)
    return [column[replacing_barred(barred, row)] for column in args]


def _probes(slow: Sample) -> list[Array]:
    """Points so large that a loop over them never ends. Smaller ones would end or not by the machine's speed."""
    size = np.max([np.abs(column.astype(np.float64)) for column in slow.columns], axis=0, initial=0.0)
    has_fraction = np.any([column.astype(np.float64) % 1 != 0 for column in slow.columns], axis=0)
    smallest = np.min([np.abs(column.astype(np.float64)) for column in slow.columns], axis=0, initial=np.inf)
    huge = np.flatnonzero((size > 1e13) & np.isfinite(size) & ((smallest < 1e3) | (smallest > 1e13)))
    huge = huge[np.argsort(~has_fraction[huge] * 2 + (size[huge] > 2.0**52), kind="stable")]
    return slow.take(huge[: 4 * MAX_PROBES])


def _open_points(left_open: Sample) -> list[Array]:
    """One of each pair of signs and extremes: a library may raise at one and crash at another."""
    shapes = [
        np.sign(c.astype(np.float64)) * (1 + (c == np.iinfo(c.dtype).min)) if c.dtype != bool else c
        for c in left_open.columns
    ]
    return left_open.take(np.sort(np.unique(np.array(shapes, float), axis=1, return_index=True)[1])[:MAX_PROBES])
