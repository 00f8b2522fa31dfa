"""A backend's process that replaces a dead one does not pay again for what its library imports late."""

import sys

import numpy as np
import pytest
from backend_calls import call

from conformance.backends.protocol import Target
from conformance.isolation.remote import RemoteBackend

KERNEL = """
import os
import sys

def log(x):
    os._exit(3)

def sqrt(x):
    return x * 0 + ("sympy" in sys.modules)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only a process that forks can import ahead")
def test_sympy_is_imported_ahead_only_once_a_process_has_died(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(KERNEL)
    with RemoteBackend(Target("torch", impl="mine.py"), 30) as backend:
        assert backend.run(call("sqrt", np.ones(1))).arrays[0] == 0
        assert backend.run(call("log", np.ones(1))).kind == "crash"
        assert backend.run(call("sqrt", np.ones(1))).arrays[0] == 1
