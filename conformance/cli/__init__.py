"""The command line's entry point. It turns every way of ending into an exit status, of which 1 means a finding."""

import os
import signal
import sys
import traceback

from conformance.cli.streams import guard_streams
from conformance.errors import OracleError, UsageError


def main() -> None:
    # A CI job that is cancelled keeps its results too. A script's background job starts with SIGINT ignored.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    # This process does no linear algebra, and a pool of BLAS threads is slow to start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    output = guard_streams()
    try:
        status = _run_command()
        sys.stdout.flush()
    except (UsageError, OracleError) as error:
        status = _fail(str(error))
    except KeyboardInterrupt:
        status = 130
    except BaseException as error:
        traceback.print_exc()
        status = _fail(f"conformance stopped on an unexpected {type(error).__name__}; this is not a finding")
    # A reader that has left, as `head` does, wanted no more. Any other failure loses what was asked for.
    if output.failure and not isinstance(output.failure, BrokenPipeError):
        status = max(status, _fail(f"cannot write to standard output: {output.failure.strerror}"))
    sys.exit(status)


def _run_command() -> int:
    # Imported here, so that a broken installation is exit 2 as well.
    import click

    from conformance.cli.commands import conformance

    try:
        return int(conformance.main(prog_name="conformance", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        return 2
    except click.Abort as error:
        # click turns both Ctrl-C and any EOFError into this.
        raise error.__context__ or KeyboardInterrupt from None
    except SystemExit:
        # click ends a shell's request for completions this way. Otherwise a library has cut the command short.
        if "_CONFORMANCE_COMPLETE" in os.environ:
            return 0
        raise


def _fail(message: str) -> int:
    text = "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in message)
    print(f"error: {text}", file=sys.stderr)
    return 2
