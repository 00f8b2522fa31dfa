"""Runs a graph with real rounding in some of the user's calls, and none in the others."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from conformance.engine.noise import Noise
from conformance.engine.sites import Sites
from conformance.formats import FORMATS, Array, Format
from conformance.program.arrays.evaluation import Place, Rounding
from conformance.program.arrays.node import Node, Source

_SAMPLED = 2**13


def may_round(node: Node) -> bool:
    """Also one that only selects, since a constant that it selects is rounded."""
    return node.fmt.inexact and node.fmt.bits > 8 and bool(node.operands) and not node.operation.moves


def rounded(value: Array, fmt: Format) -> Array:
    return np.asarray(value.astype(fmt.dtype).astype(value.dtype))


class Emulation(Rounding):
    """The calls in `active` round as they are written, or all do if that is None. Those in `widened` use `wider`.

    With `sites`, sums also get the noise of being added in any order. `flushes` is for XLA, which has no subnormals
    but those of float16.
    """

    replaces = True

    def __init__(
        self, active: Collection[Source] | None = None, widened: Collection[Source] = (),
        wider: Format = FORMATS["float32"], sites: Sites | None = None, *, flushes: bool = False,
    ) -> None:  # fmt: skip
        self._active, self._widened, self._wider = active, widened, wider
        self._flushes = flushes
        self._noise = sites and Noise(sites, (0,))

    def read(self, node: Node, position: int, value: Array, place: Place) -> Array:
        if self._widened and may_round(node) and node.source not in self._widened:
            return rounded(value, node.operands[position].fmt) if node.operands[position].fmt.inexact else value
        return value

    def result(self, node: Node, operands: Sequence[Array], value: Array, place: Place) -> Array:
        if not may_round(node) or not (self._active is None or node.source in self._active):
            return value
        if node.params.get("zero_wins"):  # in a library, 0 times infinity is NaN
            value = np.asarray(node.operation.value(node, *operands))
        if self._noise and node.operation.terms:
            value = self._noise.summed(node, operands, value, place, alone=True)
        fmt = node.fmt
        if node.source in self._widened and fmt.precision < self._wider.precision:
            fmt = FORMATS[f"complex{2 * self._wider.bits}"] if np.iscomplexobj(value) else self._wider
        if self._flushes and fmt.emin < -100:
            value = np.where(np.abs(value) < fmt.tiny, value * 0, value)
        return rounded(value, fmt)


class Overflows(Rounding):
    """Only the ranges of the dtypes, in the calls of `active` or in all. It notes what comes of them."""

    replaces = True

    def __init__(self, active: Collection[Source] | None = None) -> None:
        self._active = active
        self.makers: set[Node] = set()
        self.hiders: set[Node] = set()  # they make a finite value of an infinite one

    def result(self, node: Node, operands: Sequence[Array], value: Array, place: Place) -> Array:
        if not may_round(node):
            return value
        finite = np.isfinite(value)
        may_hide = node.operation.is_elementwise and not node.operation.is_discrete
        if may_hide and any((finite & ~np.isfinite(operand)).any() for operand in operands):
            self.hiders.add(node)
        is_active = node.rounds and (self._active is None or node.source in self._active)
        if not is_active or not (beyond := finite & np.isinf(rounded(value, node.fmt))).any():
            return value
        self.makers.add(node)
        return np.where(beyond, value * np.inf, value)


class ValueSampler(Rounding):
    """Keeps some of every float node's values, which are at the same places in every run."""

    def __init__(self, inner: Rounding) -> None:
        self._inner, self.replaces = inner, inner.replaces
        self._parts: dict[Node, dict[int, Array]] = defaultdict(dict)

    def read(self, node: Node, position: int, value: Array, place: Place) -> Array:
        return self._inner.read(node, position, value, place)

    def result(self, node: Node, operands: Sequence[Array], value: Array, place: Place) -> Array:
        value = self._inner.result(node, operands, value, place)
        if node.fmt.inexact:
            self._parts[node][place.number] = value.flat[:: node.size // _SAMPLED // 2 * 2 + 1]
        return value

    def samples(self) -> dict[Node, Array]:
        return {node: np.concatenate([parts[at] for at in sorted(parts)]) for node, parts in self._parts.items()}
