"""The engine, on a real store. Each test goes on from a copy of one store that holds a first model."""

from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest

from dseta.model_core.errors import InputError
from dseta.model_core.events.messages import Alert, Update, Verdict
from dseta.model_core.events.records import Events, Question, Routes
from dseta.model_core.models.weights import fork
from dseta.model_core.releases.snapshot import Snapshot
from dseta.model_core.settings import LearningSettings
from dseta.model_core.traffic.inputs import Inputs
from dseta.model_core.training import stages
from dseta.model_core.validation import events_of, network_of
from dseta.replay_store.check import stored_readings
from dseta.replay_store.store import Store
from dseta.simulator import TINY
from dseta.streams.engine import Engine
from tests.support.engines import (
    between,
    in_outbox,
    open_engine,
    same_weights,
    stored_examples,
    stored_trips,
    trained_store,
)
from tests.support.updates import ZONE, tiny_city

START, NIGHT = TINY.time_of(2), TINY.time_of(3)
HOUR = 3600
AS_DRIVEN = pl.lit(Question.DRIVEN.value, pl.Int8).alias("question")


def at(hour):
    return TINY.time_of(2, hour)


@pytest.fixture(scope="module")
def events():
    return tiny_city()[2]


@pytest.fixture
def path(tmp_path):
    return trained_store(tmp_path / "store")


@pytest.fixture(scope="module")
def ordinary(tmp_path_factory, events):
    """The next day, undisturbed: the night's release, the stored trips, the outbox and the stored examples."""
    with open_engine(trained_store(tmp_path_factory.mktemp("day"))) as (engine, store):
        engine.ingest(between(events, START, NIGHT))
        engine.run_until(NIGHT - 60)
        day = engine.drain()  # before the night's checkpoint supersedes its updates
        engine.run_until(NIGHT)
        return engine.snapshot().release, stored_trips(store), day + engine.drain(), stored_examples(store)


def test_a_day_brings_hourly_versions_and_then_a_nightly_one(ordinary):
    verdicts = [message for message in ordinary[2] if isinstance(message, Verdict)]
    assert [verdict.stage for verdict in verdicts[-13:]] == ["hourly"] * 12 + ["nightly"]
    assert all(verdict.accepted for verdict in verdicts)


def test_a_nightly_model_is_the_same_whatever_the_hourly_updates_did(path, events, ordinary):
    with open_engine(path) as (engine, _):
        engine.ingest(between(events, START, NIGHT))
        while job := engine.advance(NIGHT):
            engine.finish(job, None if job.stage == "hourly" else job.run())
        assert engine.snapshot().version == ordinary[0].version
        assert same_weights(engine.snapshot().release.model, ordinary[0].model)


@pytest.mark.parametrize("question", Question)
def test_a_trip_is_stored_with_the_inputs_and_the_answer_that_a_worker_gave_it(ordinary, question):
    *_, outbox, stored = ordinary
    trips = stored.filter(pl.col("depart") >= START, question=question).sort("depart")
    updates = [message for message in outbox if isinstance(message, Update)]
    worker = Snapshot.of(updates.pop(0))
    for hour in range(24):
        while updates[0].clock <= at(hour) or (updates[0].kind == "slot" and updates[0].clock <= at(hour + 1)):
            worker = worker.apply(updates.pop(0))  # its calibration is an hour ahead, so only the eta is compared
        leaving = trips.filter(pl.col("depart").is_between(at(hour), at(hour + 1), closed="left"))
        if len(leaving):
            served = worker.inputs(Routes.of(leaving))
            assert np.array_equal(served.of_links, Inputs.of(leaving).of_links)
            assert np.array_equal(served.of_routes, Inputs.of(leaving).of_routes)
            assert worker.answer(served)[:, 0] == pytest.approx(leaving["eta_s"].to_numpy(), rel=1e-5)


