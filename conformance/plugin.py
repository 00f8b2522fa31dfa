"""The pytest plug-in. It adds options, and imports nothing more until one of them or the cases are asked for."""

import sys
import traceback
from collections.abc import Generator
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from conformance.running_test import RunningTest

if TYPE_CHECKING:
    from conformance.results import Run
    from conformance.runner.request import Request

_LISTS = ("backend", "op", "dtype", "check", "param", "cases", "shape")
_VALUES = {
    "device": str,
    "impl": str,
    "signature": str,
    "profile": str,
    "max-ulp": float,
    "baseline": str,
    "seed": int,
    "timeout": float,
    "oracle": str,
    "out": str,
}
_FLAGS = ("no-baseline", "strict", "quick", "no-cache", "tf32", "no-broadcasting", "contiguous-only", "finite-only")
# Their words may also be joined by commas after `=`, since pytest takes -1e3 for an option.
_RANGES = {"range": "LO HI", "range-of": "ARGUMENT LO HI"}
# These also serve a run of the user's own tests, which call `assert_matches`.
_FOR_SUITES = {
    "out": "write one report of the cases, or of all calls of `assert_matches`, to this folder",
    "baseline": "fail only on what this baseline lacks, in the cases and in all calls of `assert_matches`",
}
_MARKER = "conformance_case"
# Set on an item by its test, and carried to the controller on its report.
RECORD = pytest.StashKey[str]()
_REQUEST: "pytest.StashKey[Request]" = pytest.StashKey()
_FILES = pytest.StashKey[tuple[Path | None, Path | None]]()  # for `RunningTest`: the folder and the baseline
_PACKAGE = sys.modules["conformance"]


def pytest_addoption(parser: pytest.Parser) -> None:
    # Loading this module imported its package, which would hide a project's own `tests/conformance`.
    if not any(name.startswith("conformance.") for name in sys.modules.keys() - {__name__, RunningTest.__module__}):
        sys.modules.pop("conformance", None)
    group = parser.getgroup("conformance", "conformance (for `pytest --pyargs conformance.cases` and `assert_matches`)")
    kinds: dict[str, dict[str, Any]] = {
        **{name: {"action": "append", "metavar": "NAME"} for name in _LISTS},
        **{name: {"type": kind, "metavar": "VALUE"} for name, kind in _VALUES.items()},
        **{name: {"action": "store_true"} for name in _FLAGS},
        **{name: {"action": "append", "nargs": "+", "metavar": words} for name, words in _RANGES.items()},
    }
    for name, settings in kinds.items():
        group.addoption(
            f"--conformance-{name}", help=_FOR_SUITES.get(name, f"as `conformance run --{name}`"), **settings
        )


def use_own_package() -> None:
    """Makes `conformance` the copy that this plug-in came from, whatever pytest has put on the search path since."""
    sys.modules["conformance"] = _PACKAGE
    from conformance.files import CASES

    # In a checkout the folder lies beside the package, where no import would find it.
    spec = spec_from_file_location("conformance.cases", CASES / "__init__.py")
    assert spec is not None
    sys.modules.setdefault(spec.name, module_from_spec(spec))


def _given(config: pytest.Config) -> dict[str, Any]:
    keys = [name.replace("-", "_") for name in (*_LISTS, *_VALUES, *_FLAGS, *_RANGES)]
    values = {key: config.getoption(f"conformance_{key}") for key in keys}
    return {key: value for key, value in values.items() if value is not None and value is not False}


def _with_ranges(given: dict[str, Any]) -> dict[str, Any]:
    from conformance.errors import UsageError

    for name, form in _RANGES.items():
        key = name.replace("-", "_")
        if uses := [",".join(words).split(",") for words in given.get(key, ())]:
            if wrong := [words for words in uses if len(words) != len(form.split())]:
                raise UsageError(f"--conformance-{name} takes {form}, not {' '.join(wrong[0])}")
            given[key] = uses[-1] if name == "range" else {argument: ends for argument, *ends in uses}
    return given


def _names_cases(config: pytest.Config) -> bool:
    return any(arg.startswith("conformance.cases") for arg in config.args)


def _may_be_a_suite(config: pytest.Config) -> bool:
    """Whether calls of `assert_matches` would use all that was asked for."""
    return not _names_cases(config) and all(name in _FOR_SUITES and value for name, value in _given(config).items())


