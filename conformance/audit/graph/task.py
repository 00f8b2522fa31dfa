"""The tasks that audit the graph, one for each group of entries."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from conformance.audit.comparison import AuditComparison
from conformance.audit.graph import elementwise, factorisations, whole_arrays
from conformance.audit.graph.check import EVALUATIONS, EntrySample
from conformance.audit.graph.entry import Entry
from conformance.families.case import Case
from conformance.formats import Kind
from conformance.results import Check

GROUPS: dict[str, Sequence[Entry]] = {
    "arithmetic": elementwise.ARITHMETIC,
    "elementary functions": elementwise.ELEMENTARY,
    "special functions": elementwise.SPECIAL,
    "zeros and ties": elementwise.EDGES,
    "casts": elementwise.CASTS,
    "formulas": elementwise.FORMULAS,
    "moves": whole_arrays.MOVES,
    "indexing": whole_arrays.INDEXING,
    "reductions and scans": whole_arrays.REDUCTIONS,
    "products and transforms": whole_arrays.PRODUCTS,
    "factorisations": factorisations.FACTORISATIONS,
    "calls out of the graph": whole_arrays.CALLS,
}
# The graph's elementwise operations are NumPy's and SciPy's, so they need fewer points than the oracle's own code.
_THINNING = 4


@dataclass(frozen=True)
class GraphAudit:
    name: str  # of GROUPS
    kinds: tuple[Kind, ...]
    checks: tuple[Check, ...]
    points: int
    seed: int = 0

    def __call__(self, executor: object = None) -> Iterator[list[AuditComparison]]:
        yield [comparison for entry in GROUPS[self.name] for comparison in self.of(entry)]

    def of(self, entry: Entry) -> list[AuditComparison]:
        kinds = [kind for kind in entry.kinds if kind in self.kinds]
        with np.errstate(all="ignore"):
            samples = [EntrySample(entry, kind, self.checks, self.points // _THINNING, self.seed) for kind in kinds]
            return [made for sample in samples for each in EVALUATIONS for made in sample.comparisons(each)]


def graph_audits(cases: Sequence[Case], seed: int, points: int) -> list[GraphAudit]:
    """In the kinds of number and the checks that these cases have."""
    kinds, checks = sorted({case.fmt.kind for case in cases}), sorted({case.check for case in cases})
    return [GraphAudit(name, tuple(kinds), tuple(checks), points, seed) for name in GROUPS]
