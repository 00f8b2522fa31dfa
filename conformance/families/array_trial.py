"""One call of an op with an array formula: what is sent, and how what comes back is scored."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from conformance.backends.protocol import Call, NoGradient, OpName, Replay
from conformance.catalog.array_formula import ArrayCallForm, ArrayFormula, Traced
from conformance.catalog.op import Wrapping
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
from conformance.oracle.array_formula import COLUMNS, FEW_RUNS, MANY_RUNS, Estimate, columns, derivatives
from conformance.oracle.cache import cached
from conformance.oracle.exact import Exact
from conformance.oracle.rounding.runs import Model
from conformance.program.arrays import moving
from conformance.program.arrays.elementwise import in_float64
from conformance.program.arrays.linear_algebra import by_norm
from conformance.program.arrays.node import Node, apply, cast, placeholder
from conformance.results import FORWARD_MODE, SECOND_ORDER, ArrayWitness, Finding, Params


@dataclass(frozen=True)
class Question:
    """The values of one call form, or one of its derivatives. Its graph serves every fill."""

    op: ArrayFormula
    case: Case
    form: ArrayCallForm
    traced: Traced
    wrt: tuple[str, ...] = ()  # for `grad` all at once; for a second derivative the first and the second

    @classmethod
    def all_of(cls, op: ArrayFormula, case: Case, form: ArrayCallForm, traced: Traced) -> Iterator["Question"]:
        free = tuple(name for name in traced.inputs if op.is_differentiated(name, case.fmt))
        each: dict[str, list[tuple[str, ...]]] = {"forward": [()], "grad": [free], "jvp": [(name,) for name in free]}
        for wrt in each.get(case.check, [(free[0], name) for name in free]):
            yield cls(op, case, form, traced, wrt)

    @cached_property
    def judged(self) -> list[Node]:
        """The outputs, or their magnitudes where the sign is the library's choice."""
        pairs = zip(self.op.outputs, self.traced.outputs, strict=True)
        return [apply("abs", node) if name in self.op.up_to_sign else node for name, node in pairs]

    @cached_property
    def extra_inputs(self) -> list[tuple[Node, bool]]:
        """A second derivative's inner weights or tangent, and then the seed. Each says if it must be Hermitian."""
        check, output = self.case.check, (self.judged[0], False)
        arguments = [(self.traced.inputs[name], self.op.arguments[name].hermitian) for name in self.wrt]
        like = {"forward": [], "grad": [output], "grad2": [output, *arguments[:1]]}.get(check, arguments)
        return [(placeholder(node.shape, node.fmt), hermitian) for node, hermitian in like]

    @cached_property
    def model(self) -> Model:
        if not self.wrt:
            return Model(self.judged)
        *inner, seed = (node for node, _ in self.extra_inputs)
        wrt = [self.traced.inputs[name] for name in self.wrt]
        return Model(derivatives(self.case.check, self.judged[0], wrt, seed, *inner), self.judged[:1])

    @property
    def results(self) -> list[Node]:
        """Nodes with the shapes and dtypes of what the call gives."""
        if not self.wrt or self.case.check in FORWARD_MODE:
            return self.judged[:1] if self.wrt else self.traced.outputs
        return [self.traced.inputs[name] for name in self.wrt[self.case.check == "grad2" :]]

    def derivative_of(self, output: int) -> tuple[int, ...]:
        """By the positions of the op's arguments, those that are left out included."""
        names = self.wrt[output : output + 1] if self.case.check == "grad" else self.wrt
        return tuple(map(self.op.argument_names.index, names))

    @property
    def params(self) -> Params:
        values = {name: self.form.values[name] for name in self.op.signature.defaults}
        chosen = {"dtype": self.case.fmt.name} if self.op.takes_dtype else {}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()} | chosen

    @property
    def shown_params(self) -> Params:
        """JSON has no infinity."""
        return {name: str(value) if value in (np.inf, -np.inf) else value for name, value in self.params.items()}

    def name(self, result: str = "{call}") -> OpName:
        """With a tangent or weights of ones, many second derivatives are zero, so the call brings its own."""
        given, check = list(self.traced.inputs), self.case.check
        arguments = {name: f"{{{at}}}" for at, name in enumerate(given)}
        if self.form.channels_last:
            arguments[given[0]] = "{channels_last}({0})"
        if check == "jvp2":
            arguments[self.wrt[0]] = f"({arguments[self.wrt[0]]} + {{{len(given)}}} * {{{len(given) + 1}}})"
        signature = self.case.name.signature
        if self.wrt and (check == "grad2" or self.op.outputs[0] in self.op.up_to_sign):
            result += "[0]" * signature.several_outputs
            result = f"abs({result})" if self.op.outputs[0] in self.op.up_to_sign else result
            result = f"({result}) * {{{len(given)}}}" if check == "grad2" else result
            signature = replace(signature, several_outputs=False)
        wrapping = Wrapping(tuple(arguments.get(name, "None") for name in self.op.arguments), result)
        return replace(self.case.name, signature=replace(signature, wrapping=wrapping))

    @property
    def wrt_in_call(self) -> tuple[tuple[int, ...], ...]:
        given = list(self.traced.inputs)
        positions = tuple(map(given.index, self.wrt))
        if self.case.check in SECOND_ORDER:
            return ((len(given), positions[1]) if self.case.check == "jvp2" else positions,)
        return tuple((position,) for position in positions)


