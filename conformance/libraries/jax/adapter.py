"""JAX: op by op, under `jit`, and under `vmap`."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np

from conformance.backends import cpu, stored_programs
from conformance.backends.base import Backend, Failed, Function, Staged, Tensor, function_of
from conformance.backends.protocol import Failure, OpName
from conformance.backends.refusals import Refusals, describe
from conformance.backends.reproducer import Script
from conformance.backends.spelling import Unsupported, Vocabulary, of_rank, product
from conformance.errors import UsageError
from conformance.formats import Array
from conformance.libraries.jax.array_spellings import SPELLINGS
from conformance.libraries.jax.program_cache import keep_programs
from conformance.results import CHECKS, Check

# Each takes over a megabyte, and those of single primitives serve many ops.
_MAX_EXECUTABLES = 400
# On an array, these run every branch at every element, and a continued fraction all but hangs at a small one.
_ONE_AT_A_TIME = ("exp1", "expi")
_MAP = "jax.jit(jax.lax.map, static_argnums=0)"  # without `jit`, each call would compile anew

VOCABULARY = Vocabulary(
    imports="import jax\nimport jax.numpy as jnp",
    namespaces=("jnp", "jax.nn", "jax.scipy.special", "jnp.linalg", "jax.lax"),
    spellings={
        **SPELLINGS,
        "softsign": "jax.nn.soft_sign",
        "gelu": "jax.nn.gelu({0}, approximate=False)",
        "gelu_tanh": "jax.nn.gelu({0}, approximate=True)",
        "hardtanh": "jax.nn.hard_tanh",
        "hardswish": "jax.nn.hard_swish",
        "lgamma": "jax.scipy.special.gammaln",
        "j0": "jax.scipy.special.bessel_jn({0}, v=1)[0]",
        "j1": "jax.scipy.special.bessel_jn({0}, v=1)[1]",
        **{op: f"{_MAP}(jax.scipy.special.{op}, {{0}}.ravel()).reshape({{0}}.shape)" for op in _ONE_AT_A_TIME},
        "complex": "jax.lax.complex(*jnp.broadcast_arrays({0}, {1}))",
        "astype": "jnp.astype({0}, {dtype})",
        "bitcast": "jax.lax.bitcast_convert_type({0}, {dtype})",
        **dict.fromkeys(("matmul", "batch_matmul"), product("jnp.matmul")),
        "identity": "jnp.copy",
        "diag": of_rank(1, "jnp.diag"),
        "diag_part": of_rank(2, "jnp.diagonal"),
        "rank": "jnp.asarray(jnp.ndim({0}), jnp.int64)",
        "shape": "jnp.asarray(jnp.shape({0}), jnp.int64)",
        "size": "jnp.asarray(jnp.size({0}), jnp.int64)",
    },
    scope="JAX has no {op}",
    lacks={"kl_div": "JAX's kl_div takes two probabilities, and adds their difference"},
    stack="jnp.stack",
    constant="jnp.asarray({value}, {like}.dtype)",
)

STEPS: dict[str, str] = {
    Check.GRAD: "jax.vjp(lambda {i}: f({args}), {i})[1](seed)[0]",
    Check.JVP: "jax.jvp(lambda {i}: f({args}), [{i}], [seed])[1]",
    Check.GRAD2: """def slope({args}):
    value, pull_back = jax.vjp(lambda {i}: f({args}), {i})
    return pull_back(jnp.ones_like(value))[0].conj()
jax.vjp(lambda {j}: slope({args}), {j})[1](seed)[0]""",
    Check.JVP2: """def slope({args}):
    return jax.jvp(lambda {i}: f({args}), [{i}], [jnp.ones_like({i})])[1]
