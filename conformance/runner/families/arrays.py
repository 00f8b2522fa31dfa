"""What the families of whole-array ops share: calls built from source text, and their witnesses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from conformance.backends.protocol import Call, NoGradient, Outcome, Replay
from conformance.formats import Array, Format, format_of
from conformance.inputs.fills import Source
from conformance.inputs.reach import Reach
from conformance.judge.arrays import Bound
from conformance.judge.noise import with_plain_noise
from conformance.judge.profile import Budget
from conformance.judge.scores import Scores
from conformance.judge.tally import Sampling, Tally, Witness
from conformance.oracle.wide import Method
from conformance.results import ArrayWitness, Params
from conformance.runner.case import Bench, Case, Trial

Shape = tuple[int, ...]
Judge = Callable[[list[Array | NoGradient], Tally], None]
Answer = Callable[[], list[Array | NoGradient]]

# TensorFloat-32 keeps 11 bits of a product's operands.
TF32_EPS = 2.0**-10


def reach(case: Case, bench: Bench) -> Reach:
    """Where shapes cost, float32 stands for the other dtypes, and 16-bit sums still get a long axis."""
    forward, usual = case.check == "forward", case.fmt.name == "float32"
    eager = case.target.mode == "eager"
    if bench.settings.quick:
        return Reach.LONG if usual and forward else Reach.PLAINEST
    if eager and (case.target.impl or not bench.traits.compiles_each_shape):
        return Reach.ALL
    if usual:
        return Reach.LONGEST if forward and (eager or case.target.impl) else Reach.COMMON
    return Reach.LONG if forward and case.fmt.narrow else Reach.PLAINEST


def index_in(shape: Shape) -> Callable[[int], Shape]:
    return lambda flat: tuple(map(int, np.unravel_index(flat, shape)))


def derivative(
    value: Array | NoGradient, wrt: tuple[int, ...], shape: Shape, fmt: Format, tally: Tally, *, is_zero: bool = False
) -> Array | None:
    """The array to judge, or None for a missing one. "No gradient" is zero only if that is true."""
    if not isinstance(value, NoGradient):
        return value
    if is_zero and not value.refused:
        return np.zeros(shape, fmt.dtype)
    tally.lacks_derivative(wrt, int(np.prod(shape)), value.reason)
    return None


@dataclass(frozen=True)
class Probe:
    """One call, as the text that rebuilds it. It holds no array, so witnesses may keep it."""

    case: Case
    bench: Bench
    generator: str
    label: str
    sources: tuple[Source, ...]
    shapes: tuple[Shape, ...]
    params: Params = field(default_factory=dict)
    seed: Source | None = None
    wrt: tuple[int, ...] = ()  # the arguments that are differentiated by, one at a time
    strided: bool = False
    seeded: bool = True  # whether the run's seed may move its values
    size_class: str = ""

    @property
    def budget(self) -> Budget:
        return self.bench.settings.profile.budget(self.case.op, self.case.fmt, self.case.check)

    def bound(self, *, constant: bool = False, squared: bool = False) -> Bound:
        is_sum = self.case.op.accuracy == "summation"
        return Bound(self.budget, self.case.fmt, is_sum, constant, squared, len(self.wrt[:1]), TF32_EPS * self._in_tf32)

    @property
    def _in_tf32(self) -> bool:
        return self.case.target.tf32 and self.case.op.family == "product" and self.case.fmt.part.name == "float32"

    @property
    def method(self) -> Method:
        settings = self.bench.settings
        return Method(settings.mpmath_only, settings.cache, to_the_last_bit=self.bound().is_raw)

    def call(self, args: Sequence[Array] | None = None, *, repeat: bool = False) -> Call:
        """`args` spares building them, where the caller has done so."""
        return Call(
            self.case.name,
            tuple(args or (source.build() for source in self.sources)),
            self.params,
            self.case.check,
            tuple((position,) for position in self.wrt),
            self.seed.build() if self.seed else None,
            strided=self.strided,
            repeat=repeat,
        )

    def trial(
        self,
        call: Call,
        expect: Sequence[tuple[Format, Shape]],
        judge: Judge,
        answer: Answer,
        *,
        may_raise: bool = False,
    ) -> Trial:
        return Trial(call, expect, judge, self.label, self.blame, may_raise, answer)

    def blame(self, _outcome: Outcome) -> Witness:
        return self.witness()

    def witness(self, index: Shape = (), wrt: tuple[int, ...] = (), want: str = "") -> Witness:
        texts = tuple(source.text for source in self.sources)
        seed = self.seed.text if self.seed else None
        wrt = wrt or self.wrt[:1]
        shapes = [list(shape) for shape in self.shapes]
        return Witness(
            layout="strided" if self.strided else None,
            array=ArrayWitness(self.generator, shapes, self.bench.settings.seed, list(index), self.params),
            replay=Replay(self.case.name, texts, self.params, self.case.check, wrt, seed, self.strided, index, want),
        )

    def record(
        self,
        tally: Tally,
        scores: Scores,
        got: Array,
        want: Array,
        locate: Callable[[int], Shape],
        wrt: tuple[int, ...] = (),
        message: str = "",
    ) -> None:
        """Counts the scores of `got`, whose flat positions `locate` turns into indices of the output."""
        fmt = format_of(got.dtype)

        def witness(flat: int) -> Witness:
            right = fmt.widen(want.flat[flat]).item()
            found = self.witness(locate(flat), wrt, repr(right))
            found.got, found.want, found.message = fmt.encode(got.flat[flat]), fmt.encode(right), message
            found.why = self.budget.why + ", in TensorFloat-32" * self._in_tf32 if fmt.inexact else "exact"
            return found

        sampling = Sampling(not self.seeded, self.size_class and f"all values, {self.size_class}")
        tally.add(with_plain_noise(scores, self.budget, fmt), self.label, witness, wrt=wrt, sampling=sampling)