def _asks_for_results(config: pytest.Config) -> bool:
    if _names_cases(config):
        return True
    # Options that stand in `addopts` say nothing about a run of tests that are chosen by hand.
    standing, typed = (
        any(str(arg).startswith("--conformance-") for arg in args)
        for args in (config.getini("addopts"), config.invocation_params.args)
    )
    by_hand = config.args_source == pytest.Config.ArgsSource.ARGS or config.option.keyword or config.option.markexpr
    return bool(_given(config)) and not (standing and not typed and by_hand)


def _runs_tests(config: pytest.Config) -> bool:
    listings = ("collectonly", "setuponly", "setupplan", "showfixtures", "show_fixtures_per_test", "cacheshow")
    return not any(config.getoption(name, None) for name in listings)


def request_of(config: pytest.Config) -> "Request":
    from conformance.runner.request import options_from, resolve

    if _REQUEST not in config.stash:
        config.stash[_REQUEST] = resolve(options_from(_with_ranges(_given(config)), scoped=True))
    return config.stash[_REQUEST]


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{_MARKER}: one of the cases of `pytest --pyargs conformance.cases`")
    if _asks_for_results(config):
        use_own_package()


def _suite_files(config: pytest.Config) -> tuple[Path | None, Path | None]:
    out, baseline = (config.getoption(f"conformance_{name}") for name in _FOR_SUITES)
    if not (out or baseline):
        return None, None
    # In full, since a test may change the working directory.
    start = config.invocation_params.dir
    if not out:
        from conformance.runner.project import out_folder

        out = out_folder(None)
    return start / out, start / baseline if baseline else None


def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    config.stash[_FILES] = _suite_files(config)
    if hasattr(config, "workerinput"):
        return
    controller = _Controller(config)
    config.pluginmanager.register(controller)
    # A mistake is reported once, here, and not by every worker.
    if _asks_for_results(config):
        from conformance.errors import UsageError

        controller.set_aside_earlier_files()
        try:
            if _may_be_a_suite(config):
                _verify_files(*config.stash[_FILES])
            else:
                _verify_set_up(request_of(config))
        except UsageError as error:
            pytest.exit(str(error), returncode=2)


def _verify_files(out: Path | None, baseline: Path | None) -> None:
    from conformance.files import require_writable
    from conformance.judge.baselines.gate import Gate

    Gate(baseline)
    if out:
        require_writable(out)


def _verify_set_up(request: "Request") -> None:
    from conformance.files import require_writable
    from conformance.isolation.remote import RemoteBackend

    request.gate()
    target = request.cases()[0].target
    if target.impl:
        with RemoteBackend(target, request.settings.timeout) as backend:
            _ = backend.info
    require_writable(request.out)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    # Not its node id, to which `--dist loadgroup` adds the group.
    name = f"{item.parent.nodeid if item.parent else ''}::{item.name}"
    outer, RunningTest.current = RunningTest.current, RunningTest(name, *item.config.stash.get(_FILES, (None, None)))
    try:
        return (yield)
    finally:
        RunningTest.current = outer


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.when == "call" and RECORD in item.stash:
        report.__dict__["conformance"] = item.stash[RECORD]
        del item.stash[RECORD]
    if test := RunningTest.current:
        if test.runs and any(item.config.stash.get(_FILES, ())):
            report.__dict__["conformance_calls"], test.runs = test.runs, []
        if report.failed and test.out and test.ended < test.calls:
            report.__dict__["conformance_raised"] = True
        if report.when == "teardown":  # A plug-in may run the test again.
            test.calls = test.ended = 0
    return report


