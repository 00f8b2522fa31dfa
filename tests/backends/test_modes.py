"""Every way that a framework can run an op really runs it, with the right derivatives.

There is one class for each mode, so that its tests share one process and one import of the library.
"""

import numpy as np
import pytest
from array_runs import needs
from backend_calls import call, failing, replay, reproduced, results, same_number
from mode_kernels import is_transformed, run_kernel, run_with_own_gradient

from conformance.backends import registry
from conformance.backends.protocol import NoGradient
from conformance.backends.user_code import live
from conformance.isolation import messages
from conformance.isolation.remote import RemoteBackend
from conformance.runner.executor import Executor
from conformance.runner.request import Options, resolve

ONES = np.ones(4, "f4")


@pytest.fixture(scope="module")
def executor():
    with Executor(resolve(Options(backend="numpy", quick=True, timeout=120)).settings) as running:
        yield running


class Mode:
    spec = ""

    @pytest.fixture(autouse=True)
    def connect(self, executor):
        if not registry.installed(self.spec.partition(":")[0]):
            pytest.skip("not installed")
        self.executor, self.backend = executor, executor.backend(registry.targets([self.spec])[0])

    def results(self, op, dtype, check):
        return results(self.executor, backend=self.spec, op=op, dtype=dtype, check=check)

    def assert_unsupported(self, op, x, words):
        outcome = self.backend.run(call(op, x))
        assert outcome.kind == "unsupported"
        assert words in outcome.message

    def assert_no_gradient(self, op, *args):
        (got,) = self.backend.run(call(op, *args, check="grad", cotangent=ONES)).arrays
        assert isinstance(got, NoGradient)

    def assert_kinks_pass_and_are_recorded(self, at_abs, at_tie):
        found = self.results("abs,relu,maximum", "float32", "grad")
        assert [result.status for result in found.values()] == ["pass"] * 3
        assert found["abs float32 grad"].conventions["slope at 0"] == at_abs
        assert found["relu float32 grad"].conventions["slope at 0"] == "0"
        assert found["maximum float32 grad"].conventions["slope at 0, 0"] == at_tie

    def loses_small_inputs_of_expm1(self):
        (result,) = self.results("expm1", "float32", "forward").values()
        return any(f.kind == "accuracy" and abs(float.fromhex(f.inputs[0])) < 1e-3 for f in failing(result))

    def gradient_of_complex_sqrt_is_mostly_wrong(self):
        (result,) = self.results("sqrt", "complex64", "grad").values()
        wrong = [f for f in failing(result) if f.kind == "accuracy" and f.severity == "wrong"]
        return sum(finding.count for finding in wrong) > result.points / 10

    def test_complex_derivatives(self):
        z, seed = np.full(4, 0.6 + 1.3j, "c8"), np.full(4, 0.7 - 0.4j, "c8")
        wanted = [
            ("exp", "grad", seed, seed * np.conj(np.exp(z))),
            ("exp", "jvp", seed, seed * np.exp(z)),
            ("square", "grad2", seed, 2 * np.conj(seed)),
            ("abs", "grad", seed.real, seed.real * z / abs(z)),
            ("imag", "grad", seed.real, 1j * seed.real),
        ]
        for op, check, given, want in wanted:
            (got,) = self.backend.run(call(op, z, check=check, cotangent=given)).arrays
            assert got == pytest.approx(want, rel=1e-5), (op, check)

    @pytest.mark.slow
    def test_reproducers_give_what_the_backend_gave(self):
        texts = [f"np.linspace({low}, 2, 32, dtype='f4')" for low in (0.1, 0.7, -1)]
        x, y, seed = map(eval, texts)
        checks = {"forward": (), "grad": (1,), "jvp": (0,), "grad2": (0, 1)}
        calls = [call("divide", x, y, check=c, wrt=wrt, cotangent=seed if wrt else None) for c, wrt in checks.items()]
        self.backend.prepare(calls)
        got = [self.backend.run(each).arrays[0][5] for each in calls]
        values = [x / y, -seed * x / y**2, seed / y, -seed / y**2]
        assert got == pytest.approx([value[5] for value in values], rel=1e-5)
        scripts = [
            self.backend.reproducer(replay("divide", *texts[: 3 if wrt else 2], index=(5,), check=check, wrt=wrt))
            for check, wrt in checks.items()
        ]
        half = "np.full(4, 1.5, ml_dtypes.bfloat16)"
        scripts.append(self.backend.reproducer(replay("negative", half, index=(0,))))
        assert all(map(same_number, reproduced(scripts), [*got, -1.5]))

    def test_the_users_own_gradient_is_the_one_that_is_judged(self):
        outcome = self.backend.ask(
            messages.request(run_with_own_gradient, call("positive", ONES, check="grad", cotangent=2 * ONES))
        )
        assert outcome.arrays[0].tolist() == [6] * 4


