"""JAX's compiled programs in our cache: when they are used, and that they change no result."""

import pytest
from shell import conformance, saved

from conformance.oracle import cache

pytest.importorskip("jax")

KERNEL = """
import jax, jax.numpy as jnp

def note(event, **details):
    if event.endswith(("/cache_hits", "/cache_misses")):
        with open("events", "a") as file:
            print(event.rpartition("_")[2], file=file)

jax.monitoring.register_event_listener(note)

def expm1(x): return jnp.exp(x) - 1
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("CONFORMANCE_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    (tmp_path / "kernel.py").write_text(KERNEL)

    def run(options=""):
        """The results, and whether JAX met hits or misses."""
        (events := tmp_path / "events").write_text("")
        conformance(tmp_path, f"run --backend jax:jit --impl kernel.py --dtype float32 --quick --jobs 1 {options}", 1)
        return saved(tmp_path)["results"], set(events.read_text().split())

    return run


@pytest.mark.slow
def test_a_cold_a_warm_a_damaged_and_an_unwritable_cache_give_the_results_of_none(run, tmp_path, monkeypatch):
    results, events = run("--no-cache")
    assert not events and not (tmp_path / "cache").exists()
    assert run() == (results, {"misses"})
    assert run() == (results, {"hits"})
    for entry in (tmp_path / "cache" / "programs").iterdir():
        entry.write_bytes(entry.read_bytes()[:-9] + b"123456789")
    assert run() == (results, {"misses"})
    assert run() == (results, {"hits"})
    monkeypatch.setenv("CONFORMANCE_CACHE", str(tmp_path / "kernel.py"))
    assert run() == (results, {"misses"})


@pytest.mark.slow
def test_a_users_own_cache_comes_first(run, tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / "own"))
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    run("--check forward")
    assert any((tmp_path / "own").iterdir()) and not (tmp_path / "cache" / "programs").exists()


def test_a_program_stays_with_its_cpu_and_counts_towards_the_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("CONFORMANCE_CACHE", str(tmp_path))
    programs = cache.programs()
    programs.put("key", b"code")
    with monkeypatch.context() as patch:
        patch.setattr("numpy._core._multiarray_umath.__cpu_features__", {"AVX2": False})
        cache._machine.cache_clear()
        elsewhere = programs.get("key")
    cache._machine.cache_clear()
    assert (elsewhere, programs.get("key"), programs.get("other")) == (None, b"code", None)
    cache.prune(limit=0)
    assert programs.get("key") is None
