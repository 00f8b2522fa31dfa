"""An example that is a function of named sizes."""

import inspect
import random
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from conformance.comparing.axes import Size, resized_variant
from conformance.comparing.calls import Setting
from conformance.comparing.reference import TracedReference
from conformance.errors import UsageError
from conformance.inputs.harder import Variant


def sizes_of(function: Callable[..., Any]) -> dict[str, int]:
    parameters = inspect.signature(function).parameters.values()
    if lacking := [
        x.name for x in parameters if x.default is x.empty and x.kind not in (x.VAR_KEYWORD, x.VAR_POSITIONAL)
    ]:
        raise UsageError(f"the function that makes the example needs a default for {lacking[0]}, as in {lacking[0]}=64")
    return {
        x.name: x.default
        for x in parameters
        if type(x.default) is int and x.default > 0 and x.kind != x.POSITIONAL_ONLY
    }


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """The user's own random numbers go on as if nothing had been drawn."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed % 2**32)
        if torch := sys.modules.get("torch"):
            stack.enter_context(
                torch.random.fork_rng(range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0))
            )
            torch.manual_seed(seed % 2**64)
        yield


class NamedSizes:
    def __init__(self, setting: Setting, make: Callable[..., Sequence[Any]], sizes: Mapping[str, int]) -> None:
        self._setting, self._make = setting, make
        self.sizes = [Size(name, value) for name, value in sizes.items()]

    def parts_of(self, size: Size) -> Sequence[Size]:
        return ()

    def readings(self, sizes: Mapping[Size, int]) -> Iterator[Variant]:
        """None if the function raises, or gives other arguments than arrays and numbers."""
        try:
            with _seeded(self._setting.options.seed):
                args = self._make(**{size.name: value for size, value in sizes.items()})
        except Exception:
            return
        if found := self._setting.example.differences(args):
            yield resized_variant(sizes, *found)

    def is_meant(self, reference: TracedReference) -> bool:
        return True

    def control(self, size: Size) -> Variant | None:
        return None
