"""The most memory that the whole process takes to judge a large attention, in bfloat16 with all gradients.

    python benchmarks/compare_memory.py [--batch N]

It has 16 heads of 64 and 2,048 keys, so with a batch of 8 its scores would take 4.3 GB in float64. Exits 1 over 8 GB.
"""

import argparse
import resource
import sys
import time

import torch
from compare_cost import attention
from measure import verdict
from torch.nn.functional import pad, scaled_dot_product_attention

import conformance


def fused_attention(q, k, v):
    """On other strides, or heads of two sizes, PyTorch would itself hold all the scores. Its bfloat16 may be slow."""
    width = max(q.shape[-1], v.shape[-1])
    padded = (pad(x.float(), (0, width - x.shape[-1])).contiguous() for x in (q, k, v))
    return scaled_dot_product_attention(*padded, scale=q.shape[-1] ** -0.5)[..., : v.shape[-1]].to(q.dtype)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--batch", type=int, default=8)
    shape = (parser.parse_args().batch, 16, 2048, 64)
    torch.manual_seed(0)
    args = tuple(torch.randn(shape, dtype=torch.bfloat16, requires_grad=True) for _ in range(3))
    conformance.assert_matches(fused_attention, attention, args)
    print(f"it passes, in {time.process_time():.0f} s of CPU time")
    return verdict("peak memory in GB", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9, at_most=8)


if __name__ == "__main__":
    sys.exit(not main())
