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
