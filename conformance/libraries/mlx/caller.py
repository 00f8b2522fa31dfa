"""MLX's arrays, for a kernel whose reference is in another library."""

from collections.abc import Callable, Sequence
from typing import Any

import mlx.core as mx
import numpy as np

from conformance.formats import FORMATS, Array
from conformance.libraries.functional import FunctionalLibrary
from conformance.results import BackendInfo


def dtype_name(dtype: str) -> str:
    return "bool_" if dtype == "bool" else dtype


class MlxLibrary(FunctionalLibrary):
    name = "mlx"

    def is_array(self, value: Any) -> bool:
        return isinstance(value, mx.array)

    def array(self, values: Array) -> Any:
        if values.dtype.name == "bfloat16":
            return mx.array(np.array(values, order="C").view(np.uint16)).view(mx.bfloat16)
        return mx.array(np.array(values, order="C"), getattr(mx, dtype_name(values.dtype.name)))

    def to_numpy(self, value: Any) -> Array:
        if not self.is_array(value):
            return super().to_numpy(value)
        # An error that is first met inside the buffer protocol ends the process.
        mx.eval(value)
        if value.dtype == mx.bfloat16:
            return np.array(value.view(mx.uint16)).view(FORMATS["bfloat16"].dtype)
        return np.array(value)

    def info(self, array: Any) -> BackendInfo:
        return BackendInfo(version=str(mx.__version__), device="cpu" if mx.default_device() == mx.cpu else "gpu")

    def pull_back(
        self, function: Callable[..., list[Any]], arrays: Sequence[Any], cotangents: Sequence[Array]
    ) -> Sequence[Array | None]:
        return list(map(self.to_numpy, mx.vjp(function, list(arrays), list(map(self.array, cotangents)))[1]))


LIBRARY = MlxLibrary()
