"""The three arithmetics against each other: mpmath, Arb and the float64 filter."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from conformance.audit.comparison import AuditComparison, compared, difference, place
from conformance.errors import OracleError
from conformance.formats import FLOAT64, Array
from conformance.judge.elementwise import take
from conformance.oracle.elementwise import Quantity
from conformance.oracle.exact import Exact, Origin
from conformance.oracle.float64 import bounded
from conformance.oracle.settle import PRECISIONS, Effort, settle
from conformance.oracle.special_values import Inputs, subset


def mpmath_against_arb(quantity: Quantity, points: Sequence[Array], subject: str) -> AuditComparison:
    """The oracle refuses a value of mpmath's that Arb does not bear out, so asking for one is the check."""
    try:
        exact = quantity.reference(points, replace(quantity.effort, mpmath=True)).exact
    except OracleError as error:
        return AuditComparison("mpmath", subject, len(points[0]), 1, str(error))
    return AuditComparison("mpmath", subject, int(np.sum(exact.origin == Origin.FORMULA)))


def filter_against_mpmath(quantity: Quantity, points: Sequence[Array], subject: str, confirmed: int) -> AuditComparison:
    """Wherever the filter settles a point, the truth must lie within its bound and round the same way.

    Arb screens every point. mpmath then decides the `confirmed` ones that come closest to the bound.
    """
    fmt = quantity.fmt
    quick = quantity.reference(points).exact
    settled = np.flatnonzero(quick.origin == Origin.FILTER)
    points, quick = take(points, settled), quick[settled]
    inputs = quantity.inputs(points)
    radius = bounded(quantity.formula, inputs, fmt)[1]
    truth = _to_every_digit(quantity, inputs, mpmath=False)

    def share_of_the_bound() -> Array:
        gap = np.abs(difference(quick, truth)) / (radius + np.abs(truth.hi) * 2.0**-70 + FLOAT64.least)
        rounded = truth.rounded(fmt)
        # Outside the format, Arb's ball is only as narrow as it takes to say so.
        return np.where(np.isinf(rounded) | (rounded == 0), 0.0, gap)

    closest = np.argsort(-np.nan_to_num(share_of_the_bound()), kind="stable")[:confirmed]
    try:
        truth[closest] = _to_every_digit(quantity, subset(inputs, closest), mpmath=True)
    except OracleError as error:
        return AuditComparison("mpmath", subject, len(closest), 1, str(error))
    agrees = (share_of_the_bound() <= 1) & (quick.rounded(fmt) == truth.rounded(fmt))
    agrees &= (quick.signed & truth.signed == 0) | (np.signbit(quick.hi) == np.signbit(truth.hi))

    def explain(index: int) -> str:
        where = place(quantity.names, quantity.formats, points, index)
        claim = f"{float(quick.hi[index])!r} within {radius[index]:.2g}"
        return f"at {where} the filter gives {claim}, and the value is {float(truth.hi[index])!r}"

    return compared("filter", subject, truth.known, agrees, explain)


def _to_every_digit(quantity: Quantity, inputs: Inputs, *, mpmath: bool) -> Exact:
    """As precise as float64 in any format. `sides` asks for that, and the limit stops it seeking more."""
    exact = Exact.unknown(len(next(iter(inputs.values()))))
    for bits in PRECISIONS[:4]:
        rest = np.flatnonzero(~exact.known)
        effort = Effort(filtered=False, mpmath=mpmath, sides=True, max_precision=bits)
        exact[rest] = settle(quantity.formula, subset(inputs, rest), quantity.fmt, effort)
    return exact
