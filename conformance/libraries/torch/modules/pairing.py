"""Finds, for each tensor that the reference holds, those of the kernel that stand for it."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import cycle

import torch

from conformance.libraries.torch.modules.held import Held

_SAMPLES = 256


def _values(held: Held) -> Hashable:
    """A sample, which is enough to tell weights apart, and is the same in any dtype that holds them."""
    flat = held.tensor.detach().reshape(-1)
    sample = flat[:: len(flat) // _SAMPLES + 1].cpu().to(torch.complex128)
    return held.tensor.shape, sample.numpy().tobytes()


def _by_name_and_values(held: Held) -> Hashable:
    return held.name, _values(held)


# In this order. Tensors that are alike in one of these are paired in their order, if both sides have as many.
_LIKENESSES: tuple[Callable[[Held], Hashable], ...] = (
    _by_name_and_values,
    lambda held: (isinstance(held.tensor, torch.nn.Parameter), _values(held)),
    lambda held: (held.name, held.tensor.shape),
    _values,
)


def counterparts(theirs: Sequence[Held], own: Sequence[Held]) -> dict[Held, list[Held]]:
    """A kernel that can get at both the reference's tensor and copies of it has several."""
    shared = {id(held.tensor) for held in theirs} & {id(held.tensor) for held in own}
    found = {held: [held] if id(held.tensor) in shared else [] for held in theirs}
    left = [held for held in own if id(held.tensor) not in shared]
    for likeness in _LIKENESSES:
        is_sure = likeness is _by_name_and_values
        seeking = [held for held in theirs if is_sure or not found[held]]
        if not (seeking and left):
            continue
        groups: dict[Hashable, tuple[list[Held], list[Held]]] = defaultdict(lambda: ([], []))
        for side, members in enumerate((seeking, left)):
            for held in members:
                groups[likeness(held)][side].append(held)
        pairs: dict[Held, Held] = {}
        for originals, copies in groups.values():
            if len(originals) == len(copies) or (is_sure and len(originals) == 1):
                pairs |= zip(copies, cycle(originals))
        for copy, held in pairs.items():
            found[held].append(copy)
        left = [held for held in left if held not in pairs]
    return found
