"""Describes the right values over whole stretches of float32 inputs, from a few samples of each.

A stretch that cannot be described is cut in eight, and in the end is left to be judged point by point.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from math import comb, frexp

import numpy as np

from conformance.formats import Array, Format
from conformance.oracle.elementwise import COTANGENT
from conformance.oracle.float64 import ELEMENTARY_ERROR, ieee
from conformance.program.graph import COMPARISONS, Expr, node
from conformance.program.primitives import Trait, has
from conformance.sweep.domain import BINADE, Domain
from conformance.sweep.subject import ElementwiseSubject, Subject

SIZES = (BINADE, 2**20, 2**17, 2**14, 2**11)
# Inputs in one row of the matrix product that evaluates a piece.
ROW = 2**8
DEGREE = 8
# The samples' own error, times the Lebesgue constant of the nodes and a margin for rounding.
SAMPLE_ERROR = 2.0**-42
# A row's highest powers are dropped while they add up to less than this share of the largest value.
NEGLIGIBLE = 2.0**-44
# Between its nodes, a polynomial is taken to err by this many times the most that it is seen to.
SAFETY = 4
# In ULP: the most that a piece may be off by, and the most that a flat one may vary by.
MAX_DOUBT = 2.0**-15
FLAT = 2.0**-24

_WAVES = ("sin", "cos", "tan")
_HARMLESS = ("+", "-", "*", "neg", "real", "conj", "imag", "and", "or", "not", "if", "pick")


@dataclass(frozen=True)
class Piece:
    """As it stands, a stretch of which nothing is known."""

    start: int
    stop: int


class Void(Piece):
    """No point is judged."""


class Flat(Piece):
    """The right value is constant, or beyond the format: equal results get equal verdicts."""


@dataclass(frozen=True)
class Smooth(Piece):
    """The right values are within `radius` of `rows @ columns`, with sizes from `least` to `greatest`."""

    rows: Array
    columns: Array
    radius: float
    least: float
    greatest: float
    negative: bool  # if `least` is not 0
    is_identity: bool = False  # each right value is its input, to within `FLAT`
    # With these, the right value t is `rows @ columns / divisors @ columns`, to within `radius * (1 + |t|)**2`.
    divisors: Array | None = None

    def rows_of(self, start: int, stop: int) -> slice:
        return slice((start - self.start) // ROW, -((self.start - stop) // ROW))


def describe(subject: Subject, domain: Domain, start: int, stop: int) -> list[Piece]:
    """Pieces that cover these points, in order. The first and last may reach beyond them."""
    if subject.fmt.bits > 32 and subject.fmt.inexact:
        return [Piece(start, stop)]
    found: list[Piece] = []
    doubtful = [(start, stop)]
    # An exact formula is quicker to evaluate at each point than to sample in many short stretches.
    sizes = SIZES[:3] if subject.is_exact_in_float64 else SIZES
    for size in sizes:
        starts = np.array([at - at % size for ends in doubtful for at, _ in domain.cut(size, *ends)], np.int64)
        pieces = list(_describe(subject, domain, starts, size)) if starts.size else []
        found += [piece for piece in pieces if type(piece) is not Piece or size == sizes[-1]]
        doubtful = [(max(p.start, start), min(p.stop, stop)) for p in pieces if type(p) is Piece]
    merged: list[Piece] = []
    for piece in sorted(found, key=lambda piece: piece.start):
        joins = type(piece) is Piece and merged and type(merged[-1]) is Piece
        merged.append(Piece(merged.pop().start, piece.stop) if joins else piece)
    return merged


def _describe(subject: Subject, domain: Domain, starts: Array, size: int) -> Iterator[Piece]:
    x = domain.at((starts[:, None] + _offsets(size)).ravel())[0].reshape(len(starts), -1)
    wave = _wave(subject)
    waving = (np.abs(x).min(axis=1) >= 2) & np.isfinite(x).all(axis=1) & (wave is not None)
    steady = _steady(subject, x.astype(np.float64)) & ~waving
    values, judged = np.full(x.shape, np.nan), np.zeros(x.shape, bool)
    if steady.any():
        found = subject.samples(x[steady].ravel())
        values[steady], judged[steady] = (array.reshape(-1, x.shape[1]) for array in found)
    for position, start in enumerate(starts.tolist()):
        piece = Piece(start, start + size)
        if wave and waving[position]:
            yield _by_angle_addition(wave, domain, piece)
        elif steady[position]:
            yield _fit(subject, piece, x[position], values[position], judged[position])
        else:
            yield piece


@cache
def _offsets(size: int) -> Array:
    """Chebyshev points, both ends included. Every other one is a node, and those between check the fit."""
    shares = (1 - np.cos(np.linspace(0, np.pi, 2 * DEGREE + 1))) / 2
    return np.asarray(np.rint((size - 1) * shares), np.int64)


def _steady(subject: Subject, x: Array) -> Array:
    """The rows of samples between which the formulas hide no branch, step, pole, bump or period.

    For that, each operand of a function, each divisor and each compared difference must keep its sign and
    stay within a factor of two, and that of a periodic function within 1.
    """
    name = subject.case.op.argument_names[0]
    inputs = {name: x.ravel(), COTANGENT: np.ones(x.size)}
    steady = _keeps_its_size(x)
    for formula, function in _watched(tuple(subject.formulas())):
        values = ieee(formula, inputs, subject.case.fmt).reshape(x.shape)
        spread = np.ptp(values, axis=1)
        steady &= ~(spread > 0) if function == "step" else _keeps_its_size(values)
        if has(function, Trait.OSCILLATES | Trait.POLES_BELOW_ZERO):
            steady &= ~(spread > 1) | (
                (values[:, 0] > 0) & has(function, Trait.CALM_ABOVE_ZERO | Trait.POLES_BELOW_ZERO)
            )
    return steady


def _keeps_its_size(values: Array) -> Array:
    low, high = values.min(axis=1), values.max(axis=1)
    within = ((low > 0) & (high <= 2 * low)) | ((high < 0) & (low >= 2 * high))
    return np.asarray(within | (low == high) | np.isnan(values).all(axis=1))


@cache
def _watched(formulas: tuple[Expr, ...]) -> set[tuple[Expr, str]]:
    watched: set[tuple[Expr, str]] = set()
    for part in {part for formula in formulas for part in formula.walk() if part.op not in _HARMLESS}:
        if part.op in COMPARISONS:
            watched.add((node("-", *part.operands), ""))
            continue
        operands = part.operands[1:] if part.op == "/" else part.operands
        watched.update((operand, part.op) for operand in operands)
        if has(part.op, Trait.STEP):
            watched.add((part, "step"))
    return {(formula, function) for formula, function in watched if formula.names()}


def _fit(subject: Subject, piece: Piece, x: Array, values: Array, judged: Array) -> Piece:
    fmt, ends = subject.fmt, (piece.start, piece.stop)
    if not judged.all():
        return piece if judged.any() else Void(*ends)
    low, high = float(values.min()), float(values.max())
    if low == high or np.isnan(values).all():
        return Flat(*ends)
    if fmt.kind != "float" or not (low >= 0 or high <= 0):
        return piece
    least, greatest = sorted((abs(low), abs(high)))
    if least > 2.0 ** (fmt.emax + 1) or greatest - least <= FLAT * unit_at(least, fmt):
        return Flat(*ends)
    if least == 0 or not greatest < fmt.largest:
        return piece
    interpolate, check, shift, columns = _matrices(piece.stop - piece.start)
    coefficients = interpolate @ (values[::2] - values[DEGREE])
    coefficients[0] += values[DEGREE]
    radius = SAFETY * float(np.abs(check @ coefficients - values[1::2]).max()) + SAMPLE_ERROR * greatest
    radius += (negligible := NEGLIGIBLE * greatest)
    # Past their ends, the samples of a monotonic polynomial leave only its radius.
    slopes = np.abs(coefficients) * np.arange(DEGREE + 1)
    if slopes[1] <= slopes[2:].sum():
        swing = float(np.abs(coefficients[1:]).sum())
        least, greatest = abs(coefficients[0]) - swing, abs(coefficients[0]) + swing
    least, greatest = float(least - 2 * radius), float(greatest + 2 * radius)
    if not (least > 0 and greatest < fmt.largest and radius <= MAX_DOUBT * unit_at(least, fmt)):
        return piece
    by_power = _BINOMIALS * np.append(coefficients, np.zeros(DEGREE))[_SUMS]
    sizes = np.abs(by_power).sum(axis=0) * np.abs(columns[:, 0])
    terms = max(int(np.count_nonzero(np.cumsum(sizes[::-1]) > negligible)), 1)
    is_identity = fmt.bits == 32 and np.abs(values - x).max() <= FLAT * unit_at(least, fmt)
    rows = shift @ by_power[:, :terms]
    return Smooth(*ends, rows, columns[:terms], radius, least, greatest, high < 0, bool(is_identity))


def unit_at(size: float, fmt: Format) -> float:
    """`fmt.ulp` of one magnitude, without NumPy's overhead."""
    return 2.0 ** (frexp(min(max(size, fmt.tiny), fmt.largest))[1] - fmt.precision)


