"""Indices out of range, and the algorithms of a product. What JAX does with each passes, and something else fails."""

from functools import cache

import numpy as np
import pytest
from traced_references import statuses

import conformance

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax


def normal(*shapes):
    random = np.random.default_rng(0)
    return tuple(jnp.asarray(random.standard_normal(shape), "float32") for shape in shapes)


@cache
def indexed(mode):
    def function(x, new, index):
        at = x.at[index]
        found = [at.get(mode=mode, fill_value=2.5), at.set(new, mode=mode)]
        for update in (at.set, at.add, at.subtract, at.multiply):
            found.append(update(new, mode=mode, unique_indices=True))
        if mode != "clip":  # there, some releases of JAX give a gradient of infinity
            found.append(at.max(new, mode=mode))
        return jnp.concatenate(found)

    return jax.jit(function)


@pytest.mark.parametrize("mode", [None, "promise_in_bounds", "clip"])
def test_an_index_out_of_range(mode):
    args = *normal((4, 3), (3, 3)), jnp.asarray(np.int32([1, 7, -9]))
    assert statuses(indexed(mode), indexed(mode), args) == {"pass"}
    assert statuses(lambda *args: indexed(mode)(*args)[::-1], indexed(mode), args, check="forward") == {"fail"}


def test_a_clipped_gradient_is_not_a_dropped_one():
    args = *normal((4, 3)), jnp.asarray(np.int32([1, 7]))
    results = conformance.compare(lambda x, at: x.at[at].get(mode="clip"), lambda x, at: x[at], args, vary=())
    assert {result.check: result.status for result in results} == {"forward": "pass", "grad": "fail"}


def product(precision):
    return jax.jit(lambda a, b: jnp.dot(a, b, precision=precision))


@pytest.mark.parametrize("name", ["F16_F16_F16", "BF16_BF16_F32", "BF16_BF16_F32_X3", "F64_F64_F64"])
def test_a_preset_that_a_cpu_has(name):
    reference, args = product(name), normal((8, 300), (300, 8))
    assert statuses(reference, reference, args) == {"pass"}
    assert statuses(lambda a, b: reference(a, b) * 1.1, reference, args, check="forward") == {"fail"}


@cache
def with_bits(bits, sums="float32"):
    """A product that keeps this many bits of its operands, in the backward pass too."""

    def times(a, b):
        return (
            (lax.reduce_precision(a, 8, bits - 1) @ lax.reduce_precision(b, 8, bits - 1)).astype(sums).astype(a.dtype)
        )

    kernel = jax.custom_vjp(times)
    kernel.defvjp(lambda a, b: (times(a, b), (a, b)), lambda saved, g: (times(g, saved[1].T), times(saved[0].T, g)))
    return jax.jit(kernel)


@pytest.mark.parametrize(
    ("precision", "bits", "sums"),
    [
        ("TF32_TF32_F32", 11, "float32"),
        ("BF16_BF16_BF16", 8, "bfloat16"),
        ("BF16_BF16_F32_X3", 16, "float32"),
        (lax.DotAlgorithm(np.float16, np.float16, np.float32), 11, "float32"),
    ],
    ids=str,
)
def test_an_algorithm_allows_its_own_rounding_and_no_more(precision, bits, sums):
    args = normal((16, 32), (32, 16))
    assert statuses(with_bits(bits, sums), product(precision), args) == {"pass"}
    assert statuses(with_bits(bits - 6, sums), product(precision), args, check="forward") == {"fail"}
