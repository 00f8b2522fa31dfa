"""Refuses a reference whose constants are not constant, because code that we cannot see computes them.

Values can leave a tensor in more ways than can be watched: by NumPy, a list, a thread or an extension. Whatever is made
of them has to come back, though. So the reference is traced again on other values, to see whether the same comes back.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch

from conformance.formats import Array, format_of
from conformance.libraries.torch.tracing.tensors import (
    Constant,
    Tensor,
    bytes_in,
    format_in,
    to_array,
    to_tensor,
    whole_storage,
)
from conformance.program.arrays.node import BOOL, Source, in_order
from conformance.tracing.trace import Guard, Trace, Untraceable

_REASON = (
    "a value that is used here changes with the arguments or from call to call, and nothing traced gives it. It was "
    "computed outside PyTorch's operators, as by NumPy, `math`, a thread or an extension; compute it with tensors"
)

_TO_NUMPY = ("numpy", "__array__", "__dlpack__")

Change = Callable[[Array], Array]


@dataclass(frozen=True)
class TracingPass:
    """One trace of the reference, and the constants that it met, in order."""

    trace: Trace
    constants: list[Constant]

    @property
    def integers(self) -> list[bytes]:
        """Those that went to Python, such as lengths and the conditions of branches."""
        return [guard.value.tobytes() for guard in self.trace.guards if not guard.node.fmt.inexact]

    @property
    def exports(self) -> list[Guard]:
        """The whole arrays that went to Python."""
        return [x for x in self.trace.guards if x.value.ndim and x.source.call in (*_TO_NUMPY, "tolist")]

    def is_data(self, constant: Constant) -> bool:
        """Floats that are not all whole. Python may well turn a length into indices, a mask, or a single factor."""
        if constant.storage is None or not (fmt := format_of(constant.values.dtype)).inexact:
            return False
        if constant.values.size < 2 and not any(guard.source.call in _TO_NUMPY for guard in self.exports):
            return False
        return not np.array_equal(np.rint(wide := fmt.widen(constant.values)), wide, equal_nan=True)

    def in_place_of(self, first: "TracingPass") -> dict[Constant, Constant]:
        """For each constant of the first run that this run also came to: an equal one if its line has one."""
        own, found = self._by_line(), {}
        for source, constants in first._by_line().items():
            for constant, other in zip(constants, own[source], strict=False):
                found[constant] = next((each for each in (other, *own[source]) if _agree(each, constant)), other)
        return found

    def _by_line(self) -> dict[Source, list[Constant]]:
        lines = defaultdict(list)
        for constant in self.constants:
            lines[constant.source].append(constant)
        return lines


def check(first: TracingPass, tensors: Sequence[Tensor], again: Callable[[list[Constant]], Trace]) -> None:
    """`again` traces the reference on what `tensors` then hold, and adds the constants that it meets to the list."""

    def run_with(change: Change, *, of_floats: bool) -> TracingPass | None:
        constants: list[Constant] = []
        with state_kept(tensors, first, constants):
            chosen = {x.untyped_storage(): whole_storage(x) for x in tensors if format_in(x).inexact == of_floats}
            for whole in chosen.values():
                with np.errstate(all="ignore"):
                    whole.copy_(to_tensor(change(to_array(whole))))
            try:
                return TracingPass(again(constants), constants)
            except Exception:  # the reference need not take these values
                return None

    def with_other_integers() -> Iterator[TracingPass | None]:
        """Given as arguments, or found from the floats."""
        if not all(format_in(x).inexact for x in tensors):
            yield run_with(_lowered, of_floats=False) or run_with(_rolled, of_floats=False)
        if first.exports or any(x.node.fmt is not BOOL and not x.node.fmt.inexact for x in first.trace.guards):
            yield run_with(_rolled, of_floats=True)

    used = _used(first)
    if any(x.storage is not None for x in used) or any(guard.node.fmt.inexact for guard in first.trace.guards):
        new = _check_all(first, used, lambda seed: run_with(_shrinking(seed), of_floats=True))
        _check_data(first, list(filter(first.is_data, new)), with_other_integers())


def _used(run: TracingPass) -> list[Constant]:
    """Without those that no output needs. Exact values merge with each other, so they cannot be told apart."""
    nodes = set(in_order(run.trace.outputs.values()))
    lines = {node.source for node in nodes}
    return [x for x in run.constants if (x.node in nodes or not x.node.fmt.inexact if x.node else x.source in lines)]


def _check_all(
    first: TracingPass, used: list[Constant], run_with: Callable[[int], TracingPass | None]
) -> list[Constant]:
    """A branch may choose between two constants, so it takes three different values. Gives those made in the call."""
    if not (second := run_with(0)):
        return used
    seconds = second.in_place_of(first)
    changed = [x for x in used if x in seconds and not _agree(x, seconds[x])]
    if changed and (third := run_with(1)):
        thirds = third.in_place_of(first)
        counts_differ = not first.integers == second.integers == third.integers
        for x in changed:
            is_new = x in thirds and not _agree(thirds[x], x) and not _agree(thirds[x], seconds[x])
            if not (is_new and (first.is_data(x) or not counts_differ)):
                continue
            if x.values.size > 1 or not any(guard.node.fmt.inexact for guard in first.trace.guards):
                raise _refusal(first, x)
            first.trace.unseen_number = _refusal(first, x)
            used = [each for each in used if each is not x]
    return [x for x in used if x not in seconds or x.storage is not seconds[x].storage]


def _check_data(first: TracingPass, data: list[Constant], runs: Iterable[TracingPass | None]) -> None:
    """One that was made after an array went to Python is trusted only if it stays when that array changes."""
    doubts = {
        (x, at) for x in data for at, guard in enumerate(first.exports) if x.node and x.node.serial > guard.node.serial
    }
    for run in filter(None, runs if data else ()):
        for x, other in run.in_place_of(first).items():
            if x in data and not _agree(x, other):
                raise _refusal(first, x)
            pairs = enumerate(zip(first.exports, run.exports, strict=False))
            doubts -= {(x, at) for at, (old, new) in pairs if not np.array_equal(old.value, new.value)}
    for x in data:
        if any(x is doubted for doubted, _ in doubts):
            raise _refusal(first, x)


def _refusal(run: TracingPass, constant: Constant) -> Untraceable:
    sources = [constant.source, *(guard.source for guard in reversed(run.trace.guards))]
    return Untraceable(_REASON, next((source for source in sources if source.file), constant.source))


def _agree(a: Constant, b: Constant) -> bool:
    """As far as both go, since a length may have cut them from one table."""
    size = min(a.values.size, b.values.size)
    return a.values[:size].tobytes() == b.values[:size].tobytes()


def _shrinking(seed: int) -> Change:
    """Each float by a share of its own. That keeps signs and probabilities valid, and is no mere change of scale."""

    def change(x: Array) -> Array:
        fmt = format_of(x.dtype)
        wide = fmt.widen(x)
        return fmt.array((wide if wide.any() else 0.5) * np.random.default_rng(seed).uniform(0.7, 1, x.shape))

    return change


def _lowered(x: Array) -> Array:
    """Within their range and order, so that indices, lengths and offsets stay valid."""
    for lower in (np.minimum(x, _rolled(x)), np.where(x > 1, x - x // 2, x).astype(x.dtype)):
        if not np.array_equal(lower, x):
            return lower
    return np.where(np.arange(x.size) == x.size - 1, ~x if x.dtype == bool else 0, x).astype(x.dtype)


def _rolled(x: Array) -> Array:
    """This keeps the total, which the sizes of a split need, and moves what an `argmax` finds."""
    return np.roll(x, 1)


@contextmanager
def state_kept(tensors: Sequence[Tensor], first: TracingPass, met: list[Constant]) -> Iterator[None]:
    """For a further run, which adds to `met`. State is as the first run found it, and then as it left it."""
    held = {x.storage: x for x in first.constants if x.storage is not None}
    views = [x.detach() for x in tensors]
    saved = {storage: bytes_in(storage).clone() for storage in (*held, *(x.untyped_storage() for x in tensors))}
    try:
        for storage, constant in held.items():
            _restore(storage, _as_bytes(constant))
        yield
    finally:
        found = {x.storage: _as_bytes(x) for x in met if x.storage is not None}
        for storage, values in (found | saved).items():
            _restore(storage, values)
        for tensor, view in zip(tensors, views, strict=True):
            if not tensor.is_set_to(view):
                tensor.data = view


def _as_bytes(constant: Constant) -> Tensor:
    return to_tensor(np.frombuffer(constant.values.tobytes(), np.uint8))


def _restore(storage: torch.UntypedStorage, values: Tensor) -> None:
    """Memory that has not changed is left alone, since it may be read-only."""
    now, wanted = bytes_in(storage), values.to(storage.device)
    if now.shape == wanted.shape and not torch.equal(now, wanted):
        now.copy_(wanted)
