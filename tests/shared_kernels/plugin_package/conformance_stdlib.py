"""Python's `math` module as a backend. Its arrays are NumPy's arrays of Python floats."""

import platform

import numpy as np

from conformance.backends import Adapter, Backend, Traits, Unsupported, Vocabulary

ADAPTER = Adapter("conformance_stdlib:Stdlib", requires=("math",), modes={"eager": Traits(), "single": Traits()})
FREE_BYTES = {"small": 2**19, "large": 3 * 2**20}


class Stdlib(Backend):
    vocabulary = Vocabulary(
        imports="import math",
        namespaces=(),
        spellings={
            "erf": "np.asarray(np.frompyfunc(math.erf, 1, 1)({0}), object)",
            "hypot": "np.asarray(np.frompyfunc(math.hypot, 2, 1)({0}, {1}), object)",
        },
        scope="this adapter covers only erf and hypot",
    )

    def version(self):
        return platform.python_version()

    def configure(self):
        """Any name will do for a device."""

    def free_memory(self):
        return FREE_BYTES.get(self.target.device)

    def transform(self, staged):
        if self.target.mode == "eager":
            return staged
        return lambda *given: [value.astype(np.float32).astype(object) for value in staged(*given)]

    def dtype_source(self, name):
        if name != "float64":
            raise Unsupported("Python has only float64")
        return "float"

    def put(self, array):
        return array.astype(object)

    def get(self, tensor):
        return tensor.astype(np.float64)

    def is_array(self, value):
        return isinstance(value, np.ndarray)
