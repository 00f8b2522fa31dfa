"""The process that holds a backend. It imports the library, then forks a copy to do the computing.

The original never computes, so forking it is safe, and a copy that dies is replaced in milliseconds.
"""

import gc
import os
import resource
import signal
import socket
import traceback
import warnings
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from conformance.backends import registry, search_path
from conformance.backends.protocol import Call, Failure, Imported, Outcome, Target, Values
from conformance.errors import UsageError
from conformance.runner.child import attach


def main() -> None:
    control = attach()
    target, callers_path = control.recv()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    warnings.simplefilter("ignore")
    search_path.inherit(callers_path)
    # A framework's import makes millions of objects and no garbage. Frozen, they cost a copy no time either.
    gc.disable()
    try:
        registry.preload(target)
    except UsageError as error:
        control.send(str(error))
        return
    gc.freeze()
    gc.enable()
    control.send(None)
    with socket.socket(fileno=os.dup(control.fileno())) as courier:
        while (order := socket.recv_fds(courier, 1, 1))[1]:
            descriptors = order[1]
            if order[0] == b"m":
                # Small floats are in use. Each copy would else spend a second of some call's time on this.
                import ml_dtypes  # noqa: F401
            if (pid := os.fork()) == 0:
                try:
                    _serve(target, Connection(descriptors[0]))
                except EOFError:
                    pass
                except BaseException:
                    traceback.print_exc()
                os._exit(1)
            os.close(descriptors[0])
            control.send(pid)
            control.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _serve(target: Target, connection: Connection) -> None:
    wants_info = connection.recv()
    try:
        backend = registry.open_backend(target)
    except UsageError as error:
        connection.send(error)
        return
    connection.send(backend.info() if wants_info else None)
    imported = len(search_path.imported_by_user)
    while True:
        method, arguments = connection.recv()
        if method == "run" and arguments[0].row_seconds:
            answer = _run_rows(backend, arguments[0], connection)
        elif callable(method):
            answer = method(backend, *arguments)
        else:
            answer = getattr(backend, method)(*arguments)
        if imported != len(search_path.imported_by_user):
            connection.send(Imported(backend.imported_versions()))
            imported = len(search_path.imported_by_user)
        connection.send(answer)


def _run_rows(backend: Any, call: Call, connection: Connection) -> Outcome:
    """Row by row, saying which is next. A row that raises does not spare the others, which may crash."""
    outcomes: list[Outcome] = []
    for row in range(len(call.args[0])):
        connection.send(row)
        part = slice(row, row + 1)
        seed = None if call.seed is None else call.seed[part]
        # The first row pays for any compilation. The signal's default action ends even a loop in C.
        signal.setitimer(signal.ITIMER_PROF, (call.row_seconds or 0) if row else 0)
        outcome = backend.run(replace(call, args=tuple(a[part] for a in call.args), seed=seed, row_seconds=None))
        signal.setitimer(signal.ITIMER_PROF, 0)
        outcomes.append(replace(outcome, row=row) if isinstance(outcome, Failure) else outcome)
    values = [outcome for outcome in outcomes if isinstance(outcome, Values)]
    if len(values) < len(outcomes):
        return next(outcome for outcome in outcomes if isinstance(outcome, Failure))
    columns = zip(*(outcome.arrays for outcome in values), strict=True)
    joined = [np.concatenate(column) if isinstance(column[0], np.ndarray) else column[0] for column in columns]
    return replace(values[0], arrays=joined)


if __name__ == "__main__":
    main()
