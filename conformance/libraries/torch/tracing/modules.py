"""Notes which `nn.Module` is running, for the source of each node."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from conformance.tracing.trace import running_modules


@contextmanager
def naming_modules(root: Any) -> Iterator[None]:
    """One inside `root` is named by its path. Any other is named by its class, and what it holds by their paths."""
    names = {id(module): path for path, module in root.named_modules()} if root is not None else {}
    thread, stack = threading.get_ident(), [""]

    def enter(module: Any, args: Any) -> None:
        if threading.get_ident() == thread:
            if id(module) not in names:
                names.update({id(each): path for path, each in module.named_modules(prefix=type(module).__name__)})
            stack.append(names[id(module)])

    def leave(module: Any, args: Any, result: Any) -> None:
        if threading.get_ident() == thread:
            stack.pop()

    token = running_modules.set(stack)
    try:
        with register_module_forward_pre_hook(enter), register_module_forward_hook(leave, always_call=True):
            yield
    finally:
        running_modules.reset(token)
