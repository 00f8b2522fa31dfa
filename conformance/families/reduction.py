"""Reductions, scans and the ops that normalise along an axis."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from conformance.backends.protocol import Call
from conformance.catalog.array_ops import Reduction
from conformance.catalog.as_formula import of_reduction
from conformance.catalog.op import Wrapping
from conformance.families.array_trial import trials_of_first_call
from conformance.families.arrays import ArrayCall, Shape, derivative, index_in, shapes_for
from conformance.families.case import Case, Context, Outputs, Trial
from conformance.formats import FORMATS, Array, Format, format_of
from conformance.inputs.fills import FILLS, SEEDED, region, shaped
from conformance.inputs.recipes import Recipe
from conformance.inputs.reductions import EVERY_FILL, PAST_THE_SQUARE, Layout, formula_samples, samples
from conformance.inputs.scope import is_empty, recipe_into_scope
from conformance.judge import arrays
from conformance.judge.scored import Scored
from conformance.judge.scores import CORRECTLY_ROUNDED, Scores, score, score_discrete
from conformance.judge.tally import NO_REFERENCE, Tally
from conformance.oracle import reductions
from conformance.oracle.exact import Exact, Origin
from conformance.oracle.wide import ArrayReference
from conformance.results import CHECKS, Check, Params

# A longer constant lane is judged at `SAMPLED` positions, each of which stands for the run before it.
JUDGED_IN_FULL = 1024
SAMPLED = 64
ONE_HOT_UP_TO = 64
# The bias test is at its sharpest from this many points on, and a call may give only one.
SECOND_ORDER_POINTS = 64


def variants(op: Reduction, fmt: Format) -> Sequence[Params]:
    return [{}, *({"ord": order} for order in op.orders)]


def checks(op: Reduction, fmt: Format, params: Params) -> Sequence[Check]:
    if not fmt.inexact or _gives_index(op):
        return (Check.FORWARD,)
    return (Check.FORWARD, Check.GRAD) if params else CHECKS


def _gives_index(op: Reduction) -> bool:
    return op.signature.result == "index"


def in_quick(op: Reduction, fmt: Format, params: Params, check: Check) -> bool:
    return not params and (fmt.name == "float32" or (check == Check.FORWARD and fmt.name in ("float16", "int32")))


def trials(case: Case, context: Context) -> Iterator[Trial]:
    op, settings = case.op, context.settings
    assert isinstance(op, Reduction)
    if is_empty(settings.scope, op.argument_names, [case.fmt]):
        return
    by_formula = bool(case.params) or case.check.is_second_order
    extent = shapes_for(case, context)
    compiles = case.target.mode != "eager" and bool(context.traits.compile_seconds)
    fused = compiles and not settings.scope.contiguous_only
    chosen = samples(op, case.fmt, case.check, extent, quick=settings.quick, fused=fused, shapes=settings.scope.shapes)
    if by_formula:
        chosen = formula_samples(op, case.fmt, case.check, extent, settings.scope.shapes)
    for number, (layout, name) in enumerate(chosen):
        # So few lanes vary too much with the seed for a baseline to outlast it.
        seed = 0 if layout.size_class in (each.size_class for each in EVERY_FILL) else settings.seed
        key = str(seed) if name in SEEDED or number == 0 else ""
        source = recipe_into_scope(settings.scope, "x", layout.source(name, case.fmt, key), case.fmt)
        label = region(name, layout.size_class)
        # The exact path judges a deviation through its square, which these values take out of the format.
        if by_formula or (op.signature.judged_squared and name in PAST_THE_SQUARE and name not in op.fills):
            params = layout.params(op) | case.params
            formula = of_reduction(op, layout.size_class, layout.shape, layout.reduced, layout.keepdims, params)
            points = SECOND_ORDER_POINTS if case.check.is_second_order and not number else 1
            yield from trials_of_first_call(formula, case, context, {"x": source}, name, label, points)
            continue
        for kind, cotangent in _cotangents(op, case, layout, name, "" if number else key):
            array_call = ArrayCall(
                case,
                context,
                generator=name + kind,
                label=label,
                sources=(source.then("transpose").then("copy") if layout.fused else source,),
                shapes=(layout.shape,),
                params=layout.params(op),
                cotangent=cotangent,
                wrt=(0,) if cotangent else (),
                strided=layout.strided and context.traits.has_strides and not settings.scope.contiguous_only,
                seeded=bool(key),
                size_class=layout.size_class,
                wrapping=Wrapping(("({adjoint}({0}) * 1)",)) if layout.fused else None,
            )
            run = _ReductionRun(op, layout, name, array_call, array_call.call(repeat=number == 0))
            fmt = FORMATS["int64"] if _gives_index(op) else case.fmt
            is_open = layout.n == 0 and op.empty_may_raise
            yield array_call.trial(run.call, [(fmt, run.shape)], run.score, run.answer, run.locate, may_raise=is_open)


def _cotangents(op: Reduction, case: Case, layout: Layout, name: str, key: str) -> Iterator[tuple[str, Recipe | None]]:
    """Cotangents or tangents, each with what it adds to the generator's name."""
    if case.check == Check.FORWARD:
        yield "", None
        return
    per_element = op.over == "lane" or case.check == Check.JVP
    # Under a one-hot cotangent nothing can hide behind the error that other terms are allowed.
    one_hot = layout.n <= ONE_HOT_UP_TO and (per_element or (name == op.fills[0] and layout.lanes > 1))
    for kind in ("weights", "one-hot")[: 1 + one_hot]:
        if per_element:
            cotangent = layout.source(kind, case.fmt, f"{name} {key}")
        else:
            cotangent = shaped(kind, case.fmt, (layout.lanes,), f"{name} {key}").then("reshape", layout.result_shape)
        yield " with a one-hot seed" if kind == "one-hot" else "", cotangent


