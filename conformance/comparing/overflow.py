"""Leaves out the elements where the reference, as it is written, overflows."""

from collections.abc import Collection, Sequence

import numpy as np

from conformance.engine.allowance import Allowance
from conformance.engine.probes import Overflowing, WithExactPoles, WithoutNewInfinities
from conformance.engine.sampler import Sampler
from conformance.formats import Array


def leave_out_overflow(
    sampler: Sampler, quantities: Collection[int], as_written: Sequence[Array | None], with_poles: Collection[int]
) -> None:
    """In the quantities `with_poles`, the infinity of an exact zero stays."""
    limited = sampler.run(Overflowing(), outputs=quantities)
    has_infinities = any(not np.isfinite(sampler.truths[at].value).all() for at in quantities)
    meant = sampler.run(WithoutNewInfinities()) if has_infinities else None
    poles = sampler.run(WithExactPoles()) if has_infinities and with_poles else None
    for at in quantities:
        truth = sampler.truths[at]
        with np.errstate(all="ignore"):
            if isinstance(truth, Allowance):
                spoiled = ~np.isfinite(limited[at]) | (np.abs(limited[at] - truth.value) > truth.limit)
            else:
                spoiled = ~((truth.low <= limited[at]) & (limited[at] <= truth.high))
            if (own := as_written[at]) is not None and own.shape == truth.value.shape:
                spoiled |= ~np.isfinite(own)
        if meant is not None:
            is_accident = np.isinf(truth.value) & (meant[at] != truth.value)
            if poles is not None and at in with_poles:
                is_accident &= poles[at] != truth.value
            spoiled = np.where(np.isfinite(truth.value), spoiled, is_accident)
        truth.left_out = spoiled if spoiled.any() else None
