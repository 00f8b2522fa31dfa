"""The kernel's side of a comparison: it makes the calls, and says how each one ended."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Protocol

from conformance.backends.refusals import describe
from conformance.comparing.answers import NOT_MADE, AnswerFault
from conformance.comparing.example import UserExample, defaults_of, name_of
from conformance.comparing.options import FunctionPair
from conformance.comparing.sameness import is_same_code
from conformance.comparing.wrappers import passed_on
from conformance.errors import InterpreterGap
from conformance.inputs.harder import Option
from conformance.libraries.caller import Called, FunctionCall, Pairing
from conformance.libraries.choice import guarding

# Under Triton's interpreter, another call may take this many times the example's loads and stores, or a second's worth.
_TIMES_THE_EXAMPLE, _FEW_ACCESSES = 4, 2000


@dataclass(frozen=True)
class KernelFacts:
    name: str
    is_the_reference: bool
    pairings: list[Pairing]  # by example
    defaults: dict[str, Option]
    passed_on: frozenset[int]  # the constants of a lambda around it


class Kernel(Protocol):
    facts: KernelFacts
    given_up: str  # why it is not called any more

    def call(self, example: int, call: FunctionCall) -> Called | AnswerFault: ...


class LocalKernel:
    """In this process, which it may leave broken."""

    def __init__(self, subject: FunctionPair, examples: Sequence[UserExample]) -> None:
        self._subject, self._examples, self.given_up, self._accesses = subject, examples, "", 0
        self._worked: tuple[int, FunctionCall, str] | None = (
            None  # the first call that returned, and its backward error
        )
        self.facts = KernelFacts(
            subject.kernel_name or name_of(subject.kernel),
            is_same_code(subject.kernel, subject.reference),
            [example.state.pair(subject.kernel) for example in examples],
            defaults_of(subject.kernel),
            passed_on(subject.kernel),
        )

    def call(self, example: int, call: FunctionCall) -> Called | AnswerFault:
        if call.is_optional:
            call = replace(call, most_accesses=max(_TIMES_THE_EXAMPLE * self._accesses, _FEW_ACCESSES))
        called = self._try(example, call)
        if (error := _error_of(called)) and self._is_broken():
            self.given_up = "a call left the device or the process broken"
            return AnswerFault(
                "crash", f"{error}\nafter this call the example raises too, as after an illegal memory access"
            )
        if isinstance(called, Called) and not self._worked:
            self._worked, self._accesses = (example, call, called.backward_error), called.accesses
        return called

    def _try(self, example: int, call: FunctionCall) -> Called | AnswerFault:
        try:
            return self._examples[example].library.call(self._subject.kernel, call, self._subject.reference)
        except InterpreterGap:
            if call.is_optional:
                return NOT_MADE
            raise
        except Exception as error:
            return AnswerFault("exception", describe(error))

    def _is_broken(self) -> bool:
        """An exception is taken for a refusal only if the kernel still works afterwards."""
        if not self._worked:
            return False
        example, call, backward_error = self._worked
        again = self._try(example, call)
        return isinstance(again, AnswerFault) or bool(again.backward_error and not backward_error)


def _error_of(called: Called | AnswerFault) -> str:
    return called.message if isinstance(called, AnswerFault) else called.backward_error


@contextmanager
def local_kernel(subject: FunctionPair, examples: Sequence[UserExample]) -> Iterator[LocalKernel]:
    with guarding([("", subject.kernel), *(named for example in examples for named in example.objects)]):
        yield LocalKernel(subject, examples)
