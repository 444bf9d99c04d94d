"""What the learner would make of a sample of its input. Nothing is written, created or committed."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
from confluent_kafka import Message, TopicPartition

from dseta.model_core.arrays import Ints, flatten
from dseta.model_core.events.calendar import Calendar
from dseta.model_core.events.layout import Kind
from dseta.model_core.events.records import SLOT_S, Events, Reject, Routes
from dseta.model_core.roads.network import Network
from dseta.model_core.roads.route_shape import Measure, shape_of
from dseta.model_core.routing.questions import Logged, routes_for
from dseta.model_core.traffic.live import LiveTraffic
from dseta.model_core.traffic.profile import Profile
from dseta.serving.kafka import BrokerError, Cluster, broker_errors, offset_range, partition_count, read_range
from dseta.streams.kafka.topic_reader import batch_of
from dseta.streams.messages.avro import Registry
from dseta.streams.messages.decoding import Decoder

MAX_SAMPLE_BYTES = 2**25  # of a topic; one message may hold a whole slot
SHOWN_CHARS = 200


def sample_topics(cluster: Cluster, decoder: Decoder, messages: int) -> Events:
    """The last messages of the trips and traffic topics. A city need not have a traffic topic."""
    cluster.check()
    tables, rejects, registry = {}, [], Registry(cluster.settings.schema_registry)
    kinds: dict[str, Kind] = {"trips": "trips", "readings": "traffic"}
    for table, kind in kinds.items():
        topic = cluster.topic(kind)
        with broker_errors(f"cannot read the topic {topic}"):
            sample = list(_last_messages(cluster, kind, messages))
        partitions, refused = batch_of(kind, topic, sample, registry).decode(decoder)
        rejects += refused
        if partitions:
            tables[table] = pl.concat(partitions.values())
    return Events(**tables, rejects=rejects)


def _last_messages(cluster: Cluster, kind: Kind, count: int) -> Iterator[Message]:
    topic, size = cluster.topic(kind), 0
    with closing(cluster.consumer(cluster.group("learner"), enable_partition_eof=True, fetch_wait_max_ms=10)) as reader:
        ranges = [offset_range(reader, topic, number) for number in range(partition_count(reader, topic))]
        if not ranges and (kind == "trips" or kind in cluster.settings.topics):
            raise BrokerError(f"there is no topic {topic}; check --city and kafka.topics")
        share = math.ceil(count / max(sum(start < end for start, end in ranges), 1))
        for number, (start, end) in enumerate(ranges):
            for (message,) in read_range(reader, TopicPartition(topic, number, max(start, end - share)), end):
                yield message
                if (size := size + len(message)) >= MAX_SAMPLE_BYTES:
                    return


def is_sound(events: Events) -> bool:
    links = events.readings["link"].to_numpy()
    mostly_known = 2 * int(np.count_nonzero(links)) >= len(links)
    return not events.rejects and bool(len(events.trips) or len(links)) and mostly_known


def describe(events: Events, network: Network, zone: ZoneInfo) -> Iterator[str]:
    """A wrong unit or zone often breaks no rule, so the typical values are shown too."""
    trips, readings = events.trips, events.readings
    yield f"{len(trips):,} trips and {len(readings):,} readings accepted; {len(events.rejects):,} rejected"
    if len(trips):
        routes = _routes(trips, network, zone)
        found, duration_s = np.diff(routes.offsets) > 0, trips["duration_s"].to_numpy()
        length_m = shape_of(routes.take(np.flatnonzero(found)), network).measures[:, Measure.LENGTH_M]
        speed_kmh = 3.6 * length_m / duration_s[found]
        medians = f"median {np.median(duration_s):,.0f} s" + (
            f" at {np.median(speed_kmh):.0f} km/h" if found.any() else ""
        )
        given, pointed = (
            flatten(pl.concat([trips["links"], trips["planned_links"]]))[0],
            (trips["links"].is_null() & trips["planned_links"].is_null()).sum(),
        )
        notes = [_unknown(given)] * bool(len(given)) + [f"{pointed:,} have only two points"] * bool(pointed)
        notes += [f"{(~found).sum():,} have no way between their ends"] * (not found.all())
        yield "; ".join([f"trips: {_span(trips['depart'], zone)}", medians, *notes])
    if len(readings):
        span = _span(readings["slot"].cast(pl.Float64) * SLOT_S, zone)
        speed_kmh = np.median(readings["speed_kmh"].to_numpy())
        yield f"readings: {span}; median {speed_kmh:.0f} km/h; {_unknown(readings['link'].to_numpy())}"
    by_reason: dict[tuple[str, str, str], list[Reject]] = defaultdict(list)
    for reject in events.rejects:
        by_reason[reject.source, reject.field, reject.reason].append(reject)
    for rejects in sorted(by_reason.values(), key=len, reverse=True):
        first = rejects[0]
        place = ", ".join(f"{unit} {number}" for unit, number in first.place.items())
        record = first.record[:SHOWN_CHARS]
        yield f"\n{len(rejects):>7,}  {first.source}: {first.field or 'the record'} {first.reason}"
        yield f"         first at {place}: {record if record.isprintable() else json.dumps(record)}"


def _routes(trips: pl.DataFrame, network: Network, zone: ZoneInfo) -> Routes:
    """The most that each trip says of its route, or else the way between its points at the speed limits."""
    logged, traffic = Logged.of(trips, network), LiveTraffic.empty(network, Calendar.of(zone))
    return routes_for(logged, logged.asked("driven"), traffic, Profile.blank(network))


def _span(times: pl.Series, zone: ZoneInfo) -> str:
    first, last = (datetime.fromtimestamp(time, zone) for time in times.sort().gather([0, -1]))
    return f"{first:%Y-%m-%d %H:%M} to {last:%Y-%m-%d %H:%M %Z}"


def _unknown(links: Ints) -> str:
    return f"{np.mean(links == 0):.1%} of links not in the network"
