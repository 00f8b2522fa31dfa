"""One input: the reference beside what each backend gives."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from conformance.backends.protocol import NoGradient
from conformance.catalog.elementwise import Elementwise
from conformance.catalog.op import Op
from conformance.errors import UsageError, unknown
from conformance.formats import Array, format_of
from conformance.inputs.layouts import BROADCASTS, LAYOUTS, arrange
from conformance.judge.elementwise import take
from conformance.judge.tally import BLIND, Tally
from conformance.oracle.elementwise import Quantity
from conformance.results import Result
from conformance.runner.case import Case, Trial
from conformance.runner.executor import Executor
from conformance.runner.families.elementwise_trial import ElementwiseTrial

MAX_LENGTH = 2**24


@dataclass(frozen=True)
class Question:
    values: Sequence[str]
    wrt: tuple[int, ...] | None = None
    cotangent: str = "1"
    length: int | None = None
    layout: str = "vector"


@dataclass
class Answer:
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


def default_dtype(op: Op, values: Sequence[str]) -> str:
    wanted = "complex128" if any(value.lower().rstrip(")").endswith("j") for value in values) else "float64"
    return next((name for name in (wanted, "int64") if name in op.dtype_names), op.dtype_names[-1])


def answers(case: Case, question: Question, executor: Executor) -> Iterator[Answer]:
    names = case.op.argument_names
    if case.op.family not in ("elementwise", "cast") or (case.op.family == "cast" and case.op.name != "astype"):
        raise UsageError(f"{case.op.name} works on whole arrays; use `conformance run --op {case.op.name}`")
    if len(question.values) != len(names):
        raise UsageError(f"{case.op.name} takes {len(names)} value(s), {', '.join(names)}, not {len(question.values)}")
    if question.layout not in LAYOUTS:
        raise unknown("layout", question.layout, LAYOUTS)
    if question.length is not None and not 1 <= question.length <= MAX_LENGTH:
        raise UsageError(f"--length must be from 1 to {MAX_LENGTH}")
    executor.backend(case.target)
    if not isinstance(case.op, Elementwise):
        yield _cast(case, question, executor)
        return
    derivatives = case.op.derivatives(case.check)
    if question.wrt is not None and case.check != "forward":
        wrt = tuple(sorted((question.wrt * 2)[: len(derivatives[0])]))
        if wrt not in derivatives:
            raise UsageError(
                f"--wrt counts from 0, and {case.op.name} has {[d[0] for d in case.op.derivatives('grad')]}"
            )
        derivatives = [wrt]
    for wrt in derivatives:
        yield _elementwise(case, Quantity(case.op, case.fmt, case.check, wrt), question, executor)


def _elementwise(case: Case, quantity: Quantity, question: Question, executor: Executor) -> Answer:
    texts = [*question.values, question.cotangent]
    point = [fmt.parse(text).reshape(1) for fmt, text in zip(quantity.formats, texts, strict=False)]
    arity = len(question.values)
    arrangement = arrange(question.layout, point[:arity], next(iter(point[arity:]), None), question.length)
    subject = ElementwiseTrial(case, executor.bench(case.target), arrangement, only=quantity.wrt)
    judge, seen = subject.judges[0], []

    def judge_distinct(values: list[Array | NoGradient], tally: Tally) -> None:
        """Equal inputs can give different results along an array; the worst is shown."""
        subject.judge(values, tally)
        value = values[0]
        if tally.missing or not len(arrangement.points[0]):
            return
        got = np.zeros(1, judge.fmt.dtype) if isinstance(value, NoGradient) else arrangement.flatten(value)
        got = got[:1] if question.layout in BROADCASTS else _distinct(got)
        seen.append((got, judge.judge(take(point, np.zeros(len(got), int)), got, every_budget=True).scores))

    result = executor.run(case, [replace(subject.as_variant(), judge=judge_distinct)])
    answer = Answer(result, quantity.wrt, point)
    if judge.fmt.inexact:
        reference = quantity.reference(point, replace(quantity.effort, mpmath=True, signs=True))
        if reference.exact.known[0]:
            answer.want = judge.fmt.array(reference.exact.rounded(judge.fmt))
            answer.also_right = judge.fmt.array(reference.other.rounded(judge.fmt)) if reference.kinks[0] else None
    else:
        want, specified = quantity.discrete(point)
        answer.want = want if specified[0] else None
    for got, scores in seen:
        worst = int(np.lexsort((scores.error, scores.failing))[-1])
        answer.got = got[worst : worst + 1]
        if scores.judged[worst]:
            answer.error, answer.budget = float(scores.error[worst]), float(scores.budget[worst])
    return answer


def _distinct(values: Array) -> Array:
    values = np.ascontiguousarray(values)
    return np.asarray(values[np.unique(values.view(f"V{values.itemsize}"), return_index=True)[1]])


def _cast(case: Case, question: Question, executor: Executor) -> Answer:
    from conformance.oracle.casts import reference
    from conformance.runner.families.cast import point_trial

    x = case.fmt.parse(question.values[0]).reshape(1)
    trial: Trial = point_trial(case, executor.bench(case.target), np.resize(x, question.length or 1024))
    seen: list[Array] = []

    def judge(values: list[Array | NoGradient], tally: Tally) -> None:
        seen.extend(value[:1] for value in values if isinstance(value, np.ndarray))
        trial.judge(values, tally)

    result = executor.run(case, [replace(trial, judge=judge)])
    want = np.asarray(reference(x, case.params["dtype"])).astype(format_of(case.params["dtype"]).dtype)
    return Answer(
        result,
        (),
        [x],
        want if result.points or not seen else None,
        got=next(iter(seen), None),
        error=result.max_ulp,
    )
