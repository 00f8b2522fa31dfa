"""`conformance compare`, and `isolate=True`, as a user runs them."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from click.testing import CliRunner
from shell import COMMAND, saved

from conformance import assert_matches, compare
from conformance.cli import commands
from conformance.errors import UsageError

REFERENCE = """
import numpy as np

def scale(x, weight):
    return x * weight + 1

def get_inputs():
    return [np.random.randn(12, 40).astype(np.float32), np.random.randn(40).astype(np.float32)]
"""
KERNELS = """
import os, signal, time
import numpy as np

def sound(x, weight):
    return 1 + weight * x

def off(x, weight, by=1e-3, columns=2):
    y = sound(x, weight)
    y[:, -columns:] *= 1 + by
    return y

def further_off(x, weight):
    return off(x, weight, by=0.1)

def off_everywhere(x, weight):
    return off(x, weight, by=5e-4, columns=40)

def barely_off(x, weight):
    return off(x, weight, by=1.2e-6, columns=40)

def off_and_nan(x, weight):
    return np.where(x == 0, np.nan, off(x, weight))

def clamps(x, weight):
    return sound(np.clip(x, -20, 20), weight)

def ignores_strides(x, weight):
    return sound(np.ravel(x, "K").reshape(x.shape), weight)

def refuses_strides(x, weight):
    assert x.flags.c_contiguous
    return sound(x, weight)

def crashes(x, weight):
    os.kill(os.getpid(), signal.SIGSEGV)

def crashes_on_zeros(x, weight):
    return sound(x, weight) if x.all() else crashes(x, weight)

def crashes_on_any_change(x, weight, seen=[]):
    seen.append(x.copy())
    return sound(x, weight) if np.array_equal(x, seen[0]) else crashes(x, weight)

def hangs(x, weight):
    time.sleep(100)
"""
MODEL = """
import torch

SHIFT = torch.randn(8)

