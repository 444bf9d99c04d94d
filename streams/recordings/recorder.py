"""Making a recording, from a city's topics or from files."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
from confluent_kafka import OFFSET_BEGINNING, Consumer, Message, TopicPartition
from scipy.ndimage import median_filter

from dseta.model_core.accuracy.calibration import Calibration
from dseta.model_core.errors import InputError
from dseta.model_core.events.layout import Kind, LayoutSettings
from dseta.model_core.events.messages import Update
from dseta.model_core.events.records import Events
from dseta.model_core.releases.release import Release
from dseta.model_core.releases.snapshot import Snapshot
from dseta.model_core.roads.network import Network
from dseta.model_core.settings import LearningSettings
from dseta.model_core.traffic.live import LiveTraffic
from dseta.replay_store.store import Store
from dseta.serving.follower import read_once
from dseta.serving.kafka import TIMEOUT_S, Cluster, broker_errors, read_range
from dseta.streams.engine import Engine
from dseta.streams.files.feeds import Feed
from dseta.streams.kafka.survey import Extent, Surveyor
from dseta.streams.messages.avro import Registry
from dseta.streams.messages.decoding import Decoder
from dseta.streams.recordings.archive import KINDS, MESSAGES, slices
from dseta.streams.recordings.recording import Recording
from dseta.streams.watermark import MAX_STEP_S, WITNESSES

BATCH_MESSAGES = 5000
OVERLAP = 20  # dated messages on either side of a batch that vote too


def published(cluster: Cluster) -> list[Update]:
    """All that the serving topic still holds. The first is a checkpoint."""
    updates = list[Update]()
    read_once(cluster, lambda update, _: updates.append(update), OFFSET_BEGINNING)
    return updates


def served_at(updates: list[Update], start: float) -> Snapshot:
    past = [update for update in updates if update.clock <= start]
    checkpoints = [at for at, update in enumerate(past) if update.kind == "base"]
    if not checkpoints:
        oldest = datetime.fromtimestamp(updates[0].clock, Snapshot.of(updates[0]).zone)
        raise InputError(
            f"the serving topic keeps only two checkpoints, and so no model from before {oldest:%Y-%m-%dT%H:%M}: "
            "start then or later, or give --untrained to start from the network alone"
        )
    snapshot = Snapshot.of(past[checkpoints[-1]])
    for update in past[checkpoints[-1] + 1 :]:
        snapshot = snapshot.apply(update)
    return replace(snapshot, clock=start)


def untrained(like: Snapshot, start: float) -> Snapshot:
    traffic = LiveTraffic.empty(like.network, like.traffic.calendar)
    return Snapshot(Release.untrained(like.network), traffic, Calibration(), start)


def learned_by(network: Network, zone: ZoneInfo, events: Events, start: float, settings: LearningSettings) -> Snapshot:
    """What a learner would serve at `start` if it were given the events up to then."""
    known = pl.col("time") <= start
    with TemporaryDirectory(prefix="dseta-") as folder, Store(Path(folder), durable=False) as store:
        last_hour = datetime.fromtimestamp(start - MAX_STEP_S + 1, zone)
        engine = Engine(network, zone, store, settings.model_copy(update={"train_from": last_hour}))
        engine.feed(Events(events.trips.filter(known), events.readings.filter(known)))
        engine.run_until(start)
        return replace(engine.snapshot(), clock=start)


def record_feeds(
    feeds: Mapping[Kind, Feed], served: Snapshot, end: float, layout: LayoutSettings, traffic_lag_s: float
) -> Recording:
    """A row that says nothing of its time goes in the middle."""
    messages = {}
    for kind in KINDS:
        parts = [
            pl.DataFrame({"time": np.nan_to_num(times, nan=(served.clock + end) / 2)})
            .with_columns(value=pl.Series(values, dtype=pl.Binary))
            .filter(_within(served.clock, end))
            for times, values in feeds.get(kind, ())
        ]
        messages[kind] = _in_order(parts)
    return Recording(served, end, messages, layout, traffic_lag_s)


def record_topics(
    cluster: Cluster, served: Snapshot, end: float, layout: LayoutSettings, traffic_lag_s: float
) -> Recording:
    decoder = Decoder(served.network, served.zone, traffic_lag_s, layout)
    registry = Registry(cluster.settings.schema_registry)
    parts: dict[Kind, list[pl.DataFrame]] = {kind: [] for kind in KINDS}
    consumer = cluster.consumer(cluster.group("recorder"), enable_partition_eof=True)
    with closing(consumer), broker_errors(f"cannot read the topics of {cluster.city}"):
        for extent in Surveyor(cluster, decoder).extents().values():
            batches = _read(consumer, registry, cluster.topic(extent.kind), extent, served.clock)
            for part in _timed(_voted(_dated(messages, decoder, extent.kind) for messages in batches)):
                parts[extent.kind].append(part.filter(_within(served.clock, end)))
                if part["time"][-1] > end:
                    break
    return Recording(served, end, {kind: _in_order(parts[kind]) for kind in KINDS}, layout, traffic_lag_s)


def _within(start: float, end: float) -> pl.Expr:
    return pl.col("time").is_between(start, end, closed="right")


def _in_order(parts: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat([MESSAGES.to_frame(), *parts], how="diagonal").sort("time", maintain_order=True)


def _read(consumer: Consumer, registry: Registry, topic: str, extent: Extent, start: float) -> Iterator[pl.DataFrame]:
    """No message is sent before its event, so those that are stamped before `start` need not be read."""
    stamped = TopicPartition(topic, extent.number, int(1000 * (start - MAX_STEP_S)))
    (first,) = consumer.offsets_for_times([stamped], TIMEOUT_S)
    for messages in read_range(consumer, first, extent.end, BATCH_MESSAGES) if first.offset >= 0 else ():
        values = registry.as_json(list(map(Message.value, messages)))  # to be read where no registry is
        rows = [
            (None, value and bytes(value), extent.number, message.offset(), message.timestamp()[1] / 1000)
            for message, value in zip(messages, values, strict=True)
        ]
        yield pl.DataFrame(rows, MESSAGES, orient="row")


def _dated(messages: pl.DataFrame, decoder: Decoder, kind: Kind) -> pl.DataFrame:
    """With the latest `event` time in each, or NaN. Decoded in slices, since a message may hold a whole slot."""
    events, first = np.full(len(messages), np.nan), 0
    for part in slices(messages):
        decoded = decoder.decode(kind, part["value"].to_list())
        np.fmax.at(events, first + decoded.message, decoded.rows["time"].to_numpy())
        first += len(part)
    return messages.with_columns(event=events)


def _voted(batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Strays lose their event times. A poll may end anywhere, so each batch is judged among its neighbours."""
    window, done = pl.DataFrame(), 0
    for messages in batches:
        window = pl.concat([window, messages])
        if len(dated := window["event"].is_not_nan().arg_true()) >= 3 * OVERLAP:
            kept, judged = dated[-2 * OVERLAP], dated[-OVERLAP]
            yield _believed(window)[done:judged]
            window, done = window[kept:], judged - kept
    if len(window):
        yield _believed(window)[done:]


