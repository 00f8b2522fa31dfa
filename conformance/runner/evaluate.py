"""One input: the reference beside what each backend gives."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from conformance.catalog.elementwise import Elementwise
from conformance.errors import UsageError, require_known
from conformance.families.case import Case, Trial
from conformance.families.elementwise_trial import ElementwiseTrial
from conformance.formats import Array, format_of
from conformance.inputs.layouts import BROADCASTS, IN_ANY_SHAPE, LAYOUTS, Arrangement, arrange, in_shape
from conformance.judge.scored import Scored
from conformance.judge.tally import BLIND
from conformance.oracle.elementwise import Quantity
from conformance.results import Check, Result
from conformance.runner.attempt import CaseAttempt
from conformance.runner.executor import Executor

MAX_LENGTH = 2**24


@dataclass(frozen=True)
class PointQuestion:
    values: Sequence[str]
    wrt: tuple[int, ...] | None = None
    cotangent: str = "1"
    length: int | None = None
    layout: str = "vector"


@dataclass
class Evaluation:
    """Values are arrays of one element. `want` is None where the point is not judged."""

    result: Result
    wrt: tuple[int, ...]
    inputs: list[Array]
    want: Array | None = None
    also_right: Array | None = None  # the other end of the slopes at a kink
    got: Array | None = None
    error: float | None = None
    budget: float | None = None

    @property
    def is_blind(self) -> bool:
        return not self.result.was_judged and BLIND in self.result.not_judged_why


def default_dtype(values: Sequence[str], offered: Sequence[str]) -> str:
    wanted = "complex128" if any(value.lower().rstrip(")").endswith("j") for value in values) else "float64"
    return next((name for name in (wanted, "int64") if name in offered), offered[-1])


def answers(case: Case, question: PointQuestion, executor: Executor) -> Iterator[Evaluation]:
    names = case.op.argument_names
    if not case.op.signature.by_element:
        raise UsageError(f"{case.op.name} works on whole arrays; use `conformance run --op {case.op.name}`")
    if len(question.values) != len(names):
        raise UsageError(f"{case.op.name} takes {len(names)} value(s), {', '.join(names)}, not {len(question.values)}")
    require_known("layout", question.layout, LAYOUTS)
    if question.length is not None and not 1 <= question.length <= MAX_LENGTH:
        raise UsageError(f"--length must be from 1 to {MAX_LENGTH}")
    executor.backend(case.target)
    if not isinstance(case.op, Elementwise):
        yield _cast(case, question, executor)
        return
    derivatives = case.op.derivatives(case.check)
    if question.wrt is not None and case.check != Check.FORWARD:
        wrt = tuple(sorted((question.wrt * 2)[: len(derivatives[0])]))
        if wrt not in derivatives:
            raise UsageError(
                f"--wrt counts from 0, and {case.op.name} has {[d[0] for d in case.op.derivatives(Check.GRAD)]}"
            )
        derivatives = [wrt]
    for wrt in derivatives:
        yield _elementwise(case, Quantity(case.op, case.fmt, case.check, wrt), question, executor)


def _elementwise(case: Case, quantity: Quantity, question: PointQuestion, executor: Executor) -> Evaluation:
    texts = [*question.values, question.cotangent]
    point = [fmt.parse(text).reshape(1) for fmt, text in zip(quantity.formats, texts, strict=False)]
    for arrangement in _arrangements(point, question, executor.settings.scope.shapes):
        subject = ElementwiseTrial(case, executor.context(case.target), arrangement, only=quantity.wrt)
        judge, answer = subject.judges[0], _evaluate(case, subject.as_variant(), executor, question, point)
        if answer.result.status != "pass":
            break
    answer.wrt = quantity.wrt
    if judge.fmt.inexact:
        reference = quantity.reference(point, replace(quantity.effort, mpmath=True, signs=True))
        if reference.exact.known[0]:
            answer.want = judge.fmt.array(reference.exact.rounded(judge.fmt))
            answer.also_right = judge.fmt.array(reference.other.rounded(judge.fmt)) if reference.kinks[0] else None
    else:
        want, specified = quantity.discrete(point)
        answer.want = want if specified[0] else None
    return answer


def _arrangements(point: list[Array], question: PointQuestion, shapes: Sequence[tuple[int, ...]]) -> list[Arrangement]:
    """One for each of the user's shapes that can have the layout, unless a length is asked for."""
    layout, arity = question.layout, len(question.values)
    args, cotangent = point[:arity], next(iter(point[arity:]), None)
    fitting = [shape for shape in shapes if layout != "transposed" or len(shape) == 2]
    if not fitting or question.length or layout not in IN_ANY_SHAPE:
        return [arrange(layout, args, cotangent, question.length)]
    return [replace(in_shape(layout, args, cotangent, shape), every_copy=True) for shape in fitting]


def _cast(case: Case, question: PointQuestion, executor: Executor) -> Evaluation:
    from conformance.families.cast import point_trial
    from conformance.oracle.casts import reference

    x = case.fmt.parse(question.values[0]).reshape(1)
    shape = question.length or next(iter(executor.settings.scope.shapes), 1024)
    trial = point_trial(case, executor.context(case.target), np.resize(x, shape))
    answer = _evaluate(case, trial, executor, question, [x])
    if answer.result.points or answer.got is None:
        answer.want = np.asarray(reference(x, case.params["dtype"])).astype(format_of(case.params["dtype"]).dtype)
    answer.error, answer.budget = answer.result.max_ulp, None
    return answer


def _evaluate(case: Case, trial: Trial, executor: Executor, question: PointQuestion, point: list[Array]) -> Evaluation:
    seen: list[Scored] = []

    def make_the_call(attempt: CaseAttempt) -> None:
        attempt.on_scored = seen.append
        attempt.make([trial])

    answer = Evaluation(executor.attempt(case, make_the_call), (), point)
    if seen and len(scores := seen[0].scores):
        # Equal inputs can give different results along an array; the worst is shown.
        worst = 0 if question.layout in BROADCASTS else int(np.lexsort((scores.error, scores.failing))[-1])
        answer.got = seen[0].columns[-1][worst : worst + 1]
        if scores.judged[worst]:
            answer.error, answer.budget = float(scores.error[worst]), float(scores.budget[worst])
    return answer
