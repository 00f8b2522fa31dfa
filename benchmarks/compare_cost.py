"""What a passing `compare` costs, in time and memory, beside one float64 run of the reference, forward and backward.

    python benchmarks/compare_cost.py [--larger]

The job is a bfloat16 RMS norm of 2048 by 2048, with both gradients. `--larger` adds ten times the rows. Each figure is
from a process of its own, after a small run that loads the libraries. Memory is how far the peak rose above that.
"""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

COLUMNS = 2048


def reference(x, weight):
    wide = x if x.element_size() == 8 else x.float()
    return (wide * (wide.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype) * weight


def rounds_once(x, weight):
    return reference(x.float(), weight.float()).to(x.dtype)


def rounds_each_step(x, weight):
    """The harder case. It rounds more often than the reference, so more noise runs are needed to pass it."""
    return x * (x.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt() * weight


def status(field):
    (line,) = (line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024


def measure(job, rows):
    import torch

    import conformance

    def run(rows):
        torch.manual_seed(0)
        dtype = torch.float64 if job == "float64" else torch.bfloat16
        x, weight = (torch.randn(shape, dtype=dtype, requires_grad=True) for shape in ((rows, COLUMNS), (COLUMNS,)))
        cotangent = torch.randn_like(x) if job == "float64" else None
        start = time.perf_counter()
        if job == "float64":
            torch.autograd.grad(reference(x, weight), (x, weight), cotangent)
        else:
            conformance.assert_matches(globals()[job], reference, (x, weight))
        return time.perf_counter() - start

    run(64)
    before = status("VmRSS")
    seconds = [run(rows)]
    memory = status("VmHWM") - before
    seconds += [run(rows) for _ in range(4 * (job == "float64"))]
    return statistics.median(seconds), memory


def main():
    if sys.argv[2:]:
        print(json.dumps(measure(sys.argv[1], int(sys.argv[2]))))
        return
    print(f"{'rows':>6}  {'job':18}{'seconds':>8}{'MB':>7}{'time':>8}{'memory':>8}")
    for rows in (2048, 20480) if "--larger" in sys.argv else (2048,):
        unit = None
        for job in ("float64", "rounds_once", "rounds_each_step"):
            seconds, memory = json.loads(subprocess.check_output([sys.executable, __file__, job, str(rows)]))
            unit = unit or (seconds, memory)
            print(f"{rows:6}  {job:18}{seconds:8.2f}{memory / 1e6:7.0f}{seconds / unit[0]:8.1f}{memory / unit[1]:8.1f}")


if __name__ == "__main__":
    main()
