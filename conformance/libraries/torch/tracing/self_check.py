"""Tiny functions whose traces are known. They show whether the hooks into PyTorch still work, some being private."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from conformance.libraries.torch.tracing.tensors import Tensor
from conformance.program.arrays.node import FLOAT32, Node, in_order, placeholder
from conformance.program.arrays.reverse import pull_back
from conformance.tracing.hooks import require
from conformance.tracing.trace import Trace, Untraceable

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


def _traced(trace: Tracer, function: Callable[[Tensor], Tensor]) -> list[Node]:
    """The output and its gradient, if it has one."""
    x = torch.ones(2, dtype=torch.float32, device="cpu", requires_grad=True)
    node = placeholder((2,), FLOAT32, differentiated=True)
    (output,) = trace(partial(function, x), [x], [node]).outputs.values()
    return [output, *filter(None, pull_back([(output, placeholder(output.shape, output.fmt))], [node]))]


def check_hooks(trace: Tracer) -> None:
    def has(op: str, function: Callable[[Tensor], Tensor]) -> bool:
        return any(node.op == op for node in in_order(_traced(trace, function)))

    def marks_the_inside() -> bool:
        return any(node.params.get("is_inside_a_function") for node in in_order(_traced(trace, _WithOwnGradient.apply)))

    def refuses(function: Callable[[Tensor], Tensor]) -> bool:
        try:
            _traced(trace, function)
        except Untraceable:
            return True
        return False

    checks: dict[str, Callable[[], bool]] = {
        "see an operator": partial(has, "sin", torch.sin),
        "see a write through a view": partial(has, "sin", _through_a_view),
        "decompose an operator": partial(has, "sigmoid", torch.nn.functional.silu),
        "follow a torch.autograd.Function": partial(has, "tanh", _WithOwnGradient.apply),
        "tell the inside of such a function": marks_the_inside,
        "see values leave a tensor": partial(refuses, lambda x: x.sin() * len(x.detach().numpy())),
        "see a gradient hook": partial(refuses, _hooked),
        "see a random operator": partial(refuses, lambda x: x + torch.rand(2, device="cpu")),
    }
    with torch.inference_mode(False), torch.enable_grad():
        require(torch, checks)
