"""Finds the user's `pyproject.toml`, and our section of it. It imports little, so it works where a run cannot."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from conformance.errors import UsageError
from conformance.files import read_toml

DEFAULT_OUT = "reports/latest"
# Two wrong letters in "conformance" score 0.82. Other words, such as "conformal" and "performance", score 0.8 or less.
_NEARLY_THE_SAME = 0.81


@dataclass(frozen=True)
class Project:
    path: Path
    content: dict[str, Any]

    @property
    def section(self) -> Any:
        tools = self.content.get("tool")
        return tools.get("conformance", {}) if isinstance(tools, dict) else {}

    def locate(self, name: str) -> str:
        """A path in the file counts from the file's own folder."""
        return name if self.path.parent == Path.cwd() else str(self.path.parent / name)

    def reject_misnamed_sections(self, keys: Collection[str]) -> None:
        """Such a section would be ignored. It is told from another tool's by its name, and by one of our `keys`."""
        for heading, name, table in self._tables():
            if heading != "tool.conformance" and _resembles_ours(name) and any(key in keys for key in table):
                raise UsageError(f"{self.path}: [{heading}] is not read; name it [tool.conformance]")

    def _tables(self) -> Iterator[tuple[str, str, dict[str, Any]]]:
        """Those at the top, and those under `tool` or a misspelling of it."""
        for outer, table in self.content.items():
            if isinstance(table, dict):
                yield f'"{outer}"' if "." in outer else outer, outer.removeprefix("tool."), table
                if outer.lower() in ("tool", "tools"):
                    yield from ((f"{outer}.{k}", k, inner) for k, inner in table.items() if isinstance(inner, dict))


def _resembles_ours(name: str) -> bool:
    word = name.lower().replace("_", "-").removeprefix("op-")
    return word.isalpha() and len(word) <= 13 and SequenceMatcher(None, word, "conformance").ratio() > _NEARLY_THE_SAME


def nearest_project() -> Project | None:
    start = Path.cwd()
    path = next((p for folder in (start, *start.parents) if (p := folder / "pyproject.toml").is_file()), None)
    return None if path is None else Project(path, read_toml(path))


def out_folder(given: str | None) -> Path:
    """Where a run would write, however wrong its other settings are."""
    if given:
        return Path(given)
    with suppress(UsageError):
        if (project := nearest_project()) and isinstance(project.section, dict):
            out = project.section.get("out")
            if out and isinstance(out, str):
                return Path(project.locate(out))
    return Path(DEFAULT_OUT)
