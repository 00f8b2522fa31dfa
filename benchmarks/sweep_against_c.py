"""A sweep against a plain C loop on the same inputs, in CPU time. Exits 1 if a target is missed.

    python benchmarks/sweep_against_c.py [hard | all | LO HI]

With no argument it takes the hard range, where no function is constant or equal to its input for long, and then all
2**32 inputs. The targets are for the hard range. Set NUMBA_DISABLE_JIT=1 to see the sweep without the extra `fast`.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import CONFORMANCE, geometric_mean, measure, verdict

BACKENDS = {"exp": "numpy", "log": "numpy", "sin": "numpy", "tanh": "numpy", "erf": "scipy"}
RANGES = {"hard": ("0x1p-24", "256"), "all": ()}
# Long enough to use the compiled loops, so that the first sweep that is timed finds them in the cache.
WARM_UP = ("1", "16")


def sweep(op, ends, folder):
    selection = ["--backend", BACKENDS[op], "--op", op, "--check", "forward", *(["--range", *ends] if ends else [])]
    return measure([*CONFORMANCE, "sweep", *selection, "--jobs", 1, "--out", folder]).cpu


def compare(ends, folder):
    """Geometric means of the ratios, without the sweep's start-up and with it."""
    bare, whole = [], []
    print(f"from {ends[0]} to {ends[1]}" if ends else "all inputs")
    print(f"{'op':6}{'inputs':>14}{'C, ns':>8}{'sweep, ns':>11}{'start-up':>10}{'ratio':>7}{'less start-up':>15}")
    for op in BACKENDS:
        source, program = Path(__file__).with_name("sweep_loop.c"), Path(folder, op)
        subprocess.run(["cc", "-O2", f"-DFUNCTION={op}", source, "-o", program, "-lm"], check=True)
        start_up, peer, ours = sweep(op, ("1", "1"), folder), measure([program, *ends]).cpu, sweep(op, ends, folder)
        inputs = json.loads(Path(folder, "results.json").read_text())["results"][0]["exhaustive"]["inputs"]
        whole.append(ours / peer)
        bare.append(max(ours - start_up, 1e-3) / peer)
        peer, ours, start_up = (seconds / inputs * 1e9 for seconds in (peer, ours, start_up))
        print(f"{op:6}{inputs:14,}{peer:8.1f}{ours:11.1f}{start_up:10.1f}{whole[-1]:7.2f}{bare[-1]:15.2f}", flush=True)
    return geometric_mean(bare), geometric_mean(whole)


def main(*arguments):
    if len(arguments) > 2 or (len(arguments) == 1 and arguments[0] not in RANGES):
        sys.exit(__doc__)
    met = []
    with tempfile.TemporaryDirectory() as folder:
        sweep("exp", WARM_UP, folder)
        for ends in [arguments] if len(arguments) == 2 else [RANGES[name] for name in arguments or RANGES]:
            bare, whole = compare(ends, folder)
            if ends == RANGES["hard"]:
                met.append(verdict("geometric mean, less start-up", bare, at_most=0.4))
                met.append(verdict("geometric mean, with start-up", whole, at_most=0.65))
            else:
                print(f"geometric mean: {bare:.2f} less start-up, {whole:.2f} with it")
    return all(met)


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:]))
