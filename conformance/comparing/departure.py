"""Finds where the graph of a port or an export first computes something that the reference's graph does not.

The two may take other steps in other layouts. So arrays are matched by their sorted values, and a step counts as
right if any later one that depends on it has a match.
"""

import linecache
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.distance import cdist

from conformance.comparing.handing import Handing
from conformance.comparing.layers import LayerReport
from conformance.comparing.options import FunctionPair
from conformance.formats import Array, format_of
from conformance.libraries.caller import Function, FunctionCall, KernelLibrary, Library
from conformance.libraries.choice import library_for
from conformance.libraries.graph_function import GraphFunction
from conformance.program.arrays.evaluation import Program
from conformance.program.arrays.node import Node, Source, in_order, placeholder

_BINS, _FILL = 1024, 1e8
# Two arrays match if they are this many times closer than the outputs are.
_CLOSER = 30
# The graphs must explain this share of the kernel's error. If not, it comes from how the kernel runs.
_EXPLAINED = 1 / 3
# Among this many steps from where the graphs part, two that are this close are meant to be the same.
_NEXT_STEPS, _ALIKE = 12, 0.3


@dataclass
class _Computed:
    outputs: dict[str, Array]
    nodes: list[Node]  # in the order in which they were made
    profiles: dict[Node, Array]


def _without_fills(x: Array) -> Array:
    """Masks are filled with any huge value."""
    return np.where(np.abs(x) < _FILL, x, 0)


def _profile(x: Array) -> Array:
    ordered = np.sort(_without_fills(x.real), axis=None)
    return np.add.reduceat(ordered, np.linspace(0, x.size, min(x.size, _BINS), endpoint=False).astype(int))


def _gap(got: Array, want: Array) -> float:
    got, want = (_without_fills(format_of(x.dtype).widen(x)) for x in (got, want))
    return float(np.linalg.norm(got - want) / (np.linalg.norm(want) or 1)) if got.shape == want.shape else np.inf


def _graph(function: Function, library: KernelLibrary, call: FunctionCall) -> _Computed | None:
    inputs = [placeholder(x.shape, format_of(x.dtype)) for x in call.values]
    if isinstance(function, GraphFunction):
        count = sum(bool(leaf.argument) for leaf in call.leaves)
        outputs = function.trace(inputs[:count], call.values[:count]).outputs
    elif isinstance(library, Library):
        outputs = library.trace(function, call, inputs).outputs
    else:
        return None
    nodes = sorted(in_order(outputs.values()), key=lambda node: node.serial)
    steps = [x for x in nodes if x.is_variable and x.fmt.inexact and x.operands and x.size and not x.operation.moves]
    values = Program([*outputs.values(), *steps]).run(dict(zip(inputs, call.values, strict=True)))
    profiles = {node: _profile(x) for node, x in zip(steps, values[len(outputs) :], strict=True)}
    return _Computed(dict(zip(outputs, values, strict=False)), nodes, {x: p for x, p in profiles.items() if p.any()})


def _nearest(own: Mapping[Node, Array], theirs: Mapping[Node, Array]) -> dict[Node, tuple[float, Node]]:
    """For each step that has any of its size on the other side."""
    by_size: dict[int, list[Node]] = defaultdict(list)
    for node in theirs:
        by_size[node.size].append(node)
    found: dict[Node, tuple[float, Node]] = {}
    for size, candidates in by_size.items():
        if nodes := [node for node in own if node.size == size]:
            targets = np.array([theirs[x] for x in candidates])
            gaps = cdist([own[x] for x in nodes], targets) / np.linalg.norm(targets, axis=1)
            found |= {x: (float(row.min()), candidates[row.argmin()]) for x, row in zip(nodes, gaps, strict=True)}
    return found


def _first_unmatched(graph: _Computed, other: _Computed, limit: float) -> dict[Node, Array]:
    matched = [node for node, (gap, _) in _nearest(graph.profiles, other.profiles).items() if gap <= limit]
    right = set(in_order(matched))
    return {x: graph.profiles[x] for x in [x for x in graph.profiles if x not in right][:_NEXT_STEPS]}


def _departure(own: _Computed, theirs: _Computed, answers: Mapping[str, Array]) -> tuple[Node, Node | None] | None:
    """The kernel's step and the reference's. `answers` are the kernel's real ones, by the reference's names."""
    error, name = max((_gap(x, theirs.outputs[name]), name) for name, x in answers.items() if name in theirs.outputs)
    want = theirs.outputs[name]
    exact = min(own.outputs.values(), key=lambda x: _gap(x, answers[name]))
    if not _EXPLAINED * error < _gap(exact, want) < np.inf:
        return None
    limit = _gap(_profile(exact), _profile(want)) / _CLOSER
    steps, their_steps = _first_unmatched(own, theirs, limit), _first_unmatched(theirs, own, limit)
    nearest = _nearest(steps, their_steps)
    alike = ((node, nearest[node][1]) for node in steps if node in nearest and nearest[node][0] < _ALIKE)
    return next(alike, None) or next(((node, next(iter(their_steps), None)) for node in steps), None)


def find_departure(subject: FunctionPair, call: FunctionCall, handing: Handing) -> LayerReport:
    kernel, reference, library = subject.kernel, subject.reference, library_for((subject.examples[0], subject.kwargs))
    answers = dict(zip(call.outputs, map(np.asarray, handing.call(kernel, call, reference).outputs), strict=True))
    with handing.surroundings(call):
        own = _graph(kernel, handing.library, handing.translated(call))
    theirs = own and _graph(reference, library, call)
    if own and theirs and (found := _departure(own, theirs, answers)):
        source = found[1].source if found[1] else Source()
        # A module that the reference only calls is traced under the name of its class.
        is_inside = library.has_layers(reference) and not hasattr(getattr(reference, "__self__", reference), "forward")
        source = replace(source, module=source.module.partition(".")[2]) if is_inside else source
        return _report(found[0].source, source, isinstance(kernel, GraphFunction))
    arguments: Sequence[Array] = [x for leaf, x in zip(call.leaves, call.values, strict=True) if leaf.argument]
    if isinstance(kernel, GraphFunction) and (wrong := kernel.first_wrong_node(arguments)):
        return LayerReport(path=wrong[0], note=f"{wrong[0]} is the first that is wrong on its own inputs: {wrong[1]}")
    return LayerReport()


def _report(own: Source, theirs: Source, is_a_graph: bool) -> LayerReport:
    lines = [f"{f'{own.module} ({own.call})' if is_a_graph else own} is the first step that departs from the reference"]
    lines += [f"  {code}"] if not is_a_graph and (code := linecache.getline(own.file, own.line).strip()) else []
    if place := ", ".join(filter(None, [theirs.module, theirs.call, theirs.file and f"at {theirs}"])):
        lines.append(f"the reference is then in {place}")
    return LayerReport(path=(own if is_a_graph else theirs).module or None, note="\n".join(lines))
