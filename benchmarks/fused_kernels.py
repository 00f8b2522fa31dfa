"""How well do `compare` and three usual rules tell faulty fused kernels from sound ones?

    python benchmarks/fused_kernels.py [--seeds N] [--half first|second] [--verbose] [--device DEVICE] [OP ...]

The kernels are in `fused/`. A case is one kernel in one dtype, with its values and all its gradients. The usual rules
get the example alone, as they do in practice. The exit status is 1 on a false alarm, or if under 95% are caught.
"""

import argparse
import importlib
import sys
from collections import Counter
from pathlib import Path

import torch

import conformance

HALVES = ("first", "second")


def ops_in(half):
    for path in sorted((Path(__file__).parent / "fused" / half).glob("*.py")):
        yield from importlib.import_module(f"fused.{half}.{path.stem}").OPS


def values_and_gradients(function, args, in_float64=False):
    def copy(x):
        values = x.detach().double() if in_float64 and x.is_floating_point() else x.detach().clone()
        return values.requires_grad_(x.requires_grad)

    args, generator = list(map(copy, args)), torch.Generator().manual_seed(0)
    results = function(*args)
    results = list(results) if isinstance(results, tuple) else [results]
    values = [result.detach().clone() for result in results]
    live, wrt = ([x for x in tensors if x.requires_grad] for tensors in (results, args))
    # Cotangents that every dtype holds exactly, so that the run in float64 gets the same ones.
    cotangents = [torch.randn(y.shape, generator=generator, device="cpu").half().bfloat16().to(y) for y in live]
    return [*values, *(torch.autograd.grad(live, wrt, cotangents, materialize_grads=True) if live else ())]


def assert_close(got, want, truth):
    try:
        torch.testing.assert_close(got, want)
    except AssertionError:
        return False
    return True


def allclose(got, want, truth):
    return torch.allclose(got.double(), want.double(), rtol=1e-2, atol=1e-2)


def twice_the_error(got, want, truth):
    return bool((got.double() - truth.double()).abs().max() <= 2 * (want.double() - truth.double()).abs().max())


RULES = {"assert_close": assert_close, "allclose at 1e-2": allclose, "twice the reference's error": twice_the_error}


def flagged_by(op, kernel, dtype, seed):
    """The rules that fail the kernel, and what `compare` says of it."""
    torch.manual_seed(seed)
    args = tuple(op.example(dtype))
    got, want = values_and_gradients(kernel, args), values_and_gradients(op.reference, args)
    truth = values_and_gradients(op.reference, args, in_float64=True)
    flagged = {
        name for name, passes in RULES.items() if len(got) != len(want) or not all(map(passes, got, want, truth))
    }
    results = conformance.compare(kernel, op.reference, args, seed=seed, **op.options)
    faults = [(r, f) for r in results for f in r.findings if not f.tolerated]
    said = "".join(f"\n    {r.check} {r.params}: {f.kind} on {f.region[:70]}: {f.message!r}" for r, f in faults)
    if unjudged := [result.reason for result in results if result.status not in ("pass", "fail")]:
        raise SystemExit(f"{op.reference.__name__} in {dtype} was not judged: {unjudged[0]}")
    return flagged | ({"compare"} if faults else set()), said


def score(half, given):
    """Prints its table, and says whether it meets the target."""
    flagged, cases, kernels = Counter(), Counter(), Counter()
    ops = [op for op in ops_in(half) if not given.ops or op.reference.__name__ in given.ops]
    for op in ops:
        for name, kernel, dtypes, report in op.kernels:
            is_faulty = report is not None
            kernels[is_faulty] += 1
            for dtype, seed in ((dtype, seed) for dtype in dtypes for seed in range(given.seeds)):
                rules, said = flagged_by(op, kernel, dtype, seed)
                cases[is_faulty] += 1
                flagged.update((rule, is_faulty) for rule in rules)
                verdict = "" if ("compare" in rules) == is_faulty else "MISSED " if is_faulty else "FALSE ALARM "
                if verdict or given.verbose:
                    print(f"{verdict}{op.reference.__name__}, {name}, {dtype}, seed {seed}{said}", flush=True)
    print(f"\nThe {half} half: {len(ops)} ops, {kernels[True]} faulty and {kernels[False]} sound kernels,", end=" ")
    print(f"which make {cases[True] // given.seeds} and {cases[False] // given.seeds} cases, on {given.seeds} seed(s)")
    print(f"{'rule':30}{'faulty, caught':>22}{'sound, flagged':>22}")
    for rule in ("compare", *RULES):
        shares = (
            f"{flagged[rule, side]} of {cases[side]} ({flagged[rule, side] / cases[side]:.1%})" for side in (1, 0)
        )
        print(f"{rule:30}" + "".join(f"{share:>22}" for share in shares))
    return not flagged["compare", False] and flagged["compare", True] >= 0.95 * cases[True]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("ops", nargs="*", help="by the name of the reference")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--half", choices=HALVES)
    parser.add_argument("--verbose", action="store_true", help="print what compare says of every case")
    parser.add_argument("--device")
    given = parser.parse_args()
    torch.set_default_device(given.device)
    torch.set_num_threads(1)
    met = [score(half, given) for half in ([given.half] if given.half else HALVES)]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
