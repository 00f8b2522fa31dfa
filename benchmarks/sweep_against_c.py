"""A sweep against a plain C loop on the same range, in CPU time. Exits 1 if the sweep is slower.

python benchmarks/sweep_against_c.py [LO HI]
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import CONFORMANCE, geometric_mean, measure, verdict

BACKENDS = {"exp": "numpy", "log": "numpy", "sin": "numpy", "tanh": "numpy", "erf": "scipy"}


def main(low="0x1p-64", high="0x1p64"):
    ratios, bare = [], []
    print(f"{'op':6}{'inputs':>14}{'C, ns':>8}{'sweep, ns':>11}{'of that, start-up':>19}{'ratio':>7}")
    with tempfile.TemporaryDirectory() as folder:
        for op, backend in BACKENDS.items():
            source, program = Path(__file__).with_name("sweep_loop.c"), Path(folder, op)
            subprocess.run(["cc", "-O2", f"-DFUNCTION={op}", source, "-o", program, "-lm"], check=True)
            sweep = [*CONFORMANCE, "sweep", "--backend", backend, "--op", op, "--check", "forward"]
            sweep += ["--jobs", 1, "--out", folder, "--range"]
            start_up, peer = measure([*sweep, high, high]).cpu, measure([program, low, high]).cpu
            ours = measure([*sweep, low, high]).cpu
            inputs = json.loads(Path(folder, "results.json").read_text())["results"][0]["exhaustive"]["inputs"]
            ratios.append(ours / peer)
            bare.append(max(ours - start_up, 1e-3) / peer)
            peer, ours, start_up = (seconds / inputs * 1e9 for seconds in (peer, ours, start_up))
            print(f"{op:6}{inputs:14,}{peer:8.1f}{ours:11.1f}{start_up:19.1f}{ratios[-1]:7.2f}", flush=True)
    print(f"geometric mean, less start-up: {geometric_mean(bare):.2f}")
    return verdict("geometric mean, start-up included", geometric_mean(ratios), at_most=1.0)


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:]))
