"""What a kernel's errors look like. Each function gives a phrase, or nothing if the errors do not show its pattern."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from conformance.engine.allowance import Allowance
from conformance.engine.probes import PROBE_BITS
from conformance.formats import Array

_FEWEST = 16
# Real rounding errors have this RMS, in units of the largest one.
_RMS_OF_ROUNDING = 0.42
_FORMAT_BITS = (3, 4, 8, 11, 24)


@dataclass(frozen=True)
class Errors:
    """At some of the elements whose values are finite."""

    index: Array
    truth: Array
    got: Array
    deviation: Array

    @classmethod
    def at(cls, allowance: Allowance, got: Array, chosen: Array) -> "Errors":
        index = np.flatnonzero(chosen)
        index = index[:: index.size // 2**16 * 2 + 1]
        deviation = allowance.margins(index, np.abs(allowance.value[index]))[1]
        values = got[index].astype(allowance.value.dtype)
        kept = np.isfinite(deviation) & np.isfinite(values)
        return cls(index[kept], allowance.value[index[kept]], values[kept], deviation[kept])

    def less_a_factor(self) -> "Errors":
        """Without their part that goes with the truth. Operands that are truncated, as for TF32, add such a part."""
        error, size = self.got - self.truth, np.vdot(self.truth, self.truth)
        return replace(self, got=self.got - self.truth * np.vdot(self.truth, error) / size) if size else self


def bits(errors: Errors, precision: int) -> str:
    def right(distance: Array) -> float:
        size, off = np.linalg.norm(errors.truth), np.linalg.norm(distance)
        return float(np.clip(np.log2(size / off), 0, precision)) if size and off else 0.0

    have, should = right(errors.got - errors.truth), right(errors.deviation)
    # The norm is blunter than the tests, so a small gap would make a plain failure look marginal.
    if have >= should - 0.5:
        return ""
    return f"on average {have:.1f} bits are right there, and at least {should:.1f} should be"


def plain_pattern(errors: Errors, allowance: Allowance) -> str:
    truth, got, fmt = errors.truth, errors.got, allowance.fmt
    if truth.size and not got.any():
        return "the values there are all zero"
    if truth.size < _FEWEST or np.iscomplexobj(truth):
        return ""
    spacing = fmt.ulp(truth)
    toward_zero, nearest = np.trunc(truth / spacing) * spacing, fmt.round(truth)
    if np.mean(got == toward_zero) > 0.9 and np.mean(got != nearest) > 0.2:
        return "they look rounded toward zero, not to nearest"
    weights = errors.deviation**-2.0 / np.max(errors.deviation**-2.0)
    before = _rms((got - nearest) / errors.deviation)
    for term, words in ((truth, "{1:.6g} times the truth"), (np.ones_like(truth), "the truth plus {0:.3g}")):
        size = np.sum(weights * term * (got - truth)) / np.sum(weights * term * term)
        after = _rms((got - truth - size * term) / errors.deviation)
        if after <= max(1, before / 30) and after < before:
            digits = max(2 - math.floor(math.log10(abs(size))), 3)
            return f"they look like {words.format(size, round(1 + size, digits))}: a constant " + (
                "factor" if term is truth else "offset"
            )
    return ""


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def narrow_result(errors: Errors, precision: int) -> str:
    if errors.got.size < _FEWEST or np.iscomplexobj(errors.got):
        return ""
    fraction = np.frexp(errors.got)[0]
    for width in _FORMAT_BITS:
        fits = width < precision and not np.mod(fraction * 2**width, 1).any()
        if fits and np.all(
            np.abs(errors.got - errors.truth) <= 2.0 ** (1 - width) * np.abs(errors.truth) + errors.deviation * 9
        ):
            return f"they look rounded to {width} bits before they were stored"
    return ""


def width(errors: Errors, probes: Sequence[Array]) -> float:
    """The bits at which a probe's errors, which are for `PROBE_BITS`, would be as large as the kernel's."""
    expected = np.sqrt(np.mean([np.abs(probe[errors.index]) ** 2 for probe in probes], axis=0))
    if errors.index.size < _FEWEST or np.mean(expected > 0) < 0.5:
        return math.nan
    ratio = np.median((np.abs(errors.got - errors.truth) / expected)[expected > 0]) / 0.674
    return PROBE_BITS - math.log2(ratio / _RMS_OF_ROUNDING) if ratio > 0 else math.nan


def narrow_part(of_sums: Sequence[float], of_operands: Sequence[float], precision: int) -> str:
    """Each sequence has that explanation's `width` on several kinds of input. A right one fits them all."""
    candidates = []
    for bits_kept in _FORMAT_BITS:
        if bits_kept < precision:
            misfits = [abs(found - bits_kept) for found in of_operands]
            candidates.append(
                (np.mean(misfits) + (bits_kept < 8), f"an operand were rounded to about {bits_kept} bits")
            )
        if 8 <= bits_kept <= precision and bits_kept < max(precision, 12):
            # Summing in blocks or pairs loses less than the probe does, and a sum that stalls loses more.
            misfits = [abs(found - bits_kept) * 0.4 for found in of_sums]
            candidates.append(
                (np.mean(misfits) + (bits_kept != precision), f"a sum were kept in about {bits_kept} bits")
            )
    misfit, words = min((each for each in candidates if each[0] == each[0]), default=(math.inf, ""))
    return f"they look as if {words}" if misfit < 1.6 else ""
