"""One test per case: `pytest --pyargs conformance.cases`, or `pytest` in a checkout."""

import msgspec
import pytest

from conformance.errors import UsageError
from conformance.plugin import RECORD, request_of
from conformance.report.terminal import failure_texts, finding_line
from conformance.results import Run
from conformance.runner.caching_executor import CachingExecutor
from conformance.runner.session import bundled

pytestmark = pytest.mark.conformance_case


def pytest_generate_tests(metafunc):
    try:
        cases = request_of(metafunc.config).cases()
    except UsageError as error:
        raise pytest.Collector.CollectError(str(error)) from None
    metafunc.parametrize(("position", "case"), list(enumerate(cases)), ids=[case.id for case in cases])


@pytest.fixture(scope="session")
def executor(pytestconfig):
    with CachingExecutor(request_of(pytestconfig).settings) as running:
        yield running


@pytest.fixture(scope="session")
def gating(pytestconfig):
    return request_of(pytestconfig).session()


@pytest.fixture(scope="session")
def compiled_with(request):
    """For each selected case, those that are compiled together with it."""
    items = [item for item in request.session.items if getattr(item, "function", None) is test_conforms]
    bundles = bundled([item.callspec.params["case"] for item in items])
    return {case.id: bundle.cases for bundle in bundles for case in bundle.cases}


def test_conforms(position, case, executor, gating, compiled_with, request):
    try:
        executor.prepare(compiled_with[case.id])
        result, info = executor.run(case), executor.backend(case.target).info
    except UsageError as error:
        pytest.exit(str(error), returncode=2)
    gating.add(result, info)
    request.node.stash[RECORD] = msgspec.json.encode((position, result, info)).decode()
    counted = [finding for finding in result.findings if not finding.tolerated]
    if result.status == "unsupported":
        pytest.skip(result.reason)
    if result.status in ("known", "unreviewed"):
        lines = (finding_line(result, finding, gating.environment) for finding in counted[:3])
        pytest.xfail(f"{result.status}: " + "; ".join(lines))
    if result.status != "pass":
        failures = failure_texts(Run(results=[result], environment=gating.environment))
        pytest.fail("\n\n".join(failures) or result.reason, pytrace=False)
