"""Hand-built results for the tests of reports and diffs."""

from msgspec.structs import replace

from conformance.results import (
    ArrayWitness,
    BackendInfo,
    Compared,
    Environment,
    ErrorMap,
    Exhaustive,
    Finding,
    Layer,
    Result,
    Run,
)

HOSTILE = "</script><img src=x onerror=alert(1)>\"'&amp;|`*[a](b)\x1b[31m\x00\u202e\uffff"

# Only the fields that outside scripts may rely on.
MINIMAL = """{"format": 1, "complete": true, "seed": 0, "environment": {}, "results": [
  {"backend": "torch", "mode": "eager", "op": "tanh", "dtype": "float32", "check": "grad",
   "status": "fail", "points": 4096, "not_judged": 12, "max_ulp": 16777215.0,
   "findings": [{"kind": "accuracy", "severity": "inaccurate", "tolerated": false, "count": 312,
                 "region": "1 <= x < 1024", "span": [["0x1.8p+1", "0x1.6p+5"]], "wrt": 0,
                 "cotangent": "0x1p+0", "inputs": ["0x1.4p+3"], "got": "0x0p+0", "want": "0x1.1b4866p-27"}]}]}
"""

SWEEP = Exhaustive(
    inputs=2**32,
    worst_inputs=["0x1.8p+1"],
    correctly_rounded=3_999_999_999,
    histogram=[(0.5, 3_999_999_999), (1.0, 0), (2.0, 1)],
)


def finding(**changes):
    usual = Finding(
        kind="accuracy",
        severity="inaccurate",
        count=312,
        region="1 <= x < 1024",
        span=[["0x1.8p+1", "0x1.6p+5"]],
        inputs=["0x1.4p+3"],
        got="0x0p+0",
        want="0x1.1b4866p-27",
        error=10.0,
        budget=4.0,
        why="4 ULP: OpenCL",
        cells={"x:10": (10.0, 2.5)},
        rerun="conformance eval tanh 0x1.4p+3",
    )
    return replace(usual, **changes)


def far_out(**changes):
    """A false infinity that begins at x = 89."""
    usual = finding(kind="nonfinite", severity="wrong", inputs=["0x1.64p+6"], got="inf", want="0x1.5p+127", error=1e300)
    usual.span, usual.remoteness, usual.least_magnitude = [["0x1.64p+6", "0x1.66p+6"]], 1.5, "0x1.64p+6"
    return replace(usual, **changes)


def flush():
    return finding(kind="flush", severity="minor", tolerated=True, standing="tolerated")


def result(*findings, **changes):
    usual = Result(
        backend="torch",
        mode="eager",
        op="tanh",
        dtype="float32",
        check="forward",
        status="fail" if any(not f.tolerated for f in findings) else "pass",
        points=4096,
        max_ulp=max((f.worst_error for f in findings if not f.tolerated), default=0.5),
        findings=list(findings),
        arguments=["x"],
        digest="a",
    )
    return replace(usual, **changes)


def unjudged(status="unsupported", reason="no such kernel", **changes):
    return result(status=status, reason=reason, points=0, max_ulp=None, digest="", **changes)


def run(*results, version="2.13.0", cpu="Test CPU", **changes):
    environment = Environment(cpu=cpu, backends={r.backend: BackendInfo(version=version) for r in results})
    return Run(results=list(results), environment=environment, **changes)


KINDS_OF_INPUT = ["the example", "all of one sign", *(f"x times {2**power}" for power in range(20))]
# Of 4 rows and 400 columns. The last quarter of the last two rows fails.
ERROR_MAP = ErrorMap("the example", [4, 400], ["0120", "00.3", "0004", "0018"], [1200, 60, 30, 10, 150, 0, 0, 0, 50])


def compared_finding(kinds=KINDS_OF_INPUT, **changes):
    usual = finding(
        region=" or ".join(kinds),
        cells=dict.fromkeys(kinds, (10.0, 2.5)),
        span=None,
        inputs=[],
        why="from the reference's dtypes",
        message="the errors are only in the last 2 rows\n"
        "on average 3.3 bits are right there, and at least 7.0 should be",
        array=ArrayWitness(kinds[0], [[4, 400], [400]], 0, [3, 399]),
        rerun="conformance compare k.py ref.py --replay inputs/a.npz",
    )
    return replace(usual, **changes)


def compared_result(*findings, wrt="", seen=None, **changes):
    """`seen` has changes to its `compared`."""
    found = Compared(inputs=KINDS_OF_INPUT, error=0.0021, reference_error=0.0034, rounding_error=0.0017, map=ERROR_MAP)
    usual = result(*findings, op="norm", arguments=["x", "weight"], compared=replace(found, **seen or {}))
    usual.resolution = 0.014 if usual.status == "pass" else None
    return replace(usual, **({"check": "grad", "params": {"wrt": wrt}} if wrt else {}), **changes)


def hostile_comparison():
    seen = {"inputs": [HOSTILE], "fallbacks": [HOSTILE], "warnings": [HOSTILE]}
    seen["map"] = replace(ERROR_MAP, inputs=HOSTILE, rows=[HOSTILE])
    faults = [
        compared_finding([HOSTILE, f"{HOSTILE}2"], message=HOSTILE, rerun=HOSTILE, tolerated=t) for t in (False, True)
    ]
    faults[0].layer = faults[0].layer_note = HOSTILE
    seen["layers"] = [Layer(HOSTILE, 0.1, 0.0)]
    texts = {"op": HOSTILE, "refused": [HOSTILE], "not_judged_why": {HOSTILE: 1}}
    return run(compared_result(*faults, wrt=HOSTILE, seen=seen, **texts), compared_result(params={"output": HOSTILE}))


def hostile_run():
    """Every field that a user can fill holds markup and control characters."""
    texts = dict.fromkeys(["kind", "region", "why", "message", "standing_why", "rerun", "reproducer"], HOSTILE)
    texts |= {"reason": HOSTILE, "url": "javascript:alert(1)"}
    names = dict.fromkeys(["backend", "mode", "op", "dtype", "check"], HOSTILE)
    faulty = result(
        finding(**texts, layout=HOSTILE, inputs=[HOSTILE], got=HOSTILE, wrt=0),
        **names,
        params={HOSTILE: HOSTILE},
        arguments=[HOSTILE],
        conventions={HOSTILE: HOSTILE},
        not_judged_why={HOSTILE: 1},
        exhaustive=SWEEP,
    )
    others = [unjudged(reason=HOSTILE, op="__proto__"), unjudged("error", HOSTILE, op="constructor")]
    settings = dict.fromkeys(["command", "profile", "baseline", "version", "cpu"], HOSTILE)
    return run(faulty, *others, **settings, ungated=[HOSTILE], stale=[HOSTILE])
