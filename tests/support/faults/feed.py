"""A tiny city's events, sent to its topics an hour at a time, with a record of what must become of each."""

import json
from collections import defaultdict
from itertools import chain

import polars as pl

from dseta.simulator import Scenario, simulate_days
from tests.support.maps import over_parts, split

SCENARIO = Scenario(links=100, days=80, trips_per_day=400, route_links=5, zone="UTC")
HOUR_S, DAY_S = 3600, 86_400
BY_GPS = 8  # one trip in so many goes through the matcher
INVALID = [
    ("trips", None),
    ("trips", b"\xff\xfe"),
    ("trips", b'{"trip_id": "still", "depart": 1725840000, "duration_s": 0, "links": [1]}'),
    ("trips", b'{"trip_id": "future", "depart": "2099-01-01T00:00Z", "duration_s": 60, "links": [1]}'),
    ("traffic", b'{"link_id": 1, "slot_start": 1725840000, "speed_kmh": 900}'),
    ("traffic", b"[["),
]


class Conflict(dict):
    """Another trip under a used id."""


class Feed:
    def __init__(self, cluster, seed, random):
        days = simulate_days(SCENARIO, seed)
        first = next(days)
        self.network, self.now = first.network, SCENARIO.time_of(0)
        self.queries = [
            {"links": links, "depart": SCENARIO.time_of(90, 8)} for links in first.trips["links"][:5].to_list()
        ]
        self.parts = {}  # of each link that has been split
        self.history, self._first = [], first  # the messages of days before the first, which no topic has
        self.trip_ids, self.readings, self.invalid = [], [], set()  # the last are topic, partition and offset
        self.past = []  # each hour's valid trips and traffic
        self._days, self._ahead = chain([first], days), defaultdict(list)
        self._cluster, self._producer, self._random = cluster, cluster.producer(), random

    def next_hour(self):
        """Its messages in order of time, each a topic and a record."""
        if self.now % DAY_S == 0:
            for time, topic, record in _messages(next(self._days)):
                self._ahead[-(-time // HOUR_S) * HOUR_S].append((time, topic, record))
        self.now += HOUR_S
        messages = [message[1:] for message in sorted(self._ahead.pop(self.now), key=lambda message: message[0])]
        messages = [(topic, self._on_parts(record) if topic == "traffic" else record) for topic, record in messages]
        self._expect(messages)
        self.past.append([message for message in messages if message[0] != "gps"])
        used = [record for hour in self.past[-8:-4] for topic, record in hour if topic == "trips"]
        conflicts = [("trips", Conflict(trip, driver_id="another")) for trip in used[:1]]
        messages.insert(self._random.randrange(len(messages)), self._random.choice(INVALID + conflicts))
        return messages

    def earlier_day(self):
        """Add a copy of the first day to the `history`, before all the others."""
        back_s = DAY_S * (len(self.history) + 1)
        trips = self._first.trips.with_columns(pl.col("trip_id") + f"-{back_s}", pl.col("depart") - back_s)
        slots = self._first.traffic.with_columns(pl.col("slot_start") - back_s).group_by("slot_start").all()
        messages = [("trips", trip) for trip in trips.to_dicts()] + [
            ("traffic", self._on_parts(slot)) for slot in slots.to_dicts()
        ]
        self._expect(messages)
        self.history.append(messages)
        return messages

    def split_roads(self, count):
        """From now on the traffic names their parts. The producer of trips keeps the first map."""
        asked = {str(link) for query in self.queries for link in query["links"]}  # old versions are known by these
        whole = sorted({*self._first.network["link_id"].cast(pl.String)} - asked - self.parts.keys())
        self.network, parts = split(self.network, self._random.sample(whole, count))
        self.parts |= parts

    def _on_parts(self, slot):
        speeds = zip(slot["link_id"], slot["speed_kmh"], strict=True)
        speeds = {part: speed for link, speed in speeds for part in over_parts([link], self.parts)}
        return slot | {"link_id": list(speeds), "speed_kmh": list(speeds.values())}

    def _expect(self, messages):
        for topic, record in messages:
            if topic == "traffic":
                self.readings += [(link, record["slot_start"]) for link in record["link_id"]]
            elif topic == "trips" or record["end"]:
                self.trip_ids.append(record["trip_id"])

    def send(self, messages):
        for topic, record in messages:
            value, key = (json.dumps(record), record.get("trip_id")) if isinstance(record, dict) else (record, None)
            noting = {} if type(record) is dict else {"on_delivery": self._note_invalid}
            self._producer.produce(self._cluster.topic(topic), value, key, **noting)
        assert self._producer.flush(120) == 0

    def _note_invalid(self, _, message):
        self.invalid.add((message.topic(), message.partition(), message.offset()))


def _messages(day):
    by_gps = day.trips["trip_id"].gather_every(BY_GPS).implode()
    for trip in day.trips.filter(~pl.col("trip_id").is_in(by_gps)).to_dicts():
        yield trip["depart"] + trip["duration_s"], "trips", trip
    fixes = day.gps(every_s=5, noise_m=2).filter(pl.col("trip_id").is_in(by_gps))
    for fix in fixes.with_columns(end=pl.col("trip_id").is_last_distinct()).to_dicts():
        yield fix["time"], "gps", fix
    for slot in day.traffic.group_by("slot_start").all().to_dicts():
        yield slot["slot_start"] + 300, "traffic", slot
