"""Follows one call's rounding through the graph, and says in words what comes of it."""

import math
from dataclasses import dataclass

import numpy as np

from conformance.diagnosing.attempt import Attempt
from conformance.diagnosing.conditioning import norm
from conformance.diagnosing.emulation import Overflows, ValueSampler, may_round
from conformance.formats import FLOAT64, Array
from conformance.program.arrays.evaluation import Place, Program, Rounding
from conformance.program.arrays.node import Node, Source, in_order

_NOUNS = {
    **dict.fromkeys(("sub", "rsub", "subtract"), "subtraction"),
    **dict.fromkeys(("div", "divide", "true_divide"), "division"),
    **dict.fromkeys(("mul", "multiply"), "product"),
    **dict.fromkeys(("mm", "bmm", "addmm", "matmul", "dot_general"), "matrix product"),
    **dict.fromkeys(("to_copy", "astype", "convert_element_type"), "cast"),
    **dict.fromkeys(("pow", "power", "integer_pow"), "power"),
    **dict.fromkeys(("clamp", "clamp_min", "clamp_max", "clip"), "clamp"),
    "add": "addition",
    "reduce_sum": "sum",
    "logistic": "sigmoid",
}
_CANCEL = ("+", "-", "sum", "matmul")
_LEAST_RANK = 8


def op_name(source: Source) -> str:
    """`sigmoid`, for `aten.sigmoid`"""
    return source.call.rpartition(".")[2].strip("_")


def noun(source: Source) -> str:
    return _NOUNS.get(op_name(source), op_name(source))


def sampled(attempt: Attempt, program: Program, rounding: Rounding) -> dict[Node, Array]:
    attempt.run(program, sampling := ValueSampler(rounding))
    return sampling.samples()


def relative_error(value: Array, exact: Array) -> float:
    """In norm, over the elements whose truth is finite."""
    kept = np.isfinite(exact)
    with np.errstate(all="ignore"):
        error, size = norm(value[kept] - exact[kept]), norm(exact[kept])
    return math.inf if math.isnan(error) or (error and not size) else error / (size or 1)


@dataclass
class Story:
    note: str = ""  # what the call does, and what comes of that
    condition: str = ""  # on the call's input
    last: Source | None = None  # the call where the harm shows
    is_inside: bool = False  # that is the same call, which has several steps


