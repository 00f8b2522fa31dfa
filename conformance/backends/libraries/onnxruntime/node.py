"""Runs one ONNX operator. This file's text is also the head of ONNX Runtime's reproducers."""

import ctypes
from typing import Any

import numpy as np
import onnxruntime as ort
from onnx import helper


def node(operator: str, *arrays: Any, opset: int = 22, **attributes: Any) -> Any:
    inputs, feeds = [], {}
    for number, array in enumerate(np.asarray(each, order="C") for each in arrays):
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        inputs.append(helper.make_tensor_value_info(f"x{number}", kind, array.shape))
        bits = array.view(f"u{min(array.itemsize, 8)}")
        feeds[f"x{number}"] = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, kind)
    nodes = [helper.make_node(operator, list(feeds), ["y"], **attributes)]
    graph = helper.make_graph(nodes, operator, inputs, [helper.make_empty_tensor_value_info("y")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    (y,) = session.run_with_ort_values(["y"], feeds)
    result = np.empty(y.shape(), helper.tensor_dtype_to_np_dtype(y.element_type()))
    if result.size:
        ctypes.memmove(result.ctypes.data, y.data_ptr(), result.nbytes)
    return result
