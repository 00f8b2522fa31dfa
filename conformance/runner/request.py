"""A run's options, from a front and from `[tool.conformance]`, checked and turned into what the runner takes."""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, cast

from msgspec import Meta
from msgspec.structs import asdict, fields, replace

from conformance.backends import registry
from conformance.backends.protocol import Target
from conformance.backends.user_code.c_signature import read_signature
from conformance.catalog.elementwise import Elementwise
from conformance.catalog.tables import Catalog, load_catalog
from conformance.errors import UsageError, require_known, unknown
from conformance.families.case import Case, Settings
from conformance.files import Record, naming, shipped, validate
from conformance.formats import expand_dtypes, format_of
from conformance.inputs.scope import as_options, inside
from conformance.isolation.capacity import default_jobs
from conformance.judge.asked import Asked
from conformance.judge.baselines.file import load_baseline
from conformance.judge.baselines.gate import SHIPPED, Gate
from conformance.judge.profile import load_profile
from conformance.results import CHECKS, Params, Scope
from conformance.runner import scope_options
from conformance.runner.plan import Selection, plan, shapes_that_do_not_fit
from conformance.runner.project import DEFAULT_OUT, Project, nearest_project
from conformance.runner.replay_file import Found, by_case, read_found
from conformance.runner.session import Session

Names = str | tuple[str, ...]
MAX_TIMEOUT = 10**6


class _Keys(Record, kw_only=True, rename="kebab"):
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
    signature: str = ""
    range: scope_options.Ends | None = None
    range_of: dict[str, scope_options.Ends] = {}
    no_broadcasting: bool = False
    contiguous_only: bool = False
    finite_only: bool = False
    shape: scope_options.Shapes = ()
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
    out: str = DEFAULT_OUT


class Options(_Keys, kw_only=True):
    # For each option that was set: the file that it stands in, or None if a front gave it.
    origins: dict[str, Path | None] = {}
    unused: tuple[str, ...] = ()  # the project's keys that this command has no use for
    forms: bool = False  # elementwise ops are also called in the other forms

    def blaming(self, *keys: str) -> AbstractContextManager[None]:
        """Names the project's file in an error about these options, unless a front gave one of them."""
        origins = {key: self.origins[key] for key in keys if key in self.origins}
        paths = set(origins.values())
        if not paths or None in paths:
            return nullcontext()
        return naming(f"{paths.pop()}: [tool.conformance]: {', '.join(map(_spelt, origins))}")


@dataclass(frozen=True)
class Request:
    options: Options
    catalog: Catalog
    selection: Selection
    settings: Settings
    replayed: tuple[Found, ...] = ()

    @property
    def out(self) -> Path:
        return Path(self.options.out)

    @property
    def replay_files(self) -> list[Path]:
        return [Path(path) for path in _listed(self.options.replay)]

    def cases(self) -> list[Case]:
        return list(self._planned[0])

    @cached_property
    def _planned(self) -> tuple[list[Case], list[str]]:
        notes: list[str] = []
        return plan(self.selection, self.catalog, self.settings.timeout, notes, forms=self.options.forms), notes

    def session(self, command: str = "") -> Session:
        return Session(self.settings, self.gate(), command, self._notes())

    def _notes(self) -> list[str]:
        notes = []
        if unused := self.options.unused:
            notes.append(f"This command does not use {', '.join(map(_spelt, unused))} of [tool.conformance].")
        if left_out := sum(map(len, by_case(self.replayed).values())) - sum(
            map(len, self.settings.extra_inputs.values())
        ):
            notes.append(f"{left_out:,} input(s) of --replay lie outside the scope, and were not tried.")
        return [*notes, *self._planned[1], *shapes_that_do_not_fit(self._planned[0], self.settings.scope.shapes)]

    def jobs(self) -> int:
        return self.options.jobs or default_jobs(self.selection.targets)

    def gate(self) -> Gate:
        options = self.options
        own = Path(options.baseline) if options.baseline else SHIPPED
        with options.blaming("baseline"):
            gate = Gate(
                None if options.no_baseline else own, strict=options.strict, scope=self.settings.scope,
                own_rules=options.profile != "default" or options.max_ulp is not None or bool(options.cases),
            )  # fmt: skip
        gate.check_modes({t.backend: registry.modes(t.backend) for t in self.selection.targets})
        return gate


