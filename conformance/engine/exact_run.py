"""The exact values of a graph, in the cheapest arithmetic that does not lose them.

docs/concepts/oracle.md has the rule.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from conformance.engine.noise import Noise
from conformance.engine.sites import Sites
from conformance.formats import FLOAT64, Array
from conformance.judge.limits import least_error
from conformance.program.arrays.evaluation import InFloat64, Place, Program, Rounding, is_wide, nearest
from conformance.program.arrays.node import Node
from conformance.program.arrays.wide.balls import balls_of
from conformance.program.arrays.wide.base import Wide
from conformance.program.arrays.wide.doubled import Doubled

# Each arithmetic, with the most `_work` that it is given to mend a truth: a few seconds' worth. The last one holds any
# sum of float64 values.
_LADDER = ((Doubled, 5e7), (balls_of(320), 3e5), (balls_of(2400), 1e5))
# A truth will do if its doubt is this share of the output's eps, or of the error that the code as written makes.
_OF_EPS, _OF_ERROR = 2.0**-4, 2.0**-8


@dataclass(frozen=True)
class ExactRun:
    """The lists have an entry for each output."""

    real: Any  # the arithmetic, for `Program.run`
    values: list[Array]
    excess: list[Array | None]  # the digits beyond float64
    unsure: list[Array | None]  # flat: where no arithmetic within the bounds gave the value

    @classmethod
    def of(cls, real: Any, found: Sequence[Any]) -> "ExactRun":
        with np.errstate(all="ignore"):
            excess = [value.excess() if isinstance(value, Wide) else None for value in found]
        return cls(real, list(map(nearest, found)), excess, [None] * len(found))

    @property
    def eps(self) -> float:
        return max(2.0**-self.real.bits, FLOAT64.tiny) if is_wide(self.real) else FLOAT64.eps


def narrowest_real(program: Program) -> Any:
    """The narrowest dtype that rounds no more than the code as written."""
    fits_float32 = all(not node.fmt.inexact or node.fmt.precision <= 24 for node in program.nodes)
    return np.float32 if fits_float32 else np.float64


def run_in(real: Any, program: Program, inputs: Mapping[Node, Array], rounding: Rounding | None = None) -> ExactRun:
    seeing = InFloat64(rounding) if rounding and is_wide(real) else rounding
    return ExactRun.of(real, program.values(inputs, seeing, real))


def first_real(program: Program) -> Any:
    """The cheapest arithmetic that is wider than every output."""
    has_64_bits = any(output.fmt.inexact and output.fmt.precision == 53 for output in program.outputs)
    return Doubled if has_64_bits else np.float64


def exact_run(
    program: Program, inputs: Mapping[Node, Array], rounding: Rounding | None = None, *, wide: bool = False
) -> ExactRun:
    """`wide` asks for more than float64 from the start, as an output of 64 bits does."""
    first = run_in(Doubled if wide else first_real(program), program, inputs, rounding)
    return raised(first, program, inputs, rounding)


def raised(run: ExactRun, program: Program, inputs: Mapping[Node, Array], rounding: Rounding | None = None) -> ExactRun:
    """The run itself if it can be trusted, and otherwise one with more digits."""
    doubts = _Doubts(program, inputs)
    # Float64 is quicker, and if it keeps a few digits then a wider arithmetic has enough.
    unsure = doubts.of(run, np.float64)
    if is_wide(run.real) and _any(unsure):
        unsure = doubts.of(run, run.real)
    for real, most in _LADDER:
        if _any(unsure) and real.bits > _bits(run.real) and _work(program) <= most:
            run = run_in(real, program, inputs, rounding)
            unsure = doubts.of(run, real)
    return replace(run, unsure=unsure)


def _any(unsure: Sequence[Array | None]) -> bool:
    return any(each is not None for each in unsure)


def _bits(real: Any) -> int:
    return int(real.bits) if is_wide(real) else FLOAT64.precision


def _work(program: Program) -> float:
    def of(node: Node) -> float:
        if node.operation.is_product:
            return node.size * int(node.count_terms())
        if node.operation.is_factorisation:
            return node.operands[0].size * max(node.shape[-2:]) * 8
        size = max(each.size for each in (node, *node.operands))
        return size * node.operation.cost

    return sum(map(of, program.nodes))


class _Shaken(Noise):
    """The noise of the arithmetic's own roundings. Constants get none, since indices are made from them at ties."""

    def _shaken(self, value: Any, key: tuple[int, ...]) -> Any:
        if isinstance(value, Wide):
            return value.shaken(self.added(np.zeros(value.shape), 1.0, key))
        return self.rounded(value, FLOAT64.eps, key)

    def read(self, node: Node, position: int, value: Any, place: Place) -> Any:
        may_cancel_within = node.operation.terms or node.operation.is_factorisation or node.operation.is_transform
        if node.is_variable and may_cancel_within and node.operands[position].fmt.inexact:
            return self._shaken(value, self._key(node, position, place))
        return value

    def result(self, node: Node, operands: Sequence[Any], value: Any, place: Place) -> Any:
        if node.is_variable and node in self.sites.rounding and node.op != "cast":
            return self._shaken(value, self._key(node, -3, place))
        return value


class _Doubts:
    def __init__(self, program: Program, inputs: Mapping[Node, Array]) -> None:
        self._program, self._inputs = program, inputs
        self._noise = _Shaken(Sites(program, program.outputs), (0,))
        self._as_written: list[Array] = []

    def of(self, run: ExactRun, real: Any) -> list[Array | None]:
        """The elements that the roundings of `real` move too far, if its errors shrink to those of the run's."""
        shaken = self._program.values(self._inputs, self._noise, real)
        gain = 2.0 ** (_bits(real) - _bits(run.real))
        with np.errstate(all="ignore"):
            return [self._unsure(run, at, value, gain) for at, value in enumerate(shaken)]

    def _unsure(self, run: ExactRun, at: int, shaken: Any, gain: float) -> Array | None:
        fmt, value = self._program.outputs[at].fmt, run.values[at]
        if not fmt.inexact or fmt.bits <= 8 or not value.size:
            return None
        moved = nearest(shaken) - value
        if isinstance(shaken, Wide):
            moved = moved + (shaken.excess() - run.excess[at])
        doubt = np.abs(moved)
        if not np.isfinite(doubt).all():
            is_finite = np.isfinite(value)
            doubt = np.where(is_finite == np.isfinite(nearest(shaken)), np.where(is_finite, doubt, 0), np.inf)
        size, whole = _root_mean_square(value), _root_mean_square(doubt) if np.isfinite(doubt).all() else np.inf
        # What float64 loses wholly says nothing of how much a wider arithmetic keeps.
        allowed = min(fmt.eps * _OF_EPS / gain, _OF_ERROR) * size + least_error(fmt)
        if whole > allowed and gain == 1:
            if not self._as_written:
                self._as_written = self._program.run(self._inputs, real=narrowest_real(self._program))
            allowed = max(allowed, _OF_ERROR * _root_mean_square(self._as_written[at] - value))
        return np.ravel(doubt > allowed) if whole > allowed else None


def _root_mean_square(values: Array) -> float:
    """With 0 for what is not finite. It does not overflow."""
    sizes = np.abs(values)
    if not np.isfinite(peak := sizes.max()):
        sizes = np.where(np.isfinite(sizes), sizes, 0)
        peak = sizes.max()
    return float(peak * np.sqrt(np.square(sizes / peak).mean())) if peak else 0.0
