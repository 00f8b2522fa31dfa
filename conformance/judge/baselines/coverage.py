"""A baseline excuses faults. It never excuses a case that goes unjudged."""

from collections import defaultdict
from collections.abc import Sequence

from conformance.judge.baselines import scopes
from conformance.judge.baselines.baseline import Baseline, refusals_of
from conformance.results import BackendInfo, Environment, Finding, Result, Scope

UNEXCUSED = "a baseline cannot excuse that"


def fail_unjudged(result: Result, message: str, why: str, region: str = "any") -> None:
    result.findings.append(
        Finding(kind="not_judged", severity="wrong", region=region, message=message, standing_why=why)
    )
    result.status = "fail"


def require_what_was_judged(result: Result, baseline: Baseline, info: BackendInfo, scope: Scope) -> None:
    before = baseline.judged_as(baseline.key_for(result))
    # What a library supports says nothing of the user's code, nor the reverse.
    if before is None or bool(before.impl) != bool(info.impl):
        return
    then = baseline.scope_of(result.backend)
    if then != scope and not result.was_judged and scopes.lacks_inputs(result):
        return
    # An earlier release kept no other refusals of a comparison than those of layouts.
    refused = result.refused if baseline.is_older(result.backend) else refusals_of(result)
    if not result.was_judged:
        fail_unjudged(result, result.reason, "the baseline lists this case as judged")
    elif then.shapes == scope.shapes and (lost := [part for part in refused if part not in before.refused]):
        said = (why for why in result.not_judged_why if why.startswith("refused"))
        message = next(said, "the kernel now raises there" if result.compared else result.reason)
        fail_unjudged(result, message, "the baseline lists no such refusal", " or ".join(lost))


def require_the_users_code(result: Result, baseline: Baseline, info: BackendInfo) -> None:
    """Without `--impl`, the library would pass in the place of the code that the baseline is for."""
    if info.impl or result.compared:
        return
    before = baseline.judged_as(baseline.key_for(result))
    impls = {before.impl} if before else baseline.impls_of(result.op)
    if impls and all(impls):
        message = f"this run checked {result.backend}'s own function; give --impl, or another baseline"
        fail_unjudged(result, message, f"the baseline has {result.op} of {min(impls)}")


def require_a_value(result: Result) -> None:
    """Of a comparison, and of a case that a hang or a crash ended."""
    has_ended = any(finding.kind in ("hang", "crash") for finding in result.findings)
    if _has_only_excuses(result) and (result.compared or has_ended):
        fail_unjudged(result, "no call gave a value to compare", UNEXCUSED)


def require_a_value_of_each_function(results: Sequence[Result], environment: Environment) -> None:
    """The user's function may be known to raise for some dtypes, but not for all that were tried."""
    functions: dict[tuple[str, ...], list[Result]] = defaultdict(list)
    for result in results:
        if environment.backends.get(result.backend, BackendInfo()).impl:
            functions[result.backend, result.mode, result.op, result.check].append(result)
    for cases in functions.values():
        if not any(result.points for result in cases):
            for result in filter(_has_only_excuses, cases):
                fail_unjudged(result, "no call gave a value to compare, in any dtype", UNEXCUSED)


def _has_only_excuses(result: Result) -> bool:
    return result.status in ("known", "unreviewed") and not result.points
