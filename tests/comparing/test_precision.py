"""What `precision=` and a reference's own switches allow, and references as people write them."""

import pytest
import torch
from torch_comparisons import faults, normal, statuses

import conformance


def product(a, b):
    return a @ b


def cut_to_tf32(x):
    return (x.contiguous().view(torch.int32) >> 13 << 13).view(torch.float32)


def scaled_to(dtype, top):
    def through(x):
        scale = x.abs().amax().clamp(min=1e-30) / top
        return (x / scale if dtype.is_floating_point else (x / scale).round()).to(dtype).float() * scale

    return through


OPERANDS = {
    "tf32": cut_to_tf32,
    "bfloat16": lambda x: x.bfloat16().float(),
    "int8": scaled_to(torch.int8, 127),
    "float8_e4m3fn": scaled_to(torch.float8_e4m3fn, 448),
}
ARGS = normal((24, 64), (64, 20), requires_grad=False)


def with_operands(name, factor=1):
    return lambda a, b: factor * (OPERANDS[name](a) @ OPERANDS[name](b))


@pytest.mark.parametrize(
    ("name", "factor"), [("tf32", 1.01), ("bfloat16", 1.03), ("int8", 1.1), ("float8_e4m3fn", 1.3)]
)
def test_a_precision_allows_its_rounding_and_no_wrong_formula(name, factor):
    assert faults(conformance.compare(with_operands(name), product, ARGS, vary=()))
    conformance.assert_matches(with_operands(name), product, ARGS, precision=name)
    assert faults(conformance.compare(with_operands(name, factor), product, ARGS, precision=name))


@pytest.mark.parametrize("name", ["tf32", "bfloat16"])
def test_a_failure_names_the_finest_precision_that_passes(name):
    with pytest.raises(AssertionError, match=f'it passes with precision="{name}"'):
        conformance.assert_matches(with_operands(name), product, ARGS)


@pytest.mark.parametrize("name", OPERANDS)
def test_attention_passes_with_its_precision_on_huge_scores_too(name):
    def attention(multiply):
        return lambda q, k, v: multiply((multiply(q, k.mT) / 6).softmax(-1), v)

    args = normal((20, 32), (30, 32), (30, 8), requires_grad=False)
    conformance.assert_matches(attention(with_operands(name)), attention(product), args, precision=name)


def test_tf32_allows_no_operands_of_bfloat16():
    assert faults(conformance.compare(with_operands("bfloat16"), product, ARGS, precision="tf32", vary=()))


def test_a_wrong_formula_is_offered_no_precision():
    assert "precision=" not in faults(conformance.compare(lambda a, b: a @ b * 1.0005, product, ARGS))[0].message


def test_an_unknown_precision_is_refused():
    with pytest.raises(conformance.UsageError, match="tf32"):
        conformance.compare(product, product, ARGS, precision="tf23")


def test_a_kernel_may_answer_in_its_precision():
    def kernel(a, b):
        return (a.bfloat16() @ b.bfloat16()).softmax(-1)

    def reference(a, b):
        return (a @ b).softmax(-1)

    args = [x / 3 for x in ARGS]
    assert faults(conformance.compare(kernel, reference, args, vary=()))[0].kind == "dtype"
    conformance.assert_matches(kernel, reference, args, precision="bfloat16")


def test_a_reference_that_runs_under_a_narrow_switch_has_asked_for_it():
    def reference(a, b):
        torch.set_float32_matmul_precision("high")
        return a @ b

    (result,) = conformance.compare(with_operands("tf32"), reference, ARGS)
    assert (result.status, result.compared.precision) == ("pass", "tf32")
    assert torch.get_float32_matmul_precision() == "highest"


def test_a_kernel_cannot_turn_that_switch_for_the_reference():
    def kernel(a, b):
        torch.set_float32_matmul_precision("high")
        return with_operands("tf32")(a, b)

    assert faults(conformance.compare(kernel, product, ARGS, examples=[ARGS], vary=()))
    assert torch.get_float32_matmul_precision() == "highest"


def test_diagnose_allows_what_autocast_asks_for():
    def mixed(a, b):
        with torch.autocast("cpu", torch.bfloat16):
            return (a @ b).float() + 1

    def by_hand(a, b):
        return (a.bfloat16() @ b.bfloat16()).float() + 1

    def status(function, **options):
        return conformance.diagnose(function, ARGS, vary=(), quiet=True, **options)[0].status

    assert [status(mixed), status(by_hand), status(by_hand, precision="bfloat16")] == ["pass", "fail", "pass"]


@pytest.mark.parametrize("wide", [torch.float32, torch.float64])
def test_a_wide_reference_is_judged_in_the_kernels_dtype(wide):
    def reference(a, b):
        return a.to(wide) @ b.to(wide)

    def kernel(factor):
        return lambda a, b: (a.float() @ b.float() * factor).to(a.dtype)

    args = normal((12, 32), (32, 10), dtype=torch.bfloat16)
    results = conformance.compare(kernel(1), reference, args)
    assert set(statuses(results).values()) == {"pass"}
    assert results[0].result_dtype == "bfloat16"
    assert faults(conformance.compare(kernel(1.02), reference, args, check="forward"))


def test_a_dtype_that_no_argument_has_still_fails():
    args = normal((12, 32), (32, 10), dtype=torch.bfloat16, requires_grad=False)
    found = faults(conformance.compare(lambda a, b: (a @ b).half(), lambda a, b: a.float() @ b.float(), args, vary=()))
    assert found[0].kind == "dtype"


def test_a_detached_output_is_named_with_the_option_that_leaves_it_out():
    def kernel(x):
        return x.square().sum(), x.detach().sum()

    def reference(x):
        return x.square().sum(), x.sum()

    args = normal((6, 20))
    (found,) = faults(conformance.compare(kernel, reference, args))
    assert found.kind == "no_gradient"
    assert "outputs=(0,)" in found.message
    conformance.assert_matches(kernel, reference, args, outputs=(0,))


@pytest.mark.parametrize("name", ["int8", "float8_e4m3fn"])
def test_scaled_operands_allow_a_scaled_table_and_no_wrong_row(name):
    (table,), rows = normal((50, 32), requires_grad=False), torch.tensor([[3, 7, 3, 3, 49, 0] * 8])

    def embedded(change):
        return lambda table, rows: torch.nn.functional.embedding(rows, change(table)).tanh()

    reference, args = embedded(lambda x: x), (table, rows)
    assert faults(conformance.compare(embedded(OPERANDS[name]), reference, args, precision="tf32", vary=()))
    conformance.assert_matches(embedded(OPERANDS[name]), reference, args, precision=name, shapes=False)
    assert faults(conformance.compare(embedded(lambda x: x.roll(1, 0)), reference, args, precision=name, vary=()))


def test_the_resolution_of_a_product_of_8_bit_floats_is_true():
    def reference(a, b):
        return a.float() @ b.float()

    args = [x.to(torch.float8_e4m3fn) for x in normal((16, 256), (256, 16), requires_grad=False)]
    (result,) = conformance.compare(lambda a, b: reference(a, b), reference, args, vary=())
    for factor in (1 + result.resolution, 1 - result.resolution):
        assert faults(conformance.compare(lambda a, b, by=factor: reference(a, b) * by, reference, args, vary=()))
