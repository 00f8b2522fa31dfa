"""Replaces parts of Triton and PyTorch."""

from collections.abc import Callable
from typing import Any


def replace(owner: Any, **replacements: Any) -> None:
    """Raises `AttributeError` if a release has renamed one, which would otherwise leave it unmended in silence."""
    for name, replacement in replacements.items():
        getattr(owner, name)
        setattr(owner, name, replacement)


def wrap(owner: Any, **wrappers: Callable[..., Any]) -> None:
    """Each wrapper gets the function that it replaces, before that function's arguments."""

    def around(wrapper: Callable[..., Any], plain: Any) -> Callable[..., Any]:
        return lambda *args, **kwargs: wrapper(plain, *args, **kwargs)

    replace(owner, **{name: around(wrapper, getattr(owner, name)) for name, wrapper in wrappers.items()})
