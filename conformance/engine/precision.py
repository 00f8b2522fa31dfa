"""What a kernel is allowed beyond the dtypes of its reference."""

from collections.abc import Sequence
from dataclasses import dataclass

from conformance.formats import FORMATS, Format
from conformance.program.arrays.node import Node, cast
from conformance.program.arrays.rebuilding import rebuilt


@dataclass(frozen=True)
class Precision:
    name: str = ""
    works_in: Format | None = None  # every step may round to it, but for the partial results of sums
    # The error that each operand of a product may have: relative to itself, and to the largest of its array.
    operand_unit: float = 0.0
    operand_step: float = 0.0
    truncates: bool = False  # its operands may be cut toward zero

    @property
    def unit(self) -> float:
        """Its largest rounding, relative to a value or to the largest one."""
        return self.works_in.eps / 2 if self.works_in else max(self.operand_unit, self.operand_step)

    @property
    def narrows_operands(self) -> bool:
        return bool(self.operand_unit or self.operand_step)


AS_WRITTEN = Precision()
TF32 = Precision("tf32", operand_unit=2.0**-10, truncates=True)
# From the finest to the coarsest. Scaled operands have their largest value at the end of the type.
PRECISIONS = {
    each.name: each
    for each in (
        TF32,
        Precision("float16", FORMATS["float16"]),
        Precision("bfloat16", FORMATS["bfloat16"]),
        # On x86, libraries give one operand only 7 bits, so that sums of pairs cannot saturate.
        Precision("int8", operand_step=0.75 / 127),
        Precision("float8_e4m3fn", operand_unit=2.0**-4, operand_step=2.0**-10 / 448),
    )
}


def narrowed(outputs: Sequence[Node], fmt: Format) -> list[Node]:
    """The same graph, with each real step that is wider than `fmt` done in it.

    Tables that depend on no argument are computed as they are written, and only then rounded.
    """

    def is_wider(node: Node) -> bool:
        return node.fmt.kind == "float" and node.fmt.precision > fmt.precision

    def replacement(node: Node) -> Node:
        if not (node.is_variable and node.operands and is_wider(node)):
            return node
        operands = tuple(cast(x, fmt) if is_wider(x) else x for x in node.operands)
        return Node(node.op, operands, node.shape, fmt, **node.params)

    return [cast(new, old.fmt) for old, new in zip(outputs, rebuilt(outputs, replacement), strict=True)]
