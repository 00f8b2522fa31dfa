"""An operator's arguments. A loop makes thousands of calls, so each schema is read once."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from conformance.libraries.torch.tracing.tensors import Tensor

# Batch norm writes into these, and most of its schemas do not say so.
_STATISTICS = ("running_mean", "running_var")


def instances_in(value: Any, kind: Any) -> list[Any]:
    """Operators take and give no other containers than these."""
    if not isinstance(value, list | tuple | dict):
        return [value] if isinstance(value, kind) else []
    return [x for part in (value.values() if isinstance(value, dict) else value) for x in instances_in(part, kind)]


def tensors_in(value: Any) -> list[Tensor]:
    return instances_in(value, torch.Tensor)


@dataclass(frozen=True)
class OperatorSignature:
    defaults: dict[str, Any]  # of every argument, in order
    outs: list[str]
    written: list[str]
    is_in_place: bool

    def _values(self, args: Any, kwargs: Any) -> dict[str, Any]:
        return self.defaults | dict(zip(self.defaults, args, strict=False)) | dict(kwargs)

    def named(self, args: Any, kwargs: Any) -> dict[str, Any]:
        return {"x" if name in ("self", "input") else name: x for name, x in self._values(args, kwargs).items()}

    def state(self, args: Any, kwargs: Any) -> list[Tensor]:
        """What an operator that is not in place may still write into."""
        return [x for name in self.written for x in tensors_in(self._values(args, kwargs)[name])]


@cache
def signature_of(operator: Any) -> OperatorSignature:
    schema = operator._schema
    outs = [x.name for x in schema.arguments if x.is_out]
    return OperatorSignature(
        {x.name: x.default_value for x in schema.arguments},
        outs,
        [x.name for x in schema.arguments if x.name in _STATISTICS or getattr(x.alias_info, "is_write", False)],
        schema.is_mutable and (operator.overloadpacket.__name__.endswith("_") or bool(outs)),
    )
