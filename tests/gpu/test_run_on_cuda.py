"""`run` on a GPU: sums by atomics, TensorFloat-32, and a device that is not the first."""

import pytest
from array_runs import assert_pass, run

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


def test_a_scatter_by_atomics_passes():
    assert_pass(run("scatter_add", "float32", backend="torch", device="cuda"))


def test_a_product_in_tensorfloat_32_passes():
    assert_pass(run("matmul", "float32", backend="torch", device="cuda", tf32=True))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_kernel_runs_with_its_device_current():
    def negative(x):
        assert torch.cuda.current_device() == 1
        return -x

    assert_pass(run("negative", "float32", backend="torch", device="cuda:1", kernel=negative, quick=True))
