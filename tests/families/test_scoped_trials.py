"""Every call of a case keeps to the user's scope, and a narrow range is well filled."""

import numpy as np
import pytest

from conformance.backends.protocol import Target, Traits
from conformance.catalog.tables import load_catalog
from conformance.families import family_of
from conformance.families.case import Context, Settings
from conformance.formats import format_of
from conformance.judge.profile import load_profile
from conformance.results import Scope
from conformance.runner.plan import Selection, plan

CATALOG = load_catalog()
PROFILE = load_profile("default", CATALOG)
WHOLE_ARRAYS = [name for name, op in CATALOG.ops.items() if op.family in ("cast", "structure")]
ELEMENTWISE = ["exp", "divide", "where", "clip", "ldexp", "polygamma", "floor_divide"]


def calls(scope, ops, dtypes=("float32",), checks=("forward", "grad"), params=None):
    """Those that a user's kernel would get, which has every layout."""
    target = Target("numpy", impl="kernel.so:f")
    context = Context(Settings(PROFILE, scope=scope), Traits(has_strides=True), call=None)
    for op in ops:
        offered = [name for name in dtypes if name in CATALOG.ops[op].dtype_names] or CATALOG.ops[op].dtype_names[:1]
        for case in plan(Selection([target], [op], offered, checks, params or {}), CATALOG):
            if case.params.get("dtype", "float16") in ("float16", "int32", "int8"):
                with np.errstate(all="ignore"):
                    yield from [trial.call for trial in family_of(case.op).trials(case, context)]


def parts(array):
    wide = format_of(array.dtype).widen(array).ravel()
    return np.concatenate([wide.real, wide.imag]) if np.iscomplexobj(wide) else wide


def shapes_of(call):
    return {arg.shape[call.rows :] for arg in call.args}


@pytest.mark.parametrize("ends", [(0.0, 40.0), (5.5, 6.25)])
def test_every_argument_of_every_call_lies_in_the_range(ends):
    seen = set()
    for call in calls(Scope(range=ends), ELEMENTWISE + WHOLE_ARRAYS, ("bfloat16", "complex64", "int32")):
        seen.add(call.op.name)
        for values in (parts(arg) for arg in call.args if arg.dtype != bool):
            assert ((ends[0] <= values) & (values <= ends[1])).all(), call.op.name
    # The second range holds no permutation, nor any of the orders of polygamma.
    lacking = {"polygamma", "invert_permutation", "invert_permutation_twice"} if ends[0] else set()
    assert {*ELEMENTWISE, *WHOLE_ARRAYS} - seen <= lacking


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_narrow_range_has_plenty_of_points_and_both_ends(dtype):
    x = np.unique(next(calls(Scope(range=(100.25, 100.5)), ["sin"], [dtype])).args[0])
    assert (x[0], x[-1]) == (100.25, 100.5)
    assert len(x) > 4000
    assert np.diff(x).max() < 0.25 / 300


def test_each_argument_has_its_own_range_and_the_corners_are_tried():
    x, y = next(calls(Scope(range=(-2.0, -1.0), argument_ranges={"y": (30.0, 31.0)}), ["divide"])).args
    assert (x.min(), x.max(), y.min(), y.max()) == (-2, -1, 30, 31)
    assert {(-2, 30), (-2, 31), (-1, 30), (-1, 31)} <= set(zip(x.tolist(), y.tolist(), strict=True))


def test_a_range_without_ordinary_values_still_has_every_layout():
    far, usual = (calls(scope, ["divide"]) for scope in (Scope(range=(-90.0, -50.0)), Scope()))
    assert {frozenset(shapes_of(c)) for c in far if c.rows} == {frozenset(shapes_of(c)) for c in usual if c.rows}


def test_finite_only_keeps_the_largest_values():
    every = [
        parts(arg) for call in calls(Scope(finite_only=True), ["divide", "astype", "complex"]) for arg in call.args
    ]
    assert np.abs(np.concatenate(every)).max() == np.finfo(np.float32).max


def test_each_flag_leaves_out_its_layouts_and_no_others():
    def kinds(**flags):
        made = list(calls(Scope(**flags), ["divide", "complex"]))
        return any(len(shapes_of(c)) > 1 for c in made), any(c.strided or c.transposed for c in made)

    assert kinds() == (True, True)
    assert kinds(no_broadcasting=True) == (False, True)
    assert kinds(contiguous_only=True) == (True, False)


def test_the_users_shapes_take_the_place_of_ours():
    wanted, seen = {(4, 128), (3,), (2, 4, 2, 4)}, {}
    for call in calls(Scope(shapes=tuple(wanted)), ELEMENTWISE + WHOLE_ARRAYS):
        assert len(shapes_of(call)) == 1
        seen.setdefault(call.op.name, set()).update(shapes_of(call))
    assert set.union(*seen.values()) == wanted
    assert all(seen[op] == wanted for op in (*ELEMENTWISE, "astype", "identity", "complex"))
    assert (seen["diag_part"], seen["invert_permutation"]) == ({(2, 4, 2, 4)}, {(3,)})
