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
