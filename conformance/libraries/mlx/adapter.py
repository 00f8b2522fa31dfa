"""MLX, op by op."""

import os
from collections.abc import Sequence

import mlx.core as mx
import mlx.nn  # noqa: F401

from conformance.backends import arrays
from conformance.backends.base import Backend, Function, Tensor, function_of
from conformance.backends.refusals import Refusals
from conformance.backends.reproducer import Script
from conformance.backends.spelling import Site, Unsupported, Vocabulary, of_rank, product, reinterpret
from conformance.errors import UsageError
from conformance.formats import Array
from conformance.libraries.mlx.array_spellings import SPELLINGS
from conformance.libraries.mlx.conversion import dtype_name, from_mlx, to_mlx
from conformance.results import CHECKS, Check


def _vecdot(site: Site) -> str:
    if not arrays.is_inexact(site.arrays[0]) and site.arrays[0].itemsize < 4:
        raise Unsupported(f"the library turns {site.arrays[0].dtype} into 32 bits, but only after multiplying")
    return site.fill("mx.vecdot({0}, {1}, {axis})")


VOCABULARY = Vocabulary(
    imports="import mlx.core as mx\nimport mlx.nn as nn",
    namespaces=("mx", "nn"),
    spellings={
        **SPELLINGS,
        "rint": "mx.round",
        "gelu_tanh": "nn.gelu_approx",
        "astype": "{0}.astype({dtype})",
        "bitcast": reinterpret("mx.view({0}, {dtype})"),
        **{name: f"mx.{name}({{0}}, {{axis}}, {{keepdims}}, ddof={{correction}})" for name in ("var", "std")},
        "vector_norm": lambda site: site.fill(
            "mx.linalg.norm({0}" + (", {ord}" if "ord" in site.given else "") + ", axis={axis}, keepdims={keepdims})"
        ),
        "vecdot": _vecdot,
        "cumulative_sum": "mx.cumsum({0}, {axis})",
        "cumulative_prod": "mx.cumprod({0}, {axis})",
        "softmax": "mx.softmax({0}, {axis})",
        "log_softmax": "nn.log_softmax({0}, {axis})",
        **dict.fromkeys(("matmul", "batch_matmul"), product("mx.matmul", "{0}.swapaxes(-1, -2)")),
        "identity": "mx.contiguous",
        "diag": of_rank(1, "mx.diag"),
        "diag_part": of_rank(2, "mx.diagonal"),
        "rank": "mx.array({0}.ndim, mx.int64)",
        "shape": "mx.array({0}.shape, mx.int64)",
        "size": "mx.array({0}.size, mx.int64)",
    },
    scope="MLX has no {op}",
    lacks={"top_k": "MLX's topk gives no indices, and its values in any order"},
    stack="mx.stack",
    constant="mx.array({value}, {like}.dtype)",
    transpose="{0}.swapaxes(-1, -2)",
    channels_last="mx.moveaxis(mx.contiguous(mx.moveaxis({0}, 1, -1)), -1, 1)",
)

STEPS: dict[str, str] = {
    Check.GRAD: "mx.vjp(lambda {i}: f({args}), [{i}], [seed])[1][0]",
    Check.JVP: "mx.jvp(lambda {i}: f({args}), [{i}], [seed])[1][0]",
    Check.GRAD2: """def slope({args}):
    return mx.vjp(lambda {i}: f({args}), [{i}], [mx.ones_like(f({args}))])[1][0]
mx.vjp(lambda {j}: slope({args}), [{j}], [seed])[1][0]""",
    Check.JVP2: """def slope({args}):
    return mx.jvp(lambda {i}: f({args}), [{i}], [mx.ones_like({i})])[1][0]
mx.jvp(lambda {j}: slope({args}), [{j}], [seed])[1][0]""",
}


class Mlx(Backend):
    vocabulary = VOCABULARY
    checks = CHECKS
    integer_results = {"total": 32, "index": "uint32"}
    refusals = Refusals(
        calls={
            "ValueError": "Not supported for|[Oo]nly supported|not supported on the GPU|Only inexact types"
            "|got unsupported data type"
        },
        derivatives={
            "ValueError": r"\[Primitive::(vjp|jvp)\] Not implemented|(VJP|JVP) with respect to indices",
            "RuntimeError": "(VJP|JVP) (is not|not yet) implemented",
        },
    )

    def configure(self) -> None:
        kind = {"cpu": "cpu", "gpu": "gpu", "cuda": "gpu", "mps": "gpu"}.get(self.target.device)
        if kind is None or not mx.is_available(mx.Device(getattr(mx, kind))):
            raise UsageError(f"mlx has no device {self.target.device!r} here")
        self._kind = kind
        os.environ["MLX_ENABLE_TF32"] = str(int(self.target.tf32))
        mx.set_default_device(getattr(mx, kind))
        # `mlx.nn` would compile its activations, with whatever C++ compiler the machine has.
        mx.disable_compile()

    def version(self) -> str:
        return str(mx.__version__)

    def device_name(self) -> str:
        return "" if self._kind == "cpu" else str(mx.device_info().get("device_name", ""))

    def put(self, array: Array) -> Tensor:
        return to_mlx(array)

    def get(self, tensor: Tensor) -> Array:
        return from_mlx(tensor)

    def is_array(self, value: object) -> bool:
        return isinstance(value, mx.array)

    def dtype_source(self, name: str) -> str:
        if not hasattr(mx, dtype_name(name)):
            raise Unsupported(f"MLX has no {name}")
        return f"mx.{dtype_name(name)}"

    def grad(self, f: Function, args: Sequence[Tensor], wrt: Sequence[int], cotangent: Tensor) -> Sequence[Tensor]:
        (value,), gradients = mx.vjp(function_of(f, args, wrt), [args[i] for i in wrt], [cotangent])
        self.require_dtype(value, cotangent)
        return list(gradients)

    def jvp(self, f: Function, args: Sequence[Tensor], wrt: int, cotangent: Tensor) -> Tensor:
        return mx.jvp(function_of(f, args, [wrt]), [args[wrt]], [cotangent])[1][0]

    def grad2(self, f: Function, args: Sequence[Tensor], first: int, second: int, cotangent: Tensor) -> Tensor:
        ones = mx.ones_like(f(*args))
        return self.grad(lambda *inner: self.grad(f, inner, [first], ones)[0], args, [second], cotangent)[0]

    def jvp2(self, f: Function, args: Sequence[Tensor], first: int, second: int, cotangent: Tensor) -> Tensor:
        return self.jvp(lambda *inner: self.jvp(f, inner, first, mx.ones_like(args[first])), args, second, cotangent)

    def script(self, check: str) -> Script:
        def put(source: str, dtype: str) -> str:
            if dtype == "bfloat16":
                return f"mx.array(({source}).view('u2')).view(mx.bfloat16)"
            return f"mx.array({source}, {self.dtype_source(dtype)})"

        return Script(put, STEPS, setup=f"mx.set_default_device(mx.{self._kind})\nmx.disable_compile()")
