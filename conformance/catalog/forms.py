"""Further ways to call a shipped op, such as `round` with `decimals`. Each is a case of its own."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from msgspec import structs

from conformance.catalog.op import Op
from conformance.catalog.tables import FORMAT, load_catalog
from conformance.files import naming, read_toml, require_format, shipped, validate
from conformance.results import Params


@dataclass(frozen=True)
class Form:
    params: Params  # those of its case
    op: Op  # what the op then is
    on_request: bool  # the user's code gets it only with `--param`, since sound code may not take such a call


def forms_of(name: str, dtype: str) -> list[Form]:
    return [form for form in _table().get(name, []) if dtype in form.op.dtype_names]


def form_of(name: str, dtype: str, params: Params) -> Form | None:
    return next((form for form in forms_of(name, dtype) if form.params == params), None)


@cache
def _table() -> dict[str, list[Form]]:
    ops = load_catalog().ops
    table: dict[str, list[Form]] = {}
    for path in sorted(shipped("forms").glob("*.toml")):
        data = read_toml(path)
        with naming(path):
            require_format(data.pop("format"), FORMAT)
            table |= {name: [_form(ops[name], entry) for entry in entries] for name, entries in data.items()}
    return table


def _form(op: Op, entry: dict[str, Any]) -> Form:
    params, on_request = entry.pop("params"), entry.pop("on_request", False)
    return Form(params, validate(structs.asdict(op) | entry, type(op)), on_request)