def test_the_inputs_stored_on_arrival_are_those_served_before_anything_later_was_known(path, events):
    leaving = events.trips.filter(pl.col("depart").is_between(at(8), at(9))).sort("depart", "trip_id")
    with open_engine(path) as (engine, store):
        served, fed = [], START
        for trip in leaving.iter_slices(1):
            engine.ingest(between(events, fed, fed := trip["depart"][0]))
            engine.run_until(fed)
            served.append(engine.snapshot().inputs(Routes.of(trip.with_columns(AS_DRIVEN))))
        engine.ingest(between(events, fed, at(11)))
        engine.run_until(at(11))
        driven = stored_examples(store).filter(question=Question.DRIVEN)
        stored = Inputs.of(driven.join(leaving.select("trip_id"), on="trip_id").sort("depart", "trip_id"))
    assert stored.of_links[:, 1:].any()
    assert np.array_equal(stored.of_links, np.concatenate([inputs.of_links for inputs in served]))
    assert np.array_equal(stored.of_routes, np.concatenate([inputs.of_routes for inputs in served]))


def test_restarts_small_steps_duplicates_and_disorder_change_nothing_that_is_learned(path, events, ordinary):
    random, fed = np.random.default_rng(0), START
    for stop in [at(7.3), at(12), at(18.91), NIGHT]:
        with open_engine(path) as (engine, _):
            for until in [*np.sort(random.uniform(fed, stop, 12)), stop]:
                part = between(events, fed - 600, until + 900)
                shuffled = (frame.sample(fraction=1, shuffle=True, seed=1) for frame in (part.trips, part.readings))
                engine.ingest(Events(*shuffled))
                engine.run_until(fed := until)
    with open_engine(path) as (engine, store):
        assert stored_trips(store)["trip_id"].to_list() == ordinary[1]["trip_id"].to_list()
        assert same_weights(engine.snapshot().release.model, ordinary[0].model)


def test_a_round_that_was_cut_short_is_due_again_after_a_restart(path, events):
    with open_engine(path) as (engine, _):
        engine.ingest(between(events, START, at(2)))
        job = engine.advance(at(2))
    with open_engine(path) as (engine, _):
        assert (again := engine.advance(at(2))).time == job.time
        assert again.stage == "hourly"


def test_a_long_trip_is_scored_with_the_version_that_was_live_when_it_left(path, events):
    a = events.trips[:1].with_columns(
        trip_id=pl.lit("A"), depart=at(8), time=at(9.5), duration_s=pl.lit(5400, pl.Float32)
    )
    with open_engine(path) as (engine, store):
        engine.ingest(between(events, START, at(10)))
        engine.ingest(Events(a))
        engine.run_until(at(8))
        told = engine.snapshot().predict(Routes.of(a.with_columns(AS_DRIVEN)))
        engine.run_until(at(10))
        assert engine.snapshot().predict(Routes.of(a.with_columns(AS_DRIVEN)))[0, 0] != told[0, 0]
        scored = (
            stored_examples(store)
            .filter(trip_id="A", question=Question.DRIVEN)
            .select("eta_s", "p10_s", "p90_s")
            .to_numpy()
        )
    assert scored == pytest.approx(told[:, :3], rel=1e-5)


def test_a_late_trip_misses_its_hour_but_joins_its_day(path, events):
    late = between(events, TINY.time_of(1, 8), TINY.time_of(1, 9)).trips[:1].with_columns(trip_id=pl.lit("late"))
    with open_engine(path) as (engine, store):
        engine.run_until(at(8.5))
        engine.ingest(Events(late))
        engine.run_until(at(9))
        (segment,) = [segment for segment in store.segments() if segment.end == at(9) and segment.trips]
        assert segment.day == engine.calendar.day(TINY.time_of(1, 8))
        assert store.trips(segment)["trip_id"].to_list() == ["late"]
        assert not in_outbox(engine, Verdict)


