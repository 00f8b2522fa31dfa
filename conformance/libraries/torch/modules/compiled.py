"""Keeps `torch.compile` from running a kernel eagerly, as it does once it has compiled a function eight times."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import CodeType
from typing import Any

import torch

_NO_LIMIT = 10**6
# Each under its present name, and then that of PyTorch 2.6.
_LIMIT = ("recompile_limit", "cache_size_limit")
_SETTINGS = {
    _LIMIT: _NO_LIMIT,
    ("accumulated_recompile_limit", "accumulated_cache_size_limit"): _NO_LIMIT,
    ("fail_on_recompile_limit_hit", "fail_on_cache_limit_hit"): True,
    ("suppress_errors",): False,
}


# How many compilations there were when each comparison that is running began.
_at_the_start: list[int] = []


def _dynamo() -> Any:
    return sys.modules.get("torch._dynamo")


def _setting(names: tuple[str, ...]) -> str:
    return next((name for name in names if hasattr(_dynamo().config, name)), names[0])


def _compilations() -> dict[CodeType, int]:
    dynamo = _dynamo()
    codes = [code for weak in dynamo.convert_frame.input_codes.seen if (code := weak())]
    return {code: len(dynamo.eval_frame._debug_get_cache_entry_list(code)) for code in codes}


def _forget(allowed: dict[CodeType, int], otherwise: int) -> dict[CodeType, int]:
    """Drops the compilations of each function that has more than it is allowed. Gives the numbers that are left."""
    try:
        for code, count in _compilations().items():
            if count > allowed.get(code, otherwise):
                _dynamo().eval_frame.reset_code(code)
        return _compilations()
    except AttributeError:  # the public way forgets those of every function
        torch.compiler.reset()
        return {}


@contextmanager
def always_compiling() -> Iterator[None]:
    """Afterwards, the user's functions have as many compilations to spare as they had before."""
    if not _dynamo():
        yield
        return
    config = _dynamo().config
    before = _forget({}, getattr(config, _setting(_LIMIT)) - 1)
    settings = {_setting(names): value for names, value in _SETTINGS.items()}
    _at_the_start.append(sum(before.values()))
    try:
        with config.patch(settings), torch.compiler.set_stance("default"):
            yield
    finally:
        _at_the_start.pop()
        _forget(before, 0)


def has_compiled() -> bool:
    """Whether the kernel has, in this comparison."""
    try:
        return bool(_dynamo()) and sum(_compilations().values()) > sum(_at_the_start[-1:])
    except AttributeError:
        return True


def eagerly() -> AbstractContextManager[Any]:
    """For tracing. A function that Dynamo meets under our hooks may be marked as one that is never to be compiled."""
    return torch.compiler.set_stance("force_eager") if _dynamo() else nullcontext()
