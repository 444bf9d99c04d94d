"""Days that go wrong, each after one ordinary week of a small city."""

import shutil
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, datetime

import numpy as np
import polars as pl
import pytest

from dseta.model_core.events.calendar import DAY_S, HOUR_S
from dseta.model_core.events.messages import Alert
from dseta.model_core.events.records import SLOT_S, Events, Question, Routes
from dseta.model_core.roads.places import places
from dseta.model_core.roads.route_shape import shape_of
from dseta.model_core.settings import LearningSettings
from dseta.model_core.validation import events_of, network_of
from dseta.replay_store.store import Store
from dseta.simulator import TINY, simulate
from dseta.streams.engine import Engine
from tests.support.engines import between, in_outbox, stored_examples
from tests.support.updates import ZONE

SCENARIO = replace(TINY, start=date(2024, 9, 3), days=11, trips_per_day=1000, test_day=7, incidents=(), rain_share=0)
SETTINGS = LearningSettings(model="wide-deep", train_from=datetime(2024, 9, 10, tzinfo=ZONE))


def at(hour):
    """From the midnight after the ordinary week."""
    return SCENARIO.time_of(SCENARIO.test_day, hour)


def during(start, stop, column="depart"):
    return pl.col(column).is_between(at(start), at(stop), closed="left")


class Town:
    def __init__(self, folder, fed):
        city = simulate(SCENARIO, seed=3)
        self.network, self.folder = network_of(city.network), folder
        self.events = events_of(self.network, ZONE, city.trips.drop("link_times_s"), city.traffic if fed else None)
        with Store(folder / "week") as store:
            engine = Engine(self.network, ZONE, store, SETTINGS)
            engine.feed(between(self.events, stop=at(0)))
            engine.run_until(at(0))

    @contextmanager
    def lives(self, hours, trips=None, readings=None, hourly=False):
        shutil.rmtree(self.folder / "copy", ignore_errors=True)
        events = Events(
            self.events.trips if trips is None else trips, self.events.readings if readings is None else readings
        )
        with Store(shutil.copytree(self.folder / "week", self.folder / "copy")) as store:
            engine = Engine(self.network, ZONE, store, SETTINGS)
            engine.ingest(between(events, at(0), at(hours)))
            while job := engine.advance(at(hours), newest=None if hourly else np.inf):
                engine.finish(job, job.run())
            yield engine

    def busier(self):
        """With the trips of the next three days on the first one too, so that a district has some each quarter hour."""
        trips, back_s = self.events.trips, (pl.col("depart") - at(0)) // DAY_S * DAY_S
        moved = trips.filter(during(24, 96)).with_columns(pl.col("depart", "time") - back_s, pl.col("trip_id") + "+")
        return pl.concat([trips, moved])

    def slowed(self, factor, start, stop, onset_h=1e-9):
        """The trips that leave in those hours, and the readings of them."""

        def scale(time):
            grown = ((time - at(start)) / (onset_h * HOUR_S)).clip(0, 1)
            return pl.when(time.is_between(at(start), at(stop), closed="left")).then(factor**grown).otherwise(1)

        trips = self.events.trips.with_columns((pl.col("duration_s") * scale(pl.col("depart"))).cast(pl.Float32))
        slower = (pl.col("speed_kmh") / scale(pl.col("slot").cast(pl.Float64) * SLOT_S)).cast(pl.Float32)
        return trips.with_columns(time=pl.col("depart") + pl.col("duration_s")), self.events.readings.with_columns(
            slower
        )


@pytest.fixture(scope="module")
def unfed(tmp_path_factory):
    return Town(tmp_path_factory.mktemp("unfed"), fed=False)


@pytest.fixture(scope="module")
def fed(tmp_path_factory):
    return Town(tmp_path_factory.mktemp("fed"), fed=True)