def test_a_jam_reaches_no_trip_that_left_before_its_slot_came_nor_one_that_leaves_hours_later(path, events):
    trip = events.trips[:1].with_columns(depart=at(8) + 360)
    slot = pl.DataFrame({"link": trip["links"][0]}).with_columns(
        time=at(8) + 420, slot=at(8) // 300, speed_kmh=0, flow=5
    )
    with open_engine(path) as (engine, _):
        engine.run_until(at(8))
        before = engine.snapshot()
        engine.ingest(Events(readings=slot.select(events.readings.columns).cast(events.readings.schema)))
        engine.run_until(at(8) + 600)

        def change(depart):
            routes = Routes.of(trip.with_columns(depart=depart))
            return engine.snapshot().predict(routes)[0, 0] / before.predict(routes)[0, 0]

        assert change(at(8) + 360) == 1
        assert 1.2 < change(at(8) + 420) < 30
        assert change(at(11)) == 1  # asked during the jam
        engine.run_until(at(11))
        assert change(at(11)) == 1


def stretched(events, start, stop, factor):
    """The trips that arrive in that span claim to have taken `factor` times as long."""
    scale = pl.when(pl.col("time").is_between(start, stop, closed="right")).then(factor).otherwise(1)
    duration_s = (scale * pl.col("duration_s")).clip(upper_bound=86_400).cast(pl.Float32)
    return replace(events, trips=events.trips.with_columns(depart=pl.col("time") - duration_s, duration_s=duration_s))


@pytest.mark.parametrize(("factor", "kind"), [(3, "slowdown"), (1000, "hour-quarantined")])
def test_an_hour_of_tripled_durations_or_of_milliseconds_is_quarantined_and_never_learned(
    path, events, ordinary, factor, kind
):
    with open_engine(path) as (engine, store):
        engine.ingest(stretched(between(events, START, NIGHT), at(8), at(9), factor))
        engine.run_until(NIGHT)
        assert [segment.end for segment in store.segments() if segment.quarantined] in ([at(9)], [at(9), at(10)])
        assert at(9) not in [segment.end for segment in engine.context("nightly", NIGHT).segments]
        assert [alert.time for alert in in_outbox(engine, Alert) if alert.kind == kind][:1] == [at(9)]
        assert len(stored_trips(store)) == len(between(events, stop=NIGHT).trips)
        tomorrow = between(events, NIGHT).trips
        snapshot, routes = engine.snapshot(), Routes.of(tomorrow)
        undisturbed = replace(snapshot, release=ordinary[0])
        assert np.median(snapshot.predict(routes)[:, 0] / undisturbed.predict(routes)[:, 0]) == pytest.approx(1, 0.03)


def test_a_feed_that_was_broken_on_its_first_day_does_not_keep_the_good_days_in_quarantine(tmp_path, events):
    mended = TINY.time_of(1)
    with open_engine(tmp_path, train_from=None) as (engine, store):
        engine.ingest(stretched(between(events, mended - 12 * HOUR), 0, mended, 5))
        while job := engine.advance(TINY.time_of(4)):
            engine.finish(job, None if job.stage == "hourly" else job.run())
        assert any(alert.kind == "speedup" and alert.time > mended for alert in in_outbox(engine, Alert))
        unusual = {segment.end for segment in store.segments() if segment.level and segment.trips > 9}
        assert {end for end in unusual if end > mended} <= {at(17), at(18)}  # the city's incident
        trips = between(events, NIGHT).trips
        eta_s = engine.snapshot().predict(Routes.of(trips))[:, 0]
        assert np.median(eta_s / trips["duration_s"].to_numpy()) == pytest.approx(1, 0.2)


def test_an_empty_hour_is_skipped(path, events):
    with open_engine(path) as (engine, _):
        engine.ingest(Events(readings=between(events, START, at(3)).readings))
        engine.run_until(at(1))
        engine.drain()
        engine.run_until(at(3))
        assert {getattr(message, "kind", None) for message in engine.drain()} == {"slot", "trips-stopped"}


