"""What a passing `compare` costs, in time and memory, beside one float64 run of the reference, forward and backward.

    python benchmarks/compare_cost.py [--larger] [JOB...]

Every job is in bfloat16, with all gradients and all harder inputs. `--larger` adds the RMS norms with ten times the
rows. Each figure is from a process of its own, after a small run that loads the libraries. Memory is how far the peak
rose above that. Exits 1 if a job's CPU time misses the target.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from measure import verdict


def widened(x):
    return x if x.element_size() == 8 else x.float()


def rms_norm(x, weight):
    wide = widened(x)
    return (wide * (wide.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype) * weight


def rounds_once(x, weight):
    return rms_norm(x.float(), weight.float()).to(x.dtype)


def rounds_each_step(x, weight):
    """The harder case. It rounds more often than the reference, so more noise runs are needed to pass it."""
    return x * (x.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt() * weight


def attention(q, k, v):
    return (q @ k.transpose(-1, -2) * q.shape[-1] ** -0.5).softmax(-1) @ v


def fused_attention(q, k, v):
    from torch.nn.functional import scaled_dot_product_attention

    return scaled_dot_product_attention(q, k, v)


def convolution(x, weight):
    from torch.nn.functional import conv3d

    return conv3d(x, weight, padding=1)


def convolution_in_float32(x, weight):
    return convolution(x.float(), weight.float()).to(x.dtype)


class Job(NamedTuple):
    kernel: Callable
    reference: Callable
    shapes: list
    small: list  # the shapes of the run that loads the libraries


JOBS = {
    "rms_norm": Job(rounds_once, rms_norm, [(2048, 2048), (2048,)], [(64, 2048), (2048,)]),
    "rms_norm_by_steps": Job(rounds_each_step, rms_norm, [(2048, 2048), (2048,)], [(64, 2048), (2048,)]),
    "attention": Job(fused_attention, attention, [(1, 4, 1024, 64)] * 3, [(1, 1, 32, 64)] * 3),
    "conv3d": Job(
        convolution_in_float32,
        convolution,
        [(2, 16, 16, 32, 32), (32, 16, 3, 3, 3)],
        [(1, 4, 4, 4, 4), (4, 4, 3, 3, 3)],
    ),
}
LARGER = {f"{name}_x10": JOBS[name]._replace(shapes=[(20480, 2048), (2048,)]) for name in JOBS if "rms_norm" in name}


def status(field):
    (line,) = (line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024


def measure(job, *, is_unit):
    """CPU seconds, wall seconds and bytes."""
    import torch

    import conformance

    def run(shapes):
        torch.manual_seed(0)
        dtype = torch.float64 if is_unit else torch.bfloat16
        args = tuple(torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes)
        cotangent = torch.randn_like(job.reference(*args)) if is_unit else None
        cpu, wall = time.process_time(), time.perf_counter()
        if is_unit:
            torch.autograd.grad(job.reference(*args), args, cotangent)
        else:
            conformance.assert_matches(job.kernel, job.reference, args)
        return time.process_time() - cpu, time.perf_counter() - wall

    run(job.small)
    before = status("VmRSS")
    seconds = [run(job.shapes)]
    memory = status("VmHWM") - before
    seconds += [run(job.shapes) for _ in range(4 * is_unit)]
    return *map(statistics.median, zip(*seconds, strict=True)), memory


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--larger", action="store_true")
    parser.add_argument("--only", choices=("float64", "compare"), help=argparse.SUPPRESS)
    given, known = parser.parse_args(), JOBS | LARGER
    if unknown := set(given.jobs) - known.keys():
        parser.error(f"there is no job {unknown.pop()}")
    if given.only:
        print(json.dumps(measure(known[given.jobs[0]], is_unit=given.only == "float64")))
        return True
    met = []
    for name in [*(given.jobs or JOBS), *(LARGER if given.larger else ())]:
        unit, (cpu, wall, memory) = (
            json.loads(subprocess.check_output([sys.executable, __file__, name, "--only", part]))
            for part in ("float64", "compare")
        )
        print(f"{name}: {cpu:.1f} s of CPU time against {unit[0]:.3f} s, and {memory / 1e6:.0f} MB")
        print(f"  in float64 runs, wall time: {wall / unit[1]:.3g}, memory: {memory / unit[2]:.2g}")
        met.append(verdict("  in float64 runs, CPU time", cpu / unit[0], at_most=100))
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
