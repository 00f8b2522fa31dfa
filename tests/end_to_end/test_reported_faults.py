"""Faults from public bug reports, which a default run must flag, and the known faults must list."""

from fractions import Fraction

import pytest
from array_runs import faults, needs

from conformance.judge.baselines.gate import Gate
from conformance.results import Environment
from conformance.runner.executor import Executor
from conformance.runner.request import Options, resolve


@pytest.fixture(scope="module")
def executor():
    with Executor(resolve(Options(backend="numpy")).settings) as running:
        yield running


@pytest.fixture
def judged(executor):
    def run(backend, op, dtype, params, check="forward"):
        cases = resolve(Options(backend=backend, op=op, dtype=dtype, check=check, forms=True)).cases()
        (case,) = [case for case in cases if case.params == params]
        result = executor.run(case)
        Gate().apply(
            result, Environment(backends={case.target.backend: executor.backend(case.target).info}), 0, "default"
        )
        return result

    return run


def wrong(result):
    assert result.status == "known"
    return [finding for finding in faults([result]) if finding.severity == "wrong"]


@needs("numpy", "2.4")
def test_numpy_rounds_an_integer_by_way_of_a_double(judged):
    found = wrong(judged("numpy", "round", "int64", {"decimals": -3}))
    assert found
    for finding in found:
        assert int(finding.got) != int(finding.want) == round(int(finding.inputs[0]), -3)


@needs("torch", "2.13")
def test_pytorch_wraps_a_negative_bound_of_unsigned_integers(judged):
    (finding,) = wrong(judged("torch", "clip", "uint8", {"call": "bounds"}))
    x, low, _ = map(int, finding.inputs)
    assert low < 0 and (int(finding.got), int(finding.want)) == (low % 256, x)
    assert f"{low}, None)" in finding.reproducer


@needs("torch", "2.13")
def test_pytorch_keeps_the_total_of_a_3d_window_in_bfloat16(judged):
    found = wrong(judged("torch", "adaptive_avg_pool", "bfloat16", {"call": "long-windows"}))
    (finding,) = [each for each in found if each.region == "ordinary, long window, 3-d"]
    # The total of 47 by 45 positive values stalls at 256.
    assert float.fromhex(finding.got) == pytest.approx(Fraction(256, 47 * 45), rel=2**-7)


@needs("torch", "2.13")
def test_the_gradient_of_a_determinant_may_go_through_singular_values(judged):
    result = judged("torch:vmap", "det", "float32", {}, "grad")
    assert result.points and not [finding for finding in faults([result]) if finding.region.startswith("ordinary")]
    assert result.resolution < 1e-4


@needs("jax", "0.10")
def test_jax_reads_outside_an_image_that_its_padding_cuts(judged):
    regions = {finding.region for finding in wrong(judged("jax:jit", "conv", "float32", {"call": "cropped"}))}
    assert "ordinary, cut first, window of 1" in regions


def test_the_users_code_gets_long_windows_and_negative_padding_only_on_request():
    def calls(op, **options):
        request = resolve(Options(backend="numpy", impl="numpy:add", op=op, dtype="float32", **options))
        return {case.params.get("call") for case in request.cases()}

    assert calls("avg_pool") == {None, "long-windows"}
    assert calls("conv") == {None}
    assert calls("conv", param="call=cropped") == {None, "cropped"}
