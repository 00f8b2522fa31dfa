"""A scan's errors must be the judge's, and what it meets must become a finding."""

import numpy as np
import pytest
from test_search import numbers, search  # noqa: F401

from conformance.catalog.tables import load_catalog
from conformance.formats import FLOAT64
from conformance.inputs.draws import Draws
from conformance.judge.scores import score_real
from conformance.oracle.elementwise import Quantity
from conformance.search.scan import Scanner
from conformance.search.space import Space

# One input in a million is affected, and nothing around it leads there.
RARE = """
import numpy as np

def is_rare(x):
    return (x.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(44) == 12345

def atan(x):
    return np.arctan(x) * (1 + 2.0**-52 * (1 + 99 * is_rare(x)))

def tanh(x):
    if is_rare(x).any():
        raise ValueError("a rare input")
    return np.tanh(x)
"""


@pytest.mark.parametrize(
    ("name", "check", "function", "start"),
    [
        ("tan", "forward", np.tan, [600.0]),
        ("acosh", "forward", np.arccosh, [1.00001]),
        ("pow", "forward", np.power, [1.5, -30.0]),
        ("ldexp", "forward", lambda x, n: np.ldexp(x * 3 / 3, n), [1.5, 7]),
        ("tanh", "grad", lambda x: 1 - np.tanh(x) ** 2, [2.0]),
    ],
)
def test_the_errors_are_those_that_the_judge_finds(name, check, function, start):
    op = load_catalog().ops[name]
    space, quantity = Space(op, FLOAT64), Quantity(op, FLOAT64, check, op.derivatives(check)[0])
    scanner = Scanner(space, [quantity], Draws(0))
    with np.errstate(all="ignore"):
        rows = scanner.points(windows := scanner.choose(np.array([start], float), 16, 0.0))
        tops, errors = scanner.worst(windows, got := function(*space.arguments(rows)))
    points = [*space.arguments(rows[tops]), np.ones(len(tops))][: len(quantity.names)]
    assert len(windows) >= 8
    judged = score_real(got[tops], quantity.reference(points).exact, FLOAT64, 1.0).error
    assert errors == pytest.approx(judged, abs=0.01, rel=1e-6)


def test_a_rare_error_is_found(search):  # noqa: F811
    findings = search(RARE, "atan", "float64", seconds=0.6, max_ulp=20).result.findings
    assert {finding.error > 90 for finding in findings} == {True}


def test_a_scan_that_raises_is_a_finding_with_its_input(search):  # noqa: F811
    (finding,) = search(RARE, "tanh", "float64", seconds=0.8).result.findings
    exec(RARE, kernels := {})
    assert finding.kind == "exception"
    assert kernels["is_rare"](np.array(numbers(finding.inputs))).tolist() == [True]
