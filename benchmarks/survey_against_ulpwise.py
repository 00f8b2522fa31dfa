"""A sampled run with a cold cache against `ulpwise survey`, in CPU time per value judged, start-up included.

    python -m venv .peer && .peer/bin/pip install "ulpwise[survey]" scipy
    python benchmarks/survey_against_ulpwise.py .peer/bin/ulpwise

The peer has an environment of its own because it imports PyTorch wherever that is installed, which would
count against it. Exits 1 if the target is missed.
"""

import csv
import json
import sys
import tempfile
from pathlib import Path

from measure import CONFORMANCE, measure, verdict

OPS = "exp,log,sin,tan,tanh,erf,erfc,erfinv,lgamma,digamma,log1p,expm1"


def per_value(name, seconds, values):
    print(f"{name}: {values:,} values in {seconds:.1f} s, {seconds / values * 1e6:.1f} µs each")
    return seconds / values


def main(ulpwise="ulpwise"):
    with tempfile.TemporaryDirectory() as folder:
        survey = [ulpwise, "survey", "--backends", "numpy,scipy", "--dtypes", "f32,f64", "--functions", OPS]
        seconds = measure([*survey, "--points", 4000, "--out", folder], statuses=[0]).cpu
        rows = csv.DictReader(Path(folder, "results.csv").read_text().splitlines())
        peer = per_value("ulpwise", seconds, sum(int(row["n"]) for row in rows))

        run = [*CONFORMANCE, "run", "--backend", "numpy,scipy", "--dtype", "float32,float64", "--op", OPS]
        seconds = measure([*run, "--check", "forward", "--jobs", 1, "--out", folder], CONFORMANCE_CACHE=folder).cpu
        results = json.loads(Path(folder, "results.json").read_text())["results"]
        ours = per_value("conformance", seconds, sum(result["points"] for result in results))
    return verdict("ratio", ours / peer, at_most=0.2)


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:]))
