"""Conversions between dtypes."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from conformance.backends.protocol import Call, NoGradient, Outcome, Replay
from conformance.catalog.array_ops import Cast
from conformance.formats import FORMATS, Array, Format, format_of
from conformance.inputs import casts as inputs
from conformance.inputs.fills import Source, dtype_text, literal
from conformance.inputs.reach import Reach
from conformance.judge import casts as judge
from conformance.judge.arrays import flushed, mark_flushes
from conformance.judge.noise import with_plain_noise
from conformance.judge.regions import Axis, complex_axes
from conformance.judge.scores import Scores, score, score_discrete
from conformance.judge.tally import Sampling, Tally, Witness
from conformance.oracle import casts
from conformance.oracle.exact import Exact
from conformance.results import Params
from conformance.runner.case import Bench, Case, Trial
from conformance.runner.families.arrays import Answer, Probe, derivative, index_in, reach
from conformance.runner.families.structure import judge_outputs
from conformance.runner.spelling import typed

Codes = Callable[[], tuple[Exact, Exact]]


def variants(op: Cast, fmt: Format) -> Sequence[Params]:
    if op.function == "astype":
        return [{"dtype": name} for name in FORMATS]
    if op.function == "bitcast":
        return [{"dtype": target.name} for target in inputs.bitcast_targets(fmt)]
    return op.variants or [{}]


def checks(op: Cast, fmt: Format, params: Params) -> Sequence[str]:
    if op.function != "astype":
        return ("forward",)
    target = format_of(params["dtype"])
    smooth = all(f.inexact and f.bits >= 16 for f in (fmt, target)) and (fmt.kind, target.kind) != ("complex", "float")
    return ("forward", "grad") if smooth else ("forward",)


def in_quick(op: Cast, fmt: Format, params: Params, check: str) -> bool:
    if op.function != "astype":
        return fmt.name == "float32"
    pair = {fmt.name, params["dtype"]}
    return pair == {"float16", "float64"} or (check == "forward" and "float32" in pair)


def trials(case: Case, bench: Bench) -> Iterator[Trial]:
    assert isinstance(case.op, Cast)
    return _TRIALS[case.op.function](case, bench)


def _astype(case: Case, bench: Bench) -> Iterator[Trial]:
    source, target, seed = case.fmt, format_of(case.params["dtype"]), bench.settings.seed
    if case.check == "grad":
        cotangent = inputs.cotangents(target, seed)
        yield _Conversion(case, bench, source.array(np.full(cotangent.shape, 1.5)), cotangent, is_sample=True).trial()
        return
    yield point_trial(case, bench, inputs.cast_inputs(source, target, seed))
    # Short arrays take a library's scalar path. Where shapes cost, two targets stand for all.
    common = target.name in ("float16", "int32") or not bench.traits.compiles_each_shape
    if common and reach(case, bench) >= Reach.COMMON:
        for x in inputs.short_inputs(source):
            yield _Conversion(case, bench, x, short=True).trial()


def point_trial(case: Case, bench: Bench, x: Array) -> Trial:
    """Judges `astype` on the 1-d array `x`. A gradient is that of a cotangent of ones."""
    cotangent = np.ones(x.shape, format_of(case.params["dtype"]).dtype) if case.check == "grad" else None
    return _Conversion(case, bench, x, cotangent).trial()


@dataclass
class _Conversion:
    """One call of `astype`. Its gradient is the cotangent, converted back."""

    case: Case
    bench: Bench
    x: Array
    cotangent: Array | None = None
    short: bool = False
    is_sample: bool = False

    @property
    def converted(self) -> Array:
        return (self.x if self.cotangent is None else self.cotangent).ravel()

    @property
    def result(self) -> Format:
        return format_of(self.case.params["dtype"]) if self.cotangent is None else self.case.fmt

    @property
    def wrt(self) -> tuple[int, ...]:
        return () if self.cotangent is None else (0,)

    def trial(self) -> Trial:
        case = self.case
        call = Call(case.name, (self.x,), case.params, case.check, (self.wrt,) if self.wrt else (), self.cotangent)
        # The Array API lets a library refuse to drop an imaginary part.
        lossy = case.fmt.kind == "complex" and self.result.kind in ("float", "int")
        label = "complex to real" if lossy else "short arrays" if self.short else "all values"
        return Trial(call, [(self.result, self.x.shape)], self.judge, label, self.blame, lossy, self.answer)

    def answer(self) -> list[Array | NoGradient]:
        """Overflow to a format without infinities saturates, which is one of the right conventions."""
        result, budget = self.result, self.bench.settings.profile.budget(self.case.op, self.result, self.case.check)
        conventions = dict.fromkeys(("overflow", "infinity"), judge.SATURATES)
        want = judge.score_cast(np.zeros(self.x.size, result.dtype), self.converted, result, budget, conventions)[1]
        return [result.array(want).reshape(self.x.shape)]

    def blame(self, _outcome: Outcome) -> Witness:
        # The runner cannot tell which element of a long array was at fault, so only a rerun shows it.
        if not self.short:
            return Witness()
        return Witness(replay=Replay(self.case.name, (literal(self.x, self.case.fmt).text,), self.case.params))

    def judge(self, values: list[Array | NoGradient], tally: Tally) -> None:
        result, given = self.result, self.converted
        output = derivative(values[0], self.wrt, self.x.shape, result, tally)
        if output is None:
            return
        got, budget = (output.ravel(), self.bench.settings.profile.budget(self.case.op, result, self.case.check))
        scores, want = judge.score_cast(got, given, result, budget, tally.conventions)
        tally.arguments = ["x"]
        x = self.case.fmt.widen(self.x).ravel()
        if self.case.fmt.kind == "complex":
            axes = complex_axes("x", x)
            axes = axes if result.kind in ("complex", "bool") else axes[:1]
        else:
            axes = [Axis("x", x.astype(np.float64), of="float" if self.case.fmt.inexact else "integer")]
        columns = (self.x.ravel(), given, got, want)
        describe = partial(_witness, self.case, self.x.shape if self.short else None, budget.why)
        sampling = Sampling(fixed=False) if self.is_sample else None
        scores = with_plain_noise(scores, budget, result)
        tally.add(scores, axes, lambda i: describe(i, *(a[i] for a in columns)), wrt=self.wrt, sampling=sampling)


def _witness(
    case: Case, shape: tuple[int, ...] | None, why: str, position: int, x: Array, given: Array, got: Array, want: Array
) -> Witness:
    target, result = format_of(case.params["dtype"]), format_of(got.dtype)
    whole = (inputs.PADDING,) if shape is None else shape

    def filled(value: Array, fmt: Format) -> str:
        text = literal(np.reshape(value, 1), fmt).text
        if is_nan and value is x:
            unsigned = f"u{fmt.dtype.itemsize}"
            text = f"np.array([{int(x.view(unsigned)):#x}], {unsigned!r}).view({dtype_text(fmt)})"
        return f"np.resize({text}, {whole})"

    grad, is_nan = case.check == "grad", case.fmt.kind == "float" and bool(np.isnan(case.fmt.widen(x)))
    # `eval` takes a long array of one value, and cannot be given a NaN's payload.
    evaluable = shape is None and not grad and not is_nan
    return Witness(
        inputs=[case.fmt.encode(x)],
        got=result.encode(got),
        want=result.encode(want),
        cotangent=target.encode(given) if grad else None,
        why=why if result.inexact else "exact",
        length=int(np.prod(shape)) if shape else None,
        layout="0-d" if shape == () else None,
        eval_arguments=[typed(case.fmt.encode(x)), "--param", f"dtype={target.name}"] if evaluable else None,
        replay=Replay(
            case.name,
            (filled(x, case.fmt),),
            case.params,
            case.check,
            wrt=(0,) * grad,
            seed=filled(given, target) if grad else None,
            index=(0,) if shape is None else index_in(shape)(position),
            want=repr(result.widen(want).item()),
        ),
    )


def _bitcast(case: Case, bench: Bench) -> Iterator[Trial]:
    source, target = case.fmt, format_of(case.params["dtype"])
    packed = (target.bits // source.bits,) * (target.bits > source.bits)
    rare = reach(case, bench) >= Reach.LONGEST
    for shape in [(64, *packed), *((*shape, *packed) for shape in inputs.SHAPES if rare)]:
        text = literal(inputs.mixed(source, shape, f"{shape} {bench.settings.seed}"), source)
        probe = Probe(case, bench, "edges and any bits", "edges and any bits", (text,), (shape,), case.params)
        call = probe.call()
        want = casts.bitcast(call.args[0], target)
        yield probe.trial(call, [(target, want.shape)], partial(judge_outputs, probe, [want]), partial(list, [want]))


def _to_bool(case: Case, bench: Bench) -> Iterator[Trial]:
    fmt = case.fmt
    arrays = [np.asarray(value) for value in inputs.edges(fmt)]
    if reach(case, bench) >= Reach.COMMON:
        arrays += [np.zeros(shape, fmt.dtype) for shape in ((1,), *inputs.SHAPES[1:])]
    for x in arrays:
        name = "zeros" if x.ndim else "scalar"
        probe = Probe(case, bench, name if x.ndim else f"scalar {x}", name, (literal(x, fmt),), (x.shape,))
        answer: Answer = partial(list, [casts.to_bool(x)])
        yield probe.trial(probe.call([x]), [(FORMATS["bool"], ())], partial(_judge_to_bool, probe, x), answer)


def _judge_to_bool(probe: Probe, x: Array, values: list[Array | NoGradient], tally: Tally) -> None:
    got, want, fmt = np.asarray(values[0]), casts.to_bool(x), probe.case.fmt

    def rescore() -> Scores | None:
        without = flushed(fmt.widen(x), fmt)
        return None if without is None else score_discrete(got, casts.to_bool(without))

    probe.record(tally, mark_flushes(score_discrete(got, want), rescore), got, want, index_in(()))


def _quantize(case: Case, bench: Bench) -> Iterator[Trial]:
    fmt = case.fmt
    params: Params = {"range": None} | case.params
    for name, text in inputs.quantization_inputs(bench.settings.seed).items():
        source = Source(f"({text}){'.astype(np.float32)' * fmt.narrow}.astype({dtype_text(fmt)})")
        x = source.build()
        probe = Probe(case, bench, name, name, (source,), (x.shape,), params)
        right = cache(partial(_quantized, probe, x))
        judging, answer = partial(_judge_quantized, probe, right), partial(_quantized_answer, fmt, right)
        yield probe.trial(probe.call([x]), [(fmt, x.shape)], judging, answer)


def _quantized(probe: Probe, x: Array) -> tuple[Exact, Exact]:
    """The right values, and those of the other code where a tie is in doubt."""
    fmt, limits, mode = probe.case.fmt, probe.params["range"], probe.params["round_mode"]
    return casts.quantized(fmt.widen(x), fmt, limits, mode, doubt=judge.QUANTIZING_ROUNDINGS * fmt.eps)


def _quantized_answer(fmt: Format, right: Codes) -> list[Array | NoGradient]:
    return [fmt.array(right()[0].rounded(fmt))]


def _judge_quantized(probe: Probe, right: Codes, values: list[Array | NoGradient], tally: Tally) -> None:
    got, fmt, budget = np.asarray(values[0]), probe.case.fmt, probe.bound().raw_ulp
    exact, other = copy.deepcopy(right())
    nearer = np.abs(fmt.widen(got) - other.hi) < np.abs(fmt.widen(got) - exact.hi)
    exact[nearer] = other[nearer]
    probe.record(tally, score(got, exact, fmt, budget), got, exact.rounded(fmt), index_in(got.shape))


_TRIALS: dict[str, Callable[[Case, Bench], Iterator[Trial]]] = {
    "astype": _astype,
    "bitcast": _bitcast,
    "to_bool": _to_bool,
    "quantize_and_dequantize": _quantize,
}
