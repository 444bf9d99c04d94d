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
from confluent_kafka import KafkaException, TopicPartition

from dseta.model_core.arrays import Ints, flatten
from dseta.model_core.events.layout import Kind
from dseta.model_core.events.records import SLOT_S, Events, Reject
from dseta.model_core.roads.network import Network
from dseta.serving.kafka import TIMEOUT_S, BrokerError, Cluster, offset_range
from dseta.streams.messages.avro import Registry
from dseta.streams.messages.batches import MessageBatch
from dseta.streams.messages.decoding import Decoder

MAX_SAMPLE_BYTES = 2**25  # of a topic; one message may hold a whole slot
SHOWN_CHARS = 200


def sample_topics(cluster: Cluster, decoder: Decoder, messages: int) -> Events:
    """The last messages of the trips and traffic topics. A city need not have a traffic topic."""
    cluster.check()
    tables, rejects = {}, []
    kinds: dict[str, Kind] = {"trips": "trips", "readings": "traffic"}
    for table, kind in kinds.items():
        try:
            batch = _last_messages(cluster, kind, messages)
        except KafkaException as error:
            raise BrokerError(f"cannot read the topic {cluster.topic(kind)}: {error.args[0].str()}") from None
        partitions, refused = batch.decode(decoder)
        rejects += refused
        if partitions:
            tables[table] = pl.concat(partitions.values()).drop("offset")
    return Events(**tables, rejects=rejects)


def _last_messages(cluster: Cluster, kind: Kind, count: int) -> MessageBatch:
    topic, found, size = cluster.topic(kind), [], 0
    with closing(cluster.consumer(cluster.group("learner"), enable_partition_eof=True)) as consumer:
        known = consumer.list_topics(timeout=TIMEOUT_S).topics.get(topic)
        if known is None and (kind == "trips" or kind in cluster.settings.topics):
            raise BrokerError(f"there is no topic {topic}; check --city and kafka.topics")
        numbers = known.partitions if known else {}
        ends = {number: offset_range(consumer, topic, number) for number in numbers}
        unread = {number: end for number, (start, end) in ends.items() if start < end}
        share = math.ceil(count / max(len(unread), 1))
        consumer.assign([TopicPartition(topic, n, max(ends[n][0], end - share)) for n, end in unread.items()])
        while unread and size < MAX_SAMPLE_BYTES:
            if (message := consumer.poll(TIMEOUT_S)) is None:
                raise BrokerError(f"cannot read the topic {topic}: timed out")
            number, offset, error = message.partition() or 0, message.offset() or 0, message.error()
            if error and error.code() != error._PARTITION_EOF:
                raise KafkaException(error)
            if error or offset >= unread.get(number, 0):
                unread.pop(number, None)
            else:
                found.append((number, offset, message.value()))
                size += len(message)
    partitions, offsets = np.array([at[:2] for at in found], np.int64).reshape(-1, 2).T
    values = Registry(cluster.settings.schema_registry).as_json([value for *_, value in found])
    return MessageBatch(kind, topic, values, partitions, offsets)


def is_sound(events: Events) -> bool:
    links = events.readings["link"].to_numpy()
    mostly_known = 2 * int(np.count_nonzero(links)) >= len(links)
    return not events.rejects and bool(len(events.trips) or len(links)) and mostly_known


def describe(events: Events, network: Network, zone: ZoneInfo) -> Iterator[str]:
    """A wrong unit or zone often breaks no rule, so the typical values are shown too."""
    trips, readings = events.trips, events.readings
    yield f"{len(trips):,} trips and {len(readings):,} readings accepted; {len(events.rejects):,} rejected"
    if len(trips):
        links, offsets = flatten(trips["links"])
        duration_s = trips["duration_s"].to_numpy()
        speed_kmh = 3.6 * np.add.reduceat(network.length_m[links], offsets[:-1]) / duration_s
        medians = f"median {np.median(duration_s):,.0f} s at {np.median(speed_kmh):.0f} km/h"
        yield f"trips: {_span(trips['depart'], zone)}; {medians}; {_unknown(links)}"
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


def _span(times: pl.Series, zone: ZoneInfo) -> str:
    first, last = (datetime.fromtimestamp(time, zone) for time in times.sort().gather([0, -1]))
    return f"{first:%Y-%m-%d %H:%M} to {last:%Y-%m-%d %H:%M %Z}"


def _unknown(links: Ints) -> str:
    return f"{np.mean(links == 0):.1%} of links not in the network"
