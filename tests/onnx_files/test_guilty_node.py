"""A failing export names its node."""

import numpy as np
import pytest

import conformance

pytest.importorskip("onnxruntime")
from onnx_models import drawn, written

WEIGHTS = {"w": drawn(8, 8), "v": drawn(8, 8, seed=1)}
# It scales before the product, where the reference does so after it.
EXPORT = """layer (float[n, 8] x) => (float[n, 8] y) {{
    [scale] s = Constant<value_float = {scale}>()
    [scaled] a = Mul(x, s)
    [first] b = MatMul(a, w)
    [weights] c = Softmax<axis = {axis}>(b)
    [second] d = MatMul(c, v)
    [squashed] e = {last}(d)
    [residual] y = Add(x, e)
}}"""


def reference(x):
    terms = np.exp((scores := x @ WEIGHTS["w"] / 4) - scores.max(-1, keepdims=True))
    return x + np.tanh(terms / terms.sum(-1, keepdims=True) @ WEIGHTS["v"])


@pytest.mark.parametrize(
    ("change", "nodes"),
    [({}, set()), ({"scale": 0.26}, {"first"}), ({"axis": 0}, {"weights"}), ({"last": "Softsign"}, {"squashed"})],
)
def test_the_first_node_that_departs_from_the_reference_is_named(change, nodes, tmp_path):
    file = written(tmp_path, EXPORT.format(**{"scale": 0.25, "axis": 1, "last": "Tanh"} | change), WEIGHTS)
    (result,) = conformance.compare(file, reference, (drawn(6, 8),), vary=())
    assert {finding.layer for finding in result.findings if not finding.tolerated} == nodes
