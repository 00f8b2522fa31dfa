"""A comparison of two runs, for a terminal, a pull request or a browser."""

from typing import Literal

from conformance.errors import require_known
from conformance.report.diff import CATEGORIES, LOOSE_CAP, Category, Change, Diff
from conformance.report.findings import at_mildest, case_on_target
from conformance.report.text import columns, counted, markdown, markdown_code, markdown_table, printable

TITLES: dict[Category, str] = {
    "worse": "Worse",
    "unreviewed": "Unreviewed: the answers are the same, and only the rules of conformance have changed",
    "better": "Better",
    "drifted": "Drifted, but not enough to fail",
    "appeared": "Appeared",
    "vanished": "Vanished",
    "bits": "Changed bits only",
}
_COUNTED: dict[Category, str] = {**{name: name for name in CATEGORIES}, "bits": "changed bits only"}
# The HTML form lists everything. A pull request's comment holds about 65,000 characters.
LISTED_WORSE = 40
LISTED = 15
REASONS = 3


def render(diff: Diff, format: Literal["text", "markdown", "html"] = "text") -> str:
    renderers = {"text": _text, "markdown": _markdown, "html": _html}
    require_known("format", format, renderers)
    return renderers[format](diff)


def _verdict(diff: Diff) -> tuple[str, str]:
    counts = [f"{len(diff.of(name)):,} {_COUNTED[name]}" for name in CATEGORIES if diff.of(name)]
    cases = counted(diff.compared, "case")
    if diff.own_code:
        cases += f" of {', '.join(diff.own_code)}"
    sentence = f"{cases} in both runs; {', '.join(counts) or 'no result changed'}"
    if diff.worse:
        return "WORSE", sentence
    return "NO WORSE" if diff.compared else "NOTHING COMPARED", sentence


def _caveat(diff: Diff) -> str:
    sentences = []
    if diff.scopes_differ:
        sentences.append(
            "The runs were limited to different inputs, so a finding may have come or gone for that reason alone."
        )
    if diff.loose:
        sentences.append(
            "The inputs or the CPU differ, so an accuracy finding counts only above "
            f"{LOOSE_CAP:g} times both its budget and the earlier error."
        )
    return " ".join(sentences)


def _runs(diff: Diff) -> list[str]:
    return [f"{which}: {name}" for which, name in zip(("old", "new"), diff.runs, strict=True) if name]


def _sections(diff: Diff) -> list[tuple[str, list[Change], int]]:
    """A title, the changes to list, and how many are left out."""
    sections = []
    for name in CATEGORIES:
        if changes := diff.of(name):
            listed = changes[: LISTED_WORSE if name == "worse" else LISTED]
            sections.append((f"{TITLES[name]} ({len(changes):,})", listed, len(changes) - len(listed)))
    return sections


def _reasons(change: Change) -> list[str]:
    rest = len(change.reasons) - REASONS
    return [*change.reasons[:REASONS], f"and {rest} more"] if rest > 0 else list(change.reasons)


def _rerun(change: Change) -> str:
    return at_mildest(change.finding).rerun if change.finding else ""


def _text(diff: Diff) -> str:
    set_up = [f"  {line}" for line in columns([(a, f"{b} -> {c}") for a, b, c in diff.differences], left=2)]
    blocks = [
        [": ".join(_verdict(diff)), *(f"  {line}" for line in _runs(diff)), *set_up, *filter(None, [_caveat(diff)])]
    ]
    for title, changes, rest in _sections(diff):
        lines = [title]
        for change in changes:
            name, details = case_on_target(change.result, diff.environment), _reasons(change)
            if change.category == "worse" or len(details) > 1:
                if rerun := _rerun(change):
                    details.append(f"rerun: {rerun}")
                lines += [f"  {name}", *(f"    {detail}" for detail in details)]
            else:
                lines.append(f"  {': '.join([name, *details])}")
        if rest:
            lines.append(f"  and {rest:,} more")
        blocks.append(lines)
    return "\n\n".join("\n".join(map(printable, lines)) for lines in blocks)


def _markdown(diff: Diff) -> str:
    word, sentence = _verdict(diff)
    blocks = [f"## Conformance: {word.lower()}", f"{markdown(sentence)}. {_caveat(diff)}".strip()]
    if runs := _runs(diff):
        blocks.append("\n".join(f"- {markdown(line)}" for line in runs))
    if diff.differences:
        rows = [[markdown(cell) for cell in row] for row in diff.differences]
        blocks.append(markdown_table(["differs", "old", "new"], rows))
    for title, changes, rest in _sections(diff):
        lines = []
        for change in changes:
            lines.append(f"- **{markdown(case_on_target(change.result, diff.environment).strip())}**")
            lines += [f"  - {markdown(reason)}" for reason in _reasons(change)]
            if rerun := _rerun(change):
                lines.append(f"  - {markdown_code(rerun)}")
        if rest:
            lines.append(f"- and {rest:,} more")
        blocks += [f"### {title}", "\n".join(lines)]
    return "\n\n".join(blocks)


def _html(diff: Diff) -> str:
    from conformance.report.html import render_page

    word, sentence = _verdict(diff)
    sections = [
        (
            name,
            TITLES[name],
            [(case_on_target(c.result, diff.environment), c.reasons, _rerun(c)) for c in diff.of(name)],
        )
        for name in CATEGORIES
        if diff.of(name)
    ]
    return render_page(
        "diff.html", word=word, sentence=sentence, caveat=_caveat(diff), runs=_runs(diff),
        differences=diff.differences, sections=sections,
    )  # fmt: skip
