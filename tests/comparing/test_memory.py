"""What a kernel may do to the memory of its arguments, and beside it."""

import ctypes

import numpy as np
import pytest
import torch
from torch_comparisons import faults, normal, tolerated

import conformance

LIBRARIES = pytest.mark.parametrize("library", [np.asarray, torch.as_tensor], ids=["numpy", "torch"])
X = np.random.default_rng(0).standard_normal((6, 10), dtype=np.float32)


def doubled(x):
    return 2 * x


def poke(array, offset):
    """Writes a zero so many elements from the array's first."""
    address = array.data_ptr() if isinstance(array, torch.Tensor) else array.ctypes.data
    ctypes.memset(address + 4 * offset, 0, 4)


def step(x):
    return x.stride(0) if isinstance(x, torch.Tensor) else x.strides[0] // 4


def found_in(kernel, args, reference=doubled, **options):
    return [(each.kind, each.message) for each in faults(conformance.compare(kernel, reference, args, **options))]


@LIBRARIES
@pytest.mark.parametrize(
    "offset",
    [
        lambda x: 60 if step(x) == 10 else None,
        lambda x: 10 if step(x) > 10 else None,
        lambda x: -1 if step(x) > 10 else None,
    ],
    ids=["after", "between rows", "before"],
)
def test_a_store_beside_an_argument_fails(library, offset):
    def kernel(x):
        if (place := offset(x)) is not None:
            poke(x, place)
        return 2 * x

    ((kind, message),) = found_in(kernel, (library(X),), shapes=False)
    assert kind == "memory" and "the call wrote into memory beside x" in message


def test_a_store_past_a_new_tensor_fails():
    def kernel(x):
        out = torch.empty(x.shape)
        if out.untyped_storage().nbytes() > out.nbytes and x.shape[1] % 2:  # never into the heap
            poke(out, out.numel())
        return out.copy_(2 * x)

    ((kind, message),) = found_in(kernel, (torch.as_tensor(X),))
    assert kind == "memory" and "beside a new tensor" in message and "x.shape[1] is odd" in message


def test_a_tensor_that_is_resized_takes_its_guards_place():
    assert not found_in(lambda x: torch.empty(1).resize_(x.shape).copy_(2 * x), (torch.as_tensor(X),))


@LIBRARIES
def test_an_overwritten_argument_fails_unless_it_is_returned_or_named(library):
    def destroying(x):
        y, x[...] = 2 * x, 0
        return y

    def in_place(x):
        x *= 2
        return x

    ((kind, message),) = found_in(destroying, args := (library(X),))
    assert kind == "mutation" and "may_write=('x',)" in message
    assert not found_in(destroying, args, may_write="x")
    assert not found_in(in_place, args)
    with pytest.raises(conformance.UsageError, match="may_write"):
        found_in(destroying, args, may_write="y")


def test_a_workspace_and_a_write_in_the_backward_pass_are_only_reported():
    class Reusing(torch.autograd.Function):
        @staticmethod
        def forward(context, x, workspace):
            context.x = x.detach()
            return workspace.copy_(2 * x).clone()

        @staticmethod
        def backward(context, cotangent):
            return context.x.copy_(2 * cotangent).clone(), None

    results = conformance.compare(Reusing.apply, lambda x, workspace: 2 * x, (*normal((6, 10)), torch.zeros(6, 10)))
    assert not faults(results) and "mutation" in tolerated(results)


@LIBRARIES
def test_an_output_may_share_memory_only_as_the_references_does(library):
    ((kind, message),) = found_in(lambda x: x[1:], (library(X),), lambda x: x[1:] + 0)
    assert kind == "mutation" and "shares the memory of x" in message
    assert not found_in(lambda x: x[1:], (library(X),), lambda x: x[1 : len(x)])


@LIBRARIES
def test_one_buffer_for_every_calls_output_fails(library):
    buffer = library(np.empty_like(X))

    def kernel(x):
        buffer[...] = 2 * x
        return buffer

    (found,) = faults(conformance.compare(kernel, doubled, (library(X),), shapes=False))
    assert found.region == "the example, with another call before its results are used"


@LIBRARIES
@pytest.mark.parametrize(
    ("x", "holds"),
    [
        (np.sort(X), lambda x: (np.diff(x) >= 0).all()),
        (np.float32([-np.inf, *np.sort(X[0]), np.inf]), lambda x: (x[1:] >= x[:-1]).all()),
        (np.tril(X[:, :6]), lambda x: not np.triu(x, 1).any()),
        (X + np.flip(X), lambda x: True),
        (np.ones_like(X), lambda x: True),
        (np.zeros_like(X), lambda x: True),
        (np.array(X[0, 0]), lambda x: True),
    ],
    ids=["sorted", "edges of bins", "triangular", "its own mirror image", "ones", "zeros", "0-d"],
)
@pytest.mark.filterwarnings("ignore:.*so weak")
def test_the_call_in_between_keeps_what_the_example_shows(library, x, holds):
    buffer = library(np.empty_like(x))

    def checks(x):
        assert holds(np.asarray(x))
        return 2 * x

    def reuses(x):
        buffer[...] = checks(x)
        return buffer

    label = "the example, with another call before its results are used"
    (result,) = conformance.compare(checks, doubled, (library(x),), shapes=False)
    assert result.status == "pass" and label not in result.compared.refused
    (found,) = faults(conformance.compare(reuses, doubled, (library(x),), shapes=False))
    assert found.region == label


@LIBRARIES
@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_a_shared_buffer_shows_in_a_result_that_no_order_changes(library, reduce):
    buffer = library(np.zeros((), np.float32))

    def reference(x):
        return getattr(x * x, reduce)()

    def kernel(x):
        buffer[...] = reference(x)
        return buffer

    (found,) = faults(conformance.compare(kernel, reference, (library(X[:2, :4].copy()),), shapes=False))
    assert found.region == "the example, with another call before its results are used"


@pytest.mark.parametrize(("value", "ends"), [(1, (1, 2)), (1, (0, 1)), (0, (-1, 0)), (0, (0, 1e-3)), (-3, (-4, 4))])
@pytest.mark.filterwarnings("ignore:.*so weak")
def test_the_call_in_between_stays_in_the_range_of_a_constant_example(value, ends):
    x = np.full((3, 4), value, np.float32)
    buffer, seen = np.empty_like(x), []

    def kernel(x):
        seen.append(x.copy())
        buffer[...] = 2 * x
        return buffer

    (found,) = faults(conformance.compare(kernel, doubled, (x,), shapes=False, ranges={"x": ends}))
    assert found.region == "the example, with another call before its results are used"
    assert ends[0] <= np.min(seen) and np.max(seen) <= ends[1]


def test_the_call_in_between_keeps_a_matrix_positive_definite():
    buffer = np.empty((6, 6), np.float32)

    def kernel(x):
        buffer[...] = np.linalg.cholesky(x)
        return buffer

    found = faults(conformance.compare(kernel, lambda x: np.linalg.cholesky(x), (X @ X.T,), shapes=False))
    assert [each.region for each in found] == ["the example, with another call before its results are used"]
