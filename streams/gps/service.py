"""The matcher as a service, from the GPS topic to the trips topic. Matchers share the partitions as a consumer group.

A round reads, matches, waits until Kafka has the trips, and only then commits. So a crash loses nothing, and repeats
at most the trips since the last commit, under the same ids, by which the learner drops them.
"""

import logging
import time
from collections import defaultdict
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
import polars as pl
from confluent_kafka import Consumer, KafkaException, Message, TopicPartition

from dseta.model_core.events.records import Reject
from dseta.model_core.matching.matcher import CARRIED, Matcher
from dseta.serving.kafka import TIMEOUT_S, Cluster, broker_errors, offset_range, report_read_error
from dseta.streams.gps.files import ARRAYS
from dseta.streams.gps.messages import decode_fixes
from dseta.streams.gps.traces import FIX_BYTES, OpenTraces, Piece, Trace
from dseta.streams.kafka.producing import Sender
from dseta.streams.messages.avro import Registry
from dseta.streams.messages.decoding import Decoded, reject_of
from dseta.streams.threads import Serial

log = logging.getLogger(__name__)

BATCH_MESSAGES, BATCH_BYTES, BATCH_S = 20_000, 4_000_000, 0.2
SESSION_MS = 10_000  # after this long, the partitions of a matcher that died go to the others
MAX_TRIP_BYTES = 900_000  # below Kafka's default limit


async def match_from_kafka(matcher: Matcher, cluster: Cluster, zone: ZoneInfo | None, silence_s: float) -> None:
    """Until it is cancelled or anything fails."""
    cluster.ensure_topics("gps", "trips", "rejected")
    member, thread = _Member(matcher, cluster, zone, silence_s), Serial("dseta-matcher")
    try:
        while True:
            await thread.call(member.run_round)
    finally:
        thread.close()
        member.close()


