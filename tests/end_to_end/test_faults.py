from dseta.serving.kafka import Cluster
from tests.support.faults.run import run_faults

# `benchmarks.faults` injects these and all the other kinds, many times over.
FAULTS = [
    "kill -9 of the learner at a random moment",
    "kill -9 in a night's training",
    "kill -9 between chunks and manifest",
    "kill -9 of the matcher",
    "a hung trainer",
    "a full disk",
    "duplicated events",
    "reordered events",
    "a store restored from a backup",
    "a rollback, then kills",
]


def test_through_a_run_of_faults_nothing_is_lost_and_nothing_wrong_is_served(brokers, city, tmp_path):
    audit = run_faults(Cluster(brokers, city), tmp_path, FAULTS, seed=1)
    assert {name: found for name, found in audit.breaches.items() if found} == {}
    assert min(audit.totals.values()) > 5
