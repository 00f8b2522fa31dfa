"""What a revision finds anew must not fail a gate that an earlier one recorded, and all else still must."""

import pytest

from conformance.judge.baselines.gate import Gate
from conformance.results import Environment, Finding, Result


def status(tmp_path, revision, op, check="forward", params=None, region="ordinary, short", known="", **fields):
    dtype = fields.pop("dtype", "float32")
    (path := tmp_path / "known.toml").write_text(f"format = 2\n[recorded.numpy]\nrevision = {revision}\n{known}")
    fields = {"kind": "accuracy", "severity": "wrong", "cells": {region: (1e6, 1e5)}} | fields
    names = {"backend": "numpy", "mode": "eager", "dtype": dtype, "op": op, "check": check, "params": params or {}}
    result = Result(**names, status="fail", points=1, findings=[Finding(region=region, **fields)])
    Gate(path).apply(result, Environment(), 0, "default")
    return result.status


@pytest.mark.parametrize(
    "case",
    [
        {"op": "layer_norm"},
        {"op": "exp", "check": "jvp2"},
        {"op": "sum", "check": "grad2"},
        {"op": "pow", "params": {"call": "scalar"}},
        {"op": "vector_norm", "params": {"ord": 3}},
        {"op": "var", "region": "large mean, long rows"},
        {"op": "exp2", "check": "grad", "kind": "nonfinite", "earlier": {"1": {}}},
    ],
)
def test_a_newer_finding_is_unreviewed_until_it_is_recorded(tmp_path, case):
    assert (status(tmp_path, 2, **case), status(tmp_path, 3, **case)) == ("unreviewed", "fail")


@pytest.mark.parametrize(
    "case",
    [
        {"op": "var"},
        {"op": "exp", "check": "grad2"},
        {"op": "exp2", "check": "grad", "kind": "nonfinite"},
        {"op": "exp", "earlier": {"1": {}}},
        {"op": "matmul", "params": {"transpose_a": True}},
    ],
)
def test_an_older_finding_still_fails(tmp_path, case):
    assert status(tmp_path, 2, **case) == "fail"


@pytest.mark.parametrize(("check", "with_revision_2"), [("grad", "unreviewed"), ("forward", "fail")])
def test_more_lost_slopes_in_a_known_cell_may_be_where_the_value_overflows(tmp_path, check, with_revision_2):
    entry = '{ kind = "nonfinite", severity = "wrong", region = "1 <= x < 1024", shares = [0.05] }'
    case = {"known": f'[known.numpy.eager]\n"exp2 float32 {check}" = [{entry}]', "kind": "nonfinite"}
    case |= {"region": "1 <= x < 1024", "cells": {"x:10": (1e6, 1e5)}, "tails": {"x:10": [2000, 600, 600, 600]}}
    found = [status(tmp_path, revision, "exp2", check, remoteness=0.2, **case) for revision in (2, 3)]
    assert found == [with_revision_2, "fail"]


@pytest.mark.parametrize(
    ("case", "with_revision_3"),
    [
        ({"op": "clip", "dtype": "uint8", "params": {"call": "bounds"}}, "unreviewed"),
        ({"op": "round", "dtype": "int64", "params": {"decimals": -1}}, "unreviewed"),
        ({"op": "conv", "params": {"call": "cropped"}}, "unreviewed"),
        ({"op": "avg_pool", "params": {"call": "long-windows"}}, "unreviewed"),
        ({"op": "clip", "dtype": "uint8", "params": {"call": "scalars"}}, "fail"),
        ({"op": "round", "params": {"decimals": -1}}, "fail"),
        ({"op": "conv"}, "fail"),
    ],
)
def test_only_the_cases_that_revision_4_brought_are_spared(tmp_path, case, with_revision_3):
    assert (status(tmp_path, 3, **case), status(tmp_path, 4, **case)) == (with_revision_3, "fail")