def served(engine, start, stop, *which, question=Question.PLANNED):
    """The median ETA over the actual time, and the share inside the interval, of trips that left in those hours."""
    trips = stored_examples(engine.store).filter(during(start, stop), *which, question=question)
    inside = trips.select(pl.col("duration_s").is_between("p10_s", "p90_s").mean()).item()
    return (trips["eta_s"] / trips["duration_s"]).median(), inside


def assert_right(engine, start, stop, *which):
    ratio, inside = served(engine, start, stop, *which)
    assert 0.9 < ratio < 1.1
    assert inside > 0.65


def alerts(engine):
    return {alert.kind: alert.message for alert in in_outbox(engine, Alert) if alert.kind != "drift"}


@pytest.mark.parametrize("town", ["unfed", "fed"])
def test_an_ordinary_day_has_no_shock(town, request):
    with request.getfixturevalue(town).lives(23) as engine:
        assert_right(engine, 0, 22)
        assert not alerts(engine)
        assert not any(segment.quarantined or segment.feed_contradicted for segment in engine.store.segments())


@pytest.mark.parametrize(
    ("town", "factor", "start", "onset_h", "from_hour"),
    [
        ("unfed", 1.5, 7, 1e-9, 2),
        ("unfed", 2, 6, 1e-9, 2),
        ("unfed", 3, 5.4, 4, 2),
        ("unfed", 4, 9.7, 1e-9, 2),
        ("fed", 1.5, 6, 1e-9, 1),
        ("fed", 2, 6, 1e-9, 1),
        ("fed", 4, 6, 1e-9, 1),
        ("fed", 3, 8, 2, 1),
    ],
)
def test_a_storm_is_followed_and_named(request, town, factor, start, onset_h, from_hour):
    town = request.getfixturevalue(town)
    with town.lives(20, *town.slowed(factor, start, 18, onset_h), hourly=True) as engine:
        assert_right(engine, start + from_hour, start + from_hour + 4)
        assert_right(engine, start + from_hour, 18)
        assert alerts(engine).keys() == {"slowdown"}


@pytest.mark.parametrize(("factor", "start", "corner"), [(3, 7, (1, 1)), (2, 12.5, (-1, 1)), (4, 9, (1, -1))])
def test_a_slowdown_of_one_district_is_followed_there(unfed, factor, start, corner):
    network, trips = unfed.network, unfed.busier()
    district = (places(network).middle * corner > -60).all(axis=1)
    routes = Routes.of(trips)
    metres = shape_of(routes, network).share * network.length_m[routes.links]
    within, whole = (np.add.reduceat(each, routes.offsets[:-1]) for each in (metres * district[routes.links], metres))
    slower = 1 + (factor - 1) * pl.Series(within / whole) * during(start, 18)
    slowed = trips.with_columns((pl.col("duration_s") * slower).cast(pl.Float32))
    there, elsewhere = (
        pl.col("trip_id").is_in(trips["trip_id"].filter(rows).implode()) for rows in (within > whole / 2, within == 0)
    )
    with unfed.lives(36, slowed.with_columns(time=pl.col("depart") + pl.col("duration_s"))) as engine:
        near, far = (served(engine, start + 2, 18, each, question=Question.DRIVEN) for each in (there, elsewhere))
        assert 0.85 < near[0] < 1.1
        assert 0.9 < far[0] < 1.25  # the squares on the district's edge take in much of so small a town
        assert min(near[1], far[1]) > 0.65
        assert_right(engine, 29, 35, there)
        told = "a slowdown around the link" if factor > 2 else "a slowdown of"  # a mild one stands out too little
        assert any(told in alert.message for alert in in_outbox(engine, Alert))


def test_the_morning_after_a_storm_is_as_it_would_have_been(fed):
    with fed.lives(36) as engine:
        undisturbed, _ = served(engine, 29, 35)
    with fed.lives(36, *fed.slowed(3, 6, 18)) as engine:
        assert served(engine, 29, 35)[0] == pytest.approx(undisturbed, abs=0.02)


