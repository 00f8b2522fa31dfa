"""TensorFlow: eager, as a traced graph, compiled by XLA, and under `vectorized_map`."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from conformance.backends import cpu
from conformance.backends.base import Backend, Failed, Function, Staged, Tensor
from conformance.backends.protocol import Failure
from conformance.backends.refusals import Refusals
from conformance.backends.reproducer import Script
from conformance.backends.spelling import Unsupported
from conformance.errors import UsageError
from conformance.formats import Array
from conformance.libraries.tensorflow.vocabulary import VOCABULARY
from conformance.results import CHECKS, Check

STEPS: dict[str, str] = {
    Check.GRAD: """with tf.GradientTape() as tape:
    tape.watch({i})
    value = f({args})
tape.gradient(value, {i}, seed)""",
    Check.JVP: """with tf.autodiff.ForwardAccumulator({i}, seed) as accumulator:
    value = f({args})
accumulator.jvp(value)""",
    Check.GRAD2: """with tf.GradientTape() as outer:
    outer.watch({j})
    with tf.GradientTape() as inner:
        inner.watch({i})
        value = f({args})
    slope = tf.convert_to_tensor(inner.gradient(value, {i}, tf.ones_like(value)))
outer.gradient(slope, {j}, seed)""",
    Check.JVP2: """with tf.autodiff.ForwardAccumulator({j}, seed) as outer:
    with tf.autodiff.ForwardAccumulator({i}, tf.ones_like({i})) as inner:
        value = f({args})
    slope = inner.jvp(value)
