"""The store: everything that a learner needs to go on from where it stopped."""

import fcntl
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from threading import Lock
from typing import Any, BinaryIO, Self

import msgspec
import orjson
import polars as pl
from msgspec.json import Decoder
from rocksdict import BlockBasedOptions, Checkpoint, DBCompressionType, Options, Rdict, WriteOptions

from dseta.model_core.errors import DsetaError, FormatError
from dseta.model_core.events.messages import Alert, Update, Verdict
from dseta.model_core.events.records import READINGS, Reject, by_estimator
from dseta.model_core.training.history import Segment
from dseta.replay_store.keyspaces import (
    Keyspace,
    Transaction,
    compress_frame,
    decode_examples,
    decode_frame,
    decode_trips,
    encode_frame,
    numbered,
)
from dseta.replay_store.latest import LatestFrames
from dseta.replay_store.state import EngineState, StoredPeriod

FORMAT = 2  # 1 had no examples
MARKER, DATABASE = "FORMAT", "rocksdb"  # in the store's folder
# Training reads the latest examples again and again, so this much of them is kept decoded.
DECODED_BYTES = 192 << 20

OutboxMessage = Update | Alert | Reject | Verdict
_MESSAGES: dict[str, type[OutboxMessage]] = {kind.__name__: kind for kind in (Update, Alert, Reject, Verdict)}


class StoreInUseError(DsetaError):
    """Another process has the store open."""


