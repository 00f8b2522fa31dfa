"""`diagnose` on models: one faulty op among many, and a library's own fault."""

import numpy as np
import pytest
import torch
from models import Block, NarrowNorm, OnePassNorm
from torch import nn
from torch_comparisons import faults, normal

import conformance
from conformance.report.diagnosed import bug_title


def diagnosed(model, dtype=torch.float32, shape=(2, 12, 32), **options):
    return conformance.diagnose(model.to(dtype), normal(shape, dtype=dtype), quiet=True, **options)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_sound_transformer_block_passes(dtype):
    torch.manual_seed(0)
    results = diagnosed(Block(), dtype)
    assert not faults(results)
    assert {result.status for result in results} == {"pass"}


@pytest.mark.parametrize(("norm", "ops"), [(OnePassNorm, ("mean", "mul")), (NarrowNorm, ("to_copy",))])
def test_the_one_faulty_op_of_a_model_is_blamed_first(norm, ops):
    torch.manual_seed(0)
    results = diagnosed(nn.Sequential(Block(), Block(norm=norm), Block()), check="forward")
    first = faults(results)[0].blame[0]
    assert (first.module, first.file.endswith("models.py")) == ("1.second_norm", True)
    assert first.op in ops
    layers = results[0].diagnosed.losses.layers
    worst = max(layers, key=lambda layer: layer.own)
    assert worst.module == "1.second_norm"
    assert layers[layers.index(worst) + 1].inherited > layers[layers.index(worst) + 1].own


def softplus(x: torch.Tensor) -> torch.Tensor:
    """Right in float64 alone. It leaves PyTorch, so that it cannot be traced from within."""
    return torch.from_numpy(np.logaddexp(0, x.numpy()) * (1 if x.dtype == torch.float64 else 1.01))


torch.library.custom_op("conformance_tests::softplus", softplus, mutates_args=())


class WithAFaultyOp(nn.LayerNorm):
    def forward(self, x):
        return torch.ops.conformance_tests.softplus(super().forward(x))


def test_a_faulty_library_op_is_blamed_and_its_reproducer_fails_alone():
    torch.manual_seed(0)
    model = nn.Sequential(Block(), Block(norm=WithAFaultyOp))
    (finding,) = faults(results := diagnosed(model, check="forward", vary=()))
    assert (finding.diagnosis.cause, finding.blame[0].module) == ("library", "1.second_norm")
    assert "1.01 times the truth" in finding.blame[0].note
    assert bug_title(results[0], finding, "").startswith("torch: softplus is off")
    assert "Block" not in finding.reproducer
    with pytest.raises(AssertionError, match=r"1\.01 times the truth"):
        exec(finding.reproducer, {})


@pytest.mark.slow
def test_pytorchs_layer_norm_is_blamed_for_its_gradient_with_no_line_of_its_own():
    model = nn.Sequential(nn.Linear(16, 16), nn.LayerNorm(16))
    found = faults(diagnosed(model, torch.bfloat16, (32768, 16), vary=()))
    assert {(each.diagnosis.cause, each.blame[0].op, each.blame[0].module, each.blame[0].file) for each in found} == {
        ("library", "layer_norm", "1", "")
    }
    with pytest.raises(AssertionError, match="gradient"):
        exec(found[0].reproducer, {})
