"""What is known of sums beyond their noise: a sharp bound on a plain one, and the errors that go one way."""

import math
from collections.abc import Callable, Collection, Sequence
from functools import partial

import numpy as np

from conformance.engine.noise import sum_of_squares, unit_of_sums
from conformance.engine.sampler import Sampler
from conformance.engine.sites import Sites
from conformance.formats import Array
from conformance.judge.limits import FP8_SUM_TERMS, FP8_SUM_UNIT, MOST_DRIFT, SUM_ROUNDINGS, TERM_ROUNDINGS
from conformance.program.arrays.evaluation import Place, Program, Rounding
from conformance.program.arrays.node import Node, in_order

# Float64 cannot tell terms whose relative spread is less than this from equal ones, by their squares.
_EQUAL = 2.0**-22


class _InPlaceOf(Rounding):
    def __init__(self, node: Node, compute: Callable[[Sequence[Array], Array], Array]) -> None:
        self._node, self._compute = node, compute

    def result(self, node: Node, operands: Sequence[Array], value: Array, place: Place) -> Array:
        return self._compute(operands, value).astype(value.dtype) if node is self._node else value


class PlainSum:
    """An output that is one sum of products of inputs, moved about and scaled.

    The furthest noise run is some twenty deviations off, but the error of such a sum has a bound.
    """

    def __init__(self, sampler: Sampler, output: Node, total: Node) -> None:
        self._sampler, self._output, self._total = sampler, output, total
        self._operand_unit = sampler.model.sites.precision.operand_unit if total.operation.is_product else 0.0

    @classmethod
    def behind(cls, sampler: Sampler, quantity: int) -> "PlainSum | None":
        output = sampler.model.program.outputs[quantity]
        nodes = [node for node in in_order([output]) if node.operands]
        sums = [node for node in nodes if node.operation.terms]
        # Fast convolutions add other terms.
        if len(sums) != 1 or sums[0].op == "convolve" or not set(nodes).isdisjoint(sampler.model.sites.decisions):
            return None
        if sampler.model.sites.precision.operand_step:
            return None
        terms = set(in_order(sums[0].operands))
        is_plain = all(_multiplies(node) if node in terms else _scales(node) for node in nodes if node is not sums[0])
        return cls(sampler, output, sums[0]) if is_plain and sums[0].rounds else None

    def _carried(self, compute: Callable[[Sequence[Array], Array], Array]) -> Array:
        """A size that is computed at the sum, as it reaches the output."""
        return np.abs(Program([self._output]).run(self._sampler.inputs, _InPlaceOf(self._total, compute))[0]).ravel()

    def _magnitudes(self, operands: Sequence[Array], value: Array) -> Array:
        sizes = [np.abs(x) if x.dtype.kind in "fc" else x for x in operands]
        if self._operand_unit:  # a cut moves a subnormal as far as it moves the least normal value
            sizes = [np.where(x > 0, np.fmax(x, self._total.fmt.tiny), x) for x in sizes]
        return np.asarray(self._total.compute(sizes, self._total.shape).real)

    def magnitudes(self) -> Array:
        """Of all its terms together."""
        return self._carried(self._magnitudes)

    def bound(self) -> Array:
        total, fmt = self._total, self._output.fmt
        unit = max(fmt.eps, self._sampler.model.sites.grain.get(total, fmt).eps) / 2
        in_a_term = max(sum(node.rounds for node in in_order(total.operands)), 1) + total.operation.is_product
        # Of the total, of a divisor, and of the quotient, if the formula has no more.
        in_the_result = 1 + max(sum(node.rounds and node.serial > total.serial for node in in_order([self._output])), 2)

        def at_the_sum(operands: Sequence[Array], value: Array) -> Array:
            magnitudes, norm = self._magnitudes(operands, value), np.sqrt(sum_of_squares(total, operands, value))
            adding = (SUM_ROUNDINGS + np.sqrt(total.count_terms(operands))) * 2 * unit_of_sums(total.fmt)
            terms = np.fmin(in_a_term * magnitudes, TERM_ROUNDINGS * math.sqrt(in_a_term) * norm)
            rounding = unit * (in_the_result * np.abs(value) + terms)
            return np.asarray((adding + 2 * self._operand_unit) * magnitudes + rounding)

        # Below the normal range a rounding is no longer relative to the value.
        return self._carried(at_the_sum) + 2 * SUM_ROUNDINGS * unit * fmt.tiny


def _multiplies(node: Node) -> bool:
    return node.operation.moves or node.operation.keeps_relative_errors or node.op in ("conj", "abs")


def _scales(node: Node) -> bool:
    """It is linear in its first operand, and the others are constants."""
    has_constants = all(other.op == "constant" for other in node.operands[1:])
    return has_constants and (node.op in ("*", "/", "neg", "cast") or node.operation.is_view or node.op == "reshape")


