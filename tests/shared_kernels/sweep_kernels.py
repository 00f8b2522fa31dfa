"""Functions for `--impl`, with faults of every kind strewn over their inputs."""

import numpy as np


def _strewn(function):
    def faulty(x):
        y = function(x.astype(np.float64)).astype(np.float32)
        lot = (x.view(np.uint32) * np.uint32(2654435761) >> 20).astype(np.int32)
        steps = np.where((lot < 400) & np.isfinite(y) & (np.abs(y) > 1e-43), lot % 13 - 6, 0)
        y = (y.view(np.int32) + steps.astype(np.int32)).view(np.float32)
        for drawn, factor in enumerate([np.nan, 0, np.inf, -1, 1.0005, 2], start=100):
            y[lot // 8 == drawn] *= np.float32(factor)
        return y

    return faulty


exp, log, sin, tan, tanh, floor = map(_strewn, (np.exp, np.log, np.sin, np.tan, np.tanh, np.floor))


def softplus(x):
    return np.log(1 + np.exp(x))


def sinh(x):
    return (np.exp(x) - np.exp(-x)) / 2


def square(x):
    return np.where(x * x < np.finfo(np.float32).tiny, np.float32(0), x * x)


def multiply(x, y):
    """Rounds towards zero."""
    exact = x.astype(np.float64) * y.astype(np.float64)
    nearest = exact.astype(x.dtype)
    too_far = np.abs(nearest.astype(np.float64)) > np.abs(exact)
    return (nearest.view(f"u{x.itemsize}") - too_far).view(x.dtype)


def astype(x, dtype):
    """Rounds twice."""
    return ((x.view(np.uint32) + np.uint32(0x80)) & np.uint32(0xFFFFFF00)).view(np.float32).astype(dtype)