class Store:
    """One process at a time may open it. It is also the `History` that training reads, from any thread."""

    def __init__(self, path: Path, durable: bool = True) -> None:
        """Without `durable` it is scratch space: quicker, but not to be opened again after a crash."""
        self.path = path
        self._marker = _lock(path)
        try:
            with self._reporting("open"):
                self._db = Rdict(str(path / DATABASE), _options())
        except DsetaError:
            self._marker.close()
            raise
        self._writing = WriteOptions()
        self._writing.sync, self._writing.disable_wal = durable, not durable  # type: ignore[method-assign, assignment]
        db, frames = self._db, (encode_frame, decode_frame)

        self.state: Keyspace[Any] = Keyspace(db, b"state/", orjson.dumps, orjson.loads)
        self.blobs: Keyspace[bytes] = Keyspace(db, b"blob/", bytes, bytes)
        self.waiting_trips = Keyspace(
            db, b"waiting-trips/", encode_frame, decode_trips
        )  # taken in, but ahead of the watermark
        self.waiting_readings = Keyspace(db, b"waiting-readings/", *frames)
        self.open_trips = Keyspace(db, b"open-trips/", encode_frame, decode_trips)  # of the open hour
        self.open_examples = Keyspace(db, b"open-examples/", encode_frame, decode_examples)
        self.open_readings = Keyspace(db, b"open-readings/", *frames)
        self.seen: Keyspace[bytes] = Keyspace(db, b"seen/", bytes, bytes)  # each trip's fingerprint, by id
        self.slots: Keyspace[bytes] = Keyspace(db, b"slot/", bytes, bytes)  # live traffic is rebuilt from them
        self.releases: Keyspace[bytes] = Keyspace(db, b"release/", bytes, bytes)
        self.verdicts = Keyspace(db, b"verdict/", msgspec.json.encode, Decoder(Verdict).decode)
        self.outbox = Keyspace(db, b"outbox/", _encode_message, _decode_message)
        self.backlogs: dict[str, Keyspace[Any]] = {
            "trips": Keyspace(db, b"backlog-trips/", compress_frame, decode_frame),
            "rejects": Keyspace(db, b"backlog-rejects/", msgspec.json.encode, Decoder(list[Reject]).decode),
            "verdicts": Keyspace(db, b"backlog-verdicts/", msgspec.json.encode, Decoder(list[Verdict]).decode),
        }
        self._index = Keyspace(db, b"segment/", msgspec.json.encode, Decoder(Segment).decode)
        self._trips = Keyspace(db, b"trips/", compress_frame, decode_trips)
        self._examples = Keyspace(db, b"examples/", compress_frame, decode_examples)
        self._readings = Keyspace(db, b"readings/", compress_frame, decode_frame)
        self._slots_read: Keyspace[list[int]] = Keyspace(db, b"slots-read/", orjson.dumps, orjson.loads)
        self._segments = dict(self._index.items())
        self._decoded = LatestFrames(DECODED_BYTES)
        self._rewriting = Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        with suppress(DsetaError) if failure else nullcontext():  # after a failed write, closing fails too
            self.close()

    def close(self) -> None:
        with self._marker, self._reporting("close"):
            self._db.close()

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        transaction = Transaction()
        yield transaction
        with self._reporting("write to"):
            self._db.write(transaction.writes, self._writing)

    def clone(self, folder: Path) -> None:
        """Make the empty `folder` a store, as this one now stands. On the same disk it costs only hard links."""
        with self._reporting("copy"):
            Checkpoint(self._db).create_checkpoint(str(folder / DATABASE))
        _mark(folder)

    @contextmanager
    def _reporting(self, verb: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # rocksdict raises nothing more specific
            raise DsetaError(f"{self.path}: could not {verb} the store: {error}") from error

    def engine_state(self) -> EngineState | None:
        return msgspec.convert(self.state.get("engine"), EngineState | None)

    def timeline(self) -> list[StoredPeriod]:
        """The last is live."""
        return msgspec.convert(self.state.get("timeline") or [], list[StoredPeriod])

    def segments(self) -> list[Segment]:
        """In order of their hours."""
        return list(self._segments.values())

    def trips(self, segment: Segment) -> pl.DataFrame:
        if (trips := self._trips.get(_name(segment))) is None:
            raise FormatError(f"{self.path}: the trips of segment {_name(segment)} are missing")
        return trips

    def examples(self, segment: Segment, driven: bool, columns: Sequence[str] | None = None) -> pl.DataFrame:
        name = f"{_name(segment)}/{driven:d}"
        if (examples := self._decoded.get(name)) is not None:
            return examples
        with self._rewriting:  # or what was read just before would be kept
            if (data := self._examples.raw(name)) is None:
                raise FormatError(f"{self.path}: the examples of segment {name} are missing")
            if columns is not None and self._decoded.is_full:
                return decode_frame(data, columns)
            self._decoded.offer(name, examples := decode_examples(data))
        return examples

    def readings(self, segment: Segment) -> pl.DataFrame:
        found = self._readings.get(_name(segment))
        return READINGS.to_frame() if found is None else found

    def readings_of(self, slots: set[int]) -> Iterator[pl.DataFrame]:
        """The readings of every segment that has any of these slots."""
        return (self.readings(self._segments[name]) for name, read in self._slots_read.items() if slots & set(read))

    def flag(self, transaction: Transaction, segment: Segment) -> None:
        """Store what has been found of it."""
        self._segments[_name(segment)] = segment
        transaction.put(self._index, _name(segment), segment)

    def add(
        self,
        transaction: Transaction,
        segment: Segment,
        trips: pl.DataFrame,
        examples: pl.DataFrame | None,
        readings: pl.DataFrame | None = None,
    ) -> None:
        if examples is None:
            self.flag(transaction, replace(segment, examples=None))
        else:
            self._put_examples(transaction, segment, examples)
        if segment.trips:
            transaction.put(self._trips, _name(segment), trips)
        if readings is not None and len(readings):
            transaction.put(self._readings, _name(segment), readings)
            transaction.put(self._slots_read, _name(segment), readings["slot"].unique().to_list())

    def rewrite(self, segment: Segment, examples: pl.DataFrame) -> Segment:
        if _name(segment) not in self._segments:  # a round that was given up must not bring back what has expired
            return segment
        with self._rewriting, self.transaction() as transaction:
            return self._put_examples(transaction, segment, examples)

    def _put_examples(self, transaction: Transaction, segment: Segment, examples: pl.DataFrame) -> Segment:
        parts = by_estimator(examples) if len(examples) else (examples, examples)
        for driven, part in enumerate(parts):
            self._decoded.drop(name := f"{_name(segment)}/{driven}")
            if len(part):
                transaction.put(self._examples, name, part)
        self.flag(transaction, segment := replace(segment, examples=tuple(map(len, parts))))
        return segment

    def expire(self, transaction: Transaction, segments: Sequence[Segment]) -> None:
        with self._reporting("write to"):
            self._db.flush(wait=False)  # room is freed only after flushes, and a small city would go weeks without one
        for segment in segments:
            for trip_id in self.trips(segment)["trip_id"] if segment.trips else ():
                transaction.delete(self.seen, trip_id)
            transaction.delete(self._index, _name(segment))
            transaction.delete(self._trips, _name(segment))
            transaction.delete(self._readings, _name(segment))
            transaction.delete(self._slots_read, _name(segment))
            del self._segments[_name(segment)]
            for name in (f"{_name(segment)}/0", f"{_name(segment)}/1"):
                transaction.delete(self._examples, name)
                self._decoded.drop(name)


def _name(segment: Segment) -> str:
    return f"{numbered(segment.end)}/{numbered(segment.day)}"


def require_store(path: Path) -> None:
    """The format is kept beside the database, so that a store of another format is refused untouched."""
    if not (path / MARKER).is_file():
        raise FormatError(f"{path}: this is not a store, or not a whole one: it has no {MARKER} file")
    if (found := (path / MARKER).read_text(errors="replace").strip()) not in map(str, range(1, FORMAT + 1)):
        raise FormatError(f"{path}: the store is in format {found}, and this version of dseta reads up to {FORMAT}")


def _mark(path: Path) -> None:
    path.mkdir(parents=True, exist_ok=True)
    with (path / f"{MARKER}.new").open("w") as marker:
        print(FORMAT, file=marker, flush=True)
        os.fsync(marker.fileno())
    (path / f"{MARKER}.new").replace(path / MARKER)


def _lock(path: Path) -> BinaryIO:
    """RocksDB has a lock too, but a second process rewrites some of the first one's files before it meets that."""
    if not (path / MARKER).exists() and not (path / DATABASE).exists():
        _mark(path)
    require_store(path)
    marker = (path / MARKER).open("r+b")
    try:
        fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        marker.close()
        raise StoreInUseError(f"{path}: could not open the store: another process has it open") from None
    if marker.read().strip() != str(FORMAT).encode():  # what is written from now on, an older version cannot read
        os.pwrite(marker.fileno(), f"{FORMAT}\n".encode(), 0)
        os.fsync(marker.fileno())
    return marker


def _options() -> Options:
    options, table = Options(raw_mode=True), BlockBasedOptions()
    table.set_bloom_filter(10, False)  # nearly every trip id that is looked up is new
    options.set_block_based_table_factory(table)
    options.set_memtable_whole_key_filtering(True)
    options.set_memtable_prefix_bloom_ratio(0.02)
    options.set_compression_type(DBCompressionType.none())  # the segments come compressed
    # Large values go to files of their own, which compaction need not copy.
    options.set_enable_blob_files(True)
    options.set_min_blob_size(4096)
    options.set_enable_blob_gc(True)
    options.set_write_buffer_size(32 << 20)
    options.set_keep_log_file_num(3)
    options.set_max_log_file_size(4 << 20)
    return options


def _encode_message(message: OutboxMessage) -> bytes:
    return msgspec.msgpack.encode((type(message).__name__, message))


def _decode_message(data: bytes) -> OutboxMessage:
    kind, fields = msgspec.msgpack.decode(data)
    return _MESSAGES[kind](**fields)
