"""The switches that change a device's results are pinned, recorded, and set by reproducers."""

import subprocess
import sys

import pytest
from backend_calls import if_installed, replay

from conformance.backends.protocol import Target
from conformance.isolation import messages
from conformance.isolation.remote import RemoteBackend

REPLAY = replay("exp", "np.zeros(2, 'f4')", index=(0,))
# As PyTorch's source words them.
REFUSALS = [
    NotImplementedError("The operator 'aten::igamma.out' is not currently implemented for the MPS device."),
    NotImplementedError("Could not run 'aten::special_airy_ai' with arguments from the 'CUDA' backend."),
    TypeError("Cannot convert a MPS Tensor to float64 dtype as the MPS framework doesn't support float64."),
    TypeError("Trying to convert Float8_e5m2 to the MPS backend but it does not have support for that dtype."),
]


def kinds(backend, errors):
    return [backend.classify(error).kind for error in errors]


@pytest.mark.slow
def test_pytorchs_switches(monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setenv("PYTORCH_ENABLE_MPS_FALLBACK", "1")
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    with RemoteBackend(Target("torch", tf32=True), 60) as backend:
        info, script = backend.info, backend.reproducer(REPLAY)
        errors = [*REFUSALS, RuntimeError("CUDA error: an illegal memory access was encountered")]
        assert backend.ask(messages.request(kinds, errors)) == ["unsupported"] * len(REFUSALS) + ["exception"]
    assert info.tf32
    assert info.settings == {
        "PYTORCH_ENABLE_MPS_FALLBACK": "0",
        "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "0",
        "NVIDIA_TF32_OVERRIDE": "0",
        "cuda.matmul.allow_tf32": "True",
        "cudnn.allow_tf32": "True",
        "cuda.matmul.allow_fp16_reduced_precision_reduction": "False",
        "cuda.matmul.allow_bf16_reduced_precision_reduction": "False",
    }
    for name, value in info.settings.items():
        read = f"os.environ[{name!r}]" if name.isupper() else f"str(torch.backends.{name})"
        script += f"assert {read} == {value!r}\n"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_switch_that_the_kernel_sets_is_recorded_as_it_stands(tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "mine.py").write_text("import torch\ntorch.set_float32_matmul_precision('high')\nexp = torch.exp\n")
    with RemoteBackend(Target("torch", impl=str(tmp_path / "mine.py")), 60) as backend:
        assert not backend.info.tf32
        assert backend.info.settings["cuda.matmul.allow_tf32"] == "True"
        assert backend.info.settings["cudnn.allow_tf32"] == "False"


@pytest.mark.parametrize("name", if_installed(["jax", "tensorflow"]))
@pytest.mark.slow
def test_libraries_that_prefer_a_gpu_have_their_device_in_a_reproducer(name):
    with RemoteBackend(Target(name), 60) as backend:
        device = {"jax": "jax.devices('cpu')[0]", "tensorflow": "with tf.device('/device:CPU:0'):"}[name]
        assert device in backend.reproducer(REPLAY)
        assert backend.info.settings
