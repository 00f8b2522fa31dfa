"""Sorts results into bins by estimates of their right values: by `loops` if compiled, and else by NumPy.

A point that the estimate cannot settle gets the bin `UNSURE`. Its error is -1, as is that of an infinity or a NaN.
"""

from dataclasses import dataclass

import numpy as np

from conformance.formats import Array, Format
from conformance.judge.scores import CORRECTLY_ROUNDED
from conformance.oracle.settle import FILTER_ULP
from conformance.sweep import loops
from conformance.sweep.estimate import QuickEstimate
from conformance.sweep.histogram import EDGES
from conformance.sweep.loops import EXPONENT, NOISE, UNSURE
from conformance.sweep.machine_code import MachineCode
from conformance.sweep.screen import bits_of
from conformance.sweep.tiles import Tiles


def scale_of(estimate: QuickEstimate, fmt: Format, tiles: Tiles) -> "Equal | Rounded | CompiledRounded":
    if estimate.radius is None:
        return Equal(estimate, fmt)
    if tiles.code and fmt.kind == "float" and fmt.bits <= 32:
        return CompiledRounded(estimate, fmt, tiles, tiles.code)
    return Rounded(estimate, fmt)


@dataclass
class Equal:
    """Only the very bits will do."""

    estimate: QuickEstimate
    fmt: Format

    def bins(self, got: Array, passing: float) -> tuple[Array, Array]:
        want = self.estimate.value
        if np.iscomplexobj(got):
            same = (bits_of(got.real) == bits_of(want.real)) & (got.imag == 0)
        else:
            same = bits_of(got) == bits_of(want)
        if not self.fmt.inexact:
            return same.view(np.int8) - 1, same.view(np.int8) - 1
        same |= np.isnan(got.real) & np.isnan(want.real) & (got.imag == 0)
        return same.view(np.int8) - 1, (same & np.isfinite(want)).view(np.int8) - 1


class Rounded:
    """The right values in ULP of their format, and their roundings."""

    def __init__(self, estimate: QuickEstimate, fmt: Format) -> None:
        value, radius, self.estimate, self.fmt = estimate.value, estimate.radius, estimate, fmt
        assert radius is not None
        binade = (value.view(np.uint64) & EXPONENT).view(np.float64)
        self.unit = np.clip(binade, fmt.tiny, 2.0**fmt.emax) * fmt.eps
        self.steps, doubt, size = value / self.unit, radius / self.unit, np.abs(value)
        nearest = np.rint(self.steps)
        self.error = np.abs(self.steps - nearest)
        self.want = nearest * self.unit
        self.sure = (doubt == 0) | ((doubt < FILTER_ULP) & (self.error + doubt < 0.5 - NOISE))
        beyond = ~(np.abs(self.want) <= fmt.largest)
        self.sure |= size - radius > 2.0 ** (fmt.emax + 1)
        self.sure |= beyond & (radius == 0)
        if estimate.signs_matter:
            self.sure &= ~(size <= radius) | estimate.signed
        if estimate.finite_only or not fmt.has_infinity:
            self.sure &= ~beyond
        np.multiply(self.want, np.inf, out=self.want, where=beyond)
        self.error[beyond] = -1
        self.finite = ~beyond
        self.want_nan = np.isnan(value)

    def bins(self, got: Array, passing: float) -> tuple[Array, Array]:
        """Errors up to `passing` are within every budget."""
        fmt, wide, margin = self.fmt, self.fmt.widen(got), 2 * FILTER_ULP
        same = (bits_of(wide) == bits_of(self.want)) if self.estimate.signs_matter else wide == self.want
        same |= self.want_nan & np.isnan(wide)
        same &= self.sure
        bins, error = same.view(np.int8) - 1, self.error.copy()
        if passing > CORRECTLY_ROUNDED and (index := np.flatnonzero(~same & self.sure & self.finite)).size:
            steps = self.steps[index]
            off = np.abs(wide[index] / self.unit[index] - steps)
            below, above = np.searchsorted(EDGES, off - margin), np.searchsorted(EDGES, off + margin)
            # Beside a power of two, the ULP itself is in doubt.
            inside = np.abs(np.abs(np.abs(steps) * fmt.eps - 1.5) - 0.5) > margin * fmt.eps
            clear = (off < passing - margin) & (below == above) & inside & (wide[index] != self.want[index])
            bins[index[clear]], error[index] = 1 + below[clear], off
        error[bins == UNSURE] = -1
        return bins, error


@dataclass
class CompiledRounded:
    estimate: QuickEstimate
    fmt: Format
    tiles: Tiles
    code: MachineCode

    def bins(self, got: Array, passing: float) -> tuple[Array, Array]:
        estimate, fmt, count = self.estimate, self.fmt, len(got)
        assert estimate.radius is not None
        assert len(estimate.value) == len(estimate.radius) == count
        signed = np.empty(count, bool)
        signed[:] = estimate.signed
        bins, error = np.empty(count, np.int8), np.empty(count)
        self.code[loops.rounded_bins](
            np.ascontiguousarray(estimate.value), np.ascontiguousarray(estimate.radius), signed.view(np.uint8),
            self.tiles.as_float32(got), count, fmt.tiny, fmt.eps, fmt.largest, passing,
            estimate.signs_matter, estimate.finite_only or not fmt.has_infinity, bins, error,
        )  # fmt: skip
        return bins, error
