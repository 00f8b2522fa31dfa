"""The stage after judging: narrows each finding to a witness, and writes its rerun command and its reproducer."""

import shlex
from collections.abc import Callable, Sequence

from msgspec import structs

from conformance.backends.protocol import Replay
from conformance.backends.reproducer import with_argument_names
from conformance.errors import OracleError
from conformance.families.case import Case, Explainer, Settings, Witness
from conformance.judge.cells import MildestPoint
from conformance.judge.findings import findings
from conformance.judge.tally import Tally
from conformance.results import SEVERITIES, TOGETHER, Finding, Mildest, Params, params_text


def explained_findings(
    case: Case, tally: Tally, explain: Explainer, settings: Settings, reproducer: Callable[[Replay], str]
) -> list[Finding]:
    def filled(finding: Finding, witness: Witness) -> Finding:
        fields = {key: value for key, value in vars(witness).items() if key in Finding.__struct_fields__}
        script = ""
        if witness.replay and not finding.tolerated:
            script = with_argument_names(reproducer(witness.replay), witness.replay, case.op.argument_names)
        rerun = rerun_command(case, settings, witness.eval_arguments)
        return structs.replace(finding, **fields, rerun=rerun, reproducer=script)

    def at_its_mildest(finding: Finding, mildest: MildestPoint) -> Mildest | None:
        point, severity = mildest.point, SEVERITIES[mildest.severity]
        there = structs.replace(
            finding, severity=severity, plainly_wrong=mildest.plainly_wrong, error=point.error, budget=point.budget,
            message=point.message,
        )  # fmt: skip
        try:
            there = filled(there, explain(there, point))
        except OracleError:  # The verdict rests on the worst point, so this one is only left unshown.
            return None
        return Mildest(**{name: getattr(there, name) for name in Mildest.__struct_fields__})

    explained = []
    for finding, failures in findings(tally, settings.profile.tolerate):
        witness = Witness() if finding.kind == "no_gradient" else explain(finding, failures.witness)
        if finding.kind in TOGETHER:
            # The point passes alone, so only the whole case shows the fault again.
            witness.why, witness.eval_arguments = "on average, for a sound kernel", None
        if (mildest := failures.mildest) and mildest.point.values != failures.witness.values and not finding.tolerated:
            finding.mildest = at_its_mildest(finding, mildest)
        if (gravest := failures.gravest_ordinary) and (not mildest or gravest.gravity > mildest.gravity):
            finding.gravest_ordinary = at_its_mildest(finding, gravest)
        explained.append(filled(finding, witness))
    return explained


def rerun_command(case: Case, settings: Settings, eval_arguments: Sequence[str] | None) -> str:
    """`eval` for a point, and `run` for the whole case. Empty for a callable that has no name to import."""
    target = case.target
    if target.function is not None:
        return ""
    if eval_arguments is None:
        words = ["run", "--op", case.op.name, *_params(case.params)]
        if settings.seed:
            words += ["--seed", str(settings.seed)]
        if not target.impl:
            words.append("--no-baseline")
        if settings.quick:
            words.append("--quick")
        words += ["--out", "reports/rerun"]  # not over the report that gave this command
    else:
        words = ["eval", case.op.name, *eval_arguments]
    backend = target.backend if target.mode == "eager" else f"{target.backend}:{target.mode}"
    words += ["--dtype", case.fmt.name, "--check", case.check, "--backend", backend]
    if target.device != "cpu":
        words += ["--device", target.device]
    if target.tf32:
        words.append("--tf32")
    if target.impl:
        words += ["--impl", target.impl]
    return shlex.join(["conformance", *words, *settings.rerun_options])


def _params(params: Params) -> list[str]:
    return [word for key, value in params.items() for word in ("--param", params_text({key: value}))]
