"""Which elements of an integer, boolean or 8-bit output are wrong."""

import numpy as np

from conformance.formats import Array
from conformance.oracle.rounding.allowance import Choices
from conformance.program.arrays.elementwise import wide_dtype


def ratios_of_choices(choices: Choices, got: Array) -> Array:
    got = got.astype(wide_dtype(choices.fmt))
    ratio = np.where((choices.low <= got) & (got <= choices.high), 0.0, 1 + np.abs(steps_off(choices, got)))
    unjudged = choices.is_open & (ratio > 0) | np.isnan(choices.low)
    if choices.left_out is not None:
        unjudged |= choices.left_out
    return np.where(unjudged, np.nan, np.nan_to_num(ratio, nan=np.inf, posinf=np.inf))


def steps_off(choices: Choices, got: Array) -> Array:
    with np.errstate(all="ignore"):
        distance = got.astype(float) - choices.value.astype(float)
        if choices.fmt.inexact:
            return np.asarray(distance / choices.fmt.ulp(choices.value))
        # float64 cannot tell all integers apart.
        return np.asarray(np.where(distance == 0, got != choices.value, distance))