class Events:
    def __init__(self, attempt: Attempt, at: int) -> None:
        self._attempt, self._program = attempt, attempt.program(at)
        self._is_nonfinite = bool(attempt.verdicts[at].nonfinite)
        self._forward = set(in_order(attempt.reference.trace.outputs.values()))
        self._exact = sampled(attempt, self._program, Rounding())

    def undefined(self) -> tuple[Source, Story] | None:
        """The call that gives a NaN or an infinity even with no rounding at all."""
        for node in reversed(self._program.nodes):
            if node in self._exact and may_round(node) and node not in self._forward and self._begins_here(node):
                return node.source, Story("has no finite slope at its input, so the gradient is NaN")
        return None

    def _begins_here(self, node: Node) -> bool:
        finite = [np.isfinite(self._exact[each]).all() for each in (node, *node.operands) if each in self._exact]
        return not finite[0] and all(finite[1:])

    def hidden_overflow(self, call: Source) -> Story:
        """For a call that overflows, though the result is finite."""
        self._attempt.run(self._program, overflows := Overflows({call}))
        self._attempt.run(self._program, unharmed := Overflows(()))
        first = min(overflows.makers, key=lambda node: node.serial)
        story = self.story(call)
        story.note = f"{'' if first in self._forward else 'its gradient '}overflows {first.fmt.name}"
        if hiders := overflows.hiders - unharmed.hiders:
            story.last = (hider := min(hiders, key=lambda node: node.serial)).source
            story.note += f"; {self._name(hider, first)} then hides the infinity"
        story.is_inside = story.is_inside and story.last == call
        return story

    def story(self, call: Source) -> Story:
        values = sampled(self._attempt, self._program, self._attempt.emulation({call}))
        own = [node for node in self._program.nodes if node.source == call and may_round(node)]
        story, node = self._what_it_does(own, values)
        later = [each for each in self._program.nodes if each in values and each.serial > node.serial]
        if self._is_nonfinite:
            self._add_first_nonfinite(story, node, later, values)
        else:
            self._add_largest_gain(story, node, later, values)
            story.is_inside = story.last == call and len({each.op for each in own if each in self._forward}) > 2
        return story

    def _what_it_does(self, own: list[Node], values: dict[Node, Array]) -> tuple[Story, Node]:
        for node in own:
            value, exact = values[node], self._exact[node]
            whose = "" if node in self._forward else "its gradient "
            if not (self._is_nonfinite or relative_error(value, exact) > 4 * node.fmt.eps):
                continue
            for words, where in (
                (f"overflows {node.fmt.name}", np.isinf(value) & np.isfinite(exact)),
                ("underflows to 0", (value == 0) & (exact != 0) & (np.abs(exact) < node.fmt.tiny)),
            ):
                if where.any():
                    return Story(whose + words, self._condition(node, where)), node
            if node.params.get("zero_wins") and (np.isnan(value) & (exact == 0)).any():
                return Story("has no finite slope where its result is not used, and 0 times that is NaN"), node
        node = min(own, key=lambda node: (node not in self._forward, node.fmt.precision))
        return Story(f"{'' if node in self._forward else 'its gradient '}rounds to {node.fmt.name}"), node

    def _condition(self, node: Node, where: Array) -> str:
        """For an elementwise call of one array: where between 0 and the mildest such input its trouble begins."""
        variable = {each for each in node.operands if each.is_variable}
        others = [each for each in node.operands if not each.is_variable and (each.op != "constant" or each.size != 1)]
        if len(variable) != 1 or others or node not in self._forward or not node.operation.is_elementwise:
            return ""
        x = self._exact.get(variable.pop())
        if x is None or x.shape != where.shape or np.iscomplexobj(x):
            return ""

        def is_troubled(at: float) -> bool:
            operands = [np.array([at]) if each.is_variable else each.params["value"] for each in node.operands]
            exact = node.compute(operands, (1,))
            value = self._attempt.emulation().result(node, operands, exact, Place())
            return bool(np.isinf(value).any() or (exact.any() and not value.any()))

        good, bad = 0.0, float(min(x[where], key=abs))
        with np.errstate(all="ignore"):
            if is_troubled(bad * 2.0**-20):
                return ""
            for _ in range(20):
                good, bad = (good, middle) if is_troubled(middle := (good + bad) / 2) else (middle, bad)
            if is_troubled(-bad):
                return f"its input is beyond about ±{abs(bad):.3g}"
        return f"its input is {'above' if bad > 0 else 'below'} about {bad:.3g}"

    def _name(self, node: Node, first: Node) -> str:
        source = node.source
        if source.file == first.source.file:
            place = f" on line {source.line}" if source.file else ""
        else:
            place = f" at {source}"
        return f"the {'' if node in self._forward else 'gradient of the '}{noun(source)}{place}"

    def _add_first_nonfinite(self, story: Story, first: Node, later: list[Node], values: dict[Node, Array]) -> None:
        had_nan, had_infinity = np.isnan(values[first]).any(), np.isinf(values[first]).any()
        for node in later if not had_nan else ():
            value = values[node]
            new = np.isfinite(self._exact[node]) & (np.isnan(value) if had_infinity else ~np.isfinite(value))
            if new.any():
                shown = value[new][0].real
                story.note += f"; {self._name(node, first)} then gives {'NaN' if np.isnan(shown) else shown}"
                story.last = node.source
                return

    def _add_largest_gain(self, story: Story, first: Node, later: list[Node], values: dict[Node, Array]) -> None:
        errors = {node: relative_error(values[node], self._exact[node]) for node in (first, *later)}
        inherited = {node: max((errors.get(each, 0.0) for each in node.operands), default=0.0) for node in later}
        # The samples are float64, so they do not show one rounding to that dtype.
        gains = {node: errors[node] / max(size, FLOAT64.eps / 4) for node, size in inherited.items() if size < math.inf}
        # Other operations also seem to gain, when they only give the small elements more weight.
        ranks = {node: gain * (4 if node.op in _CANCEL else 1) for node, gain in gains.items()}
        if ranks and ranks[node := max(ranks, key=ranks.__getitem__)] >= _LEAST_RANK and gains[node] > 2:
            bits = f"{min(math.log2(gains[node]), first.fmt.precision):.0f} bits"
            verb = "cancels" if node.op in _CANCEL else "magnifies that, and loses"
            story.note += f"; {self._name(node, first)} then {verb} {bits}"
            story.last = node.source
