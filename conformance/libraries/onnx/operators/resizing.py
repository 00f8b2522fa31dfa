"""The operator that resamples an array, one axis at a time."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from conformance.libraries.onnx.file import Unreadable
from conformance.libraries.onnx.step import ints, known, opset
from conformance.program.arrays import moving
from conformance.program.arrays.formulas import widened
from conformance.program.arrays.node import BOOL, FLOAT32, INDEX, Node, apply, cast, constant, where
from conformance.tracing.indexing import taken

_NEAREST: dict[str, Callable[[Any], Any]] = {
    "round_prefer_floor": lambda position: np.ceil(position - 0.5),
    "round_prefer_ceil": lambda position: np.floor(position + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _positions(old: int, new: int, scale: Node, mode: str) -> Node:
    """Where in the input each element of the output lies. Runtimes compute that in float32."""
    steps = constant(np.arange(new), FLOAT32)
    if mode == "asymmetric":
        return steps / scale
    if new == 1 and mode in ("align_corners", "pytorch_half_pixel"):
        return steps
    if mode == "align_corners":
        if not np.isclose(known(scale * old), new):
            raise Unreadable("with align_corners, runtimes differ on a scale that gives no whole length")
        return steps * (old - 1) / (new - 1)
    if mode in ("half_pixel", "pytorch_half_pixel"):
        return (steps + 0.5) / scale - 0.5
    if mode == "half_pixel_symmetric":
        return (steps + 0.5) / scale - 0.5 + (1 - new / (scale * old)) * (old / 2)
    raise Unreadable(f"the coordinate transformation {mode} is not supported")


def _weight(distance: Node, mode: str, a: float) -> Node:
    d = apply("abs", distance)
    if mode == "linear":
        return 1 - d
    return where(d < 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))


def _interpolated(x: Node, axis: int, position: Node, mode: str, a: float, exclude_outside: int) -> Node:
    last, shape = x.shape[axis] - 1, (position.size, *[1] * (x.ndim - axis - 1))
    taps = [np.floor(known(position)) + step for step in ((0, 1) if mode == "linear" else (-1, 0, 1, 2))]
    weights = [_weight(position - constant(tap, FLOAT32), mode, a) for tap in taps]
    if exclude_outside:
        weights = [
            where(constant((tap >= 0) & (tap <= last), BOOL), w, 0) for tap, w in zip(taps, weights, strict=True)
        ]
        weights = [weight / sum(weights[1:], weights[0]) for weight in weights]
    parts = [
        taken(widened(x), constant(np.clip(tap, 0, last), INDEX), axis) * moving.reshape(weight, shape)
        for tap, weight in zip(taps, weights, strict=True)
    ]
    return sum(parts[1:], parts[0])


def _targets(lengths: Sequence[int], scales: Node | None, sizes: Node | None, policy: str) -> list[tuple[int, Node]]:
    """The new length of each axis, and its scale."""
    if not (sizes and sizes.size):
        pairs = zip(lengths, known(scales).astype(np.float32), strict=True)
        return [(int(np.float32(old) * scale), constant(scale, FLOAT32)) for old, scale in pairs]
    targets = [(new, cast(new, FLOAT32) / old) for old, new in zip(lengths, ints(sizes), strict=True)]
    if policy == "stretch":
        return targets
    scale = (min if policy == "not_larger" else max)((scale for _, scale in targets), key=lambda x: float(known(x)))
    return [(math.floor(old * float(known(scale)) + 0.5), scale) for old in lengths]


def _resize(
    x: Node, roi: Node | None = None, scales: Node | None = None, sizes: Node | None = None, antialias: int = 0,
    axes: Sequence[int] = (), coordinate_transformation_mode: str = "half_pixel", cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0, extrapolation_value: float = 0, keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest", nearest_mode: str = "round_prefer_floor",
) -> Node:  # fmt: skip
    if antialias or opset() < 11 or not (x.fmt.inexact or mode == "nearest"):
        raise Unreadable("it is supported from opset 11, without antialiasing, and on integers only as `nearest`")
    chosen = normalize_axis_tuple(axes or range(x.ndim), x.ndim)
    targets = _targets([x.shape[axis] for axis in chosen], scales, sizes, keep_aspect_ratio_policy)
    for axis, (length, scale) in zip(chosen, targets, strict=True):
        position = _positions(x.shape[axis], length, scale, coordinate_transformation_mode)
        if known(scale) == 1:
            continue
        if mode == "nearest":
            nearest = np.clip(_NEAREST[nearest_mode](known(position)), 0, x.shape[axis] - 1)
            x = taken(x, constant(nearest, INDEX), axis)
        else:
            x = _interpolated(x, axis, position, mode, cubic_coeff_a, exclude_outside)
    return x


RULES: dict[str, Callable[..., Any]] = {"Resize": _resize}
