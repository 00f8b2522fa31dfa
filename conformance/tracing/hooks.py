"""Refuses a release of a library in which something that its tracer stands on has stopped working."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from conformance.errors import UsageError
from conformance.program.arrays.node import FLOAT32, Node, in_order, placeholder
from conformance.program.arrays.reverse import pull_back
from conformance.tracing.trace import Trace, Untraceable

Function = Callable[[Any], Any]


def _refusal(library: ModuleType, what: str) -> UsageError:
    return UsageError(
        f"conformance cannot trace code with {library.__name__} {library.__version__}: it failed to {what}. "
        f"No verdict could be trusted, so upgrade conformance, or use an earlier {library.__name__}"
    )


@contextmanager
def needed_to(what: str, library: ModuleType) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _refusal(library, f"{what} ({type(error).__name__}: {error})") from error


@dataclass(frozen=True)
class HookProbe:
    """`trace` traces a function of one array, which holds two ones in float32 and for which the node stands."""

    trace: Callable[[Function, Node], Trace]

    def nodes(self, function: Function) -> list[Node]:
        """Of the output and its gradient."""
        x = placeholder((2,), FLOAT32, differentiated=True)
        (output,) = self.trace(function, x).outputs.values()
        return in_order([output, *filter(None, pull_back([(output, placeholder(output.shape, output.fmt))], [x]))])

    def has(self, op: str, function: Function) -> bool:
        return any(node.op == op for node in self.nodes(function))

    def refuses(self, function: Function) -> bool:
        try:
            self.nodes(function)
        except Untraceable:
            return True
        return False


def require(library: ModuleType, checks: Mapping[str, Callable[[], bool]]) -> None:
    """Each check traces a tiny function, and says whether the tracer saw what its name says."""
    for what, check in checks.items():
        with needed_to(what, library):
            works = check()
        if not works:
            raise _refusal(library, what)
