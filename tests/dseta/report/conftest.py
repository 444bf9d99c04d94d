import pytest

from dseta.simulator import TINY, simulate
from tests.support.results import result_of


@pytest.fixture(scope="session")
def result():
    return result_of(simulate(TINY, seed=1))
