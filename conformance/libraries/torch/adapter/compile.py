"""PyTorch under `torch.compile`, with Inductor.

Most of a compilation's cost is fixed, so `prepare` puts the calls of several ops into one graph. They share
no input, so Inductor fuses none with another, and each gets the loop that it would get alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch._dynamo
import torch._inductor.compile_fx
from torch._inductor import cpp_builder

from conformance.backends import arrays
from conformance.backends.base import CallForm, Function, Staged, Tensor, quiet
from conformance.backends.protocol import Call
from conformance.backends.refusals import describe
from conformance.backends.reproducer import Script
from conformance.backends.spelling import Unsupported
from conformance.errors import UsageError
from conformance.libraries.torch.adapter.eager import Torch, pull_back
from conformance.libraries.torch.adapter.vmap import STEPS, functional
from conformance.results import Check

_COMPILE = "torch.compile({0}, fullgraph=True)"
_SMALL = 2048  # elements
Key = tuple[CallForm, tuple[object, ...]]


@dataclass
class _Slot:
    """One form of call, for one set of dtypes, shapes and strides."""

    form: CallForm
    function: Function  # of the arguments and the cotangent
    ones: list[Tensor]  # stand in for those while another slot is being asked
    exists: list[bool]  # for each value; a derivative may not

    @property
    def size(self) -> int:
        return max(int(tensor.numel()) for tensor in self.ones)

    def ready(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        leaves = [i for (i,) in self.form.wrt] if self.form.check == Check.GRAD else []
        return [tensor.detach().requires_grad_(i in leaves) for i, tensor in enumerate(inputs)]


class _Graph:
    def __init__(self, slots: Sequence[_Slot]) -> None:
        self._slots = slots
        self._idle = [slot.ready(slot.ones) for slot in slots]
        # Dynamo keeps its graphs on the code object and limits their number, so each needs code of its own.
        calls = ", ".join(f"f{i}(*inputs[{i}])" for i in range(len(slots)))
        scope = {"torch": torch, **{f"f{i}": slot.function for i, slot in enumerate(slots)}}
        whole = eval(f"lambda inputs: ([{calls}], torch.compiler.is_compiling())", scope)
        self._compiled = torch.compile(whole, fullgraph=True, dynamic=False)
        # Running is what compiles, and a backward pass is compiled when it is first needed.
        last = max(range(len(slots)), key=lambda i: slots[i].form.check == Check.GRAD and any(slots[i].exists))
        self.run(last, slots[last].ones)

    def run(self, position: int, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        slot = self._slots[position]
        inputs = slot.ready(inputs)
        results, compiled = self._compiled([*self._idle[:position], inputs, *self._idle[position + 1 :]])
        if not compiled:
            raise Unsupported("torch.compile is switched off, and ran the op in eager mode")
        values = results[position]
        if slot.form.check == Check.GRAD:
            gradients = pull_back(values[0], [inputs[i] for (i,) in slot.form.wrt], inputs[-1])
            return [value if exists else None for value, exists in zip(gradients, slot.exists, strict=True)]
        found = iter(values)
        return [next(found) if exists else None for exists in slot.exists]


class TorchCompile(Torch):
    refusals = replace(Torch.refusals, modes={**(Torch.refusals.modes or {}), "Unsupported": "", "UserError": ""})

    def configure(self) -> None:
        super().configure()
        self._graphs: dict[Key, tuple[_Graph, int] | Exception] = {}
        if self.device.type == "cpu":
            try:
                cpp_builder.get_cpp_compiler()
            except Exception as error:
                raise UsageError(f"torch:compile needs a C++ compiler: {describe(error)}") from None

    def prepare(self, calls: list[Call]) -> None:
        if self._graphs:
            self._graphs.clear()
            torch._dynamo.reset()
        found: dict[Key, _Slot | None] = {}
        with quiet():
            for call in calls:
                self._gather(call, found)
            slots = {key: slot for key, slot in found.items() if slot}
            # Asking one slot runs its whole graph, and small slots are asked hundreds of times.
            large = {key: slot for key, slot in slots.items() if slot.size > _SMALL}
            if len({call.op.name for call in calls}) == 1:
                large = {}
            self._compile(large)
            self._compile({key: slot for key, slot in slots.items() if key not in large})

    def _gather(self, call: Call, slots: dict[Key, _Slot | None]) -> None:
        try:
            args, cotangent = next(arrays.rows_of(call))
            inputs = self.views([np.ones_like(arg) for arg in args], call)
            inputs += [] if cotangent is None else [self.transfer(np.ones_like(cotangent))]
            form = self.form(call)
            if (key := _key(form, inputs)) not in slots:
                slots[key] = None
                slots[key] = self._slot(form, inputs)
        except Exception:
            # The call meets this again when it is made, and then asks for its derivatives one by one.
            for by in call.wrt if len(call.wrt) > 1 else ():
                self._gather(replace(call, wrt=(by,)), slots)

    def _slot(self, form: CallForm, inputs: Sequence[Tensor]) -> _Slot:
        """Raises what eager mode raises, so that no refusal costs a compilation."""
        eager, ones = Torch.stage(self, form), _ones(inputs)
        try:
            known = eager(ones, None) if form.check == Check.FORWARD else eager(ones[:-1], ones[-1])
        except RuntimeError as error:
            # Eager mode checks that a Python scalar fits the dtype. Compiled code may not, and then has a value.
            if form.check != Check.FORWARD or "without overflow" not in str(error):
                raise
            known = ones[:1]
        if any(tensor is not None and tensor.is_complex() for tensor in [*inputs, *known]):
            raise Unsupported("Inductor generates no code for complex dtypes, and calls eager kernels")
        exists = [value is not None for value in known]
        return _Slot(form, self._traced(form, exists), _ones(inputs), exists)

    def _traced(self, form: CallForm, exists: Sequence[bool]) -> Function:
        f = self.builder.evaluate(form.source)
        if form.check == Check.FORWARD:
            return f if form.several else lambda *args: [f(*args)]
        first = (lambda *args: f(*args)[0]) if form.several else f
        if form.check == Check.GRAD:
            return lambda *inputs: [first(*inputs[:-1])]
        # A compiled graph has no forward mode and no second backward pass, so these are traced with the op.
        wrt = [by for by, found in zip(form.wrt, exists, strict=True) if found]
        derivatives = functional(first, form.check, wrt)
        return lambda *inputs: derivatives(inputs[:-1], inputs[-1])

    def _compile(self, slots: dict[Key, _Slot]) -> None:
        """Halves the batch until what fails stands alone."""
        if not slots:
            return
        try:
            graph = _Graph(list(slots.values()))
        except Exception as error:
            entries = list(slots.items())
            if len(entries) == 1:
                self._graphs[entries[0][0]] = error
                return
            self._compile(dict(entries[: len(entries) // 2]))
            self._compile(dict(entries[len(entries) // 2 :]))
        else:
            self._graphs.update({key: (graph, position) for position, key in enumerate(slots)})

    def stage(self, form: CallForm) -> Staged:
        def compiled(args: Sequence[Tensor], cotangent: Tensor) -> Sequence[Tensor]:
            inputs = [*args] if cotangent is None else [*args, cotangent]
            if (key := _key(form, inputs)) not in self._graphs:
                with self.off_the_clock():
                    self._compile({key: self._slot(form, inputs)})
            entry = self._graphs[key]
            if isinstance(entry, Exception):
                raise entry
            return entry[0].run(entry[1], inputs)

        return compiled

    def script(self, check: str) -> Script:
        if check != Check.GRAD:
            return Script(self.put_source, STEPS, setup=self.setup_source, mode=_COMPILE)
        steps = f"{{i}}.requires_grad_()\ntorch.autograd.grad({_COMPILE.format('f')}({{args}}), {{i}}, seed)[0]"
        return Script(self.put_source, {Check.GRAD: steps}, setup=self.setup_source)


def _key(form: CallForm, inputs: Sequence[Tensor]) -> Key:
    return form, tuple((tensor.dtype, tuple(tensor.shape), tensor.stride()) for tensor in inputs)


def _ones(inputs: Sequence[Tensor]) -> list[Tensor]:
    """At 1, no op raises, crashes or hangs. A square matrix gets a diagonal of 2, so that it can be factorised."""
    ones = [torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device).fill_(1) for x in inputs]
    for tensor in ones:
        is_square = tensor.ndim > 1 and tensor.shape[-1] == tensor.shape[-2]
        if is_square and (tensor.is_floating_point() or tensor.is_complex()):
            tensor.diagonal(0, -2, -1).fill_(2)
    return ones
