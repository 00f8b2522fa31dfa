"""The ways to make a call with the same values, and what a call may do to memory."""

from collections.abc import Sequence
from dataclasses import dataclass

TRANSPOSED, SLICED = "transposed in memory", "sliced from a wider array"
COTANGENTS = -1  # in the place of a leaf
# Memory beside an array has this in every byte, which reads as NaN or -1.
SPOILED = 0xFF
# In bytes: after every array, and before one that is sliced. Both keep its alignment.
GUARD, FRONT_GUARD = 4096, 256
_GAP = 64


@dataclass(frozen=True)
class Way:
    layout: str = ""
    only: int | None = None  # the leaf that has the layout. By default the varied ones and the cotangents have it
    spoils_memory: bool = False  # memory that is read before it is written should then hold something else
    is_backward: bool = False  # the order of Triton's programs
    gradients: frozenset[int] | None = None  # the leaves that get one, if not all do. With none, autograd is off
    is_interrupted: bool = False  # by another call, before its outputs are read and its backward pass is run
    configuration: int = 0  # of Triton's autotuners

    def layout_of(self, leaf: int, *, is_varied: bool) -> str:
        return self.layout if leaf == self.only or (self.only is None and is_varied) else ""


PLAIN, FORWARD_ONLY = Way(), Way(gradients=frozenset())


def steps_for(layout: str, shape: Sequence[int], like: Sequence[int] = ()) -> list[int]:
    """A layout's strides, in elements. Without a layout, the axes are in the order of the strides `like`."""
    order = list(range(len(shape)))
    if layout == TRANSPOSED:
        order[-2:] = order[:-3:-1] if len(shape) > 1 else order
    elif like and not layout:
        order.sort(key=lambda axis: -like[axis])
    steps, step = [0] * len(shape), 2 if layout == SLICED and len(shape) == 1 else 1
    for axis in reversed(order):
        steps[axis] = step
        step *= max(shape[axis], 1) + (_GAP if layout == SLICED and axis == order[-1] else 0)
    return steps


def extent(shape: Sequence[int], steps: Sequence[int]) -> int:
    """The elements from an array's first to its last."""
    return 0 if 0 in shape else 1 + sum((size - 1) * step for size, step in zip(shape, steps, strict=True))


def written_beside(name: str) -> str:
    return f"the call wrote into memory beside {name}"
