"""Functions of NumPy and SciPy, written with simpler ones that have rules. They are called with the traced arrays.

Each gives None, or does not accept the arguments, for a form that it does not cover.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple


def _widened(x: Any) -> Any:
    return x.astype(np.promote_types(x.dtype, np.float32))


def _less_peak(x: Any, axis: Any) -> tuple[Any, Any]:
    peak = np.max(x, axis, keepdims=True)
    peak = np.where(np.isinf(peak), 0, peak)
    return _widened(x) - peak, peak


def _softmax(x: Any, axis: Any = None) -> Any:
    powers = np.exp(_less_peak(x, axis)[0])
    return powers / np.sum(powers, axis, keepdims=True)


def _log_softmax(x: Any, axis: Any = None) -> Any:
    shifted, _ = _less_peak(x, axis)
    return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))


def _logsumexp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    if np.iscomplexobj(a):
        return None
    shifted, peak = _less_peak(a, axis)
    return np.log(np.sum(np.exp(shifted), axis, keepdims=True)) + peak


def _diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    if a.dtype == bool:
        return None
    lanes = np.moveaxis(a, axis, 0)
    for _ in range(n):
        lanes = lanes[1:] - lanes[:-1]
    return np.moveaxis(lanes, 0, axis)


def _average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is None:
        return np.mean(a, axis)
    if np.shape(weights) == np.shape(a):
        return np.sum(np.multiply(a, weights), axis) / np.sum(weights, axis)
    return np.moveaxis(a, axis, -1) @ weights / np.sum(weights) if isinstance(axis, int) else None


def _nansum(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.sum(np.where(np.isnan(a), 0, a), axis)


def _nanmean(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _nansum(a, axis) / np.sum(~np.isnan(a), axis)


def _polyval(p: Any, x: Any) -> Any:
    value = 0
    for coefficient in p:
        value = value * x + coefficient
    return value


def _fourier(name: str, default_axes: Any, a: Any, s: Any = None, axes: Any = ..., norm: Any = None) -> Any:
    """One axis at a time. A real transform is that of the last axis."""
    axes = default_axes if axes is ... else axes
    axes = range(-len(s or a.shape), 0) if axes is None else normalize_axis_tuple(axes, a.ndim, allow_duplicate=True)
    *others, last = zip(axes, s or [None] * len(axes), strict=True)
    steps = [(name, *last), *((name.replace("r", ""), *each) for each in others)]
    for transform, axis, length in reversed(steps) if name == "irfft" else steps:
        a = getattr(np.fft, transform)(a, None if length == -1 else length, axis, norm)
    return a


COMPOSED: dict[str, Callable[..., Any]] = {
    "scipy.special.softmax": _softmax,
    "scipy.special.log_softmax": _log_softmax,
    "scipy.special.logsumexp": _logsumexp,
    "scipy.special.xlogy": lambda x, y: np.where(np.equal(x, 0) & ~np.isnan(y), 0, x * np.log(y)),
    "numpy.inner": lambda a, b: np.tensordot(a, b, (-1, -1)) if np.ndim(a) and np.ndim(b) else None,
    "numpy.vdot": lambda a, b: np.conj(np.ravel(a)) @ np.ravel(b),
    "numpy.vecdot": lambda a, b: np.einsum("...i,...i", np.conj(a), b),
    "numpy.trace": lambda a, offset=0, axis1=0, axis2=1: np.sum(np.diagonal(a, offset, axis1, axis2), -1),
    "numpy.diff": _diff,
    "numpy.append": lambda a, b, axis=None: np.concatenate(
        (np.ravel(a), np.ravel(b)) if axis is None else (a, b), axis or 0
    ),
    "numpy.average": _average,
    "numpy.nansum": _nansum,
    "numpy.nanmean": _nanmean,
    "numpy.ptp": lambda a, axis=None, *, keepdims=False: np.max(a, axis) - np.min(a, axis),
    "numpy.polyval": _polyval,
    **{
        f"numpy.fft.{name}{suffix}": partial(_fourier, name, axes)
        for name in ("fft", "ifft", "rfft", "irfft")
        for suffix, axes in (("2", (-2, -1)), ("n", None))
    },
}


def _apply_along_axis(func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    lanes = np.moveaxis(arr, axis, -1)
    found = np.stack([func1d(lanes[at], *args, **kwargs) for at in np.ndindex(lanes.shape[:-1])])
    added, start = found.ndim - 1, axis % arr.ndim
    found = found.reshape(lanes.shape[:-1] + found.shape[1:])
    return np.moveaxis(found, tuple(range(-added, 0)), tuple(range(start, start + added)))


def _copyto(dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    dst[...] = src if where is True else np.where(where, src, dst)


def _fill_diagonal(a: Any, val: Any) -> None:
    a[(np.arange(min(a.shape)),) * a.ndim] = val


def _put_along_axis(arr: Any, indices: Any, values: Any, axis: int) -> None:
    key = list(np.ix_(*map(range, arr.shape)))
    key[axis] = indices
    arr[tuple(key)] = values


# These write into an array or call the user's code, so they run in place of NumPy's own, not beside it.
REPLACED: dict[Any, Callable[..., Any]] = {
    np.apply_along_axis: _apply_along_axis,
    np.copyto: _copyto,
    np.fill_diagonal: _fill_diagonal,
    np.put_along_axis: _put_along_axis,
}
