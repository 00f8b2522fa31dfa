"""A product whose `precision` is a `DotAlgorithm` or a preset, which says what it rounds its operands and sums to."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from conformance.formats import FORMATS, Format
from conformance.program.arrays.formulas import widened
from conformance.program.arrays.node import FLOAT32, Node, cast
from conformance.program.arrays.reducing import with_error
from conformance.tracing.switches import note_precision
from conformance.tracing.trace import with_own_gradient

_BY_DEFAULT = {"gpu": "tf32", "tpu": "bfloat16"}
_DTYPES = {"F16": "float16", "BF16": "bfloat16", "F32": "float32"}
# The bits that are kept of a float32 operand, where no dtype stands for them: it is cut short, or split into parts.
_BITS = {("TF32", 1): 11, ("TF32", 3): 21, ("bfloat16", 3): 16, ("bfloat16", 6): 23}


def _parts(algorithm: Any) -> tuple[str, str, str, int]:
    """The types of the two operands and of the sums, and the number of passes."""
    if hasattr(algorithm, "lhs_precision_type"):
        types = algorithm.lhs_precision_type, algorithm.rhs_precision_type, algorithm.accumulation_type
        left, right, sums = (np.dtype(each).name for each in types)
        return left, right, sums, algorithm.num_primitive_operations
    names = [_DTYPES.get(name, name) for name in algorithm.name.split("_")]
    return names[0], names[1], names[2], int(names[3][1:]) if len(names) == 4 else 1


def is_algorithm(precision: Any) -> bool:
    """The presets for fp8 take their operands as they are."""
    name = getattr(precision, "name", "")
    return hasattr(precision, "accumulation_type") and name != "DEFAULT" and not name.startswith("ANY")


def note(precision: Any, *operands: Node) -> None:
    """Of a plain `Precision`, or a pair of them. By default a GPU takes TensorFloat-32, and a TPU bfloat16."""
    names = {getattr(each, "name", "DEFAULT") for each in (precision if isinstance(precision, tuple) else [precision])}
    if all(x.fmt is FLOAT32 for x in operands) and names & {"DEFAULT", "HIGH"}:
        note_precision(_BY_DEFAULT.get(jax.default_backend(), "") if "DEFAULT" in names else "tf32")


def _narrowed(x: Node, fmt: Format | None) -> Node:
    is_narrower = fmt and (fmt.precision < x.fmt.precision or fmt.largest < x.fmt.largest)
    return cast(x, fmt) if fmt and is_narrower else x


def _as_operand(x: Node, kind: str, passes: int) -> Node:
    if passes == 1 and kind != "TF32":
        return widened(_narrowed(x, FORMATS.get(kind)))
    bits, wide = _BITS.get((kind, passes), FLOAT32.precision), cast(x, FLOAT32)
    return with_error(wide, 2.0 ** (FLOAT32.precision - bits)) if bits < x.fmt.precision else wide


def product(contract: Callable[[Node, Node], Node], a: Node, b: Node, algorithm: Any, terms: int) -> Node:
    """Each element of the result is a sum of this many terms."""
    left, right, sums, passes = _parts(algorithm)
    total = _narrowed(contract(_as_operand(a, left, passes), _as_operand(b, right, passes)), FORMATS.get(sums))
    if total.fmt.bits < FLOAT32.bits:  # each partial sum rounds, and is about as large as any result
        total = with_error(total, math.sqrt(terms / 2), range(total.ndim))
    if not total.has_gradient:
        return total
    # The products of the backward pass take the cotangent as an operand.
    return with_own_gradient(total, [total], lambda cotangent: [_as_operand(cotangent, left, passes)])
