"""Reads and writes baselines as TOML. Format 1 lacks `judged`, `refused`, `revision` and some keys of an entry."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TypeVar

from msgspec import to_builtins

from conformance.catalog.tables import load_catalog
from conformance.errors import UsageError, require_known, unknown
from conformance.files import (
    MAX_TOML_BYTES,
    Record,
    naming,
    read_extending,
    read_text,
    read_toml,
    toml_comments,
    toml_key,
    toml_outline,
    toml_value,
    validate,
    write_atomically,
)
from conformance.formats import expand_dtypes, format_of, in_groups
from conformance.judge.baselines.baseline import LISTS_JUDGED, MARK, Baseline, Judged, Key, Recording, is_of_a_test
from conformance.judge.baselines.entries import BaselineEntry
from conformance.judge.regions import require_boxes
from conformance.results import CHECKS, KINDS, REVISION

FORMAT = 2
_HEADING = "# Known findings, written by `conformance baseline`."

T = TypeVar("T")
ByTarget = dict[str, dict[str, dict[str, T]]]  # backend -> mode -> name -> value


class _JudgedOp(Record, kw_only=True, omit_defaults=True):
    """For each check, the dtypes and groups of them."""

    impl: str = ""
    forward: str = ""
    grad: str = ""
    jvp: str = ""
    grad2: str = ""
    jvp2: str = ""


class _File(Record, kw_only=True):
    format: int = 1
    extends: str = ""
    own_ops: tuple[str, ...] = ()  # of users' tables, so that any other unknown name is a mistake
    recorded: dict[str, Recording] = {}
    known: dict[str, dict[str, dict[str, object]]] = {}  # by "op dtype check params", as is `refused`
    refused: dict[str, dict[str, dict[str, tuple[str, ...]]]] = {}
    judged: dict[str, dict[str, dict[str, _JudgedOp | list[_JudgedOp]]]] = {}  # by "op params"


def _flat(tables: ByTarget[T]) -> Iterator[tuple[Key, T]]:
    for backend, modes in tables.items():
        for mode, table in modes.items():
            yield from (((backend, mode, name), value) for name, value in table.items())


def load_baseline(path: Path, *, _extending: tuple[Path, ...] = ()) -> Baseline:
    file = read_extending(path, _File, FORMAT, _extending)
    with naming(path):
        baseline = Baseline(file.recorded, revision=1 if file.format == 1 else LISTS_JUDGED)
        ops = {*load_catalog().ops, *file.own_ops}
        base = path.parent / file.extends
        if file.extends and _was_shipped(base):
            baseline.over_known_faults = file.extends
        elif file.extends:
            baseline.base = base, load_baseline(base, _extending=(*_extending, path.resolve()))
        for backend, recording in file.recorded.items():
            require_known(f"check in recorded.{backend}:", recording.checks, CHECKS)
        for section in ("known", "judged"):
            for (backend, mode, name), value in _flat(getattr(file, section)):
                if file.recorded and not baseline.recording(backend):
                    raise unknown(f"backend under {section}, which recorded lacks:", backend, file.recorded)
                with naming(f"{section}.{backend}.{mode}.{name!r}"):
                    if section == "known":
                        baseline.entries[backend, mode, name] = _verified(name, validate(value, list[BaselineEntry]))
                    else:
                        baseline.judged |= _judged_cases((backend, mode, name), value, file)
                    if not is_of_a_test(op := name.split(" ")[0]):
                        require_known("op, neither shipped nor in own_ops:", op, ops)
    return baseline


def _was_shipped(path: Path) -> bool:
    """Up to revision 3, `cases/known` held baselines, which a user's could extend."""
    return path.resolve().parent.parts[-2:] == ("cases", "known") and (not path.exists() or "cause" in read_toml(path))


def load_to_rewrite(path: Path) -> Baseline:
    """With its comments, which are then written at its top."""
    baseline, text = load_baseline(path), read_text(path, MAX_TOML_BYTES)
    if text.strip() and not toml_outline(text).strip():
        raise UsageError(f"{path} holds only comments, so it is no baseline and is not replaced")
    baseline.comments = [comment for comment in toml_comments(text) if comment != _HEADING]
    return baseline


