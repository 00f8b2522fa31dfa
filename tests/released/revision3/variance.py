import numpy as np


def reference(x):
    return ((x - x.mean(-1, keepdims=True)) ** 2).mean(-1)


def one_pass(x):
    return (x * x).mean(-1) - x.mean(-1) ** 2


def get_inputs():
    return [np.random.randn(16, 40).astype(np.float32)]
