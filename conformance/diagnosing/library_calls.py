"""Judges each call to the library alone, on the inputs that it really got, by the rules of `compare`."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

from conformance.comparing import saved_inputs
from conformance.comparing.driver import Comparison
from conformance.comparing.example import UserExample
from conformance.comparing.options import CompareOptions, FunctionPair
from conformance.diagnosing.attempt import Attempt
from conformance.errors import UsageError
from conformance.inputs.harder import EXAMPLE
from conformance.libraries.graph_function import GraphFunction
from conformance.libraries.recording import LibraryCall
from conformance.results import Check, Finding, Result


@dataclass(frozen=True)
class FaultyCall:
    call: LibraryCall
    result: Result
    finding: Finding

    @property
    def roundings(self) -> float:
        """Its error, in roundings of its result."""
        found = self.result.compared
        return found.error / found.rounding_error if found and found.error and found.rounding_error else 1e6

    @property
    def note(self) -> str:
        whose = "its value" if self.result.check == Check.FORWARD else f"its gradient by {self.result.params['wrt']}"
        said = self.finding.message.splitlines()
        if self.finding.kind == "nonfinite":
            said.insert(0, "it is NaN or infinite")
        return f"{whose} is off on the inputs that it got: {'; '.join(said)}".replace("by arg", "by argument ")


def _calls(attempt: Attempt) -> list[LibraryCall]:
    function, library = attempt.subject.function, attempt.subject.example.library
    if isinstance(function, GraphFunction):
        return function.calls(attempt.call.values)
    return list(import_module(f"conformance.libraries.{library.name}.recording").calls_of(function, attempt.call))


def faulty_calls(attempt: Attempt) -> list[FaultyCall]:
    subject = attempt.subject
    checks = () if attempt.call.cotangents else (Check.FORWARD,)
    found = []
    for call in _calls(attempt):
        options = CompareOptions(checks, (), layouts=False, seed=subject.options.seed, is_one_call=True)
        try:
            results = Comparison(FunctionPair(call.function, call.function, [call.arrays], {}), options).run().results
        except UsageError:  # it cannot be traced alone, so nothing can be said of it
            continue
        for result in results:
            faults = [each for each in result.findings if not each.tolerated and each.got is not None]
            found += [FaultyCall(call, result, finding) for finding in faults[:1]]
    return found


def reproducer(faulty: FaultyCall, attempt: Attempt) -> str:
    """A script for that one call. It is empty if the call cannot be written out."""
    call, subject = faulty.call, attempt.subject
    names = ", ".join(f"x{at}" for at in range(len(call.arrays)))
    setup = (
        f"from math import inf, nan\n\nimport conformance\n{call.imports}\n\n\n"
        f"def op({names}):\n    return {call.expression}\n\n\n"
        "args = (\n" + "".join(f"    {zeros},\n" for zeros in call.zeros) + ")\n"
    )
    scope: dict[str, Any] = {}
    try:
        exec(setup, scope)
        scope["op"](*scope["args"])
        leaves = UserExample(subject.example.library, scope["op"], call.arrays, {}, CompareOptions()).leaves
        inputs = saved_inputs.SavedInputs(EXAMPLE, False, 0, subject.options.seed, {x.name: x.values for x in leaves})
        path = saved_inputs.save(inputs, subject.name, subject.options.inputs_folder)
    except Exception:
        return ""
    replay = f"replay={str(path.resolve())!r}"
    if faulty.finding.kind == "nonfinite":  # a comparison would take that for an overflow of its reference
        return f'{setup}assert all(result.status == "pass" for result in conformance.diagnose(op, args, {replay}))\n'
    return f"{setup}conformance.assert_matches(op, op, args, {replay})\n"
