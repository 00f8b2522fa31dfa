"""Runs a kernel's programs one after another, and tells a gap of the interpreter from an error of the kernel."""

import copy
import inspect
import re
from contextlib import suppress
from functools import cache
from itertools import product
from traceback import walk_tb
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from conformance.backends.refusals import describe
from conformance.backends.user_code.search_path import is_library
from conformance.errors import InterpreterGap, UsageError
from conformance.libraries.triton import launches
from conformance.libraries.triton.bounds import StrayAccess, within
from conformance.libraries.triton.language import StaticAssertion, rewritten
from conformance.libraries.triton.patching import replace, wrap

_signature = cache(inspect.signature)


class _NotCompiled:
    """What a launch returns. On a GPU that is the compiled kernel."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise InterpreterGap(f"it compiles nothing, so there is no `{name}` of a compiled kernel")


def _argument(plain: Any, value: Any) -> Any:
    if isinstance(value, float):
        return tl.tensor(interpreter.interpreter_builder.get_fp32(value), tl.float32)
    if hasattr(value, "data_ptr") and value.device.type != "cpu":
        raise UsageError(f"after `triton_on_cpu`, a kernel takes tensors on the CPU, not on {value.device}")
    return plain(value)


def _parameter(value: Any, annotation: Any) -> Any:
    if "constexpr" in str(annotation):
        return value
    if isinstance(annotation, tl.dtype) and isinstance(value, int | float):
        return interpreter.interpreter_semantic.scalar_constant(value, annotation)
    return interpreter._implicit_cvt(value)


@cache
def _may_wait(function: Any) -> bool:
    """For an earlier program, which in another order it would do for ever."""
    called = (getattr(function.__globals__.get(name), "fn", None) for name in function.__code__.co_names)
    sources = (inspect.getsource(each) for each in (function, *called) if inspect.isfunction(each))
    return any(re.search(r"\bwhile\b|atomic_poll", source) for source in sources)


def _launch(kernel: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> _NotCompiled:
    if warmup:
        return _NotCompiled()
    signature = _signature(kernel.fn)
    # The others are for the compiler, such as `num_warps`.
    kwargs = {name: value for name, value in kwargs.items() if name in signature.parameters}
    for hook in kernel.pre_run_hooks:
        hook(*args, **kwargs)
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    sizes = [*map(int, grid(bound.arguments) if callable(grid) else grid), 1, 1][:3]
    builder = interpreter.interpreter_builder
    builder.set_grid_dim(*sizes)
    is_backward = (watched := launches.current.get()) and watched.is_backward and not _may_wait(kernel.fn)
    try:
        with np.errstate(all="ignore"), within(bound.arguments):
            given = {name: _parameter(x, signature.parameters[name].annotation) for name, x in bound.arguments.items()}
            for place in product(*(range(size)[:: -1 if is_backward else 1] for size in sizes)):
                builder.set_grid_idx(*place)
                rewritten(kernel.fn)(**given)
    except Exception as error:
        if gap := _as_gap(error):
            raise gap from error
        raise
    return _NotCompiled()


def _as_gap(error: Exception) -> InterpreterGap | None:
    """None if a GPU would raise too: the kernel asserts, or Triton's front end refuses it."""
    if isinstance(error, AssertionError | UsageError | MemoryError | StrayAccess):
        return None
    stack = [(frame.f_globals.get("__name__", ""), frame, line) for frame, line in walk_tb(error.__traceback__)]
    module, frame, _ = next(each for each in reversed(stack) if not each[0].startswith(("numpy.", "scipy.", "inspect")))
    # The interpreter's wrapper of each `member` of the language only passes on the kernel's arguments.
    is_inside = module.startswith((interpreter.__name__, f"{__package__}.")) and "member" not in frame.f_locals
    # Compiled, a number would be a `constexpr` or a tensor, and the builder would have more methods.
    owner = error.obj if isinstance(error, AttributeError) else None
    if not (is_inside or isinstance(owner, int | float | interpreter.InterpreterBuilder | interpreter.TensorHandle)):
        return None
    places = [f" (at {frame.f_code.co_filename}:{line})" for module, frame, line in stack if not is_library(module)]
    cause = str(error) if isinstance(error, NotImplementedError) else describe(error)
    return InterpreterGap(cause + "".join(places[-1:]))


def _distinct(tuner: Any, args: Any, kwargs: Any) -> list[Any]:
    """The configurations that its pruning leaves, without those that differ only for the compiler."""
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    found: dict[str, Any] = {}
    for config in tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs:
        found.setdefault(repr(sorted(config.kwargs.items())), config)
    return list(found.values())


def _tune(plain: Any, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Takes the configuration that the caller asks for, or the next one that would compile."""
    configs, first = _distinct(tuner, args, kwargs), 0
    if watched := launches.current.get():
        first, watched.configurations = watched.configuration % len(configs), max(watched.configurations, len(configs))
    *others, last = [*configs[first:], *configs[:first]]

    def run(config: Any) -> Any:
        only = copy.copy(tuner)
        only.configs, tuner.best_config = [config], config
        return plain(only, *args, **kwargs)

    for config in others:
        with suppress(StaticAssertion):
            return run(config)
    return run(last)


def install() -> None:
    wrap(interpreter, _implicit_cvt=_argument)
    for kind in (interpreter.InterpretedFunction, JITFunction):
        replace(kind, run=_launch)
    wrap(Autotuner, run=_tune)
