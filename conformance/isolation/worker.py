"""The process at the other end of a pool. The oracle and the judge run here, and never any backend's code."""

import gc
import os
from multiprocessing.connection import Connection

import numpy as np

from conformance.backends.user_code import search_path
from conformance.errors import UsageError
from conformance.isolation.child import attach
from conformance.isolation.kept_hosts import HOSTS
from conformance.isolation.messages import Refusal, set_variables
from conformance.isolation.pool import Begin, End, SetUp, TaskDone

# A worker that is kept gives its memory back after this long without a call.
IDLE_SECONDS = 300.0


def main() -> None:
    parent = attach()
    # glibc keeps freed blocks up to the size of the largest so far, which spares the judge most of its page faults.
    np.empty(2**25 - 2**16, np.uint8)
    # The judge makes many small objects and few cycles.
    gc.set_threshold(50_000)
    begin: Begin = parent.recv()
    search_path.inherit(begin.search_path)
    if begin.keeps is not None:
        HOSTS.start_keeping(begin.keeps)
    while True:
        set_variables(begin.variables)
        _serve(parent, begin.set_up)
        parent.send(TaskDone())
        if not (parent.poll(IDLE_SECONDS) and (begin := parent.recv())):
            break
        parent.send(TaskDone())
    HOSTS.close()
    os._exit(0)


def _serve(parent: Connection, set_up: SetUp) -> None:
    with set_up() as kept:
        while not isinstance(task := parent.recv(), End):
            try:
                for item in task(kept):
                    parent.send(item)
            except UsageError as error:
                parent.send(Refusal(str(error)))
            parent.send(TaskDone())


if __name__ == "__main__":
    main()
