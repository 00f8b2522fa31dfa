"""Functions of NumPy and SciPy, written with simpler ones that have rules. They are called with the traced arrays.

Each gives None, or does not accept the arguments, for a form that it does not cover.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

_TRANSFORMS = [name + suffix for name in ("fft", "ifft", "rfft", "irfft") for suffix in ("", "2", "n")]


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


def _quantile(a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Any:
    if method != "linear" or np.iscomplexobj(a):
        return None
    axes = tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(axis, a.ndim)
    lanes = np.moveaxis(a, axes, tuple(range(len(axes))))
    lanes = np.sort(_widened(lanes).reshape(-1, *lanes.shape[len(axes) :]), 0)
    places = np.multiply(q, len(lanes) - 1, dtype=float)
    below, above = lanes[np.floor(places).astype(int)], lanes[np.ceil(places).astype(int)]
    # NumPy rounds the place, in the array's dtype.
    share = np.ones_like(lanes, shape=np.shape(q)) * q * (len(lanes) - 1) - np.floor(places)
    share = np.reshape(share, np.shape(q) + (1,) * (lanes.ndim - 1))
    between = np.where(share == 0, below, below * (1 - share) + above * share)
    return np.where(np.isnan(lanes[-1]), np.nan, between)


def _percentile(a: Any, q: Any, *args: Any, **kwargs: Any) -> Any:
    return _quantile(a, q / 100 if np.ndim(q) == 0 else np.divide(q, 100), *args, **kwargs)


def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x, xp, fp = (np.ravel(each).astype(np.result_type(np.ravel(each), float)) for each in (x, xp, fp))
    at = np.clip(np.searchsorted(xp, x, "right"), 1, len(xp) - 1)
    x0, x1, f0, f1 = (np.take_along_axis(table, at + step, 0) for table in (xp, fp) for step in (-1, 0))
    inside = np.where(x >= xp[-1], fp[-1], (f1 - f0) / (x1 - x0) * (x - x0) + f0)
    inside = np.where(x < xp[0], fp[0] if left is None else left, inside)
    return np.where(x > xp[-1], fp[-1] if right is None else right, inside)


def _cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None) -> Any:
    parts = [x if rowvar or np.ndim(x) < 2 else np.transpose(x) for x in (m, y) if x is not None]
    rows = np.vstack(parts)
    rows = rows.astype(np.result_type(rows, float))
    rows = rows - np.mean(rows, 1, keepdims=True)
    return rows @ np.conj(rows.T) / (rows.shape[1] - (int(not bias) if ddof is None else ddof))


def _corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    covariance = _cov(x, y, rowvar)
    deviations = np.sqrt(np.diagonal(covariance).real)
    return covariance / deviations[:, None] / deviations


def _nanvar(a: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    counts = np.sum(~np.isnan(a), axis, keepdims=True)
    mean = (np.sum(np.where(np.isnan(a), 0, a), axis, keepdims=True) / counts).astype(a.dtype)
    return np.sum(np.where(np.isnan(a), 0, np.abs(a - mean)) ** 2, axis, keepdims=True) / (counts - ddof)


def _nan_extreme(sign: int, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    best = (np.max if sign > 0 else np.min)(np.where(np.isnan(a), -sign * np.inf, a), axis)
    return np.where(np.all(np.isnan(a), axis), np.nan, best)


def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    lanes = np.moveaxis(y, axis, -1)
    steps = dx if x is None else np.diff(x if np.ndim(x) == 1 else np.moveaxis(x, axis, -1))
    return np.sum(steps * (lanes[..., 1:] + lanes[..., :-1]) / 2, -1)


def _gradient(f: Any, step: Any = 1.0, *, axis: int | None = None) -> Any:
    if np.ndim(step) or f.dtype.kind in "iub" or not (f.ndim == 1 or isinstance(axis, int)):
        return None
    y = np.moveaxis(f, axis or 0, 0)
    return np.moveaxis(np.concatenate([y[1:2] - y[:1], (y[2:] - y[:-2]) / 2, y[-1:] - y[-2:-1]]) / step, 0, axis or 0)


def _kron(a: Any, b: Any) -> Any:
    ndim = max(np.ndim(a), np.ndim(b))
    first, second = ((1,) * (ndim - np.ndim(x)) + np.shape(x) for x in (a, b))
    spaced = [size for each in first for size in (each, 1)], [size for each in second for size in (1, each)]
    return np.reshape(a, spaced[0]) * np.reshape(b, spaced[1])


def _cross(a: Any, b: Any) -> Any:
    if np.shape(a)[-1] != 3 or np.shape(b)[-1] != 3:
        return None
    return np.roll(a, -1, -1) * np.roll(b, 1, -1) - np.roll(a, 1, -1) * np.roll(b, -1, -1)


def _vander(x: Any, N: int | None = None, increasing: bool = False) -> Any:
    powers = [np.ones_like(x, np.promote_types(x.dtype, int))]
    for _ in range(1, len(x) if N is None else N):
        powers.append(powers[-1] * x)
    return np.stack(powers if increasing else powers[::-1], 1)


def _polyfit(x: Any, y: Any, deg: int) -> Any:
    powers = np.vander(np.add(x, 0.0), deg + 1)
    lengths = np.linalg.norm(powers, axis=0)
    fitted = np.linalg.lstsq(powers / lengths, y, len(x) * np.finfo(np.add(x, 0.0).dtype).eps)[0]
    return (fitted.T / lengths).T


def _bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    if weights is None:
        return None
    totals = np.zeros_like(np.multiply(x, weights), float, shape=max(int(np.max(x)) + 1, minlength))
    np.add.at(totals, x, weights)
    return totals


def _matrix_power(a: Any, n: int) -> Any:
    if n < 0:
        return _matrix_power(np.linalg.inv(a), -n)
    if n < 2:
        return a if n else np.zeros_like(a) + np.eye(a.shape[-1], dtype=a.dtype)
    half = _matrix_power(a, n // 2)
    return half @ half @ a if n % 2 else half @ half


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True) -> Any:
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    size = np.abs(x if x.dtype.kind in "fcV" else x.astype(float))
    if ord in (None, "fro") or (ord == 2 and len(axes) == 1):
        return np.sqrt(np.sum(np.square(size), axes))
    if len(axes) == 1 and ord in (np.inf, -np.inf):
        return (np.max if ord > 0 else np.min)(size, axes)
    if len(axes) == 1:
        return np.sum(size != 0, axes) if ord == 0 else np.sum(size**ord, axes) ** (1 / ord)
    if ord in ("nuc", 2, -2):
        parts = np.linalg.svdvals(np.moveaxis(x, axes, (-2, -1)))
    else:
        parts = np.sum(np.moveaxis(size, axes, (-2, -1)), -2 if abs(ord) == 1 else -1)
    return (np.sum if ord == "nuc" else np.max if ord > 0 else np.min)(parts, -1)


def _vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    return None if isinstance(axis, tuple) else _norm(np.ravel(x) if axis is None else x, ord, axis)


def _cond(x: Any, p: Any = None) -> Any:
    if p in (None, 2, -2):
        values = np.linalg.svdvals(x)
        return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    return _norm(x, p, (-2, -1)) * _norm(np.linalg.inv(x), p, (-2, -1))


def _cdist(XA: Any, XB: Any, metric: str = "euclidean") -> Any:
    if metric not in ("euclidean", "sqeuclidean", "cityblock"):
        return None
    apart = np.subtract(np.expand_dims(XA, 1), XB, dtype=float)
    total = np.sum(np.abs(apart) if metric == "cityblock" else apart * apart, -1)
    return np.sqrt(total) if metric == "euclidean" else total


def _logit(p: Any) -> Any:
    """The quotient is near 1 in the middle, where its logarithm would lose digits."""
    return np.where(np.abs(p - 0.5) < 0.25, 2 * np.arctanh(2 * p - 1), np.log(p / (1 - p)))


def _sinc(x: Any) -> Any:
    angle = np.pi * np.where(x == 0, 1, x)
    return np.where(x == 0, 1, np.sin(angle) / angle)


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
    "numpy.polyfit": _polyfit,
    "numpy.vander": _vander,
    "numpy.median": lambda a, axis=None, *, keepdims=False: _quantile(a, 0.5, axis),
    "numpy.quantile": _quantile,
    "numpy.percentile": _percentile,
    "numpy.interp": _interp,
    "numpy.cov": _cov,
    "numpy.corrcoef": _corrcoef,
    "numpy.nanvar": _nanvar,
    "numpy.nanstd": lambda *args, **kwargs: np.sqrt(_nanvar(*args, **kwargs)),
    "numpy.nanmax": partial(_nan_extreme, 1),
    "numpy.nanmin": partial(_nan_extreme, -1),
    "numpy.trapezoid": _trapezoid,
    "numpy.gradient": _gradient,
    "numpy.kron": _kron,
    "numpy.cross": _cross,
    "numpy.bincount": _bincount,
    "numpy.sinc": _sinc,
    "numpy.logaddexp.reduce": lambda a, axis=0, *, keepdims=False: _logsumexp(a, axis),
    "numpy.linalg.norm": _norm,
    "scipy.linalg.norm": _norm,
    "numpy.linalg.vector_norm": _vector_norm,
    "numpy.linalg.matrix_norm": lambda x, *, keepdims=False, ord="fro": _norm(x, ord, (-2, -1)),
    "numpy.linalg.cond": _cond,
    "numpy.linalg.matrix_power": _matrix_power,
    "numpy.linalg.multi_dot": lambda arrays: reduce(np.matmul, arrays),
    "scipy.spatial.cdist": _cdist,
    "scipy.special.logit": _logit,
    "scipy.special.log_expit": lambda x: -np.logaddexp(0, -x),
    "scipy.special.softplus": lambda x: np.logaddexp(0, x),
    "scipy.special.xlog1py": lambda x, y: np.where(np.equal(x, 0) & ~np.isnan(y), 0, x * np.log1p(y)),
    "scipy.special.entr": lambda x: np.where(x == 0, 0, np.where(x < 0, -np.inf, -x * np.log(x))),
    **{f"scipy.fft.{name}": getattr(np.fft, name) for name in _TRANSFORMS},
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
