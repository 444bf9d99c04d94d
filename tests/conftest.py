import os
import uuid

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from tests.support.kafka import Broker, missing_tools

# The tests' cities are tiny and their processes many, so pools of threads only cost. This precedes those imports.
for library in ("OMP_NUM", "OPENBLAS_NUM", "POLARS_MAX"):
    os.environ.setdefault(f"{library}_THREADS", "1")
# Long files start first, or one worker would end up waiting for the other.
FIRST = [
    *("test_bad_days", "test_wheel"),  # one worker compiles the kernels, while the other needs none of that cache
    *("evaluation/test_questions", "test_trainer", "test_young_city", "test_backfill", "test_matcher"),
    *("test_faults", "test_loop", "test_learner", "test_two_points"),  # whose timeouts leave no time to compile
    *("test_backtest", "test_extending", "test_engine"),
]

settings.register_profile(
    "seeded", derandomize=True, max_examples=120, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.register_profile("search", settings.get_profile("seeded"), derandomize=False, max_examples=3000)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    def rank(item):
        return next((at for at, name in enumerate(FIRST) if item.path.match(f"{name}.py")), len(FIRST))

    items.sort(key=rank)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI has every program and the real data, so there a skip would hide a fault."""
    report = yield
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI") == "true":
        report.outcome, report.longrepr = "failed", f"nothing may be skipped in CI. {report.longrepr[2]}"
    return report


pytest_make_collect_report = pytest_runtest_makereport  # for whole files


@pytest.fixture(scope="session", autouse=True)
def same_examples():
    """Hypothesis also draws on the constants of whichever modules are loaded, which depends on the order of tests."""
    with pytest.MonkeyPatch.context() as patch:
        if settings().derandomize:
            patch.setattr(providers, "_get_local_constants", providers.Constants)
        yield


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """The session's own Apache Kafka, with TLS and SASL listeners too. A test that stops it starts it again."""
    if missing := missing_tools():
        pytest.skip(f"running Apache Kafka takes Java 25 and Maven 3.10, and {' and '.join(missing)} is not on PATH")
    with Broker(tmp_path_factory.mktemp("kafka"), secure=True) as running:
        yield running


@pytest.fixture(scope="session")
def brokers(request):
    """HOST:PORT of a Kafka cluster: DSETA_TEST_BROKERS, or the session's own."""
    return os.environ.get("DSETA_TEST_BROKERS") or request.getfixturevalue("broker").address


@pytest.fixture
def city():
    """A topic prefix that no other test has."""
    return f"test-{uuid.uuid4().hex[:12]}"
