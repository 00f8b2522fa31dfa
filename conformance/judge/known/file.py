"""Reads and writes the files of `cases/known`."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

from msgspec import to_builtins

from conformance.catalog.tables import load_catalog
from conformance.errors import require_known
from conformance.files import Record, naming, read_toml, require_format, shipped, toml_value, validate, write_atomically
from conformance.judge.known.causes import KnownCause, KnownFaults, dtype_names
from conformance.results import CHECKS, KINDS, SEVERITIES

FORMAT = 1
_HEADING = "# Known faults. `conformance known` adds to this file, and keeps each `reason` and `url`."


class _KnownFile(Record):
    format: int
    cause: list[KnownCause] = []


@cache
def known_faults(library: str) -> KnownFaults | None:
    """None for a backend that is not built in."""
    path = next((path for path in shipped("known").glob("*.toml") if path.stem == library), None)
    return KnownFaults(read_causes(path)) if path else None


def read_causes(path: Path) -> list[KnownCause]:
    data, ops = read_toml(path), load_catalog().ops
    with naming(path):
        require_format(data.get("format"), FORMAT)
        causes = validate(data, _KnownFile).cause
        for cause in causes:
            require_known("op", [form.partition(" ")[0] for form in cause.ops], ops)
            require_known("check", cause.checks.split(), CHECKS)
            require_known("kind", cause.kind, KINDS)
            dtype_names(cause.dtypes)
    return causes


def write_causes(causes: Iterable[KnownCause], path: Path) -> None:
    """The gravest come first."""
    lines = [_HEADING, f"format = {FORMAT}"]
    for cause in sorted(causes, key=lambda c: (c.inputs == "extreme", -SEVERITIES.index(c.severity), c.ops, c.kind)):
        given = {key: value for key, value in to_builtins(cause).items() if (key, value) != ("modes", "eager")}
        lines += ["", "[[cause]]", *(f"{key} = {toml_value(value)}" for key, value in given.items())]
    write_atomically(path, "\n".join([*lines, ""]).encode())
