"""A kernel in one library, against a reference in another."""

import numpy as np
import pytest
import torch
from torch_comparisons import faults, normal

import conformance

QUICK = {"shapes": False, "vary": ()}


def namespace(backend):
    """What the kernels below need, by NumPy's names."""
    module = pytest.importorskip({"jax": "jax.numpy", "mlx": "mlx.core"}.get(backend, backend))
    detach = {"jax": "jax.lax", "tensorflow": "tensorflow", "mlx": "mlx.core"}.get(backend)
    return module, pytest.importorskip(detach).stop_gradient if detach else getattr(module, "detach", None)


def reference(x, weight):
    return torch.tanh(x @ weight), x.argmax(-1)


@pytest.mark.parametrize("backend", ["jax", "tensorflow", "mlx", "numpy"])
def test_a_port_is_judged_with_the_gradients_that_both_have(backend):
    xp, detach = namespace(backend)
    args = normal((6, 8), (8, 5))

    def port(x, weight, factor=1.0):
        return xp.tanh(x @ weight * factor), xp.argmax(x, -1)

    results = conformance.compare(port, reference, args, backend=backend, shapes=False)
    assert {(r.backend, r.status) for r in results} == {(backend, "pass")}
    assert [r.params["wrt"] for r in results if r.check == "grad"] == (["x", "weight"] if detach else [])
    assert faults(conformance.compare(lambda x, w: port(x, w, 1.001), reference, args, backend=backend, **QUICK))
    if detach:
        found = conformance.compare(lambda x, w: port(x, detach(w)), reference, args, backend=backend, **QUICK)
        assert [r.params for r in found if r.status == "fail"] == [{"wrt": "weight"}]


@pytest.mark.parametrize("backend", ["jax", "tensorflow", "mlx", "numpy"])
def test_a_kernel_of_another_library_names_the_option(backend):
    xp, _ = namespace(backend)
    with pytest.raises(conformance.UsageError, match=f'pass backend="{backend}"'):
        conformance.compare(lambda x: xp.tanh(x), torch.tanh, normal(8))


@pytest.mark.parametrize("library", ["jax.numpy", "numpy"])
def test_a_kernel_in_pytorch_is_judged_against_another_reference(library):
    xp = pytest.importorskip(library)
    args = (xp.asarray(np.random.default_rng(0).standard_normal((4, 8), dtype=np.float32)),)

    def ignores_strides(x):
        return torch.as_strided(x, x.shape, (x.shape[1], 1)).tanh()

    with pytest.raises(conformance.UsageError, match='pass backend="torch"'):
        conformance.compare(lambda x: torch.tanh(x), lambda x: xp.tanh(x), args)
    conformance.assert_matches(lambda x: torch.tanh(x), lambda x: xp.tanh(x), args, backend="torch", shapes=False)
    found = faults(conformance.compare(ignores_strides, lambda x: xp.tanh(x), args, backend="torch", shapes=False))
    assert "transposed in memory" in found[0].region


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64], ids=str)
def test_jax_gets_the_examples_dtype(dtype):
    xp, _ = namespace("jax")
    conformance.assert_matches(lambda x: xp.tanh(x), torch.tanh, normal(64, dtype=dtype), backend="jax", **QUICK)


def test_a_kernel_that_raises_in_every_library_fails():
    (finding,) = faults(conformance.compare(lambda x: x.nothing, torch.tanh, normal(8, requires_grad=False)))
    assert finding.kind == "exception"


def test_an_unknown_backend_is_refused():
    with pytest.raises(conformance.UsageError, match="backend"):
        conformance.compare(np.tanh, torch.tanh, normal(8), backend="jacks")


def transformer_layer(weights, x, approximate):
    jax = pytest.importorskip("jax")

    def linear(name, x):
        return x @ weights[f"{name}weight"].T + weights[f"{name}bias"]

    def norm(name, x):
        centred = x - x.mean(-1, keepdims=True)
        scaled = centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5)
        return scaled * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    heads = jax.numpy.split(linear("self_attn.in_proj_", x).reshape(*x.shape[:2], 6, -1), 3, 2)
    x = norm("norm1", x + linear("self_attn.out_proj.", jax.nn.dot_product_attention(*heads).reshape(x.shape)))
    return norm("norm2", x + linear("linear2.", jax.nn.gelu(linear("linear1.", x), approximate)))


def test_a_port_of_a_transformer_layer_passes_and_fails_at_the_other_gelu():
    jax = pytest.importorskip("jax")
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(16, 2, 24, 0.0, "gelu", batch_first=True)
    args = (dict(layer.named_parameters()), *normal((2, 5, 16)))

    def judged(approximate):
        port = jax.jit(lambda weights, x: transformer_layer(weights, x, approximate))
        return conformance.compare(
            port, lambda weights, x: torch.func.functional_call(layer, weights, x), args, backend="jax", **QUICK
        )

    assert [result.status for result in judged(False)] == ["pass"] * 14
    assert "jax.nn.gelu(" in (note := faults(judged(True))[0].layer_note)
    assert "gelu" in note.partition("the reference is then in")[2]


def test_a_backward_pass_that_raises_is_a_finding_although_another_library_could_run_the_kernel():
    namespace("jax")

    def kernel(x):
        if isinstance(y := 2 * x, torch.Tensor) and y.requires_grad:
            y.register_hook(lambda gradient: 1 / 0)
        return y

    assert {each.kind for each in faults(conformance.compare(kernel, lambda x: 2 * x, normal(8), **QUICK))} == {
        "exception"
    }
