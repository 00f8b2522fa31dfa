"""The primitives that take more than a line in NumPy's float64."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from conformance.formats import Array
from conformance.program.identities import MAX_PARAMETER


def sinpi(x: Array) -> Array:
    whole = np.rint(x)
    return np.asarray(np.sin(np.pi * (x - whole)) * (1 - 2 * np.abs(np.fmod(whole, 2))))


def cospi(x: Array) -> Array:
    whole = np.rint(x)
    return np.asarray(np.sin(np.pi * (0.5 - np.abs(x - whole))) * (1 - 2 * np.abs(np.fmod(whole, 2))))


def trigamma_bound(x: Array) -> Array:
    """SciPy's trigamma is slow far left of zero, where reflection bounds it."""
    return np.where(x > 0, 1 / x + 1 / x**2, (np.pi / sinpi(x)) ** 2)


def rough_polygamma(n: Array, x: Array) -> tuple[Array, Array]:
    """The value, and the size of the terms that it comes from. NaN for high orders, and left of zero from the third."""
    order = np.where((n >= 1) & (n <= np.where(x > 0, 20, 2)) & (n == np.rint(n)), n, np.nan)
    sign = np.where(x > 0, (-1) ** (order + 1), -1)
    series = sign * special("gamma")(order + 1) * special("zeta")(order + 1, np.where(x > 0, x, 1 - x))
    # Left of zero, reflection gives this term less the series at 1 - x, for both orders.
    pole = np.where(x > 0, 0, (np.pi / sinpi(x)) ** 2 * np.where(order == 1, 1, -2 * np.pi * cospi(x) / sinpi(x)))
    return series + pole, np.abs(series) + np.abs(pole)


def special(name: str) -> Callable[..., Any]:
    """A function of `scipy.special`, which is slow to import and so waits for its first use."""
    return lambda *x: getattr(import_module("scipy.special"), name)(*x)


def within_reach(name: str) -> Callable[..., Any]:
    """As `special`, but NaN where an argument before the last is so large that SciPy might loop for minutes."""

    def function(*operands: Array) -> Any:
        *parameters, x = operands
        return special(name)(*(np.where(np.abs(each) <= MAX_PARAMETER, each, np.nan) for each in parameters), x)

    return function


def unavailable(*operands: Array) -> Array:
    """For a primitive that has no quick form. The filter then leaves every point to Arb."""
    return np.full(operands[0].shape, np.nan)
