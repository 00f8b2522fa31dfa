"""A file or a session as the kernel."""

import numpy as np
import onnxruntime as ort
import pytest
from in_process import conformance as command
from onnx_models import drawn, statuses, written

import conformance
from conformance.comparing.onnx_files import fitted, opened
from conformance.comparing.options import CompareOptions, FunctionPair
from conformance.errors import UsageError
from conformance.program.arrays.evaluation import Program
from conformance.program.arrays.node import FLOAT32, in_order, placeholder

DIFFERENCE = "g (float[N, 4] a, float[N, 4] b) => (float[N, 4] y) { [minus] y = Sub(a, b) }"
TWO_OUTPUTS = (
    "g (float[N, 4] a, float[N, 4] b) => (float[N, 4] less, float[N, 4] more) { less = Sub(a, b) more = Add(a, b) }"
)
A, B = drawn(3, 4), drawn(3, 4, seed=1)


def difference(a, b):
    return a - b


def status(*args, **options):
    return statuses(conformance.compare(*args, vary=(), **options))


def test_inputs_pair_by_name_or_else_by_order(tmp_path):
    path = written(tmp_path, DIFFERENCE)
    assert status(path, lambda b, a: a - b, (A, B)) == {"pass"}
    assert status(str(path), lambda x, y: x - y, (A, B)) == {"pass"}
    assert status(path, lambda x, y: y - x, (A, B)) == {"fail"}
    assert status(path, lambda x, *, a: a - x, (A,), {"a": B}) == {"pass"}
    assert status(path, lambda batch: batch["a"] - batch["b"], ({"b": A, "a": B},)) == {"pass"}


@pytest.mark.parametrize(
    ("reference", "args", "kwargs", "message"),
    [
        (lambda a: -a, (A,), {}, "model.onnx takes b, which the example lacks"),
        (lambda a, *, other: a - other, (A,), {"other": B}, "takes b, which the example lacks"),
        (lambda x, y, z: x - y, (A, B, A), {}, "takes only a, b, and the example has x, y, z"),
        (difference, (A.T, B.T), {}, r"takes a of shape \[N, 4\], not \[4, 3\]"),
    ],
)
def test_an_example_that_does_not_fit_is_a_usage_error(tmp_path, reference, args, kwargs, message):
    with pytest.raises(UsageError, match=message):
        conformance.compare(written(tmp_path, DIFFERENCE), reference, args, kwargs)


def test_a_bad_file_and_gradients_are_usage_errors(tmp_path):
    (tmp_path / "text.onnx").write_text("no model")
    unknown = written(tmp_path, DIFFERENCE.replace("Sub", "own.Mystery"), name="unknown.onnx")
    for path, message in [("none.onnx", "no such file"), ("text.onnx", "cannot be read"), (unknown, "cannot load")]:
        with pytest.raises(UsageError, match=message):
            conformance.compare(tmp_path / path, difference, (A, B))
    with pytest.raises(UsageError, match="an ONNX model has none"):
        conformance.compare(written(tmp_path, DIFFERENCE), difference, (A, B), check="grad")


def test_fixed_sizes_are_refused_and_others_are_tried(tmp_path):
    (result,) = conformance.compare(written(tmp_path, DIFFERENCE), difference, (A, B))
    assert result.status == "pass"
    assert result.compared.tried
    assert result.compared.refused


def test_a_constant_that_the_export_fixed_fails_at_other_sizes(tmp_path):
    text = "g (float[N] x) => (float y) <float n = {6}> { sum = ReduceSum<keepdims = 0>(x) y = Div(sum, n) }"
    assert status(path := written(tmp_path, text), lambda x: x.mean(), (drawn(6),)) == {"pass"}
    assert statuses(conformance.compare(path, lambda x: x.mean(), (drawn(6),))) == {"fail"}


def test_a_nan_that_vanishes_is_only_an_assumption(tmp_path):
    text = "g (float[3, 4] x) => (float[3, 4] y) <float zero = {0}> { up = Greater(x, zero) y = Where(up, x, zero) }"
    args = written(tmp_path, text), lambda x: np.maximum(x, 0), (A,)
    assert statuses(conformance.compare(*args, shapes=False)) == {"pass"}
    assert statuses(conformance.compare(*args, shapes=False, strict=True)) == {"fail"}


