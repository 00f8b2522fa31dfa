"""C functions that work on arrays, and the other ways in which `--impl` is given what it does not expect."""

import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
import scipy.special
from shell import COMMAND, conformance, saved

from conformance import UsageError, check
from conformance.backends.user_code.c_signature import read_signature
from conformance.runner.request import options_from, resolve

SOURCE = """
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#define UNARY(name, body) void name(const float *x, float *y, size_t n) { size_t i; body; }
UNARY(sound, for (i = 0; i < n; i++) y[i] = sqrtf(x[i]))
UNARY(overrun, for (i = 0; i < (n + 7) / 8 * 8; i++) y[i] = sqrtf(x[i]))
UNARY(overrun_at_17, for (i = 0; i < n + (n == 17); i++) y[i] = sqrtf(x[i]))
UNARY(underrun, sound(x, y, n); y[-1] = 0)
UNARY(no_tail, sound(x, y, n / 8 * 8))
UNARY(skips_negatives, for (i = 0; i < n; i++) if (x[i] >= 0) y[i] = sqrtf(x[i]))
UNARY(nan_of_all_ones, sound(x, y, n); for (i = 0; i < n; i++) if (x[i] < 0) memset(y + i, 255, 4))
UNARY(aligned_only, if ((uintptr_t)x % 16) abort(); sound(x, y, n))
UNARY(scribbles, sound(x, y, n); for (i = 0; i < n; i++) ((float *)x)[i] = 0)
void reordered(int n, double *out, const double *a, const double *b) { while (n--) out[n] = a[n] - b[n]; }
void by_address(float *y, const float *x, const int *n) { sound(x, y, *n); }
void negate16(const uint16_t *x, uint16_t *y, size_t n) { while (n--) y[n] = x[n] ^ 0x8000; }
"""
UNARY = "void (const float*, float*, size_t)"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    folder = tmp_path_factory.mktemp("c")
    (folder / "k.c").write_text(SOURCE)
    subprocess.run(["cc", "-O1", "-shared", "-fPIC", "k.c", "-o", "k.so", "-lm"], cwd=folder, check=True)
    return folder


def command(folder, line, status):
    done = subprocess.run([*COMMAND, *shlex.split(line)], cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def run(folder, symbol, status, signature=UNARY, op="sqrt"):
    command(folder, f"run --impl k.so:{symbol} --op {op} --check forward --signature '{signature}'", status)
    (result,) = saved(folder)["results"]
    return result


@pytest.mark.parametrize(
    ("symbol", "signature", "op", "dtype"),
    [
        ("sound", UNARY, "sqrt", "float32"),
        ("reordered", "void f(int n, double *restrict out, double const *a, const double b[]);", "subtract", "float64"),
        pytest.param(
            "by_address", "void (float*, const float*, const int*)", "sqrt", "float32", marks=pytest.mark.slow
        ),
        pytest.param(
            "negate16", "void (const __bf16*, __bf16*, size_t)", "negative", "bfloat16", marks=pytest.mark.slow
        ),
    ],
)
def test_a_sound_function_passes_in_its_declared_dtype(folder, symbol, signature, op, dtype):
    result = run(folder, symbol, 0, signature, op)
    assert (result["dtype"], result["not_judged"] < result["points"] / 10) == (dtype, True)


def test_an_unwritten_element_fails_though_nan_is_the_answer_there(folder):
    line = f"eval sqrt -2 --dtype float32 --signature '{UNARY}' --impl k.so:"
    assert "never wrote" in command(folder, line + "skips_negatives", 1)
    command(folder, line + "nan_of_all_ones", 0)


def test_a_write_past_the_end_is_found_and_shown_again(folder):
    (finding,) = run(folder, "overrun_at_17", 1)["findings"]
    assert "wrote 1 element(s) past the end of the output, of length 17" in finding["message"]
    assert "past the end" in command(folder, finding["rerun"].removeprefix("conformance"), 1)
    again = subprocess.run([sys.executable, "-c", finding["reproducer"]], cwd=folder, capture_output=True, text=True)
    assert "past the end" in again.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("symbol", "kind", "words"),
    [
        ("overrun", "exception", "past the end of the output"),
        ("underrun", "exception", "1 element(s) before the start"),
        ("no_tail", "exception", "never wrote"),
        ("aligned_only", "crash", "SIGABRT"),
        ("scribbles", "mutation", ""),
    ],
)
def test_the_usual_faults_of_vector_loops(folder, symbol, kind, words):
    assert any(f["kind"] == kind and words in f["message"] for f in run(folder, symbol, 1)["findings"])