class _Member:
    """Every method blocks."""

    def __init__(self, matcher: Matcher, cluster: Cluster, zone: ZoneInfo | None, silence_s: float) -> None:
        self._matcher, self._zone, self._silence_s = matcher, zone, silence_s
        self._topic, self._sender = cluster.topic("gps"), Sender(cluster)
        self._registry = Registry(cluster.settings.schema_registry)
        self._partitions: dict[int, OpenTraces] = {}
        self._read_at: dict[int, float] = {}
        self._changed: set[int] = set()
        self._messages: list[Message] = []
        self._consumer = cluster.consumer(
            cluster.group("matcher"),
            partition_assignment_strategy="cooperative-sticky",  # a newcomer disturbs only the partitions that it takes
            session_timeout_ms=SESSION_MS,
            heartbeat_interval_ms=SESSION_MS // 10,
            fetch_queue_backoff_ms=10,
        )
        self._consumer.subscribe([self._topic], on_assign=self._assign, on_revoke=self._revoke, on_lost=self._revoke)

    def run_round(self) -> None:
        self._read()
        if self._messages:
            self._take()
        self._deliver()

    def _read(self) -> None:
        self._messages, size, deadline = [], 0, time.monotonic() + BATCH_S
        # One at a time: `consume` may return messages of a partition that was taken away during the call.
        while (
            len(self._messages) < BATCH_MESSAGES and size < BATCH_BYTES and (wait_s := deadline - time.monotonic()) > 0
        ):
            if (message := self._consumer.poll(wait_s)) is None:
                break
            if (error := message.error()) is None:
                self._messages.append(message)
                size += len(message)
            else:
                report_read_error(error, self._topic)

    def _take(self) -> None:
        """Add the messages that were just read to their traces."""
        values = self._registry.as_json(list(map(Message.value, self._messages)))
        decoded, ends = decode_fixes(values, self._zone)
        pieces, wall = _pieces(decoded), time.time()
        places = [(message.partition() or 0, message.offset() or 0) for message in self._messages]
        for at, (number, offset) in enumerate(places):
            timestamp = min(self._messages[at].timestamp()[1] / 1000, wall)
            self._partitions[number].take(offset, timestamp, pieces.get(at, ()), ends.get(at, ()))
        for number in {number for number, _ in places}:
            self._changed.add(number)
            self._read_at[number] = time.monotonic()
        for fault in decoded.faults:
            number, offset = places[fault.message]
            if offset >= self._partitions[number].read_before:
                place = {"partition": number, "offset": offset}
                self._reject(reject_of(fault, self._topic, place, values[fault.message]))

    def _deliver(self) -> None:
        """Match the traces that are closed, and commit once Kafka has their trips."""
        for number, traces in self._partitions.items():
            idle_s = time.monotonic() - self._read_at[number]
            if traces.has_silent(idle_s) and self._at_end(number):
                traces.close_silent(idle_s)
                self._changed.add(number)
        closed = [(number, trace) for number, traces in self._partitions.items() for trace in traces.pop_closed()]
        for matched in self._matcher.match(_fixes(closed)) if closed else ():
            for trip in matched.json_lines().splitlines():
                if len(trip) <= MAX_TRIP_BYTES:
                    self._sender.send("trips", trip)
                else:
                    start = trip[:200].decode(errors="ignore")
                    self._reject(Reject(self._topic, {}, "", "makes too large a message", start))
            self._reject(*matched.rejects(self._topic, "partition", "offset"))
        self._sender.flush()
        self._commit()

    def close(self) -> None:
        self._consumer.close()

    def _reject(self, *rejects: Reject) -> None:
        for reject in rejects:
            self._sender.send("rejected", msgspec.json.encode(reject))

    def _commit(self) -> None:
        ready = {number for number in self._changed if not self._partitions[number].rebuilding}
        try:
            if offsets := [TopicPartition(self._topic, n, *self._partitions[n].resume_point()) for n in ready]:
                self._consumer.commit(offsets=offsets, asynchronous=False)
            self._changed -= ready
        except KafkaException as error:  # as during a rebalance; the next round tries again
            log.warning("cannot commit: %s", error.args[0].str())

    def _at_end(self, number: int) -> bool:
        """Asks the broker, so that neither a backlog nor an outage is taken for a silence."""
        partition = TopicPartition(self._topic, number)
        try:
            _, end = self._consumer.get_watermark_offsets(partition, timeout=TIMEOUT_S)
        except KafkaException as error:
            log.warning("cannot find the end of %s: %s", self._topic, error.args[0].str())
            return False
        return self._consumer.position([partition])[0].offset >= end

    def _assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        if not partitions:
            return
        with broker_errors(f"cannot find where to go on in {self._topic}"):
            committed = consumer.committed(partitions, timeout=TIMEOUT_S)
        for at in committed:
            start, end = offset_range(consumer, self._topic, at.partition)
            if 0 <= at.offset < start:
                lost = f"offsets {at.offset} to {start - 1}"
                log.error("%s partition %d: %s were deleted before they were matched", self._topic, at.partition, lost)
            note = at.metadata if at.offset <= end else None  # otherwise it speaks of a log that was cut short
            self._partitions[at.partition] = OpenTraces(self._silence_s, note)
            self._read_at[at.partition] = time.monotonic()
        log.info("matching partitions %s of %s", sorted(self._partitions), self._topic)

    def _revoke(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        for partition in partitions:
            self._partitions.pop(partition.partition, None)
            self._changed.discard(partition.partition)
        self._messages = [message for message in self._messages if message.partition() in self._partitions]


def _pieces(decoded: Decoded) -> dict[int, list[Piece]]:
    """By message, its fixes: a piece for each run of one trip."""
    rows = decoded.rows.with_columns(message=decoded.message)
    data = rows.select(ARRAYS).to_numpy(order="c").tobytes()
    runs = rows.select(pl.struct("message", "trip_id", *CARRIED).rle().struct.unnest()).unnest("value")
    pieces, start = defaultdict(list), 0
    for count, message, trip_id, *labels in runs.iter_rows():
        pieces[message].append((trip_id, tuple(labels), data[start : start + count * FIX_BYTES]))
        start += count * FIX_BYTES
    return pieces


def _fixes(closed: list[tuple[int, Trace]]) -> pl.DataFrame:
    schema = {**dict.fromkeys(("trip_id", *CARRIED), pl.String), "partition": pl.Int64, "offset": pl.Int64}
    rows = [(trace.trip_id, *trace.labels, number, trace.first_offset) for number, trace in closed]
    owner = np.repeat(np.arange(len(closed)), [len(trace.fixes) // FIX_BYTES for _, trace in closed])
    values = np.frombuffer(b"".join(trace.fixes for _, trace in closed)).reshape(-1, len(ARRAYS))
    return pl.DataFrame(rows, schema, orient="row")[owner].hstack(pl.DataFrame(values, ARRAYS, orient="row"))
