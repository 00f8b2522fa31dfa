"""The user's own code, in every form, behaving or not."""

import ctypes.util
import shlex
import shutil
import subprocess

import numpy as np
import pytest
from backend_calls import if_installed, reproduced, same_number
from shell import COMMAND, conformance, saved

from conformance import check
from conformance.backends.user_code.native import CFunction

LIBM = ctypes.util.find_library("m")


def kinds(result):
    return {finding["kind"] for finding in result["findings"] if not finding["tolerated"]}


def by_op(folder):
    return {result["op"]: result for result in saved(folder)["results"] if result["check"] == "forward"}


@pytest.mark.parametrize("impl", ["our_ops/mine.py", "our_ops.mine", "our_ops/mine.py:log1p", "our_ops.mine:log1p"])
@pytest.mark.slow
def test_each_python_form_is_judged_and_reproduced(tmp_path, impl):
    (tmp_path / "our_ops").mkdir()
    (tmp_path / "our_ops/mine.py").write_text("import numpy as np\ndef log1p(x): return np.log(1 + x)\n")
    conformance(tmp_path, f"run --impl {impl} --dtype float32 --quick --jobs 1" + " --op log1p" * (":" in impl), 1)
    finding = next(f for f in by_op(tmp_path)["log1p"]["findings"] if f["kind"] == "accuracy")
    assert same_number(reproduced([finding["reproducer"]], tmp_path)[0], float.fromhex(finding["got"]))
    rerun = subprocess.run([*COMMAND, *shlex.split(finding["rerun"])[1:]], cwd=tmp_path, capture_output=True)
    assert rerun.returncode == 1


def test_array_ops_are_called_as_the_array_api_does(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import numpy as np\n"
        "def max(x, /, *, axis, keepdims): return np.max(x, axis=axis, keepdims=keepdims)\n"
        "def var(x, /, *, axis, keepdims, correction):\n"
        "    return np.var(x, axis=axis, keepdims=keepdims, ddof=correction, dtype='f8').astype(x.dtype)\n"
        "def matmul(a, b, /): return np.matmul(a, b, dtype='f8').astype(a.dtype)\n"
        "def astype(x, dtype, /): return x.astype(dtype)\n"
    )
    conformance(tmp_path, "run --impl mine.py --dtype float32 --check forward --param dtype=float16 --quick --jobs 1")
    results = saved(tmp_path)["results"]
    assert {(r["op"], r["status"]) for r in results} == {(op, "pass") for op in ("max", "var", "matmul", "astype")}


def test_a_helper_from_math_is_no_kernel_and_any_exception_text_can_be_saved(tmp_path):
    (tmp_path / "mine.py").write_text("from math import sqrt\ndef exp(x): raise ValueError('no file \\udc80')\n")
    conformance(tmp_path, "run --impl mine.py --dtype float32 --check forward --quick --jobs 1", 1)
    (result,) = saved(tmp_path)["results"]
    assert result["findings"][0]["message"] == "ValueError: no file \\udc80"


def test_the_users_own_op_with_their_own_code(tmp_path):
    (tmp_path / "ops.toml").write_text('[versine]\nformula = "1 - cos(x)"\nwithin = "abs(x) < 100"\n')
    (tmp_path / "mine.py").write_text(
        "import numpy as np\ndef versine(x): return 2 * np.sin(x / 2) ** 2\ndef naive(x): return 1 - np.cos(x)\n"
    )
    conformance(tmp_path, "run --cases ops.toml --impl mine.py --dtype float64 --jobs 1")
    assert by_op(tmp_path)["versine"]["status"] == "pass"
    conformance(tmp_path, "run --cases ops.toml --impl mine.py:naive --dtype float64 --jobs 1", 1)
    assert kinds(by_op(tmp_path)["versine"]) == {"accuracy"}


def compiled(folder, source, *flags):
    if not shutil.which("cc"):
        pytest.skip("no C compiler")
    (folder / "mine.c").write_text(f"#include <math.h>\n#include <stdlib.h>\n{source}\n")
    subprocess.run(["cc", "-shared", "-fPIC", *flags, "mine.c", "-o", "mine.so", "-lm"], cwd=folder, check=True)
    return str(folder / "mine.so")


