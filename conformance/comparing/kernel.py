"""The kernel's side of a comparison: it makes the calls, and says how each one ended."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Protocol

from conformance.backends.refusals import describe
from conformance.comparing.answers import NOT_MADE, AnswerFault
from conformance.comparing.example import UserExample, defaults_of, name_of
from conformance.comparing.handing import Handing, other_libraries
from conformance.comparing.options import CompareOptions, FunctionPair
from conformance.comparing.sameness import is_same_code
from conformance.comparing.wrappers import passed_on
from conformance.engine.precision import AS_WRITTEN, PRECISIONS
from conformance.errors import InterpreterGap, UsageError
from conformance.inputs.harder import Option
from conformance.libraries.caller import Called, FunctionCall, Pairing
from conformance.libraries.choice import guarding
from conformance.libraries.graph_function import GraphFunction

# Under Triton's interpreter, another call may take this many times the example's loads and stores, or a second's worth.
_TIMES_THE_EXAMPLE, _FEW_ACCESSES = 4, 2000


@dataclass(frozen=True)
class KernelFacts:
    name: str
    is_the_reference: bool
    pairings: list[Pairing]  # by example
    defaults: dict[str, Option]
    passed_on: frozenset[int]  # the constants of a lambda around it
    has_layers: bool  # and so has the reference
    is_a_port: bool  # one side is in another library, or is an export


# It looks into the kernel, so it runs where that is. It must pickle, and so must what it gives.
Study = Callable[[FunctionPair, FunctionCall, Handing], object]


class Kernel(Protocol):
    facts: KernelFacts
    given_up: str  # why it is not called any more

    def call(self, example: int, call: FunctionCall) -> Called | AnswerFault: ...

    def study(self, example: int, call: FunctionCall, study: Study) -> object:
        """An `AnswerFault` if the kernel does not bear it."""


class LocalKernel:
    """In this process, which it may leave broken."""

    def __init__(self, subject: FunctionPair, examples: Sequence[UserExample], options: CompareOptions) -> None:
        self._subject, self._options, self.given_up, self._accesses = subject, options, "", 0
        # The first call that returned, and its backward error.
        self._worked: tuple[FunctionCall, str] | None = None
        library, is_foreign = examples[0].library, examples[0].is_across_libraries
        self._handing, self._is_first = Handing(examples[0].kernel_library, is_foreign), True
        self.facts = KernelFacts(
            subject.kernel_name or name_of(subject.kernel),
            is_same_code(subject.kernel, subject.reference),
            [Pairing(range(len(x.state.arrays))) if is_foreign else x.state.pair(subject.kernel) for x in examples],
            defaults_of(subject.kernel),
            passed_on(subject.kernel),
            not is_foreign and all(map(library.has_layers, (subject.reference, subject.kernel))),
            is_foreign or any(isinstance(x, GraphFunction) for x in (subject.reference, subject.kernel)),
        )

    def call(self, example: int, call: FunctionCall) -> Called | AnswerFault:
        if call.is_optional:
            call = replace(call, most_accesses=max(_TIMES_THE_EXAMPLE * self._accesses, _FEW_ACCESSES))
        called = self._try(call, self._handing)
        if self._is_first and not _is_whole(called, call):
            called = self._with_other_arrays(call, takes_them=isinstance(called, Called) and called.is_native) or called
        self._is_first = False
        if (error := _error_of(called)) and self._is_broken():
            self.given_up = "a call left the device or the process broken"
            return AnswerFault(
                "crash", f"{error}\nafter this call the example raises too, as after an illegal memory access"
            )
        if isinstance(called, Called) and not self._worked:
            self._worked, self._accesses = (call, called.backward_error), called.accesses
        return called

    def study(self, example: int, call: FunctionCall, study: Study) -> object:
        try:
            return study(self._subject, call, self._handing)
        except Exception as error:
            return AnswerFault("exception", describe(error))

    def _with_other_arrays(self, call: FunctionCall, *, takes_them: bool) -> Called | None:
        """A kernel in fewer bits gets its arguments in them. One of another library needs to be declared.

        With `takes_them`, it has answered in the library that it was given, and only its gradients are lacking.
        """
        precision = PRECISIONS.get(self._options.precision or "", AS_WRITTEN)
        narrow = replace(self._handing, narrows_to=precision.works_in)
        if precision.works_in and isinstance(called := self._try(call, narrow), Called) and _is_whole(called, call):
            self._handing = narrow
            return called
        for other in () if self._options.backend or takes_them else other_libraries(self._handing.library):
            has_gradients = other.library.has_gradients and any(x.argument and x.has_gradient for x in call.leaves)
            asked = call if has_gradients else replace(call, cotangents={})
            if isinstance(called := self._try(asked, other), Called) and called.is_native and _is_whole(called, asked):
                own, name = self._try(asked, self._handing), other.library.name
                if not _is_whole(own, asked):
                    raise UsageError(
                        f"the kernel takes arrays of {name}, and got those of {self._handing.library.name} "
                        f'({_error_of(own) or "it gave no gradient"}); pass backend="{name}" (--backend {name})'
                    )
        return None

    def _try(self, call: FunctionCall, handing: Handing) -> Called | AnswerFault:
        try:
            return handing.call(self._subject.kernel, call, self._subject.reference)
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
        call, backward_error = self._worked
        again = self._try(call, self._handing)
        return isinstance(again, AnswerFault) or bool(again.backward_error and not backward_error)


def _is_whole(called: Called | AnswerFault, call: FunctionCall) -> bool:
    """It returned, and with some gradient if it was asked for one."""
    return isinstance(called, Called) and not (call.cotangents and all(x is None for x in called.gradients.values()))


def _error_of(called: Called | AnswerFault) -> str:
    return called.message if isinstance(called, AnswerFault) else called.backward_error


@contextmanager
def local_kernel(
    subject: FunctionPair, examples: Sequence[UserExample], options: CompareOptions
) -> Iterator[LocalKernel]:
    with guarding([("", subject.kernel), *(named for example in examples for named in example.objects)]):
        yield LocalKernel(subject, examples, options)
