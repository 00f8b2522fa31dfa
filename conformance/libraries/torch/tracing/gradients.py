"""Keeps the graph's gradients those of autograd, where they are not the derivatives of the operators that ran.

No mode sees a `torch.autograd.Function` as a whole. It shows afterwards, as the `grad_fn` of its results.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.autograd.function import FunctionCtx
from torch.autograd.graph import GradientEdge
from torch.utils.weak import WeakIdKeyDictionary

from conformance.libraries.torch.tracing.tensors import Tensor, Tensors, has_memory, whole_storage
from conformance.program.arrays.node import Node, Source, made_at
from conformance.tracing.trace import Untraceable, callers_line, with_own_gradient

HOOK = "a hook may change a gradient; use a torch.autograd.Function instead"
# Autograd's nodes whose backward pass is compiled code: an extension's own Function, and TorchScript once optimised.
_COMPILED = ("CppNode", "DifferentiableGraphBackward")

Step = Any  # a node of autograd's graph, as `grad_fn` gives it
Edge = tuple[Step, int]  # one of its outputs


@dataclass(frozen=True)
class _Seen:
    edge: Edge
    storage: Any
    node: Node


class _CaughtError(Exception):
    """Stops a backward pass after its first step, with what that step gave."""


class Gradients:
    def __init__(self, tensors: Tensors, replaying: Callable[[Node], AbstractContextManager[None]]) -> None:
        """`replaying` traces a backward pass that starts from this cotangent."""
        self._tensors, self._replaying = tensors, replaying
        self._values: dict[Edge, Node] = {}
        self._seen: dict[Tensor, _Seen] = WeakIdKeyDictionary()
        self._given: dict[Tensor, bool] = WeakIdKeyDictionary()  # whether its gradient is judged
        self._starts: set[Step] = set()
        self._unrecorded: set[Step] = set()  # of tensors into a view of which something wrote with autograd off

    def start_at(self, tensor: Tensor, node: Node) -> None:
        if tensor._base is not None:
            self._given.setdefault(tensor._base, False)
        self._given[tensor], edge = node.has_gradient, _edge_of(tensor)
        self._seen[tensor] = _Seen(edge, tensor.untyped_storage(), node)
        if edge[0]:
            self._values[edge] = node
            if node.has_gradient:
                self._starts.add(edge[0])

    def reaches(self, tensor: Tensor) -> bool:
        """Whether autograd goes back from this tensor. It stops at a new leaf, as `x.detach().requires_grad_()` is."""
        if not tensor.requires_grad:
            return False
        is_view = tensor._base is not None and tensor._base.untyped_storage() is tensor.untyped_storage()
        return all(x in self._given or _edge_of(x)[0] for x in (tensor, tensor._base if is_view else tensor))

    def note(self, tensor: Tensor) -> None:
        """To be called with each tensor before it is used."""
        if not tensor.requires_grad or not has_memory(tensor):
            return
        edge, seen = _edge_of(tensor), self._seen.get(tensor)
        if seen and seen.edge == edge:
            # After `x.data = y`, autograd goes on as if the old value were still there.
            if seen.storage is not tensor.untyped_storage() and (new := self._tensors.read(tensor)) is not seen.node:
                self._move(tensor, with_own_gradient(new, [seen.node], lambda cotangent: [cotangent]))
            self._seen[tensor] = _Seen(edge, tensor.untyped_storage(), seen.node)
        elif edge[0]:
            node = self._tensors.read(tensor)
            if isinstance(edge[0], FunctionCtx):
                node = self._values.get(edge) or self._custom(tensor, node)
                # A result that was seen with another history is an argument that the function wrote into.
                self._tensors.write(tensor, node) if seen else self._move(tensor, node)
            self._seen[tensor] = _Seen(edge, tensor.untyped_storage(), self._values.setdefault(edge, node))

    def note_write(self, tensor: Tensor) -> None:
        if tensor._base is not None and (step := _edge_of(tensor._base)[0]):
            self._unrecorded.discard(step) if torch.is_grad_enabled() else self._unrecorded.add(step)

    def _move(self, tensor: Tensor, node: Node) -> None:
        """To memory of its own, since it may share that of a tensor whose gradient must stay as it is."""
        tensor.data = whole_storage(tensor).clone().as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        self._tensors.bind(tensor, node)

    def _custom(self, result: Tensor, value: Node) -> Node:
        """Its gradient is what its `backward` says, which need not be the derivative of its `forward`."""
        step = result.grad_fn
        with made_at(callers_line(step.name())):
            found = {at: self._value_at(edge) for at, edge in enumerate(step.next_functions) if edge[0]}
            arguments = {at: node for at, node in found.items() if node}
            backward = partial(self._backward, result, _edge_of(result), list(arguments))
            return with_own_gradient(value, list(arguments.values()), backward)

    def _value_at(self, edge: Edge) -> Node | None:
        if (leaf := _leaf_of(edge[0])) is not None:
            return self._seen[leaf].node if leaf in self._seen else None
        if edge not in self._values and self._between([edge[0]]):
            raise Untraceable("an argument of this torch.autograd.Function was computed out of our sight")
        return self._values.get(edge)

    def _backward(self, result: Tensor, edge: Edge, wanted: Sequence[int], cotangent: Node) -> list[Node | None]:
        def stop(gradients: Sequence[Tensor | None], _: Any) -> None:
            raise _CaughtError(gradients)

        step, found = edge[0], ()
        with torch.inference_mode(False), torch.autograd.set_multithreading_enabled(False), step.register_hook(stop):
            given = torch.zeros(cotangent.shape, dtype=result.dtype, device=result.device)
            self._tensors.bind(given, cotangent)
            ends = [GradientEdge(*step.next_functions[at]) for at in wanted]
            try:
                with self._replaying(cotangent):
                    torch.autograd.grad([GradientEdge(*edge)], ends, [given], retain_graph=True)
            except _CaughtError as caught:
                (found,) = caught.args
            except RuntimeError as error:
                raise Untraceable(f"the backward pass of {step.name()} raised: {error}") from None
        return [None if found[at] is None else self._tensors.read(found[at]) for at in wanted]

    def check(self, results: Iterable[Tensor]) -> None:
        """Refuses whatever lies between the arguments and these results, and changes a gradient unseen."""
        followed = {step: node.source for (step, _), node in self._values.items()}
        for step in self._between(_edge_of(x)[0] for x in results):
            source, name = followed.get(step, Source()), step.name()
            if _has_hooks(step):
                raise Untraceable(HOOK, source)
            if any(part in name for part in _COMPILED):
                raise Untraceable(f"{name} is compiled, and its gradient cannot be seen; use plain PyTorch", source)
            if isinstance(step, FunctionCtx) and step not in followed:
                raise Untraceable(f"the result of {name} was used out of our sight", source)
            if name.endswith("CopySlices") and step.next_functions[0][0] in self._unrecorded:
                raise Untraceable("a torch.autograd.Function writes into a view; let it return a new tensor", source)

    def _between(self, ends: Iterable[Step | None]) -> list[Step]:
        """The steps on the way from these back to a tensor whose gradient is judged, with the earliest first."""
        users, found = defaultdict(list), []
        waiting = list(seen := {step for step in ends if step})
        while waiting:
            step = waiting.pop()
            if step in self._starts or ((leaf := _leaf_of(step)) is not None and self._given.get(leaf)):
                found.append(step)
                continue
            for earlier in {earlier for earlier, _ in step.next_functions if earlier}:
                users[earlier].append(step)
                if earlier not in seen:
                    seen.add(earlier)
                    waiting.append(earlier)
        for step in found:
            found += users.pop(step, ())
        return list(dict.fromkeys(found))


def _edge_of(tensor: Tensor) -> Edge:
    with suppress(RuntimeError):  # a view that autograd has given up on, since its base has changed
        return tensor.grad_fn, tensor.output_nr
    return None, 0


def _leaf_of(step: Step) -> Tensor | None:
    return step.variable if step.name().endswith("AccumulateGrad") else None


def _has_hooks(step: Step) -> bool:
    """PyTorch does not list a step's hooks, but a new one joins the table that holds the others."""
    for register in (step.register_hook, step.register_prehook):
        with register(lambda *_: None) as handle:
            if len(handle.hooks_dict_ref()) > 1:
                return True
    return (leaf := _leaf_of(step)) is not None and bool(leaf._backward_hooks)
