"""What a backend's whole run costs, with an empty cache and then with a full one. Exits 1 if a target is missed.

    python benchmarks/whole_runs.py [--backend NAME,...] [--op NAME,...] [--earlier DIR] [--out DIR]

Each backend's second run is set against its first, and both must give the same results. JAX's first run is set against
PyTorch's. With `--earlier`, one more first run is set against that of another version of conformance, which
`pip install --no-deps --target DIR CHECKOUT` has put into that folder. A shared machine's speed drifts by a third
within minutes, so the two run at the same time, and the other version is repeated for as long as this one takes.

The targets are for the whole catalogue. In a slice that `--op` chooses, start-up weighs more, and JAX shares fewer
programs between ops. `--out` keeps the reports.
"""

import argparse
import json
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean

from measure import measure, verdict


def run(backend, options, cache, out, **environment):
    """The cost, and the results."""
    command = [sys.executable, "-P", "-m", "conformance", "run", "--backend", backend, "--out", out, *options]
    # Inductor has a cache of its own, which must start empty too.
    caches = {"CONFORMANCE_CACHE": cache, "TORCHINDUCTOR_CACHE_DIR": cache / "inductor"}
    (saved := out / "results.json").unlink(missing_ok=True)
    # The status is 2 if a library lacks an op of the slice. A run that could not start leaves no results.
    cost = measure(command, statuses=(0, 1, 2), **caches, **environment)
    if not saved.exists():
        sys.exit(cost.output)
    return cost, json.loads(saved.read_bytes())["results"]


def first_run_time(backend, options, **environment):
    with tempfile.TemporaryDirectory() as name:
        return run(backend, options, Path(name) / "cache", Path(name) / "out", **environment)[0].cpu


def against_the_earlier(backend, options, earlier):
    """Sharing the cores slows both, so these runs serve no other figure."""
    times = []
    # `measure` counts every child of its process, so each run needs a process of its own.
    with ProcessPoolExecutor(2) as pool:
        ours = pool.submit(first_run_time, backend, options)
        while not times or not ours.done():
            times.append(pool.submit(first_run_time, backend, options, PYTHONPATH=earlier).result())
    theirs = ", ".join(f"{each:.1f}" for each in times)
    print(f"  side by side: {ours.result():.1f} s of CPU time, and the earlier version {theirs}", flush=True)
    return ours.result() / fmean(times)


def describe(name, cost, results):
    print(f"{name}: {len(results)} cases, {cost.cpu:.1f} s of CPU time, {cost.wall:.1f} s of wall time", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--backend", default="numpy,torch,jax")
    parser.add_argument("--op")
    parser.add_argument("--jobs")
    parser.add_argument("--earlier", type=Path)
    parser.add_argument("--out", type=Path)
    given = parser.parse_args()
    if given.earlier and not (given.earlier / "conformance" / "cases").is_dir():
        sys.exit(f"{given.earlier} holds no installed conformance")
    options = [word for name in ("op", "jobs") if (value := getattr(given, name)) for word in (f"--{name}", value)]
    first, met = {}, []
    for backend in given.backend.split(","):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            arguments = (backend, options, folder / "cache", (given.out or folder) / backend)
            cold, results = run(*arguments)
            describe(f"{backend}, first run", cold, results)
            met.append(verdict("  largest process, MB", cold.megabytes, at_most=2000))
            warm, again = run(*arguments)
            for one in (one for one, other in zip(results, again, strict=True) if one != other):
                print("  THE SECOND RUN DIFFERS IN", one["op"], one["dtype"], one["check"], one.get("params", ""))
            met += [again == results, verdict("  second run against first", warm.cpu / cold.cpu, at_most=0.5)]
        if given.earlier:
            ratio = against_the_earlier(backend, options, given.earlier)
            met.append(verdict("  first run against the earlier version's", ratio, at_most=2))
        first[backend] = cold.cpu
    if {"jax", "torch"} <= first.keys():
        met.append(verdict("jax's first run against torch's", first["jax"] / first["torch"], at_most=2.5))
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