outer.jvp(slope)""",
}
MODES = {
    "eager": "{0}",
    "function": "tf.function({0}, autograph=False)",
    "xla": "tf.function({0}, autograph=False, jit_compile=True)",
    "vmap": "(lambda *batch: tf.vectorized_map(lambda one: {0}(*one), batch, fallback_to_while_loop=False))",
}


class TensorFlow(Backend):
    vocabulary = VOCABULARY
    checks = CHECKS
    integer_results = {"bit count": "uint8", "rank": "int32"}
    mutable = False
    refusals = Refusals(
        calls={
            "OpError": "not in (the )?list of allowed values|Could not find device for node"
            "|No OpKernel was registered|No registered '.*' OpKernel|Cast .* to .* is not supported"
            "|Only NHWC data_format supported|qint8 should be used with data_format NCHW_VECT_C"
            "|cannot be converted to a boolean|are not supported on CPU",
            "TypeError": "not in (the )?list of allowed values|have incorrect types|Invalid dtype"
            "|must be either real or complex|Expected (bool|numeric)",
        },
        modes={
            "InvalidArgumentError": "Detected unsupported operations|must be a compile-time constant"
            "|requires a fixed tensor list size",
            "UnimplementedError": "",
            "ValueError": "no registered converter|No converter defined|No pfor vectorization defined"
            "|expected to be loop invariant",
        },
        derivatives={"LookupError": "gradient registry has no entry|No gradient defined|Gradient explicitly disabled"},
    )

    def configure(self) -> None:
        tf.get_logger().setLevel("ERROR")
        # With the user's frames filtered out, each Python-level op is wrapped and slower.
        tf.debugging.disable_traceback_filtering()
        kind, _, index = self.target.device.upper().replace("CUDA", "GPU").partition(":")
        present = [device.name for device in tf.config.list_logical_devices()]
        self.device = f"/device:{kind}:{index or 0}"
        if self.device not in present:
            found = ", ".join(name.removeprefix("/device:").lower() for name in present)
            raise UsageError(f"tensorflow has no device {self.target.device!r} here, only {found}")
        tf.config.set_soft_device_placement(False)
        tf.config.experimental.enable_tensor_float_32_execution(self.target.tf32)

    def version(self) -> str:
        return str(tf.__version__)

    def settings(self) -> dict[str, str]:
        return {"tensor_float_32_execution": str(tf.config.experimental.tensor_float_32_execution_enabled())}

    def cpu_path(self) -> str:
        # Eigen's kernels are fixed when TensorFlow is built. Only oneDNN and XLA choose theirs.
        return cpu.hardware(cpu.xla_cap() if self.target.mode == "xla" else os.environ.get("ONEDNN_MAX_CPU_ISA"))

    def device_name(self) -> str:
        spec = tf.DeviceSpec.from_string(self.device)
        physical = tf.config.list_physical_devices(spec.device_type)[spec.device_index]
        return str(tf.config.experimental.get_device_details(physical).get("device_name", ""))

    def put(self, array: Array) -> Tensor:
        with tf.device(self.device):
            tensor = tf.constant(array)
        if tensor.dtype.as_numpy_dtype != array.dtype:
            raise Failed(Failure("error", f"TensorFlow turned an input of {array.dtype} into {tensor.dtype.name}"))
        return tensor

    def get(self, tensor: Tensor) -> Array:
        return np.asarray(tf.convert_to_tensor(tensor).numpy(), tensor.dtype.as_numpy_dtype)

    def is_array(self, value: object) -> bool:
        return bool(tf.is_tensor(value))

    def on_device(self, tensor: Tensor) -> bool:
        return bool(tensor.device.endswith(self.device))

    def dtype_source(self, name: str) -> str:
        if hasattr(tf.dtypes, name):
            return f"tf.{name}"
        if hasattr(tf.dtypes.experimental, name):
            return f"tf.dtypes.experimental.{name}"
        raise Unsupported(f"TensorFlow has no {name}")

    def grad(self, f: Function, args: Sequence[Tensor], wrt: Sequence[int], cotangent: Tensor) -> Sequence[Tensor]:
        sources = [args[i] for i in wrt]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            value = f(*args)
        if value is None:
            return [None] * len(wrt)
        self.require_dtype(value, cotangent)
        return list(tape.gradient(value, sources, cotangent))

    def jvp(self, f: Function, args: Sequence[Tensor], wrt: int, cotangent: Tensor) -> Tensor:
        with tf.autodiff.ForwardAccumulator(args[wrt], cotangent) as accumulator:
            value = f(*args)
        return accumulator.jvp(value)

    def grad2(self, f: Function, args: Sequence[Tensor], first: int, second: int, cotangent: Tensor) -> Tensor:
        def slope(*args: Tensor) -> Tensor:
            with tf.GradientTape() as tape:
                tape.watch(args[first])
                value = f(*args)
            found = tape.gradient(value, args[first], tf.ones_like(value))
            # A gather's gradient is sparse, and a tape differentiates only tensors.
            return None if found is None else tf.convert_to_tensor(found)

        return self.grad(slope, args, [second], cotangent)[0]

    def jvp2(self, f: Function, args: Sequence[Tensor], first: int, second: int, cotangent: Tensor) -> Tensor:
        ones = tf.ones_like(args[first])
        with tf.autodiff.ForwardAccumulator(args[second], cotangent) as accumulator:
            slope = self.jvp(f, args, first, ones)
        return None if slope is None else accumulator.jvp(slope)

    def transform(self, staged: Staged) -> Staged:
        mode = self.target.mode
        if mode == "vmap":
            staged = _vectorised(staged)
        if mode != "eager":
            if tf.config.functions_run_eagerly():
                raise Unsupported("`run_functions_eagerly` is on, so nothing would be traced")
            # `vectorized_map` traces a graph anyway, and would do so anew on each eager call.
            staged = tf.function(staged, autograph=False, jit_compile=mode == "xla")

        def placed(args: Sequence[Tensor], cotangent: Tensor) -> Sequence[Tensor]:
            with tf.device(self.device):
                return staged(args, cotangent)

        return placed

    def script(self, check: str) -> Script:
        setup = f"tf.config.experimental.enable_tensor_float_32_execution({self.target.tf32})"
        return Script(
            lambda source, _: f"tf.constant({source})",
            STEPS,
            item="np.asarray({0}.numpy()).item()",
            setup="" if "CPU" in self.device and not self.target.tf32 else setup,
            context=f"tf.device({self.device!r})",
            mode=MODES[self.target.mode],
        )


def _vectorised(staged: Staged) -> Staged:
    def mapped(args: Sequence[Tensor], cotangent: Tensor) -> Sequence[Tensor]:
        count = 0

        # `vectorized_map` passes no None, in or out.
        def one(member: Any) -> dict[int, Tensor]:
            nonlocal count
            values = staged(member[: len(args)], None if cotangent is None else member[-1])
            count = len(values)
            return {index: value for index, value in enumerate(values) if value is not None}

        batch = [*args] if cotangent is None else [*args, cotangent]
        found = tf.vectorized_map(one, batch, fallback_to_while_loop=False)
        return [found.get(index) for index in range(count)]

    return mapped
