"""Faults that a large array, a milder input or an accepted fault could hide."""

import ml_dtypes
import numpy as np
import pytest
from in_process import conformance as command
from torch_comparisons import faults

import conformance

X = np.random.default_rng(0).standard_normal((8, 20), dtype=np.float32)


def square(x):
    return x * x


@pytest.mark.parametrize(
    ("dtype", "least", "factor"), [(np.float32, 4096, 1.05), (np.float32, 65536, 0), (ml_dtypes.bfloat16, 65536, 0)]
)
def test_a_large_size_does_not_hide_one_bad_element(dtype, least, factor):
    def kernel(x):
        y = x * x
        if y.size > least:
            y.flat[np.argmin(abs(y.astype(float) - 1))] *= factor
        return y

    (found,) = faults(conformance.compare(kernel, square, (X.astype(dtype),)))
    assert f"x.shape[{found.region[8]}] is" in found.message
    replay = found.rerun.split("'")[1]
    assert faults(conformance.compare(kernel, square, (X.astype(dtype),), replay=replay))


def test_a_large_example_does_not_hide_one_bad_element_under_another_mask():
    x = np.random.default_rng(0).uniform(1, 2, (64, 512)).astype(np.float32)
    mask = np.random.default_rng(1).random(x.shape) < 0.5

    def reference(x, mask):
        return np.where(mask, x, 2 * x)

    def kernel(x, given):
        y = reference(x, given)
        y[-1, -1] *= 1 if np.array_equal(given, mask) else 1.05
        return y

    assert faults(conformance.compare(kernel, reference, (x, mask), shapes=False))


def test_a_fault_is_as_severe_as_on_its_worst_input():
    def reference(x):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)

    def kernel(x):
        return x / (np.sqrt((x * x).mean(-1, keepdims=True)) + 1e-6)

    found = faults(conformance.compare(kernel, reference, (X,), shapes=False))[0]
    assert found.array.generator != "x times 2^-10" and found.severity == "wrong"
    assert "on x times 2^-10 it is wrong, by 4" in found.message


def slightly_off(x, scale=1.0, *, change=None):
    y = x * x * np.float32(scale * 1.0001)
    if change == "NaN at a ragged size" and x.shape[-1] % 4:
        y[..., -1] = np.nan
    if change == "zero at a large size" and x.shape[0] > 300:
        y[-1] = 0
    if change == "an ignored option":
        y = x * x * np.float32(1.0001)
    if change == "refuses other sizes" and x.shape != X.shape:
        raise ValueError("no")
    if change == "refuses an option" and scale != 1:
        raise ValueError("no")
    return y


def scaled_square(x, scale=1.0):
    return x * x * scale


@pytest.fixture(scope="module")
def known(tmp_path_factory):
    folder = tmp_path_factory.mktemp("accepted")
    (result,) = conformance.compare(lambda x, scale=1.0: slightly_off(x, scale), scaled_square, (X,), out=folder)
    # The largest size that is tried depends on the machine.
    assert result.status == "fail" and "shape" not in result.findings[0].region
    command(folder, "baseline results.json --out known.toml")
    return folder / "known.toml"


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        (None, None),
        ("NaN at a ragged size", "nonfinite"),
        ("zero at a large size", "accuracy"),
        ("an ignored option", "accuracy"),
        ("refuses other sizes", "not_judged"),
        ("refuses an option", "not_judged"),
    ],
)
def test_an_accepted_fault_on_the_example_hides_no_new_one(known, change, kind):
    def kernel(x, scale=1.0):
        return slightly_off(x, scale, change=change)

    (result,) = conformance.compare(kernel, scaled_square, (X,), baseline=known)
    assert result.status == ("fail" if change else "known")
    assert {each.kind for each in result.findings if each.standing == "new"} == ({kind} if kind else set())


def test_a_recorded_refusal_of_sizes_passes_with_another_example(tmp_path):
    def kernel(x):
        assert x.shape[-1] % 4 == 0
        return x * x

    conformance.compare(kernel, square, (X,), out=tmp_path)
    command(tmp_path, "baseline results.json --out known.toml")
    assert "another x.shape[1]" in (tmp_path / "known.toml").read_text()
    conformance.assert_matches(kernel, square, (X[:, :12].copy(),), baseline=tmp_path / "known.toml")


@pytest.mark.parametrize("width", [None, 16, 360], ids=["unchanged", "a power of two", "a large multiple"])
def test_an_accepted_fault_at_one_size_hides_none_at_another(tmp_path, width):
    def kernel(x, breaks=None):
        y = x * x
        if x.shape[1] % 4 or x.shape[1] == breaks:
            y[:, -1] = 0
        return y

    conformance.compare(lambda x: kernel(x), square, (X,), out=tmp_path)
    command(tmp_path, "baseline results.json --out known.toml")
    (result,) = conformance.compare(lambda x: kernel(x, width), square, (X,), baseline=tmp_path / "known.toml")
    assert result.status == ("fail" if width else "known")


def test_with_another_seed_a_known_fault_at_other_sizes_is_unreviewed(tmp_path):
    def kernel(x, axis):
        y = x * x
        y[-1, -1] += x.shape[axis] % 4 != 0
        return y

    conformance.compare(lambda x: kernel(x, 1), square, (X,), out=tmp_path)
    command(tmp_path, "baseline results.json --out known.toml")
    for seed, status in enumerate(["fail", "unreviewed"]):
        (result,) = conformance.compare(
            lambda x: kernel(x, 0), square, (X,), baseline=tmp_path / "known.toml", seed=seed
        )
        assert result.status == status
