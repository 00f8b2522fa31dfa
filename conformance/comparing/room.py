"""Refuses a comparison that would not fit in memory, before it begins."""

import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from conformance.engine.model import Model
from conformance.errors import UsageError
from conformance.program.arrays.evaluation import RunStep, steps_of
from conformance.program.arrays.node import Node
from conformance.program.arrays.pieces import GraphRegion

# For each output: its truth, two measures of the noise, a noise run, the kernel's answer and its errors.
_COPIES_OF_AN_OUTPUT = 6
# A noise run holds a value, its noise and their sum.
_COPIES_IN_A_STEP = 3
OUT_OF_MEMORY = "there is not enough memory for the exact answer; use a smaller example"
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def _bytes(node: Node) -> int:
    return 0 if node.operation.is_view else _bytes_of_a_copy(node)


def _bytes_of_a_copy(node: Node) -> int:
    return node.size * (node.fmt.dtype.itemsize if not node.fmt.inexact else 16 if node.fmt.kind == "complex" else 8)


def _most_held(steps: Sequence[RunStep]) -> int:
    live: dict[Node, int] = {}
    held = peak = 0
    for stage, kept, finished in steps:
        live |= {node: _bytes_of_a_copy(node) if isinstance(stage, GraphRegion) else _bytes(node) for node in kept}
        made = sum(live[node] for node in kept)
        if isinstance(stage, GraphRegion):
            working = made + _most_held(steps_of(stage.stages, kept)) // stage.count
        elif stage.shape is None:  # a step that rounds reads its operands with noise
            read = (operand for node in stage.nodes if node.rounds for operand in node.operands)
            working = max(made * _COPIES_IN_A_STEP, made + sum(map(_bytes_of_a_copy, read)))
        else:
            working = made
        peak = max(peak, held + working)
        held += made - sum(live.pop(node, 0) for node in finished)
    return peak


def bytes_needed(model: Model) -> int:
    """An estimate of the most that a noise run holds at once."""
    watch, outputs = model.watch, model.program.outputs
    # Most of the exact values that it looks at are kept in float32.
    watched = sum(map(_bytes, watch.kept)) + sum(_bytes(node) // region.count for node, region in watch.anew.items())
    return _most_held(model.program.steps) + watched // 2 + _COPIES_OF_AN_OUTPUT * sum(x.size * 8 for x in outputs)


def bytes_free() -> float:
    process = psutil.Process()
    limits = [psutil.virtual_memory().available, math.inf]
    if hasattr(process, "rlimit") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        limits.append(cap - process.memory_info().vms)
    with suppress(OSError, ValueError):  # there is no container, or it has no limit
        limits.append(int(_CONTAINER_LIMIT.read_text()) - process.memory_info().rss)
    return float(min(limits))


def require_room(model: Model) -> None:
    if (needed := bytes_needed(model)) > (free := bytes_free()):
        largest = max(model.program.nodes, key=_bytes)
        raise UsageError(
            f"the exact answer would take about {needed / 1e9:.3g} GB of memory, and {free / 1e9:.3g} GB is free; "
            f"use a smaller example. Its largest array has the shape {list(largest.shape)}, at {largest.source}"
        )
