"""Changes that would cure a failure. One is given only after the changed graph has run, and passed."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import cycle

import numpy as np

from conformance.diagnosing.attempt import Attempt
from conformance.diagnosing.emulation import may_round
from conformance.diagnosing.events import noun
from conformance.diagnosing.graphs import downstream
from conformance.diagnosing.rewriting import matches_in, rewritten, spelled
from conformance.formats import FORMATS, Array, Format
from conformance.inputs.harder import Variant
from conformance.program.arrays.evaluation import Program
from conformance.program.arrays.node import Source, in_order

_LISTED = 4


@dataclass(frozen=True)
class _Change:
    words: str
    run: Callable[[Attempt, Sequence[int]], list[Array]]  # gives the changed function's values of these quantities


def advice(
    witness: Attempt, others: Sequence[Variant], quantities: Sequence[int], blamed: Collection[Source],
    harmed: Collection[Source],
) -> list[str]:  # fmt: skip
    """It must cure these quantities on the witness and on the other inputs. `harmed` are where the harm shows."""
    kinds = [_stable_forms(witness, {*blamed, *harmed}), _wider_dtypes(witness, blamed, harmed)]
    # Only the first change of each kind is tried. If it fails, the next one has to pass all inputs from the start.
    passed, attempts = [0] * len(kinds), cycle([witness.variant, *others])
    while waiting := [at for at, changes in enumerate(kinds) if changes and passed[at] <= len(others)]:
        variant = next(attempts)
        attempt = witness if variant is witness.variant else Attempt(witness.subject, variant)
        for at in waiting:
            while kinds[at] and not _cures(kinds[at][0], attempt, quantities):
                kinds[at], passed[at] = kinds[at][1:], 0
            passed[at] += 1
    return [changes[0].words for changes in kinds if changes]


def _cures(change: _Change, attempt: Attempt, quantities: Sequence[int]) -> bool:
    with np.errstate(all="ignore"):
        values = zip(quantities, change.run(attempt, quantities), strict=True)
        conditioning = attempt.conditioning
        return not any(conditioning.judge(at, x.astype(conditioning.truths[at].fmt.dtype)).fails for at, x in values)


def place(source: Source) -> str:
    return (
        f"on line {source.line}"
        if source.file
        else f"in module {source.module}"
        if source.module
        else "in the function"
    )


def _listed(phrases: Iterable[str]) -> str:
    *first, last = dict.fromkeys(phrases)
    if len(first) >= _LISTED:
        first, last = first[: _LISTED - 1], f"{len(first) - _LISTED + 2} more"
    return f"{', '.join(first)} and {last}" if first else last


def _stable_forms(witness: Attempt, involved: Collection[Source]) -> list[_Change]:
    """Those at the calls involved, and then all, since one instability may hide another."""
    found, library = matches_in(witness.outputs), witness.subject.example.library.name
    near = {node.source for node, match in found.items() if any(each.source in involved for each in match.nodes)}

    def change(chosen: Collection[Source]) -> _Change:
        def run(attempt: Attempt, quantities: Sequence[int]) -> list[Array]:
            matches = {node: each for node, each in matches_in(attempt.outputs).items() if node.source in chosen}
            nodes = attempt.reference.with_outputs(rewritten(attempt.outputs, matches))
            return attempt.run(Program(nodes[at] for at in quantities), attempt.emulation())

        words = _listed(
            f"{spelled(match.stable, library)} for {match.unstable} {place(node.source)}"
            for node, match in found.items()
            if node.source in chosen
        )
        return _Change(f"{words}; checked: the same maths, and stable on these inputs", run)

    everywhere = {node.source for node in found}
    return [change(chosen) for chosen in ([near] if near == everywhere else [near, everywhere]) if near]


def _wider_dtypes(witness: Attempt, blamed: Collection[Source], harmed: Collection[Source]) -> list[_Change]:
    """The calls from the blamed to the harmed, then their whole lines, then all lines of their modules."""
    nodes = [node for node in in_order(witness.outputs) if may_round(node)]
    coarsest = min((node.fmt.precision for node in nodes if node.source in blamed), default=53)
    if coarsest == 53:
        return []
    wider = FORMATS["float32" if coarsest < 24 else "float64"]
    every = in_order(witness.outputs)
    after = downstream(every, (node for node in every if node.source in blamed))
    between = after & set(in_order(node for node in nodes if node.source in harmed))
    calls = [node.source for node in nodes if node.source in blamed or node in between]
    lines, modules = {(call.file, call.line) for call in calls}, {call.module for call in calls}
    on_lines = [
        node.source
        for node in nodes
        if node.source in calls or (node.source.file and (node.source.file, node.source.line) in lines)
    ]
    numbers = list(dict.fromkeys(str(call.line) for call in on_lines if call.file))
    choices = {
        **({_listed(f"the {noun(call)} {place(call)}" for call in calls): calls} if numbers else {}),
        **({f"all of {'lines' if len(numbers) > 1 else 'line'} {_listed(numbers)}": on_lines} if numbers else {}),
        **(
            {
                f"all of module {_listed(sorted(modules))}": [
                    node.source for node in nodes if node.source.module in modules
                ]
            }
            if all(modules)
            else {}
        ),
        "the whole function": [node.source for node in nodes],
    }
    guards = [node.source for node in nodes if node.params.get("is_range_guard")]
    without = f", without the clamp {_listed(map(place, guards))}" if set(guards) & set(harmed) else ""
    return [_in_dtype(f"{words} in {wider.name}{without}", set(chosen), wider) for words, chosen in choices.items()]


def _in_dtype(words: str, calls: Collection[Source], wider: Format) -> _Change:
    def run(attempt: Attempt, quantities: Sequence[int]) -> list[Array]:
        return attempt.run(attempt.program(*quantities), attempt.emulation(None, calls, wider))

    return _Change(f"computing {words}; checked: stable on these inputs", run)
