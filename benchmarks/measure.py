"""What a command costs, with every process that it starts. Linux only."""

import ctypes
import math
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

CONFORMANCE = [str(Path(sys.executable).with_name("conformance"))]
PR_SET_CHILD_SUBREAPER = 36


class Cost(NamedTuple):
    cpu: float
    wall: float
    megabytes: float  # the peak of its largest process
    output: str


def measure(command, *, statuses=(0, 1), **environment):
    # Workers that outlive their parent by a moment become our children, so their time is counted too.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    start = time.perf_counter()
    process = subprocess.Popen(
        list(map(str, command)),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | environment,
    )
    output = process.stdout.read().decode()
    _, status, usage = os.wait4(process.pid, 0)
    wall, usages = time.perf_counter() - start, [usage]
    process.returncode = os.waitstatus_to_exitcode(status)
    with suppress(ChildProcessError):
        while True:
            usages.append(os.wait4(-1, 0)[2])
    if process.returncode not in statuses:
        sys.exit(f"{' '.join(map(str, command))} ended with status {process.returncode}:\n{output}")
    cpu = sum(each.ru_utime + each.ru_stime for each in usages)
    return Cost(cpu, wall, max(each.ru_maxrss for each in usages) / 1024, output)


def geometric_mean(values):
    return math.exp(sum(map(math.log, values)) / len(values))


def verdict(name, value, *, at_most=math.inf, at_least=-math.inf):
    """Prints a figure beside its target, and says whether it meets that."""
    met = at_least <= value <= at_most
    target = f"at most {at_most:g}" if at_most < math.inf else f"at least {at_least:g}"
    print(f"{name}: {value:.3g} ({target}: {'met' if met else 'MISSED'})")
    return met
