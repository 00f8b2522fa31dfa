"""Reductions and products: the same comparisons, on small arrays."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from conformance.audit.comparison import AuditComparison, compared, difference
from conformance.catalog.array_ops import Product, Reduction
from conformance.formats import FORMATS, Array, Format, join
from conformance.inputs.draws import Draws
from conformance.oracle import products, reductions
from conformance.oracle.exact import Origin
from conformance.oracle.wide import ArrayReference, Method
from conformance.results import Check

SHAPE = (4, 4)
# Elements have 24 bits, so that moving them by this step is exact.
STEP = 2.0**-24
ARB, MPMATH = Method(cache=False), Method(mpmath_only=True, cache=False)

# The reference at an array, for a check with its cotangent or tangent.
Oracle = Callable[[Array, Format, Method, str, Array | None], ArrayReference]


def comparisons(op: Reduction | Product, fmt: Format, checks: Sequence[Check], seed: int) -> Iterator[AuditComparison]:
    draws = Draws(seed, 1)

    def draw(shape: tuple[int, ...]) -> Array:
        parts = [FORMATS["float32"].round(draws.spread(-3, 2, int(np.prod(shape)))).reshape(shape) for _ in "ri"]
        return join(*parts) if fmt.kind == "complex" else parts[0]

    oracles: list[Oracle] = [partial(_product, draw(SHAPE), wrt) for wrt in (0, 1)]
    if isinstance(op, Reduction):
        oracles = [partial(_reduction, op, correction) for correction in ((0, 1) if op.signature.is_moment else (0,))]
    for oracle in oracles:
        x = draw(SHAPE)
        outputs = len(oracle(x, fmt, ARB, Check.FORWARD, None).exact)
        for check in [check for check in checks if not check.endswith("2")]:
            weights = {Check.GRAD: draw((SHAPE[0], outputs // SHAPE[0])), Check.JVP: draw(SHAPE)}.get(check)
            subject = f"{fmt.name} {check}"
            ours, truth = (oracle(x, fmt, method, check, weights) for method in (ARB, MPMATH))
            filtered = bool(np.any(ours.exact.origin == Origin.FILTER))
            gap = np.abs(difference(ours.exact, truth.exact))
            allowed = (np.abs(truth.exact.hi) + truth.scale) * 2.0 ** (-44 if filtered else -70)
            yield _compared("filter" if filtered else "mpmath", subject, ours.exact.hi, truth.exact.hi, gap <= allowed)
            if weights is not None and fmt.precision == 53:
                slopes = _by_differences(oracle, x, fmt, check, weights)
                close = np.abs(slopes - truth.exact.hi) <= (np.abs(slopes) + truth.scale) * 2.0**-34
                yield _compared("derivatives", subject, truth.exact.hi, slopes, close)


def _compared(kind: str, subject: str, ours: Array, theirs: Array, agrees: Array) -> AuditComparison:
    def explain(at: int) -> str:
        return f"element {at} of the result is {ours[at].item()!r} against {theirs[at].item()!r}"

    return compared(kind, subject, np.ones(len(agrees), bool), agrees, explain)


def _by_differences(oracle: Oracle, x: Array, fmt: Format, check: Check, weights: Array) -> Array:
    def along(direction: Array) -> Array:
        above, below = (oracle(x + side * direction, fmt, ARB, Check.FORWARD, None).exact for side in (STEP, -STEP))
        return difference(above, below) / (2 * STEP)

    if check == Check.JVP:
        return along(weights)
    units = (1, 1j) if fmt.kind == "complex" else (1,)
    one_hot = np.eye(x.size).reshape(x.size, *x.shape)
    return np.array([sum(unit * np.vdot(weights, along(unit * hot)).real for unit in units) for hot in one_hot])


def _reduction(
    op: Reduction, correction: int, x: Array, fmt: Format, method: Method, check: Check, weights: Array | None
) -> ArrayReference:
    return reductions.reference(op, x, fmt, method, check=check, cotangent=weights, correction=correction)


def _product(
    other: Array, wrt: int, x: Array, fmt: Format, method: Method, check: Check, weights: Array | None
) -> ArrayReference:
    moving = weights if check == Check.JVP and weights is not None else x
    a, b = (other, moving) if wrt else (moving, other)
    if check == Check.GRAD and weights is not None:
        return products.pulled_back(a, b, weights, wrt, fmt, method)
    return products.product(a, b, fmt, method)
