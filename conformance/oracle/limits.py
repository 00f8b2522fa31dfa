"""Values that are limits: removable singularities, the two slopes at a kink, and the sides of a branch cut."""

from dataclasses import replace

import numpy as np

from conformance.formats import Array, Format, join
from conformance.oracle.exact import Exact, Origin
from conformance.oracle.settle import ROUGH, Effort, Nudge, settle
from conformance.oracle.special_values import Inputs, subset
from conformance.program.graph import Expr
from conformance.program.primitives import Trait, has

# Both are far below the smallest float, 2**-1074. A limit that exists is the same at each.
NEAR, NEARER = -1200, -1260
# So small that neither its square root nor its ratio to any float shows.
INFINITESIMAL = -2400
SLIGHT = -100


def close(a: Array, b: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray((a == b) | (np.abs(a - b) <= 1e-6 * np.abs(a)))


def one_sided(formula: Expr, inputs: Inputs, name: str, fmt: Format, effort: Effort) -> list[Exact]:
    """The limits from below and above in one argument. Each is unknown unless it is finite."""
    limits = []
    for side in (-1.0, 1.0):
        direction = {name: np.full(len(inputs[name]), side)}
        limit = settle(formula, inputs, fmt, replace(effort, signs=False, sides=False), Nudge(direction, NEAR))
        nearer = settle(formula, inputs, fmt, ROUGH, Nudge(direction, NEARER))
        vanishing = (np.abs(limit.hi) < 2.0**-100) & (np.abs(nearer.hi) < np.abs(limit.hi) / 2)
        limit.hi[vanishing] = 0
        limit.origin[~(np.isfinite(limit.hi) & (vanishing | close(limit.hi, nearer.hi)))] = Origin.UNKNOWN
        # What is left of the nudge is no part of the limit.
        limit.lo[vanishing | (np.abs(limit.lo) < 1e-20)] = 0
        limit.signed[:] = 0
        limits.append(limit)
    return limits


def may_be_a_hole(inputs: Inputs) -> Array:
    """A formula is 0/0 only at a round number. Elsewhere an unknown value is out of reach, and so is its limit."""
    with np.errstate(all="ignore"):
        round_numbers = [(np.abs(x) <= 2**12) & (np.rint(x * 2**10) == x * 2**10) for x in inputs.values()]
    return np.asarray(np.all(round_numbers, axis=0))


def fill_removable(formula: Expr, inputs: Inputs, exact: Exact, fmt: Format, effort: Effort) -> None:
    """Gives a formula of one argument its limit where it is 0/0, as sin(x)/x is at 0."""
    holes = np.flatnonzero((exact.origin == Origin.UNKNOWN) & may_be_a_hole(inputs))
    if holes.size and len(inputs) == 1:
        below, above = one_sided(formula, subset(inputs, holes), next(iter(inputs)), fmt, effort)
        removable = below.known & above.known & close(below.hi, above.hi)
        exact[holes[removable]] = above[removable]


def underflows(exact: Exact) -> Array:
    """Where a real value of the formula is not zero, though its nearest float64 is."""
    return np.asarray((exact.hi == 0) & (exact.signed != 0))


def has_cuts(formula: Expr) -> bool:
    return any(has(part.op, Trait.HAS_CUT) for part in formula.walk())


def _directions(inputs: Inputs) -> dict[str, Array]:
    return {
        name: join(*(np.copysign(part == 0, part) for part in (values.real, values.imag)))
        for name, values in inputs.items()
    }


def _off_the_axes(inputs: Inputs) -> tuple[Array, dict[str, Array]]:
    """The points with a zero part, and for these the direction that the zeros' signs point in."""
    directions = _directions(inputs)
    index = np.flatnonzero(np.any([direction != 0 for direction in directions.values()], axis=0))
    return index, subset(directions, index)


def _slightly(inputs: Inputs, directions: Inputs, side: float) -> Nudge:
    """A move that is small beside the point itself, yet needs little precision."""
    scales = {name: np.where(z == 0, 1.0, np.clip(np.abs(z), 1e-300, 1.0)) for name, z in inputs.items()}
    return Nudge({name: directions[name] * scales[name] * side for name in inputs}, SLIGHT)


def to_its_side(inputs: Inputs) -> Nudge:
    """Moves complex points off the axes, to the side that their zeros' signs name."""
    return _slightly(inputs, _directions(inputs), 1)


def take_sides(formula: Expr, inputs: Inputs, exact: Exact, fmt: Format, effort: Effort) -> None:
    """Reads a complex argument's signed zero as a limit, which decides cuts and the signs of zero parts."""
    index, directions = _off_the_axes(inputs)
    if not index.size or not (effort.signs or has_cuts(formula)):
        return
    inputs, on_axis = subset(inputs, index), exact[index]
    beside = settle(formula, inputs, fmt, replace(ROUGH, signs=effort.signs), _slightly(inputs, directions, 1))
    # Across most cuts only a part's sign changes, so the value on the axis serves.
    mirrored = beside.known & on_axis.known
    for ours, theirs in ((on_axis.real, beside.real), (on_axis.imag, beside.imag)):
        mirrored &= (ours.hi == 0) | close(np.abs(ours.hi), np.abs(theirs.hi))
        # A part that underflows has its own sign, which even a slight move may outweigh.
        flip = (np.signbit(ours.hi) != np.signbit(theirs.hi)) & beside.known & ~underflows(ours)
        ours.hi[flip], ours.lo[flip] = -ours.hi[flip], -ours.lo[flip]
    zero = on_axis.hi == 0
    mirrored |= zero & beside.known
    on_axis.signed[:] = beside.signed
    rest = np.flatnonzero(~mirrored & on_axis.known)
    on_axis[rest] = settle(formula, subset(inputs, rest), fmt, effort, Nudge(subset(directions, rest), INFINITESIMAL))
    exact[index] = on_axis


def on_a_cut(formula: Expr, inputs: Inputs, fmt: Format) -> Array:
    found = np.zeros(len(next(iter(inputs.values()))), bool)
    index, directions = _off_the_axes(inputs)
    if has_cuts(formula) and index.size:
        inputs = subset(inputs, index)
        ahead, behind = (settle(formula, inputs, fmt, ROUGH, _slightly(inputs, directions, s)).hi for s in (1, -1))
        with np.errstate(all="ignore"):
            # Beside a zero of the function the two sides differ too, but both are tiny.
            at_zero = settle(formula, inputs, fmt, ROUGH).hi == 0
            apart = ~close(ahead.real, behind.real) | ~close(ahead.imag, behind.imag)
            jump = np.abs(ahead - behind) > 2.0 ** (SLIGHT / 2) * np.fmin(np.abs(ahead), 1.0)
            found[index] = apart & (jump | ~np.isfinite(ahead)) & ~at_zero
    return found
