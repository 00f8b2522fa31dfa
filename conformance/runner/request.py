"""A run's options, from a front and from `[tool.conformance]`, checked and turned into what the runner takes."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import replace

from conformance.backends import registry
from conformance.catalog.tables import Catalog, load_catalog
from conformance.errors import UsageError, unknown
from conformance.files import Record, naming, read_toml, shipped, validate
from conformance.formats import expand_dtypes
from conformance.judge.gate import SHIPPED, Gate
from conformance.judge.profile import load_profile
from conformance.results import CHECKS, Params
from conformance.runner.case import Settings
from conformance.runner.plan import Selection
from conformance.runner.search_file import Found, by_case, read_found

Names = str | tuple[str, ...]
MAX_TIMEOUT = 10**6


class Options(Record, kw_only=True, rename="kebab"):
    """Named as the command line names them."""

    backend: Names = ()
    op: Names = ()
    dtype: Names = ()
    check: Names = ()
    param: Names = ()
    device: str = "cpu"
    tf32: bool = False
    cases: Names = ()
    impl: str = ""
    replay: Names = ()
    profile: str = "default"
    max_ulp: float | None = None
    baseline: str = ""
    no_baseline: bool = False
    strict: bool = False
    quick: bool = False
    seed: int = 0
    jobs: Annotated[int, Meta(ge=1)] | None = None
    timeout: float = 30.0
    oracle: Literal["auto", "mpmath"] = "auto"
    no_cache: bool = False
    out: str = "reports/latest"


@dataclass(frozen=True)
class Request:
    options: Options
    catalog: Catalog
    selection: Selection
    settings: Settings
    replayed: tuple[Found, ...] = ()

    def gate(self) -> Gate:
        options = self.options
        own = Path(options.baseline) if options.baseline else SHIPPED
        gate = Gate(None if options.no_baseline else own, strict=options.strict)
        gate.check_modes({t.backend: registry.modes(t.backend) for t in self.selection.targets})
        return gate


def project_options(start: Path) -> Options:
    """Those of the nearest `pyproject.toml`, whose paths count from its own folder."""
    path = next((p for folder in (start, *start.parents) if (p := folder / "pyproject.toml").is_file()), None)
    if path is None:
        return Options()
    tools = read_toml(path).get("tool", {})
    section = tools.get("conformance", {}) if isinstance(tools, dict) else {}
    with naming(f"{path}: [tool.conformance]"):
        options = validate(section, Options)
        _verify_names(options)

    def located(name: str) -> str:
        return str(path.parent / name) if path.parent != start else name

    is_file = Path(options.impl.partition(":")[0]).suffix in (".py", ".so", ".dylib")
    return replace(
        options,
        cases=tuple(map(located, _listed(options.cases))),
        replay=tuple(map(located, _listed(options.replay))),
        impl=located(options.impl) if is_file else options.impl,
        profile=options.profile
        if (shipped("profiles") / f"{options.profile}.toml").exists()
        else located(options.profile),
        baseline=options.baseline and located(options.baseline),
        out=located(options.out) if "out" in section else options.out,
    )


def _verify_names(options: Options) -> None:
    """Those that need no other file, while the error can still say where they stand."""
    for spec in _names(options, "backend"):
        registry.modes(spec.partition(":")[0])
    for check in _names(options, "check"):
        if check not in CHECKS:
            raise unknown("check", check, CHECKS)
    expand_dtypes(_names(options, "dtype"))


def options_from(given: Mapping[str, Any]) -> Options:
    """What a front was given, over the project's settings. None, False and () mean not given."""
    given = {key: value for key, value in given.items() if value is not None and value is not False and value != ()}
    validate({key.replace("_", "-"): value for key, value in given.items()}, Options)
    for key, value in given.items():
        # With an unset shell variable, `--impl` would check the library in the place of the user's code.
        if value == "":
            raise UsageError(f"--{key} names nothing")
    if given.get("baseline") and given.get("no_baseline"):
        raise UsageError("give --baseline or --no-baseline, not both")
    if "baseline" in given:
        given["no_baseline"] = False
    return replace(project_options(Path.cwd()), **given)


def resolve(options: Options, function: bytes | None = None) -> Request:
    if not (math.isfinite(options.timeout) and 0 < options.timeout <= MAX_TIMEOUT):
        raise UsageError(f"the timeout must be above 0 and at most {MAX_TIMEOUT} seconds, not {options.timeout}")
    if abs(options.seed) >= 2**63:
        raise UsageError("the seed must fit in 64 bits")
    catalog = load_catalog([Path(path) for path in _listed(options.cases)])
    profile = load_profile(options.profile, catalog)
    rerun = [word for path in _listed(options.cases) for word in ("--cases", path)]
    rerun += ["--profile", options.profile] * (options.profile != "default")
    if options.max_ulp is not None:
        profile = profile.with_max_ulp(options.max_ulp)
        rerun += ["--max-ulp", f"{options.max_ulp:g}"]
    targets = registry.targets(
        _names(options, "backend"),
        device=options.device,
        impl=options.impl,
        function=function,
        tf32=options.tf32,
    )
    selection = Selection(
        targets,
        _names(options, "op"),
        _names(options, "dtype"),
        _names(options, "check"),
        _params(options.param),
        options.quick,
    )
    replayed = tuple(read_found([Path(path) for path in _listed(options.replay)], catalog))
    settings = Settings(
        profile, options.seed, options.timeout, mpmath_only=options.oracle == "mpmath", cache=not options.no_cache,
        quick=options.quick, rerun_options=tuple(rerun), extra_inputs=by_case(replayed),
    )  # fmt: skip
    return Request(options, catalog, selection, settings, replayed)


def _listed(value: Names) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value)


def _names(options: Options, key: str) -> list[str]:
    given = _listed(getattr(options, key))
    names = [name.strip() for group in given for name in group.split(",") if name.strip()]
    # An unset shell variable must not select everything.
    if given and not names:
        raise UsageError(f"--{key} names nothing")
    return list(dict.fromkeys(names))


def _params(pairs: Names) -> Params:
    params: Params = {}
    for pair in _listed(pairs):
        key, equals, text = pair.partition("=")
        if not equals:
            raise UsageError(f"--param takes KEY=VALUE, not {pair!r}")
        try:
            params[key] = json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
        except (ValueError, RecursionError):
            params[key] = text
    return params
