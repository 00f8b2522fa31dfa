"""The outcome of holding one part of the oracle against another."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from conformance.formats import FLOAT64, Array, Format, typed
from conformance.oracle.exact import Exact

KINDS = {
    "mpmath": "mpmath against Arb",
    "filter": "the float64 filter against mpmath",
    "derivatives": "derivatives against differences of the formula",
    "special": "special values against the formula's limits",
    "spoiled": "spoiled copies of the exact answer against the judge",
}
# The graph of whole arrays has no ops of the catalogue, so it is reported apart.
GRAPH_KINDS = {name: f"the graph in {name} against mpmath" for name in ("float64", "double-double", "Arb")}


@dataclass(frozen=True)
class AuditComparison:
    kind: str  # of KINDS or GRAPH_KINDS
    subject: str  # the dtype and the check
    points: int
    disagreements: int = 0
    example: str = ""
    not_judged: int = 0  # regions in which a spoiled copy passes, and which results count as not judged
    resolution: float = 0.0  # set only where the usual uniform error passes
    worst: float = 0.0  # the graph's largest error, in eps


def compared(kind: str, subject: str, judged: Array, agrees: Array, explain: Callable[[int], str]) -> AuditComparison:
    wrong = np.flatnonzero(judged & ~agrees)
    return AuditComparison(kind, subject, int(judged.sum()), wrong.size, explain(wrong[0]) if wrong.size else "")


def place(names: Sequence[str], formats: Sequence[Format], points: Sequence[Array], index: int) -> str:
    written = (typed(fmt.encode(column[index])) for fmt, column in zip(formats, points, strict=True))
    return ", ".join(f"{name} = {value}" for name, value in zip(names, written, strict=True))


def difference(a: Exact, b: Exact) -> Array:
    """`a - b` with the digits beyond float64, for finite values."""

    def excess(exact: Exact) -> Array:
        parts = [part.lo * FLOAT64.ulp(part.hi) for part in (exact.real, exact.imag)]
        return np.asarray(parts[0] + 1j * parts[1] if np.iscomplexobj(exact.hi) else parts[0])

    return np.asarray((a.hi - b.hi) + (excess(a) - excess(b)))
