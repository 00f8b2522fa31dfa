"""What passes between a `RemoteBackend` and the process that holds the backend."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Concatenate, Generic, ParamSpec, TypeVar, cast

from conformance.backends.base import Backend
from conformance.backends.protocol import Target

T = TypeVar("T")
P = ParamSpec("P")
# These change from one call of the API to the next, and no import depends on them. They are sent, and not inherited.
PASSED_ON = ("PYTEST_CURRENT_TEST",)
Variables = Mapping[str, str | None]


def passed_on() -> Variables:
    return {name: os.environ.get(name) for name in PASSED_ON}


def set_variables(variables: Variables) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@dataclass(frozen=True)
class BackendRequest(Generic[T]):
    """A method of `Backend`, or a function that takes one. It gets one answer, which notices may come ahead of."""

    function: Callable[..., T]
    arguments: tuple[object, ...]
    lends: bool = False  # the arrays of its answer; see `Channel.send`

    def answer(self, backend: Backend) -> T:
        name = self.function.__name__
        # An adapter may override the method.
        function = getattr(type(backend), name) if vars(Backend).get(name) is self.function else self.function
        return cast(T, function(backend, *self.arguments))


def request(function: Callable[Concatenate[Backend, P], T], *arguments: P.args, **_: P.kwargs) -> BackendRequest[T]:
    return BackendRequest(function, arguments)


@dataclass(frozen=True)
class Start:
    """The first message. Once the library is imported, the answer is a `Refusal`, or the `Stamps` if it is kept."""

    library: Target  # its backend and mode alone
    search_path: list[str]
    forks: bool
    keeps: tuple[str, ...] | None = None  # if the process serves many calls of the API: more modules to import


@dataclass(frozen=True)
class Open:
    """The first message to the process that computes. Once the backend is made, the answer is None or a `Refusal`."""

    target: Target
    keeps_programs: bool  # those that the library compiles, in the cache
    variables: Variables


@dataclass(frozen=True)
class Refusal:
    """The message of a `UsageError`."""

    message: str


@dataclass(frozen=True)
class RowStarted:
    """A notice, in a call whose rows are made one at a time."""

    row: int
    cpu_seconds: float | None  # that the row may take from now on


@dataclass(frozen=True)
class Imported:
    """An answer, on the way to which the user's code imported more."""

    answer: object
    versions: dict[str, str]
