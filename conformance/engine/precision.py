"""What a kernel is allowed beyond the dtypes of its reference."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Precision:
    name: str = ""
    operand_unit: float = 0.0  # the relative error that the operands of a product may have


AS_WRITTEN = Precision()
# It keeps 11 bits, and may cut the rest off.
TF32 = Precision("tf32", 2.0**-10)