@pytest.mark.parametrize("town", ["unfed", "fed"])
def test_a_slowdown_that_lasts_is_followed_at_once_and_becomes_the_norm_within_three_nights(town, request):
    town = request.getfixturevalue(town)
    with town.lives(44, *town.slowed(3, 6, 100)) as engine:
        assert_right(engine, 8, 19)
        assert_right(engine, 24, 43)
    with town.lives(92, *town.slowed(3, 6, 100)) as engine:
        assert_right(engine, 48, 67)
        assert_right(engine, 72, 91)
        assert not any(segment.quarantined for segment in engine.store.segments() if segment.end > at(78))
        assert "which is now the norm" in alerts(engine)["quarantine-reversed"]


@pytest.mark.parametrize("factor", [1000, 1 / 60])
def test_a_change_of_unit_is_no_shock(unfed, factor):
    scale = pl.when(during(9, 10, "time")).then(factor).otherwise(1)
    trips = unfed.events.trips.with_columns((pl.col("duration_s") * scale).clip(1, 86_400).cast(pl.Float32))
    with unfed.lives(13, trips) as engine:
        assert_right(engine, 10, 12)
        assert alerts(engine).keys() == {"hour-quarantined"}
        assert [segment.end for segment in engine.store.segments() if segment.quarantined][:1] == [at(10)]


@pytest.mark.parametrize(("driver", "count", "factor"), [("d7", 20_000, 10), (None, 5000, 10), ("new", 600, 1.6)])
def test_a_flood_from_one_source_changes_nothing(unfed, driver, count, factor):
    flood = unfed.events.trips.sample(count, with_replacement=True, seed=0).with_columns(
        (pl.col("duration_s") * factor).cast(pl.Float32),
        time=np.linspace(at(10) + 1, at(11), count),
        trip_id=pl.format("flood {}", pl.row_index()),
        driver_id=pl.lit(driver, pl.String),
    )
    flood = flood.with_columns(depart=pl.col("time") - pl.col("duration_s"))
    with unfed.lives(36, pl.concat([unfed.events.trips, flood])) as engine:
        assert_right(engine, 11, 14)
        assert_right(engine, 30, 35)
        assert alerts(engine).keys() == {"source-distrusted"}
        assert (f"driver '{driver}'" if driver else "name no driver") in alerts(engine)["source-distrusted"]


@pytest.mark.parametrize("speed_kmh", [pl.lit(0), pl.lit(70), pl.col("speed_kmh") / 1.609], ids=["0", "stuck", "mph"])
def test_trips_outrank_a_feed_that_they_contradict(fed, speed_kmh):
    broken = pl.when(during(8, 20, "time")).then(speed_kmh).otherwise("speed_kmh").cast(pl.Float32).alias("speed_kmh")
    with fed.lives(36, readings=fed.events.readings.with_columns(broken)) as engine:
        assert_right(engine, 10, 13)
        assert_right(engine, 10, 20)
        assert_right(engine, 30, 35)
        assert alerts(engine).keys() == {"feed-contradicted"}


def test_no_vehicles_is_no_reading(fed):
    idle = fed.events.readings.filter(during(0, 9, "time")).with_columns(pl.col("speed_kmh", "flow") * 0)
    with fed.lives(9, readings=idle) as engine:
        answers = served(engine, 0, 9)
    with fed.lives(9, readings=idle.clear()) as engine:
        assert served(engine, 0, 9) == answers


def test_when_trips_stop_and_the_feed_goes_on_there_is_an_alert_and_the_model_ages(fed):
    with fed.lives(25, fed.events.trips.filter(pl.col("time") <= at(9))) as engine:
        assert alerts(engine).keys() == {"trips-stopped"}
        release = engine.snapshot().release
        assert (release.trained_at, release.learned_until) == (at(24), at(9))
