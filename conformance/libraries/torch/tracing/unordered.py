"""`topk(sorted=False)` may give its results in any order, so outputs that follow that order are sorted for judging."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from conformance.formats import Array, format_of
from conformance.libraries.torch.tracing import narrow_products
from conformance.libraries.torch.tracing.private import TorchDispatchMode
from conformance.libraries.torch.tracing.tensors import to_array, to_tensor
from conformance.program.arrays import moving, reducing
from conformance.program.arrays.node import Node, made_at, stop_gradient
from conformance.tracing.containers import leaves
from conformance.tracing.trace import Trace

Lanes = tuple[int, int, int]  # the number of results before the axis of a `topk`, along it, and after it


class Orders(TorchDispatchMode):  # type: ignore[misc]
    """Makes each unsorted `topk` give sorted results, as its nodes do. The one numbered `rolled` gives them rolled."""

    def __init__(self, rolled: int | None = None) -> None:
        super().__init__()
        self.lanes: list[Lanes] = []
        self._rolled = rolled

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.run(operator, args, kwargs or {})

    def run(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if operator is not torch.ops.aten.topk.default or len(args) < 5 or args[4] or not args[0].ndim:
            return narrow_products.run(operator, args, kwargs)
        x, k, dim, largest, _ = args
        axis, is_rolled = dim % x.ndim, len(self.lanes) == self._rolled
        self.lanes.append((math.prod(x.shape[:axis]), k, math.prod(x.shape[axis + 1 :])))
        return tuple(each.roll(1, axis) if is_rolled else each for each in operator(x, k, dim, largest, True))


def sort_outputs(trace: Trace, all_lanes: Sequence[Lanes], call: Callable[[Orders], Any]) -> None:
    """`call` calls the reference in that mode. The outputs that follow an order are those that roll along with it."""

    def outputs_with(rolled: int | None) -> dict[str, Array]:
        return {".".join(path): to_array(x) for path, x in leaves(call(Orders(rolled))) if isinstance(x, torch.Tensor)}

    plain = outputs_with(None) if all_lanes else {}
    for at, lanes in enumerate(all_lanes):
        rolled = outputs_with(at)
        names = [name for name in plain if name in rolled and _rolls(plain[name], rolled[name], lanes)]
        if names:
            names.sort(key=lambda name: trace.outputs[name].fmt.inexact)  # indices make the best key, as none are equal
            trace.unordered[tuple(names)] = lanes
            trace.outputs |= zip(names, _sorted([trace.outputs[name] for name in names], lanes), strict=True)


def _rolls(plain: Array, rolled: Array, lanes: Lanes) -> bool:
    """Sums over the results round differently in another order, so this only has to be nearly so."""
    if plain.shape != rolled.shape or not plain.size or plain.size % math.prod(lanes):
        return False
    fmt = format_of(plain.dtype)
    before, after = (np.nan_to_num(fmt.widen(x) + 0.0, posinf=0, neginf=0).reshape(*lanes, -1) for x in (plain, rolled))
    return bool(np.abs(after - np.roll(before, 1, 1)).sum() < 0.1 * np.abs(after - before).sum())


def _sorted(outputs: Sequence[Node], lanes: Lanes) -> list[Node]:
    with made_at(outputs[0].source):
        parts = [moving.reshape(x, (*lanes, x.size // math.prod(lanes))) for x in outputs]
        key = moving.reshape(moving.along(stop_gradient(parts[0]), 3, 0, 1), lanes)
        places = moving.indices_along(reducing.sort(key, 1)[1], 1)
        return [moving.reshape(moving.gather(part, places), x.shape) for part, x in zip(parts, outputs, strict=True)]


def in_the_traced_order(outputs: list[Any], names: Sequence[str], groups: Mapping[tuple[str, ...], Lanes]) -> list[Any]:
    """A kernel's outputs, sorted as the trace's are. If they do not fit, they are left for the judge to refuse."""
    if not groups or len(outputs) != len(names):
        return outputs
    named = dict(zip(names, outputs, strict=True))
    for group, lanes in groups.items():
        given = {
            name: to_tensor(x) if isinstance(x := named[name], np.ndarray) else x for name in group if name in named
        }
        fit = [isinstance(x, torch.Tensor) and x.numel() and not x.numel() % math.prod(lanes) for x in given.values()]
        if group[0] in given and all(fit):
            order = given[group[0]].reshape(*lanes, -1)[..., :1].argsort(dim=1, stable=True)
            for name, x in given.items():
                named[name] = x.reshape(*lanes, -1).take_along_dim(order.to(x.device), 1).reshape(x.shape)
    return list(named.values())
