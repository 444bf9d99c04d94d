"""The learner's intake as a careful user of Quix Streams or of Faust would write it.

python -m benchmarks.ingest_peers quix|faust BROKERS TOPIC KIND NETWORK STORE PROGRESS
"""

import gc
import sys
import time
from datetime import datetime
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
import polars as pl
import uvloop
from msgspec import Meta
from rocksdict import BlockBasedOptions, DBCompressionType, Options, Rdict, WriteBatch, WriteOptions

BATCH_MESSAGES = 10_000
FETCHING = {"fetch.queue.backoff.ms": 10, "fetch.wait.max.ms": 100}  # as dseta's own consumer has them

Time = Annotated[datetime, Meta(tz=True)]
Label = Annotated[str, Meta(max_length=256)]


def within(low, high):
    return Annotated[float, Meta(ge=low, le=high)]


class Trip(msgspec.Struct, gc=False):
    trip_id: Label
    depart: Time
    duration_s: within(1, 86_400)
    links: Annotated[list[int], Meta(min_length=1, max_length=20_000)]
    driver_id: Label | None = None
    vehicle_type: Label | None = None
    weather: Label | None = None
    rain_mm: within(0, 1000) | None = None
    visibility_km: within(0, 500) | None = None
    start_offset_m: within(0, 500_000) = 0.0
    end_offset_m: within(0, 500_000) = 0.0


class Reading(msgspec.Struct, gc=False):
    link_id: int
    slot_start: Time
    speed_kmh: within(0, 300)
    flow: within(0, 100_000) = 1.0


class Intake:
    """Checks each message and looks up its links. A batch goes to RocksDB with its offset in one synced write."""

    def __init__(self, kind, network, store, stored):
        links = pl.read_parquet(network, columns=["link_id", "length_m"])
        self._rows = np.zeros(links["link_id"].max() + 2, np.int32)  # the simulator's ids are dense
        self._rows[links["link_id"].to_numpy()] = np.arange(1, len(links) + 1)
        self._length_m = np.append(0, links["length_m"].to_numpy())
        self._decode = msgspec.json.Decoder(Trip if kind == "trips" else Reading).decode
        self._put = self._put_trips if kind == "trips" else self._put_readings
        options, table = Options(raw_mode=True), BlockBasedOptions()
        table.set_bloom_filter(10, False)
        options.set_block_based_table_factory(table)
        options.set_compression_type(DBCompressionType.none())
        self._db, self._synced, self._stored = Rdict(str(store), options), WriteOptions(), stored
        self._synced.sync = True
        self._records, self._rejects = [], []
        gc.disable()

    def add(self, value):
        try:
            self._records.append(self._decode(value))
        except msgspec.DecodeError as error:
            self._rejects.append(str(error))

    def write(self, offset):
        batch = WriteBatch(raw_mode=True)
        count = self._put(batch, offset) if self._records else 0
        batch.put(b"rejects/%d" % offset, msgspec.msgpack.encode(self._rejects))
        batch.put(b"offset", b"%d" % offset)
        self._db.write(batch, self._synced)
        self._records, self._rejects = [], []
        self._stored[:] = self._stored[0] + count, time.process_time()

    def _put_trips(self, batch, _):
        trips, count = {trip.trip_id.encode(): trip for trip in self._records}, 0
        for (key, trip), seen in zip(trips.items(), self._db.get(list(trips)), strict=True):
            rows = self._rows.take(np.fromiter(trip.links, np.int64, len(trip.links)), mode="clip")
            length_m = self._length_m.take(rows)
            unknown = 2 * np.count_nonzero(rows) < len(rows)
            beyond = trip.start_offset_m > 1.1 * length_m[0] + 25 or trip.end_offset_m > 1.1 * length_m[-1] + 25
            if unknown or beyond or 3.6 * length_m[1:-1].sum() > 300 * trip.duration_s:
                self._rejects.append(trip.trip_id)
            elif seen is None:
                trip.links = rows.data
                batch.put(key, msgspec.msgpack.encode(trip))
                count += 1
        return count

    def _put_readings(self, batch, offset):
        rows = self._rows.take([reading.link_id for reading in self._records], mode="clip")
        values = [(reading.slot_start.timestamp() // 300, reading.speed_kmh, reading.flow) for reading in self._records]
        batch.put(b"readings/%d" % offset, msgspec.msgpack.encode((rows.data, values)))
        return np.count_nonzero(rows)


def run_quix(brokers, topic, *intake_arguments):
    from quixstreams import Application
    from quixstreams.sinks import BaseSink

    intake = Intake(*intake_arguments)

    class Sink(BaseSink):
        offset = 0

        def add(self, value, key, timestamp, headers, topic, partition, offset):
            intake.add(value)
            self.offset = offset

        def flush(self):
            intake.write(self.offset)

    app = Application(
        brokers,
        consumer_group=f"{topic}.quix",
        auto_offset_reset="earliest",
        commit_every=BATCH_MESSAGES,
        commit_interval=1,
        consumer_extra_config=FETCHING,
        consumer_poll_timeout=0.05,
        use_changelog_topics=False,
        state_dir=intake_arguments[2].with_suffix(".quix"),
        loglevel="ERROR",
    )
    app.dataframe(app.topic(topic, value_deserializer="bytes")).sink(Sink())
    app.run()


def run_faust(brokers, topic, *intake_arguments):
    import faust

    intake, loop = Intake(*intake_arguments), uvloop.new_event_loop()
    app = faust.App(
        f"{topic}.faust",
        broker=f"kafka://{brokers}",
        datadir=intake_arguments[2].with_suffix(".faust"),
        value_serializer="raw",
        web_enabled=False,
        stream_buffer_maxsize=BATCH_MESSAGES,
        broker_max_poll_records=BATCH_MESSAGES,
        consumer_max_fetch_size=4 << 20,
        broker_check_crcs=False,  # librdkafka's default
        loop=loop,
    )

    @app.agent(app.topic(topic))
    async def consume(stream):
        count = 0
        async for value in stream:  # quicker than `take`
            intake.add(value)
            count += 1
            if count % BATCH_MESSAGES == 0:
                intake.write(count)

    faust.Worker(app, loglevel="ERROR", quiet=True, redirect_stdouts=False, loop=loop).execute_from_commandline()


if __name__ == "__main__":
    name, brokers, topic, kind, network, store, progress = sys.argv[1:]
    run = {"quix": run_quix, "faust": run_faust}[name]
    run(brokers, topic, kind, network, Path(store), np.memmap(progress, np.float64))
