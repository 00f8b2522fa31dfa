"""Calls of the API share a process that has imported the library, and nothing else."""

import ctypes
import importlib
import os
import signal
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import conformance
from conformance.isolation import kept_workers, loaded_files
from conformance.isolation.child import can_fork

pytestmark = pytest.mark.skipif(not can_fork(), reason="a worker is kept only where it can fork")


def checked(function):
    (result,) = conformance.check(function, "negative", dtype="float64", check="forward", range=(1, 2))
    return result


def seen(look):
    """What `look` gives in the process that calls the function."""

    def tell(x):
        raise NotImplementedError(look())

    return checked(tell).reason


def host():
    return psutil.Process(int(seen(os.getppid)))


def have_ended(processes):
    return all(process.status() == psutil.STATUS_ZOMBIE for process in psutil.wait_procs(processes, timeout=10)[1])


def test_each_call_gets_a_new_copy_of_one_host(monkeypatch):
    first, copy = host(), int(seen(os.getpid))
    assert not psutil.pid_exists(copy)
    monkeypatch.setenv("PYTEST_CURRENT_TEST", "the next test")
    assert seen(lambda: os.environ["PYTEST_CURRENT_TEST"]) == "the next test"
    assert host() == first


def test_neither_state_nor_a_crash_reaches_the_next_call():
    def spoils(x):
        np.negative, os.environ["SPOILT"] = np.positive, "yes"
        return -x

    first = host()
    assert checked(spoils).status == "pass"
    assert checked(lambda x: np.negative(x) + len(os.environ.get("SPOILT", ""))).status == "pass"
    assert {finding.kind for finding in checked(lambda x: ctypes.string_at(0)).findings} == {"crash"}
    assert checked(lambda x: -x).status == "pass"
    assert host() == first


def test_a_module_that_is_written_or_edited_later_is_checked_as_it_is(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    first, name = host(), f"kernel_{uuid.uuid4().hex}"
    for body, status in (("-x", "pass"), ("x + 0", "fail")):
        (tmp_path / f"{name}.py").write_text(f"def f(x): return {body}")
        assert checked(lambda x: importlib.import_module(name).f(x)).status == status
    assert host() == first


def test_a_changed_variable_or_folder_starts_a_new_worker(tmp_path, monkeypatch):
    first = host()
    monkeypatch.setenv("KERNEL_VARIANT", "fast")
    assert seen(lambda: os.environ["KERNEL_VARIANT"]) == "fast"
    assert not first.is_running()
    monkeypatch.chdir(tmp_path)
    assert seen(lambda: str(os.stat(".").st_ino)) == str(tmp_path.stat().st_ino)


def test_a_host_is_replaced_when_a_file_that_it_imported_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    for edition in ("first", "the second"):
        (tmp_path / "sitecustomize.py").write_text(f"edition = {edition!r}")
        assert seen(lambda: sys.modules["sitecustomize"].edition) == edition


def test_shared_libraries_are_watched_too():
    assert any("libc." in file or "ld-musl" in file for file in loaded_files.stamps())


def test_what_a_function_started_ends_with_its_call():
    pid = int(seen(lambda: subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"]).pid))
    assert have_ended([process for process in psutil.process_iter() if process.pid == pid])


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["host", "worker"])
def test_a_kept_process_that_was_killed_is_replaced(victim):
    process = host() if victim == "host" else host().parent()
    process.kill()
    while process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
        pass
    assert checked(lambda x: -x).status == "pass"


def test_ctrl_c_ends_the_worker_and_the_next_call_works():
    processes, caller = [(first := host()), first.parent()], os.getpid()

    def interrupts(x):
        os.kill(caller, signal.SIGINT)
        threading.Event().wait()

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            checked(interrupts)
    finally:
        signal.signal(signal.SIGINT, before)
    assert have_ended(processes)
    assert checked(lambda x: -x).status == "pass"


@pytest.mark.slow
def test_threads_get_their_own_answers():
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda word: seen(lambda: word), "abcd")) == list("abcd")
    kept_workers.dismiss_all()


CALLER = """
import os, signal, sys, conformance

def tell(x): raise NotImplementedError(os.getppid())
def host(): return conformance.check(tell, "negative")[0].reason

print(host(), flush=True)
if (pid := os.fork()) == 0:
    print(host(), flush=True)
    sys.exit()
os.waitpid(pid, 0)
print(host(), flush=True)
if input() == "kill":
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.parametrize("end", ["exit", pytest.param("kill", marks=pytest.mark.slow)])
def test_a_forked_caller_has_its_own_worker_and_none_outlives_its_caller(end):
    command = [sys.executable, "-W", "error::ResourceWarning", "-c", CALLER]
    with subprocess.Popen(command, stdin=-1, stdout=-1, stderr=-1, text=True) as caller:
        before, forked, after = (int(caller.stdout.readline()) for _ in range(3))
        assert before == after != forked
        assert not psutil.pid_exists(forked)
        kept = psutil.Process(caller.pid).children(recursive=True)
        assert len(kept) == 2
        assert caller.communicate(f"{end}\n")[1] == ""
    assert have_ended(kept) if end == "kill" else not any(process.is_running() for process in kept)