def test_readings_that_are_sent_again_days_later_are_stored_once(path, events):
    old = between(events, stop=TINY.time_of(0, 12)).readings
    missed = old.filter(pl.col("slot") == pl.col("slot").min()).with_columns(pl.col("slot") - 1)
    with open_engine(path) as (engine, store):
        before = sum(map(len, stored_readings(store)))
        for until in (at(0.25), at(0.5), at(7), at(14)):
            engine.ingest(Events(readings=pl.concat([old, missed])))
            engine.run_until(until)
        assert sum(map(len, stored_readings(store))) == before + len(missed)


@pytest.mark.parametrize(("shift", "reason"), [(np.nan, "not finite"), (5.0, "of their norm")])
def test_a_refused_update_raises_an_alert_and_the_old_model_serves_on(path, events, monkeypatch, shift, reason):
    def wreck(context, last):
        model = fork(last)
        for weight in model.deep.weights().values():
            weight += shift
        return model

    monkeypatch.setattr(stages, "hourly", wreck)
    with open_engine(path) as (engine, _):
        version = engine.snapshot().version
        engine.ingest(between(events, START, at(2)))
        engine.run_until(at(2))
        assert engine.snapshot().version == version
        assert reason in in_outbox(engine, Alert)[-1].message


def test_an_update_that_takes_too_long_is_stopped(path, events):
    with open_engine(path, hourly_timeout_s=1e-9) as (engine, _):
        engine.ingest(between(events, at(8), at(9)))
        engine.run_until(at(9))
        assert engine.snapshot().version.startswith("initial")
        assert "took over" in in_outbox(engine, Verdict)[-1].reason


def test_behind_a_backlog_each_night_is_learned_but_only_the_last_days_hours(path, events):
    end = TINY.time_of(4)
    with open_engine(path) as (engine, _):
        engine.ingest(between(events, START))
        engine.run_until(end)
        times = {
            stage: [v.time for v in in_outbox(engine, Verdict) if v.stage == stage] for stage in ("hourly", "nightly")
        }
        assert NIGHT in times["nightly"]
        assert min(times["hourly"]) > NIGHT


def test_years_of_silence_are_crossed_at_once(path):
    with open_engine(path) as (engine, _):
        engine.run_until(START + 20 * 365 * 24 * HOUR)
        assert len(engine.outbox()) < 50


def test_a_rollback_holds_across_a_restart_until_it_is_lifted(path, events):
    with open_engine(path) as (engine, _):
        first = engine.snapshot().version
        engine.ingest(between(events, START, at(12)))
        engine.run_until(at(9))
        engine.hold(first)
    with open_engine(path) as (engine, _):
        engine.run_until(at(11))
        assert engine.snapshot().version == first
        engine.hold(None)
        engine.run_until(at(12))
        assert engine.snapshot().version.startswith("hourly")
        with pytest.raises(InputError, match="no version nightly-1"):
            engine.hold("nightly-1")


def test_a_round_that_began_before_a_rollback_is_void_even_if_that_is_lifted_meanwhile(path, events):
    with open_engine(path) as (engine, _):
        first = engine.snapshot().version
        engine.ingest(between(events, START, at(9)))
        engine.run_until(at(8))
        job = engine.advance(at(9))
        outcome = job.run()
        engine.hold(first)
        engine.hold(None)
        engine.finish(job, outcome)
        assert outcome.release
        assert engine.snapshot().version == first


@pytest.mark.parametrize("holding", [True, False])
def test_a_night_without_a_new_model_still_publishes_a_base_and_lets_old_days_expire(path, events, holding):
    ancient = events.trips[:1].with_columns(pl.col("time", "depart") - 200 * 24 * HOUR, trip_id=pl.lit("ancient"))
    with open_engine(path) as (engine, store):
        if holding:
            engine.hold(engine.snapshot().version)
        engine.ingest(between(events, START, NIGHT))
        for until in (NIGHT - 600, NIGHT):
            engine.ingest(Events(ancient))
            while job := engine.advance(until):
                engine.finish(job, None)
        last = in_outbox(engine, Update)[-1]
        assert (last.kind, last.clock) == ("base", NIGHT)
        assert store.seen.has(["ancient"]) == [False]


