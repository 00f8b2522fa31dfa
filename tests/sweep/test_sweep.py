"""`conformance sweep`, as a user runs it: alone, interrupted, and on a cluster."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import pytest
from shell import COMMAND, conformance, saved

# Four chunks. While the file `hold` exists, calls from 2 on say who makes them, and wait.
SWEEP = "sweep --impl kernel.py --op exp --check forward --range 1 0x1.fffffep+1"
KERNEL = """
import os, time
import numpy as np

def exp(x):
    while x[-1] >= 2 and os.path.exists("hold"):
        open("holding-" + os.environ.get("WORKER", ""), "w").close()
        time.sleep(0.02)
    y = np.exp(x.astype(np.float64)).astype(np.float32)
    y.view(np.int32)[x == np.float32(2.7182817)] += 4
    return y
"""
CHECKPOINT = "reports/latest/sweep-checkpoint.json"


def wait_until(condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextmanager
def started(command, folder, **environment):
    process = subprocess.Popen(
        command,
        cwd=folder,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    with process:
        try:
            yield process
        finally:
            process.kill()


def refusal(line):
    return conformance(Path.cwd(), line, status=2)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kernel.py").write_text(KERNEL)
    return tmp_path


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    (folder / "kernel.py").write_text(KERNEL)
    output = conformance(folder, f"{SWEEP} --jobs 2", status=1)
    assert "SWEEP exp forward float32" in output
    assert not (folder / CHECKPOINT).exists()
    return saved(folder)["results"]


def test_a_fault_at_one_input_is_reported_at_exactly_that_input(undisturbed):
    (result,) = undisturbed
    (finding,) = result["findings"]
    assert (finding["kind"], finding["count"], finding["inputs"]) == ("accuracy", 1, ["0x1.5bf0a8p+1"])
    assert result["points"] == result["exhaustive"]["inputs"] == 2**24
    assert result["exhaustive"]["worst_inputs"] == finding["inputs"]
    assert result["exhaustive"]["correctly_rounded"] == 2**24 - 1
    assert 3.5 <= result["max_ulp"] <= 4.5


@pytest.mark.slow
def test_it_resumes_after_a_kill_and_after_ctrl_c_but_not_onto_changes(folder, undisturbed):
    command, checkpoint = [*COMMAND, *SWEEP.split(), "--jobs", "1"], folder / CHECKPOINT
    (folder / "hold").touch()
    with started(command, folder):
        wait_until(checkpoint.exists)
    with started(command, folder, WORKER="second") as process:
        wait_until((folder / "holding-second").exists)
        process.send_signal(signal.SIGINT)
        output = process.communicate()[0]
    assert process.returncode == 130
    assert "resuming from" in output
    assert "8,388,608 of 16,777,216 inputs are done" in output
    assert saved(folder)["complete"] is False
    (folder / "hold").unlink()

    assert "the budgets changed" in refusal(f"{SWEEP} --max-ulp 9")
    (folder / "kernel.py").write_text(KERNEL.replace("+= 4", "+= 0"))
    assert "the code of --impl" in refusal(SWEEP)
    (folder / "kernel.py").write_text(KERNEL)
    content = checkpoint.read_text()
    checkpoint.write_text(json.dumps(json.loads(content) | {"format": 3}))
    assert "format 3" in refusal(SWEEP)
    checkpoint.write_text(content[:-9])
    assert "damaged" in refusal(SWEEP)
    checkpoint.write_text(content)

    (folder / "hold").touch()
    with started(command, folder, WORKER="third") as process:
        wait_until((folder / "holding-third").exists)
        (worker,) = psutil.Process(process.pid).children()
        worker.kill()
        (folder / "hold").unlink()
        assert "with 8,388,608 of" in process.communicate()[0]
    assert saved(folder)["results"] == undisturbed


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("--op exp --range 2 -1", "the lower first"),
        ("--op exp --range nan 1", "the lower first"),
        ("--op exp --range one 2", "'one' is not a value of float32"),
        ("--op exp --dtype float64", "exp cannot be swept in float64"),
        ("--op sum", "sum cannot be swept"),
    ],
)
def test_wrong_usage(folder, options, complaint):
    assert complaint in refusal(f"sweep --backend numpy {options}")


@contextmanager
def cluster(folders):
    """A scheduler's address, and one worker process in each folder, all on loopback."""
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with distributed.LocalCluster(n_workers=0, **local) as own, ExitStack() as stack:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", own.scheduler_address]
        command += ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
        command += ["--nthreads", "1", "--no-nanny", "--local-directory", "."]
        workers = [stack.enter_context(started(command, folder)) for folder in folders]
        wait_until(lambda: len(own.scheduler.workers) == len(folders))
        yield own.scheduler_address, workers


@pytest.mark.slow
def test_a_cluster_refuses_workers_that_differ_and_survives_the_loss_of_one(folder, undisturbed):
    (other := folder / "other").mkdir()
    (other / "kernel.py").write_text(KERNEL.replace("+= 4", "+= 0"))
    with cluster([folder, other]) as (address, workers):
        line = f"{SWEEP} --scheduler {address}"
        assert "differ in the code of --impl" in conformance(folder, f"{line} --out refused", status=2)

        (other / "kernel.py").write_text(KERNEL)
        for place in (folder, other):
            (place / "hold").touch()
        with started([*COMMAND, *line.split()], folder) as process:
            held = [folder / "holding-", other / "holding-"]
            wait_until(lambda: any(path.exists() for path in held) or process.poll() is not None)
            workers[held[1].exists()].kill()
            for place in (folder, other):
                (place / "hold").unlink()
            output = process.communicate()[0]
    assert process.returncode == 1, output
    assert saved(folder)["results"] == undisturbed
