"""A batch of messages, and how it passes the watermark to become events."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from dseta.model_core.arrays import Ints
from dseta.model_core.events.layout import Kind
from dseta.model_core.events.records import Events, Reject, stacked
from dseta.streams.messages.decoding import Decoder, reject_of
from dseta.streams.watermark import Watermark, reject_stray


def partition_name(source: str, number: int) -> str:
    return f"{source}/{number}"


@dataclass(frozen=True)
class MessageBatch:
    """Messages of one topic with the partition and offset of each, or the body of one request."""

    kind: Kind
    source: str
    values: list[bytes | None]
    partitions: Ints = field(default_factory=lambda: np.zeros(1, np.int64))
    offsets: Ints | None = None

    def decode(self, decoder: Decoder) -> tuple[dict[str, pl.DataFrame], list[Reject]]:
        """The good rows of each partition, with their `offset`, and the rejects."""
        decoded = decoder.decode(self.kind, self.values)
        rejects = [
            reject_of(fault, self.source, self._place(fault.message), self.values[fault.message])
            for fault in decoded.faults
        ]
        if self.offsets is None:  # a request's records came at once, so their order says nothing
            rows = decoded.rows.sort("time", maintain_order=True).with_columns(offset=pl.lit(None, pl.Int64))
        else:
            rows = decoded.rows.with_columns(offset=self.offsets[decoded.message])
        partitions = self.partitions[decoded.message]
        numbers = np.flatnonzero(np.bincount(partitions)).tolist()
        return {partition_name(self.source, number): rows.filter(partitions == number) for number in numbers}, rejects

    def next_offsets(self) -> dict[str, int]:
        """Where each partition goes on after this batch."""
        if self.offsets is None:
            return {}
        return {
            partition_name(self.source, number): int(self.offsets[self.partitions == number][-1]) + 1
            for number in np.flatnonzero(np.bincount(self.partitions)).tolist()
        }

    def _place(self, message: int) -> dict[str, int]:
        if self.offsets is None:
            return {}
        return {"partition": int(self.partitions[message]), "offset": int(self.offsets[message])}


@dataclass(frozen=True)
class Receipt:
    """What became of a batch, all of which is now durable."""

    accepted: int  # records, those held aside included
    rejects: list[Reject]


def admit(
    watermark: Watermark, partitions: dict[str, pl.DataFrame | None], rejects: list[Reject], wall: float
) -> Events:
    """The events that the watermark lets through from each partition's rows."""
    tables: dict[str, list[pl.DataFrame]] = {}
    rejects = list(rejects)
    for name, rows in partitions.items():
        passed, strays = watermark.admit(name, rows, wall)
        table = "trips" if "trip_id" in passed.columns else "readings"
        tables.setdefault(table, []).append(passed.drop("offset"))
        source, _, number = name.rpartition("/")
        if table == "readings":  # one reject for a whole slot
            strays = strays.unique(["offset", "time"], maintain_order=True)
        for row in strays.iter_rows(named=True):
            place = {} if row["offset"] is None else {"partition": int(number), "offset": row["offset"]}
            rejects.append(reject_stray(row, source, place, wall))
    return Events(**{table: stacked(parts) for table, parts in tables.items()}, rejects=rejects)
