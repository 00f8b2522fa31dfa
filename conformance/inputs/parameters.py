"""Points for a special function of some parameters and a variable, such as `hyp2f1(a, b, c, x)`.

Libraries choose a series, a recurrence or an expansion by the parameters' size, by whether they or their differences
are whole, and by where the variable lies. So each kind of parameter meets each range of the variable.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from conformance.formats import Array, Format
from conformance.inputs.draws import Draws
from conformance.inputs.edges import core_edges

# Parameters are a few units, tens or hundreds.
SIZES = (4, 32, 512)
_BESIDE_AN_EDGE = 2


def edges_in_turn(is_parameter: Sequence[bool], fmt: Format, draws: Draws) -> list[Array]:
    """Each argument at each edge, with the others ordinary. A cross product would cost minutes.

    A parameter gets no subnormal, where the slope by it would take thousands of bits.
    """
    edges = core_edges(fmt)
    of_a_parameter = np.where(np.abs(edges) == fmt.least, np.copysign(fmt.eps, edges), edges)
    values = np.repeat(np.concatenate([of_a_parameter if each else edges for each in is_parameter]), _BESIDE_AN_EDGE)
    turn = np.repeat(np.arange(len(is_parameter)), len(edges) * _BESIDE_AN_EDGE)
    return [np.where(turn == at, values, draws.uniform(0.1, 1, len(turn))) for at in range(len(is_parameter))]


def fill(is_parameter: Sequence[bool], fmt: Format, draws: Draws, count: int) -> Iterator[list[Array]]:
    """Blocks of `count` points, with a column for each argument."""
    for choose in range(len(_variables(np.ones(1), fmt, Draws(0)))):
        parameters = _parameters(sum(is_parameter), draws, count)
        balance = np.abs(parameters[0]) / np.abs(parameters).sum(axis=0)
        columns = iter(parameters)
        yield [next(columns) if is_one else _variables(balance, fmt, draws)[choose] for is_one in is_parameter]


def _parameters(arguments: int, draws: Draws, count: int) -> Array:
    """Most points have parameters of one size and one kind: whole, halves or fractions. One in eight is negative."""

    def mostly_shared(values: Sequence[float]) -> Array:
        own = draws.choice(values, arguments * count).reshape(arguments, count)
        return np.where(draws.integers(0, 3, count) == 0, own, own[0])

    size, step = mostly_shared(SIZES), mostly_shared([1, 0.5, 2.0**-44])
    values = np.ceil(size * (1 - draws.unit(size.size).reshape(size.shape)) / step) * step
    return np.asarray(np.where(draws.integers(0, 7, size.size).reshape(size.shape) == 0, -values, values))


def _variables(balance: Array, fmt: Format, draws: Draws) -> list[Array]:
    """`balance` is the first parameter's share of them all, about which a distribution function rises."""
    count = len(balance)
    return [
        draws.uniform(0, 1, count),
        draws.uniform(-1, 0, count),
        draws.uniform(-32, 8, count),
        draws.spread(-12, 8, count),
        1 - np.abs(draws.spread(-min(fmt.precision, 24), -3, count)),
        balance * draws.uniform(0.9, 1.1, count),
    ]
