"""What `conformance eval` prints."""

from collections.abc import Sequence
from itertools import groupby

from conformance.formats import Array, decimal, format_of, typed
from conformance.judge.tally import BLIND
from conformance.report.text import printable
from conformance.results import Check, params_text
from conformance.runner.evaluate import Evaluation


def _value(value: Array) -> str:
    fmt = format_of(value.dtype)
    written, short = typed(fmt.encode(value[0])), decimal(value[0])
    return f"{short} ({written})" if fmt.inexact and written != short else short


def _heading(answer: Evaluation) -> str:
    result = answer.result
    wrt = f"wrt {','.join(map(str, answer.wrt))}" if answer.wrt else ""
    return " ".join(filter(None, [result.op, result.check, result.dtype, params_text(result.params), wrt]))


def _verdict(answer: Evaluation) -> str:
    result = answer.result
    if result.findings:
        finding = max(result.findings, key=lambda finding: not finding.tolerated)
        word = "tolerated" if finding.tolerated else "FAIL"
        return " ".join(filter(None, [f"{word}: {finding.kind}, {finding.severity}", finding.message]))
    if answer.got is not None:
        if result.points:
            return "pass"
        return f"not judged: {BLIND}" if answer.is_blind else "not judged"
    return f"{result.status}: {result.reason}"


def evaluation_text(answers: Sequence[Evaluation], argument_names: Sequence[str]) -> str:
    blocks = []
    for heading, group in groupby(sorted(answers, key=_heading), _heading):
        members = list(group)
        first = members[0]
        seed = "tangent" if first.result.check in (Check.JVP, Check.JVP2) else "cotangent"
        rows = [(name, _value(value)) for name, value in zip([*argument_names, seed], first.inputs, strict=False)]
        want = "not judged: the op leaves this input open, or has no finite derivative here"
        if first.want is not None:
            want = _value(first.want)
            want += "" if first.also_right is None else f" to {_value(first.also_right)}, at a kink"
        rows.append(("want", want))
        for answer in members:
            parts = [] if answer.got is None else [f"got {_value(answer.got)}"]
            if answer.error is not None:
                budget = f", budget {answer.budget:.3g}" if answer.budget else ""
                parts.append(f"error {answer.error:.3g} ULP{budget}")
            result = answer.result
            name = result.backend if result.mode == "eager" else f"{result.backend}:{result.mode}"
            rows.append((name, "  ".join([*parts, _verdict(answer)])))
        width = max(len(name) for name, _ in rows)
        blocks.append("\n".join([heading, *(printable(f"  {name:<{width}}  {text}") for name, text in rows)]))
    return "\n\n".join(blocks)
