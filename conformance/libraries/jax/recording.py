"""JAX's primitives, run one by one."""

from collections.abc import Sequence
from typing import Any

import jax
from jax.extend.core import Literal

from conformance.libraries.caller import Function, FunctionCall
from conformance.libraries.jax.tracing.fallback import as_function
from conformance.libraries.jax.tracing.tracer import CALLS, source_of
from conformance.libraries.recording import LibraryCall
from conformance.program.arrays.node import made_at
from conformance.tracing.trace import is_users

_IMPORTS = "import jax\nfrom jax.lax import *\nfrom ml_dtypes import bfloat16\nfrom numpy import dtype"


def calls_of(function: Function, call: FunctionCall) -> list[LibraryCall]:
    calls: list[LibraryCall] = []
    arrays = list(map(jax.numpy.asarray, call.values))
    _run(jax.make_jaxpr(lambda *arrays: call.apply(function, arrays))(*arrays), arrays, calls, in_library=False)
    return calls


def _run(closed: Any, operands: Sequence[Any], calls: list[LibraryCall], *, in_library: bool) -> list[Any]:
    jaxpr = getattr(closed, "jaxpr", closed)
    known = dict(zip([*jaxpr.invars, *jaxpr.constvars], [*operands, *getattr(closed, "consts", ())], strict=True))

    def read(atom: Any) -> Any:
        return jax.numpy.asarray(atom.val, atom.aval.dtype) if isinstance(atom, Literal) else known[atom]

    for equation in jaxpr.eqns:
        given, name, params = list(map(read, equation.invars)), equation.primitive.name, equation.params
        source = source_of(equation, in_library)
        if name in CALLS:
            inner = params.get("jaxpr") or params["call_jaxpr"]
            file = (getattr(inner, "jaxpr", inner).debug_info.func_src_info or "").partition(" at ")[2]
            with made_at(source):
                results = _run(inner, given, calls, in_library=not is_users(file.rpartition(":")[0]))
        else:
            results = as_function(equation)(*given)
            words = [*(f"x{at}" for at in range(len(given))), *(f"{key}={value!r}" for key, value in params.items())]
            expression = f"jax.extend.core.primitives.{name}_p.bind({', '.join(words)})"
            zeros = [f"jax.numpy.zeros({list(x.shape)}, '{x.dtype}')" for x in given]
            if given and any(jax.numpy.issubdtype(y.dtype, jax.numpy.inexact) for y in results):
                calls.append(LibraryCall(source, as_function(equation), given, _IMPORTS, expression, zeros))
        known.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))
