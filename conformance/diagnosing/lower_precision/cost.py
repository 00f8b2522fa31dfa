"""Gathers what a lower precision costs into its record, and words an overflow as a finding."""

import linecache
from dataclasses import dataclass

import numpy as np

from conformance.diagnosing import findings
from conformance.diagnosing.attempt import Attempt
from conformance.diagnosing.causes import blame_of
from conformance.diagnosing.lower_precision import keeping, overflow
from conformance.diagnosing.lower_precision.rounding import largest_of
from conformance.diagnosing.lower_precision.runs import LowerRuns
from conformance.diagnosing.lower_precision.shares import shares
from conformance.diagnosing.lower_precision.stores import layer_of
from conformance.engine.precision import Precision
from conformance.engine.scores import Score
from conformance.inputs.harder import EXAMPLE
from conformance.results import ERROR_CAP, REVISION, Diagnosis, Finding, LayerCost, PrecisionCost


@dataclass(frozen=True)
class Costed:
    output: int  # the position of the one that loses most
    cost: PrecisionCost
    failure: tuple[Finding, Score] | None


def cost_of(example: Attempt, precision: Precision) -> Costed | None:
    """None if no output has a relative error."""
    if not (runs := LowerRuns(example, precision)).truths:
        return None
    at, seed = runs.plain.worst, example.subject.options.seed
    of_layers = shares(runs.program.outputs[at], runs.truths[at], runs.inputs, precision, seed)
    cost = PrecisionCost(
        precision=precision.name, is_as_written=runs.is_as_written, error=min(runs.plain.error, ERROR_CAP),
        emulated_error=min(runs.in_emulation.errors[at], ERROR_CAP), why_emulated=runs.why_emulated,
        layers=_layers(runs, of_layers),
    )  # fmt: skip
    spill = overflow.first_spill(runs)
    if advice := overflow.cure(runs, spill) if spill else keeping.chosen(runs, of_layers):
        cost.keep, run = advice
        cost.kept_error, cost.kept_work = run.error, keeping.total_of(keeping.work_shares(runs.program), cost.keep)
    if spill:
        cost.overflow = layer_of(spill.store.source)
    # An emulation cannot see the casts to float32 that a float32 function has, so it fails nothing.
    return Costed(at, cost, _failure(runs, spill) if spill and not runs.why_emulated else None)


def _layers(runs: LowerRuns, of_layers: dict[str, float]) -> list[LayerCost]:
    found, largest = dict[str, LayerCost](), largest_of(runs.precision)
    for store, peak in runs.peaks.items():
        if (name := layer_of(source := store.source)) not in found:
            code = "" if source.module else linecache.getline(source.file, source.line).strip()[:200]
            found[name] = LayerCost(name=name, share=of_layers.get(name, 0.0), largest=0.0, code=code)
        layer = found[name]
        layer.largest = max(layer.largest, peak)
        layer.of_range = largest and layer.largest / largest
    return sorted(found.values(), key=lambda layer: -layer.share)


def _failure(runs: LowerRuns, spill: overflow.Spill) -> tuple[Finding, Score]:
    at, name = runs.plain.worst, runs.precision.name
    got, truth, fmt = runs.plain.values[at].ravel(), runs.truths[at].ravel(), runs.example.outputs[at].fmt
    with np.errstate(all="ignore"):
        distance = np.where(np.isfinite(truth), np.nan_to_num(np.abs(got - truth), nan=np.inf, posinf=np.inf), 0)
    worst, nonfinite = int(distance.argmax()), int(np.count_nonzero(np.isinf(distance)))
    hidden = f"the result is finite, but off by {runs.plain.error:.1%}"
    note = f"reaches {runs.peaks[spill.store]:.3g}, and {name} ends at {largest_of(runs.precision):.5g}"
    finding = Finding(
        kind="nonfinite" if nonfinite else "accuracy", severity="wrong", since=REVISION,
        got=fmt.encode(fmt.array(got[worst])), want=fmt.encode(fmt.array(truth[worst])),
        message=f"{nonfinite:,} of {got.size:,} values are NaN or infinite" if nonfinite else hidden,
        array=findings.array_witness(runs.example.subject, f"{EXAMPLE} in {name}", runs.truths[at].shape, worst),
        blame=[blame_of(spill.store.source, 1.0, note)], layer=spill.store.source.module or None,
        diagnosis=Diagnosis("range"), rerun=findings.line_to_replay(runs.example),
    )  # fmt: skip
    return finding, Score(got.size, nonfinite or got.size, nonfinite, worst=runs.plain.error / spill.limit)