class {name}(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = torch.nn.Linear(width, 8)

    def forward(self, x):
        return {body} + SHIFT.to(x.dtype)
"""
MODEL_INPUTS = "\ndef get_inputs():\n    return [torch.randn(6, 16)]\n\ndef get_init_inputs():\n    return [16]\n"


def conformance(folder, line, status=0):
    """As in `shell`, but with no new Python for the command itself, which would double the time of these tests."""
    on_interrupt = signal.getsignal(signal.SIGINT)
    with chdir(folder):
        done = CliRunner().invoke(commands.conformance, line.split(), standalone_mode=False)
    signal.signal(signal.SIGINT, on_interrupt)
    if done.exception and not isinstance(done.exception, UsageError):
        raise done.exception
    output = done.output + str(done.exception or "")
    assert (2 if done.exception else done.return_value or 0) == status, output
    return output


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path, {"ref.py": REFERENCE, "k.py": KERNELS})


@pytest.fixture(scope="module")
def failed(tmp_path_factory):
    """A folder with the results of `off` in `old`, and their baseline."""
    folder = write(tmp_path_factory.mktemp("failed"), {"ref.py": REFERENCE, "k.py": KERNELS})
    output = conformance(folder, "compare k.py:off ref.py --out old", 1)
    conformance(folder, "baseline old/results.json --out known.toml")
    return folder, output


def findings(folder, out="reports/latest"):
    return [f for result in saved(folder, out)["results"] for f in result["findings"] if not f["tolerated"]]


def replayed(folder, output):
    """Pastes the first printed replay line into a shell. It must fail as before."""
    line = next(line for line in output.splitlines() if line.startswith("  rerun")).removeprefix("  rerun")
    script = f'conformance() {{ "$PYTHON" -m conformance "$@"; }}; {line} --out again'
    environment = os.environ | {"PYTHON": sys.executable}
    done = subprocess.run(["bash", "-c", script], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    return findings(folder, "again")[0]


def witness(finding):
    return [finding[key] for key in ("kind", "got", "want", "array")]


def test_a_sound_kernel_passes_and_leaves_all_three_files(folder):
    write(folder, {"one.py": "def scale(x, weight):\n    return weight * x + 1\n\ndef helper():\n    pass\n"})
    output = conformance(folder, "compare one.py ref.py")
    assert output.startswith("PASS") and "resolution" in output
    run = saved(folder)
    (result,) = run["results"]
    assert (result["op"], result["dtype"], result["status"]) == ("scale", "float32", "pass")
    assert "x times 256" in result["compared"]["inputs"]
    assert run["environment"]["backends"]["numpy"]["impl"] == "one.py:scale"
    assert ElementTree.parse(folder / "reports/latest/junit.xml").getroot().get("tests") == "1"
    assert "PASS" in (folder / "reports/latest/index.html").read_text(encoding="utf-8")


def test_a_failure_says_where_and_its_replay_line_shows_it_again(failed):
    folder, output = failed
    assert "the last 2 columns" in output and "1.001 times the truth" in output
    assert witness(replayed(folder, output)) == witness(findings(folder, "old")[0])
    assert list(findings(folder, "again")[0]["cells"]) == ["the example"]


@pytest.mark.parametrize(
    "name", ["-it's a $k:1.py", pytest.param("new\nline é \udcff.py", marks=pytest.mark.slow)], ids=["shell", "bytes"]
)
def test_the_replay_line_keeps_odd_names_and_the_options(folder, name):
    shutil.copy(folder / "k.py", folder / name)
    options = ["--dtype=float16", "--seed=3", "--vary=0", "--range", "x", "-100", "100", "--no-layouts"]
    done = subprocess.run(
        [*COMMAND, "compare", *options, "--out", "my out", "--", f"{name}:clamps", "ref.py"],
        cwd=folder, capture_output=True, text=True,
    )  # fmt: skip
    assert done.returncode == 1, done.stderr
    (result,) = saved(folder, "my out")["results"]
    assert result["dtype"] == "float16"
    assert not any(kind.startswith("weight") for kind in result["compared"]["inputs"])
    assert "--vary=0 --range x -100.0 100.0 --no-layouts" in done.stdout
    first = findings(folder, "my out")[0]
    assert first["array"]["seed"] == 3 and first["array"]["generator"] != "the example"
    assert witness(replayed(folder, done.stdout)) == witness(first)


@pytest.mark.slow
def test_a_range_keeps_the_inputs_where_the_kernel_is_right(folder):
    conformance(folder, "compare k.py:clamps ref.py --range x -20 20")


@pytest.mark.slow
def test_a_fault_of_a_layout_is_replayed_and_can_be_left_out(folder):
    output = conformance(folder, "compare k.py:ignores_strides ref.py --vary x", 1)
    assert replayed(folder, output)["region"] == "the example, transposed in memory"
    conformance(folder, "compare k.py:ignores_strides ref.py --no-layouts")


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (0, 2, 3))])
def test_a_known_finding_passes(failed, seed):
    output = conformance(failed[0], f"compare k.py:off ref.py --baseline known.toml --seed {seed}")
    assert "1 known finding" in output and "unreviewed" not in output


@pytest.mark.parametrize(
    ("kernel", "seed", "why"),
    [
        ("further_off", 1, "over the baseline's cap"),
        ("off_everywhere", 0, "of a region's points fail"),
        pytest.param("off_everywhere", 1, "of a region's points", marks=pytest.mark.slow),
        ("off_and_nan", 1, "not in the baseline"),
    ],
)
def test_a_new_or_worse_finding_fails(failed, kernel, seed, why):
    assert why in conformance(failed[0], f"compare k.py:{kernel} ref.py --baseline known.toml --seed {seed}", 1)


@pytest.mark.slow
def test_a_fault_near_the_limit_stays_known_under_other_seeds(folder):
    conformance(folder, "compare k.py:barely_off ref.py", 1)
    conformance(folder, "baseline reports/latest/results.json --out known.toml")
    for seed in range(1, 6):
        conformance(folder, f"compare k.py:barely_off ref.py --baseline known.toml --seed {seed}")


@pytest.mark.slow
def test_a_clean_baseline_gives_no_slack_and_holds_the_layouts(folder):
    conformance(folder, "compare k.py:sound ref.py --out old")
    conformance(folder, "baseline old/results.json --out known.toml")
    conformance(folder, "compare k.py:barely_off ref.py --baseline known.toml --seed 1", 1)
    conformance(folder, "diff old/results.json reports/latest/results.json", 1)
    output = conformance(folder, "compare k.py:refuses_strides ref.py --baseline known.toml", 1)
    assert "the baseline lists no such refusal" in output


@pytest.mark.slow
def test_only_an_entry_whose_inputs_were_tried_is_stale(failed):
    folder, _ = failed
    conformance(folder, "compare k.py:sound ref.py --baseline known.toml --vary= --out fixed")
    stale = saved(folder, "fixed")["stale"]
    assert len(stale) == 1 and "the example" in stale[0]
    assert (folder / "known.toml").read_text().count("kind =") > 1


def test_diff_tells_worse_from_better(failed):
    folder, _ = failed
    conformance(folder, "compare k.py:further_off ref.py --out new", 1)
    output = conformance(folder, "diff old/results.json new/results.json", 1)
    assert "error grew" in output and "--replay new/inputs/" in output and " or " not in output
    assert "1 better" in conformance(folder, "diff new/results.json old/results.json")


@pytest.mark.slow
def test_a_crash_is_a_finding_and_the_other_inputs_are_still_judged(folder):
    output = conformance(folder, "compare k.py:crashes_on_zeros ref.py", 1)
    (finding,) = findings(folder)
    assert (finding["kind"], finding["region"]) == ("crash", "some rows zero") and "SIGSEGV" in output
    assert "x times 256" in saved(folder)["results"][0]["compared"]["inputs"]


@pytest.mark.slow
def test_calls_that_were_given_up_do_not_count_as_crashes(folder):
    assert "were not made" in conformance(folder, "compare k.py:crashes_on_any_change ref.py", 1)
    assert len(findings(folder)[0]["cells"]) == 3


def test_a_hang_is_a_finding(folder):
    assert "no result after 0.2 s" in conformance(folder, "compare k.py:hangs ref.py --timeout 0.2", 1)


def test_one_file_with_both_as_an_editor_on_windows_saves_it(tmp_path):
    text = REFERENCE.replace("def scale", "def reference") + (
        "\nfrom bias import BIAS\n\ndef kernel(x, weight):  # é\n    return x * weight + BIAS\n"
        "\nif __name__ == '__main__':\n    raise SystemExit('ran as a script')\n"
    )
    write(tmp_path, {"src/both.py": text.replace("\n", "\r\n").encode("utf-8-sig"), "src/bias.py": "BIAS = 2\n"})
    output = conformance(tmp_path, "compare src/both.py src/both.py --vary=", 1)
    assert "FAIL src/both.py:kernel against both, float32" in output and "the truth plus 1" in output


def test_two_folders_with_the_same_file_names_stay_apart(tmp_path):
    text = REFERENCE.replace("+ 1", "+ BIAS") + "\nfrom utils import BIAS\n"
    write(tmp_path, {"a/model.py": text, "b/model.py": text, "a/utils.py": "BIAS = 1", "b/utils.py": "BIAS = 2"})
    assert "the truth plus 1" in conformance(tmp_path, "compare b/model.py a/model.py --vary=", 1)
    write(tmp_path, {"a/model.py": text.replace("    return x", "    from utils import BIAS\n    return x")})
    assert "the truth plus 1" in conformance(tmp_path, "compare b/model.py a/model.py --vary=", 1)


def test_the_reference_is_never_taken_for_the_kernel(folder):
    write(folder, {"fast.py": "from ref import scale\n\ndef fast(x, weight):\n    return scale(x, weight) * 2\n"})
    assert "fast.py:fast" in conformance(folder, "compare fast.py ref.py --vary=", 1)
    assert "name the function" in conformance(folder, "compare ref.py ref.py", 2)


def test_the_references_own_class_under_the_kernels_name_is_refused(folder):
    model = "class Model:\n    def __call__(self, x, weight):\n        return x * weight\n"
    write(folder, {"plain.py": REFERENCE + model, "new.py": "from plain import Model\nclass ModelNew(Model): pass"})
    assert "the same code" in conformance(folder, "compare new.py plain.py", 2)


PATCHES = {
    "a function": "np.tanh = np.sin\nkernel = lambda x: np.tanh(x)",
    "a setting": "import settings\nsettings.SCALE['x'] = 2\nkernel = lambda x: np.tanh(2 * x)",
    "the example": "np.random.randn = lambda *shape: np.full(shape, 9)\nkernel = lambda x: np.sign(x)",
}


@pytest.mark.parametrize("patch", PATCHES.values(), ids=PATCHES)
def test_the_kernels_file_cannot_change_the_reference_or_the_example(tmp_path, patch):
    reference = "reference = lambda x: np.tanh(SCALE['x'] * x)\nget_inputs = lambda: [np.random.randn(9).astype('f4')]"
    files = {"ref.py": f"from settings import SCALE\n{reference}", "k.py": patch, "settings.py": "SCALE = {'x': 1}"}
    write(tmp_path, {name: f"import numpy as np\n{text}\n" for name, text in files.items()})
    conformance(tmp_path, "compare k.py ref.py --vary=", 1)


def test_weights_from_an_unseeded_generator_are_the_same_for_both(tmp_path):
    text = "import numpy as np\nW = np.random.default_rng().random(9, 'f4')\nprint('chatter')\n"
    functions = "reference = lambda x: x * W\nkernel = lambda x: W * x\nget_inputs = lambda: [W + 1]\n"
    conformance(write(tmp_path, {"f.py": text + functions}), "compare f.py f.py")


def test_a_reference_that_ends_its_process_is_no_pass(folder):
    write(folder, {"ends.py": REFERENCE.replace("    return x *", "    __import__('os')._exit(0)\n    return x *")})
    assert "exited with status 0" in conformance(folder, "compare k.py:sound ends.py", 2)


def kernel_bench(folder, body):
    pytest.importorskip("torch")
    files = {"1_Linear.py": MODEL.format(name="Model", body="self.linear(x)") + MODEL_INPUTS}
    return write(folder, files | {"new.py": MODEL.format(name="ModelNew", body=body)})


def test_the_models_of_kernel_bench_are_built_under_one_seed(tmp_path):
    kernel_bench(tmp_path, "x @ self.linear.weight.T + self.linear.bias.detach()")
    output = conformance(tmp_path, "compare new.py 1_Linear.py --dtype bfloat16 --seed 5 --vary=", 1)
    assert {(r["dtype"], r["params"].get("wrt"), r["status"]) for r in saved(tmp_path)["results"]} == {
        ("bfloat16", None, "pass"),
        ("bfloat16", "linear.weight", "pass"),
        ("bfloat16", "linear.bias", "fail"),
    }
    assert "the gradient of linear.bias" in output


@pytest.mark.slow
def test_a_models_gradient_is_replayed_recorded_and_can_be_left_out(tmp_path):
    kernel_bench(tmp_path, "x @ self.linear.weight.T + (2 * self.linear.bias - self.linear.bias.detach())")
    output = conformance(tmp_path, "compare new.py 1_Linear.py --seed 5", 1)
    assert witness(replayed(tmp_path, output)) == witness(findings(tmp_path)[0])
    conformance(tmp_path, "baseline reports/latest/results.json --out known.toml")
    conformance(tmp_path, "compare new.py 1_Linear.py --baseline known.toml")
    conformance(tmp_path, "compare new.py 1_Linear.py --check forward")
    assert [result["check"] for result in saved(tmp_path)["results"]] == ["forward"]


@pytest.mark.slow
def test_jax_in_another_dtype(tmp_path):
    pytest.importorskip("jax")
    text = "import jax.numpy as jnp\nreference = lambda x: x * x\nkernel = lambda x: jnp.square(x)\n"
    write(tmp_path, {"f.py": text + "get_inputs = lambda: [jnp.linspace(-2, 2, 50)]\n"})
    conformance(tmp_path, "compare f.py f.py --dtype float64")
    assert [(r["dtype"], r["check"]) for r in saved(tmp_path)["results"]] == [
        ("float64", "forward"),
        ("float64", "grad"),
    ]


BROKEN = {
    "syntax.py": "def kernel(:\n",
    "imports.py": "\nimport no_such_module\n",
    "dies.py": "import os\nos._exit(3)\n",
    "bare.py": "def reference(x):\n    return x\n",
    "lists.py": "def reference(x):\n    return x\n\ndef get_inputs():\n    return [[1.0]]\n",
    "notes.txt": "",
}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("missing.py ref.py", "missing.py: no such file"),
        ("notes.txt ref.py", "expected FILE.py or FILE.py:NAME"),
        slow("k.py:suond ref.py", "did you mean sound"),
        slow("imports.py ref.py", "imports.py:2"),
        slow("dies.py ref.py", "exited with status 3"),
        slow("k.py:sound bare.py", "needs a function get_inputs()"),
        slow("k.py:sound ref.py --check grad", "no gradient to check"),
        ("k.py:sound ref.py --replay notes.txt", "not a file of inputs"),
        slow(". ref.py", "it is a folder"),
        slow("k.py ref.py", "name the function, as in k.py:NAME; it has sound, off"),
        slow("syntax.py ref.py", "syntax.py, line 1"),
        slow("k.py:os ref.py", "must be a function"),
        slow("k.py:sound lists.py", "no array"),
        slow("k.py:sound ref.py --dtype int8", "unknown float dtype"),
        slow("k.py:sound ref.py --check jvp", "unknown check"),
        slow("k.py:sound ref.py --vary wieght", "did you mean weight"),
        slow("k.py:sound ref.py --range x 1 0", "the lower one first"),
        slow("k.py:sound ref.py --range x 0 1", "outside its range"),
        slow("k.py:sound ref.py --timeout nan", "the timeout must be"),
        slow("k.py:sound ref.py --device cuda", "--device moves PyTorch's"),
        slow("k.py:sound ref.py --baseline notes.toml", "cannot be read"),
        slow("k.py:sound ref.py --out notes.txt", "cannot write to the folder"),
    ],
)
def test_bad_input_is_an_error_that_names_its_cause(folder, line, words):
    write(folder, BROKEN)
    write(folder, {"reports/latest/results.json": '{"format": 1, "ungated": [], "results": []}'})
    assert words in conformance(folder, f"compare {line}", 2)
    assert "--out" in line or not (folder / "reports/latest/results.json").exists()


# A notebook's functions are in no file.
NOTEBOOK = {"__name__": "__main__"}
exec("import os\ndef kernel(x):\n    return x + x if abs(x).max() < LIMIT else os.abort()", NOTEBOOK)


def test_isolate_takes_a_lambda_and_a_function_from_a_notebook(tmp_path):
    NOTEBOOK["LIMIT"] = 50
    x, options = np.linspace(-1, 1, 64, dtype=np.float32), {"isolate": True, "out": tmp_path}
    with pytest.raises(AssertionError, match=r"(?s)\(crash\).*input  x times 256.*SIGABRT") as raised:
        assert_matches(NOTEBOOK["kernel"], lambda x: 2 * x, (x,), ranges={"x": (-1, 100)}, **options)
    (replay,) = (path for path in Path(tmp_path, "inputs").iterdir() if str(path) in str(raised.value))
    NOTEBOOK["LIMIT"] = 200
    assert_matches(NOTEBOOK["kernel"], lambda x: 2 * x, (x,), replay=replay, **options)


def test_isolate_refuses_what_cannot_be_sent():
    stream = (n for n in range(3))
    with pytest.raises(UsageError, match="cannot be sent"):
        compare(lambda x: x + next(stream), lambda x: x, (np.ones(3),), isolate=True)


@pytest.mark.slow
def test_isolate_gives_the_results_of_the_callers_own_process(tmp_path):
    torch = pytest.importorskip("torch")
    model = torch.nn.LayerNorm(24).bfloat16()
    args = (torch.randn(9, 24, requires_grad=True).bfloat16(),)
    here, there = (compare(model, model, args, isolate=isolate, out=tmp_path) for isolate in (False, True))
    assert len(here) == 4 and here == there
