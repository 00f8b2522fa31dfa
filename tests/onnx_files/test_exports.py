"""Models as PyTorch's exporters and ONNX Runtime's quantiser write them."""

from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest
from onnx_models import statuses
from onnxruntime import quantization

import conformance
from conformance.comparing.onnx_files import fitted, opened
from conformance.comparing.options import CompareOptions, FunctionPair

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = pytest.mark.filterwarnings("ignore")


class Block(nn.Module):
    def __init__(self, gelu="none"):
        super().__init__()
        self.table, self.norm = nn.Embedding(40, 16), nn.LayerNorm(16)
        self.project, self.feed = nn.Linear(16, 48), nn.Sequential(nn.Linear(16, 24), nn.GELU(gelu), nn.Linear(24, 16))

    def forward(self, tokens):
        x = self.table(tokens)
        q, k, v = self.project(self.norm(x)).reshape(x.shape[0], x.shape[1], 3, 2, 8).permute(2, 0, 3, 1, 4)
        x = x + ((q @ k.transpose(2, 3) / 8**0.5).softmax(-1) @ v).transpose(1, 2).flatten(2)
        return x + self.feed(x)


def block(gelu="none"):
    torch.manual_seed(0)
    return Block(gelu).eval(), torch.randint(40, (2, 6))


def network():
    torch.manual_seed(0)
    layers = nn.Sequential(
        nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1),
        nn.Upsample(scale_factor=2, mode="bilinear"), nn.Conv2d(8, 8, 3, groups=4), nn.SiLU(),
        nn.AvgPool2d(3, 2, ceil_mode=True, count_include_pad=False), nn.AdaptiveAvgPool2d(1), nn.Flatten(),
        nn.Linear(8, 5),
    )  # fmt: skip
    layers(torch.randn(4, 3, 16, 16) * 2 + 1)  # for statistics that are not trivial
    return layers.eval(), torch.randn(2, 3, 16, 16)


def exported(model, x, path, opset=17):
    """The older exporter goes up to opset 17 here, and the newer one starts at 18."""
    torch.onnx.export(model, (x,), path, input_names=["x"], opset_version=opset, dynamo=opset > 17, verbose=False)
    return path


def first_wrong_node(path, x):
    kernel = fitted(FunctionPair(model := opened(path), model, [(x,)], {}), CompareOptions())[0].kernel
    assert kernel.calls([x.numpy()])
    return kernel.first_wrong_node([x.numpy()])


@pytest.mark.parametrize("make", [block, network])
@pytest.mark.parametrize("opset", [11, *(pytest.param(each, marks=pytest.mark.slow) for each in (17, 18, 23))])
def test_an_export_matches_its_model_in_both_roles(tmp_path, make, opset):
    model, x = make()
    path, options = exported(model, x, tmp_path / "model.onnx", opset), {"vary": ()} if opset == 11 else {}
    results = conformance.compare(path, model, (x,), **options)
    assert [(result.check, result.status) for result in results] == [("forward", "pass")]
    conformance.assert_matches(model, path, (x,), **options)
    assert first_wrong_node(path, x) is None


def test_an_export_with_the_other_gelu_fails(tmp_path):
    path, (model, x) = exported(*block("tanh"), tmp_path / "model.onnx"), block()
    assert statuses(conformance.compare(path, model, (x,), vary=())) == {"fail"}


@pytest.mark.slow
@pytest.mark.parametrize("make", [block, network])
@pytest.mark.parametrize("kind", ["dynamic", "static"])
def test_a_quantised_export_needs_its_precision(tmp_path, make, kind):
    model, x = make()
    plain, path = exported(model, x, tmp_path / "model.onnx"), tmp_path / "int8.onnx"

    class Calibration(quantization.CalibrationDataReader):
        feeds = [{"x": x.numpy()}]

        def get_next(self):
            return self.feeds.pop() if self.feeds else None

    # With unsigned weights, no processor's sums saturate.
    unsigned = {"weight_type": quantization.QuantType.QUInt8}
    if kind == "dynamic":
        quantization.quantize_dynamic(plain, path, **unsigned)
    else:
        quantization.quantize_static(plain, path, Calibration(), activation_type=unsigned["weight_type"], **unsigned)
    with pytest.warns(match='is quantised, which only precision="int8"'):
        assert statuses(conformance.compare(path, model, (x,), vary=())) == {"fail"}
    conformance.assert_matches(path, model, (x,), precision="int8", vary=() if kind == "static" else None)
    assert first_wrong_node(path, x) is None


@pytest.mark.slow
def test_the_published_files_of_minilm():
    transformers, hub = pytest.importorskip("transformers"), pytest.importorskip("huggingface_hub")
    name = "sentence-transformers/all-MiniLM-L6-v2"
    plain, int8 = (
        hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{x}.onnx") for x in ("model", "model_quantized")
    )
    model, tokenizer = transformers.AutoModel.from_pretrained(name), transformers.AutoTokenizer.from_pretrained(name)
    text = dict(tokenizer(["The cat sat on the mat", "Hello, world"], padding=True, return_tensors="pt"))
    with pytest.warns(match="has no output pooler_output"):
        conformance.assert_matches(plain, model, (), text, vary=())
    assert statuses(conformance.compare(int8, model, (), text, vary=())) == {"fail"}
    (result,) = conformance.compare(int8, model, (), text, vary=(), precision="int8")
    assert result.status == "pass"

    # That pass is right: operands with one scale for each array lose about as much.
    def scaled(x):
        return (x / (step := x.abs().max() / 127)).round() * step

    with torch.no_grad():
        exact = model(**text).last_hidden_state.numpy()
        for layer in (each for each in model.modules() if isinstance(each, nn.Linear | nn.Embedding)):
            layer.weight.copy_(scaled(layer.weight))
            if isinstance(layer, nn.Linear):
                layer.register_forward_pre_hook(lambda _, args: scaled(args[0]))
        emulated = model(**text).last_hidden_state.numpy()
    (real,) = ort.InferenceSession(int8).run(None, {key: x.numpy() for key, x in text.items()})
    assert 0.5 < np.linalg.norm(real - exact) / np.linalg.norm(emulated - exact) < 2


@pytest.mark.slow
def test_the_example_of_the_docs(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/guides/onnx.md").read_text()
    monkeypatch.chdir(tmp_path)
    exec(page.partition("```python\n")[2].partition("```")[0], {})
