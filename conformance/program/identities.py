"""Identities and limits of reach that Arb's and mpmath's special functions have in common."""

from collections.abc import Callable
from functools import cache
from typing import Any

# Past these a value takes seconds. They are limits on arguments, not on time, so that results repeat.
MAX_POLYGAMMA_ORDER = 200
MAX_GAMMA_SHAPE = 100_000
MAX_PARAMETER = 4096  # of the hypergeometric and incomplete beta functions
# exp(-3000) is far below every float.
NEGLIGIBLE_DECAY = 3000


@cache
def _cotangent_derivative(order: int) -> list[int]:
    """Its coefficients as a polynomial in cot, which it is since cot' = -(1 + cot**2)."""
    coefficients = [0, 1]
    for _ in range(order):
        slope = [power * coefficient for power, coefficient in enumerate(coefficients)][1:]
        coefficients = [-(low + high) for low, high in zip([*slope, 0, 0], [0, 0, *slope], strict=True)]
    return coefficients


def reflect_polygamma(order: int, mirrored: Any, cotangent: Any, pi: Any) -> Any:
    """polygamma(order, x), from polygamma(order, 1 - x) and cot(pi x)."""
    derivative = 0
    for coefficient in reversed(_cotangent_derivative(order)):
        derivative = derivative * cotangent + coefficient
    return (-1) ** order * mirrored - pi ** (order + 1) * derivative


def gamma_tail_decay(a: Any, x: Any, log: Callable[[Any], Any]) -> Any:
    """Chernoff's bound: the tail of the gamma distribution beyond x is at most exp(-this)."""
    return x - a - a * log(x / a)
