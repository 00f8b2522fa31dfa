"""The operations that are not maths: leaves, marks for derivatives and noise, and calls out of the graph."""

from functools import partial

import numpy as np

from conformance.formats import Array
from conformance.program.arrays import elementwise
from conformance.program.arrays.node import Node, NoValue, make
from conformance.program.arrays.operations.tangents import linear, total
from conformance.program.arrays.record import OPERATIONS, Operation, before_its_axes
from conformance.program.arrays.reducing import with_error

_mark = partial(Operation, lambda node, value, *_: value, selects=True)
_leaf = Operation(is_symbol=True, apart=lambda node: node.ndim)


def _bitcast(node: Node, x: Array) -> Array:
    stored = np.ascontiguousarray(node.params["source"].array(x))
    return np.asarray(stored.reshape(-1).view(node.fmt.dtype).reshape(node.shape))


def _library(node: Node, *operands: Array) -> Array:
    narrow = map(elementwise.in_float64, operands)
    try:
        value = np.asarray(node.params["function"](*narrow))
    except Exception as error:
        raise NoValue(f"{node.params['name']} raised in float64: {str(error)[:200]}") from None
    if value.shape != node.shape:
        raise NoValue(f"the shape of the result of {node.params['name']} depends on rounding")
    return value


def _left_to_pull_back(node: Node, *given: Node | None) -> Node | None:
    """A tangent that has only a transpose: the node's own `pull_back`."""
    parts = {at: tangent for at, tangent in enumerate(given) if tangent}
    return make("pulled_back", parts.values(), node.shape, node.fmt, of=node, wrt=list(parts)) if parts else None


# fmt: off
OPERATIONS.update({
    "input": _leaf,
    "constant": _leaf,
    "pulled_back": Operation(is_symbol=True),
    "kink": Operation(lambda node, at_kink, slope: at_kink * slope, wide=lambda node, at_kink, slope: slope * at_kink,
                      is_symbol=True, is_elementwise=True, may_jump=True),
    "stop_gradient": _mark(is_elementwise=True),
    "optional_gradient": _mark(lambda node, dx: dx / 2, is_elementwise=True),
    "via_logarithm": _mark(lambda node, *given: total(given), is_elementwise=True),
    "with_error": _mark(linear, lambda node, at, ct: with_error(ct, **node.params), apart=before_its_axes),
    "own_gradient": _mark(lambda node, _, *given: _left_to_pull_back(node, None, *given)),
    "library": Operation(_library, _left_to_pull_back, is_opaque=True, may_jump=True),
    "bitcast": Operation(_bitcast, lambda node, dx: None, is_discrete=True,
                         wide=lambda node, x: node.compute([x.nearest()], node.shape)),
})
# fmt: on
