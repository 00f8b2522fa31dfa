"""A baseline of `compare` or `diagnose` excuses the fault that it recorded, and no other."""

import runpy
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from in_process import conformance

from conformance import compare, diagnose
from conformance.judge.baselines.file import load_baseline

pytestmark = pytest.mark.filterwarnings("ignore")
# `compare`, `diagnose` and `baseline` of commit 36f4cb9 wrote these.
RELEASED = Path(__file__).parents[1] / "released" / "revision3"


def example(seed=0, shape=(16, 40)):
    return (np.random.default_rng(seed).standard_normal(shape, dtype=np.float32),)


def variance(x):
    return ((x - x.mean(-1, keepdims=True)) ** 2).mean(-1)


def one_pass(x):
    return (x * x).mean(-1) - x.mean(-1) ** 2


class Project:
    """Records comparisons in one baseline, and gates others by it."""

    def __init__(self, folder):
        self.folder, self.known = folder, folder / "known.toml"

    def record(self, *functions, args=None, judge=compare, **options):
        results = judge(*functions, args or example(), out=self.folder / "out", **options)
        assert "fail" in {result.status for result in results}
        conformance(self.folder, "baseline out/results.json --out known.toml")

    def status(self, *functions, args=None, judge=compare, **options):
        statuses = {result.status for result in judge(*functions, args or example(), baseline=self.known, **options)}
        return "fail" if "fail" in statuses else " ".join(sorted(statuses))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def beyond_the_example(change):
    """The known fault on the example, and another one on the harder inputs."""
    return lambda x: one_pass(x) if np.array_equal(x, example()[0]) else change(x, one_pass(x))


@pytest.mark.parametrize(
    "change",
    [
        lambda x, y: one_pass(example()[0]),
        lambda x, y: y * np.float32(1.002),
        lambda x, y: np.minimum(y, 1000) if abs(x.mean()) < 20 else y,
        lambda x, y: np.where(x.any(-1), y, 1),
        lambda x, y: np.where(np.arange(16) == 5, np.nan, y),
        lambda x, y: np.where(np.arange(16) == 5, y * np.float32(1.002), y),
        lambda x, y: y * np.float32(1000) if x.mean() > 500 else y,
    ],
    ids=["constant", "scaled", "clamped", "zero rows", "one NaN", "one row", "far worse where it is known"],
)
def test_another_seed_does_not_excuse_another_fault(project, change):
    project.record(one_pass, variance)
    assert project.status(beyond_the_example(change), variance, seed=1) == "fail"


@pytest.mark.parametrize(
    ("kernel", "reference"),
    [
        (one_pass, variance),
        (lambda x: one_pass(x.ravel()), lambda x: variance(x.ravel())),
        (lambda x: np.log(1 + np.exp(x)), lambda x: np.logaddexp(x, 0)),
        (lambda x: np.exp(-abs(x)) - 1, lambda x: np.expm1(-abs(x))),
    ],
    ids=["cancels", "one value", "overflows on some seeds", "its worst error varies"],
)
def test_a_known_fault_passes_with_other_seeds_and_examples(project, kernel, reference):
    project.record(kernel, reference, args=example(0, (4, 33)))
    for seed in range(1, 6):
        assert project.status(kernel, reference, args=example(seed, (4, 33)), seed=seed) in ("known", "unreviewed")


def scaled(by, function):
    return lambda x: function(x) * np.float32(by)


def of(function):
    return lambda x: function(x)


def leaky(x, slope):
    return np.where(x > 0, x, slope * x)


def defined(source, name):
    scope = {"np": np, "__name__": "made"}
    exec(source, scope)
    return scope[name]


def in_a_function(body):
    return defined(f"def helper(x): return {body}\ndef reference(x): return helper(x)", "reference")


def in_a_model(body):
    source = f"class Model:\n def inner(self, x): return {body}\n def __call__(self, x): return self.inner(x)"
    return defined(source, "Model")()


@pytest.mark.parametrize(
    ("recorded", "namesake"),
    [
        (lambda x: x * 2, lambda x: x + 2),
        (lambda x: x * 2, lambda x: x * 3),
        (of(np.sin), of(np.tanh)),
        (partial(leaky, slope=0.25), partial(leaky, slope=0.5)),
        (in_a_function("np.sin(x)"), in_a_function("np.tanh(x)")),
        (in_a_model("np.sin(x)"), in_a_model("np.tanh(x)")),
    ],
    ids=["operator", "literal", "closure", "partial", "reference", "Model"],
)
def test_namesakes_have_entries_of_their_own(project, recorded, namesake):
    project.record(scaled(1.5, recorded), recorded, vary=())
    assert project.status(scaled(1.1, namesake), namesake, vary=()) == "fail"
    project.record(scaled(1.1, namesake), namesake, vary=())
    assert project.status(scaled(1.5, recorded), recorded, vary=()) == "known"
    assert project.status(scaled(1.1, namesake), namesake, vary=()) == "known"


