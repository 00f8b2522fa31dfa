"""What a search finds in glibc's float64 functions, against the largest errors known. Exits 1 under 90% of any.

    python benchmarks/search_against_known.py [--seconds 30] [--seed 0] [OP ...]

The known errors are those of glibc 2.36 on x86-64, at the inputs that Innocente and Zimmermann's search found. Only the
errors stand here, and the search is given nothing but the function's name.
"""

import argparse
import json
import platform
import sys
import tempfile
from pathlib import Path

from measure import CONFORMANCE, measure, verdict

GLIBC = "2.36"
KNOWN_ULP = {
    "acosh": 2.24, "asinh": 1.91, "cbrt": 3.66, "sinh": 1.92, "erf": 1.42, "erfc": 5.09, "log10": 1.62, "tan": 0.618,
}  # fmt: skip


def search(op, seconds, seed):
    """The largest error, and the CPU time that the command had."""
    with tempfile.TemporaryDirectory() as folder:
        selection = ["--impl", f"libm.so.6:{op}", "--op", op, "--dtype", "float64", "--check", "forward"]
        cost = measure(
            [*CONFORMANCE, "search", *selection, "--seconds", seconds, "--seed", seed, "--jobs", 1, "--out", folder]
        )
        (result,) = json.loads(Path(folder, "results.json").read_text())["results"]
    return result["max_ulp"], cost.cpu


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ops", nargs="*", metavar="OP")
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if not set(options.ops) <= set(KNOWN_ULP):
        parser.error(f"choose among {', '.join(KNOWN_ULP)}")
    if (platform.libc_ver(), platform.machine()) != (("glibc", GLIBC), "x86_64"):
        print(f"This is not glibc {GLIBC} on x86-64, so its functions may have other errors than the known ones.")
    shares = []
    print(f"{'op':7}{'known':>7}{'found':>8}{'share':>8}{'CPU s':>7}")
    for op in options.ops or KNOWN_ULP:
        found, cpu = search(op, options.seconds, options.seed)
        shares.append(found / KNOWN_ULP[op])
        print(f"{op:7}{KNOWN_ULP[op]:7.3g}{found:8.3f}{shares[-1]:8.1%}{cpu:7.1f}", flush=True)
    return verdict("the least share", min(shares), at_least=0.9)


if __name__ == "__main__":
    sys.exit(not main())
