"""`topk(sorted=False)` may answer in any order, but not with other values."""

import pytest
import torch
from torch_comparisons import faults, normal, statuses

import conformance


def unsorted(x, dim):
    return x.topk(5, dim, sorted=False)


def ascending(x, dim):
    return [each.flip(dim) for each in x.topk(5, dim)]


def router(topk, x):
    weights, chosen = topk(x.softmax(-1), -1)
    return x.sum(-1), weights / weights.sum(-1, keepdim=True), chosen.reshape(-1)


def experts(topk, x):
    weights, chosen = topk(x, -1)
    result = torch.zeros(len(x))
    for expert in range(0, x.shape[1], 3):
        rows, slots = torch.where(chosen == expert)
        result = result.index_add(0, rows, weights[rows, slots] * expert)
    return result


USES = {
    "both results": lambda topk, x: tuple(topk(x, -1)),
    "values alone": lambda topk, x: topk(x, 0)[0],
    "picked rows": lambda topk, x: x[topk(x[:, 0], 0)[1]],
    "two of them": lambda topk, x: (topk(x, 1)[0], topk(x.sin(), 1)[0]),
    "router": router,
    "experts": experts,
}


def compare(use, topk, dtype=torch.float32, **options):
    args = normal((12, 16), dtype=dtype)
    return conformance.compare(lambda x: use(topk, x), lambda x: use(unsorted, x), args, **options)


@pytest.mark.parametrize("name", USES)
def test_any_order_passes_and_other_values_fail(name):
    for topk in (unsorted, ascending):
        results = compare(USES[name], topk, vary=())
        assert set(statuses(results).values()) == {"pass"}, faults(results)

    def without_the_largest(x, dim):
        return [each.narrow(dim, 1, 5) for each in x.topk(6, dim)]

    assert "fail" in statuses(compare(USES[name], without_the_largest, vary=(), check="forward")).values()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_on_harder_inputs(dtype):
    results = compare(router, unsorted, dtype)
    assert set(statuses(results).values()) == {"pass"}, faults(results)


def test_values_must_stay_with_their_indices():
    def mismatched(x, dim):
        return ascending(x, dim)[0], x.topk(5, dim)[1]

    assert statuses(compare(USES["both results"], mismatched, vary=()))["0"] == "fail"


def test_a_sorted_topk_still_has_one_order():
    results = conformance.compare(lambda x: ascending(x, 1)[0], lambda x: x.topk(5)[0], normal((4, 8)), vary=())
    assert statuses(results)[""] == "fail"
