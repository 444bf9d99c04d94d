import json
import math
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dseta.model_core.events.layout import STANDARD, LayoutSettings
from dseta.model_core.events.records import READINGS, TRIPS, Reject
from dseta.model_core.validation.json_lists import count_items
from dseta.streams.messages.decoding import (
    MAX_FAULTS,
    MAX_RECORD_BYTES,
    MAX_RECORDS,
    TOO_LARGE,
    TOO_MANY,
    Decoder,
    Fault,
    reject_of,
)
from tests.support.spoiling import spoil_value
from tests.support.street import NOON, READING, STREET, TRIP, ZONE, any_value, spoilt

DECODER = Decoder(STREET, ZONE)
SLOT = READING | {"link_id": [100, 101], "speed_kmh": [10, 20]}


def encode(record, **changes):
    return json.dumps(record | changes).encode()


def test_good_messages_survive_their_neighbours():
    values = [
        encode(TRIP),
        None,
        b'{"trip_id": "\xff"}',
        b'"trip"',
        b'{"trip_id"',
        b"{}",
        b"\0\0\0\0\x0a" + encode(TRIP),
    ]
    decoded = DECODER.trips(values)
    assert decoded.message.tolist() == [0, 6]
    assert decoded.rows["links"].to_list() == [[1, 2, 3]] * 2
    assert decoded.faults == [
        Fault(1, None, "", "is empty"),
        Fault(2, None, "", "is not UTF-8 text"),
        Fault(3, None, "", "must be a JSON object"),
        Fault(4, None, "", "is not valid JSON"),
        Fault(5, None, "trip_id", "is missing"),
    ]


@pytest.mark.parametrize(("start", "separator", "end"), [(b"[", b",\n", b"]"), (b"\xef\xbb\xbf", b"\r\n", b"\n\n")])
def test_a_body_may_be_an_array_or_json_lines(start, separator, end):
    body = start + separator.join([encode(TRIP, trip_id="a"), b"7", encode(TRIP, trip_id="b")]) + end
    decoded = DECODER.trips([b"[]", body, json.dumps(TRIP, indent=2).encode()])
    assert (decoded.rows["trip_id"].to_list(), decoded.message.tolist()) == (["a", "b", "t"], [1, 1, 2])
    assert decoded.faults == [Fault(1, 1, "", "must be a JSON object")]


def test_slots_and_single_readings_mix_and_a_bad_reading_costs_only_itself():
    values = [
        encode(SLOT, flow=[2, None]),
        encode(READING),
        encode(SLOT, speed_kmh=[-1, 40]),
        encode(SLOT, speed_kmh=[5]),
        encode(SLOT, link_id=[], speed_kmh=[]),
        encode(SLOT, slot_start="9" * 1000),
        None,
    ]
    decoded = DECODER.traffic(values)
    assert decoded.rows["link", "speed_kmh", "flow"].rows() == [(1, 10, 2), (2, 20, 1), (1, 30, 1), (2, 40, 1)]
    assert decoded.message.tolist() == [0, 0, 1, 2]
    places = [(fault.message, fault.item, fault.field) for fault in decoded.faults]
    assert places == [(2, 0, "speed_kmh"), (3, None, "speed_kmh"), (5, None, "slot_start"), (6, None, "")]


@pytest.mark.parametrize(
    "value", [b"[" * 100_000, b'{"links":' + b"[" * 100_000, b"[%b1]" % (b"1," * 100_000)], ids=len
)
def test_a_message_that_is_too_deep_or_too_long_is_one_fault(value):
    assert [(fault.item, fault.field) for fault in DECODER.trips([value]).faults] == [(None, "")]


def test_pythons_nan_and_infinity_cost_one_reading_and_not_the_slot():
    slot = encode(SLOT, link_id=[100, 101, 102], speed_kmh=[math.nan, 5, 5], flow=[1, math.nan, math.inf])
    decoded = DECODER.traffic([slot])
    assert decoded.rows["link", "flow"].rows() == [(2, 1)]
    assert [(fault.item, fault.field) for fault in decoded.faults] == [(0, "speed_kmh"), (2, "flow")]
    assert DECODER.trips([encode(TRIP, trip_id='"NaN', rain_mm=math.nan)]).rows["trip_id"][0] == '"NaN'


def test_a_reject_names_the_place_and_shows_the_start_of_the_message():
    reject = reject_of(Fault(0, 3, "flow", "is bad"), "city.traffic", {"offset": 9}, b"\xff" + b"x" * 600)
    assert reject == Reject("city.traffic", {"offset": 9, "item": 3}, "flow", "is bad", "\\xff" + "x" * 499)


def test_a_layout_maps_paths_units_and_an_arrival_time():
    layout = LayoutSettings(
        trips={"depart": "pickup.ts", "arrive": "dropoff.ts", "baseline_eta_s": "etaMin"},
        traffic={"speed_kmh": "v"},
        duration_unit="min",
        speed_unit="m/s",
    )
    decoder = Decoder(STREET, ZONE, layout=layout)
    trip = {"trip_id": 1, "links": [100], "pickup": {"ts": NOON}, "dropoff.ts": "2024-05-17T12:05", "etaMin": 4}
    decoded = decoder.trips([encode(trip), encode(trip, pickup=3), encode(trip, pickup={"ts": NOON + 900})])
    assert decoded.rows["depart", "duration_s", "baseline_eta_s"].rows() == [(NOON, 300, 240)]
    assert [fault.field for fault in decoded.faults] == ["depart", "arrive"]
    assert decoder.traffic([encode(SLOT, v=[10, 0])]).rows["speed_kmh"].to_list() == [36, 0]


