"""Any library's arrays and dtypes in NumPy's terms, without importing that library."""

import re
from contextlib import suppress
from typing import Any

import numpy as np

from conformance.errors import UsageError
from conformance.formats import Array, format_of


def dtype_name(dtype: Any) -> str:
    with suppress(TypeError, ValueError):
        return str(np.dtype(dtype).name)
    # The others print as `torch.float32`, `mlx.core.float32` or `tf.float32`.
    if printed := re.fullmatch(r"(?:\w+\.)+(\w+)", repr(dtype)):
        return printed[1]
    raise UsageError(f"{repr(dtype)[:100]} is not a dtype; name one, such as 'float32'")


def as_numpy(value: Any) -> Array:
    """The same values in the same dtype, from any device, and whether or not they are being differentiated."""
    library = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
    if "torch" in library:
        value = value.detach().cpu().resolve_conj().resolve_neg()
        fmt = format_of(dtype_name(value.dtype))
        # PyTorch hands no small float to NumPy, and float32 holds them all.
        return np.asarray((value.float() if fmt.narrow else value).numpy()).astype(fmt.dtype, copy=False)
    if "mlx" in library and dtype_name(value.dtype) == "bfloat16":
        return np.array(value.tolist(), format_of("bfloat16").dtype).reshape(value.shape)
    if "cupy" in library:
        return np.asarray(value.get())
    return np.asarray(value)
