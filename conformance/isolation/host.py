"""The process that holds a backend.

Where it can, it imports the library and then forks a copy to do the computing. The original never computes, so
forking it is safe, and a copy that dies is replaced in milliseconds. Elsewhere it computes itself.
"""

import gc
import importlib
import os
import socket
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import NoReturn

import numpy as np

from conformance.backends import registry, stored_programs
from conformance.backends.base import Backend
from conformance.backends.protocol import Call, Failure, Outcome, Values
from conformance.backends.user_code import search_path, stale_libraries
from conformance.errors import UsageError
from conformance.isolation import loaded_files
from conformance.isolation.channel import Channel, map_file
from conformance.isolation.child import attach
from conformance.isolation.messages import Imported, Open, Refusal, RowStarted, Start, set_variables
from conformance.oracle.cache import programs


def main() -> None:
    control, memory = attach(), map_file(0)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    start: Start = control.recv()
    with suppress(ImportError):  # Windows writes no core files
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    warnings.simplefilter("ignore")
    search_path.inherit(start.search_path)
    # A framework's import makes millions of objects and no garbage. Frozen, they cost a copy no time either.
    gc.disable()
    try:
        registry.preload(start.library)
        _import_ahead(start.keeps or ())
    except UsageError as error:
        control.send(Refusal(str(error)))
        return
    gc.freeze()
    gc.enable()
    control.send({} if start.keeps is None else loaded_files.stamps())
    if not start.forks:
        _serve(Channel(control, memory))
    replaces_a_copy = False
    with socket.socket(fileno=os.dup(control.fileno())) as orders:
        while (order := socket.recv_fds(orders, 1, 1))[1]:
            if order[0] == b"m":
                # Small floats are in use. Each copy would else spend a second of some call's time on this.
                import ml_dtypes  # noqa: F401
            if replaces_a_copy:
                # Where one copy has died, more will, and each would import these anew.
                _import_ahead(registry.late_imports(start.library))
            if (pid := os.fork()) == 0:
                _serve(Channel(Connection(order[1][0]), memory))
            os.close(order[1][0])
            control.send(pid)
            control.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            replaces_a_copy = True


def _import_ahead(modules: Sequence[str]) -> None:
    for module in modules:
        # A copy that needs it will meet the same error.
        with suppress(Exception):
            importlib.import_module(module)


def _open(order: Open) -> Backend:
    set_variables(order.variables)
    # The original may have listed a folder before the user wrote a module into it.
    importlib.invalidate_caches()
    stored_programs.store = programs() if order.keeps_programs else None
    backend: Backend = registry.open_backend(order.target)
    return backend


def _serve(channel: Channel) -> NoReturn:
    try:
        backend = _open(channel.receive())
        channel.send(None)
        while True:
            imported, request = len(search_path.imported_by_user), channel.receive()
            by_rows = request.function is Backend.run and request.arguments[0].row_seconds
            answer = _run_rows(backend, request.arguments[0], channel) if by_rows else request.answer(backend)
            stale_libraries.require_none_loaded()
            if imported != len(search_path.imported_by_user):
                answer = Imported(answer, backend.imported_versions())
            channel.send(answer, lend=request.lends)
    except UsageError as error:
        channel.send(Refusal(str(error)))
    except EOFError:
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _run_rows(backend: Backend, call: Call, channel: Channel) -> Outcome:
    """Row by row, saying which is next. A row that raises does not spare the others, which may crash."""
    outcomes: list[Outcome] = []

    def start_clock(*, running: bool) -> None:
        # The first row pays for any compilation.
        channel.send(RowStarted(len(outcomes), call.row_seconds if running and outcomes else None))

    @contextmanager
    def off_the_clock() -> Iterator[None]:
        start_clock(running=False)
        try:
            yield
        finally:
            start_clock(running=True)

    backend.off_the_clock = off_the_clock
    for row in range(len(call.args[0])):
        start_clock(running=True)
        args = tuple(arg[row : row + 1] for arg in call.args)
        cotangent = None if call.cotangent is None else call.cotangent[row : row + 1]
        outcome = backend.run(replace(call, args=args, cotangent=cotangent, row_seconds=None))
        outcomes.append(replace(outcome, row=row) if isinstance(outcome, Failure) else outcome)
    backend.off_the_clock = nullcontext
    values = [outcome for outcome in outcomes if isinstance(outcome, Values)]
    if len(values) < len(outcomes):
        return next(outcome for outcome in outcomes if isinstance(outcome, Failure))
    columns = zip(*(outcome.arrays for outcome in values), strict=True)
    joined = [np.concatenate(column) if isinstance(column[0], np.ndarray) else column[0] for column in columns]
    return replace(values[0], arrays=joined)


if __name__ == "__main__":
    main()
