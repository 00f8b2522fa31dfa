"""The versions of the distributions that the user's code imports."""

import dis
import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib import metadata
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType
from urllib.parse import unquote, urlparse

from conformance.backends.user_code import search_path

_IMPORT = dis.opmap["IMPORT_NAME"]


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def imported_by(code: CodeType, package: str | None) -> Iterator[str]:
    """The modules of its import statements, those that have not run yet included."""
    for part in nested(code):
        if _IMPORT not in part.co_code[::2]:
            continue
        steps = [step for step in dis.get_instructions(part) if step.opname != "EXTENDED_ARG"]
        for level, step in zip(steps, steps[2:], strict=False):
            if step.opcode == _IMPORT:
                with suppress(ImportError):
                    yield resolve_name("." * level.argval + step.argval, package)


def versions(modules: Iterable[str]) -> dict[str, str]:
    """By the distribution's name: those of `modules`, and of what they and the user's own modules import."""
    named = {name.partition(".")[0] for name in modules}
    packages = named | search_path.imported_by_user
    for name, module in list(sys.modules.items()):
        package = name.partition(".")[0]
        if (package in named or package in search_path.imported_by_user) and not search_path.is_library(name):
            file = getattr(module, "__file__", None)
            if file and (package in named or not search_path.is_installed(file)):
                packages |= _packages_in(name)
    return dict(sorted(pair for package in packages for pair in _distributions_of(package)))


@cache
def _packages_in(name: str) -> frozenset[str]:
    with suppress(Exception):  # A module need not have a loader, and its file may be gone.
        module = sys.modules[name]
        code = module.__spec__.loader.get_code(name)  # type: ignore[union-attr]
        return frozenset(found.partition(".")[0] for found in imported_by(code, module.__package__))
    return frozenset()


@cache
def _distributions_of(package: str) -> list[tuple[str, str]]:
    if package in sys.stdlib_module_names or package in ("conformance", "cloudpickle", "_pytest", "__main__"):
        return []
    try:
        spec = find_spec(package)
    except (ImportError, ValueError):
        return []
    places = [spec.origin] if spec and spec.origin else list(spec.submodule_search_locations or ()) if spec else []
    if not places:
        return []
    place = Path(places[0]).resolve()
    # Most are named like their package, which spares reading the files of every distribution.
    found = [each for each in metadata.distributions(name=package) if _holds(each, package, place)]
    found = found or [each for each in metadata.distributions() if _holds(each, package, place)]
    return [(each.name, each.version) for each in found]


def _holds(distribution: metadata.Distribution, package: str, place: Path) -> bool:
    """A local copy that hides an installed package does not have that one's version."""
    listed = distribution.read_text("top_level.txt")
    if listed and package not in listed.split():
        return False
    root = Path(str(distribution.locate_file(""))).resolve()
    if place.is_relative_to(root / package) or (place.parent == root and place.name.startswith(f"{package}.")):
        files = (distribution.read_text("RECORD") or "").splitlines()
        return bool(listed) or any(line.startswith((f"{package}/", f"{package}.")) for line in files)
    with suppress(ValueError, KeyError, TypeError):
        origin = json.loads(distribution.read_text("direct_url.json") or "")
        source = Path(unquote(urlparse(origin["url"]).path)).resolve()
        # A project's folder may hold the environment too.
        own = place.is_relative_to(source) and not search_path.is_installed(str(place))
        return bool(origin["dir_info"]["editable"]) and own
    return False
