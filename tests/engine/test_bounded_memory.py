"""The engine on graphs that are computed in pieces."""

import tracemalloc

import numpy as np
import pytest
from array_graphs import BFLOAT16, attention, heads, with_gradients

from conformance.comparing.room import bytes_needed
from conformance.engine import kinks, watched
from conformance.engine.model import Model
from conformance.engine.precision import PRECISIONS
from conformance.engine.sampler import Sampler
from conformance.formats import FORMATS
from conformance.program.arrays import pieces, schedule
from conformance.program.arrays.node import apply


def sampled(outputs, inputs, runs, *precision):
    sampler = Sampler(Model(outputs, outputs[:1], *precision), inputs, (0,), is_quick=True)
    sampler.extend(runs, range(len(outputs)))
    return sampler


def peak_and_estimate(batch):
    outputs, inputs = with_gradients(attention(*heads(batch, 2, 256, 2, fmt=BFLOAT16)))
    tracemalloc.start()
    try:
        model = sampled(outputs, inputs, 1).model
        return tracemalloc.get_traced_memory()[1], bytes_needed(model)
    finally:
        tracemalloc.stop()


def test_ten_times_the_batch_takes_little_more_memory(monkeypatch):
    monkeypatch.setattr(watched, "MOST_KEPT", 0)
    monkeypatch.setattr(pieces, "PIECE", 256 * 256)
    peak_and_estimate(1)  # makes the pools of noise
    (small, _), (large, estimate) = map(peak_and_estimate, (1, 10))
    assert large < 1.5 * small
    assert large / 2 < estimate < 2 * large


@pytest.mark.parametrize("fmt", [BFLOAT16, FORMATS["float64"]], ids=lambda fmt: fmt.name)
def test_watched_values_that_are_computed_anew_give_the_same_allowance(fmt, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE", 64)
    monkeypatch.setattr(schedule, "BLOCK", 32)
    bias = heads(8, 8, fmt=fmt)[0]
    graph = with_gradients(
        attention(*heads(3, 8, 2, fmt=fmt), lambda x: x + apply("floor", 40 * x) * (bias * bias > 1))
    )
    kept = sampled(*graph, 2)
    monkeypatch.setattr(watched, "MOST_KEPT", 0)
    anew = sampled(*graph, 2)
    assert not kept.model.watch.anew
    assert all(
        anew.model.watch.anew.keys() & nodes for nodes in (anew.model.sites.decisions, anew.model.sites.recomputed)
    )
    for got, want in zip(anew.truths, kept.truths, strict=True):
        np.testing.assert_array_equal(got.state[:2], want.state[:2])


@pytest.mark.parametrize("precision", ["tf32", "int8"])
def test_pieces_leave_the_allowance_as_wide(precision, monkeypatch):
    """One head has far larger values, which set the scale of all where operands are scaled."""
    outputs, inputs = with_gradients(attention(*(qkv := heads(6, 32, 4))))
    inputs[qkv[2]][0] *= 100

    def deviations():
        truths = sampled(outputs, inputs, 16, PRECISIONS[precision]).truths
        return [np.median(truth.margins(slice(None), np.abs(truth.value))[1]) for truth in truths]

    whole = deviations()
    monkeypatch.setattr(pieces, "PIECE", 2048)
    np.testing.assert_allclose(deviations(), whole, rtol=0.1)


def test_large_masks_of_kinks_are_made_only_if_they_are_met(monkeypatch):
    monkeypatch.setattr(kinks, "MOST_KEPT", 0)
    x, y, _ = heads(3, 4)
    outputs, inputs = with_gradients(apply("abs", x) + apply("abs", y))
    inputs[y][1, 2] = 0
    (mask,) = kinks.Kinks(sampled(outputs, inputs, 0)).met.values()
    assert np.argwhere(mask).tolist() == [[1, 2]]
