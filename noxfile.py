"""`nox` runs all of CI. `nox -s torch -- compile` checks one backend, alone in its environment."""

import platform
import shutil
from pathlib import Path

import nox

nox.options.sessions = ["lint", "types", "oldest", "tests", "oldest_frameworks", "newest_frameworks"]
nox.options.default_venv_backend = "venv"
nox.options.reuse_venv = "yes"

BACKENDS = ("numpy", "scipy", "torch", "jax", "tensorflow", "onnxruntime", "mlx")
# Results depend on the instruction set, so each library is held to the one that most witnesses of known faults are of.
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
# These compile each op for each dtype and check, so CI gives them one of each.
COMPILING = ("jax", "tensorflow")
# The whole audit of the judge would take a quarter of CI's time. The tests audit the oracle.
AUDIT_SLICES = (("--dtype", "bfloat16", "--check", "forward"), ("--op", "exp,hypot,max,logsumexp"))
QUICK = ("conformance", "run", "--quick", "--backend")
# By default the files with the fewest tests come last, and those are the slowest.
PYTEST = ("pytest", "tests", "-q", "-n", "auto", "--dist", "loadfile", "--no-loadscope-reorder")
# There is a worker on every core, so more threads would only wait for each other.
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
# An op of each family, in a dtype of each kind.
OLDEST_SLICE = (
    *("--op", "log1p,atan2,i0,floor_divide,astype,sum,matmul,squeeze"),
    *("--dtype", "bfloat16,float32,complex64,int32", "--conformance-quick"),
)
# What depends on the release of PyTorch or JAX: the tracers, and `compare` and `diagnose` on top of them.
FRAMEWORK_SLICE = (
    *("tests/tracing", "--ignore-glob=*numpy*", "--ignore-glob=*factorisations*", "-k", "not algorithm"),
    *("tests/comparing/test_wrong_passes.py", "tests/comparing/test_models.py"),
    *("tests/diagnosing/test_custom_gradients.py", "tests/diagnosing/test_hidden_faults.py"),
)


def prepare(session: nox.Session) -> None:
    session.env["PYTHONDONTWRITEBYTECODE"] = None
    if platform.machine() == "x86_64":
        session.env.update(AVX2)


def install(session: nox.Session, *requirements: str) -> None:
    # Most of a framework's modules are never imported, so compiling them ahead is wasted.
    session.install("--quiet", "--no-compile", "--constraint", "constraints.txt", *requirements)
    prepare(session)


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
    """The project's tests, every op on every backend, and a slice of the audit."""
    install(session, "--editable", ".[all,test]")
    session.run(*PYTEST, *(session.posargs or ("-m", "not slow")), env=ONE_THREAD)
    if session.posargs:
        return
    session.run(*QUICK, ",".join(name for name in BACKENDS if name not in COMPILING), "--out", "reports/quick")
    session.run(*QUICK, ",".join(COMPILING), "--dtype", "float32", "--check", "forward", "--out", "reports/quick")
    for selection in AUDIT_SLICES:
        session.run("conformance", "audit", "--only", "judge", *selection)


@nox.session
def slow(session: nox.Session) -> None:
    """What CI has no time for: the slow tests, the benchmarks of verdicts, wider runs, and the whole audit."""
    install(session, "--editable", ".[all,test]")
    session.run(*PYTEST, "-m", "slow", env=ONE_THREAD)
    session.run("python", "benchmarks/planted_faults.py")
    session.run("python", "benchmarks/unstable_functions.py")
    session.run("python", "benchmarks/fused_kernels.py", "--half", "first", "--seeds", "1")
    session.run(*QUICK, ",".join(COMPILING), "--out", "reports/quick")
    session.run(*QUICK, MODES, *MODE_SLICE, "--out", "reports/modes")
    session.run("conformance", "audit", "--only", "judge")


