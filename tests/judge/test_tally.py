"""A tally is plain data."""

import msgspec
import numpy as np

from conformance.families import family_of
from conformance.judge.findings import findings
from conformance.judge.tally import Tally
from conformance.runner.attempt import Attempt
from conformance.runner.executor import Executor
from conformance.runner.request import Options, resolve


def test_saved_and_merged_tallies_give_the_findings_of_one(tmp_path):
    (tmp_path / "kernels.py").write_text("import numpy as np\ndef expm1(x): return np.exp(x) - 1\n")
    options = Options(backend="numpy", impl=str(tmp_path / "kernels.py"), dtype="float32", check="forward")
    request = resolve(options)
    (case,) = request.cases()
    with Executor(request.settings) as executor, np.errstate(all="ignore"):
        context = executor.context(case.target)
        attempt = Attempt(case, context)
        attempt.make(family_of(case.op).trials(case, context))
    saved = msgspec.msgpack.encode(attempt.tally)
    once, twice = (msgspec.msgpack.decode(saved, type=Tally) for _ in range(2))
    twice.absorb(msgspec.msgpack.decode(saved, type=Tally))

    def found(tally):
        return {(f.kind, f.region, f.error): f.count for f, _ in findings(tally, ()) if f.kind == "accuracy"}

    assert found(once) == found(attempt.tally) != {}
    assert twice.points == 2 * once.points
    assert found(twice).keys() == found(once).keys()
