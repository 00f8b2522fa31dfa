"""A kernel may rely on what its example plainly shows, and on nothing else."""

import numpy as np
import pytest

import conformance
from conformance.formats import FORMATS
from conformance.inputs.domains import domains_of

X = np.random.default_rng(0).standard_normal((12, 12), dtype=np.float32)
SHARES = np.exp(X) / np.exp(X).sum(-1, keepdims=True)


def norms(x):
    return np.sqrt((x * x).sum(-1, keepdims=True))


# An example, a reference, and a kernel that is right only for such examples.
RELIANT = {
    "is negative": (-np.abs(X), lambda x: np.tanh(x), lambda x: np.tanh(np.minimum(x, 0))),
    "has rows of unit norm": (X / norms(X), lambda x: x / np.maximum(norms(x), np.float32(1e-3)), lambda x: x + 0),
    "has rows that add up to 1": (SHARES, lambda x: x * x.sum(-1, keepdims=True), lambda x: x + 0),
    "is sorted": (np.sort(X), lambda x: x.max(-1), lambda x: x[:, -1] + 0),
    "is symmetric": (X + X.T, lambda x: 2 * x.T, lambda x: 2 * x),
    "is lower triangular": (np.tril(X), lambda x: 2 * x, lambda x: 2 * np.tril(x)),
    "has whole numbers": (np.rint(9 * X), lambda x: 2 * x, lambda x: 2 * np.rint(x)),
}


@pytest.mark.parametrize("words", RELIANT)
def test_a_fault_outside_the_examples_domain_is_an_assumption(words):
    example, reference, kernel = RELIANT[words]
    (result,) = conformance.compare(kernel, reference, (example,))
    assert result.status != "fail"
    assert f"x {words}" in {each.assumption for each in result.findings}
    with pytest.raises(AssertionError, match=f"the kernel assumes that x {words}"):
        conformance.assert_matches(kernel, reference, (example,), strict=True)


@pytest.mark.parametrize("words", ["is negative", "is sorted", "is symmetric", "is lower triangular"])
def test_harder_inputs_inside_the_domain_still_fail(words):
    example, reference, kernel = RELIANT[words]
    is_small = lambda x: np.abs(x).max() < 0.1  # noqa: E731
    (result,) = conformance.compare(lambda x: kernel(x) * np.float32(1.1 if is_small(x) else 1), reference, (example,))
    assert result.status == "fail"


def test_a_kernel_that_relies_on_rand_being_positive_fails():
    example = np.random.default_rng(0).random((12, 12), dtype=np.float32)
    assert conformance.compare(lambda x: x + 0, lambda x: np.maximum(x, 0), (example,))[0].status == "fail"


def test_a_layout_is_no_assumption():
    def kernel(x):
        return 2 * x.ravel("K").reshape(x.shape)

    with pytest.raises(AssertionError, match=r"with layouts=False \(--no-layouts\)"):
        conformance.assert_matches(kernel, lambda x: 2 * x, (-np.abs(X),))


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("shape", [(), (1,), (3,), (2, 2), (4, 1), (16,), (3, 3), (40, 40)])
def test_random_values_show_no_domain(shape, dtype):
    fmt, stream = FORMATS[dtype], np.random.default_rng(1)
    assert not any(domains_of(fmt.widen(fmt.array(stream.standard_normal(shape))), fmt) for _ in range(20))
