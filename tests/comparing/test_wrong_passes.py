"""Wrong kernels that an easy-going test would pass, each beside a sound one."""

import itertools
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from torch_comparisons import faults, normal, statuses

import conformance
from conformance.results import read_run


def verdict(kernel, reference, args, **options):
    found = set(statuses(conformance.compare(kernel, reference, args, **options)).values())
    return "fail" if "fail" in found else " ".join(sorted(found))


def floats(*shape):
    return np.random.default_rng(0).standard_normal(shape, dtype=np.float32)


NEAR = np.abs(np.arange(48)[:, None] - np.arange(48)) < 3
FILLS = {
    "chosen": lambda scores: np.where(NEAR, scores, np.float32(-1e9)),
    "lowest": lambda scores: np.where(NEAR, scores, np.finfo("f4").min),
    "added": lambda scores: scores + np.where(NEAR, 0, -1e4).astype("f4"),
    "two of them": lambda scores: np.where(NEAR, scores, np.where(np.tri(48), -1e9, 1e30).astype("f4")),
    "huge rows": lambda scores: scores * np.where(np.arange(48) < 4, 1, 1e12).astype("f4")[:, None],
}
SMALL = NEAR & (np.arange(48) < 4)[:, None]


@pytest.mark.parametrize("fill", FILLS.values(), ids=FILLS)
def test_huge_values_hide_no_error_in_the_others(fill):
    def reference(q, k):
        return fill(q @ k.T / 4)

    def off(q, k):
        return reference(q, k) + np.float32(1e-3) * SMALL

    def off_when_large(q, k):
        scores = q @ k.T / 4
        return fill(np.where(SMALL, scores.clip(-50, 50), scores))

    args = tuple(floats(2, 48, 8))
    assert verdict(lambda q, k: fill((q / 4) @ k.T), reference, args) == "pass"
    assert verdict(off, reference, args, vary=()) == "fail"
    assert verdict(off_when_large, reference, args) == "fail"


@pytest.mark.parametrize(
    ("other", "kind"),
    [
        (lambda x: x.T.exp(), "shape"),
        (lambda x: None, "shape"),
        (lambda x: x.exp().half(), "dtype"),
        (lambda x: x.exp().double(), "dtype"),
        (lambda x: x.detach().exp(), "no_gradient"),
    ],
)
def test_any_fault_counts_in_another_layout(other, kind):
    results = conformance.compare(lambda x: x.exp() if x.is_contiguous() else other(x), torch.exp, normal((4, 6)))
    assert (kind, "the example, transposed in memory") in {(f.kind, f.array.generator) for f in faults(results)}


def test_a_tolerated_error_on_the_example_hides_no_fault_of_a_layout():
    def kernel(x):
        return torch.fft.ifft(torch.fft.fft(x.relu())).real * (1 if x.is_contiguous() else 2)

    assert verdict(kernel, torch.relu, normal((4, 6), requires_grad=False)) == "fail"


def test_a_call_that_breaks_the_device_fails_and_nothing_after_it_is_judged():
    broken = []

    def on_the_device(function):
        def call(x):
            if broken:
                raise RuntimeError("an illegal memory access was encountered")
            return function(x)

        return call

    def kernel(x):
        if not x.is_contiguous():
            broken.append(True)
        return on_the_device(torch.exp)(x)

    with pytest.warns(UserWarning, match="were not made"):
        (result,) = conformance.compare(kernel, on_the_device(torch.exp), normal((4, 6), requires_grad=False))
    assert [(each.kind, each.region) for each in faults([result])] == [("crash", "the example, transposed in memory")]
    assert (result.compared.inputs, result.refused) == (["the example"], [])


@pytest.mark.parametrize(
    "spoil", [lambda y: y * np.float32(1.01), lambda y: y[1:], lambda y: 1 / 0], ids=["value", "shape", "raise"]
)
@pytest.mark.races
def test_a_fault_of_one_call_in_fifty_is_found(spoil):
    calls = itertools.count(1)
    assert verdict(lambda x: np.exp(x) if next(calls) % 50 else spoil(np.exp(x)), np.exp, (floats(9),)) == "fail"


