"""Reading users' files strictly, and writing ours atomically."""

import json
import os
import re
import sys
import tempfile
import threading
import tomllib
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from conformance.errors import UsageError, require_known, unknown

T = TypeVar("T")

MAX_TOML_BYTES = 8 * 2**20
# tomllib's time and memory grow with the square of a key's parts.
MAX_KEY_PARTS = 32
# The closing quotes are optional, so that an unclosed string is scanned only once.
_STRING_OR_COMMENT = re.compile(
    r"""
    \"{3} (?: [^"\\]++ | \\. | "(?!"") )*+ "{0,5}
    | '{3} (?: [^']++ | '(?!'') )*+ '{0,5}
    | " (?: [^"\\\n]++ | \\. )*+ "?
    | ' [^'\n]*+ '?
    | \# [^\n]*+
    """,
    re.VERBOSE | re.DOTALL,
)
_LONG_KEY = re.compile(rf"\.(?:[^.,=\n]*+\.){{{MAX_KEY_PARTS - 1}}}")

_IN_TURN = threading.Lock()

_PACKAGE = Path(__file__).resolve().parent
# Inside the package once it is installed, and beside it in a checkout.
CASES = _PACKAGE / "cases" if (_PACKAGE / "cases").is_dir() else _PACKAGE.parent / "cases"


class Record(msgspec.Struct, forbid_unknown_fields=True):
    """The base of every schema, so that a misspelt key is never ignored."""


