"""Builds the graph in which a custom gradient gives way to the derivative of its own forward pass.

docs/concepts/diagnose-rules.md says which custom gradients are meant to be something else, and so stay as they are.
"""

from collections.abc import Collection, Sequence

from conformance.program.arrays.node import Node, Source, in_order, placeholder, stop_gradient
from conformance.program.arrays.rebuilding import rebuilt, with_operands
from conformance.program.arrays.schedule import steps_to

_OF_JAX = ("custom_jvp_call", "custom_vjp_call")
_NEUTRAL = {"*": 1, "+": 0}


def _is_custom(node: Node) -> bool:
    """PyTorch names the gradient of an `autograd.Function` after its class."""
    return node.op == "own_gradient" and (node.source.call in _OF_JAX or node.source.call.endswith("Backward"))


def custom_calls(outputs: Sequence[Node]) -> list[Source]:
    return list(dict.fromkeys(node.source for node in in_order(outputs) if _is_custom(node) and node.has_gradient))


def with_derivatives(outputs: Sequence[Node], calls: Collection[Source]) -> list[Node]:
    return rebuilt(outputs, lambda node: _derived(node) if _is_custom(node) and node.source in calls else node)


def _derived(node: Node) -> Node:
    value, arguments = _value_of(node), node.operands[1:]
    if any(_unchanged(value) is _unchanged(x) for x in arguments):
        return node
    # The forward pass may read an argument through another view of its memory.
    moving = {_base(x) for x in _differentiated(node)}
    new = {_base(x): stop_gradient(_base(x)) for x in arguments} | {x: x for x in moving}
    for step in steps_to(value, lambda each: each not in new):
        operands = [new[each] for each in step.operands]
        if step.params.get("is_inside_a_function") or step.op == "via_logarithm":
            new[step] = operands[0]
        elif not operands or step.params.get("is_convention"):
            new[step] = stop_gradient(step)
        elif step.op == "own_gradient" and step.source.call.endswith("_"):  # a write that autograd did not see
            new[step] = _value_of(with_operands(step, operands))
        else:
            new[step] = with_operands(step, operands)
    forward = new[value]
    return forward if forward.has_gradient and not _quantises(forward, moving) else node


def _value_of(own_gradient: Node) -> Node:
    value = own_gradient.operands[0]
    return value.operands[0] if value.op == "stop_gradient" else value


def _differentiated(node: Node) -> list[Node]:
    """JAX differentiates every float, so there a gradient of zero beside others says that an argument is fixed."""
    wrt = [at for at, x in enumerate(node.operands) if at and x.has_gradient]
    if node.source.call in _OF_JAX and len(wrt) > 1:
        gradients = node.params["pull_back"](node, placeholder(node.shape, node.fmt), wrt)
        wrt = [at for at, each in zip(wrt, gradients, strict=True) if each and each.is_variable] or wrt
    return [node.operands[at] for at in wrt]


def _base(node: Node) -> Node:
    while node.operation.is_view:
        node = node.operands[0]
    return node


def _unchanged(node: Node) -> Node:
    """Without the last steps, if they only copy it."""
    while True:
        if node.op in ("reshape", "cast", "stop_gradient") and not _is_step(node):
            node = node.operands[0]
        elif node.op in _NEUTRAL and len(others := [x for x in node.operands if not _is_neutral(x, node.op)]) == 1:
            node = others[0]
        else:
            return node


def _is_neutral(node: Node, op: str) -> bool:
    return node.exact_value is not None and bool((node.exact_value == _NEUTRAL[op]).all())


def _is_step(node: Node) -> bool:
    is_coarse = not node.fmt.inexact or node.fmt.bits <= 8
    return node.operation.is_discrete or (is_coarse and any(x.fmt.inexact for x in node.operands))


def _quantises(value: Node, arguments: Collection[Node]) -> bool:
    """Whether an argument reaches the value only through steps, and through a scale that is taken from it."""
    nodes = steps_to(value, lambda each: each not in arguments)
    for argument in arguments:
        reached, smoothly, has_step = {argument}, {argument}, False
        for node in nodes:
            if reached.isdisjoint(node.operands) or node.op == "stop_gradient":
                continue
            reached.add(node)
            spreads = node.operation.is_elementwise or node.op == "broadcast"
            least = min(node.size, argument.size) if spreads else 0
            if _is_step(node):
                has_step = True
            elif any(x in smoothly and (x.size >= least or _base(x) is argument) for x in node.operands):
                smoothly.add(node)
        if has_step and value not in smoothly:
            return True
    return False