def test_sums_in_an_order_that_varies_pass():
    order = np.random.default_rng(0)
    assert (
        verdict(lambda x: order.permuted(x, axis=1).cumsum(1)[:, -1], lambda x: x.sum(1), (floats(40, 300),)) == "pass"
    )


def attention(q, k, v):
    return ((q.float() @ k.float().mT / 8).softmax(-1) @ v.float()).bfloat16()


def scaled_first(q, k, v):
    weights = ((q * 0.177).float() @ (k * 0.706215).float().mT).softmax(-1)
    return (weights.bfloat16().float() @ v.float()).bfloat16()


@pytest.mark.parametrize(
    ("instead", "words"),
    [
        (lambda y, v: y * 0, "all zero"),
        (lambda y, v: y * torch.nan, "NaN"),
        (lambda y, v: y * 1000, "off by"),
        (lambda y, v: v.mean(0).expand_as(y), "off by"),
    ],
    ids=["zeros", "NaN", "huge", "mean"],
)
def test_a_wide_allowance_lets_through_only_what_rounding_could_do(instead, words):
    def kernel(q, k, v):
        return instead(attention(q, k, v), v) if q.max() > 100 else attention(q, k, v)

    mild = normal((12, 64), (24, 64), (24, 64), dtype=torch.bfloat16, requires_grad=False)
    q, k, v = (x.clone() for x in mild)
    q[:, 0], k[:, 0] = 448, -512
    options = {"examples": [(q, k, v)], "vary": ()}
    assert verdict(scaled_first, attention, mild, **options) == "pass"
    (result,) = conformance.compare(kernel, attention, mild, **options)
    assert words in faults([result])[0].message
    assert not any("overflows" in why for why in result.not_judged_why)


def test_where_the_reference_overflows_on_the_example_a_third_answer_is_no_pass():
    def reference(x):
        return np.sqrt(x * x)

    args = (np.array([1, 2, 3, 400, 500], "f2"),)
    assert verdict(np.abs, reference, args, vary=()) == "pass"
    assert verdict(lambda x: np.sqrt(np.square(x)), reference, args, vary=()) == "pass"
    assert verdict(lambda x: np.where(x < 300, x, 7), reference, args, vary=()) == "error"


@pytest.mark.parametrize("array", [floats(5), torch.arange(5.0)], ids=["numpy", "torch"])
@pytest.mark.parametrize(("right", "wrong"), [(5, 4), (0, 1), (True, False)])
def test_a_python_integer_among_the_outputs_is_judged(array, right, wrong):
    assert verdict(lambda x: (x + x, right), lambda x: (2 * x, right), (array,), vary=()) == "pass"
    assert verdict(lambda x: (x + x, wrong), lambda x: (2 * x, right), (array,), vary=()) == "fail"


def test_a_write_that_only_the_reference_makes_fails_unless_it_is_left_out():
    def reference(x, cache):
        cache[1] = x
        return x * 2

    args = normal(9, (3, 9), requires_grad=False)
    results = conformance.compare(lambda x, cache: x * 2, reference, args)
    assert statuses(results) == {"": "pass", "cache": "fail"}
    assert "the kernel leaves it as it was" in faults(results)[0].message
    conformance.assert_matches(lambda x, cache: x * 2, reference, args, outputs=0)
    assert verdict(lambda x, y: x + y[0], lambda x, y: x.add_(y[0]), args) == "fail"


@pytest.mark.parametrize(("outputs", "expected"), [((0,), "pass"), ("b", "fail"), ((-1, "a"), "fail"), ("a", "pass")])
def test_only_the_outputs_that_are_named_are_judged_and_differentiated(outputs, expected):
    def reference(x):
        return {"a": x * 2, "b": (x.sin(), x.cos())}

    assert verdict(lambda x: {"a": x + x, "b": (x, x)}, reference, normal(9), outputs=outputs) == expected
    with pytest.raises(conformance.UsageError, match="unknown output"):
        conformance.compare(reference, reference, normal(9), outputs="c")


def test_ones_without_a_gradient_are_made_uneven():
    assert verdict(lambda x, y: x.clone(), torch.mul, (*normal(8), torch.ones(8))) == "fail"