@nox.session
def liger(session: nox.Session) -> None:
    """The tests of `triton_on_cpu`, and `compare` on Liger's Triton kernels with it."""
    install(session, "--editable", ".[torch,pytest]")
    install(session, "--no-deps", "liger-kernel", "triton")
    session.run("pytest", "tests/liger", "-q", *session.posargs)


@nox.session
def outside_kernels(session: nox.Session) -> None:
    """Other people's kernels: their findings, and `compare`. Arguments: options of `benchmarks/outside_kernels.py`."""
    install(session, "--editable", ".[torch,jax,test]", "packaging")
    install(session, "--no-deps", "liger-kernel", "triton", "fla-core", "einops", "torchao")
    if not session.posargs:
        session.run("pytest", "tests/report/test_findings_page.py", "-q", "-rs", "-k", "fused_kernels")
    session.run("python", "benchmarks/outside_kernels.py", *session.posargs, env=ONE_THREAD)


@nox.session
def gpu(session: nox.Session) -> None:
    """Real and planted kernels, every op and a compiled model on a GPU. It passes its arguments to `on_a_gpu.py`."""
    if not (session.posargs or shutil.which("nvidia-smi")):
        session.skip("there is no NVIDIA GPU")
    # PyTorch's build for CUDA brings the Triton that it needs.
    install(session, "--no-deps", "liger-kernel", "fla-core", "einops", "torchao")
    session.install("--quiet", "--editable", ".[torch,pytest]", "packaging")
    session.run("python", "benchmarks/on_a_gpu.py", *session.posargs)


@nox.session
def oldest(session: nox.Session) -> None:
    """A plain install, as the README has it, with the oldest version of each dependency that we allow."""
    session.install("--quiet", "--no-compile", "--constraint", "constraints-oldest.txt", ".[pytest]")
    session.env["PYTHONDONTWRITEBYTECODE"] = None
    out = "reports/oldest"
    session.run("pytest", "-q", "-n", "auto", "--backend", "numpy", *OLDEST_SLICE, f"--conformance-out={out}")
    one_case = ("--backend", "numpy", "--op", "exp", "--dtype", "float32", "--check", "forward")
    # This form puts the checkout's copy of the package before the installed one.
    session.run("python", "-m", "pytest", "-q", *one_case, f"--conformance-out={out}")
    session.run("conformance", "search", *one_case, "--seconds", "1", "--out", out)
    session.run("pytest", "-q", "tests/end_to_end/test_diagnose_command.py", "-m", "not slow")
    hardest = ("--op", "erfinv,k0,zeta,gammainc", "--check", "forward", "--points", "4")
    session.run("conformance", "audit", "--only", "oracle", *hardest)


def check_frameworks(session: nox.Session, *options: str) -> None:
    # CI runs this beside other sessions, and two builds must not share a folder.
    source = Path(session.create_tmp(), "source")
    shutil.rmtree(source, ignore_errors=True)
    for folder in ("conformance", "cases"):
        shutil.copytree(folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(file, source)
    # Each PyTorch is gigabytes of CUDA libraries, which are not worth a second copy in pip's cache.
    session.install("--quiet", "--no-compile", "--no-cache-dir", *options, f"{source.resolve()}[torch,jax,pytest]")
    prepare(session)
    session.run("python", "-c", "from importlib.metadata import version as v; print(v('torch'), v('jax'))")
    chosen = session.posargs or (*FRAMEWORK_SLICE, "-m", "not slow")
    session.run("pytest", "-q", "-p", "no:cacheprovider", *chosen, env=ONE_THREAD)


@nox.session
def oldest_frameworks(session: nox.Session) -> None:
    """A slice of `compare` and `diagnose` on the oldest PyTorch and JAX that we allow."""
    check_frameworks(session, "--constraint", "constraints-oldest.txt")


@nox.session
def newest_frameworks(session: nox.Session) -> None:
    """The same on the newest that pip can install."""
    check_frameworks(session, "--upgrade", "--upgrade-strategy", "eager")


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
