"""If a hook into PyTorch or JAX stops working, tracing is refused. Each test breaks one, as a new release might."""

import importlib
import sys
import weakref
from collections import OrderedDict

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.hooks import RemovableHandle
from torch_comparisons import normal

import conformance
from conformance.libraries.torch.tracing import tracer


def never_entered(mode):
    def patch(monkeypatch):
        monkeypatch.setattr(mode, "__enter__", lambda self: self)
        monkeypatch.setattr(mode, "__exit__", lambda *_: None)

    return patch


def hooks_are_hidden(monkeypatch):
    plain, other = RemovableHandle.__init__, OrderedDict()

    def made(self, hooks, **options):
        plain(self, hooks, **options)
        self.hooks_dict_ref = weakref.ref(other)

    monkeypatch.setattr(RemovableHandle, "__init__", made)


BREAKS = {
    "see an operator": never_entered(TorchDispatchMode),
    "see values leave": never_entered(TorchFunctionMode),
    "see a gradient hook": hooks_are_hidden,
    "follow a torch.autograd.Function": lambda patch: patch.setattr(torch.Tensor, "grad_fn", None, raising=False),
    "tell the inside": lambda patch: patch.setattr(torch._C, "_is_fwd_grad_enabled", lambda: True),
    "AttributeError": lambda patch: patch.delattr(torch._C, "_dispatch_has_kernel_for_dispatch_key"),
}


@pytest.mark.parametrize("failure", BREAKS)
def test_a_broken_hook_of_pytorch(failure, monkeypatch):
    args = normal((4,))
    tracer._check_once.cache_clear()
    with monkeypatch.context() as patch:
        BREAKS[failure](patch)
        with pytest.raises(conformance.UsageError, match=f"cannot trace code with torch .*{failure}"):
            conformance.compare(torch.sin, torch.cos, args, vary=())
    assert {result.status for result in conformance.compare(torch.sin, torch.cos, args, vary=())} == {"fail"}


def test_a_private_module_that_has_gone(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch._decomp", None)
    monkeypatch.delitem(sys.modules, "conformance.libraries.torch.tracing.private")
    with pytest.raises(conformance.UsageError, match=r"cannot trace code with torch .*torch\._decomp"):
        importlib.import_module("conformance.libraries.torch.tracing.private")


def test_a_jax_that_leaves_custom_gradients_out_of_its_jaxprs(monkeypatch):
    jax = pytest.importorskip("jax")
    from conformance.libraries.jax.tracing import tracer

    tracer._check_once.cache_clear()
    monkeypatch.setattr(jax.custom_vjp, "__call__", lambda self, *args: self.fun(*args))
    with pytest.raises(conformance.UsageError, match=r"cannot trace code with jax .*follow a custom_vjp"):
        conformance.compare(jax.numpy.sin, jax.numpy.cos, (jax.numpy.ones(4),), vary=())
