import os
import uuid

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from tests.support.kafka import Broker, missing_tools

settings.register_profile(
    "seeded", derandomize=True, max_examples=120, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.register_profile("search", settings.get_profile("seeded"), derandomize=False, max_examples=3000)
settings.load_profile("seeded")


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
