"""Builds each entry's graph and its derivatives, evaluates them, and compares them with mpmath."""

import operator
import zlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from conformance.audit.comparison import AuditComparison
from conformance.audit.graph.definitions import filled, mp
from conformance.audit.graph.differences import UNCERTAINTY, EntryTruth, Expected, exactly
from conformance.audit.graph.entry import Drawn, Entry
from conformance.formats import FORMATS, Array, Kind, format_of, join
from conformance.inputs.draws import Draws
from conformance.program.arrays.evaluation import Program
from conformance.program.arrays.forward import push_forward
from conformance.program.arrays.node import Node, placeholder
from conformance.program.arrays.reverse import pull_back
from conformance.program.arrays.wide.balls import balls_of
from conformance.program.arrays.wide.doubled import Doubled
from conformance.results import Check

# In units of the evaluation's eps, times the size of the element, of its terms, and of the mean element.
LIMIT = 16


@dataclass(frozen=True)
class GraphArithmetic:
    """The arithmetic that a graph is computed in, and the dtypes of a reference that would get it."""

    name: str
    real: Any
    eps: float
    written_in: dict[str, str]

    def input_for(self, array: Array, *, differentiated: bool = False) -> Node:
        fmt = format_of(array.dtype)
        return placeholder(array.shape, FORMATS[self.written_in.get(fmt.kind, fmt.name)], differentiated=differentiated)


EVALUATIONS = (
    GraphArithmetic("float64", np.float64, 2.0**-52, {"float": "float16", "complex": "complex64"}),
    GraphArithmetic("double-double", Doubled, 2.0**-Doubled.bits, {"float": "float64", "complex": "complex128"}),
    # The graph has pi to 117 bits.
    GraphArithmetic("Arb", balls_of(128), 2.0**-112, {"float": "float64", "complex": "complex128"}),
)


@dataclass(frozen=True)
class Claim:
    """A node, which is None for a derivative of zero, and what it should come to."""

    subject: str
    node: Node | None
    want: Expected
    uncertainty: float = UNCERTAINTY