def test_a_changed_network_keeps_what_was_learned_and_the_stored_days(path, events, ordinary):
    city, old, _ = tiny_city()
    dropped = city.network["link_id"][-1]
    added = city.network[:5].with_columns(pl.col("link_id") + 10**6, pl.col("to_node") + 10**6)
    changed = network_of(pl.concat([added, city.network[:-1]]).reverse())
    near = old.links.with_row_index().filter(
        pl.col("to_node").is_in(added["from_node"].cast(pl.String).implode()) | (pl.col("link_id") == str(dropped))
    )
    far = events.trips.filter(pl.col("links").list.set_intersection(near["index"].to_list()).list.len() == 0)
    routes = Routes.of(far[:50].with_columns(depart=START))
    with open_engine(path) as (engine, _):
        before = engine.snapshot().predict(routes)
    with open_engine(path, changed) as (engine, _):
        worker = Snapshot.of(in_outbox(engine, Update)[-1])
        assert worker.predict(routes) == pytest.approx(before, rel=1e-5)
        new = worker.network.index.of_column(added["link_id"])
        assert sorted(new) == list(range(len(old), len(old) + 5))
        assert np.isfinite(
            worker.predict(replace(routes.take(np.arange(1)), links=new, offsets=np.array([0, 5])))
        ).all()
        engine.ingest(between(events, START, NIGHT))
        engine.run_until(NIGHT)
        assert engine.snapshot().version == ordinary[0].version


def test_a_feed_of_links_that_the_network_lacks_raises_an_alert(path, events):
    with open_engine(path) as (engine, _):
        engine.ingest(Events(readings=between(events, START, at(1)).readings.with_columns(link=pl.lit(0, pl.Int32))))
        engine.run_until(at(1))
        assert [alert.kind for alert in in_outbox(engine, Alert)] == ["feed-unmatched"]
        assert engine.stats.counts["unknown_link_readings"] == len(between(events, START, at(1)).readings)


def test_an_empty_store_serves_the_link_time_sum_and_trains_once_it_has_the_trips(tmp_path, events):
    with open_engine(tmp_path, train_from=None) as (engine, _):
        (base,) = engine.drain()
        eta_s = Snapshot.of(base).predict(Routes.of(events.trips))[:, 0]
        assert 0.5 < np.median(eta_s / events.trips["duration_s"].to_numpy()) < 2
        engine.ingest(events)
        engine.run_until(events.trips["time"][200] + HOUR)
        (first,) = [verdict for verdict in in_outbox(engine, Verdict) if verdict.stage == "initial"]
        assert first.accepted
        assert 200 <= first.trips < 300


def test_history_piles_up_no_updates_and_ends_in_one_checkpoint(tmp_path, events):
    with open_engine(tmp_path, model="link-sum") as (engine, store):
        engine.learn_history(between(events, stop=TINY.time_of(1, 8.4)))
        (update,) = [message for _, message in store.outbox.items() if isinstance(message, Update)]
        assert in_outbox(engine, Update) == [update]
        assert (update.kind, update.clock, update.sequence) == ("base", engine.now, 2)


def test_a_checkpoint_supersedes_earlier_updates_and_outlasts_a_delivery_in_flight(path, events):
    with open_engine(path) as (engine, store):
        engine.ingest(between(events, START, at(0.5)))
        engine.run_until(at(0.5))
        in_flight = engine.outbox()
        engine.alert("test", "this stays")
        engine.hold(engine.snapshot().version)
        assert [message.kind for message in engine.outbox().values()] == ["test", "base"]
        engine.delivered(in_flight)
        assert [message.kind for _, message in store.outbox.items()] == ["test", "base"]


