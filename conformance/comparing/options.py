"""What a comparison is asked to do."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from conformance.engine.precision import PRECISIONS
from conformance.errors import UsageError, require_known
from conformance.results import Check

CHECKS = (Check.FORWARD, Check.GRAD)
DEFAULT_TIMEOUT = 600.0


@dataclass(frozen=True)
class FunctionPair:
    """The user's side: two functions, and the examples to call them with."""

    kernel: Callable[..., Any]
    reference: Callable[..., Any]
    examples: Sequence[Sequence[Any]]
    kwargs: Mapping[str, Any]
    kernel_name: str = ""  # by default its own, as is the reference's
    reference_name: str = ""
    # It makes the first example in other sizes, which have these names and defaults.
    make_example: Callable[..., Sequence[Any]] | None = None
    sizes: Mapping[str, int] = field(default_factory=dict)
    notes: Sequence[str] = ()  # warnings on what is left out for its sake

    def __post_init__(self) -> None:
        for role in ("kernel", "reference"):
            if not callable(function := getattr(self, role)):
                raise UsageError(f"the {role} must be a function, not {type(function).__name__}")
            if isinstance(function, type):
                raise UsageError(f"the {role} is the class {function.__name__}; pass an instance of it")
        for args in self.examples:
            if not isinstance(args, tuple | list):
                raise UsageError(f"an example's arguments must be a tuple, such as (x,), not {type(args).__name__}")
        if not isinstance(self.kwargs, Mapping):
            raise UsageError(f"kwargs must be a dict, not {type(self.kwargs).__name__}")


@dataclass(frozen=True)
class CompareOptions:
    checks: tuple[str, ...] = ()
    vary: tuple[int | str, ...] | None = None
    ranges: Mapping[int | str, tuple[float, float]] = field(default_factory=dict)
    layouts: bool = True
    seed: int = 0
    replay: Path | None = None
    inputs_folder: Path | None = None  # for the inputs that fail; by default in the cache
    command: str = ""  # that a replay adds its option to; without it, a replay is a call in Python
    outputs: tuple[int | str, ...] | None = None  # those to judge
    precision: str | None = None
    strict: bool = False  # what a sound kernel might be let off fails too
    shapes: bool = True
    keywords: bool = True
    may_write: tuple[int | str, ...] = ()
    backend: str | None = None  # the library whose arrays the kernel takes, if it is not the reference's

    # It is held to a baseline, or its results are saved, so that one can be recorded from them.
    may_be_gated: bool = False
    # The kernel's standard leaves open what becomes of a NaN, so a failure there is only an assumption.
    may_lose_nan: bool = False
    # One library call is judged against itself: no inputs are saved, and its own overflow is no excuse.
    is_one_call: bool = False
    # Only whether it passes counts, so it ends at the first failure, and explains and saves nothing.
    is_tryout: bool = False
    # One module of a model is judged on the call that it got, and on nearby ones. No inputs are saved.
    is_a_layer: bool = False

    def __post_init__(self) -> None:
        require_known("check", self.checks, CHECKS)
        if self.precision is not None:
            require_known("precision", [str(self.precision)], PRECISIONS)
        if not isinstance(self.seed, int):
            raise UsageError(f"the seed must be an integer, not {self.seed!r}")
        if self.outputs is not None and not (self.outputs and all(isinstance(x, int | str) for x in self.outputs)):
            raise UsageError(f"outputs must be positions or keys, such as (0,), not {self.outputs!r}")
        if not isinstance(self.ranges, Mapping):
            raise UsageError(f"ranges must be a dict, such as {{'x': (0, 1)}}, not {self.ranges!r}")
        for name, ends in self.ranges.items():
            is_pair = (
                isinstance(ends, tuple | list) and len(ends) == 2 and all(isinstance(end, int | float) for end in ends)
            )
            if not is_pair or math.isnan(ends[0]) or not ends[0] <= ends[1]:
                raise UsageError(f"the range of {name} must be two numbers, the lower one first, not {ends!r}")
