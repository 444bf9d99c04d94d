"""A city's first hours, and networks and routes of the plainest kinds."""

from dataclasses import replace

import numpy as np
import polars as pl

from dseta.model_core.events.messages import Alert, Verdict
from dseta.model_core.events.records import Events, Routes
from dseta.model_core.training import history, selection
from dseta.model_core.validation import events_of, network_of
from dseta.simulator import TINY
from tests.support.engines import between, in_outbox, open_engine
from tests.support.updates import ZONE, tiny_city

START = TINY.time_of(0)


def packed(trips, hours):
    """Spread evenly over the first hours."""
    depart = START + np.linspace(0, hours * 3600 - 1200, len(trips))
    return Events(trips.with_columns(depart=depart, time=depart + trips["duration_s"].to_numpy()).sort("time"))


def lived(engine, events, until):
    engine.ingest(events)
    engine.run_until(until)
    return engine.snapshot()


def ratio(snapshot, trips):
    return np.median(snapshot.predict(Routes.of(trips))[:, 0] / trips["duration_s"].to_numpy())


def test_a_busy_first_hour_gets_a_profile_and_the_model_waits_for_three(tmp_path):
    trips = tiny_city()[2].trips
    events = packed(trips[:1800], hours=3)
    with open_engine(tmp_path, train_from=None) as (engine, _):
        assert lived(engine, events, START + 3600).release.model.kind == "link-sum"
        snapshot = lived(engine, Events(), START + 3 * 3600)
    assert snapshot.release.model.kind == "wide-deep"
    assert 0.9 < ratio(snapshot, events.trips) < 1.1


def test_one_odd_trip_does_not_set_the_citys_pace_and_the_profile_follows_as_trips_come(tmp_path):
    trips = tiny_city()[2].trips
    odd = packed(trips[:1].with_columns(6 * pl.col("duration_s")), hours=1)
    with open_engine(tmp_path, train_from=None) as (engine, _):
        assert 0.5 < ratio(lived(engine, odd, START + 3600), trips) < 1.5
        snapshot = lived(engine, between(Events(trips[1:]), START + 3600), TINY.time_of(0, 12))
    assert snapshot.release.profile.trips[0] > 100


def test_routes_of_one_link_are_learned(tmp_path):
    one = pl.col("links").list.head(1)
    trips = tiny_city()[2].trips[:600].with_columns(one, link_times_s=None, end_offset_m=None, duration_s=30.0)
    trips = trips.cast(tiny_city()[2].trips.schema)
    with open_engine(tmp_path, train_from=None) as (engine, _):
        assert lived(engine, packed(trips, hours=3), START + 3 * 3600).version.startswith("initial")
        assert not in_outbox(engine, Alert)


def test_a_network_that_gains_its_geometry_is_learned_anew(tmp_path):
    city, network, events = tiny_city()
    with open_engine(tmp_path, network_of(city.network.drop("geometry"))) as (engine, _):
        lived(engine, replace(events, readings=events.readings.clear()), TINY.time_of(2, 1))
        engine.drain()
    with open_engine(tmp_path) as (engine, _):
        engine.run_until(engine.now)
        assert [(verdict.stage, verdict.accepted) for verdict in in_outbox(engine, Verdict)] == [("initial", True)]
        assert engine.network.origin == network.origin


def test_a_fleet_that_stops_logging_routes_keeps_one_estimator_for_them_while_they_are_stored(tmp_path, monkeypatch):
    monkeypatch.setattr(selection, "HOLDOUT_TRIPS", 200)
    monkeypatch.setattr(history, "THIN_TRIPS", 1)
    city, network, routed = tiny_city()
    points = events_of(network, ZONE, city.between_points().trips)
    with open_engine(tmp_path, replay_days=2) as (engine, _):
        engine.ingest(Events(between(routed, stop=TINY.time_of(1)).trips))
        engine.ingest(points)
        for day, estimators in ((2, 2), (4, 1)):
            while job := engine.advance(TINY.time_of(day), newest=np.inf):
                engine.finish(job, job.run())
            release = engine.snapshot().release
            assert (release.trained_at, len(release.estimators)) == (TINY.time_of(day), estimators)
