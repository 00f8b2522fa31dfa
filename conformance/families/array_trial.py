"""One call of an op with an array formula: what is sent, and how what comes back is scored."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from conformance.backends.protocol import Call, NoGradient, Replay
from conformance.engine.constant_rows import ShortRows, shortened
from conformance.engine.model import Model
from conformance.engine.sampler import Remember, Sampler
from conformance.engine.stopping import Answer
from conformance.families.array_question import Question
from conformance.families.array_scores import BudgetTests, score_identity
from conformance.families.arrays import derivative, index_in
from conformance.families.case import Context, Outputs, Trial, Witness
from conformance.formats import Array, format_of
from conformance.inputs.arguments import argument
from conformance.inputs.recipes import Recipe
from conformance.inputs.scope import named_in_scope
from conformance.judge.arrays import flushed, mark_flushes, note, plot_by_length
from conformance.judge.limits import HARD_FACTOR, STEADY
from conformance.judge.ordinary import is_ordinary
from conformance.judge.profile import Budget
from conformance.judge.scored import Point, Sampling, Scored
from conformance.judge.scores import Scores, score_discrete
from conformance.judge.tally import NO_REFERENCE, Tally
from conformance.oracle.cache import cached
from conformance.program.arrays import moving
from conformance.program.arrays.evaluation import Program
from conformance.program.arrays.linear_algebra import by_norm
from conformance.program.arrays.node import Node, cast, placeholder
from conformance.results import ERROR_CAP, ArrayWitness, Check, Finding


def seeds_for(question: Question, key: str) -> Iterator[list[Recipe]]:
    """Its extra inputs. A long call's gradient also gets equal cotangents, whose sums stall in a narrow type."""
    is_long_sum = question.form.long and question.case.check == Check.GRAD
    for fill in ("weights", "positive")[: 1 + is_long_sum]:
        yield [
            argument(fill, node.fmt, node.shape, f"{at} {key}", hermitian=hermitian)
            for at, (node, hermitian) in enumerate(question.extra_inputs)
        ]


