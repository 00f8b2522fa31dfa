"""A smaller copy of a large example, on which the search for a failing call costs little."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from conformance.comparing.axes import Axes, Size
from conformance.comparing.calls import Setting
from conformance.comparing.reference import TracedReference
from conformance.comparing.work import Work
from conformance.errors import UsageError
from conformance.inputs.harder import THE_EXAMPLE
from conformance.program.arrays.node import NoValue

# In elements of the graph: an example is large from the first, and a miniature need not have under the second.
LARGE, _SMALL = 2**24, 2**21
# It should cost the first share of the example, and is of no use above the second. A model's weights do not shrink.
_WANTED, _WORTH_IT = 1 / 16, 1 / 3
# A size of up to the first number counts things, such as heads, and may become the second. Others keep the third.
_FEW, _LEAST_COUNT, _LEAST_LENGTH = 16, 2, 8


def _steps(size: Size) -> Iterator[int]:
    """Halving keeps a size a multiple of whatever block it can."""
    value, least = size.value, _LEAST_COUNT if size.value <= _FEW else _LEAST_LENGTH
    while (value := -(-value // 2)) >= least:
        yield value


def _shrunk(sizes: list[Size], lengths: set[int], work: Work) -> dict[Size, int]:
    """Outer axes come first, since blocks lie along the inner ones. No two sizes become equal, and so tied."""
    chosen: dict[Size, int] = {}
    for size in sorted(sizes, key=lambda size: min(size.axes)[::-1]):
        taken = (lengths - {each.value for each in chosen}) | set(chosen.values())
        for value in (n for n in _steps(size) if n not in taken):
            if work.at(chosen) > max(_WANTED * work.at({}), _SMALL):
                chosen[size] = value
    return chosen


def _free(axes: Axes, work: Work) -> list[Size]:
    """The reference is asked at sizes that are as small as is known to do, since a call at full size is dear."""
    smallest = {size: min(_steps(size), default=0) for size in axes.groups}
    known: dict[Size, int] = {}
    for size in sorted(filter(smallest.get, smallest), key=lambda size: work.at({size: smallest[size]})):
        known |= {size: smallest[size]} if axes.accepts(known | {size: smallest[size]}) else {}
    return list(known)


def _in_sizes(setting: Setting, axes: Axes, sizes: Mapping[Size, int]) -> Iterator[tuple[Setting, TracedReference]]:
    for variant in axes.readings(sizes):
        small = replace(setting, example=setting.example.changed_to(variant.changed, variant.settings))
        try:
            yield small, small.traced(THE_EXAMPLE)
        except (UsageError, NoValue):
            continue


def miniature_of(setting: Setting, reference: TracedReference) -> tuple[Setting, TracedReference] | None:
    """None if the example is small, or cannot shrink enough."""
    work = Work(reference)
    weights = sum(leaf.values.size for leaf in setting.example.leaves if not leaf.argument)
    if (whole := work.at({})) < LARGE or weights > _WORTH_IT * whole:
        return None
    axes = Axes(setting, reference)
    sizes = _shrunk(_free(axes, work), {size.value for size in axes.groups}, work)
    for small, traced in _in_sizes(setting, axes, sizes) if sizes else ():
        if axes.is_meant(traced) and traced.quantities == reference.quantities:
            return (small, traced) if Work(traced).at({}) < _WORTH_IT * whole else None
    return None
