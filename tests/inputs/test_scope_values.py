"""Bringing values into a scope."""

import ml_dtypes
import numpy as np
import pytest

from conformance.formats import FLOAT64, FORMATS
from conformance.inputs.casts import mixed
from conformance.inputs.recipes import literal
from conformance.inputs.scope import bounds, inside, into_scope, recipe_into_scope
from conformance.results import Scope

RANGES = [(-20.0, 20.0), (0.1, 3.3), (1.0, FLOAT64.largest), (2.0, 2.0), (-FLOAT64.largest, FLOAT64.largest)]


@pytest.mark.parametrize("name", [name for name in FORMATS if name != "bool"])
def test_values_inside_stay_and_the_others_come_inside(name):
    fmt = FORMATS[name]
    source = literal(mixed(fmt, (5, 12), name))
    before = source.build()
    for low, high in RANGES:
        scope = Scope(range=(low, high))
        recipe = recipe_into_scope(scope, "x", source, fmt)
        after, kept = recipe.build(), inside(scope, ["x"], [before])
        assert (after.dtype, after.shape) == (before.dtype, before.shape)
        wide = fmt.widen(after)
        for part in (wide.real, wide.imag) if fmt.kind == "complex" else (wide,):
            assert ((low <= part) & (part <= high)).all()
        assert after[kept].tobytes() == before[kept].tobytes()
        with np.errstate(all="ignore"):
            assert eval(recipe.source, {"np": np, "ml_dtypes": ml_dtypes}).tobytes() == after.tobytes()


def test_ends_are_rounded_inwards():
    found = bounds(Scope(range=(0.1, 0.7)), "x", FORMATS["bfloat16"])
    assert (found.low, found.high) == (0.10009765625, 0.69921875)
    assert bounds(Scope(range=(0.1, 0.1)), "x", FORMATS["float32"]).is_empty
    assert bounds(Scope(range=(1e5, 1e6)), "x", FORMATS["float16"]).is_empty
    assert bounds(Scope(range=(-5.0, -1.0)), "x", FORMATS["uint8"]).is_empty


def test_an_argument_has_its_own_range_and_an_open_side_gives_ordinary_values():
    scope, values = Scope(argument_ranges={"y": (0.0, FLOAT64.largest)}), np.linspace(-9, -1, 50)
    assert into_scope(scope, "x", values) is values
    moved = into_scope(scope, "y", values)
    assert 0 <= moved.min() < moved.max() <= 16
    assert np.isfinite(into_scope(Scope(finite_only=True), "x", np.array([np.nan, np.inf, -np.inf]))).all()
