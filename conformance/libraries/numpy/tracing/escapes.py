"""Refuses a reference in which values leave the traced arrays, are worked on unseen, and come back as constants.

Values may leave to choose a branch, a slice or the rows of a table. To tell the two apart, the reference is traced
again with other arguments: a constant that changes with them was computed from them.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from types import FrameType
from typing import Any

import numpy as np

from conformance.formats import FORMATS, Array, Format, format_of
from conformance.libraries.numpy.tracing.recorder import NumPyTrace
from conformance.program.arrays.node import BOOL, Node, in_order
from conformance.tracing.trace import LEAVES, Guard, Untraceable

# How far below a variable a table is looked for, as in `self.layers[0]["weight"]`.
_DEEPEST = 4

Retrace = Callable[[Sequence[Array]], NumPyTrace]


def refuse_unseen_work(found: NumPyTrace, retrace: Retrace, values: Sequence[Array], inputs: Sequence[Node]) -> None:
    def changed(change: Callable[[Array], Array], guards: Sequence[Guard]) -> Iterator[tuple[Node, Array, NumPyTrace]]:
        """The constants that change with the arguments behind these guards, and the values that come or go."""
        if not guards:
            return
        behind = set(in_order(guard.node for guard in guards))
        try:
            other = retrace([change(x) if node in behind else x for x, node in zip(values, inputs, strict=True)])
        except Exception:  # it does not take these arguments, which says nothing
            return
        if _branches(found) == _branches(other):
            yield from ((node, new, other) for node, new in _changed_constants(found, other))

    guards = [guard for guard in found.guards if not _is_branch(guard)]
    for node, new, other in changed(_nudged, [guard for guard in guards if guard.node.fmt.inexact]):
        if not _are_held(new, node.fmt, found, other):
            found.unseen_number = _refusal(guards, node)
            if node.size > 1:
                raise found.unseen_number
    for node, new, other in changed(_halved, guards):
        # Whole numbers are exact. So is one that is made from a count, such as `1 / n`, as much as if n were a size.
        if node.ndim and not _are_held(new[new != np.rint(new)], node.fmt, found, other):
            raise _refusal(guards, node)


def _is_branch(guard: Guard) -> bool:
    return guard.node.fmt is BOOL and guard.node.size == 1


def _branches(trace: NumPyTrace) -> list[bool]:
    return [bool(guard.value) for guard in trace.guards if _is_branch(guard)]


def _nudged(x: Array) -> Array:
    """Too little to change a branch. Equal values stay equal, and unequal ones change by unequal factors."""
    if not (fmt := format_of(x.dtype)).inexact:
        return x
    wide = fmt.widen(x)
    fraction = np.frexp(np.nan_to_num(np.abs(wide)))[0]
    return np.asarray(wide * (1 - max(fmt.eps**0.5, 2.0**-16) * fraction)).astype(x.dtype)


def _halved(x: Array) -> Array:
    """Indices stay in range, and offsets in order."""
    if format_of(x.dtype).inexact:
        return np.asarray(x / 2).astype(x.dtype)
    return np.asarray(~x if x.dtype == bool else np.where(x > 0, x // 2, x))


def _changed_constants(found: NumPyTrace, other: NumPyTrace) -> Iterator[tuple[Node, Array]]:
    """Up to where the two graphs part."""
    first, second = (in_order([*each.outputs.values(), *each.settings]) for each in (found, other))
    for a, b in zip(first, second, strict=False):
        if (a.op, a.shape, a.fmt, a.source) != (b.op, b.shape, b.fmt, b.source):
            return
        if a.op == "constant" and a.fmt.inexact and a.params["value"].tobytes() != b.params["value"].tobytes():
            new = np.setxor1d(a.fmt.widen(a.params["value"]), a.fmt.widen(b.params["value"]))
            yield a, new[np.isfinite(new)]


def _are_held(values: Array, fmt: Format, *traces: NumPyTrace) -> bool:
    """Whether they are from tables. What was computed from the arguments is there in one of the traces only."""
    for trace in traces if values.size else ():
        left = values.astype(fmt.dtype)
        for table in _tables(trace.frames):
            with np.errstate(all="ignore"):
                left = left[~np.isin(left, (table if fmt.kind == "complex" else table.real).astype(fmt.dtype))]
        if left.size:
            return False
    return True


def _tables(frames: Collection[FrameType]) -> list[Array]:
    """The plain arrays and floats that the code in these frames can name."""
    names = {name for frame in frames for name in frame.f_code.co_names}
    level: list[Any] = []
    for frame in frames:
        level += [*frame.f_locals.values(), *_named(frame.f_globals, names), *frame.f_code.co_consts]
    seen: dict[int, Any] = {}
    for _ in range(_DEEPEST + 1):
        new = {id(value): value for value in level if id(value) not in seen}
        seen |= new
        level = [part for value in new.values() for part in _parts(value, names)]
    arrays = [value for value in seen.values() if type(value) in (np.ndarray, np.memmap)]
    floats = np.array([value for value in seen.values() if issubclass(type(value), float | np.floating)])
    return [floats, *(array for array in arrays if array.dtype.name in FORMATS)]


def _named(scope: Mapping[str, Any], names: set[str]) -> list[Any]:
    return [scope[name] for name in names if name in scope]


def _parts(value: Any, names: set[str]) -> Iterable[Any]:
    if isinstance(value, dict | list | tuple):
        return value.values() if isinstance(value, dict) else value
    return [*_named(getattr(value, "__dict__", {}), names), *_named(vars(type(value)), names)]


def _refusal(guards: Sequence[Guard], constant: Node) -> Untraceable:
    """It names the last line at which values left before the constant came in."""
    guard = next((each for each in reversed(guards) if each.node.serial < constant.serial), guards[0])
    advice = "keep them in arrays, and pass a table that they index as an argument"
    return Untraceable(f"it {LEAVES}, though the result comes back at {constant.source}; {advice}", guard.source)
