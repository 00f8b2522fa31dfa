"""What `diagnose` costs on a transformer, and how that grows with its depth.

    python benchmarks/diagnose_cost.py [LAYERS ...]

The model is PyTorch's encoder, 256 wide, on 256 tokens in float32, with the gradients of its input and all parameters.
The faulty one rounds one layer's result to bfloat16, so that every result fails and has to be explained.
"""

import resource
import subprocess
import sys
import time


def measure(layers, is_faulty):
    import torch
    from torch import nn

    import conformance

    class Narrow(nn.Module):
        def forward(self, x):
            return x.bfloat16().float()

    torch.manual_seed(0)
    parts = [nn.TransformerEncoderLayer(256, 4, 1024, dropout=0, batch_first=True) for _ in range(layers)]
    if is_faulty:
        parts.insert(layers // 2, Narrow())
    start = time.process_time()
    results = conformance.diagnose(nn.Sequential(*parts), (torch.randn(4, 64, 256, requires_grad=True),), quiet=True)
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    failing = [result for result in results if result.status != "pass"]
    blamed = failing and failing[0].findings[0].blame[0].module
    model = "faulty" if is_faulty else "sound"
    print(f"{layers:6}  {model:8}{seconds:8.1f}{peak:8.0f}  {len(failing)} of {len(results)} fail {blamed or ''}")


def main():
    if sys.argv[1:2] == ["--one"]:
        measure(*map(int, sys.argv[2:]))
        return
    print(f"{'layers':6}  {'model':8}{'CPU s':>8}{'MB':>8}", flush=True)
    for layers in sys.argv[1:] or ["1", "4", "10"]:
        for is_faulty in "01":
            subprocess.run([sys.executable, __file__, "--one", layers, is_faulty], check=True)


if __name__ == "__main__":
    main()
