"""How far a sweep has come, on disk."""

from pathlib import Path

import msgspec

from conformance.backends.protocol import Target
from conformance.errors import UsageError
from conformance.files import Record, drop_retired_key, naming, read_text, require_format, validate, write_atomically
from conformance.judge.tally import Tally
from conformance.results import MAX_RESULTS_BYTES, Result
from conformance.sweep.conditions import Conditions
from conformance.sweep.format1_ledger import Ledger
from conformance.sweep.provenance import Provenance

FORMAT = 2
NAME = "sweep-checkpoint.json"
# Another release's checkpoint stays under this name until the sweep ends, if not all of it was kept.
OLD_NAME = "sweep-checkpoint.old.json"
CODE = "the code of conformance"
# Up to revision 3, these said what the rules of revision 1 would have found.
_RETIRED = (
    ("results", "*", "findings", "*", "earlier"),
    ("progress", "ledgers", "*", "broken_calls", "*", "earlier"),
    ("progress", "tallies", "*", "past_former_end"),
    ("progress", "tallies", "*", "cells", "*", "failures", "*", "former"),
)


class Progress(Record):
    """Of the cases under way: every point before `reached` is in their tallies."""

    reached: int = 0
    tallies: dict[str, Tally] = {}
    ledgers: dict[str, Ledger] = {}  # format 1 has these instead

    @property
    def cases(self) -> set[str]:
        return {*self.tallies, *self.ledgers}


class Checkpoint(Record, kw_only=True):
    format: int = FORMAT
    settings: dict[str, str]  # digests, which mean something only to the code that wrote them
    terms: dict[str, Conditions] = {}  # by case
    provenance: dict[str, Provenance] = {}  # by target
    results: dict[str, Result] = {}  # before any baseline is applied
    progress: Progress = msgspec.field(default_factory=Progress)

    def save(self, path: Path) -> None:
        write_atomically(path, msgspec.json.encode(self))


class _AnyCheckpoint(msgspec.Struct):
    """What those of every release have."""

    format: int
    settings: dict[str, str]
    provenance: msgspec.Raw
    progress: msgspec.Raw


def is_checkpoint(content: bytes) -> bool:
    try:
        msgspec.json.decode(content, type=_AnyCheckpoint)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return False
    return True


def target_name(target: Target) -> str:
    return f"{target.backend}:{target.mode}"


def refusal(path: Path, reason: str) -> UsageError:
    return UsageError(f"cannot resume from {path}: {reason}. Delete it to start again, or give another --out")


def load(path: Path, settings: dict[str, str]) -> Checkpoint | None:
    """One that this code wrote must have the same settings: a mistyped option must not cost hours of work."""
    if not path.exists():
        return None
    try:
        data = msgspec.json.decode(read_text(path, MAX_RESULTS_BYTES))
        with naming("it is no checkpoint that this release reads"):
            require_format(data.get("format") if isinstance(data, dict) else None, FORMAT)
            for key in _RETIRED:
                drop_retired_key(data, key)
            checkpoint = validate(data, Checkpoint)
    except (msgspec.DecodeError, RecursionError) as error:
        raise refusal(path, f"it is damaged ({error})") from None
    except UsageError as error:
        raise refusal(path, str(error)) from None
    changed = [name for name in settings if checkpoint.settings.get(name) != settings[name]]
    if changed and CODE not in changed:
        raise refusal(path, f"since it was written, {' and '.join(changed)} changed")
    return checkpoint