def test_modules_are_told_apart_by_their_layers_and_not_by_their_weights(project):
    torch = pytest.importorskip("torch")

    def pair(activation, seed):
        torch.manual_seed(seed)
        model = torch.nn.Sequential(torch.nn.Linear(8, 8), activation())
        return {"args": (torch.randn(16, 8),), "vary": (), "check": "forward"}, lambda x: model(x) * 1.25, model

    options, *functions = pair(torch.nn.Tanh, 0)
    project.record(*functions, **options)
    for activation, status in ((torch.nn.Tanh, "known"), (torch.nn.Softsign, "fail")):
        options, *functions = pair(activation, 1)
        assert project.status(*functions, **options, seed=1) == status


def test_diagnose_tells_namesakes_apart_and_lends_compare_nothing(project):
    first, second = (lambda x: one_pass(x)), (lambda x: one_pass(x / 2))
    project.record(first, judge=diagnose)
    assert project.status(first, judge=diagnose, seed=1) == "known"
    assert project.status(second, judge=diagnose) == "fail"
    (result,) = compare(scaled(1.5, first), first, example(), vary=(), baseline=project.known)
    assert "for other code" in result.findings[0].standing_why


REFORMATTED = '''
import numpy


def one_pass(x):
    return (x * x).mean(-1) - x.mean(-1) ** 2


def get_inputs():
    return [numpy.random.randn(16, 40).astype("float32")]


def reference(x: numpy.ndarray) -> numpy.ndarray:
    """In two passes."""
    return (
        (x - x.mean(  # of each row
            -1,
            keepdims=True,
        ))
        ** 2
    ).mean(-1)
'''


def test_a_file_may_be_moved_renamed_and_reformatted(project):
    old = runpy.run_path(str(RELEASED / "variance.py"))
    project.record(old["one_pass"], old["reference"])
    text = project.known.read_text().replace("reference@", "variance@").replace('cpu = "', 'cpu = "another ')
    project.known.write_text(text)
    (project.folder / "moved.py").write_text(REFORMATTED)
    assert "known" in conformance(project.folder, "compare moved.py:one_pass moved.py:reference --baseline known.toml")
    conformance(project.folder, "baseline reports/latest/results.json --out known.toml")
    assert "variance@" not in project.known.read_text()


def raises(x):
    raise ValueError("later")


@pytest.mark.parametrize("kernel", [raises, lambda x: None, lambda x: x[:1], lambda x: x.astype(np.float16)])
def test_a_kernel_that_gives_nothing_to_compare_is_never_known(project, kernel):
    project.record(kernel, np.tanh)
    assert project.status(kernel, np.tanh) == "fail"


def test_an_exception_on_some_inputs_can_be_known(project):
    def kernel(x):
        return np.tanh(x) if x.all() else raises(x)

    project.record(kernel, np.tanh)
    assert project.status(kernel, np.tanh) == "known"


def test_the_last_releases_files_open_and_gate(tmp_path):
    folder = shutil.copytree(RELEASED, tmp_path / "project")
    known, line = folder / "known.toml", "compare variance.py:one_pass variance.py:reference --baseline known.toml"
    assert "no longer occur" not in conformance(folder, line)
    assert conformance(folder, "diff results.json reports/latest/results.json").startswith("NO WORSE")
    conformance(folder, "report results.json --out page")
    known.write_text(known.read_text().replace("cap = 1700", 'cap = 1700, reason = "speed"') + "# ask before editing\n")
    conformance(folder, "baseline reports/latest/results.json --out known.toml")
    assert {case.partition("@")[0] for _, _, case in load_baseline(known).entries} == {
        "variance",
        "one_pass float32 forward",
    }
    assert 'reason = "speed"' in known.read_text() and "# ask before editing" in known.read_text()


def test_an_older_baseline_fails_what_got_worse_and_leaves_a_new_result_unreviewed(project):
    shutil.copy(RELEASED / "known.toml", project.known)
    assert project.status(one_pass, judge=diagnose, seed=1) == "known"
    assert project.status(beyond_the_example(lambda x, y: 2 * y), variance, seed=1) == "fail"
    project.known.write_text(project.known.read_text().replace('"variance" = {', '"variance output=0" = {'))
    reference = defined("def variance(x): return x + 1, x + 2", "variance")
    results = compare(lambda x: (x + 3, x + 3), reference, example(), vary=(), baseline=project.known)
    assert [result.status for result in results] == ["fail", "unreviewed"]


def test_a_fault_at_another_size_or_option_can_be_recorded(project):
    def reference(x, scale=2.0):
        return x * scale

    def kernel(x, scale=2.0, first_bad=41):
        return x * (2.0 if x.shape[1] < first_bad else 3.0)

    project.record(kernel, reference)
    assert "x.shape[1] = 41" in project.known.read_text() and "scale" in project.known.read_text()
    statuses = [
        compare(each, reference, example(), baseline=project.known)[0].status
        for each in (kernel, lambda x, scale=2.0: kernel(x, scale) * (1 + (len(x) > 16)))
    ]
    assert statuses == ["known", "fail"]
