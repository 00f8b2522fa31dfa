"""The rules of docs/concepts/compare-rules.md, each on a kernel that is sound and on one that is not."""

import pytest
import torch
from scipy import special
from torch.nn import functional
from torch_comparisons import faults, normal, statuses

import conformance


def rms_norm(x):
    return (x.float() * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def example(dtype=torch.float32, shape=(48, 130)):
    return normal(shape, dtype=dtype, requires_grad=False)


def said(kernel, reference, args, **options):
    return faults(conformance.compare(kernel, reference, args, **options))[0].message


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
def test_zeros_a_doubled_result_and_an_error_of_the_resolution_all_fail(dtype):
    args = normal((16, 64), dtype=dtype)
    passed = conformance.compare(rms_norm, rms_norm, args, vary=())
    assert set(statuses(passed).values()) == {"pass"}
    resolution = max(result.resolution for result in passed)
    assert resolution < 16 * torch.finfo(dtype).eps
    for factor in (0, 2, 1 + resolution):
        results = conformance.compare(
            lambda x, by=factor: (rms_norm(x.double()) * by).to(dtype), rms_norm, args, vary=()
        )
        assert set(statuses(results).values()) == {"fail"}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("added", [(12, 160), (160,)], ids=["residual", "bias"])
def test_a_wrong_epsilon_after_a_sum_fails(dtype, added):
    def with_epsilon(epsilon):
        return lambda x, y: functional.layer_norm(x.float() + y.float(), (160,), eps=epsilon).to(dtype)

    args = normal((12, 160), added, dtype=dtype, requires_grad=False)
    results = [conformance.compare(with_epsilon(epsilon), with_epsilon(1e-5), args) for epsilon in (1e-5, 1e-6)]
    assert [result.status for (result,) in results] == ["pass", "fail"]


def test_a_pass_ranks_the_kernel_the_reference_and_correct_rounding():
    def rounds_each_step(x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)

    (once,) = conformance.compare(rms_norm, rounds_each_step, example(torch.bfloat16), vary=())
    assert once.compared.error == pytest.approx(once.compared.rounding_error, rel=0.01)
    assert once.compared.reference_error > 1.2 * once.compared.error


def test_the_references_own_dtypes_say_how_precise_a_kernel_must_be():
    def in_bfloat16(x):
        return (x.bfloat16() * 3).float()

    conformance.assert_matches(lambda x: x * 3, in_bfloat16, example())
    assert "rounded to 8 bits" in said(in_bfloat16, lambda x: x * 3, example())


def test_checking_gradients_does_not_widen_the_allowance_of_the_values():
    def reference(x):
        return functional.gelu(x, approximate="tanh")

    args = normal((48, 130), dtype=torch.float16)
    assert statuses(conformance.compare(functional.gelu, reference, args, vary=()))[""] == "fail"


def off_at(index):
    def kernel(x):
        result = rms_norm(x)
        result[index] += 1
        return result

    return kernel


def truncated(x):
    return (rms_norm(x.float()).view(torch.int32) & -65536).view(torch.float32).bfloat16()


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        (off_at((..., slice(128, None))), "the last 2 columns"),
        (off_at(slice(32, None)), "rows from 32 on"),
        (off_at((7, 3)), "only at [7, 3]"),
        (off_at((..., slice(1, None, 4))), "one column in every 4, from 1 on"),
        (lambda x: (rms_norm(x.float()) * 1.25).bfloat16(), "1.25 times the truth"),
        (truncated, "rounded toward zero"),
    ],
)
def test_a_failure_says_where_and_how(kernel, words):
    assert words in said(kernel, rms_norm, example(torch.bfloat16), vary=())


def test_operands_of_eleven_bits_are_recognised():
    def in_tf32(a, b):
        return torch.matmul(*((x.contiguous().view(torch.int32) & -8192).view(torch.float32) for x in (a, b)))

    message = said(in_tf32, torch.matmul, normal((32, 64), (64, 32), requires_grad=False))
    assert "an operand were rounded to about 11 bits" in message


