"""The instruction set that a library's kernels use, under one name for all libraries."""

import os
import platform
import re
from importlib import import_module

_X86 = ("SSE", "AVX", "AVX2", "AVX512")


def normalise(name: str) -> str:
    name = name.upper()
    marks = {"AVX512": "AVX512|AVX10|AMX|X86_V4", "AVX2": "AVX2|X86_V3", "AVX": "AVX", "SSE": "SSE|X86_V2"}
    marks |= {"SVE": "SVE", "NEON": "NEON|ASIMD"}
    return next((path for path, mark in marks.items() if re.search(mark, name)), name)


def hardware(*caps: str | None) -> str:
    """The best set that this CPU has, within the caps."""
    features = import_module("numpy._core._multiarray_umath").__cpu_features__
    known = ("AVX512F", "AVX2", "AVX", "SSE2", "SVE", "ASIMD")
    best = next((normalise(name) for name in known if features.get(name)), platform.machine())
    if best not in _X86:
        return best
    return min([best, *(path for cap in caps if (path := normalise(cap or "")) in _X86)], key=_X86.index)


def xla_cap() -> str | None:
    flags = re.findall(r"--xla_cpu_max_isa=(\w+)", os.environ.get("XLA_FLAGS", ""))
    return flags[-1] if flags else None


def onednn_lacks_amx() -> bool:
    """Whether the environment holds oneDNN to an instruction set without AMX."""
    cap = (os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA", "")).upper()
    return cap.startswith(("SSE", "AVX")) and "AMX" not in cap


def numpy_path() -> str:
    from numpy.lib.introspect import opt_func_info

    loops = opt_func_info("^exp$", "float32").get("exp", {})
    return normalise(" ".join(loop["current"] for loop in loops.values())) or hardware()