@dataclass
class ArrayRun:
    question: Question
    context: Context
    sources: list[Recipe]  # of the arguments, and then of the question's extra inputs
    fill: str
    label: str
    is_seeded: bool = False
    is_repeated: bool = False
    generator: str = ""  # how a witness names its inputs, if the fill does not say it all
    length: int = 0  # of its sums, to plot its errors by
    fewest_runs: int = STEADY  # at ordinary inputs

    def trial(self, *, may_raise: bool | None = None) -> Trial:
        expect = [(node.fmt, node.shape) for node in self.question.results]
        may_raise = self._has_no_value if may_raise is None else may_raise
        return Trial(self.call, expect, self.score, self.label, self.explain, may_raise, self.answer)

    @property
    def _is_ordinary(self) -> bool:
        """Only such inputs give a resolution, so the others need no more noise runs than it takes to pass."""
        return bool(is_ordinary(self.label))

    @property
    def _has_no_value(self) -> bool:
        return self.fill in (*self.question.op.undefined, *self.question.op.invalid)

    @cached_property
    def arrays(self) -> list[Array]:
        return [source.build() for source in self.sources]

    @cached_property
    def _sent(self) -> list[Recipe]:
        question, at = self.question, len(self.question.traced.inputs)
        if question.case.check != Check.JVP2:
            return self.sources
        # It moves its first argument by a step of zero along the inner tangent.
        inner = question.extra_inputs[0][0]
        return [*self.sources[:at], argument("zeros", inner.fmt, inner.shape, ""), *self.sources[at:]]

    @cached_property
    def call(self) -> Call:
        question, built = self.question, dict(zip(map(id, self.sources), self.arrays, strict=True))
        arrays = [built[id(source)] if id(source) in built else source.build() for source in self._sent]
        seed = arrays.pop() if question.wrt else None
        return Call(
            question.name(), tuple(arrays), question.params, question.case.check, question.wrt_in_call, seed,
            strided=question.form.strided, repeat=self.is_repeated,
        )  # fmt: skip

    @property
    def budget(self) -> Budget:
        case = self.question.case
        return self.context.settings.profile.budget(case.op, case.fmt, case.check)

    @cached_property
    def _inputs(self) -> dict[Node, Array]:
        nodes = [*self.question.traced.inputs.values(), *(node for node, _ in self.question.extra_inputs)]
        return dict(zip(nodes, self.arrays, strict=True))

    @cached_property
    def _short(self) -> ShortRows | None:
        (x, values), *others = self._inputs.items()
        return None if others else shortened(self.question.model.program.outputs, x, values)

    def _tests_at(self, inputs: dict[Node, Array]) -> BudgetTests:
        question, op, fmt = self.question, self.question.op, self.question.case.fmt
        model = Model(self._short.outputs) if self._short else question.model
        key = f"{op} {question.form} {fmt.name} {question.case.check} {question.wrt} {model.sites.precision}"
        remember: Remember | None = None
        if self.context.settings.cache:
            remember = lambda step, compute: cached([key, step, *inputs.values()], compute)  # noqa: E731
        # A 16-bit allowance has every step rounded to the type, which is room enough.
        is_hard = not (self._is_ordinary or fmt.narrow or op.each_element)
        times = op.allowance * (HARD_FACTOR if is_hard else 1)
        sampler = Sampler(model, inputs, (), remember=remember)
        return BudgetTests(sampler, self.budget, times, each_element=op.each_element)

    @cached_property
    def tests(self) -> BudgetTests:
        return self._tests_at(self._short.inputs if self._short else self._inputs)

    def right_values(self, at: int) -> Array:
        """Flat, and at the places that are judged."""
        truth = self.tests.sampler.truths[at]
        return self.tests.exact(at).rounded(truth.fmt) if truth.fmt.inexact else truth.value

    def answer(self) -> Outputs:
        question = self.question
        if question.op.up_to_sign and not question.wrt:
            signed = Program(question.traced.outputs).run(self._inputs, real=question.model.real)
            return [node.fmt.array(value) for node, value in zip(question.results, signed, strict=True)]
        found: Outputs = []
        for at, (node, truth) in enumerate(zip(question.results, self.tests.sampler.truths, strict=True)):
            value = node.fmt.array(self.right_values(at)).reshape(truth.shape)
            if self._short and truth.shape != node.shape:
                value = value.repeat(np.diff(self._short.places, prepend=-1), self._short.axis)
            found.append(value)
        return found

    def score(self, values: Outputs, tally: Tally) -> list[Scored]:
        op = self.question.op
        if self._has_no_value:
            arrays = [value for value in values if not isinstance(value, NoGradient)]
            conditions = op.conditions if self.fill in op.undefined else ()
            return self._score_without_a_value(arrays, tally) + [self._score_condition(c, arrays) for c in conditions]
        given = {at: self._to_judge(at, value, tally) for at, value in enumerate(values)}
        answers = [Answer(at, got) for at, got in given.items() if got is not None]
        found = [self._scored(*each, tally) for each in zip(answers, self.scores_of(answers, tally), strict=True)]
        if not self.question.wrt:
            arrays = [np.asarray(value) for value in values]
            found += [self._score_identity(at, arrays) for at in range(len(op.identities))]
            found += [self._score_condition(text, arrays) for text in op.conditions]
        return found

    def scores_of(self, answers: list[Answer], tally: Tally) -> list[Scores]:
        def without_subnormals(answer: Answer) -> Scores | None:
            given = self.tests.sampler.inputs
            changed = {x: y for x in given if (y := flushed(x.fmt.widen(given[x]), x.fmt)) is not None}
            if not changed:
                return None
            tests = self._tests_at({**given, **{x: x.fmt.array(values) for x, values in changed.items()}})
            return tests.scores_of([Answer(answer.quantity, answer.got)], 1)[0]

        fewest = self.fewest_runs if self._is_ordinary else 1
        found = zip(answers, self.tests.scores_of(answers, fewest), strict=True)
        return [mark_flushes(scores, partial(without_subnormals, answer)) for answer, scores in found]

    def _score_without_a_value(self, values: list[Array], tally: Tally) -> list[Scored]:
        op = self.question.op
        # People often ask for eigenvalues or singular values alone, so a NaN in the vectors is not enough.
        telling = [
            value for name, value in zip(op.outputs, values, strict=False) if name not in op.up_to_sign
        ] or values
        shows = not all(np.isfinite(format_of(value.dtype).widen(value)).all() for value in telling)
        if shows or self.fill in op.undefined:
            note(tally.conventions, f"{self.fill} input", "NaN or infinity" if shows else "finite values")
            tally.leave_out(sum(value.size for value in values), NO_REFERENCE)
            return []
        scores = score_discrete(np.zeros(1), np.ones(1))
        scores.label(scores.failing, "property")
        message = f"the op has no value at this {self.fill} input, but the call gave finite numbers and no error"
        return [Scored(scores, self.label, messages=message)]

    def _to_judge(self, at: int, value: Array | NoGradient, tally: Tally) -> Array | None:
        """Flat. None if this output is not judged."""
        question, node, wrt = self.question, self.question.results[at], self.question.derivative_of(at)
        truth = self.tests.sampler.truths[at]
        is_zero = isinstance(value, NoGradient) and not truth.value.any()
        if (got := derivative(value, wrt, node.shape, node.fmt, tally, is_zero=is_zero)) is None:
            return None
        fmt = format_of(got.dtype)
        if question.is_hermitian_gradient(at):
            # No change that keeps the argument Hermitian sees the rest.
            got = fmt.array(fmt.widen(got) / 2 + fmt.widen(got).conj().swapaxes(-1, -2) / 2)
        if not wrt and question.op.outputs[at] in question.op.up_to_sign:
            if self.fill in question.op.not_smooth:
                return None
            got = fmt.part.array(np.abs(fmt.widen(got)))
        if wrt and (np.abs(truth.value) > fmt.largest).any():
            tally.leave_out(got.size, "a part of the derivative overflows, and may spoil the rest")
            return None
        if self._short and truth.shape != got.shape:
            got = got[(slice(None),) * self._short.axis + (self._short.places,)]
        return got.ravel()

    def _positions(self, at: int) -> Array | None:
        """Of the judged elements in the whole output, if they are not all."""
        whole, judged = self.question.results[at].shape, self.tests.sampler.truths[at].shape
        if not self._short or whole == judged:
            return None
        index = list(np.indices(judged))
        index[self._short.axis] = self._short.places[index[self._short.axis]]
        return np.ravel(np.ravel_multi_index(index, whole))

    def _scored(self, answer: Answer, scores: Scores, tally: Tally) -> Scored:
        question, at, got = self.question, answer.quantity, answer.got
        wrt, fmt = question.derivative_of(at), format_of(got.dtype)
        want = self.right_values(at) if fmt.inexact else self.right_values(at).astype(got.dtype)
        if fmt.inexact and not wrt and (chosen := fmt.widen(got)[np.isnan(want) & ~scores.judged]).size:
            choice = "NaN" if np.isnan(chosen).all() else "other values" if chosen.any() else "0"
            note(tally.conventions, f"where the formula has no value ({self.fill})", choice)
        if fmt.inexact:
            plot_by_length(tally, self.length, scores)
        name = "" if wrt else question.op.outputs[at]
        message = "" if wrt or len(question.op.outputs) == 1 else f"output {name}"
        if name in question.op.up_to_sign:
            message += ", in magnitude"
            if not self._is_ordinary:  # Vectors of near values turn into each other, so a column has only one error.
                scores.noise[:] = 0
        return Scored(
            scores, self.label, (want, got), wrt, at, self._positions(at), message,
            sampling=Sampling(not self.is_seeded, f"all values, {question.form.name}"),
            is_estimated=not self.budget.is_raw, gives_resolution=self._is_ordinary or self.budget.is_raw,
        )  # fmt: skip

    def _score_condition(self, text: str, values: list[Array]) -> Scored:
        question = self.question
        outputs = [placeholder(node.shape, node.fmt) for node in question.traced.outputs]
        node = question.op.condition(text, question.traced.names, outputs, question.case.fmt)
        (holds,) = Program([node]).run(self._inputs | dict(zip(outputs, values, strict=True)))
        scores = score_discrete(np.asarray(holds.all()), np.asarray(True))
        scores.label(scores.failing, "property")
        comment = text.strip().splitlines()[0][1:].strip() if text.strip().startswith("#") else ""
        return Scored(scores, self.label, messages=comment or f"{text} does not hold")

    def _score_identity(self, at: int, values: list[Array]) -> Scored:
        """Small errors in norm, in each output, must explain how far its sides are apart."""
        question, fmt, text = self.question, self.question.case.fmt, self.question.op.identities[at]
        outputs = [placeholder(node.shape, node.fmt) for node in question.traced.outputs]
        read = [by_norm(node) if node.ndim > 1 else node for node in outputs]
        left, right = question.op.sides(text, question.traced.names, read, fmt)
        right = moving.broadcast(cast(right, left.fmt), left.shape)
        model, inputs = Model([left, right]), self._inputs | dict(zip(outputs, values, strict=True))
        (sampler := Sampler(model, inputs, ())).extend(STEADY, [0])
        *sides, gap = map(np.ravel, Program([left, right, left - right]).run(inputs, real=model.real))
        with np.errstate(all="ignore"):
            residual, size = np.abs(gap), np.abs(sides[1]).reshape(left.shape)
            unit = np.broadcast_to(size.max(tuple(range(left.ndim))[-2:], keepdims=True, initial=0), left.shape)
            limit = np.nan_to_num(question.op.allowance * sampler.allowances[0].limit, nan=ERROR_CAP, posinf=ERROR_CAP)
        scores = score_identity(residual, np.ravel(unit), limit, fmt, self.budget)
        shown = (sides[1], left.fmt.array(sides[0]))
        message = f"{text} does not hold"
        return Scored(scores, self.label, shown, output=len(outputs) + at, messages=message, gives_resolution=False)

    def explain(self, finding: Finding, point: Point) -> Witness:
        question, witness, index, right = self.question, Witness(), tuple[int, ...](), ""
        call = self.call if point.error is None else question.showing(self.call, point.output)
        if point.values and point.index is not None:
            want, got = point.arrays()
            fmt, index = format_of(got.dtype), index_in(question.shape_of(point.output), point.index)
            right = repr(fmt.widen(want).item())
            witness.got, witness.want = fmt.encode(got[0]), fmt.encode(fmt.widen(want).item())
            witness.why = self.budget.why_for_a_formula(fmt) if fmt.inexact else "exact"
        elif point.error is not None:
            index = (0,) * len(question.shape_of(0))
        shapes = [list(node.shape) for node in question.traced.inputs.values()]
        params = question.shown_params | {name: None for name in question.op.arguments if name in question.form.values}
        generator = named_in_scope(self.context.settings.scope, self.generator or self.fill)
        witness.array = ArrayWitness(generator, shapes, self.context.settings.seed, list(index), params)
        witness.layout = "channels last" if question.form.channels_last else "strided" if self.call.strided else None
        if call:
            witness.replay = Replay(call, tuple(source.source for source in self._sent), index, right)
        return witness
