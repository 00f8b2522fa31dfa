"""A device of PyTorch's, for computing the truth and its noise."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

from conformance.formats import Array
from conformance.program.arrays.devices.device import Device

# Others may have no float64, and NumPy is the default on a CPU.
TYPES = ("cuda",)


class TorchDevice(Device):
    def __init__(self, name: Any) -> None:
        super().__init__(import_module("array_api_compat.torch"), name)

    def download(self, data: Any) -> Array:
        values: Array = data.cpu().numpy()
        return values

    def strided(self, flat: Any, shape: Sequence[int], steps: Sequence[int]) -> Any:
        return flat.as_strided(shape, [step * flat.stride(0) for step in steps])
