"""Each known fault's witness still shows it, in the versions of the libraries that `constraints.txt` names."""

import re
import shlex
from dataclasses import replace
from pathlib import Path

import pytest

from conformance.backends import registry
from conformance.cli.commands import conformance
from conformance.files import shipped
from conformance.judge.known.file import read_causes
from conformance.judge.known.symptoms import symptoms_of
from conformance.runner.evaluate import PointQuestion, answers
from conformance.runner.executor import Executor
from conformance.runner.request import Options, options_from, resolve

CONSTRAINTS = (Path(__file__).parents[2] / "constraints.txt").read_text()
PINNED = dict(re.findall(r"^(\w+)(?:-cpu)?==(\S+)", CONSTRAINTS, re.MULTILINE))
# One input of these libraries takes milliseconds. A whole case, or a library that compiles, takes far longer.
QUICK = ("numpy", "scipy")


def witnesses():
    for path in sorted(shipped("known").glob("*.toml")):
        for cause in sorted(read_causes(path), key=lambda cause: cause.modes):
            target = f"{path.stem}:{cause.modes.split()[0]}"
            is_quick = path.stem in QUICK and cause.witness.startswith("eval") and cause.kind != "hang"
            name = "-".join([target, cause.ops[0], cause.kind, cause.severity, cause.inputs])
            yield pytest.param(target, cause, id=name, marks=[] if is_quick else [pytest.mark.slow])


@pytest.fixture(scope="module")
def executor():
    with Executor(resolve(Options(backend="numpy")).settings) as running:
        yield running


def replay(target, witness, executor):
    """As the command does, but with one process for each library."""
    name, *words = shlex.split(witness)
    given = conformance.commands[name].make_context(name, [*words, "--backend", target]).params
    if name == "run":
        cases = resolve(options_from(given, scoped=True)).cases()
        return map(executor.run, cases)
    wrt = given.pop("wrt")
    wrt = wrt and tuple(map(int, wrt.split(",")))
    question = PointQuestion(given.pop("values"), wrt, *map(given.pop, ("cotangent", "length", "layout")))
    given["op"] = (given.pop("name"),)
    cases = resolve(options_from(given)).cases()
    return (answer.result for case in cases for answer in answers(case, question, executor))


def is_of(cause, result, symptom):
    # `eval` does not say at which inputs a call failed, since it has only one.
    if cause.kind in ("hang", "crash", "exception"):
        symptom = replace(symptom, inputs=cause.inputs)
    are_alike = (symptom.inputs == "extreme", symptom.severity) == (cause.inputs == "extreme", cause.severity)
    return are_alike and cause.explains(result, symptom)


@pytest.mark.parametrize(("target", "cause"), list(witnesses()))
def test_the_witness_shows_its_cause(target, cause, executor):
    library = target.partition(":")[0]
    if not registry.installed(library):
        pytest.skip(f"needs {library}")
    info = executor.backend(*registry.targets([target])).info
    if info.version.partition("+")[0] != PINNED[library]:
        pytest.skip(f"needs {library} {PINNED[library]}")
    found = (
        (result, symptom)
        for result in replay(target, cause.witness, executor)
        for finding in result.findings
        for symptom in symptoms_of(finding)
    )
    shown = any(is_of(cause, *each) for each in found)
    if not shown and (seen_on := cause.seen_on or "AVX2") != info.cpu_path:
        pytest.skip(f"seen on {seen_on}, and this is {info.cpu_path}")
    assert shown
