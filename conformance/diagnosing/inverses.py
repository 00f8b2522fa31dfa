"""`inv(a) @ b` has an error little larger than that of `solve(a, b)`, but it does not solve the equations."""

import numpy as np

from conformance.formats import Array
from conformance.program.arrays.node import Node

_COPIES = ("cast", "with_error", "own_gradient", "stop_gradient")


def inverse_behind(output: Node) -> Node | None:
    """The first factor, if the output is a product with the inverse of a matrix."""
    while output.op in ("reshape", "cast"):
        output = output.operands[0]
    is_by_rows = output.op == "sum" and output.operands[0].op == "*" and output.params["axes"] == (output.ndim - 1,)
    if output.op != "matmul" and not is_by_rows:
        return None
    first, second = output.operands[0].operands if is_by_rows else output.operands
    if is_by_rows and second.ndim > 1:
        return None
    step, is_solved = first, False
    while step.operation.moves or step.op in ("solve", *_COPIES):
        is_solved |= step.op == "solve"
        step = step.operands[1 if step.op == "solve" else 0]
    is_square = first.ndim > 1 and first.shape[-1] == first.shape[-2] and first.shape[:-1] == output.shape[:-1]
    return first if is_solved and is_square and step.op == "constant" else None


def relative_residual(inverse: Array, truth: Array, error: Array) -> float:
    """`a @ error`, beside the size of the terms of `a @ truth`. It is 0 where that cannot be told."""
    shape = (*inverse.shape[:-1], -1)
    try:
        a = np.linalg.inv(inverse)
    except np.linalg.LinAlgError:
        return 0.0
    share = np.abs(a @ error.reshape(shape)).max() / (np.abs(a) @ np.abs(truth.reshape(shape))).max()
    return float(share) if np.isfinite(share) else 0.0
