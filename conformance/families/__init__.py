"""One module per family of ops. Each joins its inputs, its oracle and its rules into trials."""

import typing
from importlib import import_module

from conformance.catalog.op import Op
from conformance.families.case import Family


def family_of(op: Op) -> Family:
    # Not `from typing import cast`: the submodule of that name would replace it.
    return typing.cast(Family, import_module(f"{__name__}.{op.family}"))
