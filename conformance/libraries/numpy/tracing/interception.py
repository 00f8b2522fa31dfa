"""Lets the tracer see the calls that no array can take over, such as `np.zeros` and SciPy's functions.

Only the user's own Python code gets a stand-in. Compiled code looks `np.empty` up too, and must get a real array.
"""

import dis
import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from types import CodeType, FrameType, ModuleType
from typing import Any

from conformance.tracing.repeatable import function_behind
from conformance.tracing.trace import is_users

# From a function or class to what stands in for it, or to None.
StandIn = Callable[[Any], Any]

_WATCHED = ("numpy", "numpy.random", "numpy.lib.stride_tricks")
_LOOKUPS = {dis.opmap[name] for name in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM") if name in dis.opmap}
_lock = threading.RLock()  # modules are shared by all threads


@lru_cache(maxsize=256)
def _called_lookups(code: CodeType) -> frozenset[int]:
    """The offsets of the instructions that end the `a.b` of a call `a.b(...)`."""
    instructions = [each for each in dis.get_instructions(code) if each.positions]
    found, last_lookup = set(), {}
    for each in instructions:
        assert each.positions
        start = each.positions.lineno, each.positions.col_offset
        if each.opcode in _LOOKUPS:
            last_lookup[start] = each.offset
        elif each.opname.startswith("CALL") and start in last_lookup:
            found.add(last_lookup.pop(start))
    return frozenset(found)


def _wants_stand_in(frame: FrameType, value: Any) -> bool:
    code = frame.f_code
    if not is_users(code.co_filename) or code.co_code[frame.f_lasti] not in _LOOKUPS:
        return False
    # `np.float32(x)` is a cast, but any other `np.float32` is a dtype.
    return not isinstance(value, type) or frame.f_lasti in _called_lookups(code)


def _namespaces(reference: Callable[..., Any]) -> list[dict[str, Any]]:
    """Those in which the user may have imported a function by name."""
    function = function_behind(reference)
    found = [function.__globals__] if inspect.isfunction(function) and is_users(function.__code__.co_filename) else []
    for module in list(sys.modules.values()):
        file = vars(module).get("__file__") if type(module) is ModuleType else None
        if isinstance(file, str) and "-packages" not in file and is_users(file):
            found.append(vars(module))
    return list({id(names): names for names in found}.values())


@contextmanager
def intercepting(reference: Callable[..., Any], stand_in: StandIn) -> Iterator[None]:
    class Watched(ModuleType):
        def __getattribute__(self, name: str) -> Any:
            value = ModuleType.__getattribute__(self, name)
            new = stand_in(value) if _wants_stand_in(sys._getframe(1), value) else None
            return value if new is None else new

    with _lock, ExitStack() as undo:
        for names in _namespaces(reference):
            for name, value in list(names.items()):
                if not inspect.isclass(value) and (new := stand_in(value)):
                    undo.callback(names.__setitem__, name, value)
                    names[name] = new
        for name, module in list(sys.modules.items()):
            if (name in _WATCHED or (name.startswith("scipy.") and "._" not in name)) and type(module) is ModuleType:
                undo.callback(setattr, module, "__class__", ModuleType)
                module.__class__ = Watched
        yield
