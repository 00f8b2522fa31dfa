"""A tally is plain data."""

import msgspec
import numpy as np

from conformance.families import family_of
from conformance.judge.findings import findings
from conformance.judge.scored import Point
from conformance.judge.tally import Tally
from conformance.runner.attempt import CaseAttempt
from conformance.runner.executor import Executor
from conformance.runner.request import Options, resolve


def test_saved_and_merged_tallies_give_the_findings_of_one(tmp_path):
    (tmp_path / "kernels.py").write_text("import numpy as np\ndef expm1(x): return np.exp(x) - 1\n")
    options = Options(backend="numpy", impl=str(tmp_path / "kernels.py"), dtype="float32", check="forward")
    request = resolve(options)
    (case,) = request.cases()
    with Executor(request.settings) as executor, np.errstate(all="ignore"):
        context = executor.context(case.target)
        trials = list(family_of(case.op).trials(case, context))
        whole, first, second = (tally_of(case, context, part) for part in (trials, trials[:1], trials[1:]))
    merged, later = (msgspec.msgpack.decode(msgspec.msgpack.encode(each), type=Tally) for each in (first, second))
    assert accuracy_findings(merged) == accuracy_findings(first) != []
    merged.absorb(later)
    assert merged.points == whole.points > first.points
    assert merged.worst.error == whole.worst.error
    assert accuracy_findings(merged) == accuracy_findings(whole)


def tally_of(case, context, trials):
    attempt = CaseAttempt(case, context)
    attempt.make(trials)
    return attempt.tally


def accuracy_findings(tally):
    return [(f.region, f.error, f.count) for f, _ in findings(tally, ()) if f.kind == "accuracy"]


def test_a_call_that_always_fails_is_shown_at_ordinary_inputs():
    tally = Tally()
    for label in ("huge, short", "ordinary, short", "tiny, short"):
        tally.fail_call("exception", label, Point(message=f"ValueError: on {label}"), cause="ValueError")
    ((finding, _),) = findings(tally, ())
    assert finding.message == "ValueError: on ordinary, short"