class FrozenRecord(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    """The same, for a record that never changes."""


def shipped(folder: str) -> Path:
    """A folder of the data that comes with the package: ops, profiles or known."""
    return CASES / folder


@contextmanager
def naming(place: object) -> Iterator[None]:
    """Puts a file or key in front of any usage error raised inside."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{place}: {error}") from None


def read_text(path: Path, limit: int) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
        if len(content) > limit:
            raise UsageError(f"{path}: larger than the limit of {limit // 2**20} MB")
        return content.decode("utf-8-sig")
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: not UTF-8 text (byte {error.start}); save it as UTF-8") from None


def read_toml(path: Path) -> dict[str, Any]:
    return parse_toml(read_text(path, MAX_TOML_BYTES), path)


def toml_outline(text: str) -> str:
    """The text without its strings and comments, line for line."""
    return _STRING_OR_COMMENT.sub(lambda found: "\n" * found[0].count("\n"), text)


def toml_comments(text: str) -> list[str]:
    return [found[0].rstrip() for found in _STRING_OR_COMMENT.finditer(text) if found[0].startswith("#")]


def toml_key(name: str) -> str:
    return name if name.isascii() and name.isidentifier() else toml_value(name)


def toml_value(value: object, *, exact: bool = False) -> str:
    """On one line."""
    value = msgspec.to_builtins(value)
    if isinstance(value, dict):
        pairs = (f"{toml_key(key)} = {toml_value(item, exact=exact)}" for key, item in value.items())
        return "{ " + ", ".join(pairs) + " }"
    if isinstance(value, list | tuple):
        return f"[{', '.join(toml_value(item, exact=exact) for item in value)}]"
    if isinstance(value, float):
        return repr(value) if exact else f"{value:g}"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def parse_toml(text: str, path: Path) -> dict[str, Any]:
    outline = toml_outline(text)
    if long_key := _LONG_KEY.search(outline):
        line = outline.count("\n", 0, long_key.start()) + 1
        raise UsageError(f"{path}: line {line}: a key may have {MAX_KEY_PARTS} dotted parts")
    try:
        return tomllib.loads(text)
    except ValueError as error:
        raise UsageError(f"{path}: not valid TOML: {error}") from None
    except RecursionError:
        raise UsageError(f"{path}: nested too deeply") from None


def read_json(path: Path, limit: int) -> Any:
    text = read_text(path, limit)
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError as error:
        raise UsageError(f"{path}: not valid JSON: {error}") from None
    except RecursionError:
        raise UsageError(f"{path}: nested too deeply") from None


def read_extending(path: Path, schema: type[T], supported: int, extended_by: tuple[Path, ...]) -> T:
    """One TOML file in a chain of `extends`."""
    if any(path.resolve() == other.resolve() for other in extended_by):
        raise UsageError(f"{path} extends itself")
    data = read_toml(path)
    with naming(path):
        require_format(data.get("format", supported), supported)
        return validate(data, schema)


def require_format(found: object, supported: int) -> None:
    if not isinstance(found, int) or isinstance(found, bool) or found < 1:
        raise UsageError(f"`format` must be a whole number from 1, not {found!r}")
    if found > supported:
        raise UsageError(f"format {found} is later than format {supported}, which this release reads; upgrade it")


def drop_retired_key(data: object, path: Sequence[str]) -> None:
    """Migrates parsed data that has a key which today's schema lacks. In its path, `*` stands for every member."""
    step, *rest = path
    if step == "*" and isinstance(data, dict | list):
        for member in data.values() if isinstance(data, dict) else data:
            drop_retired_key(member, rest)
    elif isinstance(data, dict) and rest:
        drop_retired_key(data.get(step), rest)
    elif isinstance(data, dict):
        data.pop(step, None)


def validate(data: object, schema: type[T]) -> T:
    """Converts parsed data to `schema`. An unknown key is an error that names the nearest valid one."""
    try:
        return msgspec.convert(data, schema, str_keys=True)
    except msgspec.ValidationError as error:
        _reject_unknown_keys(data, inspect.type_info(schema), "")
        raise UsageError(str(error).replace("`$.", "`")) from None


def _reject_unknown_keys(data: object, schema: inspect.Type, path: str) -> None:
    if isinstance(schema, inspect.UnionType):
        for member in schema.types:
            _reject_unknown_keys(data, member, path)
    elif isinstance(schema, inspect.StructType) and isinstance(data, dict):
        fields = {field.encode_name: field.type for field in schema.fields}
        if schema.tag_field:
            if data.get(schema.tag_field) != schema.tag:
                return
            fields[schema.tag_field] = inspect.AnyType()
        for key, value in data.items():
            require_known(f"key in {path}:" if path else "key", key, fields)
            _reject_unknown_keys(value, fields[key], f"{path}.{key}" if path else key)
    elif isinstance(schema, inspect.DictType) and isinstance(data, dict):
        for key, value in data.items():
            _reject_unknown_keys(value, schema.value_type, f"{path}.{key}" if path else key)
    elif isinstance(schema, inspect.CollectionType) and isinstance(data, list):
        for index, value in enumerate(data):
            _reject_unknown_keys(value, schema.item_type, f"{path}[{index}]")
    elif isinstance(schema, inspect.LiteralType) and isinstance(data, str) and data not in schema.values:
        raise unknown(f"value of {path}:", data, map(str, schema.values))
    elif isinstance(schema, inspect.EnumType) and isinstance(data, str) and data not in map(str, schema.cls):
        raise unknown(f"value of {path}:", data, map(str, schema.cls))


def require_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UsageError(f"cannot write to the folder {folder}: {error.strerror}") from None


def require_ours(path: Path, is_ours: Callable[[bytes], bool]) -> None:
    """Call it before a file is replaced or removed. An empty file, a device and a pipe have nothing to lose."""
    if path.is_dir():
        raise UsageError(f"cannot write {path}: it is a folder")
    try:
        content = path.read_bytes() if path.is_file() else b""
    except OSError as error:
        raise UsageError(f"cannot read {path}, to see whether it may be replaced: {error.strerror}") from None
    if content and not is_ours(content):
        raise UsageError(f"{path} is not as conformance writes it, so it is not replaced; move it, or write elsewhere")


@contextmanager
def taking_turns(folder: Path) -> Iterator[None]:
    """One thread or process at a time, with no file left behind. On Windows, only threads take turns."""
    if sys.platform == "win32":
        with _IN_TURN:
            yield
        return
    import fcntl

    handle = None
    try:
        # A folder that does not exist yet, or a file system with no locks, must not stop the work.
        with suppress(OSError):
            handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        if handle is not None:
            # Closing alone would leave the lock with any process that was forked meanwhile.
            with suppress(OSError):
                fcntl.flock(handle, fcntl.LOCK_UN)
            os.close(handle)


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    """A full disk or a kill leaves the earlier file whole."""
    if path.is_dir():
        raise UsageError(f"cannot write {path}: it is a folder")
    is_device_or_pipe = path.exists() and not path.is_file()
    # Through a link, and not over it.
    path = Path(os.path.realpath(path)) if path.is_symlink() and not is_device_or_pipe else path
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        if is_device_or_pipe:
            path.write_bytes(content)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("xb") as file:
                file.write(content)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
