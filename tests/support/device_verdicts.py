"""Holds the verdicts that are reached on a device of PyTorch's to NumPy's. The tests for a GPU share it."""

import pytest
import torch
from torch.nn import functional
from torch_comparisons import normal, statuses

import conformance
from conformance.comparing import trial
from conformance.engine import model
from conformance.libraries.torch import truth_device


def attention(q, k, v, scale=0.25):
    return (q @ k.mT * scale).softmax(-1) @ v


def norm(x, weight, centred=False):
    wide = x.float() - x.float().mean(-1, keepdim=True) if centred else x.float()
    return (functional.gelu(wide) * (wide.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * weight).to(x.dtype)


def convolution(x, weight, mode="constant"):
    wide = functional.pad(x.double(), (1, 1), mode)
    return functional.conv1d(wide, weight.double()).to(x.dtype)


# A reference, a sound kernel, a faulty one, the shapes and the dtype.
PAIRS = {
    "attention": (
        attention, functional.scaled_dot_product_attention, lambda *x: attention(*x, scale=0.253),
        [(2, 2, 24, 16)] * 3, torch.bfloat16,
    ),
    "norm": (norm, lambda *x: norm(*x), lambda *x: norm(*x, centred=True), [(12, 64), (64,)], torch.float16),
    "convolution": (
        lambda x, weight: functional.conv1d(x, weight, padding=1), convolution,
        lambda *x: convolution(*x, "replicate"), [(2, 4, 16), (3, 4, 3)], torch.float32,
    ),
}  # fmt: skip


def compared(kernel, name, device_type, *, on_it, **options):
    """The statuses, and for each time that answers were judged, whether that was on the device."""
    reference, _, _, shapes, dtype = PAIRS[name]
    args = tuple(x.detach().to(device_type).requires_grad_() for x in normal(*shapes, dtype=dtype))
    places, verdicts = [], trial.Judge.verdicts

    def noting(judge, *given):
        places.append(judge.sampler.device is not None)
        return verdicts(judge, *given)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(truth_device, "TYPES", (device_type,) if on_it else ())
        patch.setattr(model, "LEAST_FOR_A_DEVICE", 0)
        patch.setattr(trial.Judge, "verdicts", noting)
        return statuses(conformance.compare(kernel, reference, args, shapes=False, **options)), places


def assert_same_verdicts(name, device_type, **options):
    _, sound, faulty, _, _ = PAIRS[name]
    for kernel, status in ((sound, "pass"), (faulty, "fail")):
        wanted, places = compared(kernel, name, device_type, on_it=False, **options)
        assert wanted[""] == status and not any(places)
        found, places = compared(kernel, name, device_type, on_it=True, **options)
        assert found == wanted
        # The device passes the example by itself, and leaves a failure to NumPy.
        assert places[0] and all(places[:2]) == (kernel is sound)
