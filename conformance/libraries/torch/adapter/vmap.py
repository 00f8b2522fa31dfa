"""PyTorch under `torch.func.vmap`, and the functional derivatives that it shares with `torch.compile`."""

from collections.abc import Sequence

import torch

from conformance.backends.base import CallForm, Function, Staged, Tensor, function_of
from conformance.backends.reproducer import Script
from conformance.libraries.torch.adapter import eager
from conformance.libraries.torch.adapter.eager import Torch
from conformance.results import Check

STEPS: dict[str, str] = {
    Check.GRAD: "torch.func.vjp(lambda {i}: f({args}), {i})[1](seed)[0]",
    Check.JVP: "torch.func.jvp(lambda {i}: f({args}), ({i},), (seed,))[1]",
    Check.GRAD2: """def slope({args}):
    value, pull_back = torch.func.vjp(lambda {i}: f({args}), {i})
    return pull_back(torch.ones_like(value))[0]
torch.func.vjp(lambda {j}: slope({args}), {j})[1](seed)[0]""",
    Check.JVP2: eager.STEPS[Check.JVP2],
}


def functional(f: Function, check: Check, wrt: Sequence[tuple[int, ...]]) -> Staged:
    """The derivatives of `f` by `torch.func`, which gives zeros where autograd would give none."""

    def pulled_back(g: Function, args: Sequence[Tensor], by: int, cotangent: Tensor | None) -> Tensor:
        value, pull_back = torch.func.vjp(function_of(g, args, [by]), args[by])
        return pull_back(torch.ones_like(value) if cotangent is None else cotangent)[0]

    # Out here, so that `torch.compile` has no enum to trace.
    is_jvp, is_jvp2, is_grad = check == Check.JVP, check == Check.JVP2, check == Check.GRAD

    def derivative(args: Sequence[Tensor], by: tuple[int, ...], cotangent: Tensor) -> Tensor:
        if is_jvp:
            return torch.func.jvp(function_of(f, args, by), (args[by[0]],), (cotangent,))[1]
        if is_jvp2:
            return eager.push_forward_twice(f, args, by[0], by[1], cotangent)
        if is_grad:
            return pulled_back(f, args, by[0], cotangent)
        return pulled_back(lambda *inner: pulled_back(f, inner, by[0], None), args, by[1], cotangent)

    return lambda args, cotangent: [derivative(args, by, cotangent) for by in wrt]


class TorchVmap(Torch):
    def configure(self) -> None:
        super().configure()
        torch._C._functorch._set_vmap_fallback_enabled(False)

    def stage(self, form: CallForm) -> Staged:
        plain = super().stage(form)
        outputs = self.outputs(form)

        def mapped(args: Sequence[Tensor], cotangent: Tensor) -> Sequence[Tensor]:
            if form.check == Check.FORWARD:
                return list(torch.func.vmap(outputs)(*args))
            # Eager autograd tells which derivatives exist.
            known = plain([arg[0].clone() for arg in args], cotangent[0])
            wrt = [by for by, value in zip(form.wrt, known, strict=True) if value is not None]
            derivatives = functional(lambda *inner: outputs(*inner)[0], form.check, wrt)
            found = iter(torch.func.vmap(derivatives)(list(args), cotangent) if wrt else ())
            return [None if value is None else next(found) for value in known]

        return mapped

    def script(self, check: str) -> Script:
        return Script(self.put_source, STEPS, setup=self.setup_source, mode="torch.func.vmap({0})")
