"""Values that leave the traced tensors and come back are refused. Lengths, offsets and branches may leave."""

import io
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.dlpack import to_dlpack
from torch_comparisons import normal, statuses

import conformance

TABLE = np.random.default_rng(0).standard_normal((8, 4)).astype(np.float32)
HELD, SCRATCH = torch.tensor(TABLE), torch.zeros(6, 4)


def arguments():
    return *normal((6, 4), requires_grad=False), torch.tensor([3, 1, 2])


def in_a_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def written_by_a_thread(x, ids):
    y = x * 2
    in_a_thread(y.exp_)
    return y + x


def into_a_held_buffer(x, ids):
    in_a_thread(lambda: torch.exp(x, out=SCRATCH))
    return x + SCRATCH


def saved_and_loaded(x, ids):
    torch.save(x.exp(), file := io.BytesIO())
    return x + torch.load(io.BytesIO(file.getvalue()))


@torch.library.custom_op("conformance_tests::lookup", mutates_args=())
def lookup(ids: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(np.exp(TABLE[ids.numpy()]))


UNSEEN = {
    "integers through NumPy": lambda x, ids: x[:3] + torch.from_numpy(np.exp(TABLE[ids.numpy()])),
    "integers to one float": lambda x, ids: x * torch.tensor(TABLE[ids.numpy()].var()),
    "integers from floats": lambda x, ids: x + torch.from_numpy(np.exp(TABLE[x.argmax(1).numpy()])),
    "integers that never change": lambda x, ids: x[:3] + torch.from_numpy(np.exp(TABLE[(ids * 0).numpy()])),
    "integers one by one": lambda x, ids: x[:3] + torch.tensor(np.array([TABLE[int(at)] ** 2 for at in ids])),
    "integers that must add up": lambda x, ids: x.split(ids.tolist())[0][0] + torch.tensor(TABLE[ids.tolist()]),
    "integers in a thread": lambda x, ids: x[:3] + in_a_thread(lambda: HELD[ids].exp()),
    "integers in an operator": lambda x, ids: x[:3] + lookup(ids),
    "a list": lambda x, ids: x + torch.tensor(np.exp(x.tolist()), dtype=x.dtype),
    "a list, rounded": lambda x, ids: x[0] + torch.tensor([round(64 * each) for each in x[0].tolist()]),
    "a thread": lambda x, ids: x + in_a_thread(x.exp),
    "NumPy in a thread": lambda x, ids: x + torch.from_numpy(in_a_thread(lambda: np.exp(x.numpy()))),
    "a capsule": lambda x, ids: x + torch.from_dlpack(to_dlpack(x.exp())),
    "apply_": lambda x, ids: x + (x * 2).apply_(math.exp),
    "random numbers of NumPy": lambda x, ids: x + torch.from_numpy(np.random.default_rng().random(4, np.float32)),
    **{each.__name__: each for each in (written_by_a_thread, into_a_held_buffer, saved_and_loaded)},
}


@pytest.mark.parametrize("name", UNSEEN)
def test_it_is_refused(name):
    with pytest.raises(conformance.UsageError, match=r"test_torch_unseen_code\.py:\d+: .*(outside|cannot be followed)"):
        conformance.compare(lambda x, ids: x, UNSEEN[name], arguments(), vary=())


def test_diagnose_refuses_it_too():
    with pytest.raises(conformance.UsageError, match="outside PyTorch's operators"):
        conformance.diagnose(UNSEEN["integers through NumPy"], arguments())


@pytest.mark.parametrize(
    "function",
    [lambda x: x / sum(x[0].tolist()), lambda x: x / math.sqrt(x.var().item()), lambda x: x * (float(x.max()) / 127)],
)
def test_one_number_that_python_computes_will_do_for_a_reference_but_cannot_be_diagnosed(function):
    args = arguments()[:1]
    conformance.assert_matches(lambda x: function(x), function, args, vary=())
    assert statuses(conformance.compare(lambda x: function(x) * 1.01, function, args, vary=()))[""] == "fail"
    with pytest.raises(conformance.UsageError, match="outside PyTorch's operators"):
        conformance.diagnose(function, args)


def pooled(x, lengths):
    parts = [part.sum(0) / math.sqrt(len(part)) for part in x.split(lengths.tolist())]
    return torch.stack(parts) * torch.tensor([0.1, 0.2, 0.3, 0.4])


def by_offsets(x, lengths):
    ends = lengths.cumsum(0).numpy()
    return torch.stack([x[start:end].mean(0) for start, end in zip([0, *ends], ends, strict=False)]) + HELD[0]


def masked(x, lengths):
    mask = np.where(np.arange(4) < lengths.numpy()[:, None], 0, -np.inf).astype(np.float32)
    return (x[:3] + torch.from_numpy(mask)).softmax(1) / torch.tensor(lengths.tolist(), dtype=x.dtype)[:, None]


def logged(x, lengths, means=[]):  # noqa: B006
    means.append(torch.tensor(math.exp(x.mean().item())) * 2)
    return x.exp()


def with_own_state(x, lengths):
    SCRATCH.mul_(0).add_(x)
    return SCRATCH * 3


SEEN = {
    "a table cut to a length": lambda x, lengths: x[: (n := int(lengths[0]))] + torch.from_numpy(TABLE[:n]),
    "routing": lambda x, lengths: x[x.argmax(1).tolist()] * torch.tensor([0.1, 0.2, 0.3, 0.4]),
    "an empty constant": lambda x, lengths: torch.cat([torch.tensor([]), x]),
    "a count": lambda x, lengths: x * (1 / (x > 0.9).sum().item()) + HELD[0],
    "a branch": lambda x, lengths: x * (0.3 if x.max().item() >= 2 else 0.7),
    "a float": lambda x, lengths: x.clamp(max=float(x.mean())) / (x.abs().max().item() / 127 + 1e-6),
    "data": lambda x, lengths: x.clone().data.mul_(3) + x.data,
    **{each.__name__: each for each in (pooled, by_offsets, masked, logged, with_own_state)},
}


@pytest.mark.parametrize("name", SEEN)
def test_it_is_traced(name):
    reference = SEEN[name]
    conformance.assert_matches(lambda x, n: reference(x, n), reference, arguments(), vary=())
    result, *_ = conformance.compare(lambda x, n: reference(x, n) * 1.1, reference, arguments(), vary=())
    assert result.status == "fail"


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no TorchScript")
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_torchscript_is_followed_until_it_has_been_optimised():
    @torch.jit.script
    def scripted(x):
        return (x * 2 + 1).tanh() * x

    def plain(x):
        return (x * 2 + 1).tanh() * x

    args = normal((6, 4))
    conformance.assert_matches(plain, lambda x: scripted(x), args, vary=())
    for _ in range(3):
        scripted(*args)
    try:
        results = conformance.compare(plain, lambda x: scripted(x), args, vary=())
    except conformance.UsageError as refusal:
        assert "is compiled" in str(refusal)
    else:  # this build of PyTorch fuses nothing on a CPU
        assert statuses(results) == {"": "pass", "grad x": "pass"}


def test_what_python_computes_from_a_float_is_judged():
    def standardised(x):
        return x * ((x * x).mean().item() - x.mean().item() ** 2)

    (x,) = normal((64,), requires_grad=False)
    assert [result.status for result in conformance.diagnose(standardised, (x + 1000,))] == ["fail"]


def test_a_custom_operator_is_judged_by_what_it_does_inside():
    @torch.library.custom_op("conformance_tests::variance", mutates_args=())
    def variance(x: torch.Tensor) -> torch.Tensor:
        return ((x.float() ** 2).mean() - x.float().mean() ** 2).to(x.dtype)

    (x,) = normal((64,), requires_grad=False)
    assert [result.status for result in conformance.diagnose(lambda x: variance(x), (x + 1000,))] == ["fail"]


def test_tracing_again_leaves_a_module_as_it_was():
    torch.manual_seed(0)
    module = nn.Sequential(nn.utils.spectral_norm(nn.Linear(4, 4)), nn.BatchNorm1d(4, momentum=None))
    before = {key: value.clone() for key, value in module.state_dict().items()}

    def reference(x):
        return module(x) * HELD[0]

    conformance.assert_matches(lambda x: reference(x), reference, normal((6, 4)), vary=(), check="forward")
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