def test_history_is_learned_once(tmp_path, events):
    for expected in (["initial"], []):
        with open_engine(tmp_path, train_from=None) as (engine, _):
            engine.learn_history(between(events, stop=at(8.4)))
            assert [verdict.stage for verdict in in_outbox(engine, Verdict)] == expected
            engine.drain()


def test_without_a_feed_link_times_become_traffic_for_the_vehicle_types_that_count(tmp_path):
    city, network, _ = tiny_city()
    events = events_of(network, ZONE, trips=city.trips[:100])
    kind = events.trips["vehicle_type"][0]
    totals = {}
    for name, types in {"all": None, "one": (kind,), "none": ("tram",)}.items():
        with open_engine(tmp_path / name, probe_vehicle_types=types) as (engine, store):
            engine.ingest(events)
            engine.run_until(TINY.time_of(1))
            totals[name] = pl.concat(map(store.readings, store.segments()))["flow"].sum()
    assert events.trips["links"].list.len().sum() >= totals["all"] > totals["one"] > totals["none"] == 0


@pytest.mark.parametrize(
    ("zone", "start", "hours"),
    [("Europe/Lisbon", "2024-03-30", 71), ("Europe/Lisbon", "2024-10-26", 73), ("Asia/Kathmandu", "2024-05-01", 72)],
)
def test_each_local_date_has_one_night_and_no_hour_is_lost(tmp_path, events, monkeypatch, zone, start, hours):
    monkeypatch.setattr("dseta.streams.engine.schedule.FEWEST_TRIPS", 1000)  # no profile is fitted between the nights
    zone = ZoneInfo(zone)
    midnight = datetime.fromisoformat(start).replace(tzinfo=zone).timestamp()
    times = pl.Series(midnight + HOUR * (np.arange(hours) + 0.5))
    trips = events.trips[:hours].with_columns(time=times, depart=times - pl.col("duration_s"))
    with Store(tmp_path, durable=False) as store:
        engine = Engine(tiny_city()[1], zone, store, LearningSettings())
        engine.ingest(Events(trips))
        engine.run_until(midnight + hours * HOUR)
        assert [segment.trips for segment in store.segments()] == [1] * hours
        nights = [datetime.fromtimestamp(verdict.time, zone) for verdict in in_outbox(engine, Verdict)][1:]
        assert [(night.hour, night.minute) for night in nights] == [(0, 0)] * 3


def test_old_days_expire_and_their_trip_ids_with_them(tmp_path, events):
    later = between(events, stop=TINY.time_of(0, 9)).trips.with_columns(pl.col("time", "depart") + 200 * 24 * HOUR)
    with open_engine(tmp_path, train_from=None) as (engine, store):
        engine.ingest(Events(events.trips[len(later) : len(later) + 20]))
        engine.ingest(Events(later))
        engine.run_until(TINY.time_of(201))
        assert set(stored_trips(store)["trip_id"]) == set(later["trip_id"]) == set(store.seen.names())


def test_a_store_refuses_another_time_zone(path):
    with Store(path) as store, pytest.raises(InputError, match="Europe/Berlin"):
        Engine(tiny_city()[1], ZoneInfo("UTC"), store, LearningSettings())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (pl.col("geometry").str.replace_all(" 5", " 4", literal=True), "its roads lie elsewhere"),
        (pl.col("link_id").shuffle(0), "ids are those of other roads"),
    ],
)
def test_another_citys_network_is_refused_and_the_store_is_untouched(path, change, cause):
    def contents():
        with Store(path) as store:
            return store.engine_state(), store.blobs.get("network"), store.outbox.names()

    before, other = contents(), network_of(tiny_city()[0].network.with_columns(change))
    with pytest.raises(InputError, match=cause), open_engine(path, other):
        pass
    assert contents() == before
