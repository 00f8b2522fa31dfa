"""The pytest plug-in. It adds options, and imports nothing more until a conformance case is collected."""

import sys
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from conformance.runner.request import Request

_LISTS = ("backend", "op", "dtype", "check", "param", "cases")
_VALUES = {
    "device": str,
    "impl": str,
    "profile": str,
    "max-ulp": float,
    "baseline": str,
    "seed": int,
    "timeout": float,
    "oracle": str,
    "out": str,
}
_FLAGS = ("no-baseline", "strict", "quick", "no-cache", "tf32")
# Set on an item by its test, and carried to the controller on its report.
RECORD = pytest.StashKey[str]()
_REQUEST: "pytest.StashKey[Request]" = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    # Loading this module imported its package, which would hide a project's own `tests/conformance`.
    if not any(name.startswith("conformance.") and name != __name__ for name in sys.modules):
        sys.modules.pop("conformance", None)
    group = parser.getgroup("conformance", "conformance (for `pytest --pyargs conformance.cases`)")
    kinds: dict[str, dict[str, Any]] = {
        **{name: {"action": "append", "metavar": "NAME"} for name in _LISTS},
        **{name: {"type": kind, "metavar": "VALUE"} for name, kind in _VALUES.items()},
        **{name: {"action": "store_true"} for name in _FLAGS},
    }
    for name, settings in kinds.items():
        group.addoption(f"--conformance-{name}", help=f"as `conformance run --{name}`", **settings)


def _given(config: pytest.Config) -> dict[str, Any]:
    keys = [name.replace("-", "_") for name in (*_LISTS, *_VALUES, *_FLAGS)]
    return {key: config.getoption(f"conformance_{key}") for key in keys}


def request_of(config: pytest.Config) -> "Request":
    from conformance.runner.request import options_from, resolve

    if _REQUEST not in config.stash:
        config.stash[_REQUEST] = resolve(options_from(_given(config)))
    return config.stash[_REQUEST]


def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    if hasattr(config, "workerinput"):
        return
    config.pluginmanager.register(_Controller(config))
    # A mistake is reported once, here, and not by every worker.
    if any(_given(config).values()) or any(arg.startswith("conformance.cases") for arg in config.args):
        from conformance.errors import UsageError
        from conformance.files import require_writable
        from conformance.runner.plan import plan
        from conformance.runner.remote import RemoteBackend

        try:
            request = request_of(config)
            request.gate()
            target = plan(request.selection, request.catalog)[0].target
            if target.impl:
                with RemoteBackend(target, request.settings.timeout) as backend:
                    _ = backend.info
            require_writable(Path(request.options.out))
        except UsageError as error:
            pytest.exit(str(error), returncode=2)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.when == "call" and RECORD in item.stash:
        report.__dict__["conformance"] = item.stash[RECORD]
        del item.stash[RECORD]
    return report


class _Controller:
    """Gathers the results of all workers, and alone writes files."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.records: list[str] = []
        self.summary = ""

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if record := report.__dict__.pop("conformance", None):
            self.records.append(record)

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if not self.records:
            return
        import msgspec

        from conformance.errors import UsageError
        from conformance.report.output import write_reports
        from conformance.report.terminal import summary
        from conformance.results import BackendInfo, Result
        from conformance.runner.session import Session

        request = request_of(self.config)
        gathered = Session(
            request.settings,
            request.gate(),
            " ".join(["pytest", *map(str, self.config.invocation_params.args)]),
        )
        records = sorted(
            (msgspec.json.decode(r, type=tuple[int, Result, BackendInfo]) for r in self.records),
            key=lambda r: r[0],
        )
        order = [gathered.add(result, info).id for _, result, info in records]
        stopped = exitstatus == pytest.ExitCode.INTERRUPTED or bool(session.shouldfail or session.shouldstop)
        run = gathered.finish(order, complete=not stopped)
        if run.exit_status == 2:
            session.exitstatus = 2
        try:
            self.summary = summary(run, write_reports(run, Path(request.options.out)))
        except UsageError as error:
            self.summary, session.exitstatus = f"error: {error}", 2

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self.summary:
            terminalreporter.section("conformance")
            terminalreporter.write_line(self.summary)
