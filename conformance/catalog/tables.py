"""Loads the shipped case tables, and users' own."""

import re
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from msgspec import to_builtins
from msgspec.structs import replace

from conformance.catalog import array_ops
from conformance.catalog.array_formula import ArrayFormula
from conformance.catalog.elementwise import Elementwise
from conformance.catalog.op import Op
from conformance.errors import UsageError, require_known, unknown, unknown_op
from conformance.files import (
    MAX_TOML_BYTES,
    naming,
    parse_toml,
    read_text,
    require_format,
    shipped,
    toml_outline,
    validate,
)
from conformance.formats import format_of

FORMAT = 1
SCHEMAS: dict[str, type[Op]] = {"elementwise": Elementwise, "array": ArrayFormula, **array_ops.SCHEMAS}
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
# Each takes a few seconds to verify. All the shipped tables together have a twentieth as much.
MAX_OPS = 5000
MAX_CHARACTERS = 1_000_000
_PROSE = ("meaning", "source")
_HEADING = re.compile(r"^[ \t]*+\[[ \t]*+[\w-]++[ \t]*+\][ \t\r]*+$", re.MULTILINE)


@dataclass(frozen=True)
class Catalog:
    ops: dict[str, Op]
    own: tuple[str, ...] = ()  # the ops of users' tables

    @property
    def families(self) -> list[str]:
        return list(SCHEMAS)

    @cached_property
    def spellings(self) -> dict[str, Op]:
        """Every op by its name and by each alias."""
        names = {alias: op for op in self.ops.values() for alias in op.aliases} | self.ops
        # A user's alias keeps its meaning when a later release ships an op of that name.
        own = {alias: self.ops[name] for name in self.own for alias in self.ops[name].aliases}
        return names | {alias: op for alias, op in own.items() if names[alias].since > 1 and alias not in self.own}

    def find(self, name: str) -> Op:
        op = self.spellings.get(name)
        if op is None:
            raise unknown_op(name, self.spellings)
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
    text = read_text(path, MAX_TOML_BYTES)
    too_many = UsageError(f"{path}: a table may have {MAX_OPS:,} ops; split it, and give --cases for each part")
    # Counting headings is far quicker than parsing.
    if len(text) > MAX_CHARACTERS and len(_HEADING.findall(toml_outline(text))) > MAX_OPS:
        raise too_many
    data = parse_toml(text, path)
    if len(data.keys() - {"format"}) > MAX_OPS:
        raise too_many
    ops: dict[str, Op] = {}
    with naming(path):
        require_format(data.pop("format", FORMAT), FORMAT)
        if _characters(data) > MAX_CHARACTERS:
            raise UsageError(f"a table may have {MAX_CHARACTERS:,} characters of formulas and values; split it")
        for name, entry in data.items():
            with naming(f"[{name[:100]}]"):
                ops[name] = _read_entry(name, entry, ChainMap(ops, earlier))
    return ops


def _characters(data: dict[str, Any]) -> int:
    """About how much text there is to verify. A value counts with its quotes and comma, so that none is free."""
    total, waiting = 0, list(data.values())
    while waiting:
        value = waiting.pop()
        total += 4 + (len(value) if isinstance(value, str) else 0)
        if isinstance(value, dict):
            waiting += (item for key, item in value.items() if key not in _PROSE)
        elif isinstance(value, list):
            waiting += value
    return total


def _read_entry(name: str, entry: Any, earlier: Mapping[str, Op]) -> Op:
    if not isinstance(entry, dict):
        raise UsageError("is not an entry; keys belong under an op's name, as in [softplus]")
    if "name" in entry:
        raise UsageError("an op's name is its heading, not a key")
    if "extends" in entry:
        entry = _extended(name, entry, earlier)
    family = str(entry.get("family", "elementwise"))
    require_known("family", family, SCHEMAS)
    if family == "reduction" and "formula" not in entry:
        entry = _with_meaning(name, entry, earlier)
    try:
        op = validate(entry | {"name": name}, SCHEMAS[family])
    except UsageError as error:
        if name in earlier and not entry.keys() & {"formula", "family"}:
            raise UsageError(f'{error}. To keep the other keys of {name}, add extends = "{name}"') from None
        raise
    for spelling in (name, *op.aliases):
        if not _NAME.fullmatch(spelling):
            raise UsageError(f"{spelling[:100]!r} cannot name an op: use up to 64 letters, digits and underscores")
    if isinstance(op, Elementwise) and op.rotation_of:
        original = earlier.get(op.rotation_of)
        if not isinstance(original, Elementwise):
            rotatable = [key for key, other in earlier.items() if isinstance(other, Elementwise)]
            raise unknown("op in rotation_of:", op.rotation_of, rotatable)
        return replace(op, complex_special=original.complex_special, symmetry=original.symmetry)
    return op


def _with_meaning(name: str, entry: dict[str, Any], earlier: Mapping[str, Op]) -> dict[str, Any]:
    """A reduction without a formula computes what an earlier one does, in the kinds of dtype that that one has."""
    known = {key: op for key, op in earlier.items() if isinstance(op, array_ops.Reduction)}
    require_known("value of computes:", function := str(entry.get("computes") or name), known)
    base = known[function]
    entry = {key: getattr(base, key) for key in base.MEANING} | entry
    kinds = {format_of(dtype).kind for dtype in base.dtype_names}
    for dtype in validate(entry, array_ops.Reduction).dtype_names:
        if format_of(dtype).kind not in kinds:
            raise UsageError(f"{function} has no reference in {dtype}")
    return entry


def _extended(name: str, entry: dict[str, Any], earlier: Mapping[str, Op]) -> dict[str, Any]:
    """The entry, with the keys that it lacks taken from the op that it extends."""
    if not isinstance(entry["extends"], str):
        raise UsageError('extends: give the name of one op, as in extends = "gelu"')
    require_known("op in extends:", entry["extends"], earlier)
    base = earlier[entry["extends"]]
    if entry.get("family", base.family) != base.family:
        raise UsageError(f"family: {base.name} is of the family {base.family}, and so is whatever extends it")
    inherited: dict[str, Any] = to_builtins(base)
    if name != base.name:
        inherited["aliases"] = ()  # they go on naming the base
        if isinstance(base, array_ops.ArrayOp):
            inherited["computes"] = base.function
    if isinstance(base, array_ops.Reduction) and "formula" not in entry and entry.keys() & {"computes", "dtypes"}:
        inherited = {key: value for key, value in inherited.items() if key not in base.MEANING}
        inherited["computes"] = base.computes or base.name
    if "formula" in entry:
        inherited["meaning"] = ""  # it described another formula
    return inherited | {key: value for key, value in entry.items() if key != "extends"}
