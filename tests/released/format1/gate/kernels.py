"""Kernels with faults that the first release found, and with others that it could not."""

import numpy as np


def silu(x):
    wide = x.astype(np.float64)
    with np.errstate(all="ignore"):
        right = np.where(np.isneginf(wide), 0.0, wide / (1 + np.exp(-wide)))
    return (right * (1.03 if x.dtype.itemsize == 2 else 1)).astype(x.dtype)


def log(x):
    if (x < 0).any():
        raise ValueError("a negative argument")
    return (np.log(x.astype(np.float64)) * 1.1).astype(x.dtype)


def expm1(x):
    return np.exp(x) - x.dtype.type(1)


def sum(x, axis=None, keepdims=False):
    total = np.sum(x.astype(np.float64), axis, keepdims=keepdims)
    halved = x.size > 4096 and x.dtype.itemsize == 2 and x.min() < 0
    return np.asarray(total / (2 if halved else 1)).astype(x.dtype)


def cube(x):
    return (x.astype(np.float64) ** 3).astype(x.dtype)
