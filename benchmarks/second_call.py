"""A second `assert_conforms` in one process against the first. Exits 1 if the target is missed.

    python benchmarks/second_call.py [BACKEND]

Each round is a new process with an empty cache, which has imported the library and conformance before the clock starts.
It checks the value and the gradient of `exp`, then does so again, then goes on to `log`, whose references are not
cached yet. A call's cost is the CPU time of the process and of all that it started, including those that stay alive.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from statistics import median

import psutil
from measure import verdict

ROUNDS = 3
CALLS = {"first": "exp", "second": "exp", "another op": "log"}
NAMESPACES = {"torch": "torch", "jax": "jax.numpy", "numpy": "numpy"}


def cpu_seconds():
    ours = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in [ours, *ours.children(recursive=True)])


def one_round(backend):
    from conformance import assert_conforms

    namespace, costs = import_module(NAMESPACES[backend]), []
    for op in CALLS.values():
        function = getattr(namespace, op)
        cpu, wall = cpu_seconds(), time.perf_counter()
        assert_conforms(lambda x, function=function: function(x), op, backend=backend)
        wall = time.perf_counter() - wall
        costs.append((cpu_seconds() - cpu, wall))
    return costs


def main(backend="torch"):
    rounds = []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, __file__, "--round", backend]
            rounds.append(json.loads(subprocess.check_output(command, env=os.environ | {"CONFORMANCE_CACHE": cache})))
    costs = [[median(each) for each in zip(*call, strict=True)] for call in zip(*rounds, strict=True)]
    print(f"{'call':12}{'CPU s':>8}{'ratio':>7}{'wall s':>8}{'ratio':>7}")
    for name, (cpu, wall) in zip(CALLS, costs, strict=True):
        print(f"{name:12}{cpu:8.2f}{cpu / costs[0][0]:7.3f}{wall:8.2f}{wall / costs[0][1]:7.3f}")
    return verdict("second call, CPU time", costs[1][0] / costs[0][0], at_most=0.15)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--round"]:
        print(json.dumps(one_round(sys.argv[2])))
    else:
        sys.exit(not main(*sys.argv[1:]))
