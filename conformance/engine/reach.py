"""How far the rounding errors of a fallback spread, which only its library's own algorithm can show."""

import math
from collections.abc import Sequence

import numpy as np

from conformance.formats import Array
from conformance.program.arrays.elementwise import in_float64
from conformance.program.arrays.node import Node, NoValue

# Large enough to change every rounding in float64, and so small that its square is lost in them.
_STEP = 2.0**-36


def size_behind_errors(node: Node, operands: Sequence[Array]) -> Array | float:
    """For each element, the size of a value whose one rounding is as large as the element's error.

    A transform gives every element the errors of the largest, and a median gives it none. The second difference of
    three calls in float64, on almost the same operands, leaves only those errors.
    """
    given = [in_float64(x) for x in operands]
    try:
        below, at, above = (
            node.compute([x * (1 + step) if x.dtype.kind in "fc" else x for x in given], node.shape)
            for step in (-_STEP, 0, _STEP)
        )
    except NoValue:
        return math.inf
    return np.asarray(np.nan_to_num(np.abs((below - at) + (above - at)) * 2.0**53, nan=math.inf, posinf=math.inf))
