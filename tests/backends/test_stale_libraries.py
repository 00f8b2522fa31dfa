"""A worker must not judge a rebuilt shared library in the place of the one that the caller holds."""

import ctypes
import shutil
import subprocess
import sys

import numpy as np
import pytest

from conformance import UsageError, check, compare

pytestmark = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs /proc and cc")
OPTIONS = {"dtype": "float64", "check": "forward", "shape": (64,), "contiguous_only": True}


def build(path, factor):
    source = f"double factor(void) {{ return {factor}; }}"
    command = ["cc", "-shared", "-fPIC", "-Wl,--build-id", "-x", "c", "-", "-o", path]
    subprocess.run(command, input=source, text=True, check=True)
    return str(path)


def holding(path):
    factor = ctypes.CDLL(path).factor
    factor.restype = ctypes.c_double
    return lambda x: np.asarray(x * factor())


def opening(path):
    def kernel(x):
        factor = ctypes.CFUNCTYPE(ctypes.c_double)(("factor", ctypes.CDLL(path)))
        return np.asarray(x * factor())

    kernel(np.ones(1))
    return kernel


@pytest.mark.parametrize(("kernel_of", "is_moved"), [(holding, False), (holding, True), (opening, False)])
def test_a_library_that_was_built_again_is_refused(tmp_path, kernel_of, is_moved):
    kernel = kernel_of(build(tmp_path / "k.so", 2))
    if is_moved:
        (tmp_path / "k.so").rename(tmp_path / "old.so")
    build(tmp_path / "k.so", -1)
    with pytest.raises(UsageError, match=r"k\.so has been replaced"):
        check(kernel, "negative", **OPTIONS)


def test_so_it_is_in_an_isolated_comparison(tmp_path):
    kernel = holding(build(tmp_path / "k.so", 2))
    build(tmp_path / "k.so", -1)
    with pytest.raises(UsageError, match=r"k\.so has been replaced"):
        compare(kernel, np.negative, (np.ones(3),), isolate=True)


def test_the_same_build_and_a_library_that_the_function_does_not_use_are_no_reason(tmp_path):
    holding(build(tmp_path / "other.so", 2))
    build(tmp_path / "other.so", 3)
    kernel = holding(build(tmp_path / "k.so", -1))
    build(tmp_path / "k.so", -1)
    assert [result.status for result in check(kernel, "negative", **OPTIONS)] == ["pass"]
