"""No formula makes the oracle run on. What would take too long is not judged, and the same points on every machine."""

import math
from dataclasses import replace

import numpy as np
import pytest
from flint import arb

from conformance.catalog.elementwise import Elementwise
from conformance.catalog.tables import load_catalog
from conformance.formats import FLOAT64, FORMATS
from conformance.oracle import work
from conformance.oracle.balls import objects
from conformance.oracle.elementwise import Quantity
from conformance.oracle.exact import Origin
from conformance.oracle.multiprecision import Multiprecision
from conformance.program import identities
from conformance.program.in_arb import precision
from conformance.program.primitives import ARITIES


def quantity(formula, dtype="float64"):
    return Quantity(Elementwise(name="f", formula=formula), FORMATS[dtype])


@pytest.mark.parametrize(
    ("formula", "value"),
    [("j0(exp(x))", 0), ("k0(exp(x))", 0), ("sigmoid(exp(x))", 1), ("sin(exp(x)) / exp(x)", 0), ("2**-exp(x)", 0)],
)
def test_arbs_value_stands_where_mpmath_would_run_on(formula, value):
    asked = quantity(formula)
    points = [np.array([0.5, 1e8])]
    exact = asked.reference(points, replace(asked.effort, mpmath=True)).exact
    assert exact.known.all()
    assert exact.hi.tolist() == [asked.reference(points).exact.hi[0], value]


@pytest.mark.parametrize("name", sorted(ARITIES.keys() - {"popcount"}))
def test_every_primitive_returns_from_mpmath_at_arguments_of_any_size(name):
    arithmetic = Multiprecision(128, is_complex=False)
    with precision(128):
        sizes = [arb(1.3) * arb(2) ** exponent for exponent in (10**8, 10**30, -(10**8), -(10**30))]
    last = objects(arithmetic.from_ball((sign * size).mid()) for size in sizes for sign in (1, -1))
    first = objects([arithmetic.mp.mpf(2)] * len(last))
    values = arithmetic.apply(name, [first] * (ARITIES[name] - 1) + [last])
    assert [isinstance(value, arithmetic.mp.mpf) for value in values] == [True] * len(last)


def test_a_batch_stops_at_its_allowance_and_the_rest_is_not_judged(monkeypatch):
    monkeypatch.setattr(work, "PER_BATCH", 50_000)
    # The difference shows only at over a thousand bits.
    asked, x = quantity("1e300 * (k0(x) + 1e-300 - k0(x))"), np.linspace(1, 2, 200)
    exact = asked.reference([x]).exact
    assert set(exact.origin.tolist()) == {Origin.FORMULA, Origin.OUT_OF_REACH}
    assert (exact.hi[exact.known] == 1).all()
    assert all(quarter.any() for quarter in np.split(exact.known, 4))
    assert (asked.reference([x]).exact.known == exact.known).all()
    assert asked.reference([x[~exact.known][:1]]).exact.hi[0] == 1


def test_a_condition_number_that_is_out_of_reach_is_not_taken_for_zero(monkeypatch):
    monkeypatch.setattr(work, "MOST_FOR_A_POINT", 0)
    assert quantity("zeta(x, 2)").sensitivity([np.array([2.0])], np.ones(1)).tolist() == [math.inf]


def test_no_point_is_tried_at_a_precision_that_would_take_seconds():
    undecidable = " + ".join(f"floor(zeta(x, {q}) / zeta(x, {q}))" for q in range(2, 22))
    assert quantity(undecidable).reference([np.array([2.5])]).exact.origin.tolist() == [Origin.OUT_OF_REACH]


def test_a_high_order_of_polygamma_makes_its_polynomial_once():
    identities._cotangent_derivative.cache_clear()
    exact = quantity("polygamma(199, x)").reference([-np.arange(50) - 0.25]).exact
    assert exact.known.all()
    assert identities._cotangent_derivative.cache_info().misses == 1


def test_nested_integer_powers_wrap():
    formula = "(" * 30 + "x" + ")**3" * 30
    values, _ = quantity(formula, "uint32").discrete([np.array([3, 2**32 - 5], np.uint32)])
    assert values.tolist() == [pow(3, 3**30, 2**32), pow(-5, 3**30, 2**32)]


def test_every_shipped_formula_may_try_all_its_points_at_two_precisions():
    ops = [op for op in load_catalog().ops.values() if isinstance(op, Elementwise) and "float64" in op.dtype_names]
    cases = [(op, check, wrt) for op in ops for check in op.checks(FLOAT64) for wrt in op.derivatives(check)]
    costs = [work.of_two_tries(Quantity(op, FLOAT64, check, wrt).formula) for op, check, wrt in cases]
    assert max(costs) < work.MOST_FOR_TWO_TRIES
