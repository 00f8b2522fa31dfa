"""Finds the rule for the sizes that fail, by trying the one that best tells the remaining rules apart."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

# Once one rule is left, a few more sizes must bear it out.
_MOST_PROBES, _TO_CONFIRM = 16, 2


@dataclass(frozen=True)
class Rule:
    words: str  # they follow "is"
    fails: Callable[[int], bool]


def _rules(example: int, largest: int) -> Iterator[Rule]:
    """The simplest first."""
    powers = [2**power for power in range(largest.bit_length())]
    yield Rule(f"not {example}", lambda n: n != example)
    yield Rule("no power of two", lambda n: n & (n - 1) != 0)
    for edge in sorted({*powers, example}):
        yield Rule(f"over {edge}", lambda n, edge=edge: n > edge)  # type: ignore[misc]
        yield Rule("1" if edge == 2 else f"under {edge}", lambda n, edge=edge: n < edge)  # type: ignore[misc]
    for block in powers[1:]:
        yield Rule("odd" if block == 2 else f"no multiple of {block}", lambda n, b=block: n % b != 0)  # type: ignore[misc]
        yield Rule(f"a multiple of {block}", lambda n, b=block: n % b == 0)  # type: ignore[misc]
    for edge, block in ((edge, block) for edge in powers for block in powers[1:] if block <= edge):
        words = (
            f"over {edge} and {'odd' if block == 2 else 'no multiple of ' + ('it' if block == edge else str(block))}"
        )
        yield Rule(words, lambda n, e=edge, b=block: n > e and n % b != 0)  # type: ignore[misc]


def _candidates(example: int, largest: int) -> set[int]:
    powers = [2**power for power in range(largest.bit_length())]
    sums = {a + b for a in powers for b in powers if b <= a}
    return {n for n in (*sums, *powers, *(n - 1 for n in powers), example - 1, example + 1) if 0 < n <= largest}


def find_edge(example: int, known: Mapping[int, bool], fails: Callable[[int], bool | None]) -> tuple[int, str, bool]:
    """The smallest size that fails, the rule, and whether any but the example's passes. `fails` may not know."""
    seen, confirmed = {example: False, **known}, 0
    largest = max(2 * example, *seen)
    rules, left = list(_rules(example, largest)), _candidates(example, largest) - seen.keys()
    for _ in range(_MOST_PROBES):
        rules = [rule for rule in rules if all(rule.fails(n) == failed for n, failed in seen.items())]
        smallest = min(n for n, failed in seen.items() if failed)
        votes = {n: sum(rule.fails(n) for rule in rules) for n in sorted(left)}
        open_ = [n for n, count in votes.items() if 0 < count < len(rules)]
        smaller = [n for n, count in votes.items() if n < smallest and count == len(rules)]
        if open_ or smaller:
            size = min(open_, key=lambda n: abs(2 * votes[n] - len(rules))) if open_ else smaller[0]
        elif confirmed < _TO_CONFIRM and (alike := [n for n in votes if bool(votes[n]) != bool(confirmed)]):
            size, confirmed = alike[len(alike) // 2], confirmed + 1
        else:
            break
        left.remove(size)
        if (failed := fails(size)) is not None:
            seen[size] = failed
    rules = [rule for rule in rules if all(rule.fails(n) == failed for n, failed in seen.items())]
    failing = sorted(n for n, failed in seen.items() if failed)
    if rules and all(len({rule.fails(n) for rule in rules}) == 1 for n in left):
        return failing[0], rules[0].words, len(seen) > len(failing) + 1
    passing = ", ".join(str(n) for n in sorted(seen) if not seen[n])
    return failing[0], f"one of {', '.join(map(str, failing))}, and passes with {passing}", len(seen) > len(failing) + 1
