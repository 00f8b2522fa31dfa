"""Plain objects and containers among the arguments and the outputs."""

import collections
import types

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch_comparisons import statuses

import conformance

LIBRARIES = {"numpy": np.array, "torch": torch.tensor, "jax": jnp.array}
ROW = np.linspace(-1, 2, 8, dtype="f4")


def failing(kernel, reference, args):
    found = statuses(conformance.compare(kernel, reference, args, vary=(), check="forward"))
    assert set(found.values()) <= {"pass", "fail"}
    return [name for name, status in found.items() if status == "fail"]


@pytest.mark.parametrize("array", LIBRARIES.values(), ids=LIBRARIES)
def test_what_is_put_into_an_argument_is_judged_and_then_undone(array):
    def step(share, steps):
        def function(x, table, cache, seen):
            table["mean"], cache.keys, cache.steps = table["mean"] + share * x, cache.keys + x, cache.steps + steps
            seen.append(x * share)
            return x * 2

        return function

    cache = types.SimpleNamespace(keys=(keys := array(ROW)), steps=0)
    args = array(ROW), {"mean": array(ROW)}, cache, []
    assert failing(lambda *args: step(0.5, 1)(*args), step(0.5, 1), args) == []
    assert failing(step(0.25, 2), step(0.5, 1), args) == ["table.mean", "cache.steps", "seen.0"]
    assert "cache.keys" in failing(lambda x, table, cache, seen: seen.append(x) or x * 2, step(0.5, 1), args)
    conformance.diagnose(step(0.5, 1), args, vary=(), quiet=True)
    assert (cache.keys is keys, cache.steps, args[3]) == (True, 0, [])


def test_state_may_be_updated_in_place_on_one_side_and_replaced_on_the_other():
    def in_place(x, state):
        state["total"] += x

    def replaced(x, state):
        state["total"] = state["total"] + x

    args = torch.tensor(ROW), {"total": torch.tensor(ROW)}
    assert failing(in_place, replaced, args) == failing(replaced, in_place, args) == []


def test_a_kernel_cannot_spoil_an_array_inside_an_object():
    def kernel(x, state):
        state.scale *= 2
        return x * state.scale / 2

    state = types.SimpleNamespace(scale=ROW.copy())
    assert failing(kernel, lambda x, state: x * state.scale, (ROW, state)) == []
    assert np.array_equal(state.scale, ROW)


class Slotted:
    __slots__ = ("scale", "values")

    def __init__(self, values, scale):
        self.values, self.scale = values, scale


@pytest.mark.parametrize(
    "holder",
    [Slotted, lambda *members: collections.deque(members), lambda *members: members],
    ids=["slots", "deque", "tuple"],
)
def test_the_arrays_and_numbers_in_what_is_returned_are_judged(holder):
    def giving(factor, scale):
        return lambda x: holder(x * factor, scale)

    args = (torch.tensor(ROW),)
    assert failing(lambda x: holder(x + x, 0.5), giving(2, 0.5), args) == []
    assert len(failing(giving(3, 0.25), giving(2, 0.5), args)) == 2
