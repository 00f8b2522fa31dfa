"""Does `diagnose` fail unstable functions, blame a guilty line first, and pass their stable twins?

    python benchmarks/unstable_functions.py [--seeds N] [--verbose] [NAME ...]

The functions are in `unstable_pairs.py`. The exit status is 1 if a twin fails, or if under 90% are blamed rightly.
"""

import argparse
import sys

import torch
from unstable_pairs import PAIRS

import conformance


def failures(function, example, options, seed, verbose):
    torch.manual_seed(seed)
    results = conformance.diagnose(function, example(), seed=seed, quiet=not verbose, **options)
    if not all(result.was_judged for result in results):
        raise SystemExit(f"{function.__name__} was not judged")
    return [finding for result in results for finding in result.findings if not finding.tolerated]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--verbose", action="store_true")
    given = parser.parse_args()
    pairs = [pair for pair in PAIRS if not given.names or pair[0].__name__ in given.names]
    failed = blamed = advised = alarms = 0
    for unstable, twin, example, options in pairs:
        for seed in range(given.seeds):
            found = failures(unstable, example, options, seed, given.verbose)
            of_twin = failures(twin, example, options, seed, verbose=False)
            first = found[0].blame[0] if found and found[0].blame else None
            is_guilty = bool(first and first.code.endswith("# guilty"))
            failed, blamed, alarms = failed + bool(found), blamed + is_guilty, alarms + bool(of_twin)
            advised += bool(found and found[0].diagnosis.advice)
            verdict = "guilty" if is_guilty else "WRONG LINE" if found else "MISSED"
            print(f"{unstable.__name__:28}{verdict:12}{f'{first.op}: {first.note}' if first else ''}", flush=True)
            for finding in of_twin:
                print(f"  ITS TWIN FAILS on {finding.region}: {finding.message} {finding.blame[:1]}")
    total = len(pairs) * given.seeds
    print(f"\nOf {total} ({len(pairs)} functions, {given.seeds} seed(s)), {failed} fail, {blamed} with a guilty line")
    print(f"blamed first, and {advised} with checked advice. {alarms} stable twins fail.")
    sys.exit(bool(alarms) or blamed < 0.9 * total)


if __name__ == "__main__":
    main()