def trials_of_first_call(
    op: ArrayFormula, case: Case, context: Context, sources: dict[str, Recipe], fill: str, label: str
) -> Iterator[Trial]:
    """For a case of another family, whose op is `op` as a formula. A user's function need not have its parameters."""
    form = op.call_forms({})[0]
    for question in Question.all_of(op, case, form, op.trace(form, case.fmt)):
        for trial in trial_of(question, context, sources, fill, label, ""):
            yield replace(trial, may_raise=bool(case.target.impl and "ord" in case.params))


def trial_of(
    question: Question, context: Context, sources: dict[str, Recipe], fill: str, label: str, key: str
) -> Iterator[Trial]:
    """A long call's gradient is also taken with equal cotangents, whose sums stall in a narrow type."""
    is_long_sum = question.form.long and question.case.check == "grad"
    for seed_fill in ("weights", "positive")[: 1 + is_long_sum]:
        extra = [
            argument(seed_fill, node.fmt, node.shape, f"{at} {fill} {key}", hermitian=hermitian)
            for at, (node, hermitian) in enumerate(question.extra_inputs)
        ]
        run = _Run(question, context, [*sources.values(), *extra], fill, label, is_seeded=bool(key))
        expect = [(node.fmt, node.shape) for node in question.results]
        is_open = fill in (*question.op.undefined, *question.op.invalid)
        yield Trial(run.call, expect, run.score, label, run.explain, is_open, run.answer)


