"""What `compare` does with a kernel: its options, its calls, and the faults that are not numerical."""

import copy
from functools import partial

import pytest
import torch
from torch_comparisons import faults, normal, statuses, tolerated

import conformance


def product(x, y):
    return x * y


def kinds(kernel, reference=product, args=None, **options):
    return {each.kind for each in faults(conformance.compare(kernel, reference, args or normal(40, 40), **options))}


def test_gradients_are_checked_where_they_are_required():
    x, y = normal(40, 40)
    assert list(statuses(conformance.compare(product, product, (x, y.detach())))) == ["", "grad x"]
    assert list(statuses(conformance.compare(product, product, (x, y), check="forward"))) == [""]
    detached = (x.detach(), y.detach())
    assert list(statuses(conformance.compare(product, product, detached, check="grad"))) == ["grad x", "grad y"]


def test_a_missing_gradient_fails():
    results = conformance.compare(lambda x, y: x * y.detach(), product, normal(40, 40))
    assert statuses(results) == {"": "pass", "grad x": "pass", "grad y": "fail"}
    assert [each.kind for each in faults(results)] == ["no_gradient"]


@pytest.mark.parametrize(
    ("kernel", "kind"),
    [
        (lambda x, y: (x * y)[None], "shape"),
        (lambda x, y: (x * y, x), "shape"),
        (lambda x, y: None, "shape"),
        (lambda x, y: (x * y).double(), "dtype"),
        (lambda x, y: x @ y @ x, "exception"),
    ],
)
def test_a_call_that_goes_wrong(kernel, kind):
    assert kinds(kernel) == {kind}


def test_writing_into_an_argument_is_tolerated_and_harms_no_example():
    args = normal(40, 40, requires_grad=False)
    before = copy.deepcopy(args)
    results = conformance.compare(torch.Tensor.mul_, product, args)
    assert (statuses(results), tolerated(results)) == ({"": "pass"}, {"mutation"})
    assert all(map(torch.equal, args, before))


def test_a_reference_that_returns_nothing_is_judged_by_what_it_writes():
    def reference(x, out):
        out.copy_(x.exp())

    def forgets_the_last(x, out):
        out[:-1] = x[:-1].exp()

    args = (*normal(40, requires_grad=False), torch.zeros(40))
    assert statuses(conformance.compare(reference, reference, args)) == {"out": "pass"}
    assert statuses(conformance.compare(forgets_the_last, reference, args)) == {"out": "fail"}


def test_a_write_beside_the_returned_value_is_judged():
    def cached(x, cache, slot=1):
        cache[slot] = x
        return x * 2

    args = normal(9, (3, 9), requires_grad=False)
    assert statuses(conformance.compare(cached, cached, args)) == {"": "pass", "cache": "pass"}
    assert statuses(conformance.compare(partial(cached, slot=2), cached, args)) == {"": "pass", "cache": "fail"}


class IgnoresItsWeight(torch.nn.LayerNorm):
    def forward(self, x):
        return torch.nn.functional.layer_norm(x, self.normalized_shape, None, self.bias)


def test_parameters_that_begin_as_ones_are_made_uneven_and_put_back():
    kernel, reference = IgnoresItsWeight(8), torch.nn.LayerNorm(8)
    (finding,) = faults(conformance.compare(kernel, reference, normal((4, 8)), check="forward"))
    assert finding.array.generator == "constant parameters made uneven"
    assert "the example itself passes" in finding.message
    assert torch.equal(kernel.weight, torch.ones(8))
    assert torch.equal(reference.weight, torch.ones(8))


def test_a_float_mask_is_not_varied_by_default():
    args = (*normal(40, requires_grad=False), (torch.arange(40) % 2).float())
    conformance.assert_matches(lambda x, y: torch.where(y != 0, x, 0), product, args)


def test_a_reference_may_take_gradients_itself():
    def backward(x, cotangent):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(x.sin(), x, cotangent)[0]

    args = normal(40, 40, requires_grad=False)
    conformance.assert_matches(lambda x, cotangent: x.cos() * cotangent, backward, args)
    assert "accuracy" in kinds(lambda x, cotangent: x.sin() * cotangent, backward, args)


@pytest.mark.filterwarnings("ignore:.*zeros would pass")
def test_one_output_that_is_judged_nowhere_is_no_pass():
    def with_noise(x):
        return x * 2, (x + 1e9) - 1e9

    with pytest.raises(AssertionError, match="output 1 is judged nowhere"):
        conformance.assert_matches(with_noise, with_noise, normal(40, requires_grad=False), vary=())


