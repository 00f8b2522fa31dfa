"""What the formula cannot say: signed zeros, infinities, NaN, poles and the domain."""

from collections.abc import Mapping, Sequence

import numpy as np

from conformance.catalog.elementwise import Elementwise
from conformance.catalog.special import Row, RowResult
from conformance.formats import Array, Format, join
from conformance.oracle.exact import Exact, Origin
from conformance.oracle.float64 import ieee
from conformance.oracle.settle import Effort, settle

Inputs = Mapping[str, Array]


def subset(inputs: Inputs, index: Array) -> dict[str, Array]:
    return {name: values[index] for name, values in inputs.items()}


def all_finite(inputs: Inputs) -> Array:
    return np.asarray(np.all([np.isfinite(values) for values in inputs.values()], axis=0))


def special_values(op: Elementwise, fmt: Format, inputs: Inputs) -> Exact:
    """Unknown where the table has nothing to say."""
    if fmt.kind == "complex":
        return _complex(op, fmt, inputs)
    exact = _match(op.special_rows(), inputs, fmt)[0]
    if op.ieee:
        zero = np.any([values == 0 for values in inputs.values()], axis=0)
        _read_in_ieee(op, fmt, inputs, exact, zero | ~all_finite(inputs))
    undefined = np.any([np.isnan(values) for values in inputs.values()], axis=0)
    if op.domain:
        undefined |= ~ieee(op.read(op.domain), inputs, fmt)
    exact.origin[undefined & (exact.origin == Origin.UNKNOWN)] = Origin.SPECIAL
    return exact


def _read_in_ieee(op: Elementwise, fmt: Format, inputs: Inputs, exact: Exact, where: Array) -> None:
    index = np.flatnonzero(where & (exact.origin == Origin.UNKNOWN))
    exact.hi[index] = ieee(op.expression(fmt), subset(inputs, index), fmt)
    exact.origin[index], exact.signed[index] = Origin.SPECIAL, 3 if fmt.kind == "complex" else 1


def _match(rows: Sequence[Row], inputs: Inputs, fmt: Format) -> list[Exact]:
    count = len(next(iter(inputs.values())))
    parts = [Exact.unknown(count) for _ in (rows[0].answers if rows else [0])]
    for row in rows:
        index = np.flatnonzero(ieee(row.condition, inputs, fmt) & (parts[0].origin == Origin.UNKNOWN))
        for part, answer in zip(parts, row.answers, strict=True) if index.size else ():
            part[index] = _answer(answer, subset(inputs, index), fmt)
    return parts


def _answer(answer: RowResult, inputs: Inputs, fmt: Format) -> Exact:
    count = len(next(iter(inputs.values())))
    if answer.formula is None:
        return Exact.of(np.full(count, np.nan), origin=Origin.OPEN)
    exact = Exact.of(ieee(answer.formula, inputs, fmt).astype(np.float64), origin=Origin.SPECIAL)
    exact.signed[:] = answer.signed
    # float64 gave the class and the sign. An ordinary value such as 3 pi / 4 needs more digits.
    ordinary = np.flatnonzero(np.isfinite(exact.hi) & (exact.hi != 0))
    used = {name: inputs[name][ordinary] for name in answer.formula.names()}
    if ordinary.size and answer.formula.op != "argument":
        # A zero or infinite argument can only lend its sign.
        signs = {name: np.where(np.isfinite(v) & (v != 0), v, np.copysign(1.0, v)) for name, v in used.items()}
        finer = settle(answer.formula, signs or {"": np.zeros(ordinary.size)}, fmt, Effort(filtered=False))
        close = np.abs(finer.hi - exact.hi[ordinary]) <= 1e-15 * np.abs(finer.hi)
        exact.hi[ordinary[close]], exact.lo[ordinary[close]] = finer.hi[close], finer.lo[close]
    return exact


def _complex(op: Elementwise, fmt: Format, inputs: Inputs) -> Exact:
    z = next(iter(inputs.values()))
    exact = Exact.unknown(len(z), is_complex=True)
    if op.complex_special and len(inputs) == 1:
        exact = _annex_g(op, fmt, z)
    if op.ieee and not op.by_norm and not op.complex_special:
        on_an_axis = np.any([(values.real == 0) | (values.imag == 0) for values in inputs.values()], axis=0)
        _read_in_ieee(op, fmt, inputs, exact, on_an_axis | ~all_finite(inputs))
    return exact


def _annex_g(op: Elementwise, fmt: Format, z: Array) -> Exact:
    """Rows cover the upper half-plane, or its right half for an odd or even op; symmetry gives the rest.

    A rotation f of g is f(z) = g(iz) if g is even, and -i g(iz) if it is odd.
    """
    x, y = (-z.imag, z.real) if op.rotation_of else (z.real, z.imag)
    below = np.signbit(y) & ~np.isnan(y)
    left = np.signbit(x) & ~np.isnan(x) & (op.symmetry != "none")
    parts = _match(op.complex_rows(), {"x": np.where(left, -x, x), "y": np.abs(y)}, fmt.part)
    if len(parts) == 1:
        # A real result is even in the imaginary part if the op is even, as abs is, and else odd, as angle is.
        _negate(parts[0], below & (op.symmetry != "even"))
        return Exact(join(parts[0].hi, 0), join(parts[0].lo, 0), parts[0].origin, parts[0].signed)
    real, imag = parts
    _negate(real, left & (op.symmetry == "odd"))
    _negate(imag, below != (left & (op.symmetry == "even")))
    if op.rotation_of and op.symmetry == "odd":
        _negate(real, np.ones(len(z), bool))
        real, imag = imag, real
    origin = np.minimum(real.origin, imag.origin)
    return Exact(join(real.hi, imag.hi), join(real.lo, imag.lo), origin, real.signed + 2 * imag.signed)


def _negate(exact: Exact, where: Array) -> None:
    exact.hi[where], exact.lo[where] = -exact.hi[where], -exact.lo[where]
