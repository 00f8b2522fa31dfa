"""`check` judges a function as it is in the caller, or refuses it."""

import ctypes.util
import sys
from importlib import import_module

import numpy as np
import pytest
from backend_calls import call, if_installed

from conformance import UsageError, check
from conformance.backends.protocol import Target
from conformance.backends.user_code import live
from conformance.isolation.remote import RemoteBackend

HELPERS = "def offset(): return 0\nLATE = 0\n"
KERNEL = """
import dataclasses, enum, functools, logging, threading
import numpy as np
import live_helpers

SCALE, TABLE, SOURCE, CACHE, MISSING = 1, np.zeros(2), None, {}, object()
log, lock, random = logging.getLogger(__name__), threading.Lock(), np.random.default_rng()

class Mode(enum.Enum):
    PLAIN = 0

@dataclasses.dataclass
class Options:
    extra: int = 0
    guard: object = dataclasses.field(default_factory=threading.RLock)
    shift = 0

OPTIONS = Options()

@functools.cache
def zero(): return 0

def sqrt(x, more=0, absent=MISSING):
    import live_late
    assert absent is MISSING
    log.debug("called %s", random.random())
    with lock:
        CACHE[x.shape] = SOURCE
    rest = live_helpers.offset() + live_late.LATE + Options.shift + OPTIONS.extra + TABLE[0] + Mode.PLAIN.value
    return (SCALE * np.sqrt(x) + rest + more + zero()).astype(x.dtype)
"""


@pytest.fixture
def module(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    for name in ("live_helpers", "live_late"):
        (tmp_path / f"{name}.py").write_text(HELPERS)

    def load(source=KERNEL):
        (tmp_path / "live_kernel.py").write_text(source)
        return import_module("live_kernel")

    yield load
    for name in ("live_kernel", "live_helpers", "live_late"):
        sys.modules.pop(name, None)


def at_four(function, backend="numpy"):
    with RemoteBackend(Target(backend, impl="sqrt", function=live.pack(function)), 60) as remote:
        return remote.run(call("sqrt", np.array([4.0], "f4"))).arrays[0].item()


def test_a_changed_global_fails_the_check(module):
    kernel = module()
    kernel.SCALE = 2
    assert [result.status for result in check(kernel.sqrt, "sqrt", dtype="float16")] == ["fail"]


def test_every_kind_of_change_is_carried_over(module):
    kernel = module()
    assert kernel.sqrt(np.array([4.0])) == at_four(kernel.sqrt) == 2
    sys.modules["live_helpers"].offset = lambda: 4
    sys.modules["live_late"].LATE = 8
    kernel.Options.shift, kernel.OPTIONS.extra, kernel.TABLE[0] = 16, 32, 64
    kernel.zero = lambda: 128
    assert at_four(lambda x: kernel.sqrt(x)) == kernel.sqrt(np.array([4.0])) == 254


def test_changed_defaults_and_a_patched_library_are_carried_over(module, monkeypatch):
    kernel = module("import numpy as np\ndef sqrt(x, more=0): return np.cbrt(x) + more\n")
    kernel.sqrt.__defaults__ = (3,)
    monkeypatch.setattr(np, "cbrt", np.square)
    assert at_four(kernel.sqrt) == 19


def test_the_code_that_was_imported_is_checked_and_not_the_edited_file(module, tmp_path):
    kernel = module()
    edited = KERNEL.replace("SCALE * np", "3 * SCALE * np").replace("= 1, np", "= 5, np")
    (tmp_path / "live_kernel.py").write_text(edited)
    assert at_four(kernel.sqrt) == 2
    (tmp_path / "live_kernel.py").write_text(KERNEL.replace("zero(): return 0", "zero(): return 1"))
    with pytest.raises(UsageError, match=r"live_kernel\.zero is not what a fresh import gives"):
        at_four(kernel.sqrt)


def test_a_change_that_cannot_be_sent_is_refused(module):
    kernel = module()
    kernel.SOURCE = (each for each in range(3))
    with pytest.raises(UsageError, match=r"live_kernel\.SOURCE is not what a fresh import gives.*generator"):
        at_four(kernel.sqrt)


def test_a_module_that_a_fresh_import_finds_elsewhere_is_refused(module, tmp_path, monkeypatch):
    kernel = module()
    (tmp_path / "other").mkdir()
    (tmp_path / "other/live_kernel.py").write_text(KERNEL)
    monkeypatch.syspath_prepend(tmp_path / "other")
    with pytest.raises(UsageError, match="in the caller, but a fresh import gives"):
        at_four(kernel.sqrt)


@pytest.mark.skipif(not ctypes.util.find_library("m"), reason="no libm")
def test_c_functions_that_are_loaded_late_or_exchanged(module):
    kernel = module(
        "import ctypes, ctypes.util, numpy as np\n"
        "libm, scalar = ctypes.CDLL(ctypes.util.find_library('m')), None\n"
        "def choose(name):\n"
        "    global scalar\n"
        "    scalar = getattr(libm, name)\n"
        "    scalar.restype, scalar.argtypes = ctypes.c_float, [ctypes.c_float]\n"
        "def sqrt(x):\n"
        "    if scalar is None: choose('sqrtf')\n"
        "    return np.array([scalar(each) for each in x.tolist()], x.dtype)\n"
    )
    assert at_four(kernel.sqrt) == 2
    kernel.choose("exp2f")
    assert at_four(kernel.sqrt) == 16


COMPILED = {
    "jax": "import jax\nSCALE = 1\n@jax.jit\ndef sqrt(x): return SCALE * jax.numpy.sqrt(x)\n",
    "torch": """
import torch
SCALE = 1
class Root(torch.autograd.Function):
    @staticmethod
    def forward(context, x): return SCALE * torch.sqrt(x)
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
    def forward(self, x): return self.weight * Root.apply(x)
model = Model()
@torch.no_grad()
def sqrt(x): return model(x)
""",
}


@pytest.mark.parametrize("backend", if_installed(COMPILED))
def test_a_frameworks_wrappers_that_have_been_used(module, backend):
    kernel = module(COMPILED[backend])
    kernel.SCALE = 3
    four = import_module("jax.numpy" if backend == "jax" else "torch").asarray([4.0])
    assert kernel.sqrt(four).item() == at_four(kernel.sqrt, backend) == 6
