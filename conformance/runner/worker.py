"""The process at the other end of a pool. The oracle and the judge run here, and never any backend's code."""

from conformance.backends import search_path
from conformance.errors import UsageError
from conformance.runner.child import attach
from conformance.runner.executor import Executor


def main() -> None:
    parent = attach()
    settings, callers_path = parent.recv()
    search_path.inherit(callers_path)
    with Executor(settings, lambda backend: parent.send(("host", backend.pid))) as executor:
        while True:
            task = parent.recv()
            try:
                for item in task(executor):
                    parent.send(("item", item))
            except UsageError as error:
                parent.send(("refused", str(error)))
            parent.send(("done", None))


if __name__ == "__main__":
    main()
