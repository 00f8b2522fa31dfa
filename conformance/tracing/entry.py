"""Where the user's function is called. A search of the stack for its lines ends at this file."""

from collections.abc import Callable
from typing import Any


class Exited(Exception):
    """Stands for `SystemExit`, which would end the caller, perhaps with the status of a pass."""


def call_users(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    try:
        return function(*args, **kwargs)
    except SystemExit as error:
        raise Exited(f"sys.exit({error.code!r}) was called").with_traceback(error.__traceback__) from None
