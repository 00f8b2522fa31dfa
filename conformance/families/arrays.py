"""What the families of whole-array ops share: calls built from recipes, and their witnesses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from conformance.backends.protocol import Call, NoGradient, Replay
from conformance.catalog.op import Wrapping
from conformance.families.case import Case, Context, Outputs, Scorer, Trial, Witness
from conformance.formats import Array, Format, format_of
from conformance.inputs.recipes import Recipe
from conformance.inputs.shapes import Shapes
from conformance.judge.arrays import Bound
from conformance.judge.noise import with_plain_noise
from conformance.judge.profile import Budget
from conformance.judge.scored import Point, Sampling, Scored
from conformance.judge.scores import Scores
from conformance.judge.tally import Tally
from conformance.oracle.wide import Method
from conformance.results import ArrayWitness, Check, Finding, Params

Shape = tuple[int, ...]
# From an output and the position of one of its scores to the index of that element.
Locate = Callable[[int, int], Shape]

# TensorFloat-32 keeps 11 bits of a product's operands.
TF32_EPS = 2.0**-10


def shapes_for(case: Case, context: Context) -> Shapes:
    """Where shapes cost, float32 stands for the other dtypes, and 16-bit sums still get a long axis."""
    forward, usual = case.check == Check.FORWARD, case.fmt.name == "float32"
    eager = case.target.mode == "eager"
    if context.settings.quick:
        return Shapes.LONG if usual and forward else Shapes.PLAINEST
    if eager and (case.target.impl or not context.traits.compiles_each_shape):
        return Shapes.ALL
    if usual:
        return Shapes.LONGEST if forward and (eager or case.target.impl) else Shapes.COMMON
    return Shapes.LONG if forward and case.fmt.narrow else Shapes.PLAINEST


def index_in(shape: Shape, flat: int) -> Shape:
    return tuple(map(int, np.unravel_index(flat, shape)))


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
class ArrayCall:
    """One call, as the recipes of its arrays."""

    case: Case
    context: Context
    generator: str
    label: str
    sources: tuple[Recipe, ...]
    shapes: tuple[Shape, ...]
    params: Params = field(default_factory=dict)
    cotangent: Recipe | None = None
    wrt: tuple[int, ...] = ()  # the arguments that are differentiated by, one at a time
    strided: bool = False
    seeded: bool = True  # whether the run's seed may move its values
    size_class: str = ""
    wrapping: Wrapping | None = None

    @property
    def budget(self) -> Budget:
        return self.context.settings.profile.budget(self.case.op, self.case.fmt, self.case.check)

    def bound(self, *, constant: bool = False, squared: bool = False) -> Bound:
        is_sum = self.case.op.accuracy == "summation"
        return Bound(self.budget, self.case.fmt, is_sum, constant, squared, len(self.wrt[:1]), TF32_EPS * self.in_tf32)

    @property
    def in_tf32(self) -> bool:
        return self.case.target.tf32 and self.case.op.family == "product" and self.case.fmt.part.name == "float32"

    @property
    def method(self) -> Method:
        settings = self.context.settings
        return Method(settings.mpmath_only, settings.cache, to_the_last_bit=self.bound().is_raw)

    def call(self, args: Sequence[Array] | None = None, *, repeat: bool = False) -> Call:
        """`args` spares building them, where the caller has done so."""
        name = self.case.name
        return Call(
            replace(name, signature=replace(name.signature, wrapping=self.wrapping)) if self.wrapping else name,
            tuple(args or (source.build() for source in self.sources)),
            self.params,
            self.case.check,
            tuple((position,) for position in self.wrt),
            self.cotangent.build() if self.cotangent else None,
            strided=self.strided,
            repeat=repeat,
        )

    def trial(
        self, call: Call, expect: Sequence[tuple[Format, Shape]], score: Scorer, answer: Callable[[], Outputs],
        locate: Locate | None = None, *, may_raise: bool = False,
    ) -> Trial:  # fmt: skip
        explain = partial(self._explain, call, locate or (lambda output, flat: index_in(expect[output][1], flat)))
        return Trial(call, expect, score, self.label, explain, may_raise, answer)

    def scored(self, scores: Scores, got: Array, want: Array, output: int = 0, message: str = "") -> Scored:
        scores = with_plain_noise(scores, self.budget, format_of(got.dtype))
        sampling = Sampling(not self.seeded, self.size_class and f"all values, {self.size_class}")
        wrt = self.wrt[output : output + 1]
        return Scored(scores, self.label, (want, got), wrt, output, messages=message, sampling=sampling)

    def _explain(self, call: Call, locate: Locate, finding: Finding, point: Point) -> Witness:
        witness, index, right = Witness(layout="strided" if self.strided else None), Shape(), None
        if point.error is not None and point.index is not None:
            want, got = point.arrays()
            fmt, index = format_of(got.dtype), locate(point.output, point.index)
            right = fmt.widen(want).item()
            witness.got, witness.want = fmt.encode(got[0]), fmt.encode(right)
            if fmt.inexact:
                witness.why = f"{self.budget.why}, in TensorFloat-32" if self.in_tf32 else self.budget.why
            else:
                witness.why = "exact"
        shapes = [list(shape) for shape in self.shapes]
        witness.array = ArrayWitness(self.generator, shapes, self.context.settings.seed, list(index), self.params)
        sources = tuple(recipe.source for recipe in (*self.sources, self.cotangent) if recipe)
        one_derivative = replace(call, wrt=call.wrt[point.output : point.output + 1])
        witness.replay = Replay(one_derivative, sources, index, "" if right is None else repr(right))
        return witness
