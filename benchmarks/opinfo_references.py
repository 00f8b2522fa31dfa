"""How many of the ops in PyTorch's own OpInfo list can be a reference?

    python benchmarks/opinfo_references.py [--samples N] [--dtype NAME] [--harder] [OP ...]

It takes every op that has a gradient in the dtype, and compares it with itself on some of PyTorch's sample inputs. An
op can be a reference if every sample is traced, and its values and gradients are judged. PyTorch's list needs the
package expecttest.
"""

import argparse
import warnings
from collections import defaultdict

import torch
from torch.testing._internal.common_methods_invocations import op_db

import conformance
from conformance.tracing.trace import RANDOM


def verdict(op, sample, harder):
    def call(first, args, kwargs):
        result = op(first, *args, **kwargs)
        # PyTorch's own tests take out what is not unique, such as the signs of singular vectors.
        return sample.output_process_fn_grad(result)

    options = {} if harder else {"vary": ()}
    try:
        results = conformance.compare(call, call, (sample.input, sample.args, sample.kwargs), **options)
    except conformance.UsageError as error:
        return "random" if RANDOM in str(error) else "refused", str(error).partition("\n")[0], set()
    fallbacks = {name for result in results for name in result.compared.fallbacks}
    for result in results:
        if result.status in ("fail", "error"):
            faults = [f"{f.kind} on {f.region[:60]}: {f.message}" for f in result.findings if not f.tolerated]
            return "differs", f"{result.check} {result.reason}{faults[:1]}", fallbacks
    if any(result.was_judged for result in results):
        return "judged", "", fallbacks
    return "nothing to judge", "; ".join(result.reason for result in results), fallbacks


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("ops", nargs="*")
    parser.add_argument("--samples", type=int, default=8, help="for each op, evenly spread over PyTorch's")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--harder", action="store_true", help="also on harder inputs")
    given = parser.parse_args()
    dtype, groups = getattr(torch, given.dtype), defaultdict(list)
    warnings.simplefilter("ignore")
    for op in op_db:
        has_gradient = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
        if not has_gradient or (given.ops and op.full_name not in given.ops):
            continue
        torch.manual_seed(0)
        samples = [
            sample
            for sample in op.sample_inputs("cpu", dtype, requires_grad=True)
            if not isinstance(sample.input, torch.Tensor) or sample.input.numel()
        ]
        found = [verdict(op, each, given.harder) for each in samples[:: -(-len(samples) // given.samples) or 1]]
        kinds = {kind: why for kind, why, _ in found}
        order = ("random", "refused", "differs", "judged", "nothing to judge")
        kind = next((kind for kind in order if kind in kinds), "nothing to judge")
        if kind != "judged":
            print(f"{op.full_name}: {kind}: {kinds.get(kind, '')[:300]}", flush=True)
        elif any(fallbacks for _, _, fallbacks in found):
            kind = "judged with a fallback"
        groups[kind].append(op.full_name)
    print("\nWith the library's float64:", ", ".join(groups["judged with a fallback"]), "\n")
    for kind, names in groups.items():
        print(f"{len(names):4} {kind}")
    total = sum(len(names) for kind, names in groups.items() if kind != "random")
    able = len(groups["judged"]) + len(groups["judged with a fallback"])
    print(f"{able} of {total} deterministic ops ({able / total:.1%}) can be a reference, and agree with it.")


if __name__ == "__main__":
    main()
