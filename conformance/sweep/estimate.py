"""What the pointwise screen knows of the right values."""

from dataclasses import dataclass

from conformance.formats import Array


@dataclass
class QuickEstimate:
    """One output's right values, as far as they are quickly had."""

    value: Array  # float64, or without a radius the very result
    radius: Array | None  # NaN where nothing is known, and 0 where `value` rounds as the right value does
    ignored: Array | None  # surely not judged
    signed: Array | bool = True  # the sign of a zero is as in `value`
    signs_matter: bool = True
    finite_only: bool = False
