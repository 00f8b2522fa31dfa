"""A file as the reference, and under `diagnose`."""

import numpy as np
import onnxruntime as ort
import pytest
from in_process import conformance as command
from onnx_models import drawn, statuses, written

import conformance
from conformance.errors import UsageError

X = drawn(3, 16)
CANCELLING = """g (float[N, 16] x) => (float[N, 1] variance) <int64[1] last = {-1}> {
    [square] squares = Mul(x, x) [mean_of_squares] a = ReduceMean(squares, last)
    [mean] mean = ReduceMean(x, last) [square_of_mean] b = Mul(mean, mean) variance = Sub(a, b) }"""
CENTRED = """g (float[N, 16] x) => (float[N, 1] variance) <int64[1] last = {-1}> {
    mean = ReduceMean(x, last) centred = Sub(x, mean) squares = Mul(centred, centred)
    variance = ReduceMean(squares, last) }"""
INPUTS = "import numpy as np\ndef get_inputs(): return np.random.default_rng().standard_normal((3, 16), np.float32)\n"


def test_external_weights_and_local_functions(tmp_path):
    text = """g (float[N, 16] x) => (float[N, 16] y) { a = own.Layer<slope = 0.25>(x, w) y = own.Layer(a, w) }
        <domain: "own", opset_import: ["" : 21]>
        Layer <slope: float = 0.5> (x, w) => (y) {
            product = MatMul(x, w) y = LeakyRelu<alpha: float = @slope>(product) }"""
    path = written(tmp_path, text, {"w": (w := drawn(16, 16))}, save_as_external_data=True, location="weights")

    def kernel(first, second):
        return lambda x: np.maximum(b := np.maximum(a := x @ w, first * a) @ w, second * b)

    conformance.assert_matches(kernel(0.25, 0.5), path, (X,), shapes=False)
    assert statuses(conformance.compare(kernel(0.5, 0.5), path, (X,), vary=())) == {"fail"}
    (tmp_path / "weights").unlink()
    with pytest.raises(UsageError, match="the weight w cannot be read"):
        conformance.compare(kernel(0.25, 0.5), path, (X,))


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("own.Mystery(x)", r"the node odd \(Mystery\) cannot be read: the operator own.Mystery is not supported"),
        ("Softmax<temperature = 2.0>(x)", "the attribute temperature of Softmax is not supported"),
        ("MatMul(x, x)", r"the node odd \(MatMul\) .* do not fit"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, node, message):
    path = written(tmp_path, f"g (float[3, 16] x) => (float[3, 16] y) {{ [odd] y = {node} }}")
    with pytest.raises(UsageError, match=message):
        conformance.compare(np.negative, path, (X,))


def test_the_graph_is_read_again_where_values_decide_it(tmp_path):
    text = """g (float[N, 16] x) => (float[N, 16] y) <float limit = {10}> {
        top = ReduceMax<keepdims = 0>(x) large = Greater(top, limit)
        y = If(large) <then_branch = a () => (float[N, 16] p) { p = Neg(x) },
            else_branch = b () => (float[N, 16] q) { q = Abs(x) }> }"""
    path = written(tmp_path, text)
    conformance.assert_matches(lambda x: -x if x.max() > 10 else abs(x), path, (X,), shapes=False)
    assert statuses(conformance.compare(abs, path, (X,), shapes=False)) == {"fail"}


def test_a_call_in_float16_rounds_once(tmp_path):
    path = written(tmp_path, "g (float16[N, 512] x) => (float16[N, 512] y) { y = Softmax(x) }")
    x = drawn(4, 512).astype(np.float16)

    def softmax(sum_in):
        return lambda x: ((e := np.exp(x.astype(np.float32))) / e.cumsum(1, sum_in)[:, -1:]).astype(np.float16)

    assert statuses(conformance.compare(softmax(np.float32), path, (x,), vary=())) == {"pass"}
    assert statuses(conformance.compare(softmax(np.float16), path, (x,), vary=())) == {"fail"}


