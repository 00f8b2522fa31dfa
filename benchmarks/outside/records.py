"""A kernel's record, and what the examples are made of."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

import conformance


class Case(NamedTuple):
    kernel: Callable
    reference: Callable
    args: tuple
    kwargs: dict = {}


@dataclass(frozen=True)
class Kernel:
    name: str
    part: str  # "tuning" or "aside"
    make: Callable  # it imports the package, so that a list of the kernels needs none
    prepare: Callable
    fault: str = ""  # a confirmed fault or design choice, which a maintainer would mend
    options: dict = field(default_factory=dict)

    def case(self, dtype, seed=0):
        return self.make(self.prepare(dtype, seed))


class Package:
    def __init__(self, name, prepare):
        self.name, self.prepare, self.kernels = name, prepare, []

    def kernel(self, *, fault="", forward_only=False):
        """`forward_only` is for JAX, whose arrays cannot say that they need no gradient."""

        def add(make):
            part = "aside" if len(self.kernels) % 3 == 2 else "tuning"
            options = {"check": "forward"} if forward_only else {}
            self.kernels.append(Kernel(f"{self.name}/{make.__name__}", part, make, self.prepare, fault, options))
            return make

        return add


def for_torch(dtype, seed):
    torch.manual_seed(seed)
    return getattr(torch, dtype)


def for_triton(dtype, seed):
    # As flash-linear-attention's tests do. With TensorFloat-32, a float32 product has 11 bits.
    os.environ.setdefault("TRITON_F32_DEFAULT", "ieee")
    if torch.get_default_device().type == "cpu":
        conformance.triton_on_cpu()
    return for_torch(dtype, seed)


def for_jax(dtype, seed):
    """Gives a function that draws normal arrays."""
    import jax.numpy as jnp

    generator = np.random.default_rng(seed)
    return lambda *shape: jnp.asarray(generator.standard_normal(shape), dtype)


def trained(dtype, *tensors):
    return tuple(tensor.to(dtype).requires_grad_() for tensor in tensors)


def normal(dtype, *shapes):
    return trained(dtype, *map(torch.randn, shapes))
