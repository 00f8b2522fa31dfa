"""A table's special values and domain, against what the formula gives at those points or tends to there.

Standards sometimes choose among limits, as in pow(0, 0) or atan2(inf, inf). So a value stands if one way of
approach gives it, or if it lies halfway across a jump at zero, as sign(0) does. A NaN stands unless all ways
give the same number. Where the formula has no limit, nothing is said.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import product
from typing import Any

import numpy as np
from flint import acb, arb

from conformance.audit.comparison import AuditComparison, compared, place
from conformance.formats import Array, join
from conformance.inputs.draws import Draws
from conformance.inputs.edges import both_signs
from conformance.judge.elementwise import take
from conformance.oracle.balls import Balls, objects
from conformance.oracle.elementwise import Quantity
from conformance.oracle.exact import Origin
from conformance.program.evaluation import evaluate
from conformance.program.in_arb import TWO, precision

MAX_POINTS = 600
# An infinity is 2**k and a zero 2**-k, for each of these k in turn.
CLOSENESS = (96, 192)
PRECISIONS = (640, 2560)
# Odd factors, so that periodic functions show no false limit.
_FACTORS = (11, 13)


@dataclass(frozen=True)
class Approach:
    """How a point is approached. Its coordinates are the real arguments, or the parts of the complex ones."""

    zeros: int = 1  # from the side of their sign; 0 stays on them, and -1 comes from the other side
    faster: int | None = None  # this coordinate arrives well before the others
    finite: int = 0  # the side from which the other finite coordinates come
    stretch: int = 1  # of the steps, so that an oscillation shows


_STRETCHED = [Approach(stretch=stretch) for stretch in range(3, 20, 2)]


@dataclass(frozen=True)
class Limit:
    value: float  # NaN if there is none
    signed: bool = True


def special_values_against_limits(quantity: Quantity, subject: str) -> AuditComparison:
    points = _points(quantity)
    table = quantity.reference(points).exact
    index = np.flatnonzero(table.origin == Origin.SPECIAL)
    points, table = take(points, index), table[index]
    claims = [table.real, table.imag] if quantity.result_format.kind == "complex" else [table]
    inputs = quantity.inputs(points)
    contrary = [
        _contradiction(
            quantity,
            [column[at] for column in inputs.values()],
            [Limit(float(claim.hi[at]), bool(claim.signed[at])) for claim in claims],
        )
        for at in range(len(index))
    ]

    def explain(at: int) -> str:
        where = place(quantity.names, quantity.formats, points, at)
        return f"at {where} the table gives {table.hi[at].item()!r}, and the formula {contrary[at]}"

    judged = np.array([text is not None for text in contrary], bool)
    return compared("special", subject, judged, np.array([not text for text in contrary], bool), explain)


def _points(quantity: Quantity) -> list[Array]:
    """Zeros, infinities, ordinary values, and every number that the op's entry mentions."""
    op, fmt = quantity.op, quantity.fmt
    rows = op.complex_rows() if quantity.is_complex else op.special_rows()
    conditions = [row.condition for row in rows] + [op.read(op.domain or "0")]
    named = [part.value for condition in conditions for part in condition.walk() if isinstance(part.value, Fraction)]
    numbers = [0.0, math.inf, 1.0, 2.5]
    if not (quantity.is_complex and len(quantity.names) > 1):
        numbers += [0.5, 2.0, 3.0, *op.points, *(float(value) for value in named if abs(value) < 1e30)]
    reals = both_signs(np.unique(np.abs(fmt.round(numbers))))
    values = join(*np.meshgrid(reals, reals)).ravel() if quantity.is_complex else reals
    axes = [
        values if own == fmt else np.array(op.choices.get(name, (0, 1)))
        for name, own in zip(quantity.names, quantity.formats, strict=True)
    ]
    count = math.prod(map(len, axes))
    chosen = np.arange(count) if count <= MAX_POINTS else np.unique(Draws(0).integers(0, count - 1, MAX_POINTS))
    index = np.unravel_index(chosen, [len(axis) for axis in axes])
    return [own.array(axis[at]) for own, axis, at in zip(quantity.formats, axes, index, strict=True)]


