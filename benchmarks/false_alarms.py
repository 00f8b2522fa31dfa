"""How often does `compare` fail a sound kernel by chance?

    python benchmarks/false_alarms.py [--count N] [--first N]

It goes round the sound cases of `fused_kernels.py`. Each comparison has a seed of its own, for the example and for
`compare`. The exit status is 1 if any of them does not pass.
"""

import argparse
import sys

import torch
from fused_kernels import HALVES, ops_in

import conformance


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    given = parser.parse_args()
    torch.set_num_threads(1)
    ops = [op for half in HALVES for op in ops_in(half)]
    cases = [(op, *sound, dtype) for op in ops for *sound, dtypes, fault in op.kernels if not fault for dtype in dtypes]
    alarms = 0
    for seed in range(given.first, given.first + given.count):
        op, name, kernel, dtype = cases[seed % len(cases)]
        torch.manual_seed(seed)
        try:
            conformance.assert_matches(kernel, op.reference, tuple(op.example(dtype)), seed=seed, **op.options)
        except AssertionError as error:
            alarms += 1
            print(f"FALSE ALARM {op.reference.__name__}, {name}, {dtype}, seed {seed}\n{error}\n", flush=True)
    print(f"{alarms} of {given.count} comparisons of {min(len(cases), given.count)} sound cases did not pass")
    sys.exit(bool(alarms))


if __name__ == "__main__":
    main()
