"""Fault-finding power: 20 planted faults, each beside a sound twin, under default settings.

Exits 1 unless every fault is caught, as `wrong` or `inaccurate`, in every dtype, and no twin is flagged in any.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

import conformance

BOTH = ("float32", "float64")


class Plant(NamedTuple):
    title: str
    op: str
    faulty: object
    sound: object
    dtypes: tuple[str, ...] = BOTH
    check: str = "forward"


def tanh_of_exponentials(x):
    return (np.exp(x) - np.exp(-x)) / (np.exp(x) + np.exp(-x))


def exp_off_by_64_ulp(x):
    y = np.exp(x)
    return np.where(np.isfinite(y) & (y > 0), y + 64 * np.spacing(y), y)


def sqrt_without_signed_zero(z):
    z = z.copy()
    z.imag += 0.0
    return np.sqrt(z)


def round_half_away(x):
    return np.copysign(np.trunc(x) + np.where(np.abs(x - np.trunc(x)) >= 0.5, np.sign(x), 0), x)


def sum_in_float16(x, **options):
    return np.sum(x, dtype=np.float16, **options).astype(x.dtype)


def wide_sum(x, **options):
    return np.sum(x, dtype=np.longdouble, **options).astype(x.dtype)


def variance(formula):
    def var(x, axis=None, keepdims=False, correction=0):
        squares = formula(x, axis)
        count = x.size // max(squares.size, 1)
        result = (squares / x.dtype.type(max(count - correction, 0))).astype(x.dtype)
        return result if keepdims else result.squeeze(axis)

    return var


def squares_in_one_pass(x, axis):
    total = wide_sum(x, axis=axis, keepdims=True)
    return wide_sum(x * x, axis=axis, keepdims=True) - total * total / (x.size // max(total.size, 1))


def squares_in_two_passes(x, axis):
    wide = x.astype(np.longdouble)
    return np.sum((wide - wide.mean(axis, keepdims=True)) ** 2, axis, keepdims=True)


def gradient(title, op, faulty, sound):
    """Each rule takes PyTorch, the arguments and the result, and gives one slope per argument."""

    def custom(rule):
        def apply(*args):
            import torch

            class Custom(torch.autograd.Function):
                @staticmethod
                def forward(ctx, *inputs):
                    result = getattr(torch, op)(*inputs)
                    ctx.save_for_backward(*inputs, result)
                    return result

                @staticmethod
                def backward(ctx, cotangent):
                    return tuple(cotangent * slope for slope in rule(torch, *ctx.saved_tensors))

            return Custom.apply(*args)

        return apply

    return Plant(f"{op} gradient {title}", op, custom(faulty), custom(sound), check="grad")


# fmt: off
PLANTS = [
    Plant("log1p as log(1+x)", "log1p", lambda x: np.log(1 + x), np.log1p),
    Plant("expm1 as exp(x)-1", "expm1", lambda x: np.exp(x) - 1, np.expm1),
    Plant("tanh from two exponentials", "tanh", tanh_of_exponentials, np.tanh),
    Plant("sin computed in float32", "sin", lambda x: np.sin(x.astype("f4")).astype("f8"), np.sin, ("float64",)),
    Plant("exp off by 1e-3", "exp", lambda x: np.exp(x) * 1.001, np.exp),
    Plant("exp off by 64 ULP", "exp", exp_off_by_64_ulp, lambda x: np.exp(x.astype(np.longdouble)).astype(x.dtype)),
    Plant("hypot as sqrt(x²+y²)", "hypot", lambda x, y: np.sqrt(x * x + y * y), np.hypot),
    Plant("asinh as log(x+sqrt(x²+1))", "asinh", lambda x: np.log(x + np.sqrt(x * x + 1)), np.arcsinh),
    Plant("complex sqrt ignoring -0", "sqrt", sqrt_without_signed_zero, np.sqrt, ("complex64", "complex128")),
    Plant("round half away from zero", "round", round_half_away, np.rint),
    Plant("logaddexp unshifted", "logaddexp", lambda x, y: np.log(np.exp(x) + np.exp(y)), np.logaddexp),
    Plant("sum accumulated in float16", "sum", sum_in_float16, wide_sum, ("float32",)),
    Plant("var as E[x²]-E[x]²", "var", variance(squares_in_one_pass), variance(squares_in_two_passes)),
    Plant("sin reduced by a rounded 2π", "sin", lambda x: np.sin(np.fmod(x, 2 * np.pi)), np.sin),
    gradient("as exp(-x)/(1+exp(-x))²", "sigmoid",
             lambda t, x, y: [t.exp(-x) / (1 + t.exp(-x)) ** 2],
             lambda t, x, y: [t.exp(-x.abs()) / (1 + t.exp(-x.abs())) ** 2]),
    gradient("as 1/sqrt(x²+1)", "asinh",
             lambda t, x, y: [1 / t.sqrt(x * x + 1)], lambda t, x, y: [1 / t.hypot(x, t.ones_like(x))]),
    gradient("as 1-y²", "tanh", lambda t, x, y: [1 - y * y], lambda t, x, y: [(1 / t.cosh(x)) ** 2]),
    gradient("as -x/y²", "divide", lambda t, x, y, q: [1 / y, -x / (y * y)], lambda t, x, y, q: [1 / y, -q / y]),
    gradient("as y+1", "expm1", lambda t, x, y: [y + 1], lambda t, x, y: [t.exp(x)]),
    gradient("off by 1e-4", "sin", lambda t, x, y: [t.cos(x) * 1.0001], lambda t, x, y: [t.cos(x)]),
]
# fmt: on


def verdicts(plant, function):
    """Per dtype: the worst severity of a finding, or else the status."""
    backend = "torch" if plant.check == "grad" else "numpy"
    results = conformance.check(function, plant.op, dtype=plant.dtypes, check=plant.check, backend=backend)
    found = {dtype: set() for dtype in plant.dtypes}
    for result in results:
        found[result.dtype] |= {result.status, *(f.severity for f in result.findings if not f.tolerated)}
    order = ("error", "wrong", "inaccurate", "minor", "pass", "unsupported")
    return [min(words & set(order), key=order.index) for words in found.values()]


def main():
    caught = flagged = 0
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        both = pool.map(lambda plant: (verdicts(plant, plant.faulty), verdicts(plant, plant.sound)), PLANTS)
        for plant, (faulty, sound) in zip(PLANTS, both, strict=True):
            caught += set(faulty) <= {"wrong", "inaccurate"}
            flagged += set(sound) != {"pass"}
            print(f"{plant.title:44} fault: {', '.join(faulty):24} twin: {', '.join(sound)}", flush=True)
    print(f"{caught} of {len(PLANTS)} faults caught, {flagged} of {len(PLANTS)} twins flagged")
    return int(caught < len(PLANTS) or flagged > 0)


if __name__ == "__main__":
    sys.exit(main())
