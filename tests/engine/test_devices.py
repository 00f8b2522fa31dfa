"""A device gives NumPy's values and NumPy's noise, and NumPy notices where it does not."""

import numpy as np
import pytest
from array_graphs import BFLOAT16, attention, heads, variable, with_gradients
from device_values import assert_functions_agree_at_special_values, assert_records_agree

from conformance.engine import model, watched
from conformance.engine.model import Model
from conformance.engine.precision import PRECISIONS
from conformance.engine.sampler import Sampler
from conformance.formats import FORMATS
from conformance.libraries.torch.truth_device import TorchDevice
from conformance.program.arrays import pieces, reducing
from conformance.program.arrays.devices.array import DeviceArray
from conformance.program.arrays.devices.device import Device
from conformance.program.arrays.node import apply

strict = pytest.importorskip("array_api_strict")
USUAL = {
    *("+", "-", "*", "/", "<", "exp", "log", "sqrt", "tanh", "sigmoid", "pow", "where", "maximum", "cast"),
    *("sum", "max", "min", "cumsum", "matmul", "convolve", "reshape", "transpose", "broadcast", "concatenate"),
}


class StrictDevice(Device):
    """It allows only what the standard does, and as on a GPU its arrays cannot meet those of the host."""

    def __init__(self):
        super().__init__(strict, strict.Device("device1"))

    def download(self, data):
        return np.array(data.to_device(strict.Device("CPU_DEVICE")))


@pytest.fixture(params=["torch", "strict"])
def device(request):
    return StrictDevice() if request.param == "strict" else TorchDevice("cpu")


@pytest.fixture
def any_size(monkeypatch):
    monkeypatch.setattr(model, "LEAST_FOR_A_DEVICE", 0)


def test_each_function_at_special_values(device):
    lacking = assert_functions_agree_at_special_values(device)
    assert not lacking or isinstance(device, StrictDevice)


def test_each_record(device, monkeypatch):
    beyond_the_standard = {"erf", "strided", "overwrite"} if isinstance(device, TorchDevice) else set()
    assert assert_records_agree(device, monkeypatch) >= USUAL | beyond_the_standard


def sampled(graph, device, *precision):
    outputs, inputs = graph
    sampler = Sampler(Model(outputs, outputs[:1], *precision), inputs, (0,), device=device)
    sampler.extend(2, range(len(outputs)))
    return sampler


GRAPHS = {
    "attention": lambda: attention(*heads(2, 3, 8, 4, fmt=BFLOAT16)),
    "more than a block of noise": lambda: reducing.matmul(variable(2, 150, 3), variable(3, 120)),
    "decisions": lambda: apply("maximum", reducing.matmul(*heads(6, 6, fmt=FORMATS["float16"])[:2]), 0.5),
    "a convolution": lambda: reducing.convolve(variable(2, 4, 9), variable(6, 2, 3), [(0, 0)], (2,), (1,), 2),
}


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize("name", GRAPHS)
def test_the_noise_is_the_same_and_is_made_on_the_device(name, device, monkeypatch):
    monkeypatch.setattr(watched, "MOST_KEPT", 0)
    for constant in ("PIECE", "PIECE_ON_A_DEVICE"):
        monkeypatch.setattr(pieces, constant, 192 if name == "attention" else 2**20)
    graph, precision = with_gradients(GRAPHS[name]()), [PRECISIONS["tf32"]] if name == "a convolution" else []
    wanted, fetched = sampled(graph, None, *precision), []
    monkeypatch.setattr("conformance.program.arrays.evaluation.on_host", noting(fetched))
    assert_same_allowances(sampled(graph, device, *precision), wanted)
    # Only the outputs come back, so no step was left to NumPy.
    runs, rest = divmod(sum(fetched), sum(node.size for node in graph[0]))
    assert 3 <= runs <= 5 and not rest


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize("function", ["asarray", "matmul", "take", "abs"])
def test_numpy_takes_the_steps_for_which_the_device_has_no_memory(function, monkeypatch):
    def out_of_memory(*_, **__):
        raise MemoryError

    monkeypatch.setattr(watched, "MOST_KEPT", 0)
    for constant in ("PIECE", "PIECE_ON_A_DEVICE"):
        monkeypatch.setattr(pieces, constant, 192)
    device, graph = TorchDevice("cpu"), with_gradients(GRAPHS["attention"]())
    monkeypatch.setattr(device.xp, function, out_of_memory)
    assert_same_allowances(sampled(graph, device), sampled(graph, None))


def assert_same_allowances(found, wanted):
    assert found.device and found.device.is_trusted
    for got, want in zip(found.truths, wanted.truths, strict=True):
        np.testing.assert_allclose(got.value, want.value, rtol=1e-12, atol=1e-13)
        np.testing.assert_allclose(got.state[0], want.state[0], rtol=1e-5, atol=1e-13)


def noting(sizes):
    def on_host(value):
        if not isinstance(value, DeviceArray):
            return value
        sizes.append(value.size)
        return value.device.download(value.data)

    return on_host


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize("function", ["matmul", "sum", "exp", "divide"])
def test_a_function_that_works_in_float32_is_not_trusted(function, monkeypatch):
    device, graph = TorchDevice("cpu"), with_gradients(GRAPHS["attention"]())
    exact = getattr(device.xp, function)
    monkeypatch.setattr(device.xp, function, lambda *x, **options: exact(*x, **options).float().double())
    found = sampled(graph, device)
    assert found.device is None
    np.testing.assert_array_equal(found.truths[0].value, sampled(graph, None).truths[0].value)


@pytest.mark.usefixtures("any_size")
def test_a_truth_that_is_not_finite_is_numpys():
    assert sampled(with_gradients(apply("log", variable(8))), TorchDevice("cpu")).device is None


def test_small_graphs_and_wide_ones_stay_with_numpy():
    def suits(size, name):
        x = variable(size, fmt=FORMATS[name])
        return Model([x * x]).suits_a_device

    assert suits(2**20, "float32")
    assert not (suits(2**10, "float32") or suits(2**20, "float64") or suits(2**20, "complex64"))
