"""NumPy, with ml_dtypes for the small floats."""

import numpy as np

from conformance.backends import cpu
from conformance.backends.base import Backend, Tensor
from conformance.backends.refusals import Refusals
from conformance.backends.reproducer import Script
from conformance.backends.spelling import Vocabulary, of_rank, product, reinterpret
from conformance.formats import Array
from conformance.libraries.numpy.array_spellings import NUMPY

VOCABULARY = Vocabulary(
    imports="",
    namespaces=("np", "np.linalg"),
    spellings={
        **NUMPY,
        "astype": "{0}.astype({dtype})",
        "bitcast": reinterpret("np.array({0}, order='C').view({dtype})"),
        **dict.fromkeys(("matmul", "batch_matmul"), product("np.matmul")),
        "identity": "np.copy",
        "diag": of_rank(1, "np.diag"),
        "diag_part": of_rank(2, "np.diagonal"),
        "rank": "np.int64(np.ndim({0}))",
        "shape": "np.array(np.shape({0}), np.int64)",
        "size": "np.int64(np.size({0}))",
    },
    scope="NumPy has no {op}",
    lacks={"resize": "NumPy's resize repeats elements, and does not interpolate"},
    stack="np.stack",
    copy="{0}.copy()",
)


class NumPy(Backend):
    vocabulary = VOCABULARY
    refusals = Refusals(
        {
            "TypeError": "not supported for the input types|did not contain a loop|numpy boolean"
            "|Cannot cast array data|must be a NumPy dtype, but it is a <class .ml_dtypes",
            "ValueError": "No cast function available|Unsupported dtype",
        }
    )

    def configure(self) -> None:
        super().configure()
        # The library's own functions get read-only views, which spares a sweep a copy and a comparison.
        self.mutable = bool(self.target.impl or self.target.function)

    def version(self) -> str:
        return np.__version__

    def cpu_path(self) -> str:
        return cpu.numpy_path()

    def put(self, array: Array) -> Tensor:
        if self.mutable:
            return np.array(array, order="C")
        view = np.asarray(array, order="C").view()
        view.flags.writeable = False
        return view

    def get(self, tensor: Tensor) -> Array:
        return np.asarray(tensor)

    def is_array(self, value: object) -> bool:
        return isinstance(value, np.ndarray | np.generic)

    def dtype_source(self, name: str) -> str:
        return f"np.{name}" if hasattr(np, name) else f"ml_dtypes.{name}"

    def script(self, check: str) -> Script:
        return Script(put=lambda source, _: source)
