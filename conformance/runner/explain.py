"""The stage after judging: narrows each finding to a witness, and writes its rerun command and its reproducer."""

import shlex
from collections.abc import Callable, Sequence

from msgspec import structs

from conformance.backends.protocol import Replay
from conformance.families.case import Case, Explainer, Settings, Witness
from conformance.judge.findings import findings
from conformance.judge.tally import Tally
from conformance.results import TOGETHER, Finding, Params, params_text


def explained_findings(
    case: Case, tally: Tally, explain: Explainer, settings: Settings, reproducer: Callable[[Replay], str]
) -> list[Finding]:
    explained = []
    for finding, point in findings(tally, settings.profile.tolerate):
        witness = Witness() if finding.kind == "no_gradient" else explain(finding, point)
        if finding.kind in TOGETHER:
            # The point passes alone, so only the whole case shows the fault again.
            witness.why, witness.eval_arguments = "on average, for a sound kernel", None
        fields = {key: value for key, value in vars(witness).items() if key in Finding.__struct_fields__}
        script = reproducer(witness.replay) if witness.replay and not finding.tolerated else ""
        rerun = rerun_command(case, settings, witness.eval_arguments)
        explained.append(structs.replace(finding, **fields, rerun=rerun, reproducer=script))
    return explained


def rerun_command(case: Case, settings: Settings, eval_arguments: Sequence[str] | None) -> str:
    """`eval` for a point, and `run` for the whole case. Empty for a callable that has no name to import."""
    target = case.target
    if target.function is not None:
        return ""
    if eval_arguments is None:
        words = ["run", "--op", case.op.name, *_params(case.params)]
        words += ["--seed", str(settings.seed)] * bool(settings.seed) + ["--no-baseline"] * (not target.impl)
        # Not over the report that gave this command.
        words += ["--quick"] * settings.quick + ["--out", "reports/rerun"]
    else:
        words = ["eval", case.op.name, *eval_arguments]
    backend = target.backend if target.mode == "eager" else f"{target.backend}:{target.mode}"
    words += ["--dtype", case.fmt.name, "--check", case.check, "--backend", backend]
    words += ["--device", target.device] * (target.device != "cpu") + ["--tf32"] * target.tf32
    words += ["--impl", target.impl] * bool(target.impl)
    return shlex.join(["conformance", *words, *settings.rerun_options])


def _params(params: Params) -> list[str]:
    return [word for key, value in params.items() for word in ("--param", params_text({key: value}))]
