"""What `triton_on_cpu` mends in Triton's interpreter. `nox -s liger` runs this file."""

import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
import torch

import conformance

triton = pytest.importorskip("triton", minversion="3.9", reason="needs Triton, which `nox -s liger` installs")
tl, libdevice = triton.language, import_module("triton.language.extra.libdevice")
early_exp, early_rsqrt = tl.exp, libdevice.rsqrt
conformance.triton_on_cpu()


@triton.jit
def each(x_pointer, out_pointer, number, FUNCTION: tl.constexpr, SIZE: tl.constexpr):
    at = tl.arange(0, SIZE)
    tl.store(out_pointer + at, FUNCTION(tl.load(x_pointer + at), number))


def mapped(function, x, dtype=None, number=0.0):
    out = torch.empty(x.shape, dtype=dtype or x.dtype)
    each[(1,)](x.contiguous(), out, number, function, x.numel(), num_warps=4)
    return out


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


@triton.jit
def same(x, number):
    return x


@triton.jit
def assembly(x, number):
    return tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [x], tl.float32, True, 1)


def test_bfloat16_is_computed_on_as_numbers():
    @triton.jit
    def function(x, number):
        return x * x - x.sum() + tl.cumsum(x, 0) + tl.max(x, 0).to(x.dtype) + number.to(x.dtype)

    x = normal(64).bfloat16()
    assert torch.equal(
        mapped(function, x, number=0.3), x * x - x.sum() + x.float().cumsum(0).bfloat16() + x.max() + 0.3
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.float8_e5m2], ids=str)
def test_a_cast_rounds_to_nearest_even(dtype):
    x = torch.cat([torch.arange(128.0), normal(64), normal(64) / 512])
    assert torch.equal(mapped(same, x, dtype).float(), x.to(dtype).float())
    assert torch.equal(mapped(same, x.to(dtype), torch.float32), x.to(dtype).float())


def test_a_cast_to_8_bits_saturates_and_one_may_round_towards_zero():
    @triton.jit
    def truncated(x, number):
        return x.to(tl.bfloat16, fp_downcast_rounding="rtz")

    assert mapped(same, torch.tensor([1e6, -465.0]), torch.float8_e4m3fn).float().tolist() == [448, -448]
    x = normal(64)
    assert torch.equal(mapped(truncated, x), (x.view(torch.int32) & -(2**16)).view(torch.float32))


@pytest.mark.parametrize(
    ("dtype", "precision", "want"),
    [(torch.float32, None, 16), (torch.float32, "ieee", 16 + 3 / 256), (torch.bfloat16, None, 16)],
)
def test_a_float32_product_truncates_its_operands_unless_told_not_to(dtype, precision, want, monkeypatch):
    @triton.jit
    def product(x, number):
        return tl.dot(x.reshape(16, 16), tl.full((16, 16), 1, x.dtype), input_precision=precision).reshape(256)

    monkeypatch.delenv("TRITON_F32_DEFAULT", raising=False)
    assert mapped(product, torch.full((256,), 1 + 3 / 4096, dtype=dtype), torch.float32).unique().tolist() == [want]


def test_libdevice_works_however_it_was_imported():
    @triton.jit
    def function(x, number):
        return libdevice.tanh(x) + early_rsqrt(early_exp(x)) + tl.extra.cuda.libdevice.fast_powf(2.0, x)

    x = normal(64)
    torch.testing.assert_close(mapped(function, x), x.tanh() + x.exp().rsqrt() + 2**x)


def test_loop_counters_are_tensors():
    @triton.jit
    def function(x, number):
        for i in range(3):
            x += i.to(tl.float32)
        for i in tl.range(10, 0, -5, num_stages=2):
            x += min(i, 7).to(tl.float32)
        return x

    assert mapped(function, torch.zeros(2)).tolist() == [15, 15]


def test_pythons_operators_work_on_each_element_of_a_block():
    @triton.jit
    def function(x, number):
        return tl.where((x > 0 and x < 3) or not x < 4, max(x, 2.0), -1.0)

    assert mapped(function, torch.arange(8.0)).tolist() == [-1, 2, 2, -1, 4, 5, 6, 7]


