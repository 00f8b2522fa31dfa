"""Faults that need a certain shape, axis or order in memory are found, and can be seen again."""

import numpy as np
import pytest
from array_runs import assert_caught, assert_pass, faults, needs, rerun, run
from backend_calls import reproduced, same_number
from shell import conformance, saved

from conformance.formats import FORMATS
from conformance.results import read_run

MISPLACING = """
import numpy as np

def negative(x):  # forgets the tail, unless there is nothing else
    y = np.array(-x)
    if x.size > 8:
        y.reshape(-1)[x.size // 8 * 8 :] = 0
    return y

def abs(x):  # the tail's loop starts at the first element
    flat = np.abs(x).ravel()
    flat[x.size // 4 * 4 :] = flat[: x.size % 4]
    return flat.reshape(x.shape)

def floor(x):  # takes memory to be in C order
    return np.floor(x).ravel("K").reshape(x.shape)

def ceil(x):  # one large element sends its whole register down a faulty path
    if x.size % 8:
        return np.ceil(x)
    lanes = x.reshape(-1, 8)
    return np.where((lanes > 1e9).any(axis=1, keepdims=True), np.floor(lanes), np.ceil(lanes)).reshape(x.shape)

def add(x, y):  # repeats a row's elements where it should repeat the row
    return x + (np.repeat(y, len(x)).reshape(x.shape) if (x.ndim, y.ndim) == (2, 1) else y)
"""


@pytest.fixture(scope="module")
def misplacing(tmp_path_factory):
    folder = tmp_path_factory.mktemp("misplacing")
    (folder / "kernels.py").write_text(MISPLACING)
    conformance(folder, "run --impl kernels.py --dtype float32 --check forward --jobs 1", 1)
    return folder, {result.op: result for result in read_run(folder / "reports/latest/results.json").results}


@pytest.mark.parametrize(
    ("op", "layout", "command"),
    [
        ("negative", "odd", "eval"),
        ("abs", "odd", "run"),
        ("floor", "transposed", "run"),
        ("add", "broadcast-row", "run"),
        ("ceil", "vector", "run"),
    ],
)
@pytest.mark.slow
def test_a_misplaced_value_is_found_and_shows_again(misplacing, op, layout, command):
    folder, results = misplacing
    finding = next(f for f in faults([results[op]]) if f.layout == layout)
    (got,) = reproduced([finding.reproducer], folder)
    assert same_number(got, FORMATS["float32"].decode(finding.got))
    assert finding.rerun.split()[1] == command
    printed, again = rerun(finding, folder)
    assert finding.got in [f["got"] for f in again] if command == "run" else "FAIL" in printed
    assert len(saved(folder)["results"]) == len(results)


def test_a_cast_that_forgets_its_tail_is_found():
    def astype(x, dtype):
        y = x.astype(dtype)
        if x.size > 8:
            y.reshape(-1)[x.size // 8 * 8 :] = 0
        return y

    assert_caught(run("astype", "float32", kernel=astype, param="dtype=float16"))


def with_backward(forward, backward):
    """A kernel for PyTorch whose gradient is `backward(cotangent, *arguments, **parameters)`."""

    def kernel(*args, **params):
        import torch

        class Function(torch.autograd.Function):
            @staticmethod
            def forward(_, *args):
                return forward(*args, **params)

            @staticmethod
            def backward(_, cotangent):
                return backward(cotangent, *args, **params)

        return Function.apply(*args)

    return kernel


def gradient_of_add(shrink):
    kernel = with_backward(lambda x, y: x + y, lambda g, x, y: (shrink(g, x.shape), shrink(g, y.shape)))
    return run("add", "float32", backend="torch", check="grad", kernel=kernel, quick=True)


@needs("torch")
def test_gradients_are_summed_over_every_kind_of_broadcast():
    assert_pass(gradient_of_add(lambda g, shape: g.sum_to_size(shape)))

    def shrink(g, shape):
        return g.mean() if not shape else g[0] if g.ndim > len(shape) else g.sum_to_size(shape)

    layouts = {finding.layout for finding in faults(gradient_of_add(shrink))}
    assert layouts == {"broadcast-row", "broadcast-0-d", "broadcast-0-d-first"}


@needs("torch")
@pytest.mark.parametrize(
    ("op", "kernel", "kind"),
    [
        ("negative", with_backward(lambda x: -x, lambda g, x: g.neg_()), "mutation"),
        ("add", lambda x, y: x + y.detach(), "no_gradient"),
    ],
)
def test_a_backward_pass_may_not_change_its_cotangent_or_leave_an_argument_out(op, kernel, kind):
    assert {f.kind for f in faults(run(op, "float32", backend="torch", check="grad", kernel=kernel, quick=True))} == {
        kind
    }


@needs("torch")
def test_a_gradient_spread_along_the_wrong_axis_is_found():
    def backward(g, x, axis, keepdims):
        if axis is not None and not keepdims:
            for at in sorted(np.atleast_1d(axis) % x.ndim):
                g = g.unsqueeze(-1 if x.ndim == 2 else int(at))
        return g.expand(x.shape)

    kernel = with_backward(lambda x, axis, keepdims: x.sum(axis, keepdim=keepdims), backward)
    assert_caught(run("sum", "float32", backend="torch", check="grad", kernel=kernel), "axes")


def widened(function):
    return lambda *args, **params: np.asarray(function(*(a.astype("f8") for a in args), **params), args[0].dtype)


def var_without_correction(where):
    return lambda x, axis, keepdims, correction: x.var(axis, ddof=correction * (axis != where), keepdims=keepdims)


def online_softmax(x, axis):
    """NaN once a whole block is masked before any element counts."""
    x, top, total = np.moveaxis(x, axis, -1), -np.inf, 0
    for block in np.split(x, range(64, x.shape[-1], 64), -1):
        before, top = top, np.maximum(top, block.max(-1, keepdims=True, initial=-np.inf))
        total = total * np.exp(before - top) + np.exp(block - top).sum(-1, keepdims=True)
    return np.moveaxis(np.exp(x - top) / total, -1, axis)


def blocked_matmul(a, b):
    whole = a.shape[1] // 8 * 8 if min(*a.shape, *b.shape) >= 16 else None
    return a[:, :whole] @ b[:whole]


@pytest.mark.parametrize(
    ("op", "kernel", "region"),
    [
        ("var", var_without_correction(None), "axes"),
        ("var", var_without_correction(-1), "axes"),
        ("sum", lambda x, **over: np.where(np.isinf(x), 0, x).sum(**over), "non-finite"),
        ("prod", lambda x, **over: np.where((x == 0).any(**over), 0, x.prod(**over)), "non-finite"),
        ("softmax", online_softmax, "non-finite, rows"),
        ("matmul", blocked_matmul, "odd"),
        ("matmul", lambda a, b: a @ np.nan_to_num(b), "non-finite"),
    ],
)
def test_a_fault_in_one_corner_of_a_whole_array_op_is_found(op, kernel, region):
    assert_caught(run(op, "float32", kernel=widened(kernel)), region)


def test_keepdims_is_tried_with_several_axes():
    def mean(x, axis, keepdims):
        return x.mean(axis, keepdims=keepdims and not isinstance(axis, tuple))

    assert [finding.kind for finding in faults(run("mean", "float32", kernel=widened(mean)))] == ["shape"]
