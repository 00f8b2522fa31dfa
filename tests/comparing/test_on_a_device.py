"""The truth and its noise on the arguments' device. PyTorch's CPU stands for one."""

import pytest
import torch
from device_verdicts import PAIRS, assert_same_verdicts, attention, compared

from conformance.libraries.torch import truth_device
from conformance.libraries.torch.caller import TorchLibrary


def test_numpy_is_the_default_on_a_cpu():
    assert TorchLibrary().device_of([torch.ones(2)]) is None


@pytest.mark.parametrize("name", PAIRS)
def test_the_example_gets_the_same_verdicts(name):
    assert_same_verdicts(name, "cpu", vary=())


def test_harder_and_nearby_inputs_get_the_same_verdicts():
    assert_same_verdicts("attention", "cpu", check="forward")


def test_a_fault_that_the_device_shares_with_the_kernel_does_not_pass(monkeypatch):
    exp = truth_device.TorchDevice("cpu").xp.exp
    monkeypatch.setattr("array_api_compat.torch.exp", lambda x: exp(1.2 * x))
    found, _ = compared(lambda *x: attention(*x, scale=0.3), "attention", "cpu", on_it=True, vary=(), check="forward")
    assert found[""] == "fail"


@pytest.mark.parametrize(("kernel", "status"), [(1, "pass"), (2, "fail")], ids=["sound", "faulty"])
def test_a_move_that_the_device_gets_wrong_changes_no_verdict(kernel, status, monkeypatch):
    monkeypatch.setattr("array_api_compat.torch.permute_dims", lambda x, order: x.permute(order).flip(-1))
    found, places = compared(PAIRS["attention"][kernel], "attention", "cpu", on_it=True, vary=(), check="forward")
    assert (found[""], places) == (status, [True, False])


def test_a_fault_in_the_noise_alone_does_not_widen_the_allowance(monkeypatch):
    monkeypatch.setattr("array_api_compat.torch.sqrt", lambda x: 1e5 * x.sqrt())
    found, places = compared(
        lambda *x: attention(*x, scale=0.3), "attention", "cpu", on_it=True, vary=(), check="forward"
    )
    assert (found[""], places) == ("fail", [True, False])