class _Controller:
    """Gathers the results of all workers, and alone writes files."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.records: list[str] = []
        self.started: set[str] = set()
        self.broken: list[str] = []  # the cases whose tests failed without giving a result
        self.calls: dict[str, list[str]] = {}  # by test, the runs of its calls of `assert_matches`
        self.failed: set[str] = set()
        self.unjudged: dict[str, str] = {}  # by test, why a result is or may be missing
        self.summary = ""

    def set_aside_earlier_files(self) -> None:
        from conformance.errors import UsageError
        from conformance.report.previous import set_aside
        from conformance.runner.project import out_folder

        try:
            if _runs_tests(self.config):
                set_aside(out_folder(self.config.getoption("conformance_out")))
        except UsageError as error:
            pytest.exit(str(error), returncode=2)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed and report.nodeid.endswith("cases/test_cases.py") and "conformance.cases" in sys.modules:
            self.set_aside_earlier_files()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if _MARKER in report.keywords:
            if not self.started:
                self.set_aside_earlier_files()
            self.started.add(report.nodeid)
        if record := report.__dict__.pop("conformance", None):
            self.records.append(record)
        elif report.failed and report.nodeid in self.started:
            self.broken.append(report.nodeid)
        if report.when == "setup":  # Only a test's last attempt counts.
            self.calls.pop(report.nodeid, None)
            self.unjudged.pop(report.nodeid, None)
        if runs := report.__dict__.pop("conformance_calls", None):
            self.calls.setdefault(report.nodeid, []).extend(runs)
        if report.failed and report.nodeid not in self.started:
            self.failed.add(report.nodeid)
            if report.__dict__.pop("conformance_raised", None):
                self.unjudged[report.nodeid] = "a call of assert_matches raised, and gave no result"
            elif report.when not in ("setup", "call", "teardown"):  # as pytest-xdist reports a crash
                self.unjudged[report.nodeid] = "its worker crashed, so its calls gave no result"

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        stopped = exitstatus not in (0, 1, 5) or bool(session.shouldfail or session.shouldstop)
        errors = []
        if self.broken:
            errors.append(f"{len(self.broken)} case(s) ended without a result, the first being {self.broken[0]}")
        elif not (self.records or stopped) and _asks_for_results(self.config) and _runs_tests(self.config):
            lack = "no conformance case was run; select them with `--pyargs conformance.cases`"
            if not _may_be_a_suite(self.config):
                errors.append(lack)
            elif not self.calls:
                errors.append(f"no call of `assert_matches` gave a result, and {lack}")
        if self.records or self.calls:
            from conformance.errors import UsageError

            try:
                # Some verdicts are on the whole run, and so on no one test.
                if (status := self._publish(complete=not (stopped or self.broken))) in (1, 2):
                    session.exitstatus = status if status == 2 else session.exitstatus or status
            except Exception as error:
                errors.append(str(error) if isinstance(error, UsageError) else traceback.format_exc())
        if errors:
            self.summary = "\n".join(filter(None, [self.summary, *(f"error: {error}" for error in errors)]))
            session.exitstatus = 2

    def _publish(self, *, complete: bool) -> int:
        """Writes the files, and gives the exit status of the cases. A call of `assert_matches` fails its own test."""
        from conformance.report.output import write_reports
        from conformance.report.terminal import summary

        command = " ".join(["pytest", *map(str, self.config.invocation_params.args)])
        cases = self._run_of_cases(command, complete=complete) if self.records else None
        run = self._with_calls(cases, command, complete=complete) if self.calls else cases
        out = request_of(self.config).out if cases else self.config.stash[_FILES][0]
        assert run and out
        self.summary = summary(run, write_reports(run, out))
        return cases.exit_status if cases else 0

    def _run_of_cases(self, command: str, *, complete: bool) -> "Run":
        import msgspec

        from conformance.results import BackendInfo, Result

        request = request_of(self.config)
        gathered = request.session(command)
        records = sorted(
            (msgspec.json.decode(r, type=tuple[int, Result, BackendInfo]) for r in self.records), key=lambda r: r[0]
        )
        order = [gathered.add(result, info).id for _, result, info in records]
        return gathered.finish(order, complete=complete, every_case=len(order) == len(request.cases()))

    def _with_calls(self, cases: "Run | None", command: str, *, complete: bool) -> "Run":
        import msgspec

        from conformance.report.text import counted, listed
        from conformance.results import Run
        from conformance.runner.suite import gathered

        calls = {test: [msgspec.json.decode(each, type=Run) for each in runs] for test, runs in self.calls.items()}
        run = gathered([each for runs in calls.values() for each in runs], command, cases, complete=complete)
        run.unmet = [*run.unmet, *(f"{test}: {why}" for test, why in sorted(self.unjudged.items()))]
        failed = self.failed - self.unjudged.keys()
        if others := sorted(test for test in failed if not any(each.exit_status for each in calls.get(test, ()))):
            run.notes = [*run.notes, f"{counted(len(others), 'test')} failed outside this report: {listed(others, 3)}."]
        return run

    # In quotes, since pytest exports this class only from 8.4 on.
    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        if self.summary:
            terminalreporter.section("conformance")
            terminalreporter.write_line(self.summary)