def test_memory_that_is_never_written_fails_although_it_happens_to_hold_zeros():
    def leaves_negatives_unwritten(x):
        result = torch.empty_like(x)
        if not result.isnan().all():  # as fresh pages are
            result.zero_()
        return torch.where(x > 0, x, result)

    args = normal(40, requires_grad=False)
    assert "nondeterminism" in kinds(leaves_negatives_unwritten, torch.relu, args)
    assert not torch.are_deterministic_algorithms_enabled()


def ignores_strides(x):
    return x.as_strided(x.shape, (x.shape[1], 1)) * 2


def test_other_layouts_are_tried_unless_the_kernel_refuses_them():
    def refuses(x):
        assert x.is_contiguous()
        return ignores_strides(x)

    args = normal((6, 8), requires_grad=False)
    assert "transposed in memory" in faults(conformance.compare(ignores_strides, lambda x: x * 2, args))[0].region
    assert not kinds(ignores_strides, lambda x: x * 2, args, layouts=False)
    (result,) = conformance.compare(refuses, lambda x: x * 2, args)
    assert (result.status, len(result.refused)) == ("pass", 2)


def clamps_y(x, y):
    return x * y.clamp(-20, 20)


@pytest.mark.parametrize(
    ("options", "fails"),
    [
        ({}, True),
        ({"vary": ()}, False),
        ({"vary": "x"}, False),
        ({"vary": [1]}, True),
        ({"ranges": {"y": (-20, 20)}}, False),
        ({"vary": (), "examples": [(torch.ones(3), torch.tensor([1.0, 2.0, 30.0]))]}, True),
    ],
)
def test_which_inputs_are_tried(options, fails):
    assert bool(kinds(clamps_y, **options)) == fails


def test_a_failure_saves_its_inputs_and_its_line_replays_them(tmp_path):
    args = normal(40, 40)
    first = faults(conformance.compare(clamps_y, product, args, out=tmp_path))[0]
    with pytest.raises(AssertionError, match=first.region.partition(" or ")[0]) as failure:
        eval(first.rerun, {"conformance": conformance, "kernel": clamps_y, "reference": product, "args": args})
    assert first.got in str(failure.value)
    eval(first.rerun, {"conformance": conformance, "kernel": product, "reference": product, "args": args})


def test_the_same_seed_gives_the_same_results_and_the_callers_generator_is_left_alone():
    args = normal(40, 40)
    state = torch.get_rng_state()
    assert conformance.compare(clamps_y, product, args) == conformance.compare(clamps_y, product, args)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_gradients_are_checked_in_any_grad_mode(mode):
    args = normal(40, 40)
    with mode():
        assert kinds(lambda x, y: x * y.detach(), args=args) == {"no_gradient"}


def test_an_example_that_zeros_would_pass_gives_a_warning():
    with pytest.warns(UserWarning, match="zeros would pass"):
        results = conformance.compare(product, product, (torch.zeros(40), torch.ones(40)))
    assert results[0].status == "pass"


@pytest.mark.filterwarnings("ignore:.*zeros would pass")
def test_a_comparison_that_could_not_have_failed_is_no_pass():
    with pytest.raises(AssertionError, match="nothing was compared"):
        conformance.assert_matches(product, product, (torch.zeros(40), torch.ones(40)), vary=())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"args": torch.ones(3)}, "must be a tuple"),
        ({"args": (1.0, 2.0)}, "no array"),
        ({"args": (torch.ones(3),)}, "the reference raised"),
        ({"kernel": "product"}, "must be a function"),
        ({"check": "jvp"}, "unknown check"),
        ({"vary": "z"}, "unknown argument"),
        ({"vary": [2]}, "no argument at position 2"),
        ({"ranges": {"x": (1, 0)}}, "the lower one first"),
        ({"ranges": {"x": (5, 6)}}, "outside its range"),
        ({"ranges": (0, 1)}, "must be a dict"),
        ({"kernel": torch.nn.SiLU}, "pass an instance"),
        ({"replay": "nowhere.npz"}, "nowhere.npz"),
    ],
)
def test_bad_input_names_its_cause(change, message):
    with pytest.raises(conformance.UsageError, match=message):
        conformance.compare(**{"kernel": product, "reference": product, "args": normal(3, 3)} | change)
