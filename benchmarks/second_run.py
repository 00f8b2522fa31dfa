"""A backend's second run against its first, and JAX's first against PyTorch's. Exits 1 if a target is missed.

    python benchmarks/second_run.py [--backend NAME,...] [--op NAME,...] [--jobs N]

Each backend starts with an empty cache, and runs the whole catalogue unless `--op` chooses a slice of it. The targets
are for whole runs: in a slice, start-up weighs more, and JAX shares fewer programs between ops. Both runs must give
the same results.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from measure import CONFORMANCE, measure, verdict


def two_runs(backend, options):
    """Their costs, whether their results are the same, and the size of the cache in bytes."""
    with tempfile.TemporaryDirectory() as folder:
        cache, out = Path(folder, "cache"), Path(folder, "out")
        command = [*CONFORMANCE, "run", "--backend", backend, "--out", out, *options]
        # Inductor has a cache of its own, which must start empty too.
        caches = {"CONFORMANCE_CACHE": cache, "TORCHINDUCTOR_CACHE_DIR": cache / "inductor"}
        costs, results = [], []
        for _ in range(2):
            # The status is 2 if a library lacks an op of the slice. A run that could not start leaves no results.
            costs.append(measure(command, statuses=(0, 1, 2), **caches))
            if not (saved := out / "results.json").exists():
                sys.exit(costs[-1].output)
            results.append(json.loads(saved.read_bytes())["results"])
            saved.unlink()
        return costs, results[0] == results[1], sum(path.stat().st_size for path in cache.rglob("*"))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--backend", default="numpy,torch,jax")
    parser.add_argument("--op")
    parser.add_argument("--jobs")
    given = parser.parse_args()
    options = [word for name in ("op", "jobs") if (value := getattr(given, name)) for word in (f"--{name}", value)]
    label, first, met = "slice" if given.op else "whole run", {}, []
    for backend in given.backend.split(","):
        (cold, warm), same, size = two_runs(backend, options)
        print(f"{backend}, {label}: {cold.cpu:.1f} s of CPU time, then {warm.cpu:.1f} s; {size / 1e6:.0f} MB cached")
        if not same:
            print("  THE RESULTS DIFFER")
        met += [same, verdict("  second against first", warm.cpu / cold.cpu, at_most=0.5)]
        first[backend] = cold.cpu
    if {"jax", "torch"} <= first.keys():
        met.append(verdict(f"jax against torch, {label}, cold", first["jax"] / first["torch"], at_most=2.5))
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
