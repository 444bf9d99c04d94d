from dataclasses import dataclass

import pytest

from dseta.model_core.events.messages import Update
from dseta.serving.kafka import Cluster
from dseta.serving.predictor import Predictor
from dseta.serving.publisher import Publisher
from tests.support.updates import sample_updates


@dataclass(frozen=True)
class Run:
    """What a learner published, and queries that leave just after its end."""

    updates: list[Update]
    queries: list[dict]

    def of_kind(self, kind):
        return [update for update in self.updates if update.kind == kind]

    def predictor(self, updates=None):
        predictor = Predictor()
        predictor.apply(self.updates if updates is None else updates)
        return predictor


@pytest.fixture(scope="session")
def run():
    updates, queries = sample_updates()
    return Run(updates, [{**query, "depart": updates[-1].clock + 1} for query in queries[:20]])


@pytest.fixture
def cluster(brokers, city):
    return Cluster(brokers, city)


@pytest.fixture
def publisher(cluster):
    return Publisher(cluster)
