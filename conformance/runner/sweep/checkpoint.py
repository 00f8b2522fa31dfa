"""How far a sweep has come, on disk."""

from pathlib import Path

import msgspec

from conformance.backends.protocol import Target
from conformance.errors import UsageError
from conformance.files import Record, naming, read_text, require_format, validate, write_atomically
from conformance.results import MAX_RESULTS_BYTES, Result
from conformance.runner.sweep.ledger import Ledger
from conformance.runner.sweep.provenance import Provenance
from conformance.runner.sweep.terms import Terms

FORMAT = 2
NAME = "sweep-checkpoint.json"
# Another release's checkpoint stays under this name until the sweep ends, if not all of it was kept.
OLD_NAME = "sweep-checkpoint.old.json"
CODE = "the code of conformance"


class Progress(Record):
    """Of the cases under way: every point before `reached` is in their ledgers."""

    reached: int = 0
    ledgers: dict[str, Ledger] = msgspec.field(default_factory=dict)


class Checkpoint(Record, kw_only=True):
    format: int = FORMAT
    settings: dict[str, str]  # digests, which mean something only to the code that wrote them
    terms: dict[str, Terms] = msgspec.field(default_factory=dict)  # by case
    provenance: dict[str, Provenance] = msgspec.field(default_factory=dict)  # by target
    results: dict[str, Result] = msgspec.field(default_factory=dict)  # before any baseline is applied
    progress: Progress = msgspec.field(default_factory=Progress)

    def save(self, path: Path) -> None:
        write_atomically(path, msgspec.json.encode(self))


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
            checkpoint = validate(data, Checkpoint)
    except (msgspec.DecodeError, RecursionError) as error:
        raise refusal(path, f"it is damaged ({error})") from None
    except UsageError as error:
        raise refusal(path, str(error)) from None
    changed = [name for name in settings if checkpoint.settings.get(name) != settings[name]]
    if changed and CODE not in changed:
        raise refusal(path, f"since it was written, {' and '.join(changed)} changed")
    return checkpoint
