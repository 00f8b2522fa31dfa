"""Tries other sizes than the example's, and shrinks a call that fails."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from conformance.comparing.axes import Resizer, Size
from conformance.comparing.edges import find_edge
from conformance.comparing.inquiry import Inquiry
from conformance.comparing.other_values import only_for_the_kernel
from conformance.comparing.trial import Ending, InputTrial
from conformance.comparing.work import Work

Sizes = Mapping[Size, int]


def _ragged(n: int) -> int:
    return 3 * n // 8 | 1 if n > 5 else n + 1


# From a size to the next one to try. All sizes take these steps in one call, as long as that passes.
_STEPS: tuple[Callable[[int], int], ...] = (
    lambda n: n - 1,
    lambda n: n + 1,
    _ragged,
    lambda n: 1 << n.bit_length() - 1,
    lambda n: 2,
)
# Several blocks' worth, with a large part of one more. The last is past the range of 16 bits.
_LARGE = (353, 5501, 70001)
# A kernel's cost may grow faster than its reference's, so a size grows only while its call should take no longer.
_MOST_SECONDS = 0.3
# In elements of the graph: a call may cost this much, or as much as the example.
_AFFORDABLE = 2**21


class SizeSearch:
    def __init__(self, inquiry: Inquiry, resizer: Resizer) -> None:
        self._inquiry, self._resizer = inquiry, resizer
        self._breaks = only_for_the_kernel(inquiry.setting, inquiry.reference)
        self._seen: dict[Size, dict[int, Ending]] = defaultdict(dict)
        self._failing: set[Size] = set()
        self._settled: set[Size] = set()  # those of them that are tried no further
        self._has_loop: set[Size] = set()
        self._seconds, self._elements = 0.0, 0.0  # of the last call: the kernel's time, and the size of its graph
        self._work, example = Work(inquiry.reference).at, inquiry.setting.example
        # Even a small call then costs a compilation, or a pass over all the weights.
        weights = sum(leaf.values.size for leaf in example.leaves if not leaf.argument)
        self._is_brief = example.kernel_library.compiles_each_shape or weights > 4 * _AFFORDABLE

    def run(self) -> None:
        sizes = list(self._resizer.sizes)
        self._search([size for size in sizes if size.value > 1])
        for size in (size for size in sizes if size.value == 1):
            self._try({size: 2})
        for size in sizes:
            self._try_apart(size)
        # Whether a large one is tried depends on the machine.
        refused = (x for x, seen in self._seen.items() for n in seen if n <= 2 * x.value and seen[n] is Ending.REFUSED)
        choosy = list(dict.fromkeys(size.name for size in refused))
        self._inquiry.note_sizes(self._listed(Ending.PASSED), self._listed(Ending.REFUSED), choosy)

    def _search(self, sizes: Sequence[Size]) -> None:
        """A brief one has only a ragged call, one with sizes of 1, and a large one."""
        together, is_brief = list(sizes), self._is_brief
        for step in (_ragged,) if is_brief else _STEPS:
            wanted = {size: step(size.value) for size in sizes if size not in self._settled}
            wanted = {
                x: value for x, value in wanted.items() if value > 1 and value != x.value and value not in self._seen[x]
            }
            if len(jointly := {x: value for x, value in wanted.items() if x in together}) > 1 and self._passes(jointly):
                wanted = {x: value for x, value in wanted.items() if x not in jointly}
            endings = {size: self._try({size: value}) for size, value in wanted.items()}
            together = [size for size in together if endings.get(size, Ending.PASSED) is Ending.PASSED]
            if len(jointly) > 1 and all(endings.get(size) is Ending.PASSED for size in jointly):
                self._try(jointly)
        if is_brief and together:
            self._passes(dict.fromkeys(together, 1))
        for size in sizes:
            n, is_choosy = size.value, size not in together
            for value in (n // 2, 3 * n // 2, 2 * n) if is_choosy and n % 2 == 0 else ():
                self._try({size: value})
            # One step less, in the least unit that the kernel takes.
            for unit in (2**power for power in range(1, 8) if is_choosy and n % 2**power == 0 and n > 2**power):
                if self._try({size: n - unit}) is not Ending.REFUSED:
                    break
            self._try({size: 1})
        for size in sorted(sizes, key=lambda size: size.value)[-1:] if is_brief else sizes:
            self._try_large(size, step=1 if size in together else size.value)

    def _try_large(self, size: Size, step: int) -> None:
        """The other sizes shrink as far as it takes to afford it. A head's size is never large."""
        leaves, n = self._inquiry.setting.example.leaves, size.value
        is_of_a_head = any(axis == leaves[at].values.ndim - 1 > 2 for at, axis in size.axes)
        values = [] if size in self._has_loop or is_of_a_head else [value for value in _LARGE if value > 2 * n]
        room, last, seconds = max(self._work({}), _AFFORDABLE), n, [math.inf]
        for value in values[: 1 if self._is_brief else None]:
            sizes = self._afforded({size: -(-value // step) * step}, room / 8)
            is_quick = last == n or seconds[-1] * max(value / last, seconds[-1] / seconds[-2]) <= _MOST_SECONDS
            if not (is_quick and self._work(sizes) <= room and self._try(sizes) is Ending.PASSED):
                break
            last, seconds = value, [*seconds, self._seconds]
            if self._elements > 2 * self._work(sizes):  # the graph grows in a way that the estimate misses
                break
        sizes = self._afforded({size: -(-(5 * n // 2 | 1) // step) * step}, room)
        if last == n and self._work(sizes) <= max(8 * _AFFORDABLE, 2 * room):
            self._try(sizes)

    def _afforded(self, sizes: dict[Size, int], room: float) -> dict[Size, int]:
        (size,) = sizes
        for least in (2, 1):
            others = {x: self._least(x, least) for x in self._seen if x != size and not x.axes & size.axes}
            for other in sorted(others, key=lambda x: others[x] / x.value):
                if self._work(sizes) > room * (1 if least == 2 else 8) and others[other] < other.value:
                    sizes[other] = others[other]
        return sizes

    def _least(self, size: Size, least: int) -> int:
        passed = (value for value, ending in self._seen[size].items() if ending is Ending.PASSED and value >= least)
        return min([size.value, *passed])

    def _try_apart(self, size: Size) -> None:
        """A kernel may assume that they stay equal. If it does not, a part gets the sizes that the whole could not."""
        is_choosy, searched = any(x is not Ending.PASSED for x in self._seen[size].values()), set[tuple[int, int]]()
        for part in () if size in self._failing else self._resizer.parts_of(size):
            value = part.value // 2 if part.value % 2 == 0 and part.value > 2 else 2 * part.value
            trial = self._examine({part: value}, f"{part.name} equals {part.equals}")
            self._inquiry.record(trial)
            if self._note({part: value}, trial) is Ending.PASSED and is_choosy and not part.axes & searched:
                searched |= part.axes
                self._search([part])

    def _examine(self, sizes: Sizes, breaks: str = "") -> InputTrial | None:
        """None if the reference takes no reading of them."""
        first = None
        for variant in self._resizer.readings(sizes):
            reading = replace(variant, breaks=breaks or self._breaks)
            trial = self._inquiry.examine(reading, self._resizer.is_meant, may_tile=first is None)
            if trial and first and trial.ending is Ending.PASSED:
                # An integer that the reference ignores need not have been a size.
                return trial if not first.variant.settings or trial.caller.has_the_answers_of(first.caller) else first
            if (first := first or trial) and first.ending is not Ending.FAILED:
                break
        return first

    def _note(self, sizes: Sizes, trial: InputTrial | None) -> Ending:
        ending = trial.ending if trial else Ending.UNJUDGED
        if trial:
            self._seconds, self._elements = trial.seconds, Work(trial.reference.whole).at({})
        for size, value in sizes.items() if ending is Ending.PASSED else list(sizes.items())[:1]:
            self._seen[size].setdefault(value, ending)
        if trial and len(trial.reference.model.program.nodes) < 0.75 * len(self._inquiry.reference.model.program.nodes):
            self._has_loop |= {size for size, value in sizes.items() if value == 1 and size.value > 4}
        return ending

    def _passes(self, sizes: Sizes) -> bool:
        """Anything else is looked into size by size."""
        if (trial := self._examine(sizes)) and trial.ending is Ending.PASSED:
            self._inquiry.record(trial)
            return self._note(sizes, trial) is Ending.PASSED
        return False

    def _try(self, sizes: Sizes) -> Ending:
        """A failure is laid to the first size."""
        size, value = next(iter(sizes.items()))
        if size in self._settled or value == size.value or (len(sizes) == 1 and value in self._seen[size]):
            return self._seen[size].get(value, Ending.UNJUDGED)
        ending = self._note(sizes, trial := self._examine(sizes))
        if trial and ending is Ending.FAILED:
            # A baseline may accept this failure, which must then hide no other. But stray writes are not invited.
            if not self._inquiry.setting.options.may_be_gated or trial.has_ended_its_process or trial.has_strayed:
                self._settled.add(size)
            if size not in self._failing:
                self._failing.add(size)
                trial = self._explained(sizes, trial)
        self._inquiry.record(trial)
        return ending

    def _explained(self, sizes: Sizes, trial: InputTrial) -> InputTrial | None:
        size = next(iter(sizes))
        if trial.variant.breaks or self._inquiry.setting.options.is_tryout or trial.has_ended_its_process:
            return trial
        if (control := self._resizer.control(size)) and _fails(self._inquiry.examine(control)):
            return self._examine(sizes, f"the arrays keep their pattern along {size.name}")
        failing = {tuple(sizes.values()): trial}

        def fails(changed: Sizes) -> bool | None:
            if _fails(found := self._examine(changed)) and found:
                failing[tuple(changed.values())] = found
            return _fails(found) if found and found.ending in (Ending.PASSED, Ending.FAILED) else None

        known = {n: x is Ending.FAILED for n, x in self._seen[size].items() if x in (Ending.PASSED, Ending.FAILED)}
        known = known if len(sizes) == 1 else {sizes[size]: True}
        smallest, rule, has_passed = find_edge(size.value, known, lambda n: fails({**sizes, size: n}))
        sizes = {**sizes, size: smallest}
        if not has_passed and size.value in self._inquiry.setting.kernel.facts.passed_on:
            return self._examine(sizes, f"{size.name} is the constant {size.value} that its lambda passes on")
        for other in (x for x in self._resizer.sizes if not (x in sizes or x in self._failing or x.axes & size.axes)):
            # One that fails by itself would take the blame.
            if (
                other.value > 2
                and self._seen[other].get(2) in (None, Ending.PASSED)
                and fails({size: size.value, other: 2}) is False
            ):
                sizes |= {other: 2} if fails({**sizes, other: 2}) else {}
        found = failing.get(tuple(sizes.values()), trial)
        others = " and ".join(f"{other.name} = {n}" for other, n in sizes.items() if other != size and n == 1)
        found.note = f"it fails when {size.name} is {rule}{others and ', with '}{others}"
        return found

    def _listed(self, ending: Ending) -> list[str]:
        found = {x: sorted(n for n, each in seen.items() if each is ending) for x, seen in self._seen.items()}
        return [f"{size.name} = {', '.join(map(str, values))}" for size, values in found.items() if values]


def _fails(trial: InputTrial | None) -> bool:
    return trial is not None and trial.ending is Ending.FAILED
