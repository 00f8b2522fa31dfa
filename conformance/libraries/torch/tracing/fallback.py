"""An operator that needs PyTorch itself: for the conventions of a factorisation, or else for all of it, in float64."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from conformance.formats import Array
from conformance.libraries.torch.tracing.factorisations import RULES
from conformance.libraries.torch.tracing.tensors import Tensor, format_in, to_array, to_tensor
from conformance.program.arrays.node import Node
from conformance.tracing.factorisations import convention, preferred
from conformance.tracing.trace import by_the_library


def _in_float64(setting: Any) -> Any:
    if isinstance(setting, torch.dtype) and (setting.is_floating_point or setting.is_complex):
        return torch.complex128 if setting.is_complex else torch.float64
    return torch.device("cpu") if isinstance(setting, torch.device) else setting


def fallback(
    operator: Any, args: Any, kwargs: Any, results: list[Tensor], read: Callable[[Tensor], Node]
) -> list[Node]:
    leaves, structure = tree_flatten((args, kwargs))
    places = [at for at, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
    operands = [read(leaves[at]) for at in places]
    settings = [None if at in places else _in_float64(leaf) for at, leaf in enumerate(leaves)]

    def call(output: int, tensors: list[Tensor]) -> Tensor:
        given = dict(zip(places, tensors, strict=True))
        args, kwargs = tree_unflatten([given.get(at, leaf) for at, leaf in enumerate(settings)], structure)
        return [leaf for leaf in tree_leaves(operator(*args, **kwargs)) if isinstance(leaf, torch.Tensor)][output]

    def value(output: int, *arrays: Array) -> Array:
        return to_array(call(output, list(map(to_tensor, arrays))))

    def as_written(output: int, *arrays: Array) -> Array:
        return to_array(call(output, [to_tensor(array).to(results[0].device) for array in arrays]))

    def gradient(output: int, at: int, cotangent: Array, *arrays: Array) -> Array:
        with torch.inference_mode(False), torch.enable_grad():
            tensors = list(map(to_tensor, arrays))
            tensors[at].requires_grad_()
            if (result := call(output, tensors)).requires_grad:
                (found,) = torch.autograd.grad(result, tensors[at], to_tensor(cotangent), materialize_grads=True)
                return to_array(found.to_dense())
        return np.zeros_like(arrays[at])

    node = partial(by_the_library, is_elementwise=torch.Tag.pointwise in operator.tags)
    kinds = [(tuple(real.shape), format_in(real)) for real in results]
    nodes = [node(operands, *kind, partial(value, at), partial(gradient, at)) for at, kind in enumerate(kinds)]
    rule = RULES.get(operator.overloadpacket.__name__) if operator.namespace == "aten" else None
    if not rule or not operands[0].size:
        return nodes
    theirs = [convention(partial(as_written, at), operands, *kind) for at, kind in enumerate(kinds)]
    rest = [kwargs.get(each.name, each.default_value) for each in operator._schema.arguments[len(args) :]]
    return preferred(rule(theirs, *tree_map_only(torch.Tensor, read, [*args, *rest])), nodes)
