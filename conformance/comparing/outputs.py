"""Names a trace's outputs, and keeps those that the option `outputs` asks for."""

from collections.abc import Sequence

from conformance.errors import UsageError, unknown
from conformance.libraries.caller import LEFT_IN
from conformance.tracing.trace import Trace


def names_of_outputs(trace: Trace, names: Sequence[str]) -> list[str]:
    """As the user knows them. `names` are those of the example's leaves."""
    paths = list(trace.outputs)[: len(trace.outputs) - len(trace.written)]
    return [path.removeprefix(LEFT_IN) for path in paths] + [names[at] for at in trace.written]


def keep_only(trace: Trace, keys: Sequence[int | str], names: Sequence[str]) -> None:
    """A key is a position or a path in what is returned, or the name of an array that is written into."""
    paths = list(trace.outputs)
    returned = paths[: len(paths) - len(trace.written)]
    shown = dict(zip(paths, names_of_outputs(trace, names), strict=True))
    tops = list(dict.fromkeys(path.partition(".")[0] for path in returned if not path.startswith(LEFT_IN)))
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
