"""From NumPy's arrays to MLX's, and back."""

from typing import Any

import mlx.core as mx
import numpy as np

from conformance.formats import FORMATS, Array


def dtype_name(dtype: str) -> str:
    return "bool_" if dtype == "bool" else dtype


def to_mlx(values: Array) -> Any:
    if values.dtype.name == "bfloat16":
        return mx.array(np.array(values, order="C").view(np.uint16)).view(mx.bfloat16)
    return mx.array(np.array(values, order="C"), getattr(mx, dtype_name(values.dtype.name)))


def from_mlx(value: Any) -> Array:
    # An error that is first met inside the buffer protocol ends the process.
    mx.eval(value)
    if value.dtype == mx.bfloat16:
        return np.array(value.view(mx.uint16)).view(FORMATS["bfloat16"].dtype)
    return np.array(value)
