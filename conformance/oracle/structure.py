"""What the ops that move, make or describe elements give, and how cotangents flow back through them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from conformance.formats import Array, join
from conformance.results import Params

VECTOR_WIDTH = 4  # channels per element in NCHW_VECT_C


def _identity(*arrays: Array) -> list[Array]:
    return list(arrays)


def _diag(x: Array) -> list[Array]:
    square = np.zeros((x.size, x.size), x.dtype)
    square[np.arange(x.size), np.arange(x.size)] = x.ravel()
    return [square.reshape(x.shape * 2)]


def _diag_part(x: Array) -> list[Array]:
    half = x.shape[: x.ndim // 2]
    side = int(np.prod(half))
    return [x.reshape(side, side).diagonal().reshape(half)]


def _invert_permutation(x: Array) -> list[Array]:
    return [np.argsort(x).astype(x.dtype)]


def _in_nhwc(move: Callable[[Array, int], Array]) -> Callable[..., list[Array]]:
    def moved(x: Array, block_size: int, data_format: str) -> list[Array]:
        if data_format == "NHWC":
            return [move(x, block_size)]
        if data_format == "NCHW":
            return [move(x.transpose(0, 2, 3, 1), block_size).transpose(0, 3, 1, 2)]
        n, groups, h, w, _ = x.shape
        y = move(x.transpose(0, 2, 3, 1, 4).reshape(n, h, w, groups * VECTOR_WIDTH), block_size)
        return [y.reshape(*y.shape[:3], y.shape[3] // VECTOR_WIDTH, VECTOR_WIDTH).transpose(0, 3, 1, 2, 4)]

    return moved


def _depth_to_space(x: Array, b: int) -> Array:
    n, h, w, c = x.shape
    return x.reshape(n, h, w, b, b, c // b**2).swapaxes(2, 3).reshape(n, h * b, w * b, c // b**2)


def _space_to_depth(x: Array, b: int) -> Array:
    n, h, w, c = x.shape
    return x.reshape(n, h // b, b, w // b, b, c).swapaxes(2, 3).reshape(n, h // b, w // b, c * b**2)


def _complex(re: Array, im: Array) -> list[Array]:
    return [join(re, im).astype(np.result_type(re.dtype, np.complex64))]


def _squeeze(x: Array, axis: Any) -> list[Array]:
    return [x.squeeze(tuple(axis) if isinstance(axis, list) else axis)]


FUNCTIONS: dict[str, Callable[..., list[Array]]] = {
    "identity": _identity,
    "zeros_like": lambda x: [np.zeros_like(x)],
    "ones_like": lambda x: [np.ones_like(x)],
    "diag": _diag,
    "diag_part": _diag_part,
    "squeeze": _squeeze,
    "unstack": lambda x, axis: [np.asarray(part) for part in np.moveaxis(x, axis, 0)],
    "rank": lambda x: [np.array(x.ndim, np.int64)],
    "shape": lambda x: [np.array(x.shape, np.int64)],
    "size": lambda x: [np.array(x.size, np.int64)],
    "invert_permutation": _invert_permutation,
    "depth_to_space": _in_nhwc(_depth_to_space),
    "space_to_depth": _in_nhwc(_space_to_depth),
    "complex": _complex,
}


def pulled_back(function: str, shapes: Sequence[tuple[int, ...]], params: Params, cotangent: Array, wrt: int) -> Array:
    """The gradient of the first output, in the type of the float64 or complex128 `cotangent`.

    The op is run on element numbers, which shows where each element of the argument goes.
    """
    numbered = [np.zeros(shape) for shape in shapes]
    numbered[wrt] = np.arange(1.0, numbered[wrt].size + 1).reshape(shapes[wrt])
    routes = FUNCTIONS[function](*numbered, **params)[0]
    parts = [(routes, cotangent)]
    if np.iscomplexobj(routes):
        parts = [(routes.real, cotangent.real), (routes.imag, cotangent.imag)]
    gradient = np.zeros(numbered[wrt].size + 1, parts[0][1].dtype)
    for numbers, shares in parts:
        np.add.at(gradient, numbers.astype(np.intp).ravel(), shares.ravel())
    return gradient[1:].reshape(shapes[wrt])
