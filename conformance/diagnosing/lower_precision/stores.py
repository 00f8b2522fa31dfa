"""Marks each place in a graph where a run in a lower precision stores a value in that precision."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePath

from conformance.engine.precision import Precision
from conformance.engine.sites import is_given
from conformance.program.arrays.node import Node, Source, in_order, made_at
from conformance.program.arrays.rebuilding import rebuilt, with_operands

# Whether each call gave 16 bits, in the order of the calls that have one source.
Widths = Mapping[Source, Sequence[bool]]


def layer_of(source: Source) -> str:
    """The innermost module, or the line where there is none."""
    return source.module or (f"{PurePath(source.file).name}:{source.line}" if source.file else "(top level)")


def is_store(node: Node) -> bool:
    return bool(node.params.get("is_store"))


def _store(x: Node, by: Node) -> Node:
    """A number in the source stays in the wider type that the call computes in."""
    if x.fmt.kind != "float" or x.fmt.bits <= 8 or (x.op == "constant" and not is_given(x)):
        return x
    with made_at(by.source):
        # A reshape is never computed in blocks, so a rounding sees the whole array, as a scale needs.
        return Node("reshape", (x,), x.shape, x.fmt, is_store=True)


def _results(outputs: Sequence[Node], call_of: Callable[[Node], object]) -> set[Node]:
    leaving = (x for node in in_order(outputs) for x in node.operands if call_of(x) != call_of(node))
    return {x for x in (*leaving, *outputs) if x.operands}


def _own_call(node: Node) -> object:
    """Two calls on one line have sources that are equal, but not the same."""
    return id(node.source)


def _calls(outputs: Sequence[Node]) -> dict[Source, list[object]]:
    found: dict[Source, dict[object, None]] = defaultdict(dict)
    for node in in_order(outputs):
        if node.operands and node.fmt.kind == "float":
            found[node.source][_own_call(node)] = None
    return {source: list(calls) for source, calls in found.items()}


def widths_in_the_graph(outputs: Sequence[Node], *, converts: bool) -> Widths:
    narrow = {_own_call(node) for node in _results(outputs, _own_call) if node.fmt.narrow}
    return {source: [converts or call in narrow for call in calls] for source, calls in _calls(outputs).items()}


def _wide_calls(outputs: Sequence[Node], widths: Widths) -> set[object]:
    """Where a run and the graph have different numbers of one line's calls, they are wide only if all were."""
    found: set[object] = set()
    for source, calls in _calls(outputs).items():
        seen = widths.get(source, [True])
        paired = seen if len(seen) == len(calls) else [any(seen)] * len(calls)
        found.update(call for call, is_narrow in zip(calls, paired, strict=True) if not is_narrow)
    return found


def has_products_in(outputs: Sequence[Node], precision: Precision) -> bool:
    calls = {node.source for node in in_order(outputs) if node.operation.is_product}
    return any(node.fmt is precision.works_in and node.source in calls for node in _results(outputs, _own_call))


def at_products(outputs: Sequence[Node]) -> list[Node]:
    def replacement(node: Node) -> Node:
        return with_operands(node, (_store(x, node) for x in node.operands)) if node.operation.is_product else node

    return rebuilt(outputs, replacement)


def at_calls(outputs: Sequence[Node], widths: Widths, *, converts: bool) -> list[Node]:
    """A narrow call stores what it reads and what it gives, and computes in float32 between the two.

    The calls that `widths` lacks are the steps of one fused call on their line. With `converts`, the arguments and
    weights are stored whoever reads them.
    """

    def call_of(node: Node) -> object:
        return _own_call(node) if node.source in widths else node.source.place

    results, wide, new = _results(outputs, call_of), _wide_calls(outputs, widths), dict[Node, Node]()
    # A store waits until a value is used, so that only the rows of a table that are looked up are rounded.
    given: set[Node] = set()
    from_outside: set[Node] = set()
    stores: dict[tuple[Node, object], Node] = {}

    def enters(x: Node, node: Node) -> bool:
        return not x.operands or x in from_outside or call_of(x) != call_of(node)

    def read(x: Node, node: Node) -> Node:
        if not (converts and x in given if call_of(node) in wide else enters(x, node)):
            return new[x]
        return stores.setdefault((x, call_of(node)), _store(new[x], node))

    for node in in_order(outputs):
        if is_given(node) or (node.operation.moves and not given.isdisjoint(node.operands)):
            given.add(node)
        if node.operation.moves and any(enters(x, node) for x in node.operands):
            from_outside.add(node)
        new[node] = with_operands(node, (new[x] if node.operation.moves else read(x, node) for x in node.operands))
        if node in results and call_of(node) not in wide:
            new[node] = _store(new[node], node)
    return [new[output] for output in outputs]
