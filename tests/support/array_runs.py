"""Runs cases of the whole-array families for the tests, without a pool of workers."""

import json
import shlex
import subprocess
import sys
from functools import cache
from importlib.metadata import PackageNotFoundError, version

import pytest

from conformance.backends import registry
from conformance.backends.protocol import Target
from conformance.backends.user_code.live import pack
from conformance.engine.constant_rows import shortened
from conformance.engine.model import Model
from conformance.engine.sampler import Sampler
from conformance.families.array_question import Question
from conformance.families.case import Case
from conformance.formats import FORMATS
from conformance.runner.executor import Executor
from conformance.runner.plan import plan
from conformance.runner.request import Options, resolve


class InProcess(Executor):
    """For NumPy alone, which needs no process of its own."""

    def backend(self, target):
        if self._backend is None:
            self._backend = registry.open_backend(target)
            self._backend.traits = registry.traits(target)
        return self._backend

    def close(self):
        pass


def run(op, dtype, *, backend="numpy", check="forward", kernel=None, **options):
    """The results of a library's own op, or of `kernel` in its place."""
    options = ({"impl": "kernel"} if kernel else {}) | options
    named = Options(backend=backend, op=op, dtype=dtype, check=check, no_cache=True, **options)
    request = resolve(named, pack(kernel) if kernel else None)
    with (InProcess if backend == "numpy" else Executor)(request.settings) as executor:
        results = [executor.run(case) for case in plan(request.selection, request.catalog)]
    assert not [(result.id, result.reason) for result in results if result.status == "error"]
    return results


def truths(formula, dtype, check, *arrays):
    """The exact outputs or derivatives of a formula's first call, flat. The last array may be a cotangent."""
    fmt, form = FORMATS[dtype], formula.call_forms({})[0]
    case = Case(Target("numpy"), formula, None, fmt, check)
    question = next(Question.all_of(formula, case, form, formula.trace(form, fmt)))
    nodes = [*question.traced.inputs.values(), *(node for node, _ in question.extra_inputs)]
    model, inputs = question.model, dict(zip(nodes, arrays, strict=True))
    if len(nodes) == 1 and (short := shortened(model.program.outputs, nodes[0], arrays[0])):
        model, inputs = Model(short.outputs), short.inputs
    return [truth.value for truth in Sampler(model, inputs, ()).truths]


def faults(results):
    return [finding for result in results for finding in result.findings if not finding.tolerated]


def assert_pass(results):
    assert [(f.kind, f.region, f.got, f.want, f.message) for f in faults(results)] == []
    assert all(result.status == "pass" and result.points for result in results)


def assert_caught(results, region=""):
    """Wrong values must be what fails, not an exception of the kernel's."""
    found = faults(results)
    assert {finding.kind for finding in found} <= {"accuracy", "nonfinite", "special", "signed_zero", "spread", "bias"}
    assert any(finding.severity != "minor" and region in finding.region for finding in found)


@cache
def _version(*distributions):
    for name in distributions:
        try:
            return version(name)
        except PackageNotFoundError:
            continue
    return ""


def needs(library, release=""):
    """Skips without the library, or with another release than the one that has the expected fault."""
    found = _version(library, f"{library}-cpu")
    return pytest.mark.skipif(not (found and found.startswith(release)), reason=f"needs {library} {release}")


def rerun(finding, folder):
    """What the finding's command prints, and the findings of the results that it writes, if any."""
    words = shlex.split(finding.rerun)
    done = subprocess.run([sys.executable, "-m", *words], cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode in (0, 1), done.stderr
    path = folder / "reports/rerun/results.json"
    results = json.loads(path.read_text())["results"] if path.exists() else []
    return done.stdout, [finding for result in results for finding in result["findings"]]
