"""A trip under a used id, by every way in."""

import asyncio
import json
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest

from dseta.model_core.events.records import Events, Reject
from dseta.model_core.validation.events import events_of
from dseta.model_core.validation.links import network_of
from dseta.replay_store.check import check
from dseta.simulator import TINY
from dseta.streams.duplicates import screen
from dseta.streams.files.readers import read_events
from dseta.streams.messages.agents import Agents
from dseta.streams.messages.batches import MessageBatch
from dseta.streams.messages.decoding import Decoder
from dseta.streams.service.http_source import HttpSource
from dseta.streams.service.learner import Learner
from dseta.streams.settings import StreamSettings
from tests.support.engines import between, in_outbox, open_engine
from tests.support.updates import ZONE, tiny_city

DAY = 86_400


def trip(number, **changes):
    return tiny_city()[0].trips.row(number, named=True) | changes


def decoded(*trips):
    return Decoder(tiny_city()[1], ZONE).trips([json.dumps(each).encode() for each in trips]).rows


def learner_of(engine):
    learner = Learner(engine, Decoder(engine.network, ZONE), print, StreamSettings())
    learner.has_room.set()
    return learner


def posted(engine, *bodies):
    """For each: the status, how many were accepted, duplicates and rejected, and the item and field of each reject."""

    async def post():
        agents = Agents((learner := learner_of(engine)).store)
        source = HttpSource(learner, agents)
        async with agents.running():
            return [await source.take("trips", json.dumps(body).encode()) for body in bodies]

    for status, _, body in asyncio.run(post()):
        receipt = json.loads(body)
        rejects = [(reject["place"].get("item"), reject["field"]) for reject in receipt["rejects"]]
        yield status, receipt["accepted"], receipt["duplicates"], receipt["rejected"], rejects


def test_another_format_rounds_and_spells_the_same_trips_differently(tmp_path):
    city, network, _ = tiny_city()
    exact = city.trips[:200].with_columns(pl.col("depart") + 0.4999, pl.col("duration_s").cast(pl.Float32) + 0.501)
    exact.write_parquet(tmp_path / "trips.parquet")
    respelt = [
        dict(reversed(each.items()))
        | {"depart": datetime.fromtimestamp(int(each["depart"]), ZoneInfo("Asia/Kathmandu")).isoformat()}
        | {"duration_s": round(each["duration_s"]), "links": list(map(str, each["links"])), "driver_id": None}
        for each in exact.to_dicts()
    ]
    stored = read_events(network, ZONE, tmp_path / "trips.parquet").trips
    screened = screen(pl.concat([stored, decoded(*respelt)]), network)
    assert (screened.new.sum(), screened.duplicates, screened.rejects) == (200, 200, [])


def test_the_reject_names_what_differs():
    (first,), ends = decoded(trip(0)).to_dicts(), tiny_city()[1].unproject(tiny_city()[1].ends[1:3, 0]).tolist()
    changes = {"depart": first["depart"] + 1, "duration_s": first["duration_s"] + 1, "driver_id": "another"}
    changes |= {name: trip(0)["links"][::-1] for name in ("links", "planned_links")}
    whole = trip(0, origin=ends[0], destination=ends[1], planned_links=trip(0)["links"])
    whole |= dict.fromkeys(("start_offset_m", "end_offset_m"))
    moved = whole | {"origin": [ends[0][0], ends[0][1] + 0.001]}
    screened = screen(decoded(whole, *(whole | {name: changes[name]} for name in changes), moved), tiny_city()[1])
    assert [reject.reason.split()[-1] for reject in screened.rejects] == [*changes, "origin_lat"]


