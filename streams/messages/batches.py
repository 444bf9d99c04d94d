"""A batch of messages, and how it passes the watermark to become events."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from dseta.model_core.arrays import Ints
from dseta.model_core.events.layout import Kind
from dseta.model_core.events.records import PROVENANCE, Events, Reject, place_of, stacked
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
        """The good rows of each partition, with their `PROVENANCE`, and the rejects."""
        decoded = decoder.decode(self.kind, self.values)
        rejects = [
            reject_of(fault, self.source, self._place(fault.message), self.values[fault.message])
            for fault in decoded.faults
        ]
        partitions = self.partitions[decoded.message]
        rows = decoded.rows.with_columns(source=pl.lit(self.source), item=pl.Series(decoded.item).replace(-1, None))
        if self.offsets is not None:
            rows = rows.with_columns(partition=partitions, offset=self.offsets[decoded.message])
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
    duplicates: int = 0  # trips of a request


def admit(
    watermark: Watermark, partitions: dict[str, pl.DataFrame | None], rejects: list[Reject], wall: float
) -> tuple[Events, Receipt]:
    """The events that the watermark lets through, with any that it had held aside; and a receipt for the rows given."""
    tables: dict[str, list[pl.DataFrame]] = {}
    accepted, own, earlier = 0, list(rejects), []
    for name, rows in partitions.items():
        passed, strays, count = watermark.admit(name, rows, wall)
        if "trip_id" in passed.columns:
            tables.setdefault("trips", []).append(passed)
        else:
            tables.setdefault("readings", []).append(passed.drop(PROVENANCE, strict=False))
        accepted += 0 if rows is None else len(rows) - len(strays) + count
        if len(strays):
            earlier += _stray_rejects(strays[:count], name, wall)
            own += _stray_rejects(strays[count:], name, wall)
    events = Events(**{table: stacked(parts) for table, parts in tables.items()}, rejects=earlier + own)
    return events, Receipt(accepted, own)


def _stray_rejects(strays: pl.DataFrame, partition: str, wall: float) -> list[Reject]:
    if "trip_id" not in strays.columns:  # one reject for a whole slot
        strays = strays.drop("item", strict=False).unique({"offset", "time"} & {*strays.columns}, maintain_order=True)
    source = partition.rpartition("/")[0]
    return [reject_stray(row, source, place_of(row), wall) for row in strays.iter_rows(named=True)]
