"""Tiny functions whose traces are known. They show whether the hooks into PyTorch still work, some being private."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from conformance.libraries.torch.tracing.tensors import Tensor
from conformance.program.arrays.node import Node
from conformance.tracing.hooks import HookProbe, require
from conformance.tracing.trace import Trace

Tracer = Callable[[Callable[[], Any], Sequence[Tensor], Sequence[Node]], Trace]


class _WithOwnGradient(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        return x.exp().floor()

    @staticmethod
    def backward(context: Any, cotangent: Tensor) -> Tensor:
        return cotangent.tanh()


def _through_a_view(x: Tensor) -> Tensor:
    (y := x.clone())[:1].sin_()
    return y


def _hooked(x: Tensor) -> Tensor:
    (y := x.sin()).grad_fn.register_prehook(lambda gradients: gradients)
    return y


def check_hooks(trace: Tracer) -> None:
    def traced(function: Callable[[Tensor], Tensor], node: Node) -> Trace:
        x = torch.ones(2, dtype=torch.float32, device="cpu", requires_grad=True)
        return trace(partial(function, x), [x], [node])

    def marks_the_inside() -> bool:
        return any(node.params.get("is_inside_a_function") for node in probe.nodes(_WithOwnGradient.apply))

    probe = HookProbe(traced)
    checks: dict[str, Callable[[], bool]] = {
        "see an operator": partial(probe.has, "sin", torch.sin),
        "see a write through a view": partial(probe.has, "sin", _through_a_view),
        "decompose an operator": partial(probe.has, "sigmoid", torch.nn.functional.silu),
        "follow a torch.autograd.Function": partial(probe.has, "tanh", _WithOwnGradient.apply),
        "tell the inside of such a function": marks_the_inside,
        "see values leave a tensor": partial(probe.refuses, lambda x: x.sin() * len(x.detach().numpy())),
        "see a gradient hook": partial(probe.refuses, _hooked),
        "see a random operator": partial(probe.refuses, lambda x: x + torch.rand(2, device="cpu")),
    }
    with torch.inference_mode(False), torch.enable_grad():
        require(torch, checks)
