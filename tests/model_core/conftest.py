import pytest

from dseta.simulator import TINY
from tests.support.engines import open_engine, trained_store


@pytest.fixture(scope="session")
def course(tmp_path_factory):
    """The tiny city's first two days."""
    with open_engine(trained_store(tmp_path_factory.mktemp("course"))) as (engine, _):
        yield engine.course("nightly", TINY.time_of(TINY.test_day))
