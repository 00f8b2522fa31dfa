"""The progress bar of `compare` and `diagnose`, on a pseudo-terminal."""

import io
import os
import re
import subprocess
import sys
import threading
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress

import numpy as np
import pytest

import conformance
from conformance import steps
from conformance.report import progress_bar

pty = pytest.importorskip("pty")
X = np.linspace(0.5, 2, 8, dtype=np.float32)


def drain(descriptor, into):
    with suppress(OSError):  # the other end is closed
        while chunk := os.read(descriptor, 2**16):
            into += chunk
    os.close(descriptor)


@contextmanager
def terminal():
    """Gives a stream to it, and the bytes that it gets."""
    ours, theirs = pty.openpty()
    reader = threading.Thread(target=drain, args=(ours, received := bytearray()))
    reader.start()
    with open(theirs, "w", encoding="utf-8") as stream:
        yield stream, received
    reader.join()


def left_on_screen(received):
    return [line.rpartition("\r\x1b[2K")[2] for line in received.decode().split("\r\n")]


@pytest.fixture(autouse=True)
def _a_plain_terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")


@pytest.fixture
def _at_once(monkeypatch):
    monkeypatch.setattr(progress_bar, "QUIET_SECONDS", 0)
    monkeypatch.setattr(progress_bar, "_REDRAW_SECONDS", 0)


@pytest.mark.usefixtures("_at_once")
def test_it_names_the_inputs_and_leaves_only_what_the_user_printed():
    threads = set()

    def kernel(x):
        threads.add(threading.active_count())
        print("called", end="")
        steps.still_working()
        print(" once")
        return x + x

    with terminal() as (stream, received), redirect_stderr(stream), redirect_stdout(stream):
        before = threading.active_count()
        (result,) = conformance.compare(kernel, lambda x: 2 * x, (X,), shapes=False)
        assert sys.stdout is sys.stderr is stream
    assert result.compared.inputs[1] in received.decode()
    *printed, last = left_on_screen(received)
    assert (set(printed), last, threads) == ({"called once"}, "", {before})


@pytest.mark.usefixtures("_at_once")
def test_a_diagnosis_names_its_stage_and_its_summary_stays_on_standard_output():
    with terminal() as (stream, received), redirect_stderr(stream), redirect_stdout(io.StringIO()) as piped:
        conformance.diagnose(lambda x: np.log(1 + x * x), (X,))
    assert re.search(r"\d+ inputs  looking for the cause: x times", received.decode())
    assert left_on_screen(received) == [""]
    assert piped.getvalue().startswith("FAIL")


@pytest.mark.usefixtures("_at_once")
def test_a_name_stays_text_and_an_error_takes_the_bar_off():
    with terminal() as (stream, received), redirect_stderr(stream), suppress(KeyError), progress_bar.progress_bar():
        steps.trying("[bold]x\x1b[2J\n" + "y" * 500)
        raise KeyError
    assert r"[bold]x\x1b[2J\nyyy" in received.decode()
    assert left_on_screen(received) == [""]


@pytest.mark.usefixtures("_at_once")
def test_there_is_none_in_a_pipe_or_when_quiet(capfd):
    conformance.diagnose(np.exp, (X,), vary=())
    assert not capfd.readouterr().err
    with terminal() as (stream, received), redirect_stderr(stream):
        conformance.diagnose(np.exp, (X,), vary=(), quiet=True)
    assert not received


def test_a_quick_job_shows_none():
    with terminal() as (stream, received), redirect_stderr(stream), progress_bar.progress_bar():
        steps.trying("x times 2")
    assert not received


SLOW = """\
import time
import numpy as np

waits = [2.1]

def reference(x):
    time.sleep(waits.pop() if waits else 0)
    return 2 * x

def get_inputs():
    return [np.random.randn(8).astype("float32")]
"""


@pytest.mark.slow
@pytest.mark.parametrize("command", ["diagnose slow.py", "compare quick.py slow.py --no-shapes"])
def test_the_commands_show_it_after_two_seconds(tmp_path, command):
    (tmp_path / "slow.py").write_text(SLOW)
    (tmp_path / "quick.py").write_text("def kernel(x):\n    return x + x\n")
    with terminal() as (stream, received):
        words = [sys.executable, "-m", "conformance", *command.split()]
        done = subprocess.run(words, cwd=tmp_path, stdout=subprocess.PIPE, stderr=stream, text=True, check=True)
    assert done.stdout.startswith("PASS")
    assert int(re.search(r"(\d+) s, 1 input  the example", received.decode())[1]) >= 2
    assert left_on_screen(received) == [""]