def _spelt(key: str) -> str:
    return key.replace("_", "-")


def _is_empty(value: object) -> bool:
    if isinstance(value, list | tuple):
        return not value or any(map(_is_empty, value))
    return isinstance(value, str) and not value.strip()


def _project_options(project: Project) -> Options:
    project.reject_misnamed_sections({name for key in fields(_Keys) for name in (key.name, key.encode_name)})
    with naming(f"{project.path}: [tool.conformance]"):
        keys = validate(project.section, _Keys)
        for key, value in project.section.items():
            if _is_empty(value):
                raise UsageError(f"{key} names nothing; give it a value, or leave the key out")
        options = Options(**asdict(keys), origins={key.replace("-", "_"): project.path for key in project.section})
        _verify_names(options)
    is_file = Path(options.impl.partition(":")[0]).suffix in (".py", ".so", ".dylib")
    is_shipped = options.profile in (path.stem for path in shipped("profiles").glob("*.toml"))
    # A bare word that names no file may be a shipped profile's name, misspelt.
    is_name = is_shipped or (options.profile.isidentifier() and not Path(project.locate(options.profile)).exists())
    return replace(
        options,
        cases=tuple(map(project.locate, _listed(options.cases))),
        replay=tuple(map(project.locate, _listed(options.replay))),
        impl=project.locate(options.impl) if is_file else options.impl,
        profile=options.profile if is_name else project.locate(options.profile),
        baseline=options.baseline and project.locate(options.baseline),
        out=project.locate(options.out) if "out" in project.section else options.out,
    )


def _verify_names(options: Options) -> None:
    """Those that need no other file, while the error can still say where they stand."""
    for spec in _names(options, "backend"):
        registry.modes(spec.partition(":")[0])
    require_known("check", _names(options, "check"), CHECKS)
    expand_dtypes(_names(options, "dtype"))


def options_from(given: Mapping[str, Any], *, scoped: bool = False) -> Options:
    """What a front was given, over the project's settings. None, False and () mean not given.

    Only a front that keeps to a scope says `scoped`. Any other would claim a restriction that it did not make.
    Those are the fronts that choose their own inputs, and so the ones that try other forms of call.
    """
    given = {key: value for key, value in given.items() if value is not None and value is not False and value != ()}
    validate({_spelt(key): value for key, value in given.items()}, _Keys)
    for key, value in given.items():
        # With an unset shell variable, `--impl` would check the library in the place of the user's code.
        if value != [] and _is_empty(value):
            raise UsageError(f"--{_spelt(key)} names nothing")
    if given.get("baseline") and given.get("no_baseline"):
        raise UsageError("give --baseline or --no-baseline, not both")
    if "baseline" in given:
        given["no_baseline"] = False
    project = nearest_project()
    options = _project_options(project) if project else Options()
    if not scoped:
        unused = tuple(key for key in scope_options.KEYS if key in options.origins)
        options = replace(options, unused=unused, **{key: getattr(Options(), key) for key in unused})
    if "range_of" in given:
        given["range_of"] = options.range_of | given["range_of"]
    if options.impl and given.get("impl", options.impl) != options.impl:
        given.setdefault("signature", "")  # the project's is that of another function
    return replace(options, **given, forms=scoped, origins=options.origins | dict.fromkeys(given))


