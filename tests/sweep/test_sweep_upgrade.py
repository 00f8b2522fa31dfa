"""Another release's checkpoint opens: what still holds is kept, and the rest is swept again."""

import json
import shutil
from pathlib import Path

import msgspec
import pytest
from shell import conformance, saved

from conformance.catalog.elementwise import Elementwise
from conformance.isolation.pool import Pool
from conformance.judge.scores import INACCURATE, WRONG
from conformance.runner.executor import executors
from conformance.runner.plan import plan
from conformance.runner.request import Options, resolve
from conformance.runner.session import Session
from conformance.sweep import checkpoint
from conformance.sweep.conditions import given_keys
from conformance.sweep.driver import Identify, Sweep, choose
from conformance.sweep.upgrade import carry_over

# The first release wrote these, when it was stopped after exp and softplus, and half-way through sqrt.
RELEASED = Path(__file__).parents[1] / "released/format1/sweep"
ENDS = ("1.9999", "2.0001")
SWEEP = f"sweep --impl kernel.py --check forward --range {' '.join(ENDS)} --jobs 1 --out out"
OPTIONS = {"impl": "kernel.py", "op": "exp,softplus,sqrt", "check": "forward"}


@pytest.fixture(scope="module")
def workplace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("upgrade")
    shutil.copy(RELEASED / "kernel.py", folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        request = resolve(Options(**OPTIONS))
        with Pool(executors(request.settings), 1) as pool:
            ((_, here),) = pool.run([Identify(request.selection.targets[0])])
            yield folder, pool, msgspec.to_builtins(here)


@pytest.fixture
def place(workplace):
    """Puts a released checkpoint in `out`, as if it had been written on this machine with its libraries."""
    folder, _, here = workplace
    shutil.rmtree(folder / "out", ignore_errors=True)
    (folder / "out").mkdir()

    def write(name=checkpoint.NAME, **facts):
        data = json.loads((RELEASED / name).read_text())
        then = data["provenance"]["numpy:eager"]
        then |= {key: here[key] for key in ("environment", "cpu_features")}
        then["backend"] |= {key: here["backend"][key] for key in ("version", "cpu_path")} | facts.pop("backend", {})
        then |= facts
        (folder / "out" / checkpoint.NAME).write_text(json.dumps(data))

    return write


def resumed(workplace, ends=ENDS, **options):
    """The ops that are kept, and the notes."""
    folder, pool, _ = workplace
    request = resolve(Options(**OPTIONS | options))
    cases = choose(plan(request.selection, request.catalog), dtypes_named=False)
    job = Sweep(cases, ends, Session(request.settings, request.gate()), folder / "out")
    notes = job.resume(pool)
    return {name.split("-")[2] for name in (*job.state.results, *job.state.progress.tallies)}, "\n".join(notes)


def test_the_first_releases_checkpoint_gives_the_result_of_a_new_sweep(workplace, place):
    folder = workplace[0]
    place()
    output = conformance(folder, SWEEP, status=1)
    assert "swept again, as this release judges them by other rules: numpy-eager-softplus-float32-forward\n" in output
    calls = [line.split() for line in (folder / "calls").read_text().splitlines()]
    assert {op for op, _ in calls} == {"softplus", "sqrt"}
    assert all(float(least) >= 2 - 2e-7 for op, least in calls if op == "sqrt")
    assert not list((folder / "out").glob("sweep-checkpoint*"))

    def verdicts():
        keys = ("op", "status", "points", "max_ulp", "exhaustive")
        return [[result[key] for key in keys] for result in saved(folder, "out")["results"]]

    upgraded = verdicts()
    conformance(folder, SWEEP, status=1)
    assert upgraded == verdicts()


def test_the_last_releases_checkpoint_keeps_the_failures_so_far(workplace, tmp_path):
    """Commit 36f4cb9 wrote it, after `exp`, and after the inputs at which `sqrt` is off."""
    last = RELEASED.parents[1] / "revision3/sweep"
    shutil.copy(last / "kernel.py", tmp_path)
    data, here = json.loads((last / checkpoint.NAME).read_text()), workplace[2]
    then = data["provenance"]["numpy:eager"]
    then |= {key: here[key] for key in ("environment", "cpu_features", "ml_dtypes")}
    then["backend"] |= {key: here["backend"][key] for key in ("version", "cpu_path", "imports")}
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / checkpoint.NAME).write_text(json.dumps(data))
    assert "swept again" not in conformance(tmp_path, SWEEP, status=1)
    assert min(map(float, (tmp_path / "calls").read_text().split())) > 1.9999
    found = {r["op"]: (r["points"], r["findings"][0]["count"]) for r in saved(tmp_path, "out")["results"]}
    assert found == {"exp": (1259, 1), "sqrt": (1259, 82)}