def _believed(messages: pl.DataFrame) -> pl.DataFrame:
    events = messages["event"].to_numpy()
    usual, dated = events.copy(), ~np.isnan(events)
    # Mirrored at both ends, so that a stray first or last message is outvoted too.
    usual[dated] = median_filter(events[dated], 2 * WITNESSES - 1, mode="mirror")
    return messages.with_columns(event=pl.when(pl.Series(events <= usual + MAX_STEP_S)).then("event"))


def _timed(batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Give one partition's messages their times of receipt, which never go back.

    On a live feed that is Kafka's timestamp. Where old events were sent again it is the latest event time so far.
    """
    reached, was_live = 0.0, True
    for messages in batches:
        latest = pl.col("event").cum_max().clip(lower_bound=reached)
        live = _like_neighbours(pl.col("timestamp") - latest < MAX_STEP_S).fill_null(was_live)
        received = pl.when(live).then("timestamp").otherwise(_like_neighbours(latest)).fill_null(reached)
        timed = messages.with_columns(time=received.clip(lower_bound=reached).cum_max(), live=live)
        reached, was_live = timed.select("time", "live").row(-1)
        yield timed.select(*MESSAGES)


def _like_neighbours(values: pl.Expr) -> pl.Expr:
    """For the messages that have no time of their own."""
    return values.forward_fill().backward_fill()
