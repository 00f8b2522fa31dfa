"""Refuses a release of a library in which something that its tracer stands on has stopped working."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType

from conformance.errors import UsageError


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


def require(library: ModuleType, checks: Mapping[str, Callable[[], bool]]) -> None:
    """Each check traces a tiny function, and says whether the tracer saw what its name says."""
    for what, check in checks.items():
        with needed_to(what, library):
            works = check()
        if not works:
            raise _refusal(library, what)