def test_outputs_pair_by_name_or_else_by_order(tmp_path):
    path = written(tmp_path, TWO_OUTPUTS)
    assert status(path, lambda a, b: {"more": a + b, "less": a - b}, (A, B)) == {"pass"}
    assert status(path, lambda a, b: {"more": a + b}, (A, B)) == {"pass"}
    assert status(path, lambda a, b: {"sum": a + b, "less": a - b}, (A, B)) == {"pass"}
    assert status(path, lambda a, b: (a - b, a + b), (A, B)) == {"pass"}
    assert status(path, lambda a, b: (a + b, a - b), (A, B)) == {"fail"}
    assert status(path, lambda a, b: (a, a + b), (A, B), outputs=1) == {"pass"}


def test_an_output_that_the_file_lacks_is_left_out_with_a_warning(tmp_path):
    def reference(a, b):
        return {"product": a * b, "y": a - b}

    with pytest.warns(match="model.onnx has no output product"):
        (result,) = conformance.compare(path := written(tmp_path, DIFFERENCE), reference, (A, B), vary=())
    assert (result.status, result.params) == ("pass", {"output": "y"})
    with pytest.raises(UsageError, match="has no output product"):
        conformance.compare(path, reference, (A, B), outputs=("y", "product"))


def test_numbers_are_fed_or_kept_and_the_files_own_weights_are_not_varied(tmp_path):
    text = "g (float[N, 4] x, float scale) => (float[N, 4] y) { a = Mul(x, w) b = Mul(a, scale) y = Add(b, half) }"
    path = written(tmp_path, text, {"w": A[0], "half": np.float32(0.5)})
    with pytest.warns(match="has no input for weight"):
        conformance.assert_matches(
            path, lambda weight, x, scale, shift: x * weight * scale + shift, (A[0], B, 3.0, 0.5)
        )


@pytest.mark.slow
def test_a_jax_reference_has_narrower_integers(tmp_path):
    jnp = pytest.importorskip("jax.numpy")
    text = """g (float[5, 4] table, int64[3] rows) => (float[3, 4] y, int64[3] best) {
        y = Gather(table, rows) best = ArgMax<axis = 1, keepdims = 0>(y) }"""
    args = jnp.asarray(drawn(5, 4)), jnp.asarray([4, 0, 2], "int32")
    results = conformance.compare(
        written(tmp_path, text), lambda table, rows: (table[rows], table[rows].argmax(1).astype("int32")), args, vary=()
    )
    assert [(result.check, result.status) for result in results] == [("forward", "pass")] * 2


def approximating(path):
    options = ort.SessionOptions()
    options.add_session_config_entry("optimization.enable_gelu_approximation", "1")
    return ort.InferenceSession(path.read_bytes(), options)


@pytest.fixture
def layer(tmp_path):
    text = """g (float[3, 4] x) => (float[3, 4] y) {
        [product] a = MatMul(x, w) [activation] b = com.microsoft.Gelu(a) [last] y = Tanh(b) }"""
    return written(tmp_path, text, {"w": drawn(4, 4)})


@pytest.mark.parametrize("isolate", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_session_keeps_its_options(layer, isolate):
    assert status(approximating(layer), layer, (A,), isolate=isolate) == {"fail"}


def as_kernel(model):
    return fitted(FunctionPair(opened(model), np.tanh, [(A,)], {}), CompareOptions())[0].kernel


def test_the_node_that_the_runtime_gets_wrong_is_named(layer):
    assert as_kernel(layer).first_wrong_node([A]) is None
    name, sentence = as_kernel(approximating(layer)).first_wrong_node([A])
    assert name == "activation"
    assert "Gelu is wrong on its own inputs" in sentence


def test_a_kernels_graph_has_its_values_and_the_names_of_its_nodes(layer):
    kernel, x = as_kernel(layer), placeholder(A.shape, FLOAT32)
    outputs = list(kernel.trace([x], [A]).outputs.values())
    assert np.allclose(Program(outputs).run({x: A})[0], kernel(A)["y"], atol=1e-6)
    sources = {(node.source.module, node.source.call) for node in in_order(outputs) if node.operands}
    assert sources == {("product", "MatMul"), ("activation", "Gelu"), ("last", "Tanh")}


def test_on_the_command_line(tmp_path):
    written(tmp_path, DIFFERENCE)
    (tmp_path / "plain.py").write_text(
        "import numpy as np\n"
        "def reference(b, a): return {'y': a - b, 'more': a + b}\n"
        "def get_inputs(): return tuple(np.random.default_rng().standard_normal((2, 3, 4), np.float32))\n"
    )
    assert "has no output more" in command(tmp_path, "compare model.onnx plain.py --no-shapes")
