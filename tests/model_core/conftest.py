import pytest

from dseta.simulator import TINY
from tests.support.engines import open_engine, trained_store


@pytest.fixture(scope="session")
def context(tmp_path_factory):
    """The tiny city's first two days."""
    with open_engine(trained_store(tmp_path_factory.mktemp("context"))) as (engine, _):
        yield engine.context("nightly", TINY.time_of(TINY.test_day))