def test_a_wrong_formula_is_not_blamed_on_rounding():
    assert "as if" not in said(functional.gelu, lambda x: functional.gelu(x, approximate="tanh"), example())


def test_a_hard_input_finds_a_variance_that_cancels():
    def variance(x):
        return x.var(-1, correction=0)

    (finding, *_) = faults(conformance.compare(lambda x: (x * x).mean(-1) - x.mean(-1) ** 2, variance, example()))
    assert "x with a mean of 1024 deviations" in finding.region


def test_statistics_of_the_wrong_rows_are_found():
    def by_the_mirrored_rows(x):
        return (x.float() * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True).flip(0) + 1e-6)).to(x.dtype)

    args = (example(torch.bfloat16)[0].sign(),)
    assert "a ramp down the rows" in faults(conformance.compare(by_the_mirrored_rows, rms_norm, args))[0].region


def test_where_the_reference_overflows_the_kernel_is_not_judged():
    def naive(x):
        return x.exp() / x.exp().sum(-1, keepdim=True)

    (result,) = conformance.compare(naive, naive, example())
    assert result.status == "pass"
    assert any("the reference is at fault" in why for why in result.not_judged_why)
    assert statuses(conformance.compare(naive, lambda x: x.softmax(-1), example())) == {"": "fail"}


def test_an_exception_on_a_harder_input_fails_unless_the_reference_raises_too():
    def loss(p):
        return functional.binary_cross_entropy(p, torch.ones_like(p), reduction="none")

    args = (example()[0].sigmoid(),)
    conformance.assert_matches(loss, loss, args)
    assert [each.kind for each in faults(conformance.compare(loss, lambda p: -p.log(), args))] == ["exception"]


def test_a_fallback_that_is_elementwise_is_judged_element_by_element():
    def bessel(x):
        return special.iv(1, 10 * x)

    args = (example(shape=(64,))[0].numpy(),)
    assert faults(conformance.compare(lambda x: bessel(x) * (abs(x) > 0.3), bessel, args, vary=()))


def test_near_a_tie_either_neighbour_is_right():
    x = torch.arange(1.0, 400.0) * 0.35
    assert not torch.equal(torch.round(x / 0.7), torch.round(x * (1 / 0.7)))
    conformance.assert_matches(lambda x: torch.round(x * (1 / 0.7)), lambda x: torch.round(x / 0.7), (x,))
    assert faults(conformance.compare(lambda x: torch.floor(x / 0.7), lambda x: torch.round(x / 0.7), (x,)))


def test_of_equal_scores_either_index_is_right():
    def last_of_the_largest(x):
        return x.shape[-1] - 1 - x.flip(-1).argmax(-1)

    args = (example()[0].round(),)
    conformance.assert_matches(last_of_the_largest, lambda x: x.argmax(-1), args)
    assert faults(conformance.compare(lambda x: x[:, :-8].argmax(-1), lambda x: x.argmax(-1), args))


def test_a_tiny_error_at_an_exact_zero_is_tolerated():
    results = conformance.compare(lambda x: torch.fft.ifft(torch.fft.fft(x.relu())).real, torch.relu, example())
    assert statuses(results) == {"": "pass"}
    assert [each.kind for each in results[0].findings if "the example" in each.cells] == ["small_part"]
    assert faults(conformance.compare(lambda x: functional.leaky_relu(x, 1e-4), torch.relu, example()))


def test_equal_values_that_all_round_one_way_are_no_bias():
    def reference(x):
        return (x * 0.37).exp() * x

    for value in (0.3, 1.7, 2.9):
        conformance.assert_matches(reference, reference, (torch.full((4096,), value, dtype=torch.bfloat16),), vary=())


def test_at_a_kink_either_slope_is_right():
    x = torch.tensor([-1.0, 0.0, 2.0], requires_grad=True)
    conformance.assert_matches(lambda x: x * (x >= 0), torch.relu, (x,))
    conformance.assert_matches(lambda x: x * (x > 0), torch.relu, (x,))
    conformance.assert_matches(torch.xlogy, torch.xlogy, (x, torch.full((3,), 5.0)))
