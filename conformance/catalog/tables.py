"""Loads the shipped case tables, and users' own."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from conformance.catalog import array_ops
from conformance.catalog.elementwise import Elementwise
from conformance.catalog.op import Op
from conformance.errors import UsageError, unknown
from conformance.files import naming, read_toml, require_format, shipped, validate

FORMAT = 1
SCHEMAS: dict[str, type[Op]] = {"elementwise": Elementwise, **array_ops.SCHEMAS}
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")


@dataclass(frozen=True)
class Catalog:
    ops: dict[str, Op]
    own: tuple[str, ...] = ()  # the ops of users' tables

    @property
    def families(self) -> list[str]:
        return list(SCHEMAS)

    @property
    def spellings(self) -> dict[str, Op]:
        """Every op by its name and by each alias."""
        return {alias: op for op in self.ops.values() for alias in op.aliases} | self.ops

    def find(self, name: str) -> Op:
        op = self.ops.get(name) or self.spellings.get(name)
        if op is None:
            raise unknown("op", name, self.spellings)
        return op


def load_catalog(tables: Sequence[Path] = ()) -> Catalog:
    """The shipped ops and those of `tables`, which replace any of the same name."""
    ops = dict(_shipped_ops())
    own: list[str] = []
    for path in tables:
        added = _read_table(path, ops)
        if not added:
            raise UsageError(f"{path}: has no op; an entry starts with its name, as in [softplus]")
        with naming(path):
            for name, op in added.items():
                with naming(f"[{name}]"):
                    op.verify()
        ops |= added
        own += added
    return Catalog(ops, tuple(dict.fromkeys(own)))


@cache
def _shipped_ops() -> dict[str, Op]:
    # A test verifies their formulas, which spares every start the cost.
    ops: dict[str, Op] = {}
    for path in sorted(shipped("ops").glob("*.toml")):
        ops |= _read_table(path, ops)
    return dict(sorted(ops.items()))


def _read_table(path: Path, earlier: dict[str, Op]) -> dict[str, Op]:
    data = read_toml(path)
    ops: dict[str, Op] = {}
    with naming(path):
        require_format(data.pop("format", FORMAT), FORMAT)
        for name, entry in data.items():
            with naming(f"[{name[:100]}]"):
                ops[name] = _read_entry(name, entry, earlier | ops)
    return ops


def _read_entry(name: str, entry: Any, earlier: dict[str, Op]) -> Op:
    if not isinstance(entry, dict):
        raise UsageError("is not an entry; keys belong under an op's name, as in [softplus]")
    family = str(entry.get("family", "elementwise"))
    if family not in SCHEMAS:
        raise unknown("family", family, SCHEMAS)
    if "name" in entry:
        raise UsageError("an op's name is its heading, not a key")
    op = validate(entry | {"name": name}, SCHEMAS[family])
    for spelling in (name, *op.aliases):
        if not _NAME.fullmatch(spelling):
            raise UsageError(f"{spelling[:100]!r} cannot name an op: use up to 64 letters, digits and underscores")
    if isinstance(op, Elementwise) and op.rotation_of:
        rotatable = {key: other for key, other in earlier.items() if isinstance(other, Elementwise)}
        if op.rotation_of not in rotatable:
            raise unknown("op in rotation_of:", op.rotation_of, rotatable)
        original = rotatable[op.rotation_of]
        return replace(op, complex_special=original.complex_special, symmetry=original.symmetry)
    return op
