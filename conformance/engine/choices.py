"""Which elements of an integer, boolean or 8-bit output are wrong."""

import numpy as np

from conformance.engine.allowance import Choices
from conformance.formats import Array
from conformance.program.arrays.elementwise import wide_dtype


def ratios_of_choices(choices: Choices, got: Array) -> Array:
    got = got.astype(wide_dtype(choices.fmt))
    is_right = (choices.low <= got) & (got <= choices.high)
    if choices.is_index and not choices.ties:  # one that lies between two that tie points at some other value
        is_right &= choices.is_open | (got == choices.low) | (got == choices.high)
    unjudged = choices.is_open & ~is_right | np.isnan(choices.low)
    if choices.ties and (others := np.flatnonzero(got != choices.value)).size:
        is_wrong, ties = choices.ties.check(got, others)
        is_right[others] = (is_right[others] | (ties & choices.is_open[others])) & ~is_wrong
        unjudged[others] &= ~(is_wrong | ties)
    ratio = np.where(is_right, 0.0, 1 + np.abs(steps_off(choices, got)))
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
