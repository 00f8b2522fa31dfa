"""Sound ways to write each reduction pass, and the faults that real kernels have are found."""

import math

import numpy as np
import pytest
from array_runs import assert_caught, assert_pass, faults, needs, run

import conformance


def on_rows(function):
    """An Array API reduction, from a function of contiguous rows."""

    def reduction(x, axis=None, keepdims=False, **more):
        axes = tuple(range(x.ndim)) if axis is None else tuple(a % x.ndim for a in np.atleast_1d(axis))
        kept = [size for a, size in enumerate(x.shape) if a not in axes]
        moved = np.moveaxis(x, axes, range(-len(axes), 0))
        rows = np.ascontiguousarray(moved).reshape(math.prod(kept), math.prod(x.shape[a] for a in axes))
        result = np.asarray(function(rows, **more))
        result = result.astype(x.dtype) if result.dtype.kind == "f" else result
        return result.reshape([1 if a in axes else s for a, s in enumerate(x.shape)] if keepdims else kept)

    return reduction


def along(function):
    """An op that keeps the shape, from a function of the last axis."""

    def lane_op(x, axis=-1):
        return np.moveaxis(function(np.ascontiguousarray(np.moveaxis(x, axis, -1))), -1, axis).astype(x.dtype)

    return lane_op


def total(x):
    return x.sum(-1, keepdims=True)


def top(x):
    return x.max(-1, keepdims=True)


def one_by_one(x, dtype=None):
    return x.cumsum(-1, dtype)[:, -1] if x.size else x.sum(-1)