class EntrySample:
    """An entry at one set of arguments."""

    def __init__(self, entry: Entry, kind: Kind, checks: Collection[Check], points: int, seed: int) -> None:
        self.entry, self.kind, self.checks = entry, kind, [check for check in entry.checks if check in checks]
        self._draws = Draws(seed, zlib.crc32(entry.name.encode()))
        points = max(points // entry.thinning, 2)
        self.arguments = [x.draw(self._draws, kind, points) if isinstance(x, Drawn) else x for x in entry.arguments]
        self.wrt = [
            at
            for at, (given, x) in enumerate(zip(entry.arguments, self.arguments, strict=True))
            if x.dtype.kind in "fc" and (not isinstance(given, Drawn) or given.differentiated)
        ]
        output = self.build(EVALUATIONS[0])[1]
        if not output.fmt.inexact:
            self.wrt = []
        truth = EntryTruth(entry, self.arguments, self.wrt)
        self.tangents = {at: self._like(self.arguments[at].shape, self.arguments[at].dtype) for at in self.wrt}
        self.cotangent = self._like(truth.value.shape, output.fmt.dtype)
        self.value = truth.result()
        self.pushed = {at: truth.pushed_forward(at, self.tangents[at]) for at in self.wrt}
        self.pulled = {at: truth.pulled_back(at, self.cotangent) for at in self.wrt}

    def _like(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size, fmt = int(np.prod(shape)), self.entry.tangent_format
        real, imag = (fmt.round(self._draws.spread(-1, 0, size)).reshape(shape) for _ in range(2))
        return join(real, imag) if dtype.kind == "c" else real

    def build(self, evaluation: GraphArithmetic) -> tuple[list[Node], Node]:
        nodes = [evaluation.input_for(x, differentiated=at in self.wrt) for at, x in enumerate(self.arguments)]
        return nodes, self.entry.build(*nodes)

    def claims(self, evaluation: GraphArithmetic) -> tuple[list[Claim], dict[Node, Array]]:
        """With the values of the inputs that they depend on."""
        nodes, output = self.build(evaluation)
        tangents = {at: placeholder(nodes[at].shape, nodes[at].fmt) for at in self.wrt}
        cotangent = placeholder(output.shape, output.fmt)
        inputs = dict(zip(nodes, self.arguments, strict=True)) | {cotangent: self.cotangent}
        inputs |= {tangents[at]: self.tangents[at] for at in self.wrt}
        claims = [Claim(Check.FORWARD, output, self.value, 0.0)] if Check.FORWARD in self.checks else []
        # The rules take other paths when only some of the operands move.
        for moving in [[at] for at in self.wrt] + ([self.wrt] if len(self.wrt) > 1 else []):
            if Check.JVP in self.checks:
                (pushed,) = push_forward([output], {nodes[at]: tangents[at] for at in moving})
                want = reduce(operator.add, (self.pushed[at] for at in moving))
                claims.append(Claim(f"jvp by {_arguments(moving)}", pushed, want))
            if Check.GRAD in self.checks:
                pulled = pull_back([(output, cotangent)], [nodes[at] for at in moving])
                for at, gradient in zip(moving, pulled, strict=True):
                    among = " among others" if len(moving) > 1 else ""
                    claims.append(Claim(f"grad by {_arguments([at])}{among}", gradient, self.pulled[at]))
        return claims, inputs

    def comparisons(self, evaluation: GraphArithmetic) -> Iterator[AuditComparison]:
        try:
            claims, inputs = self.claims(evaluation)
            program = Program(claim.node for claim in claims if claim.node)
            values = dict(zip(program.outputs, program.values(inputs, None, evaluation.real), strict=True))
        except Exception as error:  # a fault of the graph, which should not hide the other entries' results
            yield AuditComparison(
                evaluation.name, f"{self.entry.name}, {self.kind}", 1, 1, f"the graph raises {error!r}"
            )
            return
        for claim in claims:
            got = exactly(values[claim.node]) if claim.node else filled(claim.want.value.shape, 0)
            yield self._compared(claim, got, evaluation)

    def _compared(self, claim: Claim, got: Array, evaluation: GraphArithmetic) -> AuditComparison:
        subject, want = f"{self.entry.name}, {self.kind} {claim.subject}", claim.want.value
        shapes = {got.shape, claim.node.shape if claim.node else got.shape}
        if shapes != {want.shape}:
            size, example = max(want.size, 1), f"the graph's shape is {(shapes - {want.shape}).pop()}, not {want.shape}"
            return AuditComparison(evaluation.name, subject, size, size, example)
        is_rounded = claim.node is None or claim.node.fmt.inexact
        eps = max(evaluation.eps, self.entry.least_eps) if is_rounded else 0.0
        errors = _errors(got, claim.want, eps, claim.uncertainty)
        wrong, example = sum(error > LIMIT for error in errors), ""
        if wrong:
            at = errors.index(max(errors))
            given = ", ".join(str(x.flat[at]) for x in self.arguments) if self.entry.is_pointwise else ""
            ours, theirs = (mp.nstr(mp.convert(array.flat[at]), 21) for array in (got, want))
            place = f"at {given}" if given else f"in element {at}"
            example = f"{place} the graph gives {ours}, and mpmath {theirs}: {errors[at]:.3g} eps against {LIMIT}"
        return AuditComparison(evaluation.name, subject, want.size, wrong, example, worst=max(errors, default=0.0))


def _arguments(positions: Sequence[int]) -> str:
    return f"argument{'s' if len(positions) > 1 else ''} {', '.join(str(at + 1) for at in positions)}"


def _errors(got: Array, expected: Expected, eps: float, uncertainty: float) -> list[float]:
    """The mean size allows for what cancels on the way, as in a softmax's derivative."""
    want = expected.value
    mean = mp.fsum(abs(value) for value in want.flat if mp.isfinite(value)) / max(want.size, 1)

    def error(ours: Any, theirs: Any, terms: float) -> float:
        if ours == theirs:
            return 0.0
        unit = eps * (abs(theirs) + terms + mean) + uncertainty
        return float(abs(ours - theirs) / unit) if unit and mp.isfinite(ours - theirs) else np.inf

    return list(map(error, got.flat, want.flat, expected.terms.flat))
