"""Ops that move, make or describe elements, and so are exact."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from conformance.backends.protocol import Call, NoGradient
from conformance.catalog.array_ops import Example, Structure
from conformance.families.arrays import ArrayCall, derivative, shapes_for
from conformance.families.case import Case, Context, Outputs, Trial
from conformance.formats import Array, Format, format_of
from conformance.inputs.casts import mixed, permutation
from conformance.inputs.fills import shaped
from conformance.inputs.recipes import Recipe, apply, literal
from conformance.inputs.scope import inside, is_empty, recipe_into_scope
from conformance.inputs.shapes import Shapes
from conformance.judge.arrays import score_same
from conformance.judge.scored import Point, Scored
from conformance.judge.scores import score_discrete
from conformance.judge.tally import Tally
from conformance.oracle import structure
from conformance.results import Check, Params, Scope

# The distinct values in an array of the user's shape, where that has more.
_REPEATING = 1021
# The most elements of the user's shape that a permutation, which is written out, or a diagonal may have.
_LONGEST_PERMUTATION, _LONGEST_DIAGONAL = 2**16, 2**11


def variants(op: Structure, fmt: Format) -> Sequence[Params]:
    if not op.split_by:
        return [{}]
    return [{op.split_by: value} for value in dict.fromkeys(sample.params[op.split_by] for sample in op.samples)]


def checks(op: Structure, fmt: Format, params: Params) -> Sequence[Check]:
    return (Check.FORWARD, Check.GRAD) if fmt.inexact and op.gradient != "none" else (Check.FORWARD,)


def in_quick(op: Structure, fmt: Format, params: Params, check: Check) -> bool:
    return fmt.name == ("float32" if "float32" in op.dtype_names else op.dtype_names[0])


def trials(case: Case, context: Context) -> Iterator[Trial]:
    op, fmt = case.op, case.fmt
    assert isinstance(op, Structure)
    scope = context.settings.scope
    samples = _in_scope(op, fmt, [each for each in op.samples if case.params.items() <= each.params.items()], scope)
    every = shapes_for(case, context) >= Shapes.COMMON or scope.shapes
    for sample in samples if every else samples[:1]:
        keys = [f"{position} {sample.shapes} {context.settings.seed}" for position in range(len(sample.shapes))]
        if case.check == Check.FORWARD:
            name = "permutation" if op.values == "permutation" else "edges and any bits"
            sources = [
                literal(permutation(fmt, shape, key)) if name == "permutation" else any_bits(fmt, shape, key, scope)
                for shape, key in zip(sample.shapes, keys, strict=True)
            ]
        else:
            name = "uniform"
            sources = [shaped(name, fmt, shape, key) for shape, key in zip(sample.shapes, keys, strict=True)]
        sources = [recipe_into_scope(scope, *pair, fmt) for pair in zip(op.arguments, sources, strict=True)]
        array_call = ArrayCall(case, context, name, name, tuple(sources), sample.shapes, sample.params)
        args = [source.build() for source in sources]
        outputs = structure.FUNCTIONS[op.function](*args, **sample.params)
        if case.check == Check.FORWARD:
            expect = [(format_of(output.dtype), output.shape) for output in outputs]
            yield array_call.trial(
                array_call.call(args), expect, partial(score_outputs, array_call, outputs), partial(list, outputs)
            )
        elif outputs[0].size:
            cotangent = shaped("weights", format_of(outputs[0].dtype), outputs[0].shape, keys[0])
            array_call = replace(array_call, cotangent=cotangent, wrt=tuple(range(len(args))))
            call = array_call.call(args)
            judge, answer = partial(_score_gradients, op, array_call, call), partial(_gradients, op, array_call, call)
            yield array_call.trial(call, [(fmt, shape) for shape in sample.shapes], judge, answer)


def any_bits(fmt: Format, shape: tuple[int, ...], key: str, scope: Scope) -> Recipe:
    if scope.shapes and math.prod(shape) > _REPEATING:
        return apply(np.resize, literal(mixed(fmt, (_REPEATING,), key)), shape)
    return literal(mixed(fmt, shape, key))


def _in_scope(op: Structure, fmt: Format, samples: list[Example], scope: Scope) -> list[Example]:
    if is_empty(scope, op.arguments, [fmt] * len(op.arguments)):
        return []
    if scope.shapes:
        every_params = {repr(sample.params): sample.params for sample in samples}.values()
        tried = (Example((shape,) * len(op.arguments), params) for shape in scope.shapes for params in every_params)
        samples = [sample for sample in tried if _takes(op, sample)]
    if scope.no_broadcasting and not op.signature.several_outputs:
        samples = [sample for sample in samples if len(set(sample.shapes)) == 1]
    if op.values == "permutation":
        indices = (np.arange(math.prod(sample.shapes[0])) for sample in samples)
        samples = [s for s, x in zip(samples, indices, strict=True) if inside(scope, op.arguments, [x]).all()]
    return samples


def _takes(op: Structure, sample: Example) -> bool:
    """Whether the op means anything for one of the user's shapes."""
    shape = sample.shapes[0]
    if op.values == "permutation":
        return len(shape) == 1 and shape[0] <= _LONGEST_PERMUTATION
    if op.function == "diag":
        return bool(shape) and math.prod(shape) <= _LONGEST_DIAGONAL
    if op.function == "diag_part":
        return bool(shape) and shape == shape[: len(shape) // 2] * 2
    try:
        structure.FUNCTIONS[op.function](*(np.zeros(shape, np.float32) for shape in sample.shapes), **sample.params)
    except ValueError:
        return False
    return True


def score_outputs(array_call: ArrayCall, outputs: list[Array], values: Outputs, _tally: Tally) -> list[Scored]:
    """For results that must be the very values of `outputs`."""
    found = []
    for number, (got, want) in enumerate(zip(map(np.asarray, values), outputs, strict=True)):
        message = f"output {number}" if len(outputs) > 1 else ""
        found.append(array_call.scored(score_same(got, want, format_of(got.dtype)), got, want, number, message))
    return found


def _gradient(op: Structure, array_call: ArrayCall, call: Call, position: int) -> Array:
    assert call.cotangent is not None
    if op.gradient != "follows":
        return np.zeros(array_call.shapes[position])
    cotangent = format_of(call.cotangent.dtype).widen(call.cotangent)
    return structure.pulled_back(op.function, array_call.shapes, array_call.params, cotangent, position)


def _gradients(op: Structure, array_call: ArrayCall, call: Call) -> Outputs:
    if op.gradient == "refused":
        return [NoGradient("refused", refused=True) for _ in array_call.shapes]
    return [array_call.case.fmt.array(_gradient(op, array_call, call, position)) for position in array_call.wrt]


def _score_gradients(op: Structure, array_call: ArrayCall, call: Call, values: Outputs, tally: Tally) -> list[Scored]:
    fmt, found = array_call.case.fmt, []
    assert call.cotangent is not None
    cotangent = format_of(call.cotangent.dtype).widen(call.cotangent)
    for position, (value, shape) in enumerate(zip(values, array_call.shapes, strict=True)):
        if op.gradient == "refused":
            if isinstance(value, NoGradient) and value.refused:
                found.append(Scored(score_discrete(np.ones(1), np.ones(1)), array_call.label))
            else:
                witness = Point(message="differentiating must raise an error, and did not")
                tally.fail_call("property", array_call.label, witness, wrt=(position,))
            continue
        want = _gradient(op, array_call, call, position)
        got = derivative(value, (position,), shape, fmt, tally, is_zero=not want.any())
        if got is None:
            continue
        if not want.any():
            tally.conventions[f"gradient for {op.arguments[position]}"] = "zeros" if got is value else "none"
        if shape == call.cotangent.shape or len(values) == 1 or not want.any():
            scores = score_same(got, want, fmt, signs=False)
        else:
            # A broadcast argument's gradient is a sum.
            sizes = np.abs(cotangent.real) + 1j * np.abs(cotangent.imag)
            scale = structure.pulled_back(op.function, array_call.shapes, array_call.params, sizes, position)
            budget = array_call.budget.for_one_term(fmt) * fmt.ulp(scale) / fmt.ulp(want)
            scores = score_same(got, want, fmt, budget.ravel(), signs=False)
        found.append(array_call.scored(scores, got, fmt.array(want), position))
    return found
