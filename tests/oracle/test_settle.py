"""Turning Arb's balls into floats."""

from fractions import Fraction

import mpmath
import numpy as np
import pytest

from conformance.catalog.tables import load_catalog
from conformance.formats import FLOAT64, FORMATS
from conformance.oracle import elementwise
from conformance.oracle.elementwise import Quantity
from conformance.oracle.float64 import bounded
from conformance.oracle.settle import ROUGH, Effort, settle
from conformance.program.graph import argument, node


def test_a_value_and_its_excess_are_those_of_exact_arithmetic_in_every_binade():
    draws = np.random.default_rng(0)
    x = np.ldexp(draws.uniform(1, 2, 2097), np.arange(-1074, 1023))
    # Sums that are exact, that round as usual, and that lie a hair beside a float.
    y = np.ldexp(draws.uniform(-0.5, 0.5, x.size) * x, -draws.choice([0, 30, 70, 200], x.size))
    exact = settle(node("+", argument("x"), argument("y")), {"x": x, "y": y}, FLOAT64, Effort(sides=True))
    for a, b, hi, lo, ulp in zip(x, y, exact.hi, exact.lo, FLOAT64.ulp(exact.hi), strict=True):
        excess = float((Fraction(a) + Fraction(b) - Fraction(hi)) / Fraction(ulp))
        assert hi == a + b
        assert lo == pytest.approx(excess, abs=1e-6) and np.sign(lo) == np.sign(excess)


@pytest.mark.parametrize("op", ["digamma", "gamma", "lgamma", "i0e", "log_ndtr"])
def test_a_short_series_gives_the_same_budget(op, monkeypatch):
    x = np.ldexp(np.linspace(-2, 2, 64), np.arange(64) - 32)
    quantity = Quantity(load_catalog().ops[op], FORMATS["float64"], "grad", (0,))
    short = quantity.sensitivity([x, np.ones(64)], np.ones(64))
    monkeypatch.setattr(elementwise, "_FOR_A_BUDGET", ROUGH)
    assert short.any()
    np.testing.assert_allclose(short, quantity.sensitivity([x, np.ones(64)], np.ones(64)), rtol=2.0**-22)


@pytest.mark.parametrize("order", [1, 2, 3, 20])
def test_the_polygamma_that_sizes_budgets_is_within_its_stated_error(order):
    sizes = np.concatenate([np.ldexp(1.37, np.arange(-40, 40, 3)), np.arange(1, 6) + 2.0**-20, [2.5]])
    x = np.concatenate([sizes, -sizes[sizes < 300] if order < 3 else []])
    formula = node("polygamma", argument("n"), argument("x"))
    values, radii = bounded(formula, {"n": np.full(len(x), float(order)), "x": x}, FLOAT64, for_a_budget=True)
    assert np.isfinite(radii).mean() > 0.9
    with mpmath.workprec(200):
        for point, value, radius in zip(x, values, radii, strict=True):
            assert not abs(mpmath.psi(order, point) - value) > radius