def resolve(options: Options, function: bytes | None = None) -> Request:
    with options.blaming("timeout"):
        if not (math.isfinite(options.timeout) and 0 < options.timeout <= MAX_TIMEOUT):
            raise UsageError(f"the timeout must be above 0 and at most {MAX_TIMEOUT} seconds, not {options.timeout}")
    with options.blaming("seed"):
        if abs(options.seed) >= 2**63:
            raise UsageError("the seed must fit in 64 bits")
    with options.blaming("cases"):
        catalog = load_catalog([Path(path) for path in _listed(options.cases)])
    with options.blaming("profile"):
        profile = load_profile(options.profile, catalog)
    rerun = [word for path in _listed(options.cases) for word in ("--cases", path)]
    if options.profile != "default":
        rerun += ["--profile", options.profile]
    if options.max_ulp is not None:
        with options.blaming("max_ulp"):
            profile = profile.with_max_ulp(options.max_ulp)
        rerun += ["--max-ulp", f"{options.max_ulp:g}"]
    selection, scope = _selection(options, catalog, function), _scope(options, catalog)
    if options.signature:
        rerun += ["--signature", options.signature]
    rerun += as_options(scope)
    asked = Asked(
        tuple(dict.fromkeys(catalog.find(name).name for name in selection.ops)),
        expand_dtypes(selection.dtypes),
        tuple(selection.checks),
    )
    with options.blaming("replay"):
        replayed = tuple(read_found([Path(path) for path in _listed(options.replay)], catalog))
    settings = Settings(
        profile, options.seed, options.timeout, mpmath_only=options.oracle == "mpmath", cache=not options.no_cache,
        quick=options.quick, rerun_options=tuple(rerun), asked=asked, scope=scope,
        extra_inputs=by_case(entry for entry in replayed if _lies_in(scope, entry, catalog)),
    )  # fmt: skip
    return Request(options, catalog, selection, settings, replayed)


def _scope(options: Options, catalog: Catalog) -> Scope:
    with options.blaming("range"):
        ends = None if options.range is None else scope_options.read_range(options.range)
    with options.blaming("range_of"):
        by_argument = scope_options.read_ranges(options.range_of)
        # Any op's argument will do, so that one scope serves every choice of ops.
        for name in by_argument.keys() - {name for op in catalog.ops.values() for name in op.argument_names}:
            chosen = [*map(catalog.find, _names(options, "op") or catalog.own or catalog.ops)]
            raise unknown("argument in --range-of:", name, (name for op in chosen for name in op.argument_names))
    with options.blaming("shape"):
        shapes = scope_options.read_shapes(options.shape)
    return Scope(
        range=ends, argument_ranges=by_argument, no_broadcasting=bool(options.no_broadcasting),
        contiguous_only=bool(options.contiguous_only), finite_only=bool(options.finite_only), shapes=shapes,
    )  # fmt: skip


def _lies_in(scope: Scope, entry: Found, catalog: Catalog) -> bool:
    op = cast(Elementwise, catalog.find(entry.op))
    formats = op.argument_formats(format_of(entry.dtype))
    point = [fmt.decode(value).reshape(1) for fmt, value in zip(formats, entry.inputs, strict=True)]
    return bool(inside(scope, op.argument_names, point)[0])


def _selection(options: Options, catalog: Catalog, function: bytes | None) -> Selection:
    with options.blaming("backend", "device", "impl", "tf32"):
        targets = registry.targets(
            _names(options, "backend"), device=options.device, impl=options.impl, function=function, tf32=options.tf32,
            signature=options.signature,
        )  # fmt: skip
    with options.blaming("signature"):
        if options.signature and not all(target.is_c_function for target in targets):
            raise UsageError("--signature is the type of a C function; name that with --impl LIB.so:SYMBOL")
        declared = [read_signature(options.signature).dtype] if options.signature else []
    with options.blaming("op"):
        ops = _names(options, "op")
        for name in ops:
            catalog.find(name)
    with options.blaming("param"):
        params = _params(options.param)
    with options.blaming("baseline"):
        expected = _expected_ops(options, targets)
    dtypes = _names(options, "dtype") or declared
    return Selection(targets, ops, dtypes, _names(options, "check"), params, options.quick, expected)


def _expected_ops(options: Options, targets: Sequence[Target]) -> list[str]:
    """A function that has left a module is still planned, so that the gate sees it go."""
    if not (options.impl and options.baseline) or options.no_baseline:
        return []
    baseline = load_baseline(Path(options.baseline))
    return sorted({op for target in targets for op in baseline.ops_of(target.backend, options.impl)})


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
