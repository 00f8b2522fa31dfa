"""The process at the other end of a pool. The oracle and the judge run here, and never any backend's code."""

from conformance.backends.user_code import search_path
from conformance.errors import UsageError
from conformance.isolation.child import attach
from conformance.isolation.messages import Refusal
from conformance.isolation.pool import TaskDone


def main() -> None:
    parent = attach()
    set_up, callers_path = parent.recv()
    search_path.inherit(callers_path)
    with set_up() as kept:
        while True:
            task = parent.recv()
            try:
                for item in task(kept):
                    parent.send(item)
            except UsageError as error:
                parent.send(Refusal(str(error)))
            parent.send(TaskDone())


if __name__ == "__main__":
    main()
