"""How far off one element of a result may be, while all the others are right."""

import numpy as np

from conformance.comparing.record import finite
from conformance.engine.allowance import Allowance
from conformance.engine.leniency import tolerated_rounding
from conformance.engine.scores import small_part
from conformance.judge.limits import BUDGET_GROWTH, EACH_ELEMENT
from conformance.judge.scores import round_up


def element_resolution(truth: Allowance) -> float | None:
    """The relative error that would fail in half of the elements, with all that is tolerated."""
    part = slice(None, None, truth.value.size // 2**16 * 2 + 1)
    with np.errstate(all="ignore"):
        sizes = np.abs(truth.value[part])
        shares = truth.margins(part, sizes, small_part(truth))[0] / sizes
    if not (shares := shares[np.isfinite(shares)]).size:
        return None
    return finite(round_up(max(BUDGET_GROWTH * float(np.median(shares)), EACH_ELEMENT * tolerated_rounding(truth))))
