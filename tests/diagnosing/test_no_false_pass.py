"""What `diagnose` cannot judge is no pass, and it leaves its caller's things alone."""

import json
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch_comparisons import faults, normal, statuses

import conformance


def diagnosed(function, args, **options):
    return conformance.diagnose(function, args, quiet=True, **options)


def test_an_exit_in_the_function_is_an_error():
    with pytest.raises(conformance.UsageError, match=r"exit|Exit"):
        diagnosed(lambda x: sys.exit(0), (np.ones(3),))


def test_an_interrupted_diagnosis_keeps_its_failures_and_says_that_it_is_incomplete(tmp_path):
    def interrupted(x):
        if x.abs().max() > 20:
            raise KeyboardInterrupt
        return (x + 1e6) - 1e6

    with pytest.raises(KeyboardInterrupt):
        diagnosed(interrupted, normal(16), out=tmp_path, check="forward")
    saved = json.loads((tmp_path / "results.json").read_text())
    assert (saved["complete"], saved["results"][0]["status"]) == (False, "fail")


def test_a_module_behind_a_closure_keeps_its_state_and_has_its_gradients_judged():
    held = {"norm": nn.BatchNorm1d(4)}
    results = diagnosed(lambda x: held["norm"](x), normal((8, 4)))
    assert not held["norm"].running_mean.any()
    assert sum(result.check == "grad" for result in results) == 3


def test_values_from_code_that_was_not_traced_are_refused():
    table = np.linspace(1, 2, 8, dtype=np.float32)
    with pytest.raises(conformance.UsageError):
        diagnosed(lambda ids: torch.from_numpy(table[ids.numpy()] ** 2), (torch.arange(8),))


def test_the_normal_equations_fail_in_float64_with_their_true_error():
    times = np.linspace(0, 1, 24)
    args = np.vander(times, 8), np.cos(2 * times)

    def normal_equations(a, y):
        return np.linalg.solve(a.T @ a, a.T @ y)

    (result,) = diagnosed(normal_equations, args, vary=())
    # Least squares by the SVD keeps thousands of times more, so here it can stand for the truth.
    close = np.linalg.lstsq(*args)[0]
    assert result.status == "fail"
    assert result.compared.error == pytest.approx(
        np.linalg.norm(normal_equations(*args) - close) / np.linalg.norm(close), 0.05
    )
    assert statuses(diagnosed(lambda a, y: np.linalg.lstsq(a, y)[0], args, vary=())) == {"": "pass"}


def test_float64_from_the_librarys_own_float64_is_not_judged():
    results = diagnosed(
        lambda x: (x * 2, torch.pdist(x.view(4, 2))),
        (torch.linspace(0, 1, 8, dtype=torch.float64),),
        vary=(),
    )
    assert [result.status for result in results] == ["pass", "unsupported"]
    assert not faults(results)


@pytest.mark.parametrize("library", [np, torch], ids=["numpy", "torch"])
def test_a_product_with_an_inverse_fails_where_it_misses_its_equations(library):
    hilbert = 1 / (np.arange(1.0, 9) + np.arange(8)[:, None])
    args = library.asarray(hilbert), library.asarray(hilbert.sum(-1))
    (finding,) = faults(diagnosed(lambda a, b: library.linalg.inv(a) @ b, args, vary=()))
    assert "use `solve`" in finding.message
    assert not faults(diagnosed(lambda a, b: library.linalg.solve(a, b), args, vary=()))
    assert not faults(diagnosed(lambda a, b: library.linalg.inv(a + library.eye(8)) @ b, args, vary=()))


def test_an_enormous_error_is_not_taken_for_the_rounding_of_zero():
    x = np.linspace(1, 2, 8, dtype=np.float32)
    assert faults(diagnosed(lambda x: (x * 1e20 + x) - x * 1e10 * 1e10, (x,), vary=()))
