"""The helpers that tests import, and the fixtures that they share."""

import os
import sys
from pathlib import Path

import pytest

sys.path += [str(Path(__file__).with_name(folder)) for folder in ("support", "shared_kernels")]

# What Windows lacks. Every Python that a test starts runs this first.
WITHOUT_POSIX = """
import os, signal, socket
del os.fork, os.killpg, os.sched_getaffinity, signal.setitimer, signal.SIGPROF, socket.send_fds
"""


@pytest.fixture(scope="module", params=["fork", pytest.param("no fork", marks=pytest.mark.slow)])
def both_ways(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "no fork":
            folder = tmp_path_factory.mktemp("site")
            (folder / "sitecustomize.py").write_text(WITHOUT_POSIX)
            patch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
            patch.delattr(os, "fork", raising=False)
        yield request.param


@pytest.fixture(autouse=True)
def few_repeats(request, monkeypatch):
    """Looking for races takes most of a small comparison's time, and only the tests marked `races` have one."""
    if not request.node.get_closest_marker("races"):
        monkeypatch.setattr("conformance.comparing.repeats.MOST_CALLS", 2)
