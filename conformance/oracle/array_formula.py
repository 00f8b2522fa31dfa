"""The truth of an array formula and of its derivatives, and how far noise runs stray from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from conformance.formats import FLOAT64, Array, join
from conformance.oracle.exact import Exact, Origin
from conformance.oracle.rounding.allowance import WORST_FACTOR
from conformance.oracle.rounding.exact_run import ExactRun, run_in
from conformance.oracle.rounding.noise import AMPLIFIED, WatchedNoise
from conformance.oracle.rounding.rescaling import RangeWatch, Rescaled
from conformance.oracle.rounding.runs import Model
from conformance.program.arrays import moving
from conformance.program.arrays.evaluation import Place, nearest
from conformance.program.arrays.forward import push_forward
from conformance.program.arrays.node import Node
from conformance.program.arrays.reverse import pull_back
from conformance.results import ERROR_CAP, Check

# The first runs settle most results. A doubt gets the second number.
FEW_RUNS, MANY_RUNS = 6, 32
# TensorFloat-32 may cut a product's operands to 11 bits.
_TF32_UNIT = 2.0**-10
# In deviations: the bias test has room for this much of an error that all points share.
_SHARED_AS_USUAL = 0.25
COLUMNS = 4


def derivatives(check: Check, output: Node, wrt: Sequence[Node], seed: Node, inner: Node | None = None) -> list[Node]:
    """For a second derivative `wrt` has two arguments, and `inner` weighs the output or is the first tangent."""
    found: Sequence[Node | None]
    if check == Check.GRAD:
        found = pull_back([(output, seed)], wrt)
    elif check == Check.JVP:
        found = push_forward([output], {wrt[0]: seed})
    elif check == Check.GRAD2 and inner:
        (slope,) = pull_back([(output * inner, moving.full(output.shape, 1, output.fmt))], wrt[:1])
        found = pull_back([(slope, seed)], wrt[1:]) if slope else [None]
    else:
        assert inner
        (slope,) = push_forward([output], {wrt[0]: inner})
        found = push_forward([slope], {wrt[1]: seed}) if slope else [None]
    like = wrt if check == Check.GRAD else [wrt[1] if check == Check.GRAD2 else output]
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
        if node.operation.is_product:
            value = self.rounded(value, _TF32_UNIT, (*self._key(node, position, place), 4))
        return super().read(node, position, value, place)


class NoiseRuns:
    """The runs on one set of inputs. Each is made when it is first needed, and only once."""

    def __init__(self, model: Model, inputs: Mapping[Node, Array], *, tf32: bool = False) -> None:
        self._model, self._inputs, self._noise = model, inputs, _InTf32 if tf32 else WatchedNoise
        self._noisy: list[list[Array]] = []
        self._range = RangeWatch()

    @cached_property
    def _exact(self) -> ExactRun:
        """The outputs, and then the nodes that the model watches."""
        model = self._model
        return run_in(model.real, model.with_watched, self._inputs, self._range if model.is_wide else None)

    def _noise_run(self, noise: WatchedNoise) -> list[Array]:
        """Float64 rounds far less than the noise does, so it will do wherever it has the range."""
        if not self._range.is_extreme:
            return self._model.program.run(self._inputs, noise)
        return list(map(nearest, self._model.program.values(self._inputs, Rescaled(noise), self._model.real)))

    def columns(self, runs: int) -> list[Array]:
        """The fields of each output's `Estimate`, one output after another."""
        model, outputs = self._model, self._model.program.outputs
        watched = dict(zip(model.watched, self._exact.values[len(outputs) :], strict=True))
        for run in range(len(self._noisy), runs):
            self._noisy.append(self._noise_run(self._noise(model.sites, (run,), watched)))
        with np.errstate(all="ignore"):
            stacks = (
                np.reshape([run[at] for run in self._noisy[:runs]], (runs, x.size)) for at, x in enumerate(outputs)
            )
            found = zip(outputs, self._exact.values, self._exact.excess, stacks, strict=False)
            return [column for each in found for column in _columns(*each)]


def _columns(node: Node, exact: Array, excess: Array | None, noisy: Array) -> list[Array]:
    """`noisy` has a row for each run."""
    truth = exact.ravel()
    if not (fmt := node.fmt).inexact:
        return [truth, truth, *[(noisy != truth).any(axis=0).astype(float)] * 2]
    size, excess = np.abs(truth), np.zeros_like(truth) if excess is None else excess.ravel()
    lo = excess.real / FLOAT64.ulp(truth.real)
    if fmt.kind == "complex":
        lo = join(lo, excess.imag / FLOAT64.ulp(truth.imag))
    spacing = fmt.ulp(size)
    errors = noisy - truth - excess
    # NumPy's complex division would take the reciprocal of a subnormal spacing, which is infinite.
    errors = join(errors.real / spacing, errors.imag / spacing) if fmt.kind == "complex" else errors / spacing
    distances = np.abs(errors)
    # A wide format may flush subnormals on the way, and later steps may enlarge what it lost.
    floor = (size * (fmt.eps / 2) + (fmt.least if fmt.emin > -100 else fmt.tiny * 2**16)) / spacing
    limit = WORST_FACTOR * (distances.max(axis=0, initial=0) + floor)
    limit = np.where(np.isfinite(truth), np.fmin(limit, ERROR_CAP), 0)
    deviation = np.sqrt(np.square(distances).sum(axis=0) / (max(len(noisy), 1) * AMPLIFIED**2) + floor * floor)
    if (counted := (size > 0) & (limit > 0) & (limit < ERROR_CAP) & np.isfinite(deviation)).any() and len(noisy):
        deviation *= _for_shared_errors((errors * np.sign(truth).conj() / deviation).real[:, counted] / AMPLIFIED)
    return [truth, lo, limit.astype(float), np.where(counted, deviation, 0).astype(float)]


def _for_shared_errors(leans: Array) -> float:
    """A factor on the deviations. The error of a long sum may reach a whole row, and does not average out there."""
    shared = np.sqrt(max(np.square(leans.mean(axis=1)).mean() - 1 / leans.shape[1], 0))
    return max(float(shared) / _SHARED_AS_USUAL, 1.0)
