"""The oracle of matrix products, and the kernels that it tells apart."""

from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from array_runs import assert_caught, assert_pass, faults, needs, run, truths

from conformance.catalog.tables import load_catalog
from conformance.formats import FORMATS

PLAIN = ("transpose_a=false", "transpose_b=false")
exactly = np.frompyfunc(Fraction, 1, 1)


def operands(fmt, *shapes):
    stream = np.random.RandomState(0)
    return [fmt.round(np.ldexp(stream.uniform(-1, 1, s), stream.randint(-30, 30, s))) for s in shapes]


def product(dtype, a, b, *cotangent):
    formula = load_catalog().ops["batch_matmul"].as_formula("call", (a.shape, b.shape), {})
    return truths(formula, dtype, "grad" if cotangent else "forward", a, b, *cotangent)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_oracle_agrees_with_fractions_under_broadcasting(dtype):
    fmt = FORMATS[dtype]
    a, b, cotangent = operands(fmt, (2, 1, 3, 7), (3, 7, 2), (2, 3, 3, 2))
    wanted = [exactly(a) @ exactly(b), (exactly(cotangent) @ exactly(b).mT).sum(1)]
    wanted.append((exactly(a).mT @ exactly(cotangent)).sum(0))
    for got, want in zip([*product(dtype, a, b), *product(dtype, a, b, cotangent)], wanted, strict=True):
        assert fmt.round(got).tolist() == fmt.round(want.astype(float)).ravel().tolist()


def test_integer_products_wrap():
    a, b = np.array([[2**62 + 1, -3]]), np.array([[7], [2**61]])
    want = ((2**62 + 1) * 7 - 3 * 2**61 + 2**63) % 2**64 - 2**63
    assert product("int64", a, b)[0].tolist() == [want]


def tf32(x):
    return ((np.ascontiguousarray(x).view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)


def bfloat16(x):
    return x.astype(ml_dtypes.bfloat16).astype(np.float32)


def by_outer_products(a, b, keep=lambda column: True):
    result = np.zeros((len(a), b.shape[1]), a.dtype)
    for column, row in zip(a.T, b, strict=True):
        result += np.where(keep(row), column[:, None] * row, 0).astype(a.dtype)
    return result


def three_multiplications(a, b):
    real, imaginary = a.real @ b.real, a.imag @ b.imag
    return real - imaginary + 1j * ((a.real + a.imag) @ (b.real + b.imag) - real - imaginary)


def without_the_last_rows(a, b):
    result = a @ b
    result[max(len(a) // 32 * 32, 32) :] = 0
    return result


SOUND = {
    "outer products": ("matmul", "float32,float64,int32", by_outer_products),
    "in float32": (
        "matmul",
        "float16,bfloat16",
        lambda a, b: (a.astype("f4") @ b.astype("f4")).astype(a.dtype),
    ),
    "three real products": ("matmul", "complex64", three_multiplications),
}
FAULTY = {
    "TensorFloat-32": ("float32", lambda a, b: tf32(a) @ tf32(b), "short"),
    "bfloat16": ("float32", lambda a, b: bfloat16(a) @ bfloat16(b), "short"),
    "TensorFloat-32 if large": (
        "float32",
        lambda a, b: (tf32(a) if min(a.shape) >= 64 else a) @ b,
        "blocked",
    ),
    "float32": ("float64", lambda a, b: (a.astype("f4") @ b.astype("f4")).astype("f8"), "short"),
    "float16 totals": ("float16", by_outer_products, "long"),
    "dropped tail": ("float32", lambda a, b: a[:, : len(b) // 4 * 4] @ b[: len(b) // 4 * 4], "odd"),
    "dropped rows": ("float32", without_the_last_rows, "blocked"),
    "last block only": ("float32", lambda a, b: a[:, -512:] @ b[-512:], "long"),
    "zeros skipped": ("float32", lambda a, b: by_outer_products(a, b, lambda row: row != 0), "non-finite"),
    "through float64": ("int64", lambda a, b: (a.astype("f8") @ b.astype("f8")).astype("i8"), "integers"),
}


def test_blas_passes_in_every_form():
    results = run("matmul,batch_matmul,vecdot", "float32,float64")
    assert len(results) == 18
    assert_pass(results)


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_kernel_passes(name):
    op, dtypes, kernel = SOUND[name]
    assert_pass(run(op, dtypes, kernel=kernel, param=PLAIN))


@pytest.mark.parametrize("name", FAULTY)
def test_a_planted_fault_is_found(name):
    dtype, kernel, region = FAULTY[name]
    assert_caught(run("matmul", dtype, kernel=kernel, param=PLAIN), region)


def test_a_kernel_that_ignores_strides_fails_in_the_transposed_forms_only():
    results = run("matmul", "float16", kernel=lambda a, b: a.ravel("K").reshape(a.shape) @ b)
    assert [bool(faults([r])) for r in results] == [r.params["transpose_a"] for r in results]


def test_vecdot_conjugates_its_first_argument():
    assert_pass(run("vecdot", "complex64", kernel=lambda a, b, axis: (a.conj() * b).sum(axis)))
    assert_caught(run("vecdot", "complex64", kernel=lambda a, b, axis: (a * b).sum(axis)))
    assert_caught(run("vecdot", "complex64", kernel=lambda a, b, axis: (a * b.conj()).sum(axis)))


@needs("torch")
def test_a_derivative_without_its_conjugate_is_found(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    forms = (*PLAIN, "adjoint_a=true", "adjoint_b=true")
    impl = str(tmp_path / "kernels.py")
    results = run((), "complex64", backend="torch", check="grad,jvp", impl=impl, param=forms)
    assert_pass([r for r in results if r.op == "batch_matmul" or r.check == "jvp"])
    assert {f.wrt for f in faults(results)} == {0}


KERNELS = """
import torch

class Product(torch.autograd.Function):
    @staticmethod
    def forward(context, a, b):
        context.a, context.b = a, b
        return a @ b

    @staticmethod
    def backward(context, cotangent):
        return cotangent @ context.b.mT, context.a.mH @ cotangent

    @staticmethod
    def jvp(context, of_a, of_b):
        return of_a @ context.b + context.a @ of_b

matmul, batch_matmul = Product.apply, torch.matmul
"""
