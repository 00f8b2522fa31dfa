"""The truth of an array formula and of its derivatives, and how far noise runs stray from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from conformance.formats import FLOAT64, Array, Format, join
from conformance.oracle.exact import Exact, Origin
from conformance.oracle.rounding.allowance import WORST_FACTOR
from conformance.oracle.rounding.noise import AMPLIFIED, WatchedNoise
from conformance.oracle.rounding.runs import Model
from conformance.oracle.rounding.sites import PRODUCTS
from conformance.program.arrays import moving
from conformance.program.arrays.elementwise import in_float64
from conformance.program.arrays.evaluation import Place
from conformance.program.arrays.forward import push_forward
from conformance.program.arrays.node import Node
from conformance.program.arrays.reverse import pull_back
from conformance.results import ERROR_CAP

# The first runs settle most results. A doubt gets the second number.
FEW_RUNS, MANY_RUNS = 6, 32
# TensorFloat-32 may cut a product's operands to 11 bits.
_TF32_UNIT = 2.0**-10
COLUMNS = 4


def derivatives(check: str, output: Node, wrt: Sequence[Node], seed: Node, inner: Node | None = None) -> list[Node]:
    """For a second derivative `wrt` has two arguments, and `inner` weighs the output or is the first tangent."""
    found: Sequence[Node | None]
    if check == "grad":
        found = pull_back([(output, seed)], wrt)
    elif check == "jvp":
        found = push_forward([output], {wrt[0]: seed})
    elif check == "grad2" and inner:
        (slope,) = pull_back([(output * inner, moving.full(output.shape, 1, output.fmt))], wrt[:1])
        found = pull_back([(slope, seed)], wrt[1:]) if slope else [None]
    else:
        assert inner
        (slope,) = push_forward([output], {wrt[0]: inner})
        found = push_forward([slope], {wrt[1]: seed}) if slope else [None]
    like = wrt if check == "grad" else [wrt[1] if check == "grad2" else output]
    return [node or moving.full(x.shape, 0, x.fmt) for node, x in zip(found, like, strict=True)]


@dataclass(frozen=True)
class Estimate:
    """Of one output, flat. Limits and deviations are in ULP of the exact value."""

    hi: Array
    lo: Array
    limit: Array  # for integers: 1 where the runs disagree, as they do among equal elements
    deviation: Array

    def exact(self, *, nan_is_meant: bool, has_infinite_input: bool) -> Exact:
        """Any other NaN is an accident of the formula, such as `inf - inf`, and is not judged."""
        exact = Exact.of(self.hi.copy(), self.lo.copy())
        exact.origin[np.isinf(self.hi) & has_infinite_input] = Origin.SPECIAL
        exact.origin[np.isnan(self.hi)] = Origin.SPECIAL if nan_is_meant else Origin.OPEN
        return exact


class _InTf32(WatchedNoise):
    def read(self, node: Node, position: int, value: Array, place: Place) -> Array:
        if node.op in PRODUCTS:
            value = self.rounded(value, _TF32_UNIT, (*self._key(node, position, place), 4))
        return super().read(node, position, value, place)


def columns(model: Model, inputs: Mapping[Node, Array], runs: int, *, tf32: bool = False) -> list[Array]:
    """The fields of each output's `Estimate`, one output after another."""
    real = np.longdouble if model.is_wide else np.float64
    outputs = model.program.outputs
    exact = model.with_watched.run(inputs, real=real)
    watched = dict(zip(model.watched, exact[len(outputs) :], strict=True))
    truths = [np.ravel(value) for value in exact[: len(outputs)]]
    farthest, squares = ([np.zeros(truth.shape, real) for truth in truths] for _ in range(2))
    with np.errstate(all="ignore"):
        for run in range(runs):
            noise = (_InTf32 if tf32 else WatchedNoise)(model.sites, (run,), watched, mirrored=False, held=False)
            for at, noisy in enumerate(model.program.run(inputs, noise, real)):
                differs = np.ravel(noisy) != truths[at]
                distance = np.where(differs, np.abs(np.ravel(noisy) - truths[at]) if outputs[at].fmt.inexact else 1, 0)
                np.maximum(farthest[at], distance, out=farthest[at])
                squares[at] += distance * distance / runs
        each = zip(outputs, truths, farthest, squares, strict=True)
        return [column for node, *arrays in each for column in _columns(node.fmt, *arrays)]


def _columns(fmt: Format, truth: Array, farthest: Array, mean_square: Array) -> list[Array]:
    if not fmt.inexact:
        return [truth, truth, farthest.astype(float), farthest.astype(float)]
    hi = in_float64(truth)
    lo = join(_excess(truth.real), _excess(truth.imag)) if fmt.kind == "complex" else _excess(truth)
    size = np.abs(truth)
    spacing = fmt.ulp(np.abs(hi))
    # A wide format may flush subnormals on the way, and later steps may enlarge what it lost.
    floor = size * (fmt.eps / 2) + (fmt.least if fmt.emin > -100 else fmt.tiny * 2**16)
    limit, deviation = WORST_FACTOR * (farthest + floor), np.sqrt(mean_square / AMPLIFIED**2 + floor * floor)
    limit = np.where(np.isfinite(truth), np.fmin(limit / spacing, ERROR_CAP), 0)
    deviation = np.where((size > 0) & (limit < ERROR_CAP), np.nan_to_num(deviation / spacing, posinf=0), 0)
    return [hi, lo, limit.astype(float), deviation.astype(float)]


def _excess(truth: Array) -> Any:
    hi = in_float64(truth)
    return np.where(np.isfinite(hi), (truth - hi) / FLOAT64.ulp(hi), 0).astype(float)
