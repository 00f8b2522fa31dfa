"""An op's values over a tile of real inputs, in few passes. `oracle.special_values` has the rules that this follows.

A tile of pairs is a column of first arguments against a row of second ones. By broadcasting, whatever depends on the
first alone costs nothing, and whatever depends on the second alone is computed once for all tiles.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from conformance.catalog.elementwise import Elementwise
from conformance.formats import Array, Format
from conformance.oracle.float64 import ELEMENTARY_ERROR, bounded, function, ieee
from conformance.program.formula import substitute
from conformance.program.graph import COMPARISONS, Expr, argument, node, number
from conformance.program.primitives import Trait, has
from conformance.sweep.domain import Domain
from conformance.sweep.estimate import QuickEstimate
from conformance.sweep.static_bound import static_bound

_NAN = node("constant", value="nan")
# A power is taken as 2**t. Beyond this t it is far outside every format that can be swept, and up to it, an error of
# t grows into this relative one.
_POWER_REACH = 300
_POWER_ERROR = 2 * _POWER_REACH * ELEMENTARY_ERROR
_names = cache(lambda formula: frozenset(formula.names()))


@dataclass(frozen=True)
class _Rule:
    """A special value. A later rule overrides an earlier one."""

    condition: Expr
    answer: Expr | None  # None if the standards leave it open
    is_exact: bool  # in float64


class _Tile:
    """Evaluates formulas as IEEE 754 does. `kept` holds those that do not depend on the argument `changing`."""

    def __init__(self, inputs: dict[str, Array], fmt: Format, changing: str, kept: dict[Expr, Array]) -> None:
        self.inputs, self._fmt, self._changing, self._kept = inputs, fmt, changing, kept
        self.shape = np.broadcast_shapes(*(values.shape for values in inputs.values()))
        self._known: dict[Expr, Array] = {}

    def __getitem__(self, formula: Expr) -> Array:
        known = self._known if self._changing in _names(formula) else self._kept
        if formula not in known:
            known[formula] = self._compute(formula)
        return known[formula]

    def _compute(self, formula: Expr) -> Array:
        op, operands = formula.op, formula.operands
        if op == "argument":
            return self.inputs[str(formula.value)]
        if not _names(formula):
            return ieee(formula, {}, self._fmt)
        if op in ("and", "or"):
            first, second = sorted(operands, key=lambda operand: len(_names(operand)))
            if (value := self[first]).size == 1:
                return value if value.item() == (op == "or") else self[second]
            if (other := self[second]).size == 1:
                return other if other.item() == (op == "or") else value
            return np.asarray(value | other if op == "or" else value & other)
        if op in ("if", "pick"):
            if (condition := self[operands[0]]).all() or not condition.any():
                return self[operands[1 if condition.flat[0] else 2]]
            return np.where(condition, self[operands[1]], self[operands[2]])
        if formula.is_condition:
            apply = COMPARISONS.get(op) or getattr(np, "logical_not" if op == "not" else op)
            return np.asarray(apply(*(self[operand] for operand in operands)))
        return np.asarray(function(op)(*(self[operand] for operand in operands)))

    def take(self, formula: Expr) -> Array:
        """Its value at every point, in an array that may be changed."""
        value = self[formula]
        is_shared = any(value is other for other in (*self.inputs.values(), *self._kept.values()))
        if is_shared or value.shape != self.shape:
            return np.broadcast_to(value, self.shape).copy()
        self._known = {key: other for key, other in self._known.items() if other is not value}
        return value

    def where(self, mask: Array) -> dict[str, Array]:
        return {name: np.broadcast_to(values, self.shape)[mask] for name, values in self.inputs.items()}


class QuickValues:
    def __init__(self, op: Elementwise, fmt: Format) -> None:
        self._op, self._fmt, self._formula = op, fmt, op.expression(fmt)
        self._result = op.result_format(fmt)
        self._bound = bound = static_bound(self._formula, fmt) if self._result == fmt else None
        self.is_exact = bound is not None and bound.is_exact
        arguments = [argument(name) for name in op.argument_names]
        nan = _any_of([node("isnan", x) for x in arguments])
        # Where a bound on the formula does not hold.
        self._unusual = _any_of(
            [_any_of([node("==", x, number(0)), node("isinf", x), node("isnan", x)]) for x in arguments]
        )
        undefined = _any_of([nan, node("not", op.read(op.domain))]) if op.domain else nan
        self._barred = node("not", op.read(op.within)) if op.within else None
        self._rules = [_Rule(undefined, _NAN, is_exact=True)]
        if op.ieee:
            self._rules.append(_Rule(self._unusual, self._formula, is_exact=True))
        for row in reversed(op.special_rows()):
            found = (answer := row.answers[0].formula) and static_bound(answer, fmt)
            self._rules.append(_Rule(row.condition, answer, answer is _NAN or bool(found and found.is_exact)))
        if op.ieee and not op.domain:
            del self._rules[0]
        self._zero_sign = op.read(op.zero_sign) if op.zero_sign and op.zero_sign != "open" else None
        # Whether `_by_formula` gives what IEEE 754 does at zeros, infinities and NaN as well.
        self._is_read_in_ieee = bound is not None and self._formula.op != "pow" and not self._zero_sign
        self._domain: Domain | None = None
        self._table = np.zeros(0)
        self._kept: dict[Expr, Array] = {}

    def estimate(self, domain: Domain, start: int, stop: int) -> QuickEstimate:
        tile, part = self._tile(domain, start, stop)
        ignored = None if self._barred is None else np.broadcast_to(tile[self._barred], tile.shape).copy()
        if not self._result.inexact:
            want = np.broadcast_to(tile[self._formula], tile.shape).astype(self._result.dtype)
            return QuickEstimate(want.ravel()[part], None, None if ignored is None else ignored.ravel()[part])
        rules = [rule for rule in self._rules if tile[rule.condition].any()]
        listed = np.zeros(tile.shape, bool)
        for rule in rules:
            listed |= tile[rule.condition]
        value, radius, signed = self._by_formula(tile, listed)
        left_open = self._apply(rules, tile, listed, value, radius)
        if left_open is not None:
            ignored = left_open if ignored is None else ignored | left_open
        return QuickEstimate(
            value.ravel()[part],
            radius.ravel()[part],
            None if ignored is None else ignored.ravel()[part],
            signed or listed.ravel()[part],
        )

    def _tile(self, domain: Domain, start: int, stop: int) -> tuple[_Tile, slice]:
        """Whole rows, and the part of them that was asked for."""
        names = self._op.argument_names
        if domain != self._domain:
            self._domain, self._kept = domain, {}
            self._table = self._fmt.widen(domain.table) if domain.arity == 2 else self._table
        if domain.arity == 1:
            inputs = {names[0]: self._fmt.widen(domain.between(start, stop)[0])}
            return _Tile(inputs, self._fmt, names[0], self._kept), slice(None)
        table, (first, skip) = self._table, divmod(start, len(self._table))
        inputs = {names[0]: table[first : -(-stop // len(table)), None], names[1]: table[None]}
        return _Tile(inputs, self._fmt, names[0], self._kept), slice(skip, skip + stop - start)

    def _by_formula(self, tile: _Tile, listed: Array) -> tuple[Array, Array, bool]:
        """Values and radii where nothing is listed, and whether zeros among them have the right sign."""
        bound, formula = self._bound, self._formula
        if bound is None:
            value, radius = np.zeros((2, *tile.shape))
            usable = ~listed & np.all([np.broadcast_to(np.isfinite(x), tile.shape) for x in tile.inputs.values()], 0)
            radius[~usable] = np.nan
            if usable.any():
                value[usable], radius[usable] = bounded(formula, tile.where(usable), self._fmt)
            return value, radius, False
        relative = 0.0 if bound.rounds_right else bound.relative
        if formula.op == "pow":
            value, relative = _power(tile, *formula.operands), _POWER_ERROR
        else:
            value = tile.take(formula)
        # A value that is not finite gets a radius that settles nothing.
        radius = np.multiply(size := np.abs(value), relative, out=size) if relative else value * 0.0
        if has(formula.op, Trait.OVERFLOWS):
            np.copyto(radius, 0.0, where=np.isinf(value))
        if not self._op.ieee:
            np.copyto(radius, np.nan, where=tile[self._unusual])
        if self._zero_sign and not bound.is_last:
            np.copysign(value, tile[self._zero_sign], out=value, where=value == 0)
        keeps_sign = has(formula.op, Trait.KEEPS_SIGN) and not self._zero_sign
        return value, radius, not bound.is_last or keeps_sign

    def _apply(self, rules: list[_Rule], tile: _Tile, listed: Array, value: Array, radius: Array) -> Array | None:
        """Writes the listed values, and gives the points that are left open."""
        np.copyto(radius, 0.0, where=listed)
        left_open = None
        for rule in rules:
            where, answer = tile[rule.condition], rule.answer
            if answer is None and left_open is None:
                left_open = np.zeros(tile.shape, bool)
            if left_open is not None:
                np.copyto(left_open, answer is None, where=where)
            if answer is None or (rule is rules[0] and answer is self._formula and self._is_read_in_ieee):
                continue
            np.copyto(value, tile[answer], where=where)
            if not rule.is_exact:
                # An ordinary special value, such as pi / 2, is no more exact than any other.
                index = np.flatnonzero(np.broadcast_to(where, tile.shape))
                found = value.ravel()[index]
                radius.ravel()[index[np.isfinite(found) & (found != 0)]] = np.nan
        return left_open


def _power(tile: _Tile, base: Expr, exponent: Expr) -> Array:
    """NumPy's power is slow where it overflows or underflows, as that of most pairs does."""
    sizes = np.multiply(np.log2(np.abs(tile[base])), tile[exponent], out=np.empty(tile.shape))
    np.exp2(np.clip(sizes, -_POWER_REACH, _POWER_REACH, out=sizes), out=sizes)
    if (tile[base] < 0).any():
        sizes *= tile[_sign_of_power(base, exponent)]
    return sizes


@cache
def _sign_of_power(x: Expr, y: Expr) -> Expr:
    return substitute("1 if x > 0 else -1 if isodd(y) else 1 if y == floor(y) else nan", {"x": x, "y": y})


def _any_of(conditions: list[Expr]) -> Expr:
    return conditions[0] if len(conditions) == 1 else node("or", conditions[0], _any_of(conditions[1:]))
