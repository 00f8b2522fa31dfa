"""The audit's tasks, one for each op."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from conformance.audit.comparison import AuditComparison
from conformance.audit.graph.task import GraphAudit
from conformance.audit.slopes import derivatives_against_differences
from conformance.audit.special import special_values_against_limits
from conformance.audit.spoiled import spoil
from conformance.audit.values import filter_against_mpmath, mpmath_against_arb
from conformance.catalog.elementwise import Elementwise
from conformance.catalog.op import Op
from conformance.errors import OracleError
from conformance.families.case import Case, Settings
from conformance.formats import Array, Format
from conformance.inputs.draws import Draws
from conformance.inputs.elementwise import cotangents, sample
from conformance.isolation.pool import Pool, WorkerDied
from conformance.oracle.elementwise import Quantity
from conformance.oracle.special_values import all_finite
from conformance.results import CHECKS, Check, params_text
from conformance.runner.executor import Executor, executors

DEFAULT_POINTS = 64
# The filter is cheap to screen, and its faults lie in narrow bands.
FILTER_FACTOR = 16
# Tensor cores add products of 8-bit floats in fewer bits than float32 has.
_OF_FP8 = {f"scaled_matmul scaling={name}": (Check.FORWARD,) for name in ("tensor", "row", "block")}
# In 16 bits, rounding the argument or the steps moves these results so much that an error of 2 eps is within noise.
FALL_SHORT = {
    **dict.fromkeys(("gammainc", "gammaincc", "logcumsumexp", "logit", "ndtri", "y1"), (Check.GRAD2, Check.JVP2)),
    **dict.fromkeys(("batch_norm", "group_norm", "layer_norm", "rms_norm"), (Check.GRAD2,)),
    **_OF_FP8,
    "vector_norm ord=64": (Check.GRAD,),
    "zeta": CHECKS,
}
# These divide the errors of LAPACK's singular vectors by the gaps between singular values, so 64 eps is within noise.
FALL_SHORT_WHEN_WIDE = {"svd": (Check.GRAD2, Check.JVP2), **_OF_FP8}


@dataclass(frozen=True)
class Audit:
    """The task for one op. `points` is for each dtype and derivative; a costly op gets fewer."""

    op: Op
    formats: tuple[Format, ...]
    checks: tuple[Check, ...]
    points: int = DEFAULT_POINTS
    seed: int = 0
    cache: bool = False

    @property
    def name(self) -> str:
        return self.op.name

    def __call__(self, executor: object = None) -> Iterator[list[AuditComparison]]:
        with np.errstate(all="ignore"):
            found = [comparison for fmt in self.formats if fmt.inexact for comparison in self._of(fmt)]
        yield found

    def _of(self, fmt: Format) -> Iterator[AuditComparison]:
        op = self.op
        if isinstance(op, Elementwise) and op.result_format(fmt).inexact:
            yield from self._elementwise(op, fmt)

    def _elementwise(self, op: Elementwise, fmt: Format) -> Iterator[AuditComparison]:
        # Arb and mpmath treat all dtypes of a kind alike, so the widest one stands for the rest.
        widest = fmt.bits == max(other.bits for other in self.formats if other.kind == fmt.kind)
        has_filter = fmt.kind == "float" and fmt.bits < 64
        if not (widest or has_filter):
            return
        inputs = sample(Quantity(op, fmt), self.seed, cache=self.cache)
        inputs = inputs.where(all_finite(Quantity(op, fmt).inputs(inputs.columns)))
        if op.domain and fmt.kind == "float":
            inputs = inputs.where(Quantity(op, fmt).holds(op.domain, inputs.columns))
        draws, count = Draws(self.seed, 0), max(self.points // op.thinning, min(self.points, 16))

        def some(quantity: Quantity, wanted: int) -> list[Array]:
            """A quarter are the format's edges."""
            order = np.argsort(draws.unit(len(inputs)))
            edges = order[order < inputs.edges][: wanted // 4]
            points = inputs.take(np.concatenate([edges, order[order >= inputs.edges][: wanted - len(edges)]]))
            return [*points, cotangents(quantity.formats[-1], len(points[0]))][: len(quantity.names)]

        for check in [check for check in self.checks if check in op.checks(fmt)]:
            # On real numbers the two modes have one formula.
            if fmt.kind == "float" and {Check.JVP: Check.GRAD, Check.JVP2: Check.GRAD2}.get(check) in self.checks:
                continue
            for wrt in op.derivatives(check):
                quantity = Quantity(op, fmt, check, wrt)
                by = f" by {', '.join(op.argument_names[i] for i in wrt)}" if wrt else ""
                subject = f"{fmt.name} {check}{by}"
                if has_filter:
                    screened = some(quantity, count * (FILTER_FACTOR if fmt.bits == 32 else 2))
                    yield filter_against_mpmath(quantity, screened, subject, max(count // 8, 1))
                if widest:
                    points = some(quantity, count if wrt else 4 * count)
                    yield mpmath_against_arb(quantity, points, subject)
                    if wrt:
                        yield derivatives_against_differences(quantity, points, subject)
                    else:
                        yield special_values_against_limits(quantity, subject)


@dataclass(frozen=True)
class Spoiling:
    """The task that tests the judge on one op."""

    op: Op
    cases: tuple[Case, ...]
    is_users: bool = False

    @property
    def name(self) -> str:
        return self.op.name

    def __call__(self, executor: Executor) -> Iterator[list[AuditComparison]]:
        with np.errstate(all="ignore"):
            yield [comparison for case in self.cases for comparison in self._of(case, executor.settings)]

    def _of(self, case: Case, settings: Settings) -> list[AuditComparison]:
        # What fails on a part of the points fails on all, so only a survivor needs them all.
        if self.op.family == "elementwise":
            found = list(spoil(case, replace(settings, quick=True)))
            if not any(comparison.disagreements for comparison in found):
                return found
        settings = replace(settings, quick=False)
        found = list(spoil(case, settings))
        if not ((resolution := found[-1].resolution) and self._may_fall_short(case, settings)):
            return found
        if resolution == math.inf:
            # Its results say that it was not judged.
            found[-1] = AuditComparison("spoiled", found[-1].subject, 0, 0, "", found[-1].disagreements)
        else:
            # The resolution that its results state must still be true.
            stated = list(spoil(case, settings, uniform_by=resolution))[-1]
            found[-1] = replace(stated, not_judged=found[-1].disagreements, resolution=resolution)
        return found

    def _may_fall_short(self, case: Case, settings: Settings) -> bool:
        name = f"{self.op.name} {params_text(case.params)}".strip()
        listed = case.check in (FALL_SHORT if case.fmt.narrow else FALL_SHORT_WHEN_WIDE).get(name, ())
        return listed or self.is_users or settings.profile.name != "default"


Task = Audit | Spoiling | GraphAudit


def spoilings(cases: Sequence[Case], users_ops: Collection[str]) -> list[Spoiling]:
    floats = (case for case in cases if case.fmt.inexact)
    return [Spoiling(op, tuple(own), op.name in users_ops) for op, own in groupby(floats, lambda case: case.op)]


def audits(cases: Sequence[Case], settings: Settings, points: int) -> list[Audit]:
    found: dict[str, Audit] = {}
    for case in cases:
        audit = found.get(case.op.name) or Audit(case.op, (), (), points, settings.seed, settings.cache)
        formats, checks = (dict.fromkeys([*audit.formats, case.fmt]), dict.fromkeys([*audit.checks, case.check]))
        found[case.op.name] = replace(audit, formats=tuple(formats), checks=tuple(checks))
    return list(found.values())


def run_audits(
    tasks: Sequence[Task], settings: Settings, jobs: int, on_done: Callable[[str], None]
) -> dict[str, list[AuditComparison]]:
    found: dict[str, list[AuditComparison]] = {task.name: [] for task in tasks}
    with Pool(executors(settings), jobs) as pool:
        for task, item in pool.run(tasks):
            assert isinstance(task, Task)
            if isinstance(item, WorkerDied):
                raise OracleError(f"the audit of {task.name} did not finish: {item.how}")
            found[task.name] += item
            on_done(task.name)
    return found
