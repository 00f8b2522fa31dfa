"""How many publicly reported kernel bugs does `compare` catch from the round example of an ordinary test?

    python benchmarks/reported_bugs.py [--set first|later] [--verbose] [NAME ...]

The bugs are in `reported/`. Each is re-created from the cause that its report gives, with a mended twin. The kernels
are model-written and model-labelled, and were finished before `compare` first ran on them. Each label is verified on
the report's trigger, which `compare` never sees. `assert_close` gets the example's values, and its gradients for a
random cotangent. The exit status is 1 if under 70% are caught, or if a twin does not pass.

There are two sets of twenty. The first has since been used to mend the strategies of `compare`, so only `later`, the
default, in `reported/later/`, is held out.
"""

import argparse
import contextlib
import importlib
import importlib.util
import sys
import textwrap
from collections import Counter
from unittest import mock

import torch
from reported.parts import values_and_gradients

import conformance

THEMES = {
    "first": ("losses", "products", "state", "pointers"),
    "later": ("later.attention", "later.recurrences", "later.sums", "later.pointers"),
}
NEEDS_TRITON = ("pointers", "later.pointers")
HAS_TRITON = importlib.util.find_spec("triton") is not None

if HAS_TRITON:
    from triton.runtime.interpreter import InterpreterBuilder

    TRITONS_OWN_LOAD = InterpreterBuilder.create_masked_load


def plain_loads():
    """`triton_on_cpu` makes a stray load raise. Neither the labels nor `assert_close` may lean on that."""
    if not HAS_TRITON:
        return contextlib.nullcontext()
    return mock.patch.object(InterpreterBuilder, "create_masked_load", TRITONS_OWN_LOAD)


def all_bugs(which):
    for theme in THEMES[which]:
        if theme in NEEDS_TRITON and not HAS_TRITON:
            print(f"Skipped the bugs of reported/{theme.replace('.', '/')}.py: Triton is not installed.")
        else:
            yield from importlib.import_module(f"reported.{theme}").BUGS


def verify(bug):
    for mended in (False, True):
        torch.manual_seed(0)
        with plain_loads():
            right = bug.is_right(bug, mended)
        if right != mended:
            raise SystemExit(f"{bug.name}: on the trigger, {'the twin is wrong' if mended else 'the kernel is right'}")


def example_of(bug):
    torch.manual_seed(0)
    return bug.example()


def fails_assert_close(bug, mended=False):
    args, kwargs = example_of(bug)
    with plain_loads():
        got, want = (values_and_gradients(function, args, kwargs) for function in (bug.build(mended), bug.reference))
    try:
        torch.testing.assert_close(got, want)
    except AssertionError:
        return True
    return False


def judged(bug, mended):
    """One status for all results, the findings that are not tolerated, and what `compare` says."""
    results = conformance.compare(bug.build(mended), bug.reference, *example_of(bug))
    faults = [(r, f) for r in results for f in r.findings if not f.tolerated]
    others = [r for r in results if r.status not in ("pass", "fail")]
    said = [f"{r.check} {r.params}: {f.kind} on {f.region}: {f.message!r}" for r, f in faults]
    said += [f"{r.check} {r.params}: {r.status}: {r.reason}" for r in others]
    status = "fail" if any(r.status == "fail" for r in results) else others[0].status if others else "pass"
    return status, [f for _, f in faults], said


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--set", choices=THEMES, default="later", help="which twenty (default: later, held out)")
    parser.add_argument("--verbose", action="store_true", help="print each cause, and what compare says")
    given = parser.parse_args()
    torch.set_num_threads(1)
    bugs = [bug for bug in all_bugs(given.set) if not given.names or bug.name in given.names]
    if unknown := set(given.names) - {bug.name for bug in bugs}:
        parser.error(f"no such bug in the {given.set} set: {', '.join(sorted(unknown))}")
    for bug in bugs:
        verify(bug)
    totals, row = Counter(), "{:19}{:37}{:14}{:13}{:13}{}".format
    print(row("bug", "report", "assert_close", "compare", "twin", "caught on"))
    for bug in bugs:
        plain = fails_assert_close(bug)
        (status, faults, said), (twin, _, said_of_twin) = judged(bug, False), judged(bug, True)
        totals += Counter(plain=plain, caught=status == "fail", twins=twin == "pass")
        verdicts = "caught" if plain else "missed", {"fail": "caught", "pass": "MISSED"}.get(status, status)
        region = textwrap.shorten(faults[0].region, 70, placeholder=" ...") if faults else ""
        print(row(bug.name, bug.report, *verdicts, twin if twin == "pass" else twin.upper(), region), flush=True)
        if given.verbose:
            print(f"    {bug.cause}", *said, *(f"twin: {line}" for line in said_of_twin), sep="\n    ", flush=True)
    print(f"\nOf {len(bugs)} bugs, compare catches {totals['caught']} and assert_close {totals['plain']}.", end=" ")
    print(f"{totals['twins']} of {len(bugs)} twins pass.")
    sys.exit(totals["caught"] < 0.7 * len(bugs) or totals["twins"] < len(bugs))


if __name__ == "__main__":
    main()
