"""Standard output and error, on which a write never raises: a closed pipe must not cost a run or change its verdict."""

import io
import os
import sys
from typing import Any, TextIO


class Descriptor(io.FileIO):
    """Notes the first failure, and drops what is written from then on."""

    failure: OSError | None = None

    def write(self, content: Any, /) -> int:
        if self.failure is None:
            try:
                return super().write(content)
            except OSError as error:
                self.failure = error
        return len(content)


def guard_streams() -> Descriptor:
    """Replaces both streams, and returns the descriptor under standard output."""
    # A standard descriptor that was closed would be given to the next file or socket.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(spare)
    output, errors = (Descriptor(number, "w", closefd=False) for number in (1, 2))
    sys.stdout, sys.stderr = _as_text(output, sys.stdout), _as_text(errors, sys.stderr)
    return output


def _as_text(descriptor: Descriptor, before: TextIO | None) -> TextIO:
    encoding = before.encoding if before else "utf-8"
    return io.TextIOWrapper(io.BufferedWriter(descriptor), encoding, errors="backslashreplace", line_buffering=True)
