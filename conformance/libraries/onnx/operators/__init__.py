"""A rule for each operator. It takes the node's inputs by position, and its attributes by name.

It gives a node, or a tuple if there are several outputs, which the reader rounds to their dtypes. An attribute that a
rule has no parameter for is refused. An operator with no rule is read from the function by which ONNX defines it.
"""

from collections.abc import Callable
from typing import Any

from conformance.libraries.onnx.operators import (
    arithmetic,
    control,
    fusions,
    images,
    indexing,
    layers,
    quantised,
    reductions,
    resizing,
    shapes,
)

_FAMILIES = (arithmetic, control, fusions, images, indexing, layers, quantised, reductions, resizing, shapes)
RULES: dict[str, Callable[..., Any]] = {name: rule for family in _FAMILIES for name, rule in family.RULES.items()}
