"""Runs one ONNX operator. This file's text is also the head of ONNX Runtime's reproducers."""

import ctypes
from typing import Any

import numpy as np
import onnxruntime as ort
from onnx import helper


def node(operator: str, *arrays: Any, opset: int = 22, outputs: int = 1, **attributes: Any) -> Any:
    inputs, feeds, names = [], {}, [f"y{number}" for number in range(outputs)]
    for number, array in ((at, np.asarray(each, order="C")) for at, each in enumerate(arrays) if each is not None):
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        inputs.append(helper.make_tensor_value_info(f"x{number}", kind, array.shape))
        bits = array.view(f"u{min(array.itemsize, 8)}")
        feeds[f"x{number}"] = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, kind)
    given = ["" if each is None else f"x{number}" for number, each in enumerate(arrays)]
    nodes = [helper.make_node(operator, given, names, **attributes)]
    graph = helper.make_graph(nodes, operator, inputs, list(map(helper.make_empty_tensor_value_info, names)))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    results = []
    for y in session.run_with_ort_values(names, feeds):
        results.append(np.empty(y.shape(), helper.tensor_dtype_to_np_dtype(y.element_type())))
        if results[-1].size:
            ctypes.memmove(results[-1].ctypes.data, y.data_ptr(), results[-1].nbytes)
    return results if outputs > 1 else results[0]