# p(a + b) is the sum over i and k of a**i * b**k * comb(i + k, k) * coefficients[i + k].
_SUMS = np.add.outer(np.arange(DEGREE + 1), np.arange(DEGREE + 1))
_BINOMIALS = np.array([[comb(i + k, k) for k in range(DEGREE + 1)] for i in range(DEGREE + 1)], float)


@cache
def _matrices(size: int) -> tuple[Array, Array, Array, Array]:
    """From nodes to coefficients, from those to the checks, and the powers of rows' middles and of columns."""

    def powers(offsets: Array, origin: float) -> Array:
        return np.vander((offsets - origin) / (size / 2), DEGREE + 1, increasing=True)

    samples, middle = powers(_offsets(size), size / 2), size / 2
    columns = powers(np.arange(ROW), ROW / 2).T.copy()
    return np.linalg.inv(samples[::2]), samples[1::2], powers(np.arange(ROW // 2, size, ROW), middle), columns


@dataclass(frozen=True)
class _Wave:
    """`sign * function(x)`."""

    sign: int
    function: str


def _wave(subject: Subject) -> _Wave | None:
    if not isinstance(subject, ElementwiseSubject):
        return None
    op, formula, sign = subject.op, subject.quantity.formula, 1
    rows: Mapping[str, str] = dict(row[:2] for row in op.special)  # type: ignore[misc]
    if op.domain or op.within or len(subject.budgets) > 1 or not set(rows) <= {"0", "±inf"}:
        return None
    if op.expression(subject.case.fmt).op not in _WAVES:
        return None
    while formula.op == "neg" or (formula.op == "*" and formula.operands[0].value == COTANGENT):
        formula, sign = formula.operands[-1], -sign if formula.op == "neg" else sign
    plain = formula.op in _WAVES and formula.operands[0].op == "argument"
    return _Wave(sign, formula.op) if plain else None


def _by_angle_addition(wave: _Wave, domain: Domain, piece: Piece) -> Smooth:
    """Far from zero no polynomial fits a sine, but each row is its first angle plus the same exact steps."""
    firsts = domain.at(np.arange(piece.start, piece.stop, ROW))[0].astype(np.float64)
    steps = domain.at(np.arange(piece.start, piece.start + ROW))[0].astype(np.float64) - firsts[0]
    sine, cosine = np.sin(firsts), np.cos(firsts)
    sines, cosines = np.stack([sine, cosine], axis=1), np.stack([cosine, -sine], axis=1)
    rows, columns = wave.sign * (cosines if wave.function == "cos" else sines), np.stack([np.cos(steps), np.sin(steps)])
    smooth = Smooth(piece.start, piece.stop, rows, columns, 4 * ELEMENTARY_ERROR, 0.0, 1.0, negative=False)
    # If a sine and a cosine are each off by r, their quotient t is off by r * (1 + |t|) / |cosine| at most.
    return replace(smooth, greatest=np.inf, divisors=cosines) if wave.function == "tan" else smooth