def test_diagnose_blames_the_node(tmp_path):
    assert statuses(conformance.diagnose(written(tmp_path, CENTRED), (X,), quiet=True)) == {"pass"}
    (result,) = conformance.diagnose(written(tmp_path, CANCELLING), (X,), quiet=True)
    blamed = {(each.module, each.op) for finding in result.findings for each in finding.blame}
    assert result.status == "fail"
    assert blamed & {("mean_of_squares", "ReduceMean"), ("mean", "ReduceMean")}


def test_diagnose_blames_a_node_that_the_runtime_gets_wrong(tmp_path):
    text = "g (float[3, 16] x) => (float[3, 16] y) { [product] a = Add(x, x) [activation] y = com.microsoft.Gelu(a) }"
    options = ort.SessionOptions()
    options.add_session_config_entry("optimization.enable_gelu_approximation", "1")
    (result,) = conformance.diagnose(ort.InferenceSession(written(tmp_path, text), options), (X,), vary=(), quiet=True)
    assert (result.findings[0].diagnosis.cause, result.findings[0].blame[0].module) == ("library", "activation")


@pytest.mark.slow
def test_on_the_command_line(tmp_path):
    written(tmp_path, CANCELLING, name="cancelling.onnx")
    written(tmp_path, CENTRED, name="centred.onnx")
    (tmp_path / "inputs.py").write_text(INPUTS)
    (tmp_path / "mine.py").write_text(INPUTS + "def kernel(x): return x.var(1, keepdims=True)\n")
    assert "--inputs FILE.py" in command(tmp_path, "diagnose centred.onnx", status=2)
    assert "--inputs=inputs.py" in command(tmp_path, "diagnose cancelling.onnx --inputs inputs.py", status=1)
    command(tmp_path, "compare mine.py centred.onnx --no-shapes")
    command(tmp_path, "compare cancelling.onnx centred.onnx --inputs inputs.py --no-shapes", status=1)


H, MASK = drawn(2, 3, 8), np.array([[1, 1, 1], [1, 1, 0]], np.int32)
WEIGHTS = {
    "g": drawn(8, seed=1), "b": drawn(8, seed=2), "c": drawn(8, seed=3), "w": drawn(8, 8), "qkv": drawn(8, 24) / 3,
    "shift": drawn(24), "mask": MASK, "lengths": MASK.sum(1, np.int32), "steps": (drawn(8, 8) * 15).astype(np.int8),
    "scales": abs(drawn(8)), "scale": np.float32(0.03), "zero": np.uint8(120), "zeros": np.zeros(8, np.int8),
}  # fmt: skip


@pytest.mark.parametrize(
    "nodes",
    [
        "y = com.microsoft.BiasGelu(x, b)",
        "y = com.microsoft.FastGelu(x, b)",
        "y = com.microsoft.QuickGelu<alpha = 1.5>(x)",
        "y = com.microsoft.FusedMatMul<alpha = 0.5, transB = 1>(x, w)",
        "y = SimplifiedLayerNormalization<epsilon = 0.1>(x, g)",
        "a = Exp(x) y = com.microsoft.SkipLayerNormalization<epsilon = 0.1>(x, a, g, b, c)",
        'a = Exp(x) n, "", "", t = com.microsoft.SkipSimplifiedLayerNormalization(x, a, g, c) y = Add(n, t)',
        "y = com.microsoft.Attention<num_heads = 2>(x, qkv, shift, mask)",
        "y = com.microsoft.Attention<num_heads = 2, unidirectional = 1, scale = 0.3>(x, qkv, shift, lengths)",
        "y = com.microsoft.DynamicQuantizeMatMul(x, steps, scales, zeros, b)",
        "q = QuantizeLinear(x, scale, zero) y = com.microsoft.MatMulIntegerToFloat(q, steps, scale, scales, zero)",
    ],
)
def test_fused_operators_are_read_as_onnx_runtime_runs_them(tmp_path, nodes):
    path = written(tmp_path, f"m (float[2, 3, 8] x) => (float[2, 3, 8] y) {{ {nodes} }}", WEIGHTS)
    conformance.assert_matches(ort.InferenceSession(path), path, (H,), vary=())