def _judged_cases(key: Key, rows: _JudgedOp | list[_JudgedOp], file: _File) -> dict[Key, Judged]:
    (backend, mode, name), cases = key, {}
    op, _, params = name.partition(" ")
    refused = file.refused.get(backend, {}).get(mode, {})
    for row in rows if isinstance(rows, list) else [rows]:
        for check in CHECKS:
            for dtype in expand_dtypes(getattr(row, check).split()):
                case = f"{op} {dtype} {check} {params}".strip()
                cases[backend, mode, case] = Judged(row.impl, refused.get(case, ()))
    return cases


def _verified(case: str, entries: list[BaselineEntry]) -> list[BaselineEntry]:
    if len(words := case.split(" ")) < 3:
        raise UsageError("a case is named by its op, dtype and check, with a space between them")
    format_of(words[1])
    require_known("check", words[2], CHECKS)
    for entry in entries:
        require_known("kind", entry.kind, KINDS)
        if MARK not in words[0]:  # A comparison's regions are kinds of input, in any words.
            require_boxes(entry.region)
    return entries


def write_baseline(baseline: Baseline, path: Path) -> None:
    """One line per entry, so that a change reads well in a review."""
    for key in {*baseline.entries, *baseline.judged}:
        with naming(" ".join(key)):
            _verified(key[2], baseline.entries.get(key, []))
    lines = [_HEADING, *baseline.comments, f"format = {FORMAT}"]
    if baseline.base:
        lines.append(f"extends = {toml_value(os.path.relpath(baseline.base[0], path.parent))}")
    elif baseline.over_known_faults:
        lines.append(f"extends = {toml_value(baseline.over_known_faults)}")
    cases = [*baseline.entries, *baseline.judged]
    ops = {case.split(" ")[0] for _, _, case in cases} - set(load_catalog().ops)
    if own_ops := sorted(op for op in ops if not is_of_a_test(op)):
        lines.append(f"own_ops = {toml_value(own_ops)}")
    for backend, recording in sorted((_unrecorded(baseline) | baseline.recorded).items()):
        facts = to_builtins(recording)
        scope = facts.pop("scope")
        lines += [
            "",
            f"[recorded.{toml_key(backend)}]",
            *(f"{key} = {toml_value(value)}" for key, value in facts.items()),
        ]
        if scope:
            lines.append(f"scope = {toml_value(scope, exact=True)}")
    lines += _section("known", {key: _listed(entries) for key, entries in baseline.entries.items()})
    lines += _section("refused", {key: toml_value(j.refused) for key, j in baseline.judged.items() if j.refused})
    rows = _judged_rows(baseline.judged)
    lines += _section("judged", {key: _listed(row) if row[1:] else toml_value(row[0]) for key, row in rows.items()})
    write_atomically(path, "\n".join([*lines, ""]).encode())


def _unrecorded(baseline: Baseline) -> dict[str, Recording]:
    """A file of format 1 that someone wrote with no `recorded` still has to say which revision it is of."""
    backends = {key[0] for key in baseline.entries if not baseline.recording(key[0])}
    return dict.fromkeys(backends if baseline.revision < REVISION else (), Recording(revision=baseline.revision))


def _judged_rows(judged: Mapping[Key, Judged]) -> dict[Key, list[_JudgedOp]]:
    found: dict[Key, dict[str, dict[str, list[str]]]] = {}
    for (backend, mode, case), how in judged.items():
        op, dtype, check, *params = case.split(" ", 3)
        by_impl = found.setdefault((backend, mode, " ".join([op, *params])), {})
        by_impl.setdefault(how.impl, {}).setdefault(check, []).append(dtype)
    return {
        key: [
            _JudgedOp(impl=impl, **{check: " ".join(in_groups(dtypes)) for check, dtypes in checks.items()})
            for impl, checks in sorted(by_impl.items())
        ]
        for key, by_impl in found.items()
    }


def _section(name: str, values: Mapping[Key, str]) -> list[str]:
    lines, target = [], None
    for (backend, mode, key), value in sorted(values.items()):
        if target != (backend, mode):
            target = backend, mode
            lines += ["", f"[{name}.{toml_key(backend)}.{toml_key(mode)}]"]
        lines.append(f"{toml_value(key)} = {value}")
    return lines


def _listed(records: list[BaselineEntry] | list[_JudgedOp]) -> str:
    written = list(map(toml_value, records))
    return f"[{written[0]}]" if len(written) == 1 else "\n".join(["[", *(f"  {each}," for each in written), "]"])
