"""The errors that users see."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches


class UsageError(ValueError):
    """A wrong argument, a bad file or a broken set-up. The message names the cause."""


class InterpreterGap(UsageError):
    """Triton's interpreter cannot do what a GPU would. That says nothing about the kernel, so it is never a finding."""

    def __str__(self) -> str:
        return f"Triton's interpreter cannot run this kernel, which may be sound on a GPU: {super().__str__()}"


class OracleError(RuntimeError):
    """The reference could not be trusted. That is our fault, never a backend's."""


def unknown(what: str, name: str, valid: Iterable[str]) -> UsageError:
    """The error for a misspelt name, with the nearest valid ones."""
    names = sorted(set(valid))
    nearest = get_close_matches(name[:100].lower(), names, n=3, cutoff=0.5)
    if nearest:
        hint = f"did you mean {', '.join(nearest)}?"
    elif len(names) <= 30:
        hint = f"choose from {', '.join(names)}"
    else:
        hint = f"the nearest are {', '.join(get_close_matches(name[:100], names, n=3, cutoff=0))}"
    return UsageError(f"unknown {what} {name[:100]!r}; {hint}")


def unknown_op(name: str, valid: Iterable[str]) -> UsageError:
    """A name that is like none of ours is more often a whole layer's than a slip of the keys."""
    nearest = get_close_matches(name[:100].lower(), sorted(set(valid)), n=3, cutoff=0.65)
    hint = f"did you mean {', '.join(nearest)}?" if nearest else "`conformance list` names them all."
    return UsageError(
        f"unknown op {name[:100]!r}; {hint} To check any other function against a reference of your own, "
        "use `conformance compare KERNEL.py REFERENCE.py`"
    )


def require_known(what: str, names: str | Iterable[str], valid: Collection[str]) -> None:
    for name in [names] if isinstance(names, str) else names:
        if name not in valid:
            raise unknown(what, name, valid)
