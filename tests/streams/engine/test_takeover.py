"""A store that is behind the serving topic, and a learner that has been overtaken."""

import shutil
from dataclasses import replace

import polars as pl
import pytest

from dseta.model_core.arrays.bundle import pack, unpack
from dseta.model_core.errors import DsetaError, FormatError, InputError
from dseta.model_core.events.messages import Alert, Update, Verdict
from dseta.model_core.events.records import Events, Routes
from dseta.model_core.releases.snapshot import Snapshot
from dseta.model_core.validation import network_of
from dseta.replay_store.check import check
from dseta.replay_store.store import Store
from dseta.serving.kafka import Cluster
from dseta.serving.publisher import Publisher
from dseta.simulator import TINY
from dseta.streams.service.sinks import KafkaSink, served_beyond
from tests.support.engines import between, in_outbox, open_engine, same_weights, trained_store
from tests.support.updates import tiny_city

START, LOST, NIGHT = TINY.time_of(2), TINY.time_of(2, 9.5), TINY.time_of(3)


@pytest.fixture(scope="module")
def events():
    return tiny_city()[2]


@pytest.fixture(scope="module")
def served(tmp_path_factory, events):
    """What workers held when the store was lost."""
    with open_engine(trained_store(tmp_path_factory.mktemp("lost"))) as (engine, _):
        engine.ingest(between(events, START, LOST))
        engine.run_until(LOST)
        return Snapshot.of(Update("base", 1, "", 0, engine.snapshot().checkpoint_payload()))


def test_a_restored_store_publishes_nothing_until_it_has_caught_up_and_then_at_once(tmp_path, events, served):
    with open_engine(trained_store(tmp_path)) as (engine, _):
        assert in_outbox(engine, Update)  # as in a backup that was taken before they were delivered
    for until in (LOST - 7200, LOST - 60):
        with open_engine(tmp_path, served=served) as (engine, _):
            engine.ingest(between(events, START, NIGHT))
            engine.run_until(until)
            assert not in_outbox(engine, Update)
            assert "store-behind" in [alert.kind for alert in in_outbox(engine, Alert)]
    with open_engine(tmp_path, served=served) as (engine, _):
        engine.run_until(LOST)
        (base,) = in_outbox(engine, Update)
        assert (base.kind, base.version, base.clock) == ("base", served.version, LOST)
        engine.run_until(NIGHT)
        assert engine.snapshot().version.startswith("nightly")
    assert check(tmp_path).trips == len(between(events, stop=NIGHT).trips)


def test_where_the_topics_kept_little_the_served_model_and_its_profile_live_on(tmp_path, events, served):
    with open_engine(tmp_path, served=served, train_from=None) as (engine, _):
        engine.ingest(between(events, LOST - 7200, NIGHT))
        engine.run_until(LOST)
        assert in_outbox(engine, Update)[0].version == served.version
        engine.run_until(NIGHT)
        assert {verdict.stage for verdict in in_outbox(engine, Verdict) if verdict.time > LOST + 3600} == {"hourly"}
    with open_engine(tmp_path) as (engine, _):
        base = engine.snapshot().release.checkpoint
    assert base.version == served.release.checkpoint.version
    assert same_weights(base.model, served.release.checkpoint.model)


def test_a_new_store_numbers_the_links_as_the_served_model_does(tmp_path, events, served):
    reordered = network_of(tiny_city()[0].network.reverse())
    routes = Routes.of(events.trips[:20].with_columns(depart=NIGHT))
    with open_engine(tmp_path, reordered, served=served) as (engine, _):
        engine.ingest(Events(between(events, LOST).trips[:1]))
        engine.run_until(LOST + 1200)
        assert Snapshot.of(in_outbox(engine, Update)[0]).predict(routes)[:, 0] == pytest.approx(
            served.predict(routes)[:, 0], rel=0.01
        )


def test_a_store_of_another_network_is_refused(tmp_path, served):
    other = network_of(tiny_city()[0].network.with_columns(pl.col("link_id") + 10**6))
    with open_engine(tmp_path, other):
        pass
    with pytest.raises(InputError, match="different networks"), open_engine(tmp_path, other, served=served):
        pass


def test_only_a_store_that_has_not_made_the_newest_update_is_behind(tmp_path, events, brokers, city):
    cluster, path = Cluster(brokers, city), trained_store(tmp_path / "store")
    backup = shutil.copytree(path, tmp_path / "backup")
    with open_engine(path) as (engine, store):
        engine.ingest(between(events, START, START + 600))
        engine.run_until(START + 3600)
        KafkaSink(cluster).deliver(in_outbox(engine, Update))
        assert served_beyond(store, cluster) is None
    for behind in (backup, tmp_path / "new"):
        with Store(behind) as store:
            assert served_beyond(store, cluster).clock == engine.now


def test_a_model_of_an_unknown_format_is_not_written_over(tmp_path, brokers, city, served):
    cluster, (header, groups) = Cluster(brokers, city), unpack(served.checkpoint_payload())
    Publisher(cluster).publish([Update("base", 1, served.version, served.clock, pack(header | {"format": 99}, groups))])
    with Store(tmp_path) as store, pytest.raises(FormatError, match="format 99"):
        served_beyond(store, cluster)


@pytest.mark.parametrize("kind", ["base", "slot"])
def test_a_learner_that_wakes_up_after_its_successor_has_published_is_fenced_off(brokers, city, kind):
    frozen, successor = Publisher(Cluster(brokers, city)), Publisher(Cluster(brokers, city))
    first = Update("base", 1, "old", 60, b"a")
    frozen.publish([first])
    successor.publish([replace(first, version="new")])
    with pytest.raises(DsetaError, match="another learner has taken over"):
        frozen.publish([replace(first, kind=kind, sequence=9)])
    assert successor.latest().version == "new"
    successor.publish([Update("slot", 2, "new", 120, b"b")])
    assert successor.latest().clock == 120
