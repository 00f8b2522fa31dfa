"""Runs the checks that only a GPU can settle, and prints their table for the docs.

    python benchmarks/on_a_gpu.py [--device cuda] [STEP ...]

Without that device it says so, and its exit status is 0. Otherwise the status is 1 if a step fails.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import torch

import conformance

ROOT = Path(__file__).parent.parent
# Each step's title and its arguments for Python. `{}` is the device.
STEPS = {
    "tests": ("the tests that need CUDA", "-m pytest -q tests/gpu"),
    "real": (
        "other people's kernels",
        "benchmarks/outside_kernels.py --part all --only liger,fla,torchao,pytorch --device {}",
    ),
    "planted": ("kernels with planted faults", "benchmarks/fused_kernels.py --seeds 1 --device {}"),
    "run": ("every op of PyTorch", "-m conformance run --quick --backend torch --device {} --out reports/gpu"),
    "compiled": ("a compiled transformer layer", "benchmarks/on_a_gpu.py --compile-here --device {}"),
}


def compare_a_compiled_model(device):
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(64, 4, 128, dropout=0, activation="gelu", batch_first=True)
    layer, x = layer.to(device, torch.bfloat16), torch.randn(2, 48, 64).to(device, torch.bfloat16).requires_grad_()
    conformance.assert_matches(torch.compile(layer), layer, (x,))


def row(step, device):
    title, command = STEPS[step]
    start = time.perf_counter()
    status = subprocess.run([sys.executable, *command.format(device).split()], cwd=ROOT, check=False).returncode
    return (
        status,
        f"| {title} | {f'fails with status {status}' if status else 'passes'} | {time.perf_counter() - start:.0f} |",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("steps", nargs="*", metavar="STEP", help=f"of {', '.join(STEPS)}. Default: all")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--compile-here", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if unknown := set(given.steps) - set(STEPS):
        parser.error(f"there is no step {unknown.pop()}")
    module = torch.get_device_module(given.device)
    if not module.is_available():
        print(f"Skipped: PyTorch {torch.__version__} finds no {given.device} device.")
    elif given.compile_here:
        compare_a_compiled_model(given.device)
    else:
        statuses, rows = zip(*(row(step, given.device) for step in given.steps or STEPS), strict=True)
        name = module.get_device_name() if hasattr(module, "get_device_name") else given.device
        print(f"\n| on {name}, with PyTorch {torch.__version__} | result | seconds |\n|---|---|---|", *rows, sep="\n")
        sys.exit(any(statuses))


if __name__ == "__main__":
    main()
