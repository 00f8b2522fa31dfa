"""The oracle of casts, and the conversions that it tells apart."""

from bisect import bisect_left
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from array_runs import assert_caught, assert_pass, faults, needs, rerun, run

from conformance.formats import FORMATS, GROUPS
from conformance.inputs.casts import cast_inputs
from conformance.oracle import casts


@pytest.mark.parametrize("target", GROUPS["narrow"])
@pytest.mark.parametrize("source", ["float64", "int64"])
def test_the_oracle_picks_the_nearest_value_and_the_even_one_at_a_tie(source, target):
    fmt = FORMATS[target]
    grid = fmt.from_ordinal(np.arange(fmt.ordinal(fmt.largest) + 1)).tolist()
    x = cast_inputs(FORMATS[source], fmt, seed=0)
    x = x[(x > 0) & (x <= fmt.largest)]
    x = x[:: len(x) // 1500 * 3 + 1]

    def nearest(value):
        above = bisect_left(grid, value)
        return grid[min(above - 1, above, key=lambda i: (abs(Fraction(grid[i]) - Fraction(value)), i % 2))]

    assert fmt.widen(casts.reference(x, target)).tolist() == [nearest(value) for value in x.tolist()]


def test_the_oracle_rounds_a_long_integer_once():
    x = np.array([2**60 + 2**36, 2**60 + 2**36 + 1])
    assert casts.reference(x, "float32").tolist() == [2**60, 2**60 + 2**37]


def test_the_oracle_truncates_wraps_and_leaves_the_rest_open():
    x = np.array([-0.9, 2.9, 255.9, 256, -1, np.nan])
    assert casts.is_open(x, FORMATS["uint8"]).tolist() == [False] * 3 + [True] * 3
    assert casts.reference(x[:3], "uint8").tolist() == [0, 2, 255]
    assert casts.reference(np.array([300, -1]), "uint8").tolist() == [44, 255]
    assert casts.reference(np.array([1j, 0, np.nan]), "bool").tolist() == [True, False, True]


def test_bitcast_takes_up_or_adds_a_last_axis():
    octets = np.frombuffer(np.float32(1.5).tobytes(), np.int8)
    assert casts.bitcast(octets, FORMATS["float32"]).tolist() == 1.5
    assert casts.bitcast(np.array([1.5], np.float32), FORMATS["int8"]).tolist() == [octets.tolist()]


def test_to_bool_looks_at_a_scalars_value_and_at_an_arrays_size():
    arrays = np.array(0), np.array(5), np.zeros(1), np.zeros((2, 0))
    assert [bool(casts.to_bool(x)) for x in arrays] == [False, True, True, False]


@pytest.mark.parametrize(
    ("x", "limits", "mode", "want"),
    [
        ([-1, -0.5, 0, 0.3], None, "half_to_even", [-1, -0.5, 0, 0.296875]),
        ([-0.8, -2, 33], (-1, 1), "half_to_even", [-102 / 127, -128 / 127, 1]),
        ([-0.5, 0.5], (-1, 1), "half_to_even", [-64 / 127, 64 / 127]),
        ([-0.5, 0.5], (-1, 1), "half_up", [-63 / 127, 64 / 127]),
    ],
)
def test_known_quantized_values(x, limits, mode, want):
    fmt = FORMATS["float32"]
    least, greatest = casts.quantized(fmt.round(x), fmt, limits, mode, doubt=2 * fmt.eps)
    assert least.hi.tolist() == greatest.hi.tolist() == want


def quantize(x, range, round_mode, least=-128):
    low, high = range or (x.min(), x.max())
    step = max(low / -128, high / 127)
    steps = x / step if step == 1 / 128 else x * (1 / step)
    codes = np.floor(steps + 0.5) if round_mode == "half_up" else np.rint(steps)
    return (codes.clip(least, 127) * step).astype(x.dtype)


def test_quantizing_kernels_are_told_apart():
    op = "quantize_and_dequantize"
    assert_pass(run(op, "float32,float64", kernel=quantize))
    assert_caught(run(op, "float32", kernel=lambda x, **k: quantize(x, **k, least=-127)))
    results = run(op, "float32", kernel=lambda x, range, round_mode: quantize(x, range, "half_up"))
    assert [bool(faults([r])) for r in results] == [r.params["round_mode"] == "half_to_even" for r in results]


def upper_half(x, add, guard=True):
    """bfloat16 from the bits of float32."""
    bits = np.asarray(x).view(np.uint32)
    half = np.asarray((bits + add(bits)) >> 16).astype(np.uint16)
    return np.where(np.isnan(x) & guard, np.uint16(0x7FC0), half).view(ml_dtypes.bfloat16)


def to_even(bits):
    return 0x7FFF + (bits >> 16 & 1)


def saturating(x, dtype):
    limit = float(ml_dtypes.finfo(dtype).max)
    return np.asarray(x.clip(-limit, limit)).astype(dtype)


FAULTY = {
    "truncating": ("float32", "bfloat16", lambda x, _: upper_half(x, lambda bits: 0)),
    "ties away": ("float32", "bfloat16", lambda x, _: upper_half(x, lambda bits: 0x8000)),
    "NaN rounded as a number": ("float32", "bfloat16", lambda x, _: upper_half(x, to_even, guard=False)),
    "rounding twice": ("float64", "float16", lambda x, dtype: x.astype(np.float32).astype(dtype)),
    "an integer rounded twice": ("int64", "float32", lambda x, dtype: x.astype(np.float64).astype(dtype)),
    "read as signed": ("uint32", "float64", lambda x, dtype: x.view(np.int32).astype(dtype)),
    "saturating float16": ("float32", "float16", saturating),
    "floor": ("float32", "int32", lambda x, dtype: np.floor(x).astype(dtype)),
    "through int32": ("float64", "int64", lambda x, dtype: x.astype(np.int32).astype(dtype)),
    "bool through an integer": ("float16", "bool", lambda x, dtype: x.astype(np.int32).astype(dtype)),
    "two overflow rules": (
        "float32",
        "float8_e4m3fn",
        lambda x, dtype: np.where(x > 0, saturating(x, dtype), x.astype(dtype)),
    ),
}


def cast(source, target, **options):
    return run("astype", source, param=f"dtype={target}", **options)


@pytest.mark.parametrize("name", FAULTY)
def test_a_planted_fault_is_found(name):
    source, target, kernel = FAULTY[name]
    assert_caught(cast(source, target, kernel=kernel))


def test_rounding_the_bits_to_even_passes():
    assert_pass(cast("float32", "bfloat16", kernel=lambda x, _: upper_half(x, to_even)))


def test_either_overflow_rule_passes_and_is_recorded():
    for kernel, convention in ((saturating, "saturates"), (lambda x, dtype: x.astype(dtype), "gives nan")):
        results = cast("float32", "float8_e4m3fn", kernel=kernel)
        assert_pass(results)
        assert results[0].conventions["overflow"] == convention


def test_a_float_beyond_an_integer_type_is_recorded_and_not_judged():
    results = cast("float32", "int8", kernel=lambda x, dtype: np.nan_to_num(x).clip(-128, 127).astype(dtype))
    assert_pass(results)
    assert results[0].not_judged
    assert results[0].conventions == {"nan": "gives 0", "too high": "saturates", "too low": "saturates"}


def test_numpy_rounds_float64_to_float16_once():
    assert_pass(cast("float64", "float16"))


@needs("torch", "2.13")
def test_pytorch_rounds_float64_to_float16_twice():
    found = faults(cast("float64", "float16", backend="torch"))
    assert found
    for finding in found:
        x = np.float64(float.fromhex(finding.inputs[0]))
        with np.errstate(over="ignore"):
            assert float.fromhex(finding.got) == x.astype(np.float32).astype(np.float16)
        assert float.fromhex(finding.want) == x.astype(np.float16)


def test_a_findings_rerun_gives_the_same_value(tmp_path):
    (tmp_path / "twice.py").write_text("def astype(x, dtype):\n    return x.astype('f4').astype(dtype)\n")
    found = faults(cast("float64", "float16", impl=str(tmp_path / "twice.py")))
    finding = next(finding for finding in found if finding.kind == "accuracy")
    printed, _ = rerun(finding, tmp_path)
    assert finding.got in printed
