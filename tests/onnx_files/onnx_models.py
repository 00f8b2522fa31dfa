"""Small ONNX files for the tests."""

import numpy as np
import onnx

OPSETS = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1, "own" : 1]>'


def written(folder, text, weights=None, name="model.onnx", **options):
    """From ONNX's own text format."""
    model = onnx.parser.parse_model(OPSETS + text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, key) for key, x in (weights or {}).items())
    onnx.save(model, folder / name, **options)
    return folder / name


def drawn(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def statuses(results):
    return {result.status for result in results}