def test_a_comparison_of_two_numbers_can_be_part_of_a_mask():
    @triton.jit
    def function(x, number):
        return tl.where((number > 0) & (x > 0), x, 7.0)

    assert mapped(function, torch.arange(2.0), number=1.0).tolist() == [7, 1]


def test_a_row_of_nan_has_an_argmax():
    @triton.jit
    def function(x, number):
        return x * 0 + tl.argmax(x, 0)

    assert mapped(function, torch.tensor([1.0, 5, 5, 2]).bfloat16()).tolist() == [1] * 4
    assert mapped(function, torch.full((4,), torch.nan)).isnan().all()


def test_atomic_sums_in_bfloat16_round_each_time():
    @triton.jit
    def add(out):
        at = tl.arange(0, 8)
        tl.atomic_add(out + at % 2, tl.full((8,), 1, tl.bfloat16), mask=at < 7)

    out = torch.tensor([254.0, 0]).bfloat16()
    add[(2,)](out)
    assert out.tolist() == [256, 6]


def test_an_autotuner_takes_the_first_configuration_that_would_compile():
    @triton.autotune([triton.Config({"BLOCK": block}) for block in (2, 8, 16)], key=["size"])
    @triton.heuristics({"IS_EVEN": lambda args: args["size"] % 2 == 0})
    @triton.jit
    def add(out, size, BLOCK: tl.constexpr, IS_EVEN: tl.constexpr):
        tl.static_assert(BLOCK > 2)
        tl.atomic_add(out, BLOCK + IS_EVEN)

    out = torch.zeros(1, dtype=torch.int32)
    add[lambda meta: [triton.cdiv(meta["size"], meta["BLOCK"])]](out, 16)
    assert out.item() == 18


def test_a_launcher_is_told_of_a_gpu_and_pytorch_is_not():
    x = torch.zeros(2)
    with torch.cuda.device(x.device), torch.cuda.device(x.device.index), torch.cuda.device_of(x):
        assert x.is_cuda
        assert x.cuda() is x
    assert torch.cuda.get_device_capability(x.device) >= (8, 0)
    assert torch.cuda.get_device_properties(x.device).multi_processor_count > 1
    assert triton.runtime.driver.active.get_active_torch_device() == x.device
    assert not eval("x.is_cuda", {"__name__": "torch.nn", "x": x})


@triton.jit
def rare(x, number):
    return libdevice.rcp64h(x)


class GapInBackward(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, cotangent: mapped(assembly, cotangent))


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (lambda x: mapped(assembly, x), r"inline_asm.*test_triton_on_cpu.py:\d+"),
        (lambda x: mapped(rare, x), "libdevice.rcp64h"),
        (GapInBackward.apply, "inline_asm"),
        (lambda x: torch.empty(8, device="cuda"), "the device of an argument"),
        (lambda x: each.warmup(x, x, 0.0, same, 8, grid=(1,)).n_regs, "n_regs"),
    ],
)
def test_a_gap_of_the_interpreter_is_no_finding(kernel, cause):
    with pytest.raises(conformance.UsageError, match=f"Triton's interpreter cannot run.*{cause}"):
        conformance.compare(kernel, lambda x: x * 1, (normal(8).requires_grad_(),))


def test_what_the_compiler_would_refuse_is_a_finding():
    @triton.jit
    def mismatched(x, number):
        return x + tl.arange(0, 4)

    @triton.jit
    def misspelt(x, number):
        return tl.exp(x, exact=True)

    for function in (mismatched, misspelt):
        (result,) = conformance.compare(lambda x, f=function: mapped(f, x), torch.exp, (normal(8),), check="forward")
        assert [finding.kind for finding in result.findings] == ["exception"]


def test_the_command_leaves_code_alone_that_does_not_use_triton():
    script = """
import sys
from conformance.libraries.triton.prepare import on_cpu_when_needed
on_cpu_when_needed()
assert "triton" not in sys.modules
import torch, triton
assert not torch.zeros(1).is_cuda
assert triton.runtime.driver.active.get_active_torch_device().type == "cpu"
assert torch.zeros(1).is_cuda
"""
    environment = {**os.environ, "TRITON_INTERPRET": "0", "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, "-c", script], env=environment, cwd=Path(__file__).parents[2], check=True)
