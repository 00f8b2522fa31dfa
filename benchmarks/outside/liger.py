"""Liger's Triton kernels. It ships no references, so these are the plain forms that its tests compare with."""

from importlib import import_module

import torch
from torch.nn import functional

from outside.records import Case, Package, for_triton, normal, trained

package = Package("liger", for_triton)
ROWS, COLUMNS, EPS = 6, 123, 1e-6


def liger(module, name):
    return getattr(import_module(f"liger_kernel.ops.{module}"), f"Liger{name}Function").apply


def llama_norm(x, weight):
    wide = x.float()
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + EPS)).to(x.dtype)


def labels():
    return torch.randint(COLUMNS, (ROWS,)).index_fill(0, torch.tensor([2]), -100)


@package.kernel(fault="it takes the variance in one pass, which cancels where the mean is large")
def group_norm(dtype):
    fused = liger("group_norm", "GroupNorm")
    return Case(
        lambda x, weight, bias: fused(x, weight, bias, 6, 2, EPS),
        lambda x, weight, bias: functional.group_norm(x, 2, weight, bias, EPS),
        normal(dtype, (2, 6, 40), 6, 6),
    )


@package.kernel()
def rms_norm(dtype):
    fused = liger("rms_norm", "RMSNorm")
    return Case(lambda x, weight: fused(x, weight, EPS), llama_norm, normal(dtype, (2, 3, COLUMNS), COLUMNS))


@package.kernel()
def fused_add_rms_norm(dtype):
    def reference(x, residual, weight):
        total = x + residual
        return llama_norm(total, weight), total

    fused, shape = liger("fused_add_rms_norm", "FusedAddRMSNorm"), (2, 3, COLUMNS)
    return Case(
        lambda x, residual, weight: fused(x, residual, weight, EPS), reference, normal(dtype, shape, shape, COLUMNS)
    )


@package.kernel()
def layer_norm(dtype):
    fused = liger("layer_norm", "LayerNorm")
    return Case(
        lambda x, weight, bias: fused(x, weight, bias, EPS),
        lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias, EPS),
        normal(dtype, (2, 3, COLUMNS), COLUMNS, COLUMNS),
    )


@package.kernel()
def swiglu(dtype):
    args = normal(dtype, (ROWS, COLUMNS), (ROWS, COLUMNS))
    return Case(liger("swiglu", "SiLUMul"), lambda gate, up: functional.silu(gate) * up, args)


@package.kernel()
def kl_div(dtype):
    log_q, p = torch.randn(ROWS, COLUMNS).log_softmax(-1), torch.randn(ROWS, COLUMNS).softmax(-1)
    return Case(
        liger("kl_div", "KLDivLoss"),
        lambda log_q, p: functional.kl_div(log_q, p, reduction="batchmean"),
        (*trained(dtype, log_q), p),
    )


@package.kernel()
def geglu(dtype):
    args = normal(dtype, (ROWS, COLUMNS), (ROWS, COLUMNS))
    return Case(liger("geglu", "GELUMul"), lambda gate, up: functional.gelu(gate, approximate="tanh") * up, args)


@package.kernel(fault="it overwrites the logits, and returns transposed ones as their own gradient")
def cross_entropy(dtype):
    fused = liger("cross_entropy", "CrossEntropy")
    return Case(
        lambda logits, targets: fused(logits, targets, None)[0],
        lambda logits, targets: functional.cross_entropy(logits, targets),
        (*normal(dtype, (ROWS, COLUMNS)), labels()),
    )


@package.kernel()
def poly_norm(dtype):
    def reference(x, weight, bias):
        powers = [x.float() ** exponent for exponent in (3, 2, 1)]
        terms = [
            w * u * torch.rsqrt(u.pow(2).mean(-1, keepdim=True) + EPS) for w, u in zip(weight, powers, strict=True)
        ]
        return (terms[0] + terms[1] + terms[2] + bias).to(x.dtype)

    args = trained(dtype, torch.randn(2, 3, COLUMNS), torch.full((3,), 1 / 3), torch.tensor(1.0))
    return Case(liger("poly_norm", "PolyNorm"), reference, args)


@package.kernel()
def jsd(dtype):
    def reference(log_q, log_p):
        student, teacher = log_q.float(), log_p.float()
        log_mean = torch.lerp(student.exp(), teacher.exp(), 0.5).log()
        both = [functional.kl_div(log_mean, x, reduction="batchmean", log_target=True) for x in (teacher, student)]
        return ((both[0] + both[1]) / 2).to(log_q.dtype)

    log_q, log_p = torch.randn(2, ROWS, COLUMNS).log_softmax(-1)
    return Case(liger("jsd", "JSD"), reference, (*trained(dtype, log_q.clone()), log_p.clone().to(dtype)))


@package.kernel(fault="the weight gets no gradient if the input needs none")
def fused_linear_cross_entropy(dtype):
    fused = liger("fused_linear_cross_entropy", "FusedLinearCrossEntropy")
    return Case(
        lambda x, weight, targets: fused(x, weight, targets)[0],
        lambda x, weight, targets: functional.cross_entropy(functional.linear(x, weight).float(), targets),
        (*trained(dtype, torch.randn(ROWS, 31), torch.rand(COLUMNS, 31)), labels()),
    )


@package.kernel()
def rope(dtype):
    def reference(q, k, cos, sin):
        def turned(x):
            first, second = x.chunk(2, -1)
            return x * cos[:, None] + torch.cat([-second, first], -1) * sin[:, None]

        return turned(q), turned(k)

    angles = torch.outer(torch.arange(6.0), 10000 ** -(torch.arange(16) / 16)).repeat(1, 1, 2)
    q, k = trained(dtype, torch.randn(1, 6, 4, 32).transpose(1, 2), torch.randn(1, 6, 2, 32).transpose(1, 2))
    return Case(liger("rope", "Rope"), reference, (q, k, angles.cos().to(dtype), angles.sin().to(dtype)))