@pytest.mark.parametrize(
    ("symbol", "op", "dtype"),
    [
        ("expf", "exp", "float32"),
        ("log", "log", "float64"),
        ("hypotf", "hypot", "float32"),
        ("atan2", "atan2", "float64"),
    ],
)
def test_the_systems_libm(tmp_path, symbol, op, dtype):
    if not LIBM:
        pytest.skip("no libm")
    conformance(tmp_path, f"run --impl {LIBM}:{symbol} --op {op} --check forward --quick --jobs 1")
    assert [(r["dtype"], r["status"]) for r in saved(tmp_path)["results"] if r["points"]] == [(dtype, "pass")]


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_a_c_functions_type_is_found_without_its_name(tmp_path, level):
    bodies = ["exp(x)", "fabs(x)", "-x", "floor(x)", "x > 0 ? x : 0", "x * x", "sqrt(x)", "log1p(x)"]
    bodies += ["x + y", "fmax(x, y)", "x < y ? x : y", "copysign(x, y)", "pow(x, y)", "fmod(x, y)"]
    functions = {
        f"k{number}_{len(kind)}": (kind, body, 1 + ("y" in body.replace("copy", "")))
        for number, body in enumerate(bodies)
        for kind in ("float", "double")
    }
    source = "\n".join(
        f"{kind} {name}({', '.join(f'{kind} {a}' for a in 'xy'[:arity])}) {{ return {body}; }}"
        for name, (kind, body, arity) in functions.items()
    )
    library = compiled(tmp_path, source, level)
    for name, (kind, body, arity) in functions.items():
        right, wrong = ("f4", "f8") if kind == "float" else ("f8", "f4")
        function = CFunction(library, name)
        assert function(*np.ones((arity, 2), right)).dtype == right, (kind, body)
        if body == "exp(x)":
            assert function(np.arange(4, dtype=right)) == pytest.approx(np.exp(np.arange(4)), rel=1e-6)
        with pytest.raises(NotImplementedError):
            function(*np.ones((arity, 2), wrong))


def test_c_that_exits_or_crashes(tmp_path):
    compiled(tmp_path, "float leaves(float x) { if (x > 1e30f) exit(0); return sqrtf(x); }")
    conformance(tmp_path, "run --impl mine.so:leaves --op sqrt --dtype float32 --check forward --jobs 1", 1)
    (finding,) = by_op(tmp_path)["sqrt"]["findings"]
    assert finding["kind"] == "crash"
    assert float.fromhex(finding["inputs"][0]) > 1e30


def test_fast_math_flushes_the_users_process_and_not_the_oracles(tmp_path):
    # Newer compilers leave the flags alone in a shared library, so this sets them as older ones do.
    flush = "#include <xmmintrin.h>\n"
    flush += "__attribute__((constructor)) void on(void) { _mm_setcsr(_mm_getcsr() | 0x8040); }"
    if "sse2" not in {name.lower() for name, has in np._core._multiarray_umath.__cpu_features__.items() if has}:
        pytest.skip("x86 only")
    compiled(tmp_path, f"{flush}\ndouble product(double x, double y) {{ return x * y; }}", "-O2", "-ffast-math")
    output = conformance(tmp_path, "run --impl mine.so:product --op multiply --dtype float64 --no-cache --jobs 1")
    findings = by_op(tmp_path)["multiply"]["findings"]
    assert {finding["kind"] for finding in findings} == {"flush"}
    assert all(float.fromhex(finding["want"]) != float.fromhex(finding["got"]) for finding in findings)
    assert "flush" in output


@pytest.mark.parametrize("backend", if_installed(["array_api_strict", "torch"]))
def test_a_result_on_another_device_is_a_finding(backend):
    def strays(x):
        if backend == "torch":
            return x.to("meta")
        return x.to_device(x.__array_namespace__().__array_namespace_info__().devices()[1])

    (result,) = check(strays, "positive", backend=backend, check="forward")
    assert "not on the device cpu" in result.findings[0].message
