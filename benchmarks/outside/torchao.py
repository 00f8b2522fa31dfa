"""The Triton kernels of torchao, which quantise or take quantised operands. None has a backward pass.

The dtype of a case is that of the quantiser's input, or of the product's output.
"""

from importlib import import_module

import torch

from outside.records import Case, Package, for_triton

package = Package("torchao", for_triton)
BLOCK = 128
HIDES_NAN = "a NaN becomes a finite value, where the package's own reference keeps it"
STRAYS = "it loads the scales of a whole tile without a mask, and so reads past their end"


def blockwise():
    return import_module("torchao.prototype.blockwise_fp8_training.kernels")


def quantiser_case(kernel, reference, x):
    fused, plain = getattr(blockwise(), kernel), getattr(blockwise(), reference)
    return Case(lambda x: fused(x), lambda x: plain(x), (x,))


def product_case(name, quantise_b, dtype):
    def reference(a, b, a_scales, b_scales):
        def restored(x, scales):
            for axis in (0, 1):
                scales = scales.repeat_interleave(1 if scales.shape[axis] == x.shape[axis] else BLOCK, axis)
            return x.float() * scales

        return (restored(a, a_scales) @ restored(b, b_scales)).to(dtype)

    fused = getattr(blockwise(), name)
    a, a_scales = blockwise().triton_fp8_blockwise_act_quant_lhs(torch.randn(8, 2 * BLOCK))
    b, b_scales = quantise_b(torch.randn(2 * BLOCK, BLOCK))
    return Case(lambda *args: fused(*args, out_dtype=dtype), reference, (a, b, a_scales, b_scales))


@package.kernel(fault=HIDES_NAN)
def quantise_rows(dtype):
    x = torch.randn(8, 2 * BLOCK).to(dtype)
    return quantiser_case("triton_fp8_blockwise_act_quant_lhs", "torch_blockwise_scale_act_quant_lhs", x)


@package.kernel()
def scaled_int8_mm(dtype):
    from torchao.prototype.quantized_training.int8_mm import scaled_int8_mm_cuda

    def kernel(a, b, row_scales, column_scales):
        # The public function insists on this, and then launches the kernel only for tensors on a GPU.
        assert row_scales.is_contiguous() and column_scales.is_contiguous()
        return scaled_int8_mm_cuda(a, b, row_scales, column_scales)

    def reference(a, b, row_scales, column_scales):
        return (a.int() @ b.int()) * column_scales * row_scales

    a, b = (torch.randint(-128, 128, shape, dtype=torch.int8) for shape in [(24, 72), (72, 40)])
    return Case(kernel, reference, (a, b, torch.randn(24, 1).to(dtype), torch.randn(1, 40).to(dtype)))


@package.kernel(fault=HIDES_NAN)
def quantise_weight(dtype):
    x = torch.randn(BLOCK, 2 * BLOCK).to(dtype)
    return quantiser_case("triton_fp8_blockwise_weight_quant_rhs", "torch_blockwise_scale_weight_quant", x)


@package.kernel(fault=STRAYS)
def fp8_gemm_by_blocks(dtype):
    return product_case("triton_fp8_gemm_1x128_128x128", blockwise().triton_fp8_blockwise_weight_quant_rhs, dtype)


@package.kernel(fault=HIDES_NAN)
def quantise_columns(dtype):
    x = torch.randn(BLOCK, BLOCK).to(dtype)
    return quantiser_case("triton_fp8_blockwise_act_quant_rhs", "torch_blockwise_scale_act_quant_rhs", x)


@package.kernel(fault=STRAYS)
def fp8_gemm_by_columns(dtype):
    return product_case("triton_fp8_gemm_1x128_128x1", blockwise().triton_fp8_blockwise_act_quant_rhs, dtype)
