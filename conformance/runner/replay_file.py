"""`found.json`: the inputs that a search saves and `--replay` tries again."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from conformance.catalog.elementwise import Elementwise
from conformance.catalog.tables import Catalog
from conformance.errors import UsageError
from conformance.files import Record, naming, read_json, require_format, validate, write_atomically
from conformance.formats import format_of, typed
from conformance.results import Scalar

FORMAT = 1
NAME = "found.json"
MAX_BYTES = 8 * 2**20


class Found(Record, kw_only=True):
    op: str
    dtype: str
    inputs: list[Scalar]
    note: str = ""  # for readers; a replay tries the input on every backend and check


class FoundFile(Record, kw_only=True):
    format: int
    found: list[Found]


def read_found(paths: Sequence[Path], catalog: Catalog) -> list[Found]:
    """Checked against the catalogue, with names and scalars as results write them."""
    entries = []
    for path in paths:
        data = read_json(path, MAX_BYTES)
        with naming(path):
            if not isinstance(data, dict) or not {"format", "found"} <= data.keys():
                raise UsageError(f"not a search's {NAME}: that has the keys `format` and `found`")
            require_format(data["format"], FORMAT)
            for position, entry in enumerate(validate(data, FoundFile).found):
                with naming(f"found[{position}]"):
                    entries.append(_checked(entry, catalog))
    return entries


def _checked(entry: Found, catalog: Catalog) -> Found:
    op = catalog.find(entry.op)
    if not isinstance(op, Elementwise):
        raise UsageError(f"{op.name} is not an elementwise op")
    formats = op.argument_formats(format_of(entry.dtype))
    if entry.dtype not in op.possible_dtypes:
        raise UsageError(f"{op.name} is not checked in {entry.dtype}")
    if len(entry.inputs) != len(formats):
        raise UsageError(f"{op.name} takes {len(formats)} input(s), not {len(entry.inputs)}")
    if any(len(value) != 2 for value in entry.inputs if not isinstance(value, str)):
        raise UsageError("a complex input is written [re, im]")
    inputs = [fmt.encode(fmt.parse(typed(value))) for fmt, value in zip(formats, entry.inputs, strict=True)]
    return Found(op=op.name, dtype=entry.dtype, inputs=inputs, note=entry.note)


def by_case(entries: Iterable[Found]) -> dict[tuple[str, str], list[list[Scalar]]]:
    grouped: dict[tuple[str, str], list[list[Scalar]]] = {}
    for entry in _distinct(entries):
        grouped.setdefault((entry.op, entry.dtype), []).append(entry.inputs)
    return grouped


def write_found(entries: Iterable[Found], path: Path) -> int:
    """Returns how many there are."""
    distinct = _distinct(entries)
    write_atomically(path, _encoded(distinct))
    return len(distinct)


def is_unedited(content: bytes) -> bool:
    """Whether it is just as a search writes it. Users may add inputs of their own."""
    try:
        found = msgspec.json.decode(content, type=FoundFile).found
    except (ValueError, msgspec.DecodeError, RecursionError):
        return False
    return content == _encoded(_distinct(found))


def _encoded(entries: Iterable[Found]) -> bytes:
    """One line an input, so that the file reads well in a review."""
    lines = [b"  " + msgspec.json.format(msgspec.json.encode(entry), indent=0) for entry in entries]
    return b'{"format": %d, "found": [\n%b\n]}\n' % (FORMAT, b",\n".join(lines))


def _distinct(entries: Iterable[Found]) -> list[Found]:
    first: dict[tuple[str, str, str], Found] = {}
    for entry in entries:
        first.setdefault((entry.op, entry.dtype, repr(entry.inputs)), entry)
    return sorted(first.values(), key=lambda entry: (entry.op, entry.dtype))
