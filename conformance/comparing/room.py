"""Refuses a comparison that would not fit in memory, before it begins."""

import math
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from conformance.errors import UsageError
from conformance.program.arrays.evaluation import Program
from conformance.program.arrays.node import Node
from conformance.program.arrays.schedule import schedule

# For each output: its truth, two measures of the noise, a noise run, the kernel's answer and its errors.
_COPIES_OF_AN_OUTPUT = 6
# A noise run holds a value, its noise and their sum.
_COPIES_IN_A_STEP = 3
OUT_OF_MEMORY = "there is not enough memory for the exact answer; use a smaller example"
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def _bytes(node: Node) -> int:
    if node.operation.is_view:
        return 0
    return node.size * (node.fmt.dtype.itemsize if not node.fmt.inexact else 16 if node.fmt.kind == "complex" else 8)


def bytes_needed(program: Program) -> int:
    """An estimate of the most that a noise run holds at once."""
    left, live, peak = program.readings + Counter(program.outputs), set[Node](), 0
    held = 0
    for step in schedule(program.nodes):
        left.subtract(read := [operand for node in step.nodes for operand in node.operands])
        live.update(kept := [node for node in step.nodes if left[node]])
        made = sum(map(_bytes, kept))
        peak = max(peak, held + made * (_COPIES_IN_A_STEP if step.shape is None else 1))
        finished = {node for node in read if not left[node]} & live
        live -= finished
        held += made - sum(map(_bytes, finished))
    return peak + _COPIES_OF_AN_OUTPUT * sum(node.size * 8 for node in program.outputs)


def bytes_free() -> float:
    process = psutil.Process()
    limits = [psutil.virtual_memory().available, math.inf]
    if hasattr(process, "rlimit") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        limits.append(cap - process.memory_info().vms)
    with suppress(OSError, ValueError):  # there is no container, or it has no limit
        limits.append(int(_CONTAINER_LIMIT.read_text()) - process.memory_info().rss)
    return float(min(limits))


def require_room(program: Program) -> None:
    if (needed := bytes_needed(program)) > (free := bytes_free()):
        largest = max(program.nodes, key=_bytes)
        raise UsageError(
            f"the exact answer would take about {needed / 1e9:.3g} GB of memory, and {free / 1e9:.3g} GB is free; "
            f"use a smaller example. Its largest array has the shape {list(largest.shape)}, at {largest.source}"
        )