class FrameworkMode(Mode):
    @pytest.mark.slow
    def test_plain_derivatives_raise_no_false_alarm(self):
        found = self.results("sin,exp,multiply,log", "float32,float64", "grad,grad2")
        assert len(found) == 16
        for name, result in found.items():
            assert result.points, (name, result.reason)
            for finding in failing(result):
                low, high = map(float.fromhex, finding.span[0])
                assert name.startswith("log"), finding
                assert high <= 1e-15 or low >= 1e15, finding

    def test_the_users_code_runs_in_the_mode(self):
        kernel = live.pack(is_transformed(self.spec))
        outcome = self.backend.ask(messages.request(run_kernel, kernel, call("positive", ONES)))
        assert outcome.arrays[0].tolist() == [float(not self.spec.endswith(":eager"))] * 4


class TestTorchEager(FrameworkMode):
    spec = "torch:eager"

    def test_kinks(self):
        self.assert_kinks_pass_and_are_recorded("0", "0.5, 0.5")

    def test_a_missing_gradient_is_not_zero(self):
        self.assert_no_gradient("j0", ONES)

    def test_expm1_keeps_small_inputs(self):
        assert not self.loses_small_inputs_of_expm1()


def graphs(backend):
    return {id(entry[0]) for entry in backend._graphs.values()}


@pytest.mark.slow
class TestTorchCompile(FrameworkMode):
    spec = "torch:compile"

    def test_complex_derivatives(self):
        self.assert_unsupported("sin", ONES.astype("c8"), "no code for complex")

    def test_a_missing_gradient_is_not_zero(self):
        self.assert_no_gradient("j0", ONES)

    def test_a_graph_break_is_unsupported(self):
        breaks = live.pack(lambda x: x if x.sum() > 0 else -x)
        assert self.backend.ask(messages.request(run_kernel, breaks, call("positive", ONES))).kind == "unsupported"

    def test_a_compiler_that_is_switched_off_is_noticed(self, monkeypatch):
        monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")
        with RemoteBackend(self.backend.target, 120) as switched_off:
            assert "switched off" in switched_off.run(call("sin", ONES)).message

    def test_many_calls_share_one_graph(self):
        # More variants than Dynamo would compile of one function.
        calls = [call(op, np.full(n, 0.5, "f4")) for op in ("sin", "cos", "tan") for n in (2, 3, 4, 5)]
        self.backend.prepare(calls)
        for each in calls:
            assert self.backend.run(each).arrays[0] == pytest.approx(getattr(np, each.op.name)(each.args[0]))
        assert len(self.backend.ask(messages.request(graphs))) == 1

    @needs("torch", "2.13")
    def test_expm1_loses_small_inputs(self):
        assert self.loses_small_inputs_of_expm1()


class TestTorchVmap(FrameworkMode):
    spec = "torch:vmap"

    def test_a_missing_gradient_is_not_zero(self):
        self.assert_no_gradient("j0", ONES)

    @needs("torch", "2.13")
    def test_a_loop_is_unsupported(self):
        self.assert_unsupported("airy_ai", ONES, "vmap fallback")

    @needs("torch", "2.13")
    def test_a_derivative_that_says_it_cannot_be_mapped_is_no_fault(self):
        (result,) = self.results("svd", "complex64", "grad2").values()
        assert not result.findings
        assert "vmap over torch.allclose" in result.reason


class TestJaxEager(FrameworkMode):
    spec = "jax:eager"

    def test_kinks(self):
        self.assert_kinks_pass_and_are_recorded("1", "0.5, 0.5")


class TestJaxJit(FrameworkMode):
    spec = "jax:jit"


class TestJaxVmap(FrameworkMode):
    spec = "jax:vmap"


def tf32_is_on(backend):
    return [backend.builder.evaluate("tf.config.experimental.tensor_float_32_execution_enabled()")]


class TestTensorFlowEager(FrameworkMode):
    spec = "tensorflow:eager"

    def test_kinks(self):
        self.assert_kinks_pass_and_are_recorded("0", "1, 0")

    def test_a_missing_gradient_is_not_zero(self):
        self.assert_no_gradient("zeta", 2 * ONES, ONES)

    def test_tensor_float_32_is_off(self):
        assert self.backend.ask(messages.request(tf32_is_on)) == [False]

    def test_complex_sqrt_has_its_conjugate(self):
        assert not self.gradient_of_complex_sqrt_is_mostly_wrong()


@pytest.mark.slow
class TestTensorFlowFunction(FrameworkMode):
    spec = "tensorflow:function"


class TestTensorFlowXla(FrameworkMode):
    spec = "tensorflow:xla"

    @needs("tensorflow", "2.22")
    def test_complex_sqrt_lacks_its_conjugate(self):
        assert self.gradient_of_complex_sqrt_is_mostly_wrong()


@pytest.mark.slow
class TestTensorFlowVmap(FrameworkMode):
    spec = "tensorflow:vmap"

    def test_a_missing_gradient_is_not_zero(self):
        self.assert_no_gradient("zeta", 2 * ONES, ONES)

    @needs("tensorflow", "2.22")
    def test_a_loop_is_unsupported(self):
        self.assert_unsupported("l2_loss", ONES, "No pfor vectorization")


class TestMlx(Mode):
    spec = "mlx:eager"
