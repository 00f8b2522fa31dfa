"""Conversions between dtypes."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import product

import numpy as np

from conformance.backends.protocol import Call, Replay
from conformance.catalog.array_ops import Cast
from conformance.families.arrays import ArrayCall, derivative, index_in, shapes_for
from conformance.families.case import Case, Context, Outputs, Trial, Witness
from conformance.families.structure import any_bits, score_outputs
from conformance.formats import FORMATS, Array, Format, format_of, typed
from conformance.inputs import casts as inputs
from conformance.inputs.layouts import MOST_CALLS, main_shape
from conformance.inputs.recipes import Recipe, apply, literal
from conformance.inputs.scope import into_scope, is_empty, recipe_into_scope
from conformance.inputs.shapes import Shapes
from conformance.judge import casts as judge
from conformance.judge.arrays import flushed, mark_flushes
from conformance.judge.noise import with_plain_noise
from conformance.judge.profile import Budget
from conformance.judge.regions import Axis, complex_axes
from conformance.judge.scored import Point, Sampling, Scored
from conformance.judge.scores import Scores, score, score_discrete
from conformance.judge.tally import Tally
from conformance.oracle import casts
from conformance.oracle.exact import Exact
from conformance.results import Check, Finding, Params

Codes = Callable[[], tuple[Exact, Exact]]
# The elements of a user's shape that the oracle can quantize, which it does one by one.
_MOST_QUANTIZED = 2**16


@dataclass(frozen=True)
class _Function:
    trials: Callable[[Case, Context], Iterator[Trial]]
    targets: Callable[[Format], Iterable[Format]] | None = None  # the dtypes that it takes a dtype to, if it has them


def variants(op: Cast, fmt: Format) -> Sequence[Params]:
    if targets := _FUNCTIONS[op.function].targets:
        return [{"dtype": target.name} for target in targets(fmt)]
    return op.variants or [{}]


def checks(op: Cast, fmt: Format, params: Params) -> Sequence[Check]:
    if not op.signature.by_element:
        return (Check.FORWARD,)
    target = format_of(params["dtype"])
    smooth = all(f.inexact and f.bits >= 16 for f in (fmt, target)) and (fmt.kind, target.kind) != ("complex", "float")
    return (Check.FORWARD, Check.GRAD) if smooth else (Check.FORWARD,)


def in_quick(op: Cast, fmt: Format, params: Params, check: Check) -> bool:
    if not op.signature.by_element:
        return fmt.name == "float32"
    pair = {fmt.name, params["dtype"]}
    return pair == {"float16", "float64"} or (check == Check.FORWARD and "float32" in pair)


def trials(case: Case, context: Context) -> Iterator[Trial]:
    assert isinstance(case.op, Cast)
    if is_empty(context.settings.scope, ["x"], [case.fmt]):
        return iter(())
    return _FUNCTIONS[case.op.function].trials(case, context)


def _astype(case: Case, context: Context) -> Iterator[Trial]:
    source, target, seed = case.fmt, format_of(case.params["dtype"]), context.settings.seed
    scope = context.settings.scope
    if case.check == Check.GRAD:
        for shape in scope.shapes or [(inputs.PADDING,)]:
            x = into_scope(scope, "x", source.array(np.full(shape, 1.5)))
            yield _Conversion(
                case, context, x, np.resize(inputs.cotangents(target, seed), shape), is_sample=True
            ).trial()
        return
    values, added = inputs.in_scope(inputs.cast_inputs(source, target, seed), source, scope)
    if scope.shapes:
        yield from (_Conversion(case, context, x).trial() for x in _in_shapes(values, scope.shapes))
        return
    yield _Conversion(case, context, values, added=added).trial()
    # Short arrays take a library's scalar path. Where shapes cost, two targets stand for all.
    common = target.name in ("float16", "int32") or not context.traits.compiles_each_shape
    if common and shapes_for(case, context) >= Shapes.COMMON:
        for x in inputs.short_inputs(source):
            new = None if added is None else np.ones(x.size, bool)
            yield _Conversion(case, context, into_scope(scope, "x", x), short=True, added=new).trial()


def _in_shapes(values: Array, shapes: Sequence[tuple[int, ...]]) -> Iterator[Array]:
    """All the values in one of the user's shapes, and some from all over in each other."""
    for shape in shapes:
        size = math.prod(shape)
        calls = min(-(-len(values) // size), MOST_CALLS) if shape == main_shape(shapes) else 1
        # An odd step meets both ends of a range, and both even and odd bit patterns.
        step = len(values) // (calls * size) | 1
        yield from (np.asarray(x) for x in np.resize(values[::step], (calls, *shape)))


def point_trial(case: Case, context: Context, x: Array) -> Trial:
    """Judges `astype` on the 1-d array `x`. A gradient is that of a cotangent of ones."""
    cotangent = np.ones(x.shape, format_of(case.params["dtype"]).dtype) if case.check == Check.GRAD else None
    return _Conversion(case, context, x, cotangent).trial()


@dataclass
class _Conversion:
    """One call of `astype`. Its gradient is the cotangent, converted back."""

    case: Case
    context: Context
    x: Array
    cotangent: Array | None = None
    short: bool = False
    is_sample: bool = False
    added: Array | None = None  # the values that a run without a scope lacks

    @property
    def converted(self) -> Array:
        return (self.x if self.cotangent is None else self.cotangent).ravel()

    @property
    def result(self) -> Format:
        return format_of(self.case.params["dtype"]) if self.cotangent is None else self.case.fmt

    @property
    def wrt(self) -> tuple[int, ...]:
        return () if self.cotangent is None else (0,)

    @property
    def budget(self) -> Budget:
        return self.context.settings.profile.budget(self.case.op, self.result, self.case.check)

    def _call(self, x: Array, cotangent: Array | None) -> Call:
        return Call(self.case.name, (x,), self.case.params, self.case.check, (self.wrt,) if self.wrt else (), cotangent)

    def trial(self) -> Trial:
        case, call = self.case, self._call(self.x, self.cotangent)
        # The Array API lets a library refuse to drop an imaginary part.
        lossy = case.fmt.kind == "complex" and self.result.kind in ("float", "int")
        label = "complex to real" if lossy else "short arrays" if self.short else "all values"
        return Trial(call, [(self.result, self.x.shape)], self.score, label, self.explain, lossy, self.answer)

    def answer(self) -> Outputs:
        """Overflow to a format without infinities saturates, which is one of the right conventions."""
        result, budget = self.result, self.budget
        conventions = dict.fromkeys(("overflow", "infinity"), judge.SATURATES)
        want = judge.score_cast(np.zeros(self.x.size, result.dtype), self.converted, result, budget, conventions)[1]
        return [result.array(want).reshape(self.x.shape)]

    def score(self, values: Outputs, tally: Tally) -> list[Scored]:
        result, given, budget = self.result, self.converted, self.budget
        if (output := derivative(values[0], self.wrt, self.x.shape, result, tally)) is None:
            return []
        scores, want = judge.score_cast(output.ravel(), given, result, budget, tally.conventions)
        x = self.case.fmt.widen(self.x).ravel()
        if self.case.fmt.kind == "complex":
            axes = complex_axes("x", x)
            axes = axes if result.kind in ("complex", "bool") else axes[:1]
        else:
            axes = [Axis("x", x.astype(np.float64), of="float" if self.case.fmt.inexact else "integer")]
        columns, sampling = (self.x.ravel(), given, want, output.ravel()), Sampling(False) if self.is_sample else None
        scores = with_plain_noise(scores, budget, result)
        return [Scored(scores, axes, columns, self.wrt, moved=self.added, sampling=sampling)]

    def explain(self, finding: Finding, point: Point) -> Witness:
        if point.error is None:
            # The runner cannot tell which element of a long array was at fault, so only a rerun shows it.
            return Witness(replay=Replay(self._call(self.x, None), (literal(self.x).source,)) if self.short else None)
        x, given, want, got = point.arrays()
        fmt, target, result = self.case.fmt, format_of(self.case.params["dtype"]), format_of(got.dtype)
        keeps_shape = self.short or bool(self.context.settings.scope.shapes)
        shape = self.x.shape if keeps_shape else (inputs.PADDING,)
        recipes = [literal(x), literal(given)] if self.wrt else [literal(x)]
        if is_nan := fmt.kind == "float" and bool(np.isnan(fmt.widen(x))[0]):
            bits = x.view(f"u{x.itemsize}")
            recipes[0] = Recipe(f"np.array([{bits[0]:#x}], 'u{x.itemsize}')", bits.copy).then("view", fmt)
        filled = [apply(np.resize, recipe, shape) for recipe in recipes]
        call = self._call(filled[0].build(), filled[1].build() if self.wrt else None)
        index = index_in(shape, (point.index or 0) if keeps_shape else 0)
        # `eval` takes a long array of one value, and cannot be given a NaN's payload.
        evaluable = not (keeps_shape or self.wrt or is_nan)
        return Witness(
            inputs=[fmt.encode(x[0])],
            got=result.encode(got[0]),
            want=result.encode(want[0]),
            cotangent=target.encode(given[0]) if self.wrt else None,
            why=self.budget.why if result.inexact else "exact",
            length=self.x.size if self.short and shape else None,
            layout=None if shape else "0-d",
            eval_arguments=[typed(fmt.encode(x[0])), "--param", f"dtype={target.name}"] if evaluable else None,
            replay=Replay(call, tuple(recipe.text for recipe in filled), index, repr(result.widen(want).item())),
        )


def _bitcast(case: Case, context: Context) -> Iterator[Trial]:
    source, target = case.fmt, format_of(case.params["dtype"])
    packed = (target.bits // source.bits,) if target.bits > source.bits else ()
    rare = shapes_for(case, context) >= Shapes.LONGEST
    scope, ours = context.settings.scope, [(64, *packed), *((*shape, *packed) for shape in inputs.SHAPES if rare)]
    for shape in [each for each in scope.shapes if not packed or each[-1:] == packed] if scope.shapes else ours:
        text = recipe_into_scope(scope, "x", any_bits(source, shape, f"{shape} {context.settings.seed}", scope), source)
        array_call = ArrayCall(
            case, context, "edges and any bits", "edges and any bits", (text,), (shape,), case.params
        )
        call = array_call.call()
        want = casts.bitcast(call.args[0], target)
        yield array_call.trial(
            call, [(target, want.shape)], partial(score_outputs, array_call, [want]), partial(list, [want])
        )


def _to_bool(case: Case, context: Context) -> Iterator[Trial]:
    fmt, scope = case.fmt, context.settings.scope
    shapes = scope.shapes or ([(), (1,), *inputs.SHAPES[1:]] if shapes_for(case, context) >= Shapes.COMMON else [()])
    zero = into_scope(scope, "x", np.zeros(1, fmt.dtype))
    sources = [literal(np.asarray(value)) for value in into_scope(scope, "x", inputs.edges(fmt)) if () in shapes]
    sources += [apply(np.resize, literal(zero), shape) for shape in shapes if shape]
    for source in sources:
        x = source.build()
        name = "zeros" if x.ndim else "scalar"
        array_call = ArrayCall(case, context, name if x.ndim else f"scalar {x}", name, (source,), (x.shape,))
        answer: Callable[[], Outputs] = partial(list, [casts.to_bool(x)])
        yield array_call.trial(
            array_call.call([x]), [(FORMATS["bool"], ())], partial(_score_to_bool, array_call, x), answer
        )


def _score_to_bool(array_call: ArrayCall, x: Array, values: Outputs, _tally: Tally) -> list[Scored]:
    got, want, fmt = np.asarray(values[0]), casts.to_bool(x), array_call.case.fmt

    def rescore() -> Scores | None:
        without = flushed(fmt.widen(x), fmt)
        return None if without is None else score_discrete(got, casts.to_bool(without))

    return [array_call.scored(mark_flushes(score_discrete(got, want), rescore), got, want)]


def _quantize(case: Case, context: Context) -> Iterator[Trial]:
    fmt, scope = case.fmt, context.settings.scope
    params: Params = {"range": None} | case.params
    shapes = [shape for shape in scope.shapes if math.prod(shape) <= _MOST_QUANTIZED] if scope.shapes else [(512,)]
    for (name, recipe), shape in product(inputs.quantization_inputs(context.settings.seed).items(), shapes):
        source = recipe_into_scope(scope, "x", recipe.rounded(fmt), fmt)
        source = apply(np.resize, source, shape) if scope.shapes else source
        if not (x := source.build()).any():
            continue  # zeros alone give no step
        array_call = ArrayCall(case, context, name, name, (source,), (x.shape,), params)
        right = cache(partial(_quantized, array_call, x))
        scoring, answer = partial(_score_quantized, array_call, right), partial(_quantized_answer, fmt, right)
        yield array_call.trial(array_call.call([x]), [(fmt, x.shape)], scoring, answer)


def _quantized(array_call: ArrayCall, x: Array) -> tuple[Exact, Exact]:
    """The right values, and those of the other code where a tie is in doubt."""
    fmt, limits, mode = array_call.case.fmt, array_call.params["range"], array_call.params["round_mode"]
    return casts.quantized(fmt.widen(x), fmt, limits, mode, doubt=judge.QUANTIZING_ROUNDINGS * fmt.eps)


def _quantized_answer(fmt: Format, right: Codes) -> Outputs:
    return [fmt.array(right()[0].rounded(fmt))]


def _score_quantized(array_call: ArrayCall, right: Codes, values: Outputs, _tally: Tally) -> list[Scored]:
    got, fmt, budget = (
        np.ravel(np.asarray(values[0])),
        array_call.case.fmt,
        array_call.budget.for_one_term(array_call.case.fmt),
    )
    exact, other = copy.deepcopy(right())
    nearer = np.abs(fmt.widen(got) - other.hi) < np.abs(fmt.widen(got) - exact.hi)
    exact[nearer] = other[nearer]
    return [array_call.scored(score(got, exact, fmt, budget), got, exact.rounded(fmt))]


_FUNCTIONS = {
    "astype": _Function(_astype, lambda fmt: FORMATS.values()),
    "bitcast": _Function(_bitcast, inputs.bitcast_targets),
    "to_bool": _Function(_to_bool),
    "quantize_and_dequantize": _Function(_quantize),
}
