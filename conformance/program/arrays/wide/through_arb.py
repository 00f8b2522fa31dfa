"""Any elementwise function of wide arrays, element by element in Arb."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from flint import acb, arb

from conformance.formats import Array
from conformance.program.arrays import elementwise
from conformance.program.arrays.wide.base import Complex, Real, lifted, pick, selected
from conformance.program.in_arb import precision
from conformance.program.primitives import PRIMITIVES

_GUARD_BITS = 32


@contextmanager
def working_in(arithmetic: type[Real]) -> Iterator[None]:
    with elementwise.ARB_IN_USE, precision(arithmetic.bits + _GUARD_BITS):
        yield


def numbers(arithmetic: type[Real], make: Callable[[], Sequence[Any]]) -> Any:
    with working_in(arithmetic):
        return arithmetic.of_balls(make())


def in_float64(name: str, operands: Sequence[Any]) -> Array:
    return np.asarray(elementwise.function(name)(*(x.saturated() for x in operands)))


def through_arb(name: str, *operands: Any) -> Any:
    """Arb has no infinities and no signed zeros. Those come from float64, as does what Arb cannot compute."""
    rough, arithmetic, primitive = in_float64(name, operands), operands[0].arithmetic, PRIMITIVES[name]
    is_complex = isinstance(operands[0], Complex)
    if is_complex and not (primitive.takes("complex") or primitive.acb):
        return lifted(rough, arithmetic)
    function = (is_complex and primitive.acb) or primitive.arb or getattr(acb if is_complex else arb, name)
    wanted = np.array(~np.isnan(rough) | is_complex)
    for x in operands:
        wanted &= np.isfinite(x.saturated())
    with working_in(arithmetic):
        columns = [_balls(selected(x, wanted)) for x in operands]
        balls = [_accurately(function, row, arithmetic.bits) for row in zip(*columns, strict=True)]
        wanted[wanted] = [ball is not None for ball in balls]
        balls = [ball for ball in balls if ball is not None]
        parts = [[ball.real for ball in balls], [ball.imag for ball in balls]] if is_complex else [balls]
        found = [arithmetic.of_balls(part) for part in parts]
    result = lifted(rough, arithmetic).copy()
    for part, exact, plain in zip((result.real, result.imag), found, (rough.real, rough.imag), strict=False):
        part[wanted] = pick(exact.saturated() == 0, np.copysign(0.0, plain[wanted]), exact)
    return result


def _balls(x: Any) -> list[Any]:
    if not isinstance(x, Complex):
        return list(x.balls())
    return [acb(*pair) for pair in zip(x.real.balls(), x.imag.balls(), strict=True)]


def _accurately(function: Callable[..., Any], operands: Sequence[Any], bits: int) -> Any:
    ball = function(*operands)
    if ball.is_finite() and ball.rel_accuracy_bits() < bits:
        with precision(4 * bits):
            ball = function(*operands)
    return ball if ball.is_finite() and ball.rel_accuracy_bits() > 53 else None
