"""What the families of whole-array ops share, and the calls of those whose results are exact."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from conformance.backends.protocol import Call, NoGradient, Replay
from conformance.families.case import Case, Context, Outputs, Scorer, Trial, Witness
from conformance.formats import Array, Format, format_of
from conformance.inputs.recipes import Recipe
from conformance.inputs.scope import named_in_scope
from conformance.inputs.shapes import Shapes
from conformance.judge.noise import with_plain_noise
from conformance.judge.profile import Budget
from conformance.judge.scored import Point, Sampling, Scored
from conformance.judge.scores import Scores
from conformance.judge.tally import Tally
from conformance.results import ArrayWitness, Check, Finding, Params

Shape = tuple[int, ...]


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

    @property
    def budget(self) -> Budget:
        return self.context.settings.profile.budget(self.case.op, self.case.fmt, self.case.check)

    def call(self, args: Sequence[Array] | None = None) -> Call:
        """`args` spares building them, where the caller has done so."""
        return Call(
            self.case.name,
            tuple(args or (source.build() for source in self.sources)),
            self.params,
            self.case.check,
            tuple((position,) for position in self.wrt),
            self.cotangent.build() if self.cotangent else None,
        )

    def trial(
        self, call: Call, expect: Sequence[tuple[Format, Shape]], score: Scorer, answer: Callable[[], Outputs]
    ) -> Trial:
        explain = partial(self._explain, call, [shape for _, shape in expect])
        return Trial(call, expect, score, self.label, explain, answer=answer)

    def scored(self, scores: Scores, got: Array, want: Array, output: int = 0, message: str = "") -> Scored:
        scores = with_plain_noise(scores, self.budget, format_of(got.dtype))
        wrt, sampling = self.wrt[output : output + 1], Sampling(False)
        return Scored(scores, self.label, (want, got), wrt, output, messages=message, sampling=sampling)

    def _explain(self, call: Call, results: Sequence[Shape], finding: Finding, point: Point) -> Witness:
        witness, index, right = Witness(), Shape(), None
        if point.error is not None and point.index is not None:
            want, got = point.arrays()
            fmt, index = format_of(got.dtype), index_in(results[point.output], point.index)
            right = fmt.widen(want).item()
            witness.got, witness.want = fmt.encode(got[0]), fmt.encode(right)
            witness.why = self.budget.why if fmt.inexact else "exact"
        shapes = [list(shape) for shape in self.shapes]
        generator = named_in_scope(self.context.settings.scope, self.generator)
        witness.array = ArrayWitness(generator, shapes, self.context.settings.seed, list(index), self.params)
        sources = tuple(recipe.source for recipe in (*self.sources, self.cotangent) if recipe)
        one_derivative = replace(call, wrt=call.wrt[point.output : point.output + 1])
        witness.replay = Replay(one_derivative, sources, index, "" if right is None else repr(right))
        return witness
