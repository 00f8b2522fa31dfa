"""A finding as a bug report in Markdown, ready to file with whoever keeps the code."""

import math
import re
import shlex

from msgspec.structs import replace

from conformance.report import diagnosed, overview, sizes
from conformance.report.findings import (
    at_mildest,
    case_on_target,
    code_name,
    fault_name,
    finding_rows,
    op_name,
    point_text,
)
from conformance.report.text import decimal, markdown, markdown_block, markdown_code, number
from conformance.results import TOGETHER, Check, Environment, Finding, Result, Scalar

HANG_SECONDS = 60
_PRINTS = re.compile(r"^( *)print\('got ', (.*)\)(?:\n *print\('want', .*\))?\s*\Z", re.MULTILINE)
_OF_ONE_VALUE = ("accuracy", "nonfinite", "special", "signed_zero", "branch_cut")
_QUANTITIES: dict[str, str] = {
    Check.GRAD: "The gradient of ",
    Check.JVP: "The forward-mode derivative of ",
    Check.GRAD2: "The second derivative of ",
    Check.JVP2: "The second forward-mode derivative of ",
}
_EXPECTATIONS = {
    **dict.fromkeys(("exception", "crash", "hang"), "The op is defined for this input, so the call should return."),
    **dict.fromkeys(
        TOGETHER,
        "Each result is close to the exact one, but together their errors are larger than rounding can explain.",
    ),
    "dtype": "The result's dtype follows from those of the arguments.",
    "shape": "The result's shape follows from those of the arguments.",
    "mutation": "The op should write to its result, and to nothing else.",
    "memory": "The op should read and write only its own arrays.",
    "nondeterminism": "The same call should give the same result.",
    "no_gradient": "The result depends on this argument, so it has a gradient.",
    "property": "The exact function has this property, and correct rounding keeps it.",
    "not_judged": "This part of the case was expected to be judged.",
}
_RERUN = """\
import json
import subprocess
import sys
import tempfile
from pathlib import Path

command = {words!r}
with tempfile.TemporaryDirectory() as out:
    subprocess.run([sys.executable, "-m", *command, "--out", out])
    results = json.loads(Path(out, "results.json").read_text())["results"]
assert any(result["points"] for result in results), "nothing was judged"
kinds = [finding["kind"] for result in results for finding in result["findings"]]
assert {kind!r} not in kinds
"""
_EVALUATE = """\
import subprocess
import sys

command = {words!r}
done = subprocess.run([sys.executable, "-m", *command], capture_output=True, text=True)
assert done.returncode == 0 and "tolerated" not in done.stdout, done.stdout + done.stderr
"""


