"""A comparison in a process of its own, so that a kernel that crashes or hangs gets a finding."""

import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from conformance.backends.user_code import search_path
from conformance.comparing.answers import Fault
from conformance.comparing.driver import Comparison, Outcome
from conformance.comparing.libraries.base import Called
from conformance.comparing.options import Options, Subject
from conformance.errors import UsageError
from conformance.isolation.child import Child, attach, describe_exit
from conformance.isolation.messages import Refusal

# Each costs a new start. After this many, the kernel's further calls count as ending the same way.
MOST_RESTARTS = 3


@dataclass(frozen=True)
class Job:
    load: Callable[[], Subject]  # it must pickle
    options: Options
    path: list[str]
    known: Mapping[str, Fault]  # how these calls ended in an earlier process


def run_isolated(load: Callable[[], Subject], options: Options, timeout: float) -> Outcome:
    known: dict[str, Fault] = {}
    while True:
        child = Child("conformance.comparing.worker", one_thread=False)
        try:
            child.connection.send(Job(load, options, search_path.callers(), known))
            ended = _follow(child, timeout)
        finally:
            child.kill()
        if isinstance(ended, Outcome):
            return ended
        known[ended[0]] = ended[1]


def _follow(child: Child, timeout: float) -> Outcome | tuple[str, Fault]:
    """The worker sends a call's name before the call, and an empty one after it."""
    calling = ""
    while child.connection.poll(timeout if calling else None):
        try:
            message = child.connection.recv()
        except (EOFError, OSError):
            how = f"{describe_exit(child.process.wait())} {child.last_error_line()}".strip()
            if not calling:
                raise UsageError(f"the comparison ended outside the kernel: {how}") from None
            return calling, Fault("crash", how)
        if isinstance(message, Refusal):
            raise UsageError(message.message)
        if isinstance(message, Outcome):
            return message
        calling = message
    return calling, Fault("hang", f"no answer within {timeout:g} seconds")


def serve() -> None:
    parent = attach()
    job: Job = parent.recv()
    search_path.inherit(job.path)
    met: list[str] = []

    def watch(name: str, call: Callable[[], Called | Fault]) -> Called | Fault:
        if name in job.known:
            met.append(name)
            return job.known[name]
        if len(met) >= MOST_RESTARTS:
            return Fault(job.known[met[-1]].kind, f"not called, after {MOST_RESTARTS} calls that crashed or hung")
        parent.send(name)
        called = call()
        parent.send("")
        return called

    try:
        parent.send(Comparison(job.load(), job.options, watch).run())
    except UsageError as error:
        parent.send(Refusal(str(error)))


def unpacked(content: bytes) -> Subject:
    """What `live.pack` made of a subject."""
    search_path.put_first()
    try:
        subject: Subject = pickle.loads(content).load()
    except Exception as error:
        raise UsageError(f"the kernel, the reference or the arguments cannot be loaded in a worker: {error}") from None
    return subject
