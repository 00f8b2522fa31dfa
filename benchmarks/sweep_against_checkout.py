"""Sweeps that no polynomial covers, here and in another checkout, in CPU time. Exits 1 unless each is 4 times as fast.

    git worktree add ../earlier 86f8f94
    python benchmarks/sweep_against_checkout.py ../earlier [OP ...]

A whole sweep of pairs takes the earlier code up to an hour, so both take the same chunks, spread evenly over all its
inputs. The times leave out the start. "NumPy" is the process that makes the calls under test.
"""

import json
import sys
from pathlib import Path

from measure import geometric_mean, measure, verdict

CHUNKS, CHUNK = 4, 2**24
FAR_FROM_ZERO = ("0x1p10", "0x1p127")
SWEEPS = [
    ("tan", "float32", FAR_FROM_ZERO),
    ("floor", "float32", FAR_FROM_ZERO),
    *((op, "float16", None) for op in ("add", "divide", "pow")),
    *((op, "bfloat16", None) for op in ("multiply", "maximum", "hypot", "atan2")),
]
# Runs in either checkout, so it uses only what both have.
PROGRAM = """
import json, sys, time
import numpy as np, psutil
from conformance.runner.executor import Executor
from conformance.runner.plan import plan
from conformance.runner.request import Options, resolve
from conformance.sweep.chunk import Chunk
from conformance.sweep.domain import domain_of
from conformance.sweep.open_backends import close_backends

def cpu():
    backends = psutil.Process().children(recursive=True)
    return np.array([time.process_time(), sum(sum(backend.cpu_times()[:2]) for backend in backends)])

op, dtype, ends, chunks, size = json.loads(sys.argv[1])
request = resolve(Options(backend="numpy", op=op, dtype=dtype, check="forward"))
case, executor = plan(request.selection, request.catalog)[0], Executor(request.settings)
domain = domain_of(case.fmt, len(case.op.argument_names), ends and tuple(ends))
starts = [(domain.start + len(domain) * (2 * at + 1) // (2 * chunks)) // size * size for at in range(chunks)]
with np.errstate(all="ignore"):
    next(Chunk((case,), domain, starts[0], starts[0] + 2**10)(executor))
    began = cpu()
    tallies = [next(Chunk((case,), domain, start, start + size)(executor))[0][0] for start in starts]
costs = (cpu() - began) / (chunks * size) * 1e9
close_backends()
found = [
    [t.points, t.not_judged, sorted((at, n) for at, n in t.histogram.items() if n), t.worst and round(t.worst.error, 4)]
    + sorted([cell.place, each.kind, each.count] for cell, each in t.failures())
    for t in tallies
]
print(json.dumps([*costs, found]))
"""


def sweep(checkout, op, dtype, ends):
    """Nanoseconds an input in the worker and in the backend's process, and the counts, worst errors and failures."""
    command = [sys.executable, "-P", "-c", PROGRAM, json.dumps([op, dtype, ends, CHUNKS, CHUNK])]
    return json.loads(measure(command, statuses=[0], PYTHONPATH=str(checkout)).output.splitlines()[-1])


def main(other, *ops):
    if not (other := Path(other).resolve()).joinpath("conformance", "sweep").is_dir():
        sys.exit(f"{other} is no checkout of conformance")
    chosen = [each for each in SWEEPS if each[0] in ops or not ops]
    if not chosen:
        sys.exit(f"choose among {', '.join(op for op, *_ in SWEEPS)}")
    ratios, alike = [], True
    print(f"{'':20}{'there, ns':>10}{'here':>7}{'of that, NumPy':>16}{'speed-up':>10}{'less NumPy':>12}  results")
    for op, dtype, ends in chosen:
        (*theirs, earlier), (*ours, found) = (sweep(at, op, dtype, ends) for at in (other, Path(__file__).parents[1]))
        ratios.append(sum(theirs) / sum(ours))
        alike &= found == earlier
        costs = f"{sum(theirs):10.1f}{sum(ours):7.1f}{ours[1]:16.1f}{ratios[-1]:10.1f}{theirs[0] / ours[0]:12.1f}"
        print(f"{op:10}{dtype:10}{costs}  {'the same' if found == earlier else 'DIFFER'}", flush=True)
    print(f"geometric mean: {geometric_mean(ratios):.1f}")
    return verdict("the least speed-up", min(ratios), at_least=4) and alike


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
