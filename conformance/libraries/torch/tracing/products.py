"""PyTorch's matrix products as nodes. `operators` says what a rule is."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from conformance.libraries.torch.tracing.operators import Rule
from conformance.program.arrays import moving, reducing
from conformance.program.arrays.formulas import widened
from conformance.program.arrays.node import FLOAT32, INDEX, Node, cast, constant
from conformance.tracing import indexing
from conformance.tracing.trace import Untraceable

_BLOCK = 128
# The members of `torch.nn.functional.ScalingType` whose scales are plain arrays of float32.
_TENSOR_WISE, _ROW_WISE, _BLOCKS_IN_A_ROW, _SQUARE_BLOCKS = 0, 1, 4, 5
_OTHER_SCALES = "a scaled product is supported only with float32 scales for tensors, rows, or blocks of 128"


def _matmul(out: Node, x: Node, mat2: Node, **_: Any) -> Node:
    return reducing.matmul(cast(x, out.fmt), cast(mat2, out.fmt))


def _addbmm(out: Node, x: Node, batch1: Node, batch2: Node, beta: float, alpha: float, **_: Any) -> Node:
    product = reducing.contract(widened(batch1), "bik", widened(batch2), "bkj", "ij") * alpha
    return product + widened(x) * beta if beta else product


def _added_in_another_dtype(out: Node, x: Node, name: str, beta: float, alpha: float, **rest: Any) -> Node | None:
    """PyTorch's decompositions cover only the forms without `out_dtype`."""
    if not rest.pop("out_dtype", None):
        return None
    product = reducing.matmul(*map(widened, rest.values()))
    product = product if alpha == 1 else product * alpha
    return product + widened(x) * beta if beta else product


def _spread(scale: Node, shape: Sequence[int]) -> Node:
    """The scale of each element of a matrix, from that of each block."""
    for axis, size in enumerate(shape):
        if scale.shape[axis] not in (1, size):
            scale = indexing.taken(scale, constant(np.arange(size) // _BLOCK, INDEX), axis)
    return scale


def _scaled(out: Node, x: Node, mat2: Node, scale_a: Node, scale_b: Node, bias: Node | None, **rest: Any) -> Node:
    """Each scale is laid out like its matrix, with one element for each block."""
    if rest.get("scale_result"):
        raise Untraceable("a scaled product with scale_result is not supported, since devices differ on its meaning")
    if scale_a.fmt is not FLOAT32 or scale_b.fmt is not FLOAT32:
        raise Untraceable(_OTHER_SCALES)
    scale_a = scale_a if scale_a.ndim == 2 else moving.reshape(scale_a, (scale_a.size, 1))
    scale_b = scale_b if scale_b.ndim == 2 else moving.reshape(scale_b, (1, scale_b.size))
    if scale_a.shape[1] == scale_b.shape[0] == 1:
        product = reducing.matmul(widened(x), widened(mat2)) * _spread(scale_a, out.shape) * _spread(scale_b, out.shape)
    else:
        product = reducing.matmul(widened(x) * _spread(scale_a, x.shape), widened(mat2) * _spread(scale_b, mat2.shape))
    return product + bias if bias else product


def _by_rows(scales: Sequence[Node], recipes: Sequence[int], depth: int) -> Node:
    """With a first axis for the rows of the left matrix, or the columns of the right one."""
    if len(scales) != 1 or recipes[0] not in (_TENSOR_WISE, _ROW_WISE, _BLOCKS_IN_A_ROW, _SQUARE_BLOCKS):
        raise Untraceable(_OTHER_SCALES)
    if recipes[0] == _SQUARE_BLOCKS:  # the summed axis comes first, and is padded
        return moving.transpose(moving.along(scales[0], 0, 0, -(-depth // _BLOCK)), (1, 0))
    return scales[0] if recipes[0] == _BLOCKS_IN_A_ROW else moving.reshape(scales[0], (scales[0].size, 1))


def _scaled_by_recipe(out: Node, x: Node, scale_a: Sequence[Node], scale_b: Sequence[Node], **rest: Any) -> Node:
    if any((*rest["swizzle_a"], *rest["swizzle_b"])):
        raise Untraceable(_OTHER_SCALES)
    if [axis % 2 for axis in rest["contraction_dim"]] not in ([], [1, 0]):
        raise Untraceable("a scaled product with contraction_dim is not supported")
    left, right = _by_rows(scale_a, rest["recipe_a"], x.shape[1]), _by_rows(scale_b, rest["recipe_b"], x.shape[1])
    return _scaled(out, x, scale_a=left, scale_b=moving.transpose(right, (1, 0)), **rest)


RULES: dict[str, Rule] = {
    **dict.fromkeys(("mm", "bmm", "_int_mm"), _matmul),
    **dict.fromkeys(("addmm", "baddbmm"), _added_in_another_dtype),
    "addbmm": _addbmm,
    "_scaled_mm": _scaled,
    "_scaled_mm_v2": _scaled_by_recipe,
}
