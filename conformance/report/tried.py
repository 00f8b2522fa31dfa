"""What a run or a comparison tried, for its first screen. Nothing here is escaped."""

from collections.abc import Iterable

from conformance.report import compared, ordinary, words
from conformance.report.text import listed
from conformance.results import Run

_LISTED = 12
_OWN_SHAPES = "the given shapes"


def sentences(run: Run) -> list[str]:
    kinds = [kind for result in run.results for kind in result.inputs]
    layouts = [kind.removesuffix(" layout") for kind in kinds if kind.endswith(" layout")]
    values = [words.VALUES.get(kind, kind) for kind in kinds if not kind.endswith(" layout")]
    # Our usual words lead, whichever op came first.
    values.sort(key=lambda phrase: phrase not in words.VALUES.values())
    found = {
        "Tried": [*values, *compared.kinds_judged(run.results)],
        "Layouts": map(_layout, layouts),
    }
    return [f"{name}: {text}." for name, phrases in found.items() if (text := _each_once(phrases))]


def _each_once(phrases: Iterable[str]) -> str:
    return listed(list(dict.fromkeys(phrases)), _LISTED)


def _layout(name: str) -> str:
    if name[-1].isdigit():
        return _OWN_SHAPES
    return "broadcast" if ordinary.of_layout(name) is ordinary.BROADCASTING else name
