"""Answers what a kernel's launcher asks about its GPU. PyTorch and the other libraries still get the truth."""

import sys
from collections.abc import Callable
from functools import wraps
from types import SimpleNamespace
from typing import Any

import torch
from triton.backends.compiler import GPUTarget
from triton.runtime import driver

from conformance.backends.user_code.search_path import is_library
from conformance.errors import InterpreterGap
from conformance.libraries.triton.patching import replace

# Few processors, since a kernel may start a program on each, and more than one, so that their partial sums are tested.
PROCESSORS, SHARED_BYTES, REGISTERS, WARP = 4, 101376, 65536, 32
_GPU = SimpleNamespace(
    name="Triton's interpreter", major=8, minor=9, multi_processor_count=PROCESSORS, total_memory=2**34, warp_size=WARP,
    shared_memory_per_block=49152, shared_memory_per_block_optin=SHARED_BYTES, regs_per_multiprocessor=REGISTERS,
    shared_memory_per_multiprocessor=SHARED_BYTES, max_threads_per_multi_processor=1536,
)  # fmt: skip
_PROPERTIES = {
    "multiprocessor_count": PROCESSORS, "max_shared_mem": SHARED_BYTES, "max_num_regs": REGISTERS, "warpSize": WARP,
}  # fmt: skip


def _giving(answer: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: answer


def _for_the_user(plain: Any, pretended: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(plain)
    def call(*args: Any, **kwargs: Any) -> Any:
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__") == "torch.cuda":
            frame = frame.f_back
        return (plain if is_library(frame.f_globals.get("__name__")) else pretended)(*args, **kwargs)

    return call


def _pretend(owner: Any, **pretended: Callable[..., Any]) -> None:
    replace(owner, **{name: _for_the_user(getattr(owner, name), function) for name, function in pretended.items()})


def _stay(switch: Any, device: Any) -> None:
    switch.idx = switch.prev_idx = -1  # which PyTorch takes for no change of device


def _refuse() -> None:
    raise InterpreterGap('the code needs CUDA itself; if it has `device="cuda"`, give it the device of an argument')


def install() -> None:
    # The backend is not "cuda", or kernels would choose their branches in PTX, which cannot be interpreted.
    stand_in = SimpleNamespace(
        get_current_target=_giving(GPUTarget("cpu", 0, WARP)), get_active_torch_device=_giving(torch.device("cpu")),
        get_current_device=_giving(0), set_current_device=_giving(None), get_current_stream=_giving(0),
        utils=SimpleNamespace(get_device_properties=_giving(_PROPERTIES)),
    )  # fmt: skip
    driver.set_active(stand_in)
    replace(torch.Tensor, is_cuda=property(_for_the_user(torch.Tensor.is_cuda.__get__, _giving(True))))
    _pretend(torch.Tensor, cuda=lambda tensor, *args, **kwargs: tensor)
    _pretend(torch.cuda.device, __init__=_stay)
    _pretend(
        torch.cuda, current_device=_giving(0), set_device=_giving(None), synchronize=_giving(None),
        get_device_properties=_giving(_GPU), _lazy_init=_refuse,
    )  # fmt: skip
