"""Runs Triton's kernels on a CPU. Only `prepare` can be imported without Triton."""