def test_with_the_same_max_ulp_all_of_it_holds(workplace, place):
    place("sweep-checkpoint-max-ulp-9.json")
    assert resumed(workplace, max_ulp=9.0)[0] == {"exp", "softplus", "sqrt"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("written", "options", "reason"),
    [
        ({}, {"max_ulp": 9.0}, "the budgets changed"),
        ({"name": "sweep-checkpoint-max-ulp-9.json"}, {"max_ulp": 8.0}, "the budgets changed"),
        ({"name": "sweep-checkpoint-max-ulp-9.json"}, {}, "the budgets changed"),
        ({}, {"profile": "strict"}, "the budgets changed"),
        ({}, {"cases": "ops.toml"}, "the case tables changed"),
        ({}, {"ends": ("1.9999", "2.0002")}, "the range changed"),
        ({}, {"oracle": "mpmath"}, "--oracle changed"),
        ({"backend": {"version": "1.26.0"}}, {}, "the library's version (1.26.0 and"),
        ({"impl_code": "0" * 16}, {}, "the code of --impl"),
    ],
)
def test_nothing_is_merged_across_a_change(workplace, place, written, options, reason):
    (workplace[0] / "ops.toml").write_text('[exp]\nformula = "exp(x) + 1"\naccuracy = "elementary"\n')
    place(**written)
    before = (workplace[0] / "out" / checkpoint.NAME).read_text()
    kept, notes = resumed(workplace, **options)
    assert not kept
    assert reason in notes
    assert (workplace[0] / "out" / checkpoint.OLD_NAME).read_text() == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "kept"),
    [
        ({}, {"exp", "sqrt"}),
        ({"budgets": [{"ulp": 100}]}, {"sqrt"}),
        ({"op": "another"}, {"sqrt"}),
        ({"revision": 99}, {"sqrt"}),
    ],
)
def test_todays_checkpoints_are_decided_case_by_case(workplace, place, change, kept):
    place()
    resumed(workplace)
    path = workplace[0] / "out" / checkpoint.NAME
    data = json.loads(path.read_text())
    assert data["format"] == checkpoint.FORMAT
    data["settings"] = dict.fromkeys(data["settings"], "of another release")
    data["terms"]["numpy-eager-exp-float32-forward"] |= change
    path.write_text(json.dumps(data))
    assert resumed(workplace)[0] == kept


def test_a_key_that_a_later_release_adds_changes_no_terms():
    class Later(Elementwise, kw_only=True, frozen=True):
        added: dict[str, int] = {}

    assert given_keys(Later(formula="x")) == given_keys(Elementwise(formula="x")) == {"formula": "x"}


def test_a_librarys_wrong_finding_without_its_gravest_ordinary_input_is_swept_again():
    old = checkpoint.load(RELEASED.parents[1] / "revision3/sweep" / checkpoint.NAME, {})
    (case,) = resolve(Options(backend="numpy", op="sqrt", dtype="float32", check="forward")).cases()
    here = {case.target: old.provenance["numpy:eager"]}
    ((_, failures),) = old.progress.tallies[case.id].failures()
    for severity, expected in ((INACCURATE, []), (WRONG, [[case.id]])):
        failures.rank = (severity, *failures.rank[1:])
        new = checkpoint.Checkpoint(settings={}, terms=old.terms)
        assert list(carry_over(old, new, [case], None, here).values()) == expected
