"""Faults that only Triton's interpreter can show. `nox -s liger` runs this file."""

import pytest
import torch

import conformance

triton = pytest.importorskip("triton", minversion="3.9", reason="needs Triton, which `nox -s liger` installs")
tl = triton.language
conformance.triton_on_cpu()
X = torch.randn(4, 32, generator=torch.Generator().manual_seed(0))


def first_fault(kernel, reference=lambda x: 2 * x, **options):
    results = conformance.compare(lambda x: kernel(x.contiguous()), reference, (X,), **options)
    return next((finding for result in results for finding in result.findings if not finding.tolerated), None)


@triton.jit
def doubled(x_pointer, out_pointer, size, MASKS_LOAD: tl.constexpr, MASKS_STORE: tl.constexpr):
    at = tl.program_id(0) * 32 + tl.arange(0, 32)
    x = tl.load(x_pointer + at, mask=(at < size) | (not MASKS_LOAD))
    tl.store(out_pointer + at, 2 * x, mask=(at < size) | (not MASKS_STORE))


@pytest.mark.parametrize(
    ("masks", "verb", "code"), [((False, True), "loads", "x = tl.load"), ((True, False), "stores", "tl.store")]
)
def test_an_access_past_the_end_names_its_line(masks, verb, code):
    def kernel(x, masks=masks):
        doubled[(triton.cdiv(x.numel(), 32),)](x, out := torch.empty_like(x), x.numel(), *masks)
        return out

    assert not first_fault(lambda x: kernel(x, (True, True)))
    assert not first_fault(kernel, shapes=False)
    assert (found := first_fault(kernel)).kind == "memory"
    assert f"{verb} outside the kernel's arguments" in found.message
    assert "test_triton_faults.py:" in found.message
    assert code in found.message


def test_a_program_that_reads_what_an_earlier_one_wrote_fails():
    @triton.jit
    def running_sum(x_pointer, out_pointer):
        at = tl.program_id(0) * 32 + tl.arange(0, 32)
        tl.store(out_pointer + at, tl.load(x_pointer + at) + tl.load(out_pointer + at - 32, mask=at >= 32, other=0))

    def kernel(x):
        running_sum[(len(x),)](x, out := torch.zeros_like(x))
        return out

    assert torch.allclose(kernel(X), X.cumsum(0))
    assert first_fault(kernel, lambda x: x.cumsum(0), shapes=False).kind == "nondeterminism"


@pytest.mark.parametrize("block", [64, 16])
def test_each_configuration_of_an_autotuner_is_tried(block):
    @triton.autotune([triton.Config({"BLOCK": each}) for each in (32, block, 128)], key=[])
    @triton.jit
    def by_rows(x_pointer, out_pointer, BLOCK: tl.constexpr):
        at = tl.program_id(0) * 32 + tl.arange(0, BLOCK)
        inside = tl.arange(0, BLOCK) < 32
        tl.store(out_pointer + at, 2 * tl.load(x_pointer + at, mask=inside), mask=inside)

    def kernel(x):
        by_rows[(len(x),)](x, out := torch.zeros_like(x))
        return out

    found = first_fault(kernel, shapes=False)
    assert (found and found.region) == (None if block == 64 else "the example, configuration 2 of the autotuner")
