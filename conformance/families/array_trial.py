"""One call of an op with an array formula: what is sent, and how what comes back is scored."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from conformance.backends.protocol import Call, NoGradient, Replay
from conformance.catalog.array_formula import ArrayFormula
from conformance.families.array_question import Question
from conformance.families.arrays import derivative, index_in
from conformance.families.case import Case, Context, Outputs, Trial, Witness
from conformance.formats import Array, format_of
from conformance.inputs.arguments import argument
from conformance.inputs.recipes import Recipe
from conformance.judge import derived
from conformance.judge.arrays import note
from conformance.judge.profile import Budget
from conformance.judge.scored import Point, Sampling, Scored
from conformance.judge.scores import score_discrete
from conformance.judge.tally import NO_REFERENCE, Tally
from conformance.oracle.array_formula import COLUMNS, FEW_RUNS, MANY_RUNS, Estimate, NoiseRuns
from conformance.oracle.cache import cached
from conformance.oracle.exact import Exact
from conformance.oracle.rounding.runs import Model
from conformance.program.arrays import moving
from conformance.program.arrays.evaluation import Program
from conformance.program.arrays.linear_algebra import by_norm
from conformance.program.arrays.node import Node, cast, placeholder
from conformance.results import ArrayWitness, Check, Finding


def trials_of_first_call(
    op: ArrayFormula, case: Case, context: Context, sources: dict[str, Recipe], fill: str, label: str, points: int = 1
) -> Iterator[Trial]:
    """For a case of another family, whose op is `op` as a formula.

    A derivative is taken along further directions until there are this many `points`.
    """
    form = op.call_forms({})[0]
    for question in Question.all_of(op, case, form, op.trace(form, case.fmt)):
        for direction in range(-(-points // max(question.results[0].size, 1))):
            yield from trial_of(question, context, sources, fill, label, "", direction)


def trial_of(
    question: Question, context: Context, sources: dict[str, Recipe], fill: str, label: str, key: str,
    direction: int = 0,
) -> Iterator[Trial]:  # fmt: skip
    """A long call's gradient is also taken with equal cotangents, whose sums stall in a narrow type."""
    is_long_sum = question.form.long and question.case.check == Check.GRAD
    for seed_fill in ("weights", "positive")[: 1 + is_long_sum]:
        extra = [
            argument(seed_fill, node.fmt, node.shape, f"{at} {fill} {key}" + "+" * direction, hermitian=hermitian)
            for at, (node, hermitian) in enumerate(question.extra_inputs)
        ]
        run = _ArrayRun(question, context, [*sources.values(), *extra], fill, label, is_seeded=bool(key))
        expect = [(node.fmt, node.shape) for node in question.results]
        is_open = fill in (*question.op.undefined, *question.op.invalid)
        yield Trial(run.call, expect, run.score, label, run.explain, is_open, run.answer)


