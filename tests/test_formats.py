"""Rounding, ULP and spelling in every format, against exact rational arithmetic."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conformance.errors import UsageError
from conformance.formats import FORMATS, expand_dtypes
from conformance.judge.scores import score_real
from conformance.oracle.exact import Exact

FLOATS = [fmt for fmt in FORMATS.values() if fmt.kind == "float"]
every_float_format = pytest.mark.parametrize("fmt", FLOATS, ids=lambda fmt: fmt.name)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)


def ranks(fmt):
    """Of finite values, with the ends of binades well represented."""
    last, binade = int(fmt.ordinal(fmt.largest)), 2 ** (fmt.precision - 1)
    ends = st.builds(lambda k, step: k * binade + step, st.integers(0, last // binade + 1), st.integers(-1, 1))
    sizes = (st.integers(0, last) | ends).map(lambda rank: min(max(rank, 0), last))
    return st.builds(lambda size, sign: size * sign, sizes, st.sampled_from([1, -1]))


def rationals(fmt):
    """Anywhere between two floats; often on one, on a tie, or a hair from either."""
    hair = Fraction(1, 2**80)
    shares = st.fractions(-1, 1, max_denominator=1000) | st.sampled_from(
        [Fraction(halves, 2) + offset for halves in (-1, 0, 1) for offset in (-hair, 0, hair)]
    )
    floats = ranks(fmt).map(lambda rank: Fraction(float(fmt.from_ordinal(rank))))
    return st.builds(lambda value, share: value + share * spacing(value, fmt), floats, shares)


def spacing(value, fmt):
    size = max(abs(value), Fraction(fmt.tiny))
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent -= Fraction(2) ** exponent > size
    return Fraction(2) ** (min(exponent, fmt.emax) + 1 - fmt.precision)


def nearest(value, fmt):
    # Python rounds a Fraction's ties to even.
    rounded = round(value / spacing(value, fmt)) * spacing(value, fmt)
    return float(rounded) if abs(rounded) <= fmt.largest else math.inf if value > 0 else -math.inf


@every_float_format
def test_limits_are_those_of_the_dtype(fmt):
    info = ml_dtypes.finfo(fmt.dtype)
    theirs = (info.bits, info.nmant + 1, info.eps, info.max, info.smallest_normal, info.smallest_subnormal)
    assert (fmt.bits, fmt.precision, fmt.eps, fmt.largest, fmt.tiny, fmt.least) == tuple(map(float, theirs))


@every_float_format
@seeded
@given(st.data())
def test_a_rational_is_rounded_once_to_nearest_even(fmt, data):
    value = data.draw(rationals(fmt))
    assert Exact.of_fractions([value]).rounded(fmt)[0] == nearest(value, fmt)


@every_float_format
@seeded
@given(st.data())
def test_the_ulp_is_the_spacing_in_the_binade_of_the_exact_value(fmt, data):
    value = data.draw(rationals(fmt))
    exact = Exact.of_fractions([value])
    assert Fraction(fmt.ulp(exact.hi, exact.lo)[0]) == spacing(value, fmt)


@every_float_format
@seeded
@given(st.data(), st.integers(-5, 5))
def test_the_error_is_the_distance_in_ulp(fmt, data, steps):
    value = data.draw(rationals(fmt).filter(lambda value: abs(value) <= fmt.largest))
    got = np.clip(fmt.from_ordinal(fmt.ordinal([nearest(value, fmt)]) + steps), -fmt.largest, fmt.largest)
    error = score_real(got, Exact.of_fractions([value]), fmt, 1.0).error[0]
    assert error == pytest.approx(float(abs(Fraction(got[0]) - value) / spacing(value, fmt)), abs=1e-12)
    assert steps or error <= 0.5


@every_float_format
@seeded
@given(st.data())
def test_a_value_survives_being_ranked_stored_written_and_typed(fmt, data):
    rank = data.draw(ranks(fmt))
    value = float(fmt.from_ordinal(rank))
    assert fmt.ordinal(value) == rank
    assert float(fmt.array(value)) == value
    assert float(fmt.decode(fmt.encode(value))) == value
    assert float(fmt.parse(repr(value))) == float(fmt.parse(fmt.encode(value))) == value


@pytest.mark.parametrize("name", expand_dtypes("narrow"))
def test_ranks_count_every_value_of_a_narrow_format_in_order(name):
    fmt = FORMATS[name]
    values = fmt.widen(fmt.every_value())
    finite = np.unique(values[np.isfinite(values)])
    assert np.array_equal(fmt.ordinal(finite), np.arange(len(finite)) - len(finite) // 2)
    assert np.array_equal(fmt.round(finite), finite)
    assert fmt.has_infinity == np.isinf(values).any()
    assert fmt.has_nan == np.isnan(values).any()
    assert fmt.has_negative_zero == np.signbit(values[values == 0]).any()


def test_typed_digits_beyond_float64_break_a_tie():
    tie = "1.000000059604644775390625"
    assert float(FORMATS["float32"].parse(tie)) == 1
    assert float(FORMATS["float32"].parse(tie + "0000000001")) == 1 + 2.0**-23


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("1-0j", ["0x1p+0", "-0x0p+0"]),
        ("-0x1.8p-1+0x1.ep+1j", ["-0x1.8p-1", "0x1.ep+1"]),
        ("(1e+1-infj)", ["0x1.4p+3", "-inf"]),
        ("-j", ["0x0p+0", "-0x1p+0"]),
    ],
)
def test_complex_values_keep_their_signs_and_infinities(text, written):
    fmt = FORMATS["complex64"]
    assert fmt.encode(fmt.parse(text)) == fmt.encode(fmt.decode(written)) == written


@pytest.mark.parametrize(("name", "text"), [("int8", "128"), ("float8_e4m3fn", "inf"), ("float32", "one")])
def test_what_a_format_cannot_hold_is_refused(name, text):
    with pytest.raises(UsageError, match=f"is not a value of {name}"):
        FORMATS[name].parse(text)