@pytest.mark.slow
@pytest.mark.parametrize("line", ["eval sqrt 2", "search --op sqrt --seconds 0.5", "sweep --op sqrt --range 1 1.01"])
def test_the_other_commands_take_a_signature(folder, line):
    jobs = "" if line.startswith("eval") else "--jobs 1"
    command(folder, f"{line} {jobs} --check forward --impl k.so:sound --signature '{UNARY}'", 0)
    assert "before the start" in command(folder, f"{line} {jobs} --impl k.so:underrun --signature '{UNARY}'", 1)


@pytest.mark.slow
def test_without_a_signature_one_is_suggested(folder):
    assert "--signature" in conformance(
        folder, "run --impl k.so:sound --op sqrt --dtype float32 --timeout 5 --jobs 1", 1
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("float*", "not the type of a C function"),
        ("float (float)", "needs no signature"),
        ("void (float*, float*, size_t)", "marked const"),
        ("void (const float*, float*)", "one length"),
        ("void (const float*, double*, size_t)", "one type"),
        ("void (const long double*, float*, size_t)", "'const long double\\*' is neither"),
        ("void (const float**, float*, size_t)", "is neither"),
        ("void (const float*, float*, float)", "is neither"),
        ("void (const float*, float*, unsigned short)", "is neither"),
    ],
)
def test_a_bad_signature_is_explained(text, message):
    with pytest.raises(UsageError, match=message):
        read_signature(text)


def test_a_signature_needs_a_c_function():
    with pytest.raises(UsageError, match=r"--impl LIB\.so:SYMBOL"):
        resolve(options_from({"impl": "k.py:f", "signature": UNARY}))


def test_a_ufunc_is_tried_in_the_dtypes_that_it_declares():
    def dtypes(**options):
        request = resolve(options_from({"impl": "scipy.special:expit", "op": "sigmoid", **options}))
        return {case.fmt.name for case in request.cases()}

    assert {"f->f", "d->d"} <= set(scipy.special.expit.types)
    assert dtypes() == {"float32", "float64"}
    assert dtypes(dtype="float16") == {"float16"}


@pytest.mark.slow
def test_the_api_tries_a_ufunc_without_float32_in_its_own_dtypes():
    assert {result.dtype for result in check(np.left_shift, "bitwise_left_shift")} >= {"int8", "uint64"}


@pytest.mark.parametrize("name", ["layer_nrom", "flash_mla", "fused_rope"])
def test_an_unknown_op_points_to_compare(name):
    with pytest.raises(UsageError, match="conformance compare") as refusal:
        resolve(options_from({"op": name, "backend": "numpy"}))
    assert "logical_or" not in str(refusal.value)


def test_two_functions_point_to_compare():
    with pytest.raises(UsageError, match=r"conformance\.compare\(kernel, reference, args\)"):
        check(np.exp, np.exp2)


@pytest.mark.parametrize("exists", [True, False])
def test_a_saved_model_points_to_compare(tmp_path, monkeypatch, exists):
    monkeypatch.chdir(tmp_path)
    if exists:
        (tmp_path / "block.onnx").write_bytes(b"")
    with pytest.raises(UsageError, match=r"saved model.*conformance compare"):
        resolve(options_from({"impl": "block.onnx"})).cases()
