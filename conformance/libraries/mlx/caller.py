"""MLX's arrays, for a kernel whose reference is in another library."""

from collections.abc import Callable, Sequence
from typing import Any

import mlx.core as mx

from conformance.formats import Array
from conformance.libraries.functional import FunctionalLibrary
from conformance.libraries.mlx.conversion import from_mlx, to_mlx
from conformance.results import BackendInfo


class MlxLibrary(FunctionalLibrary):
    name = "mlx"

    def is_array(self, value: Any) -> bool:
        return isinstance(value, mx.array)

    def array(self, values: Array) -> Any:
        return to_mlx(values)

    def to_numpy(self, value: Any) -> Array:
        return from_mlx(value) if self.is_array(value) else super().to_numpy(value)

    def info(self, array: Any) -> BackendInfo:
        return BackendInfo(version=str(mx.__version__), device="cpu" if mx.default_device() == mx.cpu else "gpu")

    def pull_back(
        self, function: Callable[..., list[Any]], arrays: Sequence[Any], cotangents: Sequence[Array]
    ) -> Sequence[Array | None]:
        return list(map(self.to_numpy, mx.vjp(function, list(arrays), list(map(self.array, cotangents)))[1]))


LIBRARY = MlxLibrary()
