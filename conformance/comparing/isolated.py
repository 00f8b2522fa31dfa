"""A kernel in a process of its own, where it can crash or hang, and cannot change the reference or the example."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from conformance.backends.protocol import Failure
from conformance.backends.user_code import live, search_path
from conformance.comparing.answers import AnswerFault
from conformance.comparing.example import UserExample
from conformance.comparing.kernel import KernelFacts, Study
from conformance.comparing.options import DEFAULT_TIMEOUT, CompareOptions, FunctionPair
from conformance.errors import UsageError
from conformance.formats import Array
from conformance.isolation.supervisor import Supervisor
from conformance.libraries.caller import Called, FunctionCall

# Each costs a new start. After this many, the kernel is not called any more.
MOST_RESTARTS = 3
MOST_SECONDS = 10**6
# Importing a kernel may compile it, so a short timeout for its calls does not hold for that.
LEAST_SECONDS_TO_LOAD = DEFAULT_TIMEOUT
_LOADED = "the kernel, the reference or the example"


@dataclass(frozen=True)
class Job:
    # It must pickle. It gives the subject, perhaps without its kernel, and a function that gives it whole.
    load: Callable[[], tuple[FunctionPair, Callable[[], FunctionPair]]]
    options: CompareOptions
    path: list[str]


@dataclass(frozen=True)
class KernelRequest:
    """A call, without the parts that the worker has of its own."""

    example: int
    changed: dict[int, Array]
    call: FunctionCall
    study: Study | None = None  # in the place of a plain call


class IsolatedKernel:
    def __init__(self, job: Job, timeout: float) -> None:
        if not (isinstance(timeout, int | float) and 0 < timeout <= MOST_SECONDS):
            raise UsageError(f"the timeout must be over 0 and at most {MOST_SECONDS:,} seconds, not {timeout!r}")
        self._timeout, self._seconds_to_load = timeout, max(timeout, LEAST_SECONDS_TO_LOAD)
        self._ended, self.given_up = 0, ""
        self._examples: Sequence[UserExample] = ()
        self._supervisor = Supervisor("conformance.comparing.worker", job, one_thread=False)

    def wait(self) -> None:
        """Until the worker has loaded everything."""
        self.facts: KernelFacts = self._supervisor.load(_LOADED, self._seconds_to_load)

    def adopt(self, examples: Sequence[UserExample]) -> None:
        """From now on, the worker's examples have the values of these."""
        self._examples = examples
        self._supervisor.start(_LOADED, [example.contents() for example in examples], self._seconds_to_load)

    def _ask(self, example: int, call: FunctionCall, study: Study | None, seconds: float) -> Any:
        if not self._supervisor.is_running:
            self.wait()
            self.adopt(self._examples)
        pairs = enumerate(zip(call.leaves, call.values, strict=True))
        changed = {at: values for at, (leaf, values) in pairs if values is not leaf.values}
        bare = replace(call, leaves=(), values=(), arguments=None, state=None)
        return self._supervisor.ask(KernelRequest(example, changed, bare, study), seconds)

    def study(self, example: int, call: FunctionCall, study: Study) -> object:
        """It makes many calls, so a short timeout does not hold for it."""
        answer = self._ask(example, call, study, self._seconds_to_load)
        return AnswerFault(answer.kind, answer.message) if isinstance(answer, Failure) else answer

    def call(self, example: int, call: FunctionCall) -> Called | AnswerFault:
        answer: Called | AnswerFault | Failure = self._ask(example, call, None, self._timeout)
        called = AnswerFault(answer.kind, answer.message) if isinstance(answer, Failure) else answer
        if isinstance(called, AnswerFault) and called.kind in ("crash", "hang"):
            # The worker may still run, if it has only found itself broken.
            self._supervisor.stop()
            self._ended += 1
            if self._ended == MOST_RESTARTS:
                self.given_up = f"{MOST_RESTARTS} calls crashed or hung"
        return called

    def finish(self) -> None:
        """The worker may still have something to refuse."""
        if self._supervisor.is_running:
            self._supervisor.ask(None, self._timeout)

    def close(self) -> None:
        self._supervisor.close()


@contextmanager
def isolated_kernel(
    load: Callable[[], tuple[FunctionPair, Callable[[], FunctionPair]]], options: CompareOptions, timeout: float
) -> Iterator[IsolatedKernel]:
    """It has only begun to load. `wait` and then `adopt` make it ready."""
    kernel = IsolatedKernel(Job(load, options, search_path.callers()), timeout)
    try:
        yield kernel
    finally:
        kernel.close()


def unpacked(content: bytes) -> tuple[FunctionPair, Callable[[], FunctionPair]]:
    """What `live.pack` made of a subject."""
    subject, _ = live.unpack(content, "the kernel, the reference or the arguments")
    return subject, lambda: subject
