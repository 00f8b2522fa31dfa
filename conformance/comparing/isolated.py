"""A comparison in a process of its own, so that a kernel that crashes or hangs gets a finding."""

import pickle
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from conformance.backends.refusals import describe
from conformance.backends.user_code import search_path
from conformance.comparing.answers import Fault
from conformance.comparing.driver import Comparison, Outcome
from conformance.comparing.libraries.base import Called
from conformance.comparing.options import DEFAULT_TIMEOUT, Options, Subject
from conformance.errors import UsageError
from conformance.isolation.child import Child, attach, describe_exit
from conformance.isolation.messages import Refusal
from conformance.results import Result

# Each costs a new start. After this many, the kernel is not called any more.
MOST_RESTARTS = 3
MOST_SECONDS = 10**6
# Importing a kernel may compile it, so a short timeout for its calls does not hold for that.
LEAST_SECONDS_TO_LOAD = DEFAULT_TIMEOUT
_LOADING = "loading the kernel, the reference and the example"


@dataclass(frozen=True)
class Job:
    load: Callable[[], Subject]  # it must pickle
    options: Options
    path: list[str]
    known: Mapping[str, Fault]  # how these calls ended in an earlier process


def run_isolated(load: Callable[[], Subject], options: Options, timeout: float) -> Outcome:
    if not (isinstance(timeout, int | float) and 0 < timeout <= MOST_SECONDS):
        raise UsageError(f"the timeout must be over 0 and at most {MOST_SECONDS:,} seconds, not {timeout!r}")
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
    calling, patience = _LOADING, {_LOADING: max(timeout, LEAST_SECONDS_TO_LOAD), "": None}
    while child.connection.poll(patience.get(calling, timeout)):
        try:
            message = child.connection.recv()
        except (EOFError, OSError):
            how, last_line = describe_exit(child.process.wait()), child.last_error_line()
            how += f"; its last line on stderr: {last_line}" * bool(last_line)
            if calling in (_LOADING, ""):
                raise UsageError(f"{calling or 'the comparison'} ended outside the kernel's calls: {how}") from None
            return calling, Fault("crash", how)
        if isinstance(message, Refusal):
            raise UsageError(message.message)
        if isinstance(message, Outcome):
            return message
        calling = message
    if calling == _LOADING:
        raise UsageError(f"{_LOADING} took over {patience[_LOADING]:g} seconds; give a longer timeout if it needs that")
    return calling, Fault("hang", f"no answer within {timeout:g} seconds")


def serve() -> None:
    parent = attach()
    job: Job = parent.recv()
    search_path.inherit(job.path)
    met: list[str] = []
    skipped: list[str] = []

    def watch(name: str, call: Callable[[], Called | Fault]) -> Called | Fault:
        if name in job.known:
            met.append(name)
            return job.known[name]
        if len(met) >= MOST_RESTARTS:
            skipped.append(name)
            return Fault(job.known[met[-1]].kind, f"not called, after {MOST_RESTARTS} calls that crashed or hung")
        parent.send(name)
        called = call()
        parent.send("")
        return called

    try:
        subject = job.load()
        parent.send("")
        outcome = Comparison(subject, job.options, watch).run()
    except UsageError as error:
        parent.send(Refusal(str(error)))
        return
    for result in outcome.results if skipped else ():
        _forget(result, skipped)
    parent.send(outcome)


def _forget(result: Result, skipped: Collection[str]) -> None:
    """A call that was not made must not go on record, and into a baseline, as one that failed."""
    for finding in result.findings:
        if finding.kind in ("crash", "hang") and (made := {k: v for k, v in finding.cells.items() if k not in skipped}):
            finding.cells, finding.region, finding.count = made, " or ".join(made), len(made)
    if result.compared:
        result.compared.warnings.append(
            f"after {MOST_RESTARTS} calls that crashed or hung, the other {len(skipped)} were not made"
        )


def unpacked(content: bytes) -> Subject:
    """What `live.pack` made of a subject."""
    search_path.put_first()
    try:
        subject: Subject = pickle.loads(content).load()
    except (Exception, SystemExit) as error:
        reason = str(error) if isinstance(error, UsageError) else describe(error)
        raise UsageError(f"the kernel, the reference or the arguments cannot be loaded in a worker: {reason}") from None
    return subject
