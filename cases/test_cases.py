"""One test per case: `pytest --pyargs conformance.cases`, or `pytest` in a checkout."""

import msgspec
import pytest

from conformance.errors import UsageError
from conformance.plugin import RECORD, request_of
from conformance.report.terminal import finding_line, finding_text
from conformance.runner.executor import Executor
from conformance.runner.plan import plan
from conformance.runner.session import Session


def pytest_generate_tests(metafunc):
    try:
        asked = request_of(metafunc.config)
        cases = plan(asked.selection, asked.catalog, asked.settings.timeout)
    except UsageError as error:
        raise pytest.Collector.CollectError(str(error)) from None
    metafunc.parametrize(("position", "case"), list(enumerate(cases)), ids=[case.id for case in cases])


@pytest.fixture(scope="session")
def executor(pytestconfig):
    with Executor(request_of(pytestconfig).settings) as running:
        yield running


@pytest.fixture(scope="session")
def gating(pytestconfig):
    asked = request_of(pytestconfig)
    return Session(asked.settings, asked.gate())


def test_conforms(position, case, executor, gating, request):
    try:
        executor.prepare([case])
        result, info = executor.run(case), executor.backend(case.target).info
    except UsageError as error:
        pytest.exit(str(error), returncode=2)
    gating.add(result, info)
    request.node.stash[RECORD] = msgspec.json.encode((position, result, info)).decode()
    counted = [finding for finding in result.findings if not finding.tolerated]
    if result.status == "unsupported":
        pytest.skip(result.reason)
    if result.status in ("known", "unreviewed"):
        pytest.xfail(f"{result.status}: " + "; ".join(finding_line(result, finding) for finding in counted[:3]))
    if result.status != "pass":
        failures = [finding_text(result, f, gating.environment) for f in counted if f.standing == "new"]
        pytest.fail("\n\n".join(failures) or result.reason, pytrace=False)
