"""Where the user's function is called. A search of the stack for its lines ends at this file."""

from collections.abc import Callable
from typing import Any


def call_users(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)