def _contradiction(quantity: Quantity, point: Sequence[Any], claims: list[Limit]) -> str | None:
    """What the formula gives instead; empty if it bears the claims out, and None if it has nothing to say."""
    coordinates = [float(part) for value in point for part in (value.real, value.imag)[: 1 + quantity.is_complex]]
    infinite = any(map(math.isinf, coordinates))
    moving = [at for at, value in enumerate(coordinates) if value == 0 or math.isinf(value)]
    nearest = [Approach(), Approach(zeros=0), *(Approach(faster=at) for at in moving if len(moving) > 1)]
    nearest += [Approach(zeros, finite=side) for zeros, side in product((0, 1), (1, -1))]
    # Away from the floats themselves, a formula about their spacing means nothing.
    if any(part.op == "binade" for part in quantity.formula.walk()):
        if infinite:
            return None
        nearest = [Approach(zeros=0)]
    # For where the formula is undefined on a zero's own side, as sqrt is. It cannot tell the sign there.
    opposite = [Approach(zeros=-1)]
    found: dict[Approach, list[Limit]] = {}

    def limits(ways: Sequence[Approach]) -> Iterator[list[Limit]]:
        for way in ways:
            if way not in found:
                found[way] = _limits(quantity, coordinates, way)[: len(claims)]
            yield found[way]

    undefined = [at for at, claim in enumerate(claims) if math.isnan(claim.value)]
    for at in undefined:
        every_way = (
            [*nearest, *opposite, *(Approach(1, i, 1) for i in moving), *_STRETCHED]
            if infinite
            else [Approach(zeros=0)]
        )
        first = next(limits(every_way))[at]
        if all(_equal(first, limit[at]) and (limit[at].signed or not first.value) for limit in limits(every_way)):
            return _written(next(limits(every_way)))
    defined = [at for at in range(len(claims)) if at not in undefined]
    if not defined:
        return ""
    for ways in (nearest, opposite):
        existing = None
        for limit in limits(ways):
            if all(_equal(claims[at], limit[at], signs=False) for at in defined):
                signs_agree = ways is opposite or all(_equal(claims[at], limit[at]) for at in defined)
                return "" if signs_agree else _written(limit)
            if not any(math.isnan(limit[at].value) for at in defined):
                existing = existing or limit
        if existing:
            ahead, behind, on = limits([Approach(), Approach(zeros=-1), Approach(zeros=0)])
            halfway = any(math.isnan(part.value) for part in on) and all(
                claims[at].value == (ahead[at].value + behind[at].value) / 2 for at in defined
            )
            return "" if halfway else _written(existing)
    return None


def _equal(a: Limit, b: Limit, *, signs: bool = True) -> bool:
    if a.value == 0 or math.isinf(a.value):
        same_sign = math.copysign(1, a.value) == math.copysign(1, b.value)
        return abs(a.value) == abs(b.value) and (same_sign or not (signs and a.signed and b.signed))
    return math.isclose(a.value, b.value, rel_tol=2.0**-50)


def _written(parts: list[Limit]) -> str:
    return repr(complex(*(part.value for part in parts)) if len(parts) == 2 else parts[0].value)


def _limits(quantity: Quantity, coordinates: list[float], way: Approach) -> list[Limit]:
    """Of the real part and the imaginary part."""
    near, nearer = (_value(quantity, coordinates, way, *step) for step in zip(CLOSENESS, _FACTORS, strict=True))
    return [_limit(near.real, nearer.real), _limit(near.imag, nearer.imag)]


def _value(quantity: Quantity, coordinates: list[float], way: Approach, closeness: int, factor: int) -> Any:
    width = 1 + quantity.is_complex
    for bits in PRECISIONS:
        with precision(bits):
            moved = []
            for at, value in enumerate(coordinates):
                scale, sign = (
                    TWO ** (closeness * (1 + 2 * (at == way.faster))),
                    math.copysign(factor * way.stretch, value),
                )
                if quantity.formats[at // width] != quantity.fmt:
                    moved.append(arb(value))
                elif math.isinf(value):
                    moved.append(sign * scale)
                else:
                    moved.append(value + (way.finite * arb.pi() if value else way.zeros * sign) / scale)
            balls = [acb(*moved[at : at + 2]) for at in range(0, len(moved), 2)] if width == 2 else moved
            inputs = {name: objects([ball]) for name, ball in zip(quantity.names, balls, strict=True)}
            ball = acb(evaluate(quantity.formula, inputs, Balls(is_complex=quantity.is_complex), quantity.fmt)[0])
        if all(_is_sharp(part) or abs(part) < TWO**-bits * 2**64 for part in (ball.real, ball.imag)):
            break
    return ball


def _is_sharp(ball: Any) -> bool:
    return bool(ball.is_finite() and ball.rel_accuracy_bits() > 64)


def _limit(near: Any, nearer: Any) -> Limit:
    sign = (nearer > 0) - (nearer < 0)
    # A sign that oscillates is no sign.
    signed = sign != 0 and sign == (near > 0) - (near < 0)
    if _is_sharp(nearer) and sign and abs(near - nearer) < abs(nearer) * TWO**-40:
        return Limit(float(nearer))
    if abs(nearer) < TWO**-30 and (not sign or abs(nearer) * 16 < abs(near)):
        return Limit(math.copysign(0.0, sign), signed)
    # The slowest growth that counts is that of erfinv, as the root of a logarithm.
    if abs(nearer) > 8 and abs(nearer) > abs(near) * 1.25:
        return Limit(math.copysign(math.inf, sign), signed)
    return Limit(math.nan)