@dataclass
class _Run:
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
        if question.case.check != "jvp2":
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

    def _estimates(self, runs: int) -> list[Estimate]:
        question, case = self.question, self.question.case
        if derived.is_raw(self.budget) and all(node.fmt.inexact for node in question.results):
            runs = 0
        tf32 = case.target.tf32 and case.fmt.part.name == "float32"
        key = f"{question.op} {question.form.values} {case.fmt.name} {case.check} {question.wrt} {runs} {tf32}"
        found = cached(
            [key, *self.arrays], lambda: columns(question.model, self._inputs, runs, tf32=tf32),
            enabled=self.context.settings.cache,
        )  # fmt: skip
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
            signed = columns(Model(question.traced.outputs), self._inputs, 0)
            estimates = [Estimate(*signed[at : at + COLUMNS]) for at in range(0, len(signed), COLUMNS)]
        return [
            node.fmt.array(self._exact(each).rounded(node.fmt) if node.fmt.inexact else each.hi).reshape(node.shape)
            for node, each in zip(question.results, estimates, strict=True)
        ]

    def score(self, values: Outputs, tally: Tally) -> list[Scored]:
        op = self.question.op
        if self.fill in (*op.undefined, *op.invalid):
            return self._score_without_a_value([np.asarray(value) for value in values], tally)
        found = [scored for at, value in enumerate(values) if (scored := self._score_output(at, value, tally))]
        if not self.question.wrt:
            arrays = [np.asarray(value) for value in values]
            found += [self._score_identity(at, arrays) for at in range(len(op.identities))]
        return found

    def _score_without_a_value(self, values: list[Array], tally: Tally) -> list[Scored]:
        shows = not all(np.isfinite(format_of(value.dtype).widen(value)).all() for value in values)
        if shows or self.fill in self.question.op.undefined:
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
        if (
            wrt
            and question.case.check not in FORWARD_MODE
            and question.op.arguments[question.op.argument_names[wrt[-1]]].hermitian
        ):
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
        if derived.is_doubtful(scores):
            scores = derived.score_derived(got, self._fine[at], exact, fmt, self.budget, times)
        if (chosen := fmt.widen(got).ravel()[~exact.known] if fmt.inexact else np.zeros(0)).size and not wrt:
            choice = "NaN" if np.isnan(chosen).all() else "other values" if chosen.any() else "0"
            note(tally.conventions, f"where the formula has no value ({self.fill})", choice)
        want = exact.rounded(fmt) if fmt.inexact else self._rough[at].hi.astype(got.dtype)
        message = "" if wrt or len(question.op.outputs) == 1 else f"output {name}"
        message += ", in magnitude" * (name in question.op.up_to_sign)
        sampling = Sampling(not self.is_seeded, f"all values, {question.form.name}")
        return Scored(scores, self.label, (want, got), wrt, at, messages=message, sampling=sampling)

    def _score_identity(self, at: int, values: list[Array]) -> Scored:
        """Small errors in norm, in each output, must explain how far its sides are apart."""
        question, fmt, text = self.question, self.question.case.fmt, self.question.op.identities[at]
        outputs = [placeholder(node.shape, node.fmt) for node in question.traced.outputs]
        read = [by_norm(node) if node.ndim > 1 else node for node in outputs]
        left, right = question.op.sides(text, question.traced.names, read, fmt)
        right = moving.broadcast(cast(right, left.fmt), left.shape)
        model, inputs = Model([left, right]), self._inputs | dict(zip(outputs, values, strict=True))
        found = columns(model, inputs, FEW_RUNS)
        limit = question.op.allowance * found[2] * left.fmt.ulp(np.abs(found[0]))
        sides = [np.ravel(side) for side in model.program.run(inputs, real=np.longdouble)]
        with np.errstate(all="ignore"):
            residual, size = np.abs(sides[0] - sides[1]), np.abs(sides[1]).reshape(left.shape)
            unit = np.broadcast_to(size.max(tuple(range(left.ndim))[-2:], keepdims=True, initial=0), left.shape)
        limit = np.nan_to_num(limit, posinf=0)
        scores = derived.score_identity(in_float64(residual), in_float64(np.ravel(unit)), limit, fmt, self.budget)
        shown = (in_float64(sides[1]), left.fmt.array(in_float64(sides[0])))
        return Scored(scores, self.label, shown, output=len(outputs) + at, messages=f"{text} does not hold")

    def explain(self, finding: Finding, point: Point) -> Witness:
        question, witness, index, right = self.question, Witness(), tuple[int, ...](), ""
        call = self.call if point.error is None else self._showing(point.output)
        if point.values and point.index is not None:
            want, got = point.arrays()
            fmt, index = format_of(got.dtype), index_in(self._shape_of(point.output), point.index)
            right = repr(fmt.widen(want).item())
            witness.got, witness.want = fmt.encode(got[0]), fmt.encode(fmt.widen(want).item())
            witness.why = derived.why(self.budget, fmt) if fmt.inexact else "exact"
        elif point.error is not None:
            index = (0,) * len(self._shape_of(0))
        shapes = [list(node.shape) for node in question.traced.inputs.values()]
        params = question.shown_params | {name: None for name in question.op.arguments if name in question.form.values}
        witness.array = ArrayWitness(self.fill, shapes, self.context.settings.seed, list(index), params)
        witness.layout = "channels last" if question.form.channels_last else None
        if call:
            witness.replay = Replay(call, tuple(source.source for source in self._sent), index, right)
        return witness

    def _shape_of(self, output: int) -> tuple[int, ...]:
        question = self.question
        if output < len(question.results):
            return question.results[output].shape
        identity = question.op.identities[output - len(question.results)]
        return question.op.sides(identity, question.traced.names, question.traced.outputs, question.case.fmt)[0].shape

    def _showing(self, output: int) -> Call | None:
        """The call, changed so that its first value is this output, or the left side of this identity."""
        question, op = self.question, self.question.op
        if question.wrt:
            return replace(self.call, wrt=self.call.wrt[output : output + 1])
        if output < len(op.outputs):
            shown = f"abs({op.outputs[output]})" if op.outputs[output] in op.up_to_sign else op.outputs[output]
        elif not (shown := _as_source(op.identities[output - len(op.outputs)].partition("==")[0], question)):
            return None
        if shown == op.outputs[0]:
            return self.call
        several = len(op.outputs) > 1
        names = ", ".join([*op.outputs, *question.traced.inputs])
        given = ", ".join(f"{{{at}}}" for at in range(len(question.traced.inputs)))
        body = f"[{shown}]" if several else shown
        return replace(self.call, op=question.name(f"(lambda {names}: {body})({'*' * several}{{call}}, {given})"))


def _as_source(side: str, question: Question) -> str:
    """Empty unless it uses only arrays, operators and `adjoint`, which every library has."""
    tree = ast.parse(side.strip(), mode="eval")
    known = {*question.op.outputs, *question.traced.inputs, "adjoint"}
    is_plain = all(
        part.id in known if isinstance(part, ast.Name) else not isinstance(getattr(part, "value", None), str)
        for part in ast.walk(tree)
    )
    return ast.unparse(tree).replace("adjoint(", "{adjoint}(") if is_plain else ""
