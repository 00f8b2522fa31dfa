"""Users' code for the tests of modes. It runs beside a backend, which spares the library another import."""

import sys
from dataclasses import replace
from types import ModuleType


def is_transformed(spec):
    """A kernel that gives ones where its mode is at work, and zeros in eager mode."""
    library, mode = spec.split(":")

    def kernel(x):
        if library == "jax":
            return x * ("Tracer" in type(x).__name__)
        if library == "torch":
            import torch

            if mode == "compile":
                return x * torch.compiler.is_compiling()
            return x * torch._C._functorch.is_batchedtensor(x)
        import tensorflow as tf

        in_xla = tf.__internal__.get_enclosing_xla_context() is not None
        return x * float(not tf.executing_eagerly() and in_xla == (mode == "xla"))

    return kernel


def run_kernel(backend, kernel, call):
    return type(backend)(replace(backend.target, impl="kernel", function=kernel)).run(call)


def run_with_own_gradient(backend, call):
    module = sys.modules["steep"] = ModuleType("steep")
    module.identity = _steep_identity(backend.target.backend)
    return type(backend)(replace(backend.target, impl="steep:identity")).run(call)


def _steep_identity(library):
    """Its gradient claims a slope of 3."""
    if library == "torch":
        import torch

        class Steep(torch.autograd.Function):
            generate_vmap_rule = True
            forward = staticmethod(lambda x: x.clone())
            setup_context = staticmethod(lambda context, inputs, output: None)
            backward = staticmethod(lambda context, seed: 3 * seed)

        return Steep.apply
    if library == "tensorflow":
        import tensorflow as tf

        return tf.custom_gradient(lambda x: (tf.identity(x), lambda seed: 3 * seed))
    if library == "mlx":
        import mlx.core as mx

        steep = mx.custom_function(lambda x: x * 1)
        steep.vjp(lambda x, seed, output: 3 * seed)
        return steep
    import jax

    steep = jax.custom_vjp(lambda x: x)
    steep.defvjp(lambda x: (x, None), lambda _, seed: (3 * seed,))
    return steep
