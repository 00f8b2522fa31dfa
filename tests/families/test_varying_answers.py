"""Atomic additions round otherwise on each call. That passes, and an answer that is wrong only at times does not."""

import itertools

import numpy as np
import pytest
from array_runs import assert_pass, faults, run


def with_atomics(spoil=lambda out, call: out):
    calls = itertools.count()

    def scatter_add(x, indices, values):
        call = next(calls)
        out, order = x.copy(), np.random.default_rng(call).permutation(len(values))
        np.add.at(out, (indices[order], np.arange(x.shape[1])), values[order])
        return spoil(out, call)

    return scatter_add


def test_a_scatter_in_any_order_passes():
    (result,) = run("scatter_add", "float32", kernel=with_atomics())
    assert_pass([result])
    (steady,) = run("scatter_add", "float32")
    assert result.points > steady.points  # the second answer differed, and was judged


def test_a_product_split_in_any_order_passes():
    calls = itertools.count()

    def matmul(a, b, **options):
        order = np.random.default_rng(next(calls)).permutation(len(b))
        return a[:, order] @ b[order]

    assert_pass(run("matmul", "float32", kernel=matmul, param=("transpose_a=false", "transpose_b=false")))


def loses_an_update(out, call):
    out[0, 0] += call == 1
    return out


@pytest.mark.parametrize(
    ("dtype", "spoil", "kind"),
    [
        ("float32", loses_an_update, "accuracy"),
        ("float32", lambda out, call: out * np.float32(1 + 1e-4 * (call == 1)), "accuracy"),
        ("float32", lambda out, call: out[call == 1 :], "nondeterminism"),
        ("int32", loses_an_update, "nondeterminism"),
    ],
)
def test_an_answer_that_is_wrong_only_the_second_time_fails(dtype, spoil, kind):
    assert kind in {finding.kind for finding in faults(run("scatter_add", dtype, kernel=with_atomics(spoil)))}


def test_an_elementwise_op_has_no_order_to_vary():
    calls = itertools.count()

    def exp(x):
        right = np.exp(x.astype(np.float64)).astype(x.dtype)
        return np.nextafter(right, np.inf) if next(calls) == 1 else right

    assert "nondeterminism" in {finding.kind for finding in faults(run("exp", "float32", kernel=exp, quick=True))}
