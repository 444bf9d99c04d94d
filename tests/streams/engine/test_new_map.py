"""A learner that restarts with a map on which slow roads are split, joined and renumbered."""

import logging
import re
import shutil
from dataclasses import replace
from datetime import datetime

import numpy as np
import polars as pl
import pytest

from dseta.model_core.events.messages import Update
from dseta.model_core.events.records import Question, Routes
from dseta.model_core.releases.snapshot import Snapshot
from dseta.model_core.training import distillation
from dseta.model_core.validation import events_of, network_of
from dseta.replay_store.check import check
from dseta.serving.predictor import Served
from dseta.simulator import TINY
from dseta.streams.engine import Engine
from tests.support.engines import between, in_outbox, open_engine
from tests.support.maps import over_parts, split
from tests.support.updates import ZONE, tiny_city

CHANGE, NIGHT = TINY.time_of(2, 1.5), TINY.time_of(3)
NO_HOURLY = {"train_from": datetime.fromtimestamp(NIGHT, ZONE)}


class Drawing:
    """The tiny city, with 119 links that take twice as long, on one of its maps."""

    def __init__(self, cuts=(), prefix=""):
        city = tiny_city()[0]
        self.slow = set(city.network["link_id"].sample(119, seed=0).cast(pl.String))
        links, parts = split(city.network, self.slow if cuts else (), cuts, keeping_id=0)
        routes = city.trips["links"].to_list()
        slowed = pl.Series([np.mean([str(link) in self.slow for link in route]) for route in routes])
        self.network = network_of(links.with_columns(link_id=prefix + pl.col("link_id")))
        self.trips = city.trips.select(
            "trip_id",
            "depart",
            duration_s=pl.col("duration_s") * (1 + slowed),
            links=pl.Series([[prefix + link for link in over_parts(route, parts)] for route in routes]),
        )
        self.asked = self.trips.filter(slowed > 0.5).tail(200)

    def feed(self, engine, start, stop):
        engine.ingest(between(events_of(engine.network, ZONE, trips=self.trips), start, stop))
        engine.run_until(stop)

    def eta_s(self, snapshot):
        """[2, routes]: as plans, and as driven."""
        trips = events_of(snapshot.network, ZONE, trips=self.asked).trips
        routes = Routes.of(trips.with_columns(depart=snapshot.clock + 8 * 3600.0))
        questions = (np.full_like(routes.question, each) for each in (Question.PLANNED, Question.DRIVEN))
        return np.array([snapshot.predict(replace(routes, question=each))[:, 0] for each in questions])


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    """The slow roads are in two parts, so the model learns that short links are slow."""
    path, old = tmp_path_factory.mktemp("learned"), Drawing(cuts=(0.4,))
    with open_engine(path, old.network) as (engine, _):
        old.feed(engine, -np.inf, CHANGE)
        return path, old, engine.snapshot()


def worker(engine):
    return Snapshot.of(in_outbox(engine, Update)[-1])


def assert_alike(eta_s, expected_s, within):
    assert (eta_s / expected_s).mean(axis=1) == pytest.approx(1, abs=within)
    assert abs(eta_s / expected_s - 1).mean() < 0.03


def test_split_roads_keep_their_times_at_once_and_after_a_night(learned, tmp_path, caplog):
    (stored, old, before), new = learned, Drawing(cuts=(0.4, 0.7))
    path = shutil.copytree(stored, tmp_path / "changed")
    with open_engine(shutil.copytree(stored, tmp_path / "unchanged"), old.network, **NO_HOURLY) as (engine, _):
        old.feed(engine, CHANGE, NIGHT)
        tomorrow = engine.snapshot()

    with caplog.at_level(logging.INFO), open_engine(path, new.network, **NO_HOURLY) as (engine, _):
        assert re.search("links in the new map: .* 119 split, 0 joined, 0 resized, 0 dropped, 0 added", caplog.text)
        assert worker(engine).version == before.version
        assert_alike(new.eta_s(worker(engine)), old.eta_s(before), within=0.02)
        new.feed(engine, CHANGE, NIGHT)
        assert worker(engine).version == "nightly-20241002T2200Z"
        assert_alike(new.eta_s(worker(engine)), old.eta_s(tomorrow), within=0.03)


def test_joined_and_renumbered_roads_keep_their_times_and_old_ids_through_a_crash(learned, tmp_path, monkeypatch):
    (stored, old, before), new = learned, Drawing(prefix="new-")
    contents = check(shutil.copytree(stored, tmp_path, dirs_exist_ok=True))
    with monkeypatch.context() as patch:  # at the last moment before the change is stored
        patch.setattr(Engine, "_publish", None)
        patch.setattr(distillation, "STEPS", 1)
        with pytest.raises(TypeError), open_engine(tmp_path, new.network):
            pass
    assert check(tmp_path) == contents

    with open_engine(tmp_path, new.network) as (engine, _):
        eta_s = new.eta_s(worker(engine))
        assert_alike(eta_s, old.eta_s(before), within=0.02)
        assert old.eta_s(worker(engine)) == pytest.approx(eta_s, rel=1e-3)
        query = {"links": old.asked["links"][0].to_list()}
        plain, explained = Served(worker(engine), np.inf).answer([query, query | {"explain": True}])
        assert explained["eta_s"] == pytest.approx(plain["eta_s"], rel=1e-4)
    with open_engine(tmp_path, new.network, **NO_HOURLY) as (engine, _):
        assert new.eta_s(worker(engine)) == pytest.approx(eta_s, rel=1e-5)
        old.feed(engine, CHANGE, TINY.time_of(2, 8))  # from a source that is yet to get the new map
        context = engine.context("nightly", engine.now)
        assert engine.network.open[Routes.of(context.trips(context.segments)).links].all()


def test_the_feeds_profile_and_its_live_speeds_carry_over(tmp_path):
    city, network, events = tiny_city()
    jammed = events.readings["link"][0]
    name, now = network.links["link_id"][jammed], TINY.time_of(1, 8)
    jam = pl.when(pl.col("link") == jammed, pl.col("time") > now - 1800).then(3).otherwise("speed_kmh")
    events = replace(events, readings=events.readings.with_columns(speed_kmh=jam))
    links, parts = split(city.network, {name}, cuts=(0.2, 0.7))

    def seconds(engine, route, depart):
        trip = city.trips[:1].select("trip_id", "depart", duration_s=600, links=pl.Series([route]))
        routes = Routes.of(events_of(engine.network, ZONE, trips=trip).trips.with_columns(depart=depart))
        return worker(engine).predict(routes)[0, 0]

    with open_engine(tmp_path, model="link-sum", train_from=None) as (engine, _):
        engine.learn_history(between(events, now - 3 * 3600, now))
        live_s, usual_s = (seconds(engine, [name], depart) for depart in (now, now + 7200))
        assert live_s > 1.5 * usual_s
    with open_engine(tmp_path, network_of(links), model="link-sum") as (engine, _):
        assert seconds(engine, parts[name], now) == pytest.approx(live_s, rel=0.02)
        assert seconds(engine, parts[name], now + 7200) == pytest.approx(usual_s, rel=0.02)
