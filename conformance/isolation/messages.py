"""What passes between a `RemoteBackend` and the process that holds the backend."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Concatenate, Generic, ParamSpec, TypeVar, cast

from conformance.backends.base import Backend
from conformance.backends.protocol import Target

T = TypeVar("T")
P = ParamSpec("P")


@dataclass(frozen=True)
class Request(Generic[T]):
    """A method of `Backend`, or a function that takes one. It gets one answer, which notices may come ahead of."""

    function: Callable[..., T]
    arguments: tuple[object, ...]
    lends: bool = False  # the arrays of its answer; see `Channel.send`

    def answer(self, backend: Backend) -> T:
        name = self.function.__name__
        # An adapter may override the method.
        function = getattr(type(backend), name) if vars(Backend).get(name) is self.function else self.function
        return cast(T, function(backend, *self.arguments))


def request(function: Callable[Concatenate[Backend, P], T], *arguments: P.args, **_: P.kwargs) -> Request[T]:
    return Request(function, arguments)


@dataclass(frozen=True)
class Start:
    """The first message. Once the library is imported, the answer is `Started` or a `Refusal`."""

    target: Target
    search_path: list[str]
    forks: bool


@dataclass(frozen=True)
class Refusal:
    """The message of a `UsageError`."""

    message: str


@dataclass(frozen=True)
class Started:
    pid: int


@dataclass(frozen=True)
class Ended:
    """Of a forked copy."""

    status: int


@dataclass(frozen=True)
class RowStarted:
    """A notice, in a call whose rows are made one at a time."""

    row: int
    cpu_seconds: float | None  # that the row may take from now on


@dataclass(frozen=True)
class Imported:
    """A notice that the user's code imported more."""

    versions: dict[str, str]