def in_blocks(x, size):
    """Without the elements past the last whole block."""
    return x[..., : x.shape[-1] // size * size] if x.shape[-1] > size else x


def two_pass(x, correction=0, add=lambda x: x.sum(-1)):
    n = x.shape[-1]
    return add((x - add(x)[:, None] / n) ** 2) / (n - correction)


def scaled_deviation(x, correction=0):
    exponent = np.frexp(np.abs(x).max(-1, initial=0))[1]
    return np.ldexp(np.sqrt(two_pass(np.ldexp(x, -exponent[:, None]), correction)), exponent)


def welford(x, correction=0):
    if not 0 < x.shape[-1] < 1000:
        return two_pass(x, correction)
    mean, squares = np.zeros((2, len(x)), x.dtype)
    for count, column in enumerate(x.T, start=1):
        step = column - mean
        mean += step / count
        squares += step * (column - mean)
    return squares / (x.shape[-1] - correction)


def by_moments(x, correction=0):
    return (total(x * x) - total(x) ** 2 / x.shape[-1]) / (x.shape[-1] - correction)


def scaled_norm(x):
    scale = np.where(top(abs(x)) > 0, top(abs(x)), 1)
    return scale * np.sqrt(total((x / scale) ** 2))


def softmax(x, shift=top):
    powers = np.exp(x - shift(x))
    return powers / total(powers)


def logsumexp(x):
    shift = np.where(np.isfinite(top(x)), top(x), 0)
    return shift + np.log(total(np.exp(x - shift)))


def log_softmax(x):
    return x - top(x) - np.log(total(np.exp(x - top(x))))


def doubling_scan(x):
    x, step = x.copy(), 1
    while step < x.shape[-1]:
        x[..., step:] = x[..., step:] + x[..., :-step]
        step *= 2
    return x


def scan_without_carry(x):
    return np.concatenate([part.cumsum(-1) for part in np.split(x, [4096], -1)], -1)


BOTH = "float32,float64"
SOUND = {
    "pairwise sum": ("sum", BOTH + ",complex64,int8", on_rows(lambda x: x.sum(-1))),
    "sequential sum": ("sum", "float64", on_rows(one_by_one)),
    "exact sum": ("sum", "float64", on_rows(lambda x: [math.fsum(row) for row in x.tolist()])),
    "sum in float32": ("sum", "float16,bfloat16", on_rows(lambda x: one_by_one(x.astype(np.float32)))),
    "mean of quotients": (
        "mean",
        "float64",
        on_rows(lambda x: total(x / x.shape[-1]) if x.size else x.mean(-1)),
    ),
    "mean in float32": ("mean", "float16", on_rows(lambda x: one_by_one(x, np.float32) / x.shape[-1])),
    "product from the right": ("prod", BOTH, on_rows(lambda x: x[:, ::-1].prod(-1))),
    "two-pass variance": ("var", BOTH, on_rows(two_pass)),
    "sequential two-pass variance": (
        "var",
        "float64",
        on_rows(lambda x, **k: two_pass(x, add=one_by_one, **k)),
    ),
    "Welford's variance": ("var", BOTH, on_rows(welford)),
    "two-pass deviation": ("std", BOTH, on_rows(scaled_deviation)),
    "deviation in float32": (
        "std",
        "float16",
        on_rows(lambda x, **k: np.sqrt(two_pass(x.astype("f4"), **k))),
    ),
    "scaled norm": ("vector_norm", BOTH, on_rows(scaled_norm)),
    "norm by hypot": ("vector_norm", "float64", on_rows(lambda x: np.hypot.reduce(abs(x), -1))),
    "norm in float32": ("vector_norm", "float16", on_rows(lambda x: one_by_one(x.astype("f4") ** 2) ** 0.5)),
    "shifted softmax": ("softmax", BOTH, along(softmax)),
    "softmax in float32": ("softmax", "float16,bfloat16", along(lambda x: softmax(x.astype(np.float32)))),
    "shifted logsumexp": ("logsumexp", BOTH, on_rows(logsumexp)),
    "logsumexp by logaddexp": ("logsumexp", "float64", on_rows(lambda x: np.logaddexp.reduce(x, -1))),
    "shifted log_softmax": ("log_softmax", BOTH, along(log_softmax)),
    "doubling scan": ("cumulative_sum", "float64", along(doubling_scan)),
    "scan in float64": ("cumulative_sum", "float32", along(lambda x: x.cumsum(-1, np.float64))),
    "max by sorting": ("max", "float32,uint8", on_rows(lambda x: np.sort(x)[:, -1])),
    "argmin by sorting": ("argmin", "float16,int64", on_rows(lambda x: x.argsort(kind="stable")[:, 0])),
}
FAULTY = {
    "sum in float16": ("sum", "float32", on_rows(lambda x: x.astype(np.float16).sum(-1)), "ordinary, short"),
    "sum in float32": ("sum", "float64", on_rows(lambda x: x.sum(-1, np.float32)), "ordinary, short"),
    "float16 total": ("sum", "float16", on_rows(one_by_one), "ordinary, long"),
    "float32 total": ("sum", "float32", on_rows(one_by_one), "past 2^24"),
    "dropped tail": ("sum", "bfloat16", on_rows(lambda x: in_blocks(x, 8).sum(-1, np.float32)), "axes"),
    "last of a long row": ("sum", "float64", on_rows(lambda x: in_blocks(x, 2048).sum(-1)), "long"),
    "sum skips NaN": ("sum", "float64", on_rows(lambda x: np.nansum(x, -1)), "non-finite"),
    "sum through float64": ("sum", "int64", on_rows(lambda x: x.sum(-1, float).astype(int)), "integers"),
    "count in float16": (
        "mean",
        "float16",
        on_rows(lambda x: x.sum(-1, "f4") / np.half(x.shape[-1])),
        "long",
    ),
    "mean of nothing is 0": ("mean", "float64", on_rows(lambda x: x.sum(-1) / max(x.shape[-1], 1)), "empty"),
    "product of logs": (
        "prod",
        "float32",
        on_rows(lambda x: np.sign(x).prod(-1) * np.exp(np.log(abs(x)).sum(-1))),
        "",
    ),
    "variance by moments": ("var", "float32", on_rows(by_moments), "large mean"),
    "variance by float64 moments": ("var", "float64", on_rows(by_moments), "large mean"),
    "correction ignored": ("var", "float64", on_rows(lambda x, correction: two_pass(x)), "columns"),
    "deviation with an epsilon": (
        "std",
        "float64",
        on_rows(lambda x, **k: (two_pass(x, **k) + 1e-20) ** 0.5),
        "",
    ),
    "overflowing norm": ("vector_norm", "float64", on_rows(lambda x: np.sqrt(total(x * x))), "huge"),
    "underflowing norm": ("vector_norm", "float64", on_rows(lambda x: np.sqrt(total(x * x))), "tiny"),
    "norm scaled by 0": (
        "vector_norm",
        "float64",
        on_rows(lambda x: scaled_norm(x) * top(x) / top(x)),
        "zeros",
    ),
    "unshifted softmax": ("softmax", "float64", along(lambda x: softmax(x, np.zeros_like)), "large mean"),
    "one shift for all rows": ("softmax", "float64", along(lambda x: softmax(x, np.max)), "large mean"),
    "shift from 0": (
        "softmax",
        "float64",
        along(lambda x: softmax(x, lambda x: top(x).clip(0))),
        "large mean",
    ),
    "clamped softmax": ("softmax", "float64", along(lambda x: softmax((x - top(x)).clip(-80))), "mixed"),
    "softmax on the last axis": ("softmax", "float64", lambda x, axis: softmax(x), "columns"),
    "unshifted logsumexp": (
        "logsumexp",
        "float64",
        on_rows(lambda x: np.log(total(np.exp(x)))),
        "large mean",
    ),
    "masked row gives NaN": (
        "logsumexp",
        "float64",
        on_rows(lambda x: top(x) + logsumexp(x - top(x))),
        "non-f",
    ),
    "log of softmax": ("log_softmax", "float32", along(lambda x: np.log(softmax(x))), "mixed"),
    "exclusive scan": ("cumulative_sum", "int32", along(lambda x: x.cumsum(-1) - x), "integers"),
    "carry lost": ("cumulative_sum", "float64", along(scan_without_carry), "long"),
    "scan from the total": (
        "cumulative_sum",
        "float64",
        along(lambda x: total(x) - x[..., ::-1].cumsum(-1)[..., ::-1] + x),
        "mixed",
    ),
    "max from 0": ("max", "float32", on_rows(lambda x: x.max(-1, initial=0)), "ordinary"),
    "max from the lowest": (
        "max",
        "float32",
        on_rows(lambda x: x.max(-1, initial=np.finfo("f4").min)),
        "non-f",
    ),
    "max drops NaN": ("max", "float32", on_rows(lambda x: np.fmax.reduce(x, -1)), "non-finite"),
    "signed min": ("min", "uint8", on_rows(lambda x: x.view(np.int8).min(-1).view(np.uint8)), "integers"),
    "min without the tail": (
        "min",
        "float32",
        on_rows(lambda x: in_blocks(x, 1000).min(-1)),
        "ordinary, long",
    ),
    "last of a tie": (
        "argmax",
        "float32",
        on_rows(lambda x: x.shape[-1] - 1 - x[:, ::-1].argmax(-1)),
        "ordinary",
    ),
    "16-bit index": ("argmax", "float32", on_rows(lambda x: x.argmax(-1) % 2**16), "long"),
    "argmax in float32": (
        "argmax",
        "float64",
        on_rows(lambda x: x.astype(np.float32).argmax(-1)),
        "large mean",
    ),
}


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_kernel_passes(name):
    op, dtypes, kernel = SOUND[name]
    assert_pass(run(op, dtypes, kernel=kernel))


@pytest.mark.parametrize("name", FAULTY)
def test_a_planted_fault_is_found(name):
    op, dtype, kernel, region = FAULTY[name]
    # A quick run is a part of the full one, so what it finds needs no more.
    results = run(op, dtype, kernel=kernel, quick=True)
    if not any(region in finding.region for finding in faults(results)):
        results = run(op, dtype, kernel=kernel)
    assert_caught(results, region)


def test_a_larger_error_at_the_greatest_element_fails():
    kernel = along(lambda x: log_softmax(x) - 1e-3 * (log_softmax(x) > -1e-6))
    assert_caught(run("log_softmax", "float32", kernel=kernel), "mixed magnitudes")


@needs("torch")
@pytest.mark.slow
def test_derivatives_of_a_users_kernels(tmp_path):
    (tmp_path / "sound.py").write_text(SOUND_IN_TORCH)
    (tmp_path / "faulty.py").write_text(FAULTY_IN_TORCH)
    options = {"backend": "torch", "check": "grad,jvp"}
    assert_pass(run((), "float32", impl=str(tmp_path / "sound.py"), **options))
    results = run((), "float32", impl=str(tmp_path / "faulty.py"), quick=True, **options)
    assert len(results) == 10
    assert [result.id for result in results if not faults([result])] == []
    assert_caught(results)


SOUND_IN_TORCH = """
def softmax(x, axis):
    powers = (x - x.amax(axis, True)).exp()
    return powers / powers.sum(axis, True)

def log_softmax(x, axis):
    shifted = x - x.amax(axis, True)
    return shifted - shifted.exp().sum(axis, True).log()

def logsumexp(x, axis, keepdims):
    top = x.amax(() if axis is None else axis, True)
    value = top + (x - top).exp().sum(axis, True).log()
    return value if keepdims else value.reshape(x.sum(axis).shape)

def var(x, axis, keepdims, correction):
    squares = ((x - x.mean(axis, True)) ** 2).sum(axis, keepdims)
    return squares / (x.numel() // squares.numel() - correction)

def vector_norm(x, axis, keepdims):
    return (x.double() ** 2).sum(axis, keepdims).sqrt().float()

def max(x, axis, keepdims):
    return x.max(axis, keepdims).values if isinstance(axis, int) else x.amax(axis or (), keepdims)
"""
# Each has the right value, and takes its derivative from the second argument of `like`.
FAULTY_IN_TORCH = """
def like(value, other):
    return value.detach() + (other - other.detach())

def max(x, axis, keepdims):
    top = x.amax(() if axis is None else axis, True).detach()
    return like(x.amax(() if axis is None else axis, keepdims), (x * (x == top)).sum(axis, keepdims))

def mean(x, axis, keepdims):
    return x.mean(axis, keepdims) * 1.0001 - x.mean(axis, keepdims).detach() * 0.0001

def softmax(x, axis):
    p = x.softmax(axis).detach()
    return like(p, p * (1 - p) * x)

def cumulative_sum(x, axis):
    return like(x.cumsum(axis), x.flip(axis).cumsum(axis).flip(axis))

def cumulative_prod(x, axis):
    value = x.cumprod(axis).detach()
    return like(value, value * (x / x.detach()).cumsum(axis))
"""


@pytest.mark.parametrize(("factor", "status"), [(1, "pass"), (1 + 1e-6, "fail")])
def test_check_and_compare_agree_on_a_row_sum(factor, status):
    kernel = on_rows(lambda x: x.sum(-1, np.float64) * factor)
    x = np.random.default_rng(0).standard_normal((64, 67)).astype(np.float32)
    (compared,) = conformance.compare(lambda x: kernel(x, -1), lambda x: x.sum(-1), (x,))
    assert (compared.status, run("sum", "float32", kernel=kernel)[0].status) == (status, status)


def test_one_element_of_a_16_bit_sum_is_held_to_a_few_roundings():
    def kernel(x):
        totals = x.sum(-1, np.float32)
        totals[:1] *= 1.005
        return totals

    assert_caught(run("sum", "float16", kernel=on_rows(kernel)))
    x = np.random.default_rng(0).uniform(1, 2, (64, 67)).astype(np.float16)
    assert conformance.compare(lambda x: kernel(x).astype(x.dtype), lambda x: x.sum(-1), (x,))[0].status == "fail"


def test_a_result_far_beyond_the_format_must_overflow():
    def kernel(x):
        return np.minimum((x.astype(np.float32) ** 2).sum() / 2, 65504).astype(x.dtype)

    assert_caught(run("l2_loss", "float16", kernel=kernel, quick=True), "mixed magnitudes")


def test_a_finite_sum_is_judged_although_its_terms_could_overflow():
    def kernel(x):
        return np.where(np.abs(x).max(-1, initial=0) * (x.shape[-1] > 20_000) > 2000, 0, x.sum(-1, np.float32))

    assert_caught(run("sum", "float16", kernel=on_rows(kernel)), "huge, long rows")


def test_compare_allows_for_the_drift_of_equal_terms():
    x = np.full((40, 8192), 0.1, np.float32)
    assert abs(one_by_one(x)[0] / x.sum(-1, np.float64)[0] - 1) > 5e-5
    assert conformance.compare(one_by_one, lambda x: x.sum(-1), (x,), vary=())[0].status == "pass"


def test_a_table_can_add_a_reduction(tmp_path):
    (table := tmp_path / "ops.toml").write_text('[rms]\nfamily = "reduction"\nformula = "sqrt(mean(x**2, axes, keep))"')
    options = {"cases": [table]}
    assert_pass(run("rms", "float32", kernel=on_rows(lambda x: np.sqrt((x * x).mean(-1))), **options))
    assert_caught(run("rms", "float32", kernel=on_rows(lambda x: np.sqrt((x * x).mean(-1) + 1e-5)), **options))


def test_an_index_beside_a_nan_may_be_any_but_must_be_an_index():
    def argmax_or(index):
        return on_rows(lambda x: np.where(np.isnan(x).any(-1), index, x.argmax(-1)))

    assert_pass(run("argmax", "float32", kernel=argmax_or(0)))
    assert_caught(run("argmax", "float32", kernel=argmax_or(2**31 - 1)), "non-finite")
