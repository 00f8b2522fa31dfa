"""Does `compare`, with its default options, pass other people's kernels where there is nothing to mend?

    python benchmarks/outside_kernels.py [--part tuning|aside|all] [--only TEXT,...] [--dtype DTYPE] [--verbose]

The kernels are in `outside/`, and `nox -s outside_kernels` installs their packages. A case is one kernel in one dtype,
with all its gradients, and a kernel fails if one of its cases does not pass. The exit status is 1 if over 1 in 20
kernels fail with no `fault` on record, or if a kernel that has one passes in both dtypes.
"""

import argparse
import multiprocessing
import sys
import textwrap
import time
import warnings
from concurrent.futures import ProcessPoolExecutor, as_completed
from typing import NamedTuple

import outside
import torch

import conformance

PARTS = {"tuning": "The kernels that the rules are tuned on", "aside": "The kernels that are set aside"}


class Verdict(NamedTuple):
    name: str
    dtype: str
    word: str  # "pass", "FAIL", "UNJUDGED" or "ERROR"
    gist: str
    text: str
    seconds: float


def judged(name, dtype, seed, device):
    # `assert_matches` would give only the text, and `compare` only the results.
    from conformance.api import _compare
    from conformance.report.terminal import failure_texts

    torch.set_num_threads(1)
    torch.set_default_device(device)
    warnings.simplefilter("ignore")
    case, start = outside.case(name, dtype, seed), time.process_time()
    try:
        run = _compare(*case, seed=seed, **outside.KERNELS[name].options)
    except conformance.UsageError as error:
        return Verdict(name, dtype, "ERROR", str(error).partition("\n")[0], str(error), time.process_time() - start)
    labels = {}
    for finding in (finding for result in run.results for finding in result.findings if not finding.tolerated):
        labels.setdefault(finding.kind, {})[finding.region] = None
    gist = " | ".join(f"{kind}: {'; '.join(regions)}" for kind, regions in labels.items())
    word = "FAIL" if labels else "UNJUDGED" if run.exit_status else "pass"
    text = "\n\n".join(failure_texts(run)) if labels else ""
    return Verdict(name, dtype, word, gist or "; ".join(run.unmet), text, time.process_time() - start)


def verdicts(cases, jobs):
    """Each as soon as it ends."""
    if jobs == 1:
        yield from (judged(*case) for case in cases)
        return
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        yield from (each.result() for each in as_completed([pool.submit(judged, *case) for case in cases]))


def summarise(title, kernels, failed, *, is_whole):
    """Says whether the target is met. A fault may show in one dtype only, so a run of the other cannot miss it."""
    alarms = [kernel.name for kernel in kernels if kernel.name in failed and not kernel.fault]
    faulty = [kernel.name for kernel in kernels if kernel.fault]
    missed = [name for name in faulty if name not in failed]
    print(f"\n{title}: {len(kernels)}")
    for label, names in {
        "pass": [kernel.name for kernel in kernels if kernel.name not in failed and not kernel.fault],
        "fail, with a fault on record": [name for name in faulty if name in failed],
        "fail, with none": alarms,
        "pass, despite a fault on record": missed,
    }.items():
        print(f"  {label:33}{len(names):3}  {', '.join(names) if label != 'pass' else ''}".rstrip())
    return 20 * len(alarms) <= len(kernels) and not (missed and is_whole)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--part", choices=[*PARTS, "all"], default="tuning", help="default: tuning")
    parser.add_argument("--only", default="", metavar="TEXT,...", help="the kernels with one of these in their name")
    parser.add_argument("--dtype", choices=outside.DTYPES)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", help="for PyTorch's tensors")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--verbose", action="store_true", help="print what compare says of each failure")
    given = parser.parse_args()
    kernels = [
        kernel
        for kernel in outside.KERNELS.values()
        if given.part in (kernel.part, "all") and any(text in kernel.name for text in given.only.split(","))
    ]
    if not kernels or given.jobs < 1:
        parser.error("--jobs must be at least 1" if kernels else f"no kernel of that part has {given.only} in its name")
    dtypes = [given.dtype] if given.dtype else outside.DTYPES
    failed, seconds = set(), 0
    cases = [(kernel.name, dtype, given.seed, given.device) for kernel in kernels for dtype in dtypes]
    for each in verdicts(cases, given.jobs):
        print(f"{each.name:36}{each.dtype:10}{each.word:9}{each.seconds:5.1f} s  {each.gist}".rstrip(), flush=True)
        if given.verbose and each.text:
            print(textwrap.indent(each.text, "    ") + "\n", flush=True)
        if each.word != "pass":
            failed.add(each.name)
        seconds += each.seconds
    if given.part == "all":
        for part, title in PARTS.items():
            summarise(title, [kernel for kernel in kernels if kernel.part == part], failed, is_whole=not given.dtype)
    is_met = summarise(PARTS.get(given.part, "All kernels"), kernels, failed, is_whole=not given.dtype)
    print(f"\n{seconds:.0f} CPU seconds in compare")
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
