"""The open hour, and its closing into the segments of the days."""

import math
from itertools import chain

import numpy as np
import polars as pl

from dseta.model_core.events.calendar import Calendar
from dseta.model_core.events.records import SLOT_S, stacked
from dseta.model_core.roads.network import Network
from dseta.model_core.traffic.carry_over import carried_readings
from dseta.model_core.training.history import Segment
from dseta.model_core.training.quarantine import Findings
from dseta.replay_store.keyspaces import Transaction
from dseta.replay_store.queues import Rows
from dseta.replay_store.store import Store
from dseta.streams.engine.backfill import file_lump


class OpenHour:
    def __init__(self, store: Store, network: Network, calendar: Calendar) -> None:
        self._store, self._network, self._calendar = store, network, calendar
        self._trips, self._readings = Rows(store.open_trips), Rows(store.open_readings)
        self._examples = Rows(store.open_examples)

    def add(
        self, transaction: Transaction, trips: pl.DataFrame, examples: pl.DataFrame, readings: pl.DataFrame
    ) -> None:
        self._examples.add(transaction, examples)
        self._trips.add(transaction, trips)
        self._readings.add(transaction, readings)

    def unseen(self, readings: pl.DataFrame, live_from: float = math.inf) -> pl.DataFrame:
        """Live traffic knows a repeated reading from that time on. One that is older is looked up in the store."""
        slots = readings["slot"].to_numpy()
        if not (old := set(np.unique(slots[slots < live_from / SLOT_S]).tolist())):
            return readings
        frames = chain([readings.clear()], self._readings.frames(), self._store.readings_of(old))
        stored = stacked(frame.filter(pl.col("slot").is_in(old)) for frame in frames)
        readings, stored = (carried_readings(each, self._network) for each in (readings, stored))  # of any map
        return readings.join(stored, on=["slot", "link"], how="anti", maintain_order="left")

    def close(self, transaction: Transaction, end: int, findings: Findings) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Returns its trips and their examples."""
        trips, examples, readings = (
            stacked(rows.take(transaction, math.inf) or [pl.DataFrame()])
            for rows in (self._trips, self._examples, self._readings)
        )
        if trips.is_empty() and readings.is_empty():
            return trips, examples
        if len(trips):  # so that nothing depends on the order in which they came
            trips = file_lump(self._store, transaction, self._calendar, trips).sort("time", "trip_id")
        if len(examples):
            examples = examples.join(trips, on="trip_id", how="semi").sort("time", "trip_id", "question")
        today = self._calendar.day(end - 1)
        stored_s = end - min((segment.end for segment in self._store.segments()[:1]), default=end)
        of_trips, of_examples = self._by_day(trips, today), self._by_day(examples, today)
        for day in sorted({today, *of_trips}):
            part, its_examples = (days.get(day, pl.DataFrame()) for days in (of_trips, of_examples))
            segment = findings.marked(Segment(end, day, len(part)), stored_s)
            self._store.add(transaction, segment, part, its_examples, readings if day == today else None)
        return trips, examples

    def _by_day(self, trips: pl.DataFrame, today: int) -> dict[int, pl.DataFrame]:
        """A late trip joins the day on which it arrived."""
        if trips.is_empty():
            return {}
        days = self._calendar.days(trips["depart"].to_numpy() + trips["duration_s"].to_numpy() - 1).clip(max=today)
        return {day: trips.filter(days == day) for day in set(days.tolist())}
