"""Arrays of Arb's numbers, at any precision. They are slow, and serve where double-double arithmetic cancels too."""

from collections.abc import Sequence
from functools import cache
from typing import Any, Self

import numpy as np
from flint import arb

from conformance.formats import FLOAT64, Array
from conformance.program.arrays.wide.base import MAX_EXPONENT, Real
from conformance.program.arrays.wide.through_arb import through_arb, working_in

_LARGEST, _LEAST = arb((1, MAX_EXPONENT)), arb((1, -MAX_EXPONENT))


class BallArray(Real):
    """A ball's radius is what its own operation rounded off. Infinities and the signs of zeros are in the floats."""

    def __init__(self, balls: Any, nearest: Any, saturated: Any) -> None:
        self.parts = np.asarray(balls, object), np.asarray(nearest), np.asarray(saturated)

    def with_parts(self, parts: Sequence[Array]) -> Self:
        return type(self)(*parts)

    @classmethod
    def of(cls, values: Any) -> Self:
        return cls(np.frompyfunc(arb, 1, 1)(values), values, np.array(values))

    @classmethod
    def of_balls(cls, balls: Sequence[Any]) -> Self:
        nearest = np.array([float(ball) for ball in balls])
        saturated = nearest.copy()
        for at in np.flatnonzero(np.isinf(nearest) | (nearest == 0)).tolist():
            if _LEAST < abs(middle := balls[at].mid()) < _LARGEST:
                saturated[at] = float(middle.sgn()) * (FLOAT64.largest if nearest[at] else FLOAT64.least)
        return cls(np.fromiter(balls, object, len(balls)), nearest, saturated)

    def balls(self) -> list[Any]:
        return [ball.mid() if rough else arb(0) for ball, rough in zip(self.parts[0], self.parts[2], strict=True)]

    def nearest(self) -> Array:
        return self.parts[1]

    def saturated(self) -> Array:
        return self.parts[2]

    def excess(self) -> Array:
        return np.where(np.isfinite(self.nearest()), (self - self.nearest()).nearest(), 0)

    def shaken(self, noise: Array) -> Any:
        with working_in(type(self)):
            # By many times the radius, or the sum would round it away again.
            steps = self.of_balls([256 * ball.rad() if ball.is_finite() else arb(0) for ball in self.parts[0].flat])
        return self - steps.reshape(self.shape) * np.where(steps.saturated().reshape(self.shape) == 0, 0, noise)

    def add(self, other: Self) -> Any:
        return through_arb("+", self, other)

    def multiply(self, other: Self) -> Any:
        return through_arb("*", self, other)

    def divide(self, other: Self) -> Any:
        return through_arb("/", self, other)

    def negative(self) -> Any:
        return through_arb("neg", self)

    def sqrt(self) -> Any:
        return through_arb("sqrt", self)


@cache
def balls_of(bits: int) -> type[Real]:
    return type(f"BallArray{bits}", (BallArray,), {"bits": bits})
