"""NumPy's and SciPy's calls, which the tracer makes for real as it goes."""

from typing import Any

import numpy as np

from conformance.formats import format_of
from conformance.libraries.caller import Function, FunctionCall
from conformance.libraries.numpy.tracing.tracer import trace
from conformance.libraries.recording import LibraryCall, taken_apart
from conformance.program.arrays.node import current_source, placeholder

_IMPORTS = "import ml_dtypes\nimport numpy\nimport numpy as np\nimport scipy.special"


def calls_of(function: Function, call: FunctionCall) -> list[LibraryCall]:
    calls: list[LibraryCall] = []

    def note(name: str, called: Function, args: Any, kwargs: Any) -> None:
        if getattr(called, "__objclass__", None) is np.ndarray:  # a method, which takes no traced array
            method = called.__name__
            name, called = f"(lambda x, *args, **kwargs: x.{method}(*args, **kwargs))", _as_function(method)
        alone, arrays, words = taken_apart(called, args, kwargs, lambda leaf: isinstance(leaf, np.ndarray))
        zeros = [f"numpy.zeros({list(x.shape)}, '{x.dtype}')" for x in arrays]
        copies = [x.copy(order="K") for x in arrays]
        calls.append(LibraryCall(current_source(), alone, copies, _IMPORTS, f"{name}({words})", zeros))

    trace(function, call.apply, call.values, [placeholder(x.shape, format_of(x.dtype)) for x in call.values], note)
    return calls


def _as_function(method: str) -> Function:
    return lambda x, *args, **kwargs: getattr(x, method)(*args, **kwargs)