def test_the_infinity_of_an_exact_zero_is_judged_but_not_one_that_underflow_makes():
    def reference(x):
        return x.masked_fill(torch.arange(4)[:, None] == 2, -torch.inf).logsumexp(1)

    args = normal((4, 6), requires_grad=False)
    assert verdict(lambda x: reference(x), reference, args, vary=()) == "pass"
    for instead in (0, torch.nan):
        assert verdict(lambda x, y=instead: reference(x).nan_to_num(neginf=y), reference, args, vary=()) == "fail"
    far = (torch.tensor([-2000.0, -1, 2]),)
    assert verdict(torch.nn.functional.logsigmoid, lambda x: x.sigmoid().log(), far, vary=()) == "pass"


def test_a_nan_that_the_reference_fills_in_is_judged():
    def reference(x):
        return x.masked_fill(x < 0, torch.nan)

    args = normal(9, requires_grad=False)
    assert verdict(lambda x: x.where(x >= 0, torch.nan), reference, args, vary=()) == "pass"
    assert verdict(torch.relu, reference, args, vary=()) == "fail"


def test_an_output_that_the_kernel_forgets_to_detach_fails():
    def reference(x):
        return x * 2, x.mean(0).detach()

    assert verdict(lambda x: (x + x, x.detach().mean(0)), reference, normal((4, 6)), vary=()) == "pass"
    assert verdict(lambda x: (x + x, x.mean(0)), reference, normal((4, 6)), vary=()) == "fail"


@pytest.mark.parametrize("seed", range(3))
def test_a_backward_pass_that_drops_the_sign_of_a_losss_cotangent_fails(seed):
    class Total(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.sum())
        backward = staticmethod(lambda context, gradient: gradient.abs().expand(6))

    assert verdict(Total.apply, torch.sum, normal(6), seed=seed) == "fail"


def test_a_vector_is_tried_as_all_zeros():
    def reference(x):
        return torch.nn.functional.normalize(x, dim=0)

    args = normal(16, requires_grad=False)
    assert verdict(lambda x: x / x.norm().clamp(min=1e-12), reference, args) == "pass"
    assert verdict(lambda x: x / x.norm(), reference, args) == "fail"


def test_complex_values_that_are_all_real_get_imaginary_parts():
    args = (floats(9).astype("c8"),)
    assert verdict(lambda z: abs(z) ** 2 + 0j, lambda z: z * z.conj(), args) == "pass"
    assert verdict(lambda z: z * z, lambda z: z * z.conj(), args) == "fail"


def test_large_values_beside_exact_zeros_are_no_fill():
    def reference(x):
        return (x.abs() + 1000) * (torch.arange(64) > 0)

    assert (
        verdict(
            lambda x: torch.fft.ifft(torch.fft.fft(reference(x))).real + 1e-4,
            reference,
            normal(64, requires_grad=False),
            vary=(),
        )
        == "pass"
    )


def test_an_output_that_no_traced_operation_leads_to_is_refused():
    table = floats(16, 4)
    ids = (torch.arange(8),)
    for reference in (lambda ids: torch.from_numpy(table[ids.numpy()].var(-1)), lambda ids: torch.from_numpy(table)):
        with pytest.raises(conformance.UsageError, match="cannot be traced"):
            conformance.compare(lambda ids: None, reference, ids)
        with pytest.raises(conformance.UsageError, match="cannot be traced"):
            conformance.diagnose(reference, ids, quiet=True)
    rates = torch.from_numpy(table[0])
    assert (
        verdict(
            lambda ids: rates.outer(ids.float()).T.cos(),
            lambda ids: (torch.arange(len(ids))[:, None] * rates).cos(),
            ids,
        )
        == "pass"
    )


def test_float64_is_not_judged_by_a_fallback_in_float64():
    from scipy import special

    def reference(x):
        return special.struve(1, x)

    args = (floats(9).astype(float),)
    with pytest.raises(AssertionError, match="no wider than the result"):
        conformance.assert_matches(lambda x: reference(x), reference, args, vary=())
    assert verdict(lambda x: reference(x) * 1.001, reference, args, vary=()) == "fail"