def messages(record, fields):
    good = encode(record)
    damaged = st.builds(lambda at, junk: good[:at] + junk + good[at + 1 :], st.integers(0, 90), st.binary(max_size=2))
    return st.lists(spoilt(record, fields).map(encode) | damaged | st.binary() | st.none(), max_size=6)


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")  # other tests' event loops may be collected here
@pytest.mark.parametrize(
    ("decode", "schema", "strategy"),
    [
        (DECODER.trips, TRIPS, messages(TRIP, [*STANDARD.paths("trips")])),
        (DECODER.traffic, READINGS, messages(READING, [*STANDARD.paths("traffic")])),
        (DECODER.traffic, READINGS, messages(SLOT, [*STANDARD.paths("traffic")])),
    ],
    ids=["trips", "readings", "slots"],
)
@given(data=st.data())
def test_no_message_raises_and_none_is_judged_by_its_neighbours(decode, schema, strategy, data):
    values = data.draw(strategy)
    together, alone = decode(values), [decode([value]) for value in values]
    assert together.rows.schema == schema
    assert together.rows["time"].is_finite().all()
    assert together.rows.rows() == [row for one in alone for row in one.rows.rows()]
    assert together.message.tolist() == [at for at, one in enumerate(alone) for _ in one.message]
    assert together.faults == [
        Fault(at, fault.item, fault.field, fault.reason) for at, one in enumerate(alone) for fault in one.faults
    ]


@pytest.mark.parametrize("route", [b"[100,0,109]", b"[ 100 ,\n9223372036854775807,\t109 ]", b'["100",-1,1.09e2]'])
def test_a_route_is_read_however_its_json_is_written(route):
    decoded = DECODER.trips([encode(TRIP), encode(TRIP, links="@").replace(b'"@"', route), encode(TRIP, links=None)])
    assert decoded.rows["links"].to_list() == [[1, 2, 3], [1, 0, 10]]


@pytest.mark.parametrize(
    "route", [b"[100,18446744073709551716,18446744073709551717]", b'["\xff"]', b"[1e999]", b"[[100]]"]
)
def test_a_route_that_only_looks_like_known_links_is_refused(route):
    decoded = DECODER.trips([encode(TRIP, links="@").replace(b'"@"', route), encode(TRIP)])
    assert ([fault.field for fault in decoded.faults], decoded.message.tolist()) == (["links"], [1])


def test_a_record_over_the_size_limit_is_refused_alone():
    large = encode(TRIP, note="x" * MAX_RECORD_BYTES)
    decoded = DECODER.trips([large, large + b"\n" + encode(TRIP), b"{}\n" * (MAX_RECORDS + 1)])
    assert decoded.faults == [Fault(0, None, "", TOO_LARGE), Fault(1, 0, "", TOO_LARGE), Fault(2, None, "", TOO_MANY)]
    assert decoded.message.tolist() == [1]


def test_a_flood_of_bad_readings_is_counted_by_message_and_cause():
    speeds = [900, 30, None] * MAX_FAULTS
    decoded = DECODER.traffic([encode(SLOT, link_id=[100] * len(speeds), speed_kmh=speeds)] * 2)
    causes = [(0, "speed_kmh", "must be from 0 to 300"), (2, "speed_kmh", "is missing")]
    assert decoded.faults == [Fault(message, *cause, MAX_FAULTS) for message in (0, 1) for cause in causes]
    assert len(decoded.rows) == 2 * MAX_FAULTS
    assert reject_of(decoded.faults[1], "t", {}, b"").place == {"item": 2, "count": MAX_FAULTS}


@given(st.lists(any_value | st.text('",]\\[{'), min_size=1))
def test_the_items_of_an_array_are_counted_whatever_they_hold(items):
    assert count_items(json.dumps(items).encode()) == len(items)


@pytest.mark.parametrize(("kind", "record"), [("trips", TRIP), ("traffic", READING), ("traffic", SLOT)])
def test_a_batch_gives_the_same_however_it_is_parted(kind, record, monkeypatch):
    random = Random(0)
    for _ in range(40):
        records = [spoil_value(random, record) if random.random() < 0.3 else record for _ in range(7)]
        values = [json.dumps(one).encode() for one in records]
        values.insert(random.randrange(8), random.choice([None, b"[]", b"[7, %s]" % values[0]]))
        results = []
        for size in (100, 3, 1):
            monkeypatch.setattr("dseta.streams.messages.decoding.PART_MESSAGES", size)
            decoded = DECODER.decode(kind, values)
            results.append((decoded.rows.rows(), decoded.message.tolist(), decoded.faults))
        assert results[0] == results[1] == results[2], values
