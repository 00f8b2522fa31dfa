"""Time and memory at 1 and 10 times a range, and two workers against one. Exits 1 if a target is missed.

    python benchmarks/sweep_scaling.py [range | workers]

`workers` compares wall time, so it needs two idle cores.
"""

import sys
import tempfile

from measure import CONFORMANCE, measure, verdict


def sweep(binades, jobs=1):
    """`log` costs the same in every binade."""
    with tempfile.TemporaryDirectory() as folder:
        selection = ["--backend", "numpy", "--op", "log", "--check", "forward"]
        ends = ["--range", "0x1p-120", f"0x1p{binades - 120}"]
        cost = measure([*CONFORMANCE, "sweep", *selection, *ends, "--jobs", jobs, "--out", folder])
    print(f"{binades:4} binades, {jobs} worker(s): {cost.cpu:5.1f} s CPU, {cost.wall:5.1f} s, {cost.megabytes:.0f} MB")
    return cost


def by_range():
    start_up, once, tenfold = sweep(0), sweep(16), sweep(160)
    growth = (tenfold.cpu - start_up.cpu) / (once.cpu - start_up.cpu)
    return [
        verdict("CPU time at 10 times the range, less start-up", growth, at_most=12),
        verdict("memory at 10 times the range", tenfold.megabytes / once.megabytes, at_most=1.1),
    ]


def by_workers():
    return [verdict("speed-up of two workers", sweep(240).wall / sweep(240, jobs=2).wall, at_least=1.7)]


if __name__ == "__main__":
    parts = {"range": by_range, "workers": by_workers}
    sweep(4)  # fills the cache of compiled code
    verdicts = [met for name in sys.argv[1:] or parts for met in parts[name]()]
    sys.exit(not all(verdicts))
