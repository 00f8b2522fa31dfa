"""A noise run for some outputs leaves out the work for the others, and gives them what a whole run would."""

import numpy as np
import pytest
from array_graphs import BFLOAT16, attention, heads, variable, with_gradients

from conformance.engine.model import Model
from conformance.engine.noise import Noise
from conformance.engine.sampler import Sampler
from conformance.judge.limits import AMPLIFIED
from conformance.program.arrays import pieces, schedule


@pytest.mark.parametrize("wanted", [{0}, {1}, {3}, {0, 2}])
def test_their_allowances_are_those_of_whole_runs(wanted, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE", 48)
    monkeypatch.setattr(schedule, "BLOCK", 32)
    outputs, inputs = with_gradients(attention(*heads(2, 2, 12, 4, fmt=BFLOAT16)))
    model = Model(outputs, outputs[:1])
    assert any(isinstance(step.stage, pieces.GraphRegion) for step in model.program.steps)
    whole, part = (Sampler(model, inputs, (0,)) for _ in range(2))
    whole.extend(2, range(len(outputs)))
    part.extend(2, wanted)
    for at in wanted:
        np.testing.assert_array_equal(part.truths[at].limit, whole.truths[at].limit)
    assert {at for at, values in enumerate(part.run(None, outputs=wanted)) if values.size} == wanted


@pytest.mark.parametrize("view", [np.asarray, np.transpose, lambda x: x[:, ::2], lambda x: x.T[::-1]])
def test_each_element_of_a_large_array_gets_its_own_noise_in_any_layout(view):
    values = view(np.arange(1.0, 1 + 300 * 400).reshape(300, 400))
    errors = Noise(Model([variable(1)]).sites, (0,)).rounded(values, 2.0**-9, (1,)) / values - 1
    assert errors.std() == pytest.approx(AMPLIFIED * 2.0**-9, rel=0.05)