@dataclass
class _ReductionRun:
    """Scores one trial. Inputs, cotangents and outputs are all seen as lanes."""

    op: Reduction
    layout: Layout
    fill: str
    array_call: ArrayCall
    call: Call

    @property
    def fmt(self) -> Format:
        return self.array_call.case.fmt

    @property
    def per_element(self) -> bool:
        return self.op.over == "lane" or self.call.check == Check.GRAD

    @property
    def shape(self) -> Shape:
        return self.layout.shape if self.per_element else self.layout.result_shape

    @property
    def constant(self) -> bool:
        return self.fill in FILLS and FILLS[self.fill].constant

    @cached_property
    def positions(self) -> Array | None:
        n = self.layout.n
        if not self.constant or n <= JUDGED_IN_FULL or self.call.cotangent is not None or self.op.term:
            return None
        steps = np.arange(1, SAMPLED // 2 + 1)
        return np.unique(np.concatenate([np.minimum(2 ** (steps - 1), n - 1), n * steps // steps[-1] - 1, [0]]))

    def _lanes(self, array: Array) -> Array:
        if array.shape != self.layout.shape:
            return array.reshape(self.layout.lanes, 1)
        lanes = self.layout.as_lanes(array)
        return lanes if self.positions is None else lanes[:, self.positions]

    def score(self, values: Outputs, tally: Tally) -> list[Scored]:
        output = derivative(values[0], self.array_call.wrt, self.shape, self.fmt, tally)
        if output is None:
            return []
        got, x = self._lanes(output), self._x
        if self.layout.n == 0:
            if self.op.empty is None and got.size:
                tally.conventions[self.array_call.label] = f"gives {got.flat[0]}"
                tally.leave_out(got.size, NO_REFERENCE)
                return []
            want = np.full(got.shape, self.op.empty or 0).astype(got.dtype)
            exact = Exact.of(self.fmt.widen(want), origin=Origin.SPECIAL)
            scores = score(got, exact, self.fmt, CORRECTLY_ROUNDED) if self.fmt.inexact else score_discrete(got, want)
        else:
            scores, want = self._score(got, x, tally)

            def rescore() -> Scores | None:
                without = arrays.flushed(x, self.fmt)
                if without is None:
                    return None
                # Comparisons that flush take all subnormals for equal, and may hand back any of them.
                picked = self.op.signature.selects and not _gives_index(self.op) and self._cotangent is None
                zeroed = arrays.flushed(self.fmt.widen(got), self.fmt) if picked else None
                if zeroed is not None and (self.fmt.widen(got) == x).any(axis=1).all():
                    return self._score(self.fmt.array(zeroed), without, Tally())[0]
                return self._score(got, without, Tally())[0]

            arrays.mark_flushes(scores, rescore)
        if self.fmt.inexact and not _gives_index(self.op):
            arrays.plot_by_length(tally, self.layout.n, scores)
        return [self.array_call.scored(scores, got, want)]

    def locate(self, _output: int, flat: int) -> Shape:
        if not self.per_element:
            return index_in(self.shape, flat)
        lane, column = divmod(flat, self._x.shape[1])
        return self.layout.index(lane, column if self.positions is None else int(self.positions[column]))

    def answer(self) -> Outputs:
        layout, fmt = self.layout, FORMATS["int64"] if _gives_index(self.op) else self.fmt
        if not layout.n:
            return [np.full(self.shape, self.op.empty or 0).astype(fmt.dtype)]
        x = self._x
        zeros = np.zeros(x.shape if self.per_element else (len(x), 1), fmt.dtype)
        lanes = fmt.array(self._score(zeros, x, Tally())[1]).reshape(zeros.shape)
        if not self.per_element:
            return [lanes.reshape(self.shape)]
        if self.positions is not None:
            lanes = np.repeat(lanes, np.diff(self.positions, prepend=-1), axis=1)
        return [lanes.reshape([layout.shape[axis] for axis in layout.order]).transpose(np.argsort(layout.order))]

    @cached_property
    def _x(self) -> Array:
        sent = self.call.args[0]
        return self.fmt.widen(self._lanes(sent.T if self.layout.fused else sent))

    @cached_property
    def _reference(self) -> ArrayReference:
        return self._reference_at(self._x)

    def _reference_at(self, x: Array) -> ArrayReference:
        return reductions.reference(
            self.op,
            x,
            self.fmt,
            self.array_call.method,
            check=self.call.check,
            cotangent=self._cotangent,
            runs=None if self.positions is None else np.diff(self.positions, prepend=-1),
            correction=self.layout.correction,
        )

    @cached_property
    def _cotangent(self) -> Array | None:
        return None if self.call.cotangent is None else self.fmt.widen(self._lanes(self.call.cotangent))

    def _score(self, got: Array, x: Array, tally: Tally) -> tuple[Scores, Array]:
        """The scores, and the right values."""
        if self.op.signature.selects:
            return self._score_selection(got, x, tally)
        if not self.fmt.inexact:
            return self._score_integers(got, x, tally)
        reference = self._reference if x is self._x else self._reference_at(x)
        kinks, wide = reference.slack > 0, self.fmt.widen(got).ravel()
        if kinks.any() and self.call.check == Check.GRAD:
            at_kink = wide[kinks]
            choice = "nan" if np.isnan(at_kink).any() else "not 0" if at_kink.any() else "0"
            tally.conventions.setdefault("gradient where the result is 0", choice)
        squared = self.op.signature.judged_squared and self._cotangent is None
        # Beside one dominant element, the others' deviations from the mean are all but equal, as are the terms of a
        # sum with a large mean. A variance must not square what that sum loses.
        equal_terms = self.constant or (self.fill == ("dominant" if self.op.signature.is_moment else "uneven mean"))
        scores = self.array_call.bound(constant=equal_terms, squared=squared).score(got, reference)
        # At the tip of a cone there is no derivative, and a NaN says so. A number must be a subgradient.
        scores.leave_out(kinks & np.isnan(wide))
        return scores, reference.exact.rounded(self.fmt)

    def _score_integers(self, got: Array, x: Array, tally: Tally) -> tuple[Scores, Array]:
        """The Array API leaves overflow open: a result may wrap, or stop at an end of its type."""
        fmt = format_of(got.dtype)
        want = reductions.of_integers(self.op.function, x, got.dtype).ravel()
        beyond = reductions.overflows(self.op.function, x, fmt).ravel()
        saturated = beyond & (got.ravel() != want) & np.isin(got.ravel(), fmt.array(fmt.integer_range))
        if saturated.any():
            tally.conventions["overflow"] = "saturates"
        return score_discrete(got, want, ~saturated), want

    def _score_selection(self, got: Array, x: Array, tally: Tally) -> tuple[Scores, Array]:
        with np.errstate(invalid="ignore"):
            chosen = reductions.SELECTIONS[self.op.function](x, axis=1, keepdims=True)
        if _gives_index(self.op):
            # The standards do not say whether a NaN is the extreme.
            has_nan = np.isnan(x).any(axis=1, keepdims=True)
            if has_nan.any():
                choice = "chosen" if (got == chosen)[has_nan].all() else "not chosen"
                arrays.note(tally.conventions, self.fill, choice)
            is_no_index = (got < 0) | (got >= x.shape[1])
            return score_discrete(got, chosen, ~has_nan | is_no_index), chosen
        if self._cotangent is None:
            return arrays.score_same(got, chosen, self.fmt, signs=False), chosen
        tied, wide, budget = x == chosen, self.fmt.widen(got), self.array_call.bound().raw_ulp
        if self.call.check == Check.GRAD:
            want = arrays.nearest_shares(wide, tied, self._cotangent)
            if convention := arrays.tie_convention(wide, tied):
                tally.conventions.setdefault("gradient at a tie", convention)
            return score(got, Exact.of(want), self.fmt, budget), self.fmt.round(want)
        # Any weighted mean of the tied tangents is right.
        least = np.min(self._cotangent, axis=1, where=tied, initial=np.inf, keepdims=True)
        greatest = np.max(self._cotangent, axis=1, where=tied, initial=-np.inf, keepdims=True)
        want = np.fmin(np.fmax(wide, least), greatest)
        scores = score(got, Exact.of(want), self.fmt, budget)
        # Between tangents this far apart, zeros or a doubled result would be right too.
        far_apart = (greatest - least >= np.fmin(np.abs(least), np.abs(greatest))).ravel() & ~scores.failing
        scores.budget[far_apart] = np.fmax(scores.budget, scores.size)[far_apart]
        return scores, want