jax.jvp(lambda {j}: slope({args}), [{j}], [seed])[1]""",
}


class Jax(Backend):
    vocabulary = VOCABULARY
    checks = CHECKS
    conjugates_cotangents = True
    mutable = False
    refusals = Refusals(
        calls={
            "TypeError": "does not accept dtype|dtype=.* is not supported|not supported for complex"
            "|must have (a )?(real|floating|integer|inexact)|does not support bool or complex",
            "NotImplementedError": "[Uu]nsupported dtype|only supports 16, 32, and 64-bit types|not found for platform",
            "JaxRuntimeError": "failed to legalize operation",
            "TypePromotionError": "no available implicit dtype promotion",
            "ValueError": "does not support complex|[Cc]omplex input not supported|not supported for complex"
            "|Unsupported input type|must be (real|non-complex)|Clip received a complex value",
        },
        modes={"NotImplementedError": "Batching rule for .* not implemented|vmap is only supported for"},
        derivatives={
            "NotImplementedError": "(Differentiation|Transpose) rule .*not implemented|(VJP|JVP) not implemented for",
            "ValueError": "gradient with respect to .* not supported|do not support JVP"
            "|Reverse-mode differentiation does not work for",
            "TypeError": r"can't apply forward-mode autodiff \(jvp\) to a custom_vjp",
        },
    )

    def configure(self) -> None:
        jax.config.update("jax_enable_x64", True)
        jax.config.update("jax_disable_jit", False)
        jax.config.update("jax_cpu_enable_async_dispatch", False)
        platform, _, index = self.target.device.partition(":")
        try:
            self.device = jax.devices(platform)[int(index or 0)]
        except (RuntimeError, ValueError, IndexError) as error:
            raise UsageError(f"jax has no device {self.target.device!r} here: {describe(error)[:200]}") from None
        jax.config.update("jax_default_device", self.device)
        if platform != "cpu":
            jax.config.update("jax_default_matmul_precision", "tensorfloat32" if self.target.tf32 else "highest")
        # A program for another device depends on its driver and tools too, which no key here covers.
        elif stored_programs.store:
            keep_programs(stored_programs.store)
        self._device_source = f"jax.devices({platform!r})[{int(index or 0)}]"
        self._precision = jax.config.jax_default_matmul_precision
        self._executables = 0
        jax.monitoring.register_event_duration_secs_listener(self._count)

    def _count(self, event: str, seconds: float, **details: Any) -> None:
        self._executables += event.endswith("/backend_compile_duration")

    def release(self) -> None:
        super().release()
        if self._executables > _MAX_EXECUTABLES:
            jax.clear_caches()
            self._executables = 0

    def missing(self, op: OpName, check: str) -> str | None:
        if self._mapped and op.name in _ONE_AT_A_TIME and not self.impl:
            return f"mapped over an array, JAX's {op.name} runs for hours at small arguments"
        return super().missing(op, check)

    def version(self) -> str:
        return str(jax.__version__)

    def settings(self) -> dict[str, str]:
        return {name: str(getattr(jax.config, name)) for name in ("jax_enable_x64", "jax_default_matmul_precision")}

    def cpu_path(self) -> str:
        return cpu.hardware(cpu.xla_cap())

    def device_name(self) -> str:
        return "" if self.device.platform == "cpu" else str(self.device.device_kind)

    def free_memory(self) -> int | None:
        return (self.device.memory_stats() or {}).get("bytes_limit")

    def put(self, array: Array) -> Tensor:
        tensor = jax.device_put(array)
        if tensor.dtype != array.dtype:
            raise Failed(Failure("error", f"JAX turned an input of {array.dtype} into {tensor.dtype}"))
        return tensor

    def get(self, tensor: Tensor) -> Array:
        return np.asarray(tensor)

    def is_array(self, value: object) -> bool:
        return isinstance(value, jax.Array)

    def on_device(self, tensor: Tensor) -> bool:
        return bool(tensor.devices() == {self.device})

    def dtype_source(self, name: str) -> str:
        if not hasattr(jnp, name):
            raise Unsupported(f"JAX has no {name}")
        return f"jnp.{name}"

    def grad(self, f: Function, args: Sequence[Tensor], wrt: Sequence[int], cotangent: Tensor) -> Sequence[Tensor]:
        value, pull_back = jax.vjp(function_of(f, args, wrt), *(args[i] for i in wrt))
        self.require_dtype(value, cotangent)
        return list(pull_back(cotangent))

    def jvp(self, f: Function, args: Sequence[Tensor], wrt: int, cotangent: Tensor) -> Tensor:
        return jax.jvp(function_of(f, args, [wrt]), [args[wrt]], [cotangent])[1]

    def grad2(self, f: Function, args: Sequence[Tensor], first: int, second: int, cotangent: Tensor) -> Tensor:
        def slope(*args: Tensor) -> Tensor:
            value, pull_back = jax.vjp(function_of(f, args, [first]), args[first])
            return pull_back(jnp.ones_like(value))[0].conj()

        return self.grad(slope, args, [second], cotangent)[0]

    def jvp2(self, f: Function, args: Sequence[Tensor], first: int, second: int, cotangent: Tensor) -> Tensor:
        return self.jvp(lambda *inner: self.jvp(f, inner, first, jnp.ones_like(args[first])), args, second, cotangent)

    def transform(self, staged: Staged) -> Staged:
        return staged if self.target.mode == "eager" else getattr(jax, self.target.mode)(staged)

    def script(self, check: str) -> Script:
        setup = "jax.config.update('jax_enable_x64', True)"
        # The CPU too, since JAX prefers a GPU where there is one.
        setup += f"\njax.config.update('jax_default_device', {self._device_source})"
        if self._precision:
            setup += f"\njax.config.update('jax_default_matmul_precision', {self._precision!r})"
        mode = "{0}" if self.target.mode == "eager" else f"jax.{self.target.mode}({{0}})"
        return Script(lambda source, _: f"jnp.asarray({source})", STEPS, setup=setup, mode=mode)
