"""Typed ranges of keys in one RocksDB, and the transaction that writes to several of them at once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import polars as pl
import pyarrow as pa
from rocksdict import Rdict, WriteBatch

from dseta.model_core.events.fields import features_among
from dseta.model_core.events.records import TRIPS, stacked
from dseta.model_core.traffic.inputs import with_present_inputs

Names = Sequence[str] | pl.Series


@dataclass(frozen=True)
class Keyspace[Value]:
    db: Rdict
    prefix: bytes
    encode: Callable[[Value], bytes]
    decode: Callable[[bytes], Value]

    def key(self, name: str) -> bytes:
        return self.prefix + name.encode()

    def raw(self, name: str) -> bytes | None:
        value: bytes | None = self.db.get(self.key(name))
        return value

    def get(self, name: str) -> Value | None:
        raw = self.raw(name)
        return None if raw is None else self.decode(raw)

    def keys(self, names: Names) -> list[bytes]:
        return (self.prefix.decode() + pl.Series(names, dtype=pl.String)).cast(pl.Binary).to_list()

    def raws(self, names: Names) -> list[bytes | None]:
        return self.db.get([*self.keys(names)]) or []

    def has(self, names: Names) -> list[bool]:
        return [value is not None for value in self.raws(names)]

    def names(self) -> list[str]:
        """In order."""
        return list(self.scan())

    def scan(self) -> Iterator[str]:
        for key in self.db.keys(from_key=self.prefix):
            if not (isinstance(key, bytes) and key.startswith(self.prefix)):
                break
            yield key.removeprefix(self.prefix).decode()

    def items(self) -> Iterator[tuple[str, Value]]:
        return ((name, self.decode(self.raw(name) or b"")) for name in self.names())


class Transaction:
    """Changes that are stored together or not at all."""

    def __init__(self) -> None:
        self.writes = WriteBatch(raw_mode=True)

    def put[Value](self, keyspace: Keyspace[Value], name: str, value: Value) -> None:
        self.writes.put(keyspace.key(name), keyspace.encode(value))

    def put_all(self, keyspace: Keyspace[bytes], names: Names, values: Sequence[bytes]) -> None:
        for key, value in zip(keyspace.keys(names), values, strict=True):
            self.writes.put(key, value)

    def delete[Value](self, keyspace: Keyspace[Value], name: str) -> None:
        self.writes.delete(keyspace.key(name))


def numbered(number: float) -> str:
    """A name that sorts as its number does."""
    return f"{int(number):012d}"


def encode_frame(frame: pl.DataFrame) -> bytes:
    return frame.rechunk().write_ipc(None).getvalue()


def compress_frame(frame: pl.DataFrame) -> bytes:
    return frame.rechunk().write_ipc(None, compression="zstd").getvalue()


def decode_frame(data: bytes, columns: Sequence[str] | None = None) -> pl.DataFrame:
    """Given `columns`, at least those of them that it has."""
    # Polars' own reader hands every call to other threads, which takes several times as long as the work.
    held = [] if columns is None else pa.ipc.open_file(data).schema.names
    wanted = [at for at, name in enumerate(held) if name in (columns or ())]
    file = pa.ipc.open_file(data, options=pa.ipc.IpcReadOptions(use_threads=False, included_fields=wanted))
    return pl.DataFrame(file.read_all().to_reader())


def decode_trips(data: bytes) -> pl.DataFrame:
    """With every field that trips now have. Those of format 1 also held their inputs, which are made anew."""
    trips = decode_frame(data)
    columns = [*TRIPS, *(field.name for field in features_among(trips.columns))]
    return trips if trips.columns == columns else stacked([TRIPS.to_frame(), trips]).select(columns)


def decode_examples(data: bytes) -> pl.DataFrame:
    return with_present_inputs(decode_frame(data))
