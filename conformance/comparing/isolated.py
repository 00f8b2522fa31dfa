"""A kernel in a process of its own, where it can crash or hang, and cannot change the reference or the example."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from conformance.backends.refusals import describe
from conformance.backends.user_code import search_path
from conformance.comparing.answers import AnswerFault
from conformance.comparing.example import UserExample
from conformance.comparing.kernel import KernelFacts
from conformance.comparing.options import DEFAULT_TIMEOUT, CompareOptions, FunctionPair
from conformance.errors import UsageError
from conformance.formats import Array
from conformance.isolation.child import Child, describe_exit
from conformance.isolation.messages import Refusal
from conformance.libraries.caller import Called, FunctionCall

# Each costs a new start. After this many, the kernel is not called any more.
MOST_RESTARTS = 3
MOST_SECONDS = 10**6
# Importing a kernel may compile it, so a short timeout for its calls does not hold for that.
LEAST_SECONDS_TO_LOAD = DEFAULT_TIMEOUT
_LOADING = "loading the kernel, the reference and the example"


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


class IsolatedKernel:
    def __init__(self, job: Job, timeout: float) -> None:
        if not (isinstance(timeout, int | float) and 0 < timeout <= MOST_SECONDS):
            raise UsageError(f"the timeout must be over 0 and at most {MOST_SECONDS:,} seconds, not {timeout!r}")
        self._job, self._timeout, self._ended, self.given_up = job, timeout, 0, ""
        self._examples: Sequence[UserExample] = ()
        self._child: Child | None = None
        self._start()

    def _start(self) -> None:
        self._child = Child("conformance.comparing.worker", one_thread=False)
        self._child.connection.send(self._job)

    def wait(self) -> None:
        """Until the worker has loaded everything."""
        self.facts: KernelFacts = self._reply_while_loading()

    def adopt(self, examples: Sequence[UserExample]) -> None:
        """From now on, the worker's examples have the values of these."""
        self._examples = examples
        self._send([example.contents() for example in examples])
        self._reply_while_loading()

    def call(self, example: int, call: FunctionCall) -> Called | AnswerFault:
        if not self._child:
            self._start()
            self.wait()
            self.adopt(self._examples)
        pairs = enumerate(zip(call.leaves, call.values, strict=True))
        changed = {at: values for at, (leaf, values) in pairs if values is not leaf.values}
        self._send(KernelRequest(example, changed, replace(call, leaves=(), values=(), arguments=None, state=None)))
        called: Called | AnswerFault = self._reply(self._timeout)
        if isinstance(called, AnswerFault) and called.kind in ("crash", "hang"):
            self.close()
            self._ended += 1
            if self._ended == MOST_RESTARTS:
                self.given_up = f"{MOST_RESTARTS} calls crashed or hung"
        return called

    def finish(self) -> None:
        """The worker may still have something to refuse."""
        if self._child:
            self._send(None)
            self._reply(self._timeout)

    def close(self) -> None:
        if self._child:
            self._child.kill()
        self._child = None

    def _send(self, message: Any) -> None:
        assert self._child
        try:
            self._child.connection.send(message)
        except OSError:  # it has ended, which the reply will show
            return

    def _reply(self, seconds: float) -> Any:
        assert self._child
        if not self._child.connection.poll(seconds):
            return AnswerFault("hang", f"no answer within {seconds:g} seconds")
        try:
            message = self._child.connection.recv()
        except (EOFError, OSError):
            how, last_line = describe_exit(self._child.process.wait()), self._child.last_error_line()
            return AnswerFault("crash", f"{how}; its last line on stderr: {last_line}" if last_line else how)
        if isinstance(message, Refusal):
            raise UsageError(message.message)
        return message

    def _reply_while_loading(self) -> Any:
        reply = self._reply(seconds := max(self._timeout, LEAST_SECONDS_TO_LOAD))
        if isinstance(reply, AnswerFault) and reply.kind == "hang":
            raise UsageError(f"{_LOADING} took over {seconds:g} seconds; give a longer timeout if it needs that")
        if isinstance(reply, AnswerFault):
            raise UsageError(f"{_LOADING} ended outside the kernel's calls: {reply.message}")
        return reply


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
    search_path.put_first()
    try:
        subject: FunctionPair = pickle.loads(content).load()
    except (Exception, SystemExit) as error:
        reason = str(error) if isinstance(error, UsageError) else describe(error)
        raise UsageError(f"the kernel, the reference or the arguments cannot be loaded in a worker: {reason}") from None
    return subject, lambda: subject
