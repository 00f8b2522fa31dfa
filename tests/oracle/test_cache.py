"""The cache of references: what its key covers, and what pruning may delete."""

import os
from importlib import import_module

import numpy as np
import pytest

from conformance.oracle import cache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CONFORMANCE_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "WORTH_KEEPING_SECONDS", -1)
    yield tmp_path / "references"
    cache._oracle_digest.cache_clear()


def kept(key, value):
    return cache.cached([key], lambda: [np.full(1000, value)])[0][0]


def test_pruning_neither_deletes_nor_counts_the_files_of_others(folder):
    kept("old", 1.0)
    (old,) = folder.iterdir()
    kept("new", 1.0)
    np.save(folder / "mine.npy", np.zeros(10**5))
    (folder / ("a" * 40)).write_bytes(bytes(10**6))
    (folder / ("b" * 40)).mkdir()
    (folder / ("c" * 40)).symlink_to(old)
    draft = folder / f".{old.name}.{'0' * 32}.tmp"
    draft.write_bytes(old.read_bytes())
    before = set(folder.iterdir())
    for path in (old, draft):
        os.utime(path, (1, 1))
    cache.prune(limit=old.stat().st_size)
    assert before - set(folder.iterdir()) == {old, draft}


@pytest.mark.parametrize(
    ("module", "fact"),
    [
        *((name, "__version__") for name in ("mpmath", "flint", "numpy", "scipy")),
        ("flint", "__FLINT_VERSION__"),
        ("mpmath.libmp", "BACKEND"),
    ],
)
def test_an_entry_is_not_used_after_an_upgrade(monkeypatch, module, fact):
    assert [kept("key", 1.0), kept("key", 2.0)] == [1.0, 1.0]
    monkeypatch.setattr(import_module(module), fact, "99")
    cache._oracle_digest.cache_clear()
    assert kept("key", 3.0) == 3.0


def test_nor_after_one_of_ml_dtypes_which_is_too_slow_to_import_for_that(tmp_path, monkeypatch):
    assert kept("key", 1.0) == 1.0
    (installed := tmp_path / "ml_dtypes-99.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: ml_dtypes\nVersion: 99\n")
    monkeypatch.syspath_prepend(tmp_path)
    cache._oracle_digest.cache_clear()
    assert kept("key", 3.0) == 3.0
