"""TensorFlow's tensors, for a kernel whose reference is in another library."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from conformance.formats import Array
from conformance.libraries.functional import FunctionalLibrary
from conformance.results import BackendInfo


class TensorFlowLibrary(FunctionalLibrary):
    name = "tensorflow"

    def is_array(self, value: Any) -> bool:
        return bool(tf.is_tensor(value))

    def array(self, values: Array) -> Any:
        return tf.constant(values)

    def to_numpy(self, value: Any) -> Array:
        dense = tf.convert_to_tensor(value)  # the gradient of a gather is sparse
        return np.array(dense.numpy(), dense.dtype.as_numpy_dtype)

    def info(self, array: Any) -> BackendInfo:
        return BackendInfo(
            version=str(tf.__version__), device=tf.DeviceSpec.from_string(array.device).device_type.lower()
        )

    def pull_back(
        self, function: Callable[..., list[Any]], arrays: Sequence[Any], cotangents: Sequence[Array]
    ) -> Sequence[Array | None]:
        with tf.GradientTape() as tape:
            tape.watch(arrays)
            outputs = function(*arrays)
        found = tape.gradient(outputs, arrays, list(map(self.array, cotangents)))
        return [None if x is None else self.to_numpy(x) for x in found]


LIBRARY = TensorFlowLibrary()
