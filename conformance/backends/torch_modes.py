"""Chooses the class for a mode of PyTorch."""

from conformance.backends.protocol import Target
from conformance.backends.torch_backend import Torch


def open_torch(target: Target) -> Torch:
    return Torch(target)
