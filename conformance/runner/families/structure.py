"""Ops that move, make or describe elements, and so are exact."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from conformance.backends.protocol import Call, NoGradient
from conformance.catalog.array_ops import Structure
from conformance.formats import Array, Format, format_of
from conformance.inputs.casts import mixed, permutation
from conformance.inputs.fills import literal, shaped
from conformance.inputs.reach import Reach
from conformance.judge.arrays import score_same
from conformance.judge.scores import score_discrete
from conformance.judge.tally import Tally
from conformance.oracle import structure
from conformance.results import Params
from conformance.runner.case import Bench, Case, Trial
from conformance.runner.families.arrays import Probe, derivative, index_in, reach


def variants(op: Structure, fmt: Format) -> Sequence[Params]:
    if not op.split_by:
        return [{}]
    return [{op.split_by: value} for value in dict.fromkeys(sample.params[op.split_by] for sample in op.samples)]


def checks(op: Structure, fmt: Format, params: Params) -> Sequence[str]:
    return ("forward", "grad") if fmt.inexact and op.gradient != "none" else ("forward",)


def in_quick(op: Structure, fmt: Format, params: Params, check: str) -> bool:
    return fmt.name == ("float32" if "float32" in op.dtype_names else op.dtype_names[0])


def trials(case: Case, bench: Bench) -> Iterator[Trial]:
    op, fmt = case.op, case.fmt
    assert isinstance(op, Structure)
    samples = [sample for sample in op.samples if case.params.items() <= sample.params.items()]
    every = reach(case, bench) >= Reach.COMMON
    for sample in samples if every else samples[:1]:
        keys = [f"{position} {sample.shapes} {bench.settings.seed}" for position in range(len(sample.shapes))]
        if case.check == "forward":
            name, draw = ("permutation", permutation) if op.values == "permutation" else ("edges and any bits", mixed)
            sources = [literal(draw(fmt, shape, key), fmt) for shape, key in zip(sample.shapes, keys, strict=True)]
        else:
            name = "uniform"
            sources = [shaped(name, fmt, shape, key) for shape, key in zip(sample.shapes, keys, strict=True)]
        probe = Probe(case, bench, name, name, tuple(sources), sample.shapes, sample.params)
        args = [source.build() for source in sources]
        outputs = structure.FUNCTIONS[op.function](*args, **sample.params)
        if case.check == "forward":
            expect = [(format_of(output.dtype), output.shape) for output in outputs]
            yield probe.trial(probe.call(args), expect, partial(judge_outputs, probe, outputs), partial(list, outputs))
        elif outputs[0].size:
            seed = shaped("weights", format_of(outputs[0].dtype), outputs[0].shape, keys[0])
            probe = replace(probe, seed=seed, wrt=tuple(range(len(args))))
            call = probe.call(args)
            judge, answer = partial(_judge_gradients, op, probe, call), partial(_gradients, op, probe, call)
            yield probe.trial(call, [(fmt, shape) for shape in sample.shapes], judge, answer)


def judge_outputs(probe: Probe, outputs: list[Array], values: list[Array | NoGradient], tally: Tally) -> None:
    """For results that must be the very values of `outputs`."""
    for number, (got, want) in enumerate(zip(values, outputs, strict=True)):
        assert not isinstance(got, NoGradient)
        scores = score_same(got, want, format_of(got.dtype))
        probe.record(tally, scores, got, want, index_in(got.shape), message=f"output {number}" * (len(outputs) > 1))


def _gradient(op: Structure, probe: Probe, call: Call, position: int) -> Array:
    assert call.seed is not None
    if op.gradient != "follows":
        return np.zeros(probe.shapes[position])
    cotangent = format_of(call.seed.dtype).widen(call.seed)
    return structure.pulled_back(op.function, probe.shapes, probe.params, cotangent, position)


def _gradients(op: Structure, probe: Probe, call: Call) -> list[Array | NoGradient]:
    if op.gradient == "refused":
        return [NoGradient("refused", refused=True) for _ in probe.shapes]
    return [probe.case.fmt.array(_gradient(op, probe, call, position)) for position in probe.wrt]


def _judge_gradients(op: Structure, probe: Probe, call: Call, values: list[Array | NoGradient], tally: Tally) -> None:
    fmt = probe.case.fmt
    assert call.seed is not None
    cotangent = format_of(call.seed.dtype).widen(call.seed)
    for position, (value, shape) in enumerate(zip(values, probe.shapes, strict=True)):
        if op.gradient == "refused":
            if isinstance(value, NoGradient) and value.refused:
                tally.add(score_discrete(np.ones(1), np.ones(1)), probe.label, lambda _: probe.witness())
            else:
                witness = partial(replace, probe.witness(), message="differentiating must raise an error, and did not")
                tally.fail_call("property", probe.label, witness, wrt=(position,))
            continue
        want = _gradient(op, probe, call, position)
        got = derivative(value, (position,), shape, fmt, tally, is_zero=not want.any())
        if got is None:
            continue
        if not want.any():
            tally.conventions[f"gradient for {op.arguments[position]}"] = "zeros" if got is value else "none"
        if shape == call.seed.shape or len(values) == 1 or not want.any():
            scores = score_same(got, want, fmt, signs=False)
        else:
            # A broadcast argument's gradient is a sum.
            sizes = np.abs(cotangent.real) + 1j * np.abs(cotangent.imag)
            scale = structure.pulled_back(op.function, probe.shapes, probe.params, sizes, position)
            budget = probe.bound().raw_ulp * fmt.ulp(scale) / fmt.ulp(want)
            scores = score_same(got, want, fmt, budget.ravel(), signs=False)
        probe.record(tally, scores, got, fmt.array(want), index_in(shape), (position,))
