"""The command line as in `shell`, but with no new Python for the command itself."""

import shlex
import signal
from contextlib import chdir

from click.testing import CliRunner

from conformance.cli import commands
from conformance.errors import UsageError


def conformance(folder, line, status=0):
    on_interrupt = signal.getsignal(signal.SIGINT)
    with chdir(folder):
        done = CliRunner().invoke(commands.conformance, shlex.split(line), standalone_mode=False)
    signal.signal(signal.SIGINT, on_interrupt)
    if done.exception and not isinstance(done.exception, UsageError):
        raise done.exception
    output = done.output + str(done.exception or "")
    assert (2 if done.exception else done.return_value or 0) == status, output
    return output