@pytest.mark.parametrize("first_map", ["older", "newer"])
def test_a_trip_that_is_matched_again_to_a_newer_map_is_a_duplicate(tmp_path, first_map):
    city, network, _ = tiny_city()
    longest = city.trips.sort(pl.col("links").list.len())[-1]
    dropped = longest["links"][0][2]
    newer = network_of(city.network.filter(pl.col("link_id") != dropped))
    again = longest.with_columns(pl.col("links").list.filter(pl.element() != dropped)).drop("link_times_s")
    for links, trips in (
        (network, longest[: first_map == "older"]),
        (newer, longest[: first_map == "newer"]),
        (newer, again),
    ):
        with open_engine(tmp_path, links) as (engine, _):
            engine.ingest(events_of(engine.network, ZONE, trips) if len(trips) else Events())
    assert (engine.stats.counts["duplicate_trips"], engine.stats.rejects) == (1, {})


def test_a_receipt_tells_duplicates_from_conflicts_among_held_stored_and_its_own_trips(tmp_path):
    def other(number):
        return trip(number, depart=trip(number)["depart"] - 60)

    with open_engine(tmp_path) as (engine, _):
        held = trip(0), trip(0), other(0)  # the first records wait for two more times
        assert list(posted(engine, *held, [trip(1), trip(2), other(2), trip(2), trip(3)], [other(1), trip(1)])) == [
            (200, 1, 0, 0, []),
            (200, 0, 1, 0, []),
            (422, 0, 0, 1, [(None, "trip_id")]),
            (200, 3, 1, 1, [(2, "trip_id")]),
            (200, 0, 1, 1, [(0, "trip_id")]),
        ]
        assert (engine.stats.counts["duplicate_trips"], len(in_outbox(engine, Reject))) == (3, 3)
    assert check(tmp_path).trips == 4


def test_a_receipt_is_not_charged_with_an_earlier_requests_trip(tmp_path):
    first, later = [trip(number) for number in range(5)], [trip(number) for number in range(5, 10)]
    with open_engine(tmp_path) as (engine, _):
        receipts = list(posted(engine, first, trip(10, depart=trip(10)["depart"] + 7 * DAY), later))
        assert receipts == [(200, count, 0, 0, []) for count in (5, 1, 5)]
        assert [reject.record for reject in in_outbox(engine, Reject)] == [f"trip {trip(10)['trip_id']}"]


def test_from_kafka_a_conflict_is_rejected_once_with_its_offset_even_if_it_was_held_over_a_restart(tmp_path):
    async def consume(engine, first, *records):
        learner, values = learner_of(engine), [json.dumps(record).encode() for record in records]
        learner.watermark.watch("city.trips/3", 0)
        places = np.full(len(values), 3), first + np.arange(len(values))
        await learner.store(MessageBatch("trips", "city.trips", values, *places))

    for batch in ((0, trip(0), trip(0, driver_id="another")), (2, trip(1), trip(2), trip(0)), (5, trip(0), trip(1))):
        with open_engine(tmp_path) as (engine, _):
            asyncio.run(consume(engine, *batch))
    assert [(reject.source, reject.place, reject.field) for reject in in_outbox(engine, Reject)] == [
        ("city.trips", {"partition": 3, "offset": 1}, "trip_id")
    ]
    assert (engine.stats.counts["duplicate_trips"], check(tmp_path).trips) == (2, 3)


@pytest.mark.parametrize("restarts", [0, 2])
def test_history_with_conflicts_is_rejected_once(tmp_path, restarts):
    trips = between(tiny_city()[2], stop=TINY.time_of(0, 7.5)).trips
    # The first of them is of a closed hour, and the last of the open one.
    history = Events(trips.with_columns(trips["duration_s"].clone().scatter([0, len(trips) - 1], 4000)))
    with open_engine(tmp_path) as (engine, _):
        engine.ingest(Events(pl.concat([trips[:3], trips[4:]])))
        engine.run_until(TINY.time_of(0, 7.5))
        if not restarts:
            summary = engine.add_history(history)
            assert "added 1 trips" in summary
            assert "rejected 2 records" in summary
    for _ in range(restarts):
        with open_engine(tmp_path) as (engine, _):
            engine.learn_history(history)
    assert [reject.record.split(",")[0] for reject in in_outbox(engine, Reject)] == [
        f"trip {trips['trip_id'][at]}" for at in (0, -1)
    ]
