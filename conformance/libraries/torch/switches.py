"""PyTorch's switches that let products of float32 take narrower operands."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from operator import attrgetter

import torch

# By the device's type, for matrices and for convolutions.
_OWNERS = {"cuda": ("cuda.matmul", "cudnn.conv"), "cpu": ("mkldnn.matmul", "mkldnn.conv")}
_AS_PRECISION = {"tf32": "tf32", "bf16": "bfloat16"}


def _state(owner: str) -> str:
    try:
        return str(attrgetter(f"{owner}.fp32_precision")(torch.backends))
    except AttributeError:  # before PyTorch 2.9
        if owner.endswith("conv"):
            return "tf32" if owner == "cudnn.conv" and torch.backends.cudnn.allow_tf32 else "none"
        narrowest = "tf32" if owner == "cuda.matmul" else "bf16"
        return {"high": "tf32", "medium": narrowest}.get(torch.get_float32_matmul_precision(), "none")


def switches(device: str) -> dict[str, str]:
    return {f"{owner}.fp32_precision": _state(owner) for owner in _OWNERS.get(device, ())}


def precision_now(device: str, *, is_convolution: bool) -> str:
    """As `compare`'s option names it. Empty for full float32."""
    return _AS_PRECISION.get(_state(_OWNERS[device][is_convolution]), "") if device in _OWNERS else ""


def is_autocast_to(result: torch.Tensor) -> bool:
    """Whether autocast is on, and the tensor has its dtype."""
    device = result.device.type
    is_on = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    return bool(is_on and result.dtype == torch.get_autocast_dtype(device) and result.element_size() == 2)


@contextmanager
def pinned() -> Iterator[None]:
    """A kernel that turns TensorFloat-32 on must not turn it on for the reference too."""
    before, older = {owner: _state(owner) for pair in _OWNERS.values() for owner in pair}, None
    with suppress(RuntimeError):  # PyTorch will not say, once the newer switches disagree with these
        older = torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32
    try:
        yield
    finally:
        if older and any(_state(owner) != state for owner, state in before.items()):
            torch.set_float32_matmul_precision(older[0])
            torch.backends.cudnn.allow_tf32 = older[1]
        for owner, state in before.items():
            if _state(owner) != state:
                attrgetter(owner)(torch.backends).fp32_precision = state