def test_the_same_code_on_both_sides_is_said_to_be():
    class Renamed(torch.nn.Softmax):
        pass

    def times(factor):
        return lambda x: x * factor

    args = normal(9, requires_grad=False)
    for kernel, reference in [(torch.exp, torch.exp), (Renamed(0), torch.nn.Softmax(0)), (times(2), times(2))]:
        with pytest.warns(UserWarning, match="the same code"):
            conformance.compare(kernel, reference, args, vary=())
    for kernel, reference in [
        (Renamed(-1), torch.nn.Softmax(0)),
        (times(2.0), times(2)),
        (torch.exp, torch.Tensor.exp),
    ]:
        assert not conformance.compare(kernel, reference, args, vary=())[0].compared.warnings


def test_every_call_of_a_compiled_kernel_runs_compiled():
    def reference(x):
        return x.sin()

    def miscompile(graph, _):
        return lambda *args: tuple(1.1 * y for y in graph(*args))

    def is_compiled(length):
        return not torch.equal(kernel(x := torch.ones(length)), reference(x))

    kernel = torch.compile(reference, backend=miscompile, dynamic=False)
    with torch._dynamo.config.patch(cache_size_limit=2):
        assert [is_compiled(length) for length in (2, 3, 4)] == [True, True, False]
        (result,) = conformance.compare(
            kernel, reference, normal(7, requires_grad=False), vary=(), examples=[(torch.ones(n),) for n in (8, 9)]
        )
        assert list(faults([result])[0].cells) == ["the example", "example 2", "example 3"]
        assert is_compiled(10)


def test_an_exit_in_the_users_code_does_not_end_the_caller():
    class Exits(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.exp())
        backward = staticmethod(lambda context, gradient: sys.exit(0))

    for kernel in (lambda x: sys.exit(0), Exits.apply):
        assert {each.kind for each in faults(conformance.compare(kernel, torch.exp, normal(3)))} == {"exception"}
    with pytest.raises(conformance.UsageError, match=r"sys.exit\(0\)"):
        conformance.compare(np.exp, lambda x: sys.exit(0), (floats(3),))


def test_a_damaged_replay_file_and_a_list_that_holds_itself_are_refused(tmp_path):
    args = (floats(3),)
    conformance.compare(np.sin, np.exp, args, vary=(), out=tmp_path)
    (path,) = tmp_path.glob("inputs/*.npz")
    content = path.read_bytes()
    directory = content.index(b"PK\x01\x02")
    for at in (6, 8, 10):  # its version, its flags and its compression
        path.write_bytes(content[: directory + at] + b"\xff" + content[directory + at + 1 :])
        with pytest.raises(conformance.UsageError, match="not a file of inputs"):
            conformance.compare(np.sin, np.exp, args, replay=path)
    circle = [*args]
    circle.append(circle)
    with pytest.raises(conformance.UsageError, match="holds itself"):
        conformance.compare(np.sin, np.exp, (circle,))


TOO_LARGE = """
import resource, numpy as np, psutil, conformance
def reference(x):
    e = np.exp(x[:, None] - x)
    return (e / e.sum(0)) @ x
conformance.compare(reference, reference, (np.ones(3, "f4"),))
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 380_000_000,) * 2)
conformance.compare(lambda x: x, reference, (np.linspace(0, 1, 5200, dtype="f4"),))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it limits the memory as Linux does")
def test_an_example_that_would_not_fit_in_memory_is_refused_with_an_estimate():
    said = subprocess.run([sys.executable, "-c", TOO_LARGE], capture_output=True, text=True).stderr
    assert "UsageError: the exact answer would take about" in said and "[5200, 5200]" in said


def test_an_interrupted_comparison_keeps_its_results(tmp_path):
    def kernel(x):
        if abs(x).max() > 20:
            raise KeyboardInterrupt
        return np.sin(x)

    with pytest.raises(KeyboardInterrupt):
        conformance.compare(kernel, np.tanh, (floats(9),), out=tmp_path)
    run = read_run(tmp_path / "results.json")
    assert (run.exit_status, run.results[0].status) == (130, "fail")


def test_a_timeout_applies_without_being_asked_to_isolate():
    results = conformance.compare(lambda x: time.sleep(60), np.tanh, (floats(9),), timeout=0.2)
    assert [each.kind for each in faults(results)] == ["hang"]
