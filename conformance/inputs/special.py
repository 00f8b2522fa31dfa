"""An example with one NaN, with the minus infinities of a mask, or with exact ties."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from conformance.formats import Array, format_of
from conformance.inputs.harder import ONE_NAN, Variant, Varied
from conformance.program.arrays.node import Node


def special_values(array: Varied, graph: Sequence[Node]) -> Iterator[Variant]:
    """In the array that data flows through. A range rules them out."""
    if array.bounds or array.values.size < 2:
        return
    x, fmt = array.values, format_of(array.values.dtype)
    if fmt.kind != "float" or fmt.bits <= 8 or not np.isfinite(x).all():
        return

    def variant(label: str, places: Array, values: Array | float, **traits: Any) -> Variant:
        changed = np.where(places.reshape(x.shape), values, x).astype(x.dtype)
        leave_out = f"by giving {array.name} a range with ranges= (--range)"
        traits |= {"may_be_refused": True, "is_local": True, "leave_out": leave_out, "since": 4}
        return Variant(label, changed={array.position: changed}, **traits)

    yield variant(f"{array.name} {ONE_NAN}", np.arange(x.size) == 0, np.nan, has_nan=True)
    if (length := x.shape[-1]) < 4:
        return
    if _takes_a_softmax_of(x, graph):
        # A kernel's first blocks then have nothing else.
        masked = (np.arange(x.size) < length * 3 // 4) & (x.size > length)
        yield variant(f"{array.name} with a row that begins with -inf", masked, -np.inf, is_hard=True)
    if any(node.operation.orders for node in graph):
        rows = x.reshape(-1, length)
        places = np.arange(length) == (rows.argmax(-1, keepdims=True) + length // 2) % length
        yield variant(f"{array.name} with each row's maximum twice", places, x.max(-1, keepdims=True))


def _takes_a_softmax_of(x: Array, graph: Sequence[Node]) -> bool:
    """Of an array of its size, and not of a product."""
    if any(node.operation.is_product for node in graph):
        return False
    return any(node.op == "exp" and node.operands[0].op == "-" and node.size == x.size for node in graph)
