"""The functions of `libdevice`, correctly rounded. Under the interpreter, Triton's own return None."""

import re
from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import numpy as np
import triton.language as tl
from scipy import special
from triton.runtime.interpreter import TensorHandle, interpreter_semantic

from conformance.libraries.triton.arithmetic import dtype_of


def _round(x: Any) -> Any:
    """Halves go away from zero."""
    return np.where(np.abs(x - np.trunc(x)) == 0.5, x + np.copysign(0.5, x), np.rint(x))


_IN_NUMPY = """abs floor ceil trunc rint sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh
    asin acos atan atan2 asinh acosh atanh hypot pow fmod copysign isnan isinf signbit add"""
_IN_SCIPY = "erf erfc erfcx erfinv erfcinv exp10 j0 j1 y0 y1"
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _IN_NUMPY.split()},
    **{name: getattr(special, name) for name in _IN_SCIPY.split()},
    "sub": np.subtract, "mul": np.multiply, "div": np.divide, "divide": np.divide, "rcp": np.reciprocal,
    "fma": lambda x, y, z: x * y + z, "rsqrt": lambda x: 1 / np.sqrt(x), "rcbrt": lambda x: 1 / np.cbrt(x),
    "ldexp": lambda x, n: np.ldexp(x, n.astype(int)), "saturatef": lambda x: np.fmin(np.fmax(x, 0), 1),
    "nearbyint": np.rint, "llrint": np.rint, "float2int": np.rint, "round": _round, "llround": _round,
    "finitef": np.isfinite, "isfinited": np.isfinite, "lgamma": special.gammaln, "tgamma": special.gamma,
    "normcdf": special.ndtr, "normcdfinv": special.ndtri, "cyl_bessel_i0": special.i0, "cyl_bessel_i1": special.i1,
}  # fmt: skip
# The others give the dtype of their arguments.
_RESULTS = {
    **dict.fromkeys(("isnan", "isinf", "finitef", "isfinited"), tl.int1),
    **dict.fromkeys(("signbit", "float2int"), tl.int32),
    **dict.fromkeys(("llrint", "llround"), tl.int64),
}


@cache
def function_named(name: str) -> Callable[..., Any]:
    """`fast_expf` is `exp`, and `div_rn` is `div`."""
    plain = re.sub(r"^fast_(\w+)f$|^(\w+)_rn$", lambda found: found[1] or found[2], name)
    if plain not in _FUNCTIONS:
        raise NotImplementedError(f"it lacks libdevice.{name}")

    def call(*args: Any) -> Any:
        tensors = [interpreter_semantic.to_tensor(x) for x in args]
        kind = _RESULTS.get(plain) or reduce(lambda x, y: x + y, tensors).dtype
        data = _FUNCTIONS[plain](*(x.handle.data.astype(np.float64) for x in tensors)).astype(dtype_of(kind))
        is_block = any(x.type.is_block() for x in tensors)
        return tl.tensor(TensorHandle(data, kind), tl.block_type(kind, list(data.shape)) if is_block else kind)

    return call
