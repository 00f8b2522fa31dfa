"""The order of evaluation. Runs of elementwise nodes on large arrays go block by block, to stay in the CPU's cache."""

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from conformance.program.arrays.node import Node
from conformance.program.arrays.strides import Shape

BLOCK = 2**15
_LONGEST_ROW = 4 * BLOCK

Block = tuple[slice, ...]


@dataclass(frozen=True)
class Stage:
    """One node, or several that are computed together in blocks of `shape`."""

    nodes: tuple[Node, ...]
    shape: Shape | None = None


def blocks(shape: Shape) -> list[Block]:
    """A row is cut only if it is very long."""
    whole = 0 if shape[-1] > _LONGEST_ROW else 1
    while whole < len(shape) and math.prod(shape[-whole - 1 :]) <= BLOCK:
        whole += 1
    if whole == len(shape):
        return [(slice(None),) * whole]
    *outer, cut = shape[: len(shape) - whole]
    length = max(BLOCK // math.prod(shape[len(shape) - whole :]), 1)
    starts = itertools.product(*map(range, outer), range(0, cut, length))
    return [
        (*(slice(at, at + 1) for at in lead), slice(start, start + length), *[slice(None)] * whole)
        for *lead, start in starts
    ]


def steps_to(node: Node, is_step: Callable[[Node], bool]) -> list[Node]:
    """As `in_order`, but it leaves out a node that is no step, and does not look behind it."""
    found, waiting = set(), [node]
    while waiting:
        if (each := waiting.pop()) not in found and is_step(each):
            found.add(each)
            waiting += each.operands
    return sorted(found, key=lambda each: each.serial)


def _is_pointwise(node: Node) -> bool:
    return node.operation.is_elementwise or node.op in ("input", "broadcast")


def _fits(node: Node, shape: Shape) -> bool:
    if node.shape == shape:
        return _is_pointwise(node)
    if node.shape != (*shape[:-1], 1) or shape[-1] > _LONGEST_ROW:
        return False
    return _is_pointwise(node) or (node.params.get("axes") == (len(shape) - 1,) and node.operands[0].shape == shape)


def schedule(order: Sequence[Node]) -> list[Stage]:
    """Large elementwise nodes wait until nothing else is ready, so that as many as possible go together.

    An operand that is not among the nodes is taken as known.
    """
    readers: dict[Node, list[Node]] = defaultdict(list)
    lacking = dict.fromkeys(order, 0)
    for node in order:
        for operand in filter(lacking.__contains__, node.operands):
            readers[operand].append(node)
            lacking[node] += 1
    ready: list[tuple[bool, int, Node]] = []

    def offer(node: Node) -> None:
        heapq.heappush(ready, (_is_pointwise(node) and node.size > 2 * BLOCK, node.serial, node))

    for node in order:
        if not lacking[node]:
            offer(node)
    steps = []
    while ready:
        is_large, _, first = heapq.heappop(ready)
        nodes = [first]
        if is_large:
            nodes += [node for _, _, node in ready if _fits(node, first.shape)]
            ready[:] = sorted(entry for entry in ready if not _fits(entry[2], first.shape))
        for node in nodes:  # grows as its members' readers join it
            for reader in readers[node]:
                lacking[reader] -= 1
                if not lacking[reader]:
                    nodes.append(reader) if is_large and _fits(reader, first.shape) else offer(reader)
        steps.append(Stage(tuple(sorted(nodes, key=lambda node: node.serial)), first.shape if is_large else None))
    return steps
