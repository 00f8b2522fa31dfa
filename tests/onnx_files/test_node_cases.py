"""The reader against ONNX's own tests of single operators."""

import warnings
from collections import defaultdict

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.backend.test.case.node import collect_testcases

from conformance.engine.model import Model
from conformance.errors import UsageError
from conformance.formats import format_of
from conformance.libraries.onnx.file import OnnxFile
from conformance.libraries.onnx.reader import Reader
from conformance.program.arrays.node import placeholder

# With onnx 1.24. Other releases have other cases.
PASSING = 1929
# This case divides by a whole window where a part of it hangs over the image. ONNX Runtime and PyTorch count only the
# part inside, as we do, so it is held to ONNX Runtime's answer.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def is_right(node, got, wanted, case):
    if node.shape != wanted.shape or node.fmt is not format_of(wanted.dtype):
        return False
    if not node.fmt.inexact:
        return np.array_equal(got, wanted)
    wanted, got = node.fmt.widen(wanted), node.fmt.round(got)
    # Ours is the exact answer, and theirs has the roundings of every step.
    rounding = 2 * node.fmt.eps * np.abs(wanted[np.isfinite(wanted)]).max(initial=0) if node.fmt.bits > 8 else 0
    return np.allclose(got, wanted, case.rtol, case.atol + rounding, equal_nan=True)


def outcome(case):
    try:
        file = OnnxFile(case.model.SerializeToString())
        for given, wanted in case.data_sets:
            arrays = [as_array(x) for _, x in zip(file.inputs, given, strict=True)]
            values = {placeholder(x.shape, format_of(x.dtype)): x for x in arrays}
            outputs = Reader(file, values).outputs(list(values))
            if case.name == DISPUTED:
                wanted = onnxruntime.InferenceSession(case.model.SerializeToString()).run(None, {"x": arrays[0]})
            # The rounding of float32 may decide a tie, as in a quantiser.
            model, wanted = Model(outputs), list(map(as_array, wanted))
            runs = (model.program.run(values, None, real) for real in (model.real, model.quickest))
            if not any(all(is_right(*each, case) for each in zip(outputs, run, wanted, strict=True)) for run in runs):
                return "wrong"
    except UsageError:
        return "refused"
    return "passes"


@pytest.fixture(scope="module")
def outcomes():
    found = defaultdict(list)
    with warnings.catch_warnings(action="ignore"):
        for case in collect_testcases():
            found[outcome(case)].append(case.name)
    return found


def test_no_case_is_read_wrongly(outcomes):
    assert outcomes["wrong"] == []


@pytest.mark.skipif(not onnx.__version__.startswith("1.24."), reason="the count is that of onnx 1.24")
def test_no_fewer_cases_pass(outcomes):
    assert len(outcomes["passes"]) >= PASSING
