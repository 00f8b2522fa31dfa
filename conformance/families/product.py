"""Products of matrices, of stacks of them, and of vectors. All are judged as stacks of matrices."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from conformance.backends.protocol import Call
from conformance.catalog.array_ops import Product
from conformance.catalog.as_formula import of_product
from conformance.families.array_trial import trials_of_first_call
from conformance.families.arrays import ArrayCall, Shape, derivative, shapes_for
from conformance.families.case import Case, Context, Outputs, Trial
from conformance.formats import Array, Format
from conformance.inputs import products as inputs
from conformance.inputs.fills import SEEDED, region, shaped
from conformance.inputs.products import Operand, Sizes
from conformance.inputs.recipes import Recipe
from conformance.inputs.scope import is_empty, recipe_into_scope
from conformance.inputs.shapes import Shapes
from conformance.judge import arrays
from conformance.judge.scored import Scored
from conformance.judge.scores import Scores, score_discrete
from conformance.judge.tally import Tally
from conformance.oracle import products
from conformance.oracle.wide import ArrayReference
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
    for number, (sizes, pair) in enumerate(inputs.samples(op, fmt, case.check, extent, scope)):
        key = str(context.settings.seed) if pair in SEEDED else ""
        a, b = inputs.operands(op, sizes, fmt, case.params, broadcasts=not scope.no_broadcasting)
        result = inputs.result(a, b)
        matrices = inputs.matrices(pair, fmt, a, b, key)
        array_call = ArrayCall(
            case,
            context,
            generator=pair,
            label=region(pair, sizes.size_class),
            sources=tuple(
                recipe_into_scope(scope, name, form.stored_source(source), fmt)
                for name, form, source in zip("ab", (a, b), matrices, strict=True)
            ),
            shapes=(a.stored_shape, b.stored_shape),
            params=case.params | ({"axis": sizes.axis} if op.operands == "vectors" else {}),
            strided=sizes.strided and context.traits.has_strides and not scope.contiguous_only,
            seeded=bool(key),
            size_class=sizes.size_class,
        )
        if case.check.is_second_order:
            formula = of_product(op, sizes.size_class, (a.stored_shape, b.stored_shape), array_call.params)
            sources = dict(zip("ab", array_call.sources, strict=True))
            yield from trials_of_first_call(formula, case, context, sources, pair, array_call.label)
            return
        for wrt, cotangent_form, kind in _cotangents(case.check, (a, b), result, one_hot=number == 0):
            cotangent: Recipe | None = None
            if cotangent_form:
                cotangent = cotangent_form.stored_source(
                    shaped(kind, fmt, cotangent_form.shape, pair if number else key)
                )
            generator = f"{pair} with a one-hot seed" if kind == "one-hot" else pair
            named = replace(array_call, wrt=wrt, cotangent=cotangent, generator=generator)
            run = _ProductRun(named, named.call(repeat=number == 0), sizes, (a, b), result, cotangent_form)
            yield named.trial(
                run.call, [(fmt, output.stored_shape) for output in run.outputs], run.score, run.answer, run.locate
            )


def _cotangents(
    check: Check, operands: tuple[Operand, Operand], result: Operand, *, one_hot: bool
) -> Iterator[tuple[tuple[int, ...], Operand | None, str]]:
    """For each call: the arguments to differentiate by, what the cotangent is shaped like, and its fill."""
    if check == Check.FORWARD:
        yield (), None, ""
        return
    for kind in ("weights", "one-hot")[: 1 + one_hot]:
        if check == Check.GRAD:
            yield (0, 1), result, kind
        else:
            yield from (((position,), operand, kind) for position, operand in enumerate(operands))


@dataclass
class _ProductRun:
    array_call: ArrayCall
    call: Call
    sizes: Sizes
    operands: tuple[Operand, Operand]
    result: Operand
    cotangent_form: Operand | None
    _references: dict[tuple[int, ...], ArrayReference] = field(default_factory=dict)

    @property
    def outputs(self) -> Sequence[Operand]:
        return self.operands if self.call.check == Check.GRAD else (self.result,)

    def score(self, values: Outputs, tally: Tally) -> list[Scored]:
        fmt, found = self.array_call.case.fmt, []
        for number, (value, output) in enumerate(zip(values, self.outputs, strict=True)):
            wrt = self.array_call.wrt[number : number + 1]
            if (got := derivative(value, wrt, output.stored_shape, fmt, tally)) is not None:
                found.append(self.array_call.scored(*self._score(got, output, wrt, tally), number))
        return found

    def locate(self, number: int, flat: int) -> Shape:
        output = self.outputs[number]
        numbers = output.stored(np.arange(np.prod(output.shape)).reshape(output.shape))
        return tuple(np.argwhere(numbers == flat)[0].tolist())

    def answer(self) -> Outputs:
        fmt, (a, b) = self.array_call.case.fmt, self._matrices()
        if not fmt.inexact:
            return [self.result.stored(products.of_integers(a, b, fmt.dtype))]
        references = (self._own_reference(self.array_call.wrt[n : n + 1]) for n in range(len(self.outputs)))
        pairs = zip(self.outputs, references, strict=True)
        return [output.stored(fmt.array(r.exact.rounded(fmt)).reshape(output.shape)) for output, r in pairs]

    def _matrices(self) -> list[Array]:
        pairs = zip(self.operands, self.call.args, strict=True)
        return [self.array_call.case.fmt.widen(form.matrices(array)) for form, array in pairs]

    def _score(self, stored: Array, output: Operand, wrt: tuple[int, ...], tally: Tally) -> tuple[Scores, Array, Array]:
        """The scores, then the results and the right values as matrices."""
        fmt, got = self.array_call.case.fmt, output.matrices(stored)
        a, b = self._matrices()
        if fmt.inexact:
            bound = self.array_call.bound(constant=self.array_call.generator in ("ones", "tenths"))
            reference = self._own_reference(wrt)

            def rescore() -> Scores | None:
                left, right = arrays.flushed(a, fmt), arrays.flushed(b, fmt)
                if left is None and right is None:
                    return None
                return bound.score(
                    got, self._reference(a if left is None else left, b if right is None else right, wrt)
                )

            scores = arrays.mark_flushes(bound.score(got, reference), rescore)
            want = reference.exact.rounded(fmt)
            arrays.plot_by_length(tally, int(reference.count.max(initial=0)), scores)
        else:
            want = products.of_integers(a, b, got.dtype)
            scores = score_discrete(got, want)
        return (scores, got.conj(), want.conj()) if output.conjugated else (scores, got, want)

    def _own_reference(self, wrt: tuple[int, ...]) -> ArrayReference:
        if wrt not in self._references:
            a, b = self._matrices()
            reference = self._reference(a, b, wrt)
            if self.array_call.in_tf32:
                # A cut moves a subnormal as far as it moves the least normal value.
                tiny = self.array_call.case.fmt.tiny
                a, b = (np.where((x != 0) & (np.abs(x) < tiny), tiny, x) for x in (a, b))
                reference = replace(reference, scale=self._reference(a, b, wrt).scale)
            self._references[wrt] = reference
        return self._references[wrt]

    def _reference(self, a: Array, b: Array, wrt: tuple[int, ...]) -> ArrayReference:
        fmt, method = self.array_call.case.fmt, self.array_call.method
        if self.cotangent_form and self.call.cotangent is not None:
            cotangent = fmt.widen(self.cotangent_form.matrices(self.call.cotangent))
            if self.call.check == Check.GRAD:
                return products.pulled_back(a, b, cotangent, wrt[0], fmt, method)
            a, b = (cotangent, b) if wrt == (0,) else (a, cotangent)
        return products.product(a, b, fmt, method)
