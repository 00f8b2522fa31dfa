"""Keeps, of a trace's outputs, those that the option `outputs` names."""

from collections.abc import Sequence

from conformance.errors import UsageError, unknown
from conformance.tracing.trace import Trace


def keep_only(trace: Trace, keys: Sequence[int | str], names: Sequence[str]) -> None:
    """A key is a position or a path in what is returned, or the name of an array that is written into."""
    paths = list(trace.outputs)
    returned = paths[: len(paths) - len(trace.written)]
    shown = dict(zip(paths, [*returned, *(names[at] for at in trace.written)], strict=True))
    tops = list(dict.fromkeys(path.partition(".")[0] for path in returned))
    chosen = set()
    for key in keys:
        name = _top_at(key, tops) if isinstance(key, int) else key
        if not (found := {path for path, each in shown.items() if each == name or each.startswith(f"{name}.")}):
            raise unknown("output", name, {*shown.values(), *tops} - {""})
        chosen |= found
    trace.written = [at for at, path in zip(trace.written, paths[len(returned) :], strict=True) if path in chosen]
    trace.outputs = {path: node for path, node in trace.outputs.items() if path in chosen}


def _top_at(position: int, tops: Sequence[str]) -> str:
    """In a tuple, a `None` has a position too."""
    if position >= 0 and tops and all(top.isdecimal() for top in tops):
        return str(position)
    if not -len(tops) <= position < len(tops):
        raise UsageError(f"outputs: there is none at position {position}; the reference returns {len(tops)}")
    return tops[position]
