"""`nox` runs lint, types and tests. `nox -s torch -- compile` checks one backend, alone in its environment."""

import platform
from pathlib import Path

import nox

nox.options.sessions = ["lint", "types", "tests"]
nox.options.default_venv_backend = "venv"
nox.options.reuse_venv = "yes"

BACKENDS = ("numpy", "scipy", "torch", "jax", "tensorflow", "onnxruntime", "mlx")
# Results depend on the instruction set, so each library is held to that of the shipped baselines.
# ONNX Runtime and MLX have no such switch.
AVX2 = {
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "OPENBLAS_CORETYPE": "Haswell",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "TF_ENABLE_ONEDNN_OPTS": "0",  # else on or off by the CPU's model
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}
MODES = "torch:all,jax:all,tensorflow:all"
MODE_SLICE = ("--op", "expm1,maximum,logsumexp", "--dtype", "float32", "--check", "forward,grad,jvp,grad2")


def install(session: nox.Session, *requirements: str) -> None:
    # Most of a framework's modules are never imported, so compiling them ahead is wasted.
    session.install("--quiet", "--no-compile", "--constraint", "constraints.txt", *requirements)
    session.env["PYTHONDONTWRITEBYTECODE"] = None
    if platform.machine() == "x86_64":
        session.env.update(AVX2)


def has_avx512() -> bool:
    cpuinfo = Path("/proc/cpuinfo")
    return cpuinfo.exists() and "avx512f" in cpuinfo.read_text()


def check_backend(session: nox.Session) -> None:
    """Arguments: a mode or `all`, then any options of `conformance run`."""
    name, options = session.name, list(session.posargs)
    mode = options.pop(0) if options and not options[0].startswith("-") else ""
    install(session, "--editable", "." if name in ("numpy", "scipy") else f".[{name}]")
    target, folder = (f"{name}:{mode}", f"{name}-{mode}") if mode else (name, name)
    session.run("conformance", "run", "--backend", target, "--out", f"reports/{folder}", *options)


for backend in BACKENDS:
    nox.session(name=backend)(check_backend)


@nox.session
def tests(session: nox.Session) -> None:
    """The project's tests, the planted faults, every op on every backend, and a slice of every mode."""
    install(session, "--editable", ".[all,test]")
    session.run("pytest", "tests", "-q", "-n", "auto", "--dist", "loadfile", *session.posargs)
    if session.posargs:
        return
    session.run("python", "benchmarks/planted_faults.py")
    quick = ("conformance", "run", "--quick", "--backend")
    session.run(*quick, "numpy,scipy,torch,tensorflow,mlx", "--out", "reports/quick")
    # ONNX Runtime and XLA's kernel libraries choose their vectors from the CPU itself. Where those are wider than the
    # baselines', a fault such as a dropped NaN moves to other lanes, so only an error of ours can fail.
    statuses = [0, 1] if has_avx512() else [0]
    session.run(*quick, "jax,onnxruntime", "--out", "reports/quick-unpinned", success_codes=statuses)
    session.run(*quick, MODES, *MODE_SLICE, "--out", "reports/modes", success_codes=statuses)


@nox.session
def lint(session: nox.Session) -> None:
    install(session, "ruff", "import-linter")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("lint-imports", env={"PYTHONPATH": "."})


@nox.session
def types(session: nox.Session) -> None:
    install(session, "--editable", ".[pytest]", "mypy")
    session.run("mypy")
