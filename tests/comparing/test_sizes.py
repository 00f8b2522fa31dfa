"""Other sizes than the example's: which are tried, what stays valid in them, and how a failure is told."""

from itertools import pairwise

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch.nn import functional
from torch_comparisons import faults, normal

import conformance
from conformance.comparing.edges import find_edge


def floats(*shapes):
    stream = np.random.default_rng(0)
    return tuple(stream.standard_normal(shape, dtype=np.float32) for shape in shapes)


def row_sums(x):
    return x.sum(-1)


def whole_blocks_only(x):
    return x[:, : max(x.shape[1] // 32, 1) * 32].sum(-1)


def seen_by(reference, args, **options):
    """The arguments of each call that a sound kernel gets."""
    calls = []
    conformance.assert_matches(lambda *given: calls.append(given) or reference(*given), reference, args, **options)
    return calls


@pytest.mark.parametrize("library", [np.asarray, torch.as_tensor, jnp.asarray], ids=["numpy", "torch", "jax"])
def test_a_dropped_partial_block_fails_with_its_edge(library):
    args = tuple(map(library, floats((4, 128))))
    assert not faults(conformance.compare(whole_blocks_only, row_sums, args, check="forward", shapes=False))
    (found,) = faults(conformance.compare(whole_blocks_only, row_sums, args, check="forward"))
    assert "it fails when x.shape[1] is over 32 and no multiple of it" in found.message
    assert "shapes=False" in found.message
    assert found.array.shapes == [[2, 33]]


@pytest.mark.parametrize("isolate", [False, True])
def test_the_pasted_test_and_the_saved_inputs_fail_too(isolate, tmp_path):
    args = normal((4, 128), requires_grad=False)
    (found,) = faults(conformance.compare(whole_blocks_only, row_sums, args, out=tmp_path, isolate=isolate))
    names = {"torch": torch, "conformance": conformance, "kernel": whole_blocks_only, "reference": row_sums}
    exec(found.test, names)
    with pytest.raises(AssertionError, match=r"the example \(shape \[2, 33\]"):
        names["test_row_sums"]()
    (saved,) = (tmp_path / "inputs").iterdir()
    assert faults(conformance.compare(whole_blocks_only, row_sums, args, replay=saved))[0].array.shapes == [[2, 33]]


@pytest.mark.parametrize(
    ("fails", "smallest", "words"),
    [
        (lambda n: n > 256, 257, "over 256"),
        (lambda n: n < 16, 1, "under 16"),
        (lambda n: n == 1, 1, "1"),
        (lambda n: n % 2, 1, "odd"),
        (lambda n: n % 16, 1, "no multiple of 16"),
        (lambda n: n > 64 and n % 8, 65, "over 64 and no multiple of 8"),
        (lambda n: n != 128, 1, "not 128"),
        (lambda n: n in (127, 1), 1, "one of 1, 127, and passes with"),
    ],
)
def test_the_edge_is_found(fails, smallest, words):
    known = {n: bool(fails(n)) for n in (1, 127, 353)}
    found = find_edge(128, known, lambda n: bool(fails(n)))
    assert found[0] == smallest
    assert found[1] == words or (words.startswith("one of") and found[1].startswith(words))


WRONG = {
    "a batch of two": (lambda x: np.broadcast_to(2 * x[:1], x.shape).copy(), (1, 6, 8)),
    "one row": (lambda x: 2 * x if len(x) > 1 else x + 0, (8, 16)),
    "several blocks": (lambda x: np.where(np.arange(x.shape[1]) < 1024, 2 * x, 0), (4, 128)),
    "rows past 16 bits": (lambda x: 2 * x[np.arange(len(x)).astype(np.uint16)], (8, 16)),
    "an exact multiple": (lambda x: 2 * x if x.shape[1] % 64 else x + 0, (4, 100)),
    "multiples of 32 taken, and blocks of 128": (
        lambda x: (2 * x.reshape(len(x), -1, 32)).reshape(x.shape) * (x.shape[1] % 128 == 0 or x.shape[1] < 200),
        (3, 256),
    ),
    "only multiples of 16 taken": (
        lambda x: (2 * x.reshape(len(x), -1, 16)).reshape(x.shape) * (x.shape[1] > 32),
        (3, 64),
    ),
}


@pytest.mark.parametrize(("kernel", "shape"), WRONG.values(), ids=WRONG)
def test_a_fault_at_another_size_is_found(kernel, shape, monkeypatch):
    monkeypatch.setattr("conformance.comparing.sizes._MOST_SECONDS", 60)  # whatever else the machine does
    assert not faults(conformance.compare(kernel, lambda x: 2 * x, floats(shape), shapes=False))
    assert faults(conformance.compare(kernel, lambda x: 2 * x, floats(shape)))


def test_a_pass_lists_what_it_tried_and_what_the_kernel_refused():
    def kernel(x):
        assert x.shape[1] % 16 == 0
        return row_sums(x)

    (result,) = conformance.compare(kernel, row_sums, floats((4, 64)))
    assert result.status == "pass"
    assert any(each.startswith("x.shape[1] = 32, 48, 96, 128") for each in result.compared.tried)
    assert result.compared.refused == ["x.shape[1] = 1, 2, 25, 56, 60, 62, 63, 65"]


def test_a_module_keeps_its_parameters_sizes_also_where_the_batch_has_that_length():
    layer = torch.nn.Linear(8, 3).requires_grad_(False)
    shapes = {tuple(x.shape) for (x,) in seen_by(layer, normal((8, 8), requires_grad=False))}
    assert {width for _, width in shapes} == {8}
    assert {1, 7, 9} < {rows for rows, _ in shapes}


def test_nothing_broadcasts_anew():
    weight = np.linspace(1, 2, 12, dtype=np.float32)
    assert {x.shape[1] for (x,) in seen_by(lambda x: x * weight, floats((5, 12)))} == {12}
    calls = seen_by(lambda x, state: x + state[:, None], floats((1, 5, 1, 4), (1, 1, 4)))
    assert {(x.shape[0], x.shape[2]) for x, _ in calls} == {(1, 1), (2, 1), (1, 2)}
    assert all((x.shape[0], x.shape[2]) == state.shape[:2] for x, state in calls)


def test_a_size_that_a_padding_fixes_stays():
    def reference(x, taps):
        return functional.conv1d(x, taps, padding=1)

    assert {taps.shape[2] for _, taps in seen_by(reference, normal((2, 4, 9), (5, 4, 3), requires_grad=False))} == {3}


def test_sizes_in_a_ratio_change_together():
    def reference(x, scales):
        return (x.reshape(len(x), -1, 16) * scales.reshape(len(x), x.shape[1] // 16, 1)).reshape(x.shape)

    assert {16, 48, 80} < {x.shape[1] for x, _ in seen_by(reference, floats((3, 64), (3, 4)))}


def test_an_integer_that_is_a_size_follows_it_and_one_that_is_not_does_no_harm():
    conformance.assert_matches(lambda x, n: x.sum(-1) / np.float32(n), lambda x, n: x.mean(-1), (*floats((3, 40)), 40))

    def blocked(x, block):
        return row_sums(x) * (block & (block - 1) == 0)

    conformance.assert_matches(blocked, lambda x, block: row_sums(x), (*floats((3, 32)), 32))
    found = conformance.compare(lambda x, n: x[: n // 2 * 2].sum(0), lambda x, n: x[:n].sum(0), (*floats((32, 3)), 32))
    assert "odd" in faults(found)[0].message


def test_indices_offsets_and_masks_stay_valid():
    def reference(table, slots, offsets, mask):
        rows = np.zeros_like(table)
        rows[slots] = table * mask
        return np.stack([rows[a:b].sum(0) for a, b in pairwise(offsets)])

    mask = np.random.default_rng(0).random((24, 10)) < 0.4
    mask[:, -1] = True
    args = (*floats((24, 10)), np.random.default_rng(0).permutation(24), np.array([0, 8, 16, 24]), mask)
    calls = seen_by(reference, args)
    assert len({len(table) for table, *_ in calls}) > 3
    for table, slots, offsets, mask in calls:
        assert sorted(slots) == list(range(len(table)))
        assert offsets[0] == 0 and offsets[-1] == len(table) and (np.diff(offsets) > 0).all()
        assert mask.any(-1).all()


def test_a_domain_is_kept_at_other_sizes():
    keys = functional.normalize(*normal((6, 16), requires_grad=False), dim=-1)
    conformance.assert_matches(lambda k: k + 0, lambda k: functional.normalize(k, dim=-1), (keys,))


def assumptions(results):
    assert not faults(results)
    return {each.assumption for result in results for each in result.findings}


def test_equal_sizes_are_an_assumption():
    found = conformance.compare(lambda x: x.sum(1) / np.float32(len(x)), lambda x: x.mean(1), floats((8, 8)))
    assert "x.shape[0] equals x.shape[1]" in assumptions(found)


def test_a_pattern_that_resizing_breaks_is_an_assumption():
    (half,) = normal((5, 4), requires_grad=False)
    args = (*normal((5, 8)), torch.cat([half, half], -1))
    found = conformance.compare(
        lambda x, t: x * t[:, : (t.shape[1] + 1) // 2].repeat(1, 2)[:, : t.shape[1]], lambda x, t: x * t, args
    )
    assert "the arrays keep their pattern along x.shape[1]" in assumptions(found)


def test_a_constant_size_is_an_assumption_only_in_a_lambda_that_passes_it_on():
    def mean(x, count):
        return x.sum(1) / np.float32(count)

    args = floats((3, 20))
    assert "x.shape[1] is the constant 20 that its lambda passes on" in assumptions(
        conformance.compare(lambda x: mean(x, 20), lambda x: x.mean(1), args)
    )
    assert "is not 20" in faults(conformance.compare(lambda x: x.sum(1) / 20, lambda x: x.mean(1), args))[0].message


def test_a_function_of_named_sizes_stands_for_the_example():
    def example(rows=4, pairs=32):
        return torch.randn(rows, 2 * pairs), pairs

    state = torch.manual_seed(0).get_state()
    example()
    after_one = torch.get_rng_state()
    torch.set_rng_state(state)
    (found,) = faults(conformance.compare(lambda x, n: whole_blocks_only(x), lambda x, n: x.sum(-1), example))
    assert "it fails when pairs is over 16 and no multiple of it" in found.message
    assert torch.equal(torch.get_rng_state(), after_one)
    with pytest.raises(conformance.UsageError, match="needs a default for rows"):
        conformance.compare(row_sums, row_sums, lambda rows: floats((rows, 3)))


def test_the_example_alone_is_judged_without_vary():
    assert {x.shape for (x,) in seen_by(row_sums, floats((4, 8)), vary=())} == {(4, 8)}


def test_a_size_that_leaves_only_ignored_labels_is_not_judged():
    def kernel(x, labels):
        is_kept = labels != -100
        picked = x.log_softmax(-1).gather(1, labels.clamp(min=0)[:, None])[:, 0]
        return -(picked * is_kept).sum() / is_kept.sum()

    args = (*normal((6, 9)), torch.tensor([-100, 1, 2, 8, 4, 5]))
    assert not faults(conformance.compare(kernel, torch.nn.functional.cross_entropy, args, ranges={0: (-9, 9)}))
