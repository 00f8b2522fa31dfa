"""What a shipped elementwise op means when it is called with a keyword, such as `round` with `decimals`."""

from functools import cache

from msgspec import structs

from conformance.catalog.elementwise import Elementwise
from conformance.catalog.tables import FORMAT, load_catalog
from conformance.files import naming, read_toml, require_format, shipped, validate
from conformance.results import Params


def with_keywords(name: str) -> list[tuple[Params, Elementwise]]:
    """Each set of keywords that the op is tried with, and the op that it then is."""
    return _table().get(name, [])


@cache
def _table() -> dict[str, list[tuple[Params, Elementwise]]]:
    path, ops = shipped("forms") / "keywords.toml", load_catalog().ops
    data = read_toml(path)
    with naming(path):
        require_format(data.pop("format"), FORMAT)
        return {
            name: [(entry.pop("params"), validate(structs.asdict(ops[name]) | entry, Elementwise)) for entry in entries]
            for name, entries in data.items()
        }
