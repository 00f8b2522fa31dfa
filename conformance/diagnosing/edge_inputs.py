"""Inputs that are fair only to some functions, so the graph is asked first.

docs/concepts/diagnose-rules.md gives the reasons.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from conformance.comparing.example import UserExample
from conformance.comparing.reference import TracedReference
from conformance.diagnosing.graphs import is_norm, is_root
from conformance.diagnosing.undefined import origin_of_nan
from conformance.formats import Array, format_of
from conformance.inputs.harder import Variant, Varied
from conformance.program.arrays.evaluation import Program
from conformance.program.arrays.node import Node, NoValue, in_order
from conformance.results import Check

# By a dtype's least exponent: one that is well inside its range, though twice that is well outside.
_FAR_EXPONENTS = {-126: 80, -1022: 600}


@dataclass(frozen=True)
class Edge(Variant):
    zero_over_zero_fails: bool = False
    only: frozenset[int] | None = None  # the quantities that it is fair to, if not all


def edges(example: UserExample, reference: TracedReference) -> Iterator[Edge]:
    def inputs(changed: Mapping[int, Array]) -> dict[Node, Array]:
        return reference.inputs(reference.completed(example.call(changed)))

    outputs = list(reference.trace.outputs.values())
    for array in example.varied:
        for edge in _with_zeros(array):
            if _divides_zero_by_zero(Program(outputs), inputs(edge.changed), array):
                yield edge
                break
    roots = {
        at: outputs[each.position]
        for at, each in enumerate(reference.quantities)
        if each.check == Check.FORWARD and _has_only_plain_roots(outputs[each.position])
    }
    if roots and (exponents := _far_exponents(example.varied)):
        # This test is made in float64, so it keeps to the nearer scales.
        near = (math.copysign(min(abs(each), _FAR_EXPONENTS[-126] * 2), each) for each in exponents)
        scaled = [inputs({}), *(inputs(_scaled(example.varied, int(each), frozenset()).changed) for each in near)]
        if fair := frozenset(at for at, output in roots.items() if _is_scale_free(Program([output]), scaled)):
            yield from (_scaled(example.varied, each, fair) for each in exponents)


def _with_zeros(array: Varied) -> Iterator[Edge]:
    x = array.values
    if not x.size or (array.bounds and not array.bounds[0] <= 0 <= array.bounds[1]):
        return
    rows = x.reshape(-1, x.shape[-1] if x.ndim > 1 else 1).copy()
    rows[min(3, len(rows) - 1) :: 7] = 0
    changed = {array.position: rows.reshape(x.shape)}
    yield Edge(f"{array.name} with some rows zero", changed=changed, zero_over_zero_fails=True)
    if x.ndim == 1:
        yield Edge(f"{array.name} all zero", changed={array.position: np.zeros_like(x)}, zero_over_zero_fails=True)


def _divides_zero_by_zero(program: Program, inputs: Mapping[Node, Array], array: Varied) -> bool:
    """Unless zero is a pole of the function, or may well lie outside its domain."""
    try:
        origin = origin_of_nan(program, inputs, only_quotients=True)
        if not origin or any(np.isinf(value).any() for value in program.run(inputs)):
            return False
    except NoValue:
        return False
    values = format_of(array.values.dtype).widen(array.values).real
    return bool(values.min() <= 0 <= values.max()) or any(map(is_norm, in_order([origin])))


def _has_only_plain_roots(output: Node) -> bool:
    roots = [node for node in in_order([output]) if is_root(node) and node.is_variable]
    return bool(roots) and not any(map(is_norm, roots))


def _far_exponents(arrays: Sequence[Varied]) -> list[int]:
    """The powers of two that take the example far up, and far down."""
    formats = [format_of(x.values.dtype) for x in arrays]
    if not arrays or not (far := min(_FAR_EXPONENTS.get(fmt.emin, 0) for fmt in formats)):
        return []
    peak = max(np.abs(fmt.widen(x.values)).max(initial=0) for fmt, x in zip(formats, arrays, strict=True))
    if any(x.bounds and any(0 < abs(end) < math.inf for end in x.bounds) for x in arrays):  # a range sets the scale
        return []
    return [end - math.frexp(peak)[1] for end in (far, -far)] if 0 < peak < math.inf else []


def _scaled(arrays: Sequence[Varied], exponent: int, only: frozenset[int]) -> Edge:
    wide = {x.position: format_of(x.values.dtype).widen(x.values) * 2.0**exponent for x in arrays}
    changed = {x.position: np.asarray(wide[x.position]).astype(x.values.dtype) for x in arrays}
    return Edge(
        f"{' and '.join(x.name for x in arrays)} times 2^{exponent}", True, changed,
        milder=lambda share: _scaled(arrays, round(exponent * share), only), only=only,
    )  # fmt: skip


def _is_scale_free(program: Program, scaled: Sequence[Mapping[Node, Array]]) -> bool:
    """Whether scaling the inputs only scales the result. An epsilon, or any other constant term, spoils that."""
    try:
        first, *others = (program.run(inputs)[0] for inputs in scaled)
    except NoValue:
        return False
    kept = np.isfinite(first) & (first != 0)
    with np.errstate(all="ignore"):
        ratios = [other[kept] / first[kept] for other in others]
        return bool(kept.any()) and all(np.allclose(each / each[0], 1, 1e-9, 0) for each in ratios)
