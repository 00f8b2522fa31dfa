"""Finds the patterns in a graph, and builds the graph that has their stable forms instead."""

import ast
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from conformance.diagnosing.patterns import PATTERNS, SPELLINGS, STABLE, USUAL
from conformance.program.arrays.formulas import widened
from conformance.program.arrays.node import Node, Operand, Source, apply, in_order, made_at
from conformance.program.arrays.rebuilding import with_operands
from conformance.tracing.trace import fitted

_OPERATORS: dict[type, str] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.USub: "neg"}


@dataclass(frozen=True)
class Match:
    unstable: str = ""
    stable: str = ""
    values: Mapping[str, Node] = field(default_factory=dict)
    axes: tuple[int, ...] = ()
    nodes: tuple[Node, ...] = ()  # those that the stable form replaces


@cache
def _parsed(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def _plain(node: Node) -> Node:
    """Without what leaves its values as they are."""
    while node.op in ("cast", "reshape", "broadcast", "via_logarithm") and node.operands[0].fmt.inexact:
        node = node.operands[0]
    if node.op == "*":  # PyTorch writes `1 / x` as 1 times the reciprocal
        return next((_plain(a) for a, b in (node.operands, node.operands[::-1]) if _number(b) == 1), node)
    return node


def _number(node: Node) -> complex | None:
    while node.op in ("cast", "broadcast"):
        node = node.operands[0]
    return node.params["value"].item() if node.op == "constant" and node.size == 1 else None


def _parts(pattern: ast.expr) -> tuple[str, list[ast.expr]]:
    if isinstance(pattern, ast.BinOp):
        return _OPERATORS[type(pattern.op)], [pattern.left, pattern.right]
    if isinstance(pattern, ast.UnaryOp):
        return _OPERATORS[type(pattern.op)], [pattern.operand]
    assert isinstance(pattern, ast.Call)
    return ast.unparse(pattern.func), pattern.args


def _readings(node: Node) -> Iterator[tuple[str, Sequence[Node], tuple[int, ...]]]:
    """The ways to see it: an operation, its operands, and the axes that it sums."""
    operands = node.operands
    yield node.op, operands, node.params.get("axes", ())
    if node.op in ("+", "*"):
        yield node.op, operands[::-1], ()
    if node.op == "*" and _plain(operands[0]) is _plain(operands[1]):
        yield "square", operands[:1], ()
    if node.op == "pow" and _number(operands[1]) == 0.5:
        yield "sqrt", operands[:1], ()
    if node.op == "/" and (total := _plain(operands[0])).op == "sum":
        terms, axes = total.operands[0], total.params["axes"]
        if _number(operands[1]) == math.prod(terms.shape[axis] for axis in axes):
            yield "mean", [terms], axes


def _matches(pattern: ast.expr, node: Node, found: Match) -> Iterator[Match]:
    if isinstance(pattern, ast.Constant):
        if _number(node) == pattern.value:
            yield found
    elif isinstance(pattern, ast.Name):
        if _plain(found.values.get(pattern.id, node)) is _plain(node):
            yield replace(found, values={pattern.id: node, **found.values})
    else:
        (name, parts), node = _parts(pattern), _plain(node)
        for op, operands, axes in _readings(node):
            if op == name and (not axes or found.axes in ((), axes)):
                so_far = [replace(found, axes=axes or found.axes, nodes=(*found.nodes, node))]
                for part, operand in zip(parts, operands, strict=True):
                    so_far = [match for each in so_far for match in _matches(part, operand, each)]
                yield from so_far


def matches_in(outputs: Sequence[Node]) -> dict[Node, Match]:
    """By the node of the whole expression. One that lies inside another is left out."""
    found: dict[Node, Match] = {}
    for node in reversed(in_order(outputs)):
        if _plain(node) is node and not any(node in match.nodes for match in found.values()):
            tried = (match for pair in PATTERNS for match in _matches(_parsed(pair[0]), node, Match(*pair)))
            if (match := next(tried, None)) and not _is_shifted_already(match):
                found[node] = match
    return dict(reversed(found.items()))


def _is_shifted_already(match: Match) -> bool:
    """As inside a library's own softmax."""
    x = _plain(match.values["x"])
    is_shifted = x.op == "-" and any(node.op == "max" for node in in_order([x.operands[1]])[-6:])
    return is_shifted and match.stable in ("softmax(x)", "logsumexp(x)")


def _built(pattern: ast.expr, values: Mapping[str, Node], axes: Sequence[int]) -> Operand:
    if isinstance(pattern, ast.Constant):
        return float(str(pattern.value))
    if isinstance(pattern, ast.Name):
        return values[pattern.id]
    name, parts = _parts(pattern)
    operands = [_built(part, values, axes) for part in parts]
    return STABLE[name](axes, *operands) if name in STABLE else apply(name, *operands)


def rewritten(outputs: Sequence[Node], matches: Mapping[Node, Match]) -> list[Node]:
    new: dict[Node, Node] = {}
    for node in in_order(outputs):
        operands = tuple(new.get(each, each) for each in node.operands)
        if match := matches.get(node):
            with made_at(Source(node.source.file, node.source.line, match.stable, node.source.module)):
                values = {name: widened(new.get(x, x)) for name, x in match.values.items()}
                stable = _built(_parsed(match.stable), values, match.axes)
                assert isinstance(stable, Node)
                new[node] = fitted(stable, node.shape, node.fmt)
        else:
            new[node] = with_operands(node, operands)
    return [new.get(output, output) for output in outputs]


def spelled(stable: str, library: str) -> str:
    class Spelling(ast.NodeTransformer):
        def visit_Call(self, call: ast.Call) -> ast.expr:
            name, arguments = ast.unparse(call.func), ", ".join(ast.unparse(self.visit(each)) for each in call.args)
            return _parsed(SPELLINGS[library].get(name, USUAL[library]).format(arguments, name=name))

    return ast.unparse(Spelling().visit(ast.parse(stable, mode="eval")))
