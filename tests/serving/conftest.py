from dataclasses import dataclass

import pytest

from model_core.messages import Update
from serving.kafka import Cluster
from serving.publisher import Publisher


@dataclass(frozen=True)
class Run:
    """What a learner published, and queries that leave just after its end."""

    updates: list[Update]
    queries: list[dict]

    def of_kind(self, kind):
        return [update for update in self.updates if update.kind == kind]

    def predictor(self, updates=None):
        from serving.predictor import Predictor

        predictor = Predictor()
        predictor.apply(self.updates if updates is None else updates)
        return predictor


@pytest.fixture(scope="session")
def run():
    from tests.support.updates import sample_updates

    updates, queries = sample_updates()
    return Run(updates, [{**query, "depart": updates[-1].clock + 1} for query in queries[:20]])


@pytest.fixture
def cluster(brokers, city):
    return Cluster(brokers, city)


@pytest.fixture
def publisher(cluster):
    return Publisher(cluster)
