"""Einstein's notation, which NumPy and ONNX read alike."""

from collections.abc import Sequence
from typing import Any

from conformance.program.arrays import moving, reducing
from conformance.program.arrays.node import Node


def _without_repeats(x: Node, labels: list[Any]) -> tuple[Node, list[Any]]:
    """Axes with one label stand for their diagonal."""
    sizes = dict(zip(labels, x.shape, strict=True))
    if len(sizes) == len(labels):
        return x, labels
    once = list(sizes)
    return moving.gather(x, [moving.positions(tuple(sizes.values()), once.index(label)) for label in labels]), once


def einsum(subscripts: str, operands: Sequence[Node]) -> Node:
    left, arrow, right = subscripts.replace(" ", "").partition("->")

    def labels(text: str, ndim: int) -> list[Any]:
        before, dots, after = text.partition("...")
        return [*before, *range((len(before + after) - ndim) * bool(dots), 0), *after]

    terms = [(x, labels(text, x.ndim)) for x, text in zip(operands, left.split(","), strict=True)]
    once = "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    right = right if arrow else "..." + once
    unnamed = {label for _, axes in terms for label in axes if isinstance(label, int)}
    wanted = labels(right, len(right.replace("...", "")) + len(unnamed))
    terms = [_without_repeats(x, axes) for x, axes in terms]

    def without_lone_axes(x: Node, axes: list[Any], needed: set[Any]) -> tuple[Node, list[Any]]:
        summed = reducing.reduce("sum", x, [at for at, label in enumerate(axes) if label not in needed])
        kept = [at for at, label in enumerate(axes) if label in needed]
        return moving.reshape(summed, [x.shape[at] for at in kept]), [axes[at] for at in kept]

    x, axes = terms.pop(0)
    while terms:
        y, others = terms.pop(0)
        later = {*wanted, *(label for _, each in terms for label in each)}
        (x, axes), (y, others) = (
            without_lone_axes(x, axes, later | {*others}),
            without_lone_axes(y, others, later | {*axes}),
        )
        kept = [label for label in dict.fromkeys([*axes, *others]) if label in later]
        x, axes = reducing.contract(x, axes, y, others, kept), kept
    x, axes = without_lone_axes(x, axes, set(wanted))
    return moving.transpose(x, [axes.index(label) for label in wanted])