@dataclass
class _ArrayRun:
    question: Question
    context: Context
    sources: list[Recipe]  # of the arguments, and then of the question's extra inputs
    fill: str
    label: str
    is_seeded: bool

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
            repeat=self.is_seeded,
        )  # fmt: skip

    @property
    def budget(self) -> Budget:
        case = self.question.case
        return self.context.settings.profile.budget(case.op, case.fmt, case.check)

    @cached_property
    def _inputs(self) -> dict[Node, Array]:
        nodes = [*self.question.traced.inputs.values(), *(node for node, _ in self.question.extra_inputs)]
        return dict(zip(nodes, self.arrays, strict=True))

    @property
    def _in_tf32(self) -> bool:
        return self.question.case.target.tf32 and self.question.case.fmt.part.name == "float32"

    @cached_property
    def _runs(self) -> NoiseRuns:
        return NoiseRuns(self.question.model, self._inputs, tf32=self._in_tf32)

    def _estimates(self, runs: int) -> list[Estimate]:
        question, case = self.question, self.question.case
        if derived.is_raw(self.budget) and all(node.fmt.inexact for node in question.results):
            runs = 0
        key = f"{question.op} {question.form.values} {case.fmt.name} {case.check} {question.wrt} {runs} {self._in_tf32}"
        found = cached([key, *self.arrays], lambda: self._runs.columns(runs), enabled=self.context.settings.cache)
        return [Estimate(*found[at : at + COLUMNS]) for at in range(0, len(found), COLUMNS)]

    @cached_property
    def _rough(self) -> list[Estimate]:
        return self._estimates(FEW_RUNS)

    @cached_property
    def _fine(self) -> list[Estimate]:
        return self._estimates(MANY_RUNS)

    def _exact(self, estimate: Estimate) -> Exact:
        floats = [format_of(array.dtype).widen(array) for array in self.arrays if format_of(array.dtype).inexact]
        return estimate.exact(
            nan_is_meant=any(np.isnan(array).any() for array in floats),
            has_infinite_input=any(np.isinf(array).any() for array in floats),
        )

    def answer(self) -> Outputs:
        question = self.question
        estimates = self._rough
        if question.op.up_to_sign and not question.wrt:
            signed = NoiseRuns(Model(question.traced.outputs), self._inputs).columns(0)
            estimates = [Estimate(*signed[at : at + COLUMNS]) for at in range(0, len(signed), COLUMNS)]
        return [
            node.fmt.array(self._exact(each).rounded(node.fmt) if node.fmt.inexact else each.hi).reshape(node.shape)
            for node, each in zip(question.results, estimates, strict=True)
        ]

    def score(self, values: Outputs, tally: Tally) -> list[Scored]:
        op = self.question.op
        if self.fill in (*op.undefined, *op.invalid):
            arrays = [np.asarray(value) for value in values]
            conditions = op.conditions if self.fill in op.undefined else ()
            return self._score_without_a_value(arrays, tally) + [self._score_condition(c, arrays) for c in conditions]
        found = [scored for at, value in enumerate(values) if (scored := self._score_output(at, value, tally))]
        if not self.question.wrt:
            arrays = [np.asarray(value) for value in values]
            found += [self._score_identity(at, arrays) for at in range(len(op.identities))]
            found += [self._score_condition(text, arrays) for text in op.conditions]
        # A witness keeps this object until its case ends, and needs only the estimates.
        vars(self).pop("_runs", None)
        return found

    def _score_without_a_value(self, values: list[Array], tally: Tally) -> list[Scored]:
        op = self.question.op
        # People often ask for eigenvalues or singular values alone, so a NaN in the vectors is not enough.
        telling = [value for name, value in zip(op.outputs, values, strict=True) if name not in op.up_to_sign] or values
        shows = not all(np.isfinite(format_of(value.dtype).widen(value)).all() for value in telling)
        if shows or self.fill in op.undefined:
            note(tally.conventions, f"{self.fill} input", "NaN or infinity" if shows else "finite values")
            tally.leave_out(sum(value.size for value in values), NO_REFERENCE)
            return []
        scores = score_discrete(np.zeros(1), np.ones(1))
        scores.label(scores.failing, "property")
        message = f"the op has no value at this {self.fill} input, but the call gave finite numbers and no error"
        return [Scored(scores, self.label, messages=message)]

    def _score_output(self, at: int, value: Array | NoGradient, tally: Tally) -> Scored | None:
        question, node, wrt = self.question, self.question.results[at], self.question.derivative_of(at)
        is_zero = isinstance(value, NoGradient) and not self._rough[at].hi.any()
        if (got := derivative(value, wrt, node.shape, node.fmt, tally, is_zero=is_zero)) is None:
            return None
        name, fmt = "" if wrt else question.op.outputs[at], format_of(got.dtype)
        if question.is_hermitian_gradient(at):
            # No change that keeps the argument Hermitian sees the rest.
            got = fmt.array(fmt.widen(got) / 2 + fmt.widen(got).conj().swapaxes(-1, -2) / 2)
        if name in question.op.up_to_sign:
            if self.fill in question.op.not_smooth:
                return None
            got, fmt = fmt.part.array(np.abs(fmt.widen(got))), fmt.part
        exact = self._exact(self._rough[at]) if fmt.inexact else Exact.of(np.zeros(0))
        times = question.op.allowance * derived.for_inputs(self.label, fmt)
        if wrt and (np.abs(exact.hi) > fmt.largest).any():
            tally.leave_out(got.size, "a part of the derivative overflows, and may spoil the rest")
            return None
        scores = derived.score_derived(got, self._rough[at], exact, fmt, self.budget, times)
        # In 64 bits, only a jump that the first runs missed could excuse a gross error.
        is_hopeless = question.model.is_wide and not question.model.may_jump and derived.is_gross(scores)
        if not is_hopeless and derived.is_doubtful(scores):
            scores = derived.score_derived(got, self._fine[at], exact, fmt, self.budget, times)
        if (chosen := fmt.widen(got).ravel()[~exact.known] if fmt.inexact else np.zeros(0)).size and not wrt:
            choice = "NaN" if np.isnan(chosen).all() else "other values" if chosen.any() else "0"
            note(tally.conventions, f"where the formula has no value ({self.fill})", choice)
        want = exact.rounded(fmt) if fmt.inexact else self._rough[at].hi.astype(got.dtype)
        message = "" if wrt or len(question.op.outputs) == 1 else f"output {name}"
        if name in question.op.up_to_sign:
            message += ", in magnitude"
        sampling = Sampling(not self.is_seeded, f"all values, {question.form.name}")
        return Scored(
            scores, self.label, (want, got), wrt, at, messages=message, sampling=sampling,
            is_estimated=not derived.is_raw(self.budget),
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
        found = NoiseRuns(model, inputs).columns(FEW_RUNS)
        limit = question.op.allowance * found[2] * left.fmt.ulp(np.abs(found[0]))
        *sides, gap = map(np.ravel, Program([left, right, left - right]).run(inputs, real=model.real))
        with np.errstate(all="ignore"):
            residual, size = np.abs(gap), np.abs(sides[1]).reshape(left.shape)
            unit = np.broadcast_to(size.max(tuple(range(left.ndim))[-2:], keepdims=True, initial=0), left.shape)
        limit = np.nan_to_num(limit, posinf=0)
        scores = derived.score_identity(residual, np.ravel(unit), limit, fmt, self.budget)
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
            witness.why = derived.why(self.budget, fmt) if fmt.inexact else "exact"
        elif point.error is not None:
            index = (0,) * len(question.shape_of(0))
        shapes = [list(node.shape) for node in question.traced.inputs.values()]
        params = question.shown_params | {name: None for name in question.op.arguments if name in question.form.values}
        witness.array = ArrayWitness(self.fill, shapes, self.context.settings.seed, list(index), params)
        witness.layout = "channels last" if question.form.channels_last else None
        if call:
            witness.replay = Replay(call, tuple(source.source for source in self._sent), index, right)
        return witness
