"""`--help` and a warm `eval` against importing NumPy, in CPU time. Exits 1 if a target is missed."""

import sys
from statistics import median

from measure import CONFORMANCE, measure, verdict

ROUNDS = 7
COMMANDS = {
    "import numpy": [sys.executable, "-c", "import numpy"],
    "--help": [*CONFORMANCE, "--help"],
    "eval": [*CONFORMANCE, "eval", "exp", "1.5", "--backend", "numpy"],
}


def main():
    # The first round warms the caches.
    rounds = [[measure(c, statuses=[0]).cpu for c in COMMANDS.values()] for _ in range(ROUNDS + 1)][1:]
    peer, *ours = seconds = [median(column) for column in zip(*rounds, strict=True)]
    print(", ".join(f"{name} {each:.3f} s" for name, each in zip(COMMANDS, seconds, strict=True)))
    return all([verdict("--help", ours[0] / peer, at_most=2), verdict("eval", ours[1] / peer, at_most=5)])


if __name__ == "__main__":
    sys.exit(not main())
