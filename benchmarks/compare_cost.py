"""What a passing `compare` costs, in time and memory, beside one float64 run of the reference, forward and backward.

    python benchmarks/compare_cost.py [--larger] [JOB...]

Every job is in bfloat16, with all gradients and default options. The kernel's own time is left out. `--larger`
adds the RMS norms with ten times the rows. Each figure is from a process of its own, after a small run that loads the
libraries. Memory is how far the peak rose above that, with the arguments and weights. Exits 1 if a job misses a target.
`distilgpt2` needs `transformers`, and downloads the model. Calls of the kernel's single layers count as our time.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from measure import verdict
from torch.nn.functional import conv3d, scaled_dot_product_attention

import conformance

TEXT = (
    "The ferry left the harbour a little after six, and by the time the fog had lifted, most of the passengers were "
    "asleep on the benches, with their coats pulled over their knees."
)


def widened(x):
    return x if x.element_size() == 8 else x.float()


def rms_norm(x, weight):
    wide = widened(x)
    return (wide * (wide.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype) * weight


def rounds_once(x, weight):
    return rms_norm(x.float(), weight.float()).to(x.dtype)


def rounds_each_step(x, weight):
    """The harder case. It rounds more often than the reference, so more noise runs are needed to pass it."""
    return x * (x.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt() * weight


def attention(q, k, v):
    return (q @ k.transpose(-1, -2) * q.shape[-1] ** -0.5).softmax(-1) @ v


def fused_attention(q, k, v):
    return scaled_dot_product_attention(q, k, v)


def convolution(x, weight):
    return conv3d(x, weight, padding=1)


def convolution_in_float32(x, weight):
    return convolution(x.float(), weight.float()).to(x.dtype)


def recurrence(q, k, v, gate):
    q, k, v, decay = *map(widened, (q, k, v)), widened(gate).sigmoid()
    state, outputs = q.new_zeros(len(q), q.shape[-1], v.shape[-1]), []
    for step in range(q.shape[1]):
        state = state * decay[:, step, :, None] + k[:, step, :, None] * v[:, step, None]
        outputs.append((q[:, step, :, None] * state).sum(-2))
    return torch.stack(outputs, 1).to(gate.dtype)


def recurrence_by_products(q, k, v, gate):
    q, k, v, decay = *map(widened, (q, k, v)), widened(gate).sigmoid()
    state, outputs = q.new_zeros(len(q), q.shape[-1], v.shape[-1]), []
    for step in range(q.shape[1]):
        state = (state * decay[:, step, :, None]).baddbmm(k[:, step, :, None], v[:, step, None])
        outputs.append(q[:, step, None] @ state)
    return torch.cat(outputs, 1).to(gate.dtype)


class Job(NamedTuple):
    kernel: Callable
    reference: Callable
    shapes: list
    small: list  # the shapes of the run that loads the libraries
    target: int  # in float64 runs
    memory: float | None = None  # another, in the memory of such a run

    def made(self, dtype, *, is_small):
        """The kernel, the reference and their arguments."""
        shapes = self.small if is_small else self.shapes
        return self.kernel, self.reference, tuple(torch.randn(x, dtype=dtype, requires_grad=True) for x in shapes)


class Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model.eval()

    def forward(self, tokens):
        return self.model(tokens, use_cache=False).logits


class LanguageModel(NamedTuple):
    """Fused attention against plain attention."""

    name: str
    tokens: int
    target: int
    memory: float

    def made(self, dtype, *, is_small):
        from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

        def model(attention):
            options = {"attn_implementation": attention, "dtype": dtype}
            if not is_small:
                return AutoModelForCausalLM.from_pretrained(self.name, **options)
            torch.manual_seed(0)
            config = AutoConfig.from_pretrained(self.name, n_layer=1, n_embd=8, n_head=2)
            return AutoModelForCausalLM.from_config(config, **options)

        tokens = AutoTokenizer.from_pretrained(self.name)(TEXT, return_tensors="pt").input_ids[:, : self.tokens]
        return Logits(model("sdpa")), Logits(model("eager")), (tokens,)


JOBS = {
    "rms_norm": Job(rounds_once, rms_norm, [(2048, 2048), (2048,)], [(64, 2048), (2048,)], 40),
    "rms_norm_by_steps": Job(rounds_each_step, rms_norm, [(2048, 2048), (2048,)], [(64, 2048), (2048,)], 40),
    "attention": Job(fused_attention, attention, [(1, 2, 1024, 64)] * 3, [(1, 1, 32, 64)] * 3, 100),
    "attention_batch": Job(fused_attention, attention, [(8, 8, 256, 64)] * 3, [(1, 1, 32, 64)] * 3, 40),
    "conv3d": Job(
        convolution_in_float32,
        convolution,
        [(2, 16, 16, 32, 32), (32, 16, 3, 3, 3)],
        [(1, 4, 4, 4, 4), (4, 4, 3, 3, 3)],
        40,
    ),
    "recurrence": Job(recurrence_by_products, recurrence, [(4, 128, 32)] * 4, [(2, 3, 4)] * 4, 150),
    "distilgpt2": LanguageModel("distilbert/distilgpt2", 32, 50, 2.5),
}
LARGER = {f"{name}_x10": JOBS[name]._replace(shapes=[(20480, 2048), (2048,)]) for name in JOBS if "rms_norm" in name}


def status(field):
    (line,) = (line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024


def clocks():
    return np.array([time.process_time(), time.perf_counter()])


class Stopwatch:
    """Adds up the CPU and wall seconds that a kernel takes, forward and backward."""

    def __init__(self, kernel):
        self.kernel, self.seconds = kernel, np.zeros(2)

    def start(self):
        self.began = clocks()

    def stop(self):
        self.seconds += clocks() - self.began

    def __call__(self, *args):
        self.start()
        y = self.kernel(*args)
        self.stop()
        if y.requires_grad:
            y.register_hook(self.start_backward)
        return y

    def start_backward(self, _):
        self.start()
        torch.autograd.Variable._execution_engine.queue_callback(self.stop)


def measure(job, *, is_unit):
    """CPU seconds, wall seconds and bytes."""

    def prepared(*, is_small):
        torch.manual_seed(0)
        kernel, reference, args = job.made(torch.float64 if is_unit else torch.bfloat16, is_small=is_small)
        return None if is_unit else kernel, reference, args

    def run(kernel, reference, args, **options):
        kernel, weights = Stopwatch(kernel), reference.parameters() if isinstance(reference, torch.nn.Module) else ()
        cotangent = torch.randn_like(reference(*args)) if is_unit else None
        start = clocks()
        if is_unit:
            torch.autograd.grad(reference(*args), [x for x in (*args, *weights) if x.requires_grad], cotangent)
        else:
            conformance.assert_matches(kernel, reference, args, **options)
        return clocks() - start - kernel.seconds

    torch.set_num_threads(1)
    run(*prepared(is_small=True), vary=())
    before = status("VmRSS")
    seconds = [run(*(full := prepared(is_small=False)))]
    memory = status("VmHWM") - before
    seconds += [run(*full) for _ in range(4 * is_unit)]
    return *map(statistics.median, zip(*seconds, strict=True)), memory


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--larger", action="store_true")
    parser.add_argument("--only", choices=("float64", "compare"), help=argparse.SUPPRESS)
    given, known = parser.parse_args(), JOBS | LARGER
    if unknown := set(given.jobs) - known.keys():
        parser.error(f"there is no job {unknown.pop()}")
    if given.only:
        print(json.dumps(measure(known[given.jobs[0]], is_unit=given.only == "float64")))
        return True
    met = []
    for name in [*(given.jobs or JOBS), *(LARGER if given.larger else ())]:
        unit, (cpu, wall, memory) = (
            json.loads(subprocess.check_output([sys.executable, __file__, name, "--only", part]))
            for part in ("float64", "compare")
        )
        print(f"{name}: {cpu:.1f} s of CPU time against {unit[0]:.3f} s, and {memory / 1e6:.0f} MB")
        print(f"  in float64 runs, wall time: {wall / unit[1]:.3g}, memory: {memory / unit[2]:.2g}")
        met.append(verdict("  in float64 runs, CPU time", cpu / unit[0], at_most=known[name].target))
        if known[name].memory:
            met.append(verdict("  in float64 runs, memory", memory / unit[2], at_most=known[name].memory))
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
