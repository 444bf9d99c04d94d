import uuid
from types import SimpleNamespace

import pytest

from dseta.model_core.releases.release import version_of
from dseta.model_core.releases.snapshot import Snapshot
from dseta.replay_store.store import Store
from dseta.simulator import Scenario, simulate
from tests.support.loop import largest_difference_s, run_loop
from tests.support.processes import Process

# Too few days follow the first model for the trips to double, which would start another one from nothing.
SCENARIO = Scenario(links=150, days=5, trips_per_day=700, route_links=6, test_day=3)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, town = tmp_path_factory.mktemp("loop"), simulate(SCENARIO, seed=1)
    town.write(folder)
    paths = {"network": folder / "links.csv", "trips": folder / "trips.parquet", "traffic": folder / "traffic.parquet"}
    return SimpleNamespace(paths=paths, store=folder / "store", trips=len(town.trips))


@pytest.fixture(scope="module")
def loop(brokers, files):
    city = f"loop-{uuid.uuid4().hex[:12]}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DSETA_STREAM__GRACE_S", "1")  # the last hour closes that long after the last event
        return run_loop(brokers, city, *files.paths.values(), SCENARIO.zone, files.store, SCENARIO.test_from)


def test_workers_swap_through_hourly_and_nightly_versions_with_no_failed_request(loop):
    for load in loop.loads:
        assert load.failures == []
        assert {"link", "hourly", "nightly"} <= {version.split("-")[0] for version in load.versions}


def test_a_worker_started_afterwards_gives_the_same_answers(loop):
    assert len({answer["model_version"] for answers in loop.answers for answer in answers}) == 1
    assert largest_difference_s(loop) < 0.01


def test_the_learner_takes_every_trip_in_time_and_exits_cleanly(loop, files):
    assert (loop.trips, loop.late_trips, loop.learner_exit) == (files.trips, 0, 0)


def test_kafka_and_the_backtest_give_the_same_nightly_weights(loop, files, tmp_path):
    flags = {"timezone": SCENARIO.zone, "test_from": SCENARIO.test_from, "out": tmp_path}
    assert Process("backtest", **files.paths, **flags).wait(None) == 0
    nightly = Snapshot.load(tmp_path / "model.safetensors").release
    assert nightly.version == version_of("nightly", SCENARIO.time_of(SCENARIO.days))
    with Store(files.store) as store:
        assert store.releases.get(nightly.version) == nightly.encode()
