"""One call that a function made to its library. Each library's `recording` runs a function and notes them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from conformance.program.arrays.node import Source
from conformance.tracing.containers import mapped


@dataclass(frozen=True)
class LibraryCall:
    source: Source
    function: Callable[..., Any]  # of the arrays alone
    arrays: Sequence[Any]
    imports: str
    expression: str  # the call as Python, with x0, x1... for the arrays
    zeros: Sequence[str]  # an expression for an array like each one


def taken_apart(
    function: Callable[..., Any], args: Any, kwargs: Any, is_array: Callable[[Any], bool]
) -> tuple[Callable[..., Any], list[Any], str]:
    """A function of the arrays alone, those arrays, and the text of the arguments."""
    arrays: list[Any] = []

    def slot(leaf: Any) -> Any:
        if not is_array(leaf):
            return leaf
        arrays.append(leaf)
        return Name(f"x{len(arrays) - 1}")

    template = mapped(slot, (tuple(args), dict(kwargs)))

    def of_arrays(*given: Any) -> Any:
        args, kwargs = mapped(lambda leaf: given[int(leaf[1:])] if isinstance(leaf, Name) else leaf, template)
        return function(*args, **kwargs)

    words = [*map(repr, template[0]), *(f"{key}={value!r}" for key, value in template[1].items())]
    return of_arrays, arrays, ", ".join(words)


class Name(str):
    """Stands for an array, and prints without quotes."""

    __slots__ = ()
    __repr__ = str.__str__
