"""The compiled loops must give what NumPy gives, and no state of their cache may cost more than time."""

import sys

import numpy as np
import pytest
from test_sweep_verdicts import FLOAT32, KERNELS, around, case_of, described, swept

from conformance.sweep import chunk, loops, machine_code, open_backends, pieces
from conformance.sweep.domain import domain_of
from conformance.sweep.tiles import Tiles

pytest.importorskip("numba")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The code from a cold cache, and the file that this leaves."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONFORMANCE_CACHE", str(folder := tmp_path_factory.mktemp("cache")))
        patch.delenv("NUMBA_DISABLE_JIT", raising=False)
        code = machine_code.load(use_cache=True)
    assert code is not None
    (path,) = (folder / "compiled").iterdir()
    yield code, path
    open_backends.close_backends()


def assert_alike(case, settings, domain, code, monkeypatch):
    used, plain = set(), swept(case, settings, domain)
    with monkeypatch.context() as patch:
        patch.setattr(chunk, "LEAST_COMPILED", 0)
        patch.setattr(machine_code, "load", lambda use_cache: code)
        look_up = machine_code.MachineCode.__getitem__
        patch.setattr(machine_code.MachineCode, "__getitem__", lambda self, loop: used.add(loop) or look_up(self, loop))
        assert swept(case, settings, domain) == plain
    assert used & {loops.smooth_errors, loops.rounded_bins}
    assert plain.points


@pytest.mark.parametrize(
    ("op", "x"),
    [("exp", -87.3365), ("exp", 0.693147), ("log", 1), ("sin", 1e30), ("tanh", 8), ("tan", 1e9), ("floor", 1e9)],
)
def test_faulty_kernels_get_the_same_result(op, x, built, monkeypatch):
    assert_alike(*case_of(op, impl=KERNELS), around(x, 6000), built[0], monkeypatch)


@pytest.mark.parametrize(("op", "x"), [("exp", 2**-22), ("sin", 2**-14), ("log", 0.78), ("tan", -1e5)])
def test_many_tiles_get_the_same_result(op, x, built, monkeypatch):
    assert_alike(*case_of(op), around(x, 2**19 + 77), built[0], monkeypatch)


@pytest.mark.parametrize(
    ("op", "dtype", "ends", "options"),
    [
        ("divide", "float8_e4m3fn", None, {}),
        ("add", "float8_e5m2", None, {}),
        ("pow", "bfloat16", ("0.5", "8"), {}),
        ("multiply", "float16", ("0.95", "1.05"), {"impl": KERNELS, "max_ulp": 0.8}),
    ],
)
def test_pairs_get_the_same_result(op, dtype, ends, options, built, monkeypatch):
    case, settings = case_of(op, dtype=dtype, **options)
    assert_alike(case, settings, domain_of(case.fmt, 2, ends), built[0], monkeypatch)


def test_a_cast_gets_the_same_result(built, monkeypatch):
    case, settings = case_of("astype", impl=KERNELS, param="dtype=float16")
    assert_alike(case, settings, around(1.00048828125, 3000), built[0], monkeypatch)


@pytest.mark.parametrize(("op", "x"), [("exp", -90), ("exp", 70), ("log", 1), ("sin", 3), ("tan", 1e22)])
def test_errors_are_the_same_to_the_bit(op, x, built):
    found = [piece for piece in described(op, x)[-1] if isinstance(piece, pieces.Smooth)]
    compiled, plain, draws = Tiles(built[0]), Tiles(None), np.random.default_rng(0)
    for piece in found[:: len(found) // 5 + 1]:
        start, stop = piece.start + 5, min(piece.stop, piece.start + 2**15) - 3
        with np.errstate(all="ignore"):
            got = plain.right_values(piece, start, stop).astype(np.float32)
            got = (got.view(np.int32) + draws.integers(-3, 4, len(got), np.int32)).view(np.float32)
            got[draws.integers(len(got), size=8)] = [np.nan, np.inf, -np.inf, 0, -0.0, 3e38, 1e-45, -1]
            ours, theirs = (tiles.errors(piece, start, [got], FLOAT32)[0] for tiles in (compiled, plain))
        assert ours.tobytes() == theirs.tobytes()


@pytest.fixture
def reload(built, tmp_path, monkeypatch):
    """Loads the code as a new process would, and says whether it had to be compiled."""
    compiled, object_file = [], machine_code._read(built[1])
    monkeypatch.setenv("CONFORMANCE_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("NUMBA_DISABLE_JIT", raising=False)
    monkeypatch.setattr(machine_code, "_compile", lambda binding: compiled.append(1) or object_file)

    def reload(use_cache=True):
        compiled.clear()
        machine_code._load.cache_clear()
        code = machine_code.load(use_cache=use_cache)
        assert code[loops.count_falls](np.float32([1, 3, 2, 2, 0]), 5, 1.0, 0.5) == 2
        return bool(compiled)

    yield reload
    machine_code._load.cache_clear()


def test_a_damaged_cache_is_built_again(reload, tmp_path):
    assert (reload(), reload()) == (True, False)
    (path,) = (tmp_path / "cache/compiled").iterdir()
    whole = path.read_bytes()
    for damaged in (b"", whole[:-1], whole[:999] + bytes([whole[999] ^ 1]) + whole[1000:]):
        path.write_bytes(damaged)
        assert (reload(), reload()) == (True, False)


def test_a_cache_that_cannot_or_may_not_be_written(reload, tmp_path):
    assert reload(use_cache=False)
    assert not (tmp_path / "cache").exists()
    (tmp_path / "cache").write_text("a file, where a folder should be")
    assert (reload(), reload()) == (True, True)


def test_without_numba_there_is_no_code_and_no_error(monkeypatch, tmp_path):
    monkeypatch.setenv("CONFORMANCE_CACHE", str(tmp_path))
    monkeypatch.setitem(sys.modules, "numba", None)
    assert machine_code.load(use_cache=True) is None
    assert not list(tmp_path.iterdir())
