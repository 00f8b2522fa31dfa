"""Any namespace that follows the Array API standard, by its module's name."""

from contextlib import suppress
from importlib import import_module
from typing import Any

import numpy as np

from conformance.backends import registry
from conformance.backends.base import Backend, Tensor
from conformance.backends.refusals import Refusals
from conformance.backends.reproducer import Script
from conformance.backends.spelling import Unsupported, Vocabulary, lacking, product
from conformance.errors import UsageError, unknown
from conformance.formats import Array
from conformance.libraries.numpy.adapter import NumPy
from conformance.libraries.numpy.array_spellings import standard

_MARKS = ("__array_api_version__", "__array_namespace_info__")
# Where a namespace has these names, they mean something else, or their parameters cannot be known.
_OUTSIDE = """bitcast to_bool quantize_and_dequantize l2_loss bias_add_grad logsumexp softmax
    log_softmax identity identity_n stop_gradient prevent_gradient diag diag_part rank shape size
    invert_permutation depth_to_space space_to_depth complex"""


def vocabulary(module: str) -> Vocabulary:
    return Vocabulary(
        imports=f"import {module} as xp",
        namespaces=("xp",),
        spellings={
            **standard("xp", conjugate="xp.conj(vh)"),
            "astype": "xp.astype({0}, {dtype})",
            "vector_norm": "xp.linalg.vector_norm",
            **dict.fromkeys(("matmul", "batch_matmul"), product("xp.matmul", conjugate="xp.conj({0})")),
        },
        lacks=lacking("not in the Array API standard", _OUTSIDE),
        scope=f"not in {module}",
        stack="xp.stack",
        constant="xp.asarray({value}, dtype={like}.dtype, device={like}.device)",
        conjugate="xp.conj({0})",
    )


class ArrayApi(Backend):
    # The standard fixes no messages, so these are broad.
    refusals = Refusals(
        {
            "TypeError": f"dtype|data type|should not be permitted|{NumPy.refusals.calls['TypeError']}",
            "NotImplementedError": "",
            "RuntimeError": "not implemented for",
            "AttributeError": "module .* has no attribute '(astype|linalg|vector_norm|matmul)'",
        }
    )

    def configure(self) -> None:
        name = self.target.backend
        self.xp = import_module(name)
        if not hasattr(self.xp, "asarray") or not any(hasattr(self.xp, mark) for mark in _MARKS):
            hint = str(unknown("backend", name, registry.names()))
            raise UsageError(f"{hint} (the module {name} is not an Array API namespace)")
        self.vocabulary = vocabulary(name)
        sample = self.xp.asarray([0])
        self._array_type, bits = type(sample), self.xp.iinfo(sample.dtype).bits
        self.integer_results = {"index": f"int{bits}", "total": bits, "running total": bits}
        self._home = self.device = getattr(sample, "device", None)
        self._device_source = ""
        if self.target.device != "cpu":
            self._choose_device()
        elif any(word in str(self._home).lower() for word in ("cuda", "gpu", "tpu")):
            raise UsageError(f"{name} puts its arrays on {self._home}, not on cpu; name that with --device")

    def _choose_device(self) -> None:
        info = getattr(self.xp, "__array_namespace_info__", None)
        devices = list(info().devices()) if info else []
        for position, device in enumerate(devices):
            if self.target.device.lower() in str(device).lower():
                self.device = device
                self._device_source = f", device=xp.__array_namespace_info__().devices()[{position}]"
                return
        found = ", ".join(map(str, devices)) or "cpu"
        raise UsageError(f"{self.target.backend} has no device {self.target.device!r} here, only {found}")

    def version(self) -> str:
        package = import_module(self.target.backend.partition(".")[0])
        return str(getattr(self.xp, "__version__", None) or getattr(package, "__version__", "unknown"))

    def device_name(self) -> str:
        return str(self.device) if self._device_source else ""

    def put(self, array: Array) -> Tensor:
        dtype = getattr(self.xp, array.dtype.name)
        options: dict[str, Any] = {"device": self.device} if self._device_source else {}
        tensor = self.xp.asarray(np.array(array, order="C"), dtype=dtype, **options)
        if tensor.dtype != dtype:
            raise Unsupported(f"the library turns {array.dtype} into {tensor.dtype}")
        return tensor

    def get(self, tensor: Tensor) -> Array:
        if self.device != self._home:
            tensor = self.xp.asarray(tensor, device=self._home)
        with suppress(Exception):
            return np.from_dlpack(tensor, device="cpu")
        return np.asarray(tensor)

    def is_array(self, value: object) -> bool:
        return isinstance(value, self._array_type) or hasattr(value, "__array_namespace__")

    def on_device(self, tensor: Tensor) -> bool:
        return bool(getattr(tensor, "device", self.device) == self.device)

    def dtype_source(self, name: str) -> str:
        if not hasattr(self.xp, name):
            raise Unsupported(f"{self.target.backend} has no {name}")
        return f"xp.{name}"

    def script(self, check: str) -> Script:
        return Script(
            lambda source, dtype: f"xp.asarray({source}, dtype=xp.{dtype}{self._device_source})",
            item="np.from_dlpack({0}, device='cpu').item()",
        )