def bug_report(result: Result, finding: Finding, environment: Environment) -> str:
    shown = _most_telling(finding)
    rows = [row for row in finding_rows(result, shown) if row[0] not in ("gate", "rerun", "test", "reason", "url")]
    width = max((len(label) for label, _ in rows), default=0)
    facts = "\n".join(f"{label:<{width}}  " + text.replace("\n", "\n" + " " * (width + 2)) for label, text in rows)
    script, remark = _script(result, shown, environment)
    blocks = [
        f"# {markdown(_title(result, shown, environment))}",
        markdown_block(facts) if facts else "",
        "## To reproduce",
        markdown(remark),
        markdown_block(script, "python") if script else "",
        "## Why the wanted result is right",
        _justification(result, shown, environment),
        "## Versions",
        "\n".join(f"- {markdown(line)}" for line in _versions(result, environment)) or "None were recorded.",
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _most_telling(finding: Finding) -> Finding:
    """The mildest input, unless it fails so narrowly that it might pass on the maintainer's machine."""
    mildest = at_mildest(finding)
    is_clear = (mildest.error or math.inf) > 2 * (mildest.budget or 0.0) + 1 or sizes.is_not_finite(mildest)
    return finding if is_clear and (mildest.reproducer or not finding.reproducer) else replace(finding, mildest=None)


def _title(result: Result, finding: Finding, environment: Environment) -> str:
    if result.diagnosed:
        return diagnosed.bug_title(result, finding, fault_name(finding))
    if result.compared:
        return f"{case_on_target(result, environment)}: {fault_name(finding)}"
    subject = f"{_QUANTITIES.get(result.check, '')}{op_name(result)} in {result.dtype}"
    shown, owner = at_mildest(finding), code_name(result.backend, result.mode, environment)
    where = f" at {point_text(result, shown.inputs)}" if shown.inputs else ""
    if finding.kind in _OF_ONE_VALUE and shown.got is not None and shown.want is not None:
        got, want = (decimal(value, sizes.output_dtype(result)) for value in (shown.got, shown.want))
        claim = f"{owner}: {subject} gives {got}, not {want}"
        return f"{claim},{where}" if where else claim
    return f"{owner}: {subject}: {fault_name(finding)}{where}"


def _script(result: Result, finding: Finding, environment: Environment) -> tuple[str, str]:
    """A script that fails while the fault is there, and a sentence on what it needs."""
    shown, info = at_mildest(finding), environment.backends.get(result.backend)
    own = f" It loads {info.impl}." if info and info.impl else ""
    fails = "This script fails while the fault is there."
    with_us = f"{fails} It needs the package op-conformance"
    if result.diagnosed and shown.reproducer:
        return shown.reproducer, f"{with_us}, and the saved inputs that it names."
    if script := _asserting(result, shown):
        return script, fails + own
    if shown.rerun.startswith("conformance "):
        try:
            words = shlex.split(shown.rerun)
        except ValueError:
            words = shown.rerun.split()
        template = _EVALUATE if words[1:2] == ["eval"] else _RERUN
        return template.format(words=words, kind=finding.kind), f"{with_us}, and any files that it names."
    if call := re.fullmatch(r"conformance\.(?:compare|assert_matches|(diagnose))(\(.*\))(  # .*)?", shown.rerun):
        script = (
            f"import conformance\n\nresults = conformance.{call[1] or 'compare'}{call[2]}{call[3] or ''}\n"
            f"assert {finding.kind!r} not in [finding.kind for result in results for finding in result.findings]\n"
        )
        return script, f"{with_us}, and the functions and arguments of the original call."
    return "", "No script can be written for this finding. For a function of your own, check it with --impl to get one."


def _asserting(result: Result, finding: Finding) -> str:
    """The reproducer, with an assertion for its last prints. Empty if no one value shows the fault."""
    if not (prints := _PRINTS.search(finding.reproducer)):
        return ""
    if finding.kind in ("exception", "crash"):
        return finding.reproducer
    if finding.kind == "hang":
        return (
            f"import faulthandler\nfaulthandler.dump_traceback_later({HANG_SECONDS}, exit=True)\n{finding.reproducer}"
        )
    if finding.kind not in _OF_ONE_VALUE or number(finding.want) is None or finding.got == finding.want:
        return ""
    lines = [f"got = {prints[2]}", f"want = {_literal(finding.want)}", _assertion(result, finding)]
    return finding.reproducer[: prints.start()] + "".join(f"{prints[1]}{line}\n" for line in lines)


def _assertion(result: Result, finding: Finding) -> str:
    # `want` is itself rounded, so a result within budget may be half an ULP further from it.
    steps = math.floor((finding.budget or 0.0) + 0.5) if (finding.budget or 0.0) > 0.5 else 0
    allowed, apart = steps * (sizes.spacing(result, finding) or 0.0), sizes.distance(finding)
    if not 0 < allowed < math.inf or finding.kind == "signed_zero" or apart == 0:
        return "np.testing.assert_equal(got, want)"
    if apart is not None and allowed >= apart:
        allowed = apart * 0.99
    return f"assert np.abs(got - want) <= {allowed!r}, (got, want)"


def _literal(written: Scalar | None) -> str:
    if isinstance(written, list):
        return f"complex({', '.join(map(_literal, written))})"
    value = number(written)
    return f"float({str(value)!r})" if isinstance(value, float) and not math.isfinite(value) else repr(value)


def _justification(result: Result, finding: Finding, environment: Environment) -> str:
    name, dtype = markdown_code(result.op), markdown(sizes.output_dtype(result))
    sentences = [f"{name} is defined as {markdown_code(result.definition)}."] if result.definition else []
    if finding.kind in _EXPECTATIONS:
        return " ".join([*sentences, _EXPECTATIONS[finding.kind]])
    quantity = "result" if result.check == Check.FORWARD else "derivative"
    if result.diagnosed and finding.want is None:
        return f"{name} should give a finite {quantity} on this input."
    if result.compared:
        return f"`want` is the {quantity} of {name} when its operations are done in higher precision."
    if finding.kind in ("special", "signed_zero", "branch_cut") and result.check == Check.FORWARD:
        source = {"": "", "limits": " (the function's limits)"}.get(result.standard, f" ({result.standard})")
        rule = f"The rules for its special values{markdown(source)}"
        return " ".join([*sentences, f"{rule} fix the result at this input, the sign of a zero included."])
    sentences.append(f"`want` is the exact {quantity} at this very input, as the nearest {dtype}.")
    sentences.append("It was computed without the code under test" + _rechecked(result, finding, environment) + ".")
    if result.check != Check.FORWARD:
        sentences.append("The derivative comes from the definition, not from finite differences.")
    return " ".join(sentences)


def _rechecked(result: Result, finding: Finding, environment: Environment) -> str:
    """Only the float results of elementwise formulas go to mpmath."""
    if not finding.inputs or "dtype" in result.params or sizes.spacing(result, finding) is None:
        return ""
    return f", in high precision with mpmath {markdown(environment.oracle.get('mpmath', ''))}".rstrip()


def _versions(result: Result, environment: Environment) -> list[str]:
    lines = []
    if info := environment.backends.get(result.backend):
        lines.append(f"{overview.backend_text(result.backend, info)}, in {result.mode} mode")
        lines += [f"{name} {version}" for name, version in info.imports.items() if name != result.backend]
        lines += [f"{name} = {value}" for name, value in info.settings.items()]
    named = {
        "Python ": environment.python,
        "System: ": environment.platform,
        "CPU: ": environment.cpu,
        "Found by op-conformance ": environment.conformance,
    }
    return [*lines, *(name + value for name, value in named.items() if value)]
