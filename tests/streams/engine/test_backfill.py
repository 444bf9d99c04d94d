"""History that comes after newer events teaches what it would have in order."""

import logging

import numpy as np
import polars as pl
import pytest

from dseta.model_core.events.messages import Verdict
from dseta.model_core.events.records import Events, Routes
from dseta.model_core.validation import network_of
from dseta.replay_store.check import check
from dseta.simulator import TINY
from tests.support.engines import between, in_outbox, open_engine
from tests.support.maps import split
from tests.support.updates import tiny_city

LIVE, END = TINY.time_of(2, 6), TINY.time_of(2, 8)


@pytest.fixture(scope="module")
def events():
    return Events(tiny_city()[2].trips.with_columns(link_times_s=pl.lit(None, pl.List(pl.Float32))))


def error_s(engine, events):
    trips = events.trips.filter(pl.col("depart").is_between(END, END + 6 * 3600))
    return np.abs(engine.snapshot().predict(Routes.of(trips))[:, 0] - trips["duration_s"].to_numpy()).mean()


@pytest.fixture(scope="module")
def in_order_s(events, tmp_path_factory):
    with open_engine(tmp_path_factory.mktemp("in-order"), train_from=None) as (engine, _):
        engine.learn_history(between(events, stop=END))
        return error_s(engine, events)


def test_a_lump_of_history_among_live_trips(tmp_path, events, in_order_s):
    with open_engine(tmp_path, train_from=None) as (engine, _):
        for part, until in (((LIVE, LIVE + 900), LIVE + 900), ((0, LIVE), LIVE + 1200), ((LIVE + 900, END), END)):
            engine.ingest(between(events, *part))
            engine.run_until(until)
        assert error_s(engine, events) == pytest.approx(in_order_s, rel=0.02)
    assert check(tmp_path).trips == len(between(events, stop=END).trips)


def test_a_restart_with_older_history_learns_it_once_and_says_so(tmp_path, events, in_order_s, caplog):
    caplog.set_level(logging.INFO)
    smoke, history = between(events, END - 600, END), between(events, stop=END)
    with open_engine(tmp_path, train_from=None) as (engine, _):
        engine.ingest(smoke)
        engine.run_until(END + 60)
    for added, stages in ((len(history.trips) - len(smoke.trips), ["initial"]), (0, [])):
        with open_engine(tmp_path, train_from=None) as (engine, _):
            engine.drain()
            engine.learn_history(history)
            assert f"added {added:,} trips and 0 readings; skipped {len(history.trips) - added:,} trips" in caplog.text
            assert [verdict.stage for verdict in in_outbox(engine, Verdict)] == stages
            assert error_s(engine, events) == pytest.approx(in_order_s, rel=0.02)


def test_readings_that_are_imported_and_also_come_late_are_stored_once(tmp_path):
    def hours(start, stop):
        return Events(readings=between(tiny_city()[2], TINY.time_of(0, start), TINY.time_of(0, stop)).readings)

    with open_engine(tmp_path) as (engine, _):
        for part, until in (((0, 1), 2.2), ((1, 1.5), 2.4)):
            engine.ingest(hours(*part))
            engine.run_until(TINY.time_of(0, until))
        assert f"and {len(hours(1.5, 2).readings):,} readings" in engine.add_history(hours(1, 2))
        engine.ingest(hours(1.5, 2))
        engine.run_until(TINY.time_of(0, 3))
    assert check(tmp_path).readings == len(hours(0, 2).readings)


def test_readings_that_come_again_after_their_roads_were_split_are_stored_once(tmp_path):
    city, _, events = tiny_city()
    morning = Events(readings=between(events, stop=TINY.time_of(0, 2)).readings)
    newer = network_of(split(city.network, city.network["link_id"].cast(pl.String)[::5].to_list())[0])
    for network, until in ((None, 8), (newer, 9)):
        with open_engine(tmp_path, network) as (engine, _):
            engine.ingest(morning)
            engine.run_until(TINY.time_of(0, until))
            assert "and 0 readings" in engine.add_history(morning).split(";")[0]
    assert check(tmp_path).readings == len(morning.readings)