def bound_sums(sampler: Sampler) -> None:
    """What a resolution must know. Other drift waits for a doubt, but that of 8-bit products dwarfs their noise."""
    for at, truth in sampler.allowances.items():
        if plain := PlainSum.behind(sampler, at):
            truth.ceiling = plain.bound()
    if any(x.operation.is_product and all(map(_is_fp8, x.operands)) for x in sampler.model.program.nodes):
        allow_for_drift(sampler)


class _Drifting(Rounding):
    """Terms that differ by less than a rounding of their total all round the same way, so their errors add up."""

    def __init__(self, direction: int, *, only_equal: bool = False) -> None:
        self._direction, self._only_equal, self.has_drifted = direction, only_equal, False

    def result(self, node: Node, operands: Sequence[Array], value: Array, place: Place) -> Array:
        if not (node.operation.terms and node.rounds):
            return value
        count, size = node.count_terms(operands), np.abs(value)
        typical, spread = _typical_term(node, operands, value)
        step = np.fmin(size * unit_of_sums(node.fmt), typical)
        drifts = spread <= np.fmax(_EQUAL * typical, 0 if self._only_equal else step / 4)
        self.has_drifted |= bool((drifts & (step > 0)).any())
        drift = np.where(drifts, np.fmin(count * step, MOST_DRIFT * size), 0)
        return np.asarray(value + self._direction * np.sign(value) * np.nan_to_num(drift, posinf=0))


def _typical_term(node: Node, operands: Sequence[Array], value: Array) -> tuple[Array, Array]:
    """Its size, and how far the others typically lie from it. A few large ones do not count, where they can be seen."""
    if node.op == "sum" and not np.iscomplexobj(value):
        middle = np.median(operands[0], node.params["axes"], keepdims=True)
        return np.abs(middle), np.median(np.abs(operands[0] - middle), node.params["axes"], keepdims=True)
    mean = np.abs(value) / (count := node.count_terms(operands))
    return mean, np.sqrt(np.fmax(sum_of_squares(node, operands, value) / count - mean * mean, 0))


class _Truncating(Rounding):
    """Tensor cores add products of narrow operands, and cut each term and each partial sum toward zero.

    That costs up to half a unit of the partial sum for each term, which is about as large as the result or the terms'
    norm. The operands themselves may be cut too.
    """

    def __init__(self, sites: Sites) -> None:
        self._sites, self.has_drifted = sites, False

    def result(self, node: Node, operands: Sequence[Array], value: Array, place: Place) -> Array:
        if not (node.operation.is_product and node.rounds):
            return value
        precision, count = self._sites.precision, node.count_terms(operands)
        if all(map(_is_fp8, node.operands)):
            share = min(count, FP8_SUM_TERMS) * FP8_SUM_UNIT
        elif precision.narrows_operands or all(self._sites.grain.get(x, node.fmt).narrow for x in node.operands):
            share = min(count * unit_of_sums(node.fmt), MOST_DRIFT)
        else:
            return value
        self.has_drifted, size = True, np.abs(value)
        drift = share / 2 * (size + np.sqrt(sum_of_squares(node, operands, value)) / 2)
        if precision.truncates:
            drift = drift + size * (2 * precision.operand_unit)
        return np.asarray(value - np.sign(value) * np.nan_to_num(drift, posinf=0))


def _is_fp8(node: Node) -> bool:
    """But for moves and scales."""
    while node.fmt.bits > 8 and node.operands and (node.operation.moves or node.op in ("cast", "*", "/")):
        node = node.operands[0]
    return node.fmt.kind == "float" and node.fmt.bits <= 8


def allow_for_drift(sampler: Sampler, quantities: Collection[int] | None = None) -> None:
    """Unless the terms are equal, only its first order counts: a variance must not square what its mean loses."""
    drifting, truncating = _Drifting(1), _Truncating(sampler.model.sites)
    has_products = any(node.operation.is_product for node in sampler.model.program.nodes)
    run = partial(sampler.run, outputs=quantities)
    up, cut = run(drifting), run(truncating) if has_products else []
    if not (drifting.has_drifted or truncating.has_drifted):
        return
    still = run(None)
    down, equal = map(run, (_Drifting(-1), _Drifting(1, only_equal=True))) if drifting.has_drifted else [up] * 2
    for at, truth in sampler.allowances.items():
        if quantities is not None and at not in quantities:
            continue
        with np.errstate(all="ignore"):
            drift = np.fmax(np.abs(up[at] - down[at]) / 2, np.abs(equal[at] - still[at]))
            truth.drift = np.nan_to_num(np.fmax(drift, np.abs(cut[at] - still[at])) if cut else drift, posinf=0)
