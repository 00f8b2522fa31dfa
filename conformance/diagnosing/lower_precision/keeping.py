"""Chooses a few layers to keep in float32. Each choice stays only if a run shows that it helps."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping

from conformance.diagnosing.lower_precision.runs import LowerRun, LowerRuns
from conformance.diagnosing.lower_precision.stores import layer_of
from conformance.program.arrays.evaluation import Program

_MOST_TRIED, _MOST_CHOSEN = 10, 3
# The most of the error that one choice may leave, and all of them. Another draw of the roundings moves it a little.
_HELPS, _WORTHWHILE = 0.93, 0.8
# Beyond this share of the products' work, the lower precision has lost its point.
_MOST_WORK = 0.5
_BLOCK_NUMBER = re.compile(r"(?<![^.])\d+(?=\.)")


def work_shares(program: Program) -> dict[str, float]:
    """Of the multiplications in products."""
    work: dict[str, float] = defaultdict(float)
    for node in program.nodes:
        if node.operation.is_product:
            work[layer_of(node.source)] += node.size * float(node.count_terms())
    total = sum(work.values()) or 1
    return {layer: each / total for layer, each in work.items()}


def total_of(parts: Mapping[str, float], layers: Collection[str]) -> float:
    return sum(parts.get(layer, 0.0) for layer in layers)


def _candidates(shares: Mapping[str, float], work: Mapping[str, float]) -> list[list[str]]:
    """One layer, or the same layer of every block where none of them stands out. The largest share comes first."""
    families: dict[str, list[str]] = defaultdict(list)
    for layer in shares:
        families[_BLOCK_NUMBER.sub("*", layer, count=1)].append(layer)
    even = [each for each in families.values() if 2 * max(map(shares.__getitem__, each)) < total_of(shares, each)]
    found = [each for each in (*even, *([x] for x in shares)) if total_of(shares, each) > total_of(work, each)]
    return sorted(found, key=lambda each: -total_of(shares, each))


def chosen(runs: LowerRuns, shares: Mapping[str, float]) -> tuple[list[str], LowerRun] | None:
    kept, best, count, work = list[str](), runs.plain, 0, work_shares(runs.program)
    for candidate in _candidates(shares, work)[:_MOST_TRIED]:
        more = list(dict.fromkeys([*kept, *candidate]))
        is_allowed = total_of(work, more) <= _MOST_WORK and not set(more) >= set(shares)
        if more != kept and is_allowed and (tried := runs.keeping(more)).error < _HELPS * best.error:
            kept, best, count = more, tried, count + 1
        if count == _MOST_CHOSEN:
            break
    return (kept, best) if best.error < _WORTHWHILE * runs.plain.error else None
