"""Runs a model in ONNX Runtime, with the settings of the user's session if there is one."""

import ctypes
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

from conformance.formats import Array

# A session's options cannot be pickled or listed. These are the ones that can change its results.
_OPTIONS = ("graph_optimization_level", "execution_mode", "intra_op_num_threads", "use_deterministic_compute")
_ENTRIES = (
    "optimization.enable_gelu_approximation", "optimization.disable_specified_optimizers",
    "mlas.enable_gemm_fastmath_arm64_bfloat16", "session.x64quantprecision", "session.qdqisint8allowed",
    "session.disable_quant_qdq", "session.disable_double_qdq_remover", "session.enable_quant_qdq_cleanup",
    "session.qdq_matmulnbits_accuracy_level", "session.set_denormal_as_zero",
)  # fmt: skip
_FOLDER = "session.model_external_initializers_file_folder_path"
# What it would log comes as an exception too, and many of those are expected.
_ONLY_FATAL = 4


@dataclass(frozen=True)
class SessionSettings:
    providers: Mapping[str, Mapping[str, str]] = field(default_factory=lambda: {"CPUExecutionProvider": {}})
    options: Mapping[str, Any] = field(default_factory=dict)
    entries: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, session: Any) -> "SessionSettings":
        given, entries = session.get_session_options(), {}
        for key in (*_ENTRIES, _FOLDER):
            with suppress(RuntimeError):  # it is not set
                entries[key] = given.get_session_config_entry(key)
        providers = {name: session.get_provider_options().get(name, {}) for name in session.get_providers()}
        return cls(providers, {name: getattr(given, name) for name in _OPTIONS}, entries)

    def start(self, model: Path | bytes, folder: str = "") -> Any:
        """`folder` has the weights of a model that comes as bytes."""
        options = ort.SessionOptions()
        options.log_severity_level = _ONLY_FATAL
        for name, value in self.options.items():
            setattr(options, name, value)
        for key, value in ({**self.entries, _FOLDER: folder} if folder else self.entries).items():
            options.add_session_config_entry(key, value)
        # Between calls, threads that spin would take the processor from the exact answer.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        return ort.InferenceSession(model, options, list(self.providers), list(self.providers.values()))


def source_of(session: Any) -> Path | bytes:
    """A session has no public way to its model."""
    return Path(session._model_path).absolute() if session._model_path else bytes(session._model_bytes)


def run(session: Any, feeds: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
    """The outputs that are tensors. All go by their bits, since ONNX Runtime knows no bfloat16 or fp8 in NumPy."""
    given, quiet = {name: np.asarray(x, order="C") for name, x in feeds.items()}, ort.RunOptions()
    quiet.log_severity_level = _ONLY_FATAL
    results = session.run_with_ort_values(list(names), {name: _as_value(x) for name, x in given.items()}, quiet)
    return {name: _as_array(y) for name, y in zip(names, results, strict=True) if y.is_tensor()}


def _as_value(x: Array) -> Any:
    kind = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(x.view(f"u{min(x.itemsize, 8)}"), kind)


def _as_array(value: Any) -> Array:
    dtype = onnx.helper.tensor_dtype_to_np_dtype(value.element_type())
    if dtype.isbuiltin == 1:
        return np.array(value.numpy())
    array: Array = np.zeros(value.shape(), dtype)
    ctypes.memmove(array.ctypes.data, value.data_ptr(), min(array.nbytes, value.tensor_size_in_bytes()))
    return array
