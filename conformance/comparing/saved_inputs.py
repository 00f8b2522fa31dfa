"""The inputs that a kernel failed on, as a file that `replay` reads: an .npz archive, with each array as its bytes."""

import hashlib
import io
import os
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np

from conformance.errors import UsageError
from conformance.files import Record, naming, require_format, validate, write_atomically
from conformance.formats import Array, format_of
from conformance.inputs.harder import Option
from conformance.oracle import cache

FORMAT = 2
MOST_IN_THE_CACHE = 2**30


class _Stored(Record):
    name: str
    dtype: str
    shape: list[int]


class _Contents(Record):
    format: int
    label: str
    is_hard: bool
    example: int
    seed: int
    arrays: list[_Stored]
    # Format 1 lacks these.
    is_resized: bool = False
    settings: dict[str, Option] = {}
    has_usual_values: bool = False


@dataclass(frozen=True)
class SavedInputs:
    label: str
    is_hard: bool
    example: int  # from 0
    seed: int  # of the cotangents
    arrays: Mapping[str, Array]
    is_resized: bool = False
    settings: Mapping[str, Option] = field(default_factory=dict)
    has_usual_values: bool = False


def save(inputs: SavedInputs, stem: str, folder: Path | None) -> Path:
    stored = [_Stored(name, x.dtype.name, list(x.shape)) for name, x in inputs.arrays.items()]
    about = inputs.label, inputs.is_hard, inputs.example, inputs.seed
    changes = inputs.is_resized, dict(inputs.settings), inputs.has_usual_values
    contents = msgspec.json.encode(_Contents(FORMAT, *about, stored, *changes))
    parts = [contents, *(x.tobytes() for x in inputs.arrays.values())]
    digest, file = hashlib.sha256(), io.BytesIO()
    for part in parts:
        digest.update(part)
    np.savez(file, *(np.frombuffer(part, np.uint8) for part in parts))
    place = folder or cache.directory().with_name("inputs")
    if not folder:
        _prune(place)
    # A file's name is limited in bytes.
    path = place / f"{stem.encode()[:60].decode(errors='ignore')}-{digest.hexdigest()[:12]}.npz"
    write_atomically(path, file.getvalue(), durable=False)
    return path


def shell_word(text: str) -> str:
    """For a replay line, which must be printable on one line, and valid UTF-8 in the results."""
    if text.isprintable():
        return shlex.quote(text)
    plain = {byte for byte in range(32, 127) if chr(byte) not in "'\\"}
    return "$'" + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in os.fsencode(text)) + "'"


def _prune(folder: Path) -> None:
    room = MOST_IN_THE_CACHE
    with suppress(OSError):
        for path in sorted(folder.glob(f"*-{'[0-9a-f]' * 12}.npz"), key=lambda path: -path.stat().st_mtime):
            if (room := room - path.stat().st_size) < 0:
                path.unlink()


def load(path: Path) -> SavedInputs:
    with naming(path):
        try:
            with np.load(path) as archive:
                found = msgspec.json.decode(archive["arr_0"].tobytes())
                require_format(found["format"], FORMAT)
                contents = validate(found, _Contents)
                arrays = {
                    each.name: archive[f"arr_{at}"].view(format_of(each.dtype).dtype).reshape(each.shape)
                    for at, each in enumerate(contents.arrays, 1)
                }
        except OSError as error:
            raise UsageError(error.strerror or str(error)) from None
        except UsageError:
            raise
        except Exception:  # a damaged archive raises errors of many kinds
            raise UsageError("not a file of inputs that `compare` saved") from None
    about = contents.label, contents.is_hard, contents.example, contents.seed
    return SavedInputs(*about, arrays, contents.is_resized, contents.settings, contents.has_usual_values)
