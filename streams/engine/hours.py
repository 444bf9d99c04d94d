"""The open hour, and its closing into the segments of the days."""

import math
from dataclasses import replace
from itertools import chain

import polars as pl

from dseta.model_core.events.calendar import Calendar
from dseta.model_core.events.records import SLOT_S, stacked
from dseta.model_core.traffic.live import HINDSIGHT_S
from dseta.model_core.traffic.observation import beyond_any_jam
from dseta.model_core.traffic.profile import Profile
from dseta.model_core.training.history import Segment, trip_count
from dseta.replay_store.keyspaces import Transaction
from dseta.replay_store.queues import Rows
from dseta.replay_store.store import Store

TRUSTED_PROFILE_TRIPS = 100  # speed limits alone can be too far out to judge an hour by


class OpenHour:
    def __init__(self, store: Store, calendar: Calendar) -> None:
        self._store, self._calendar = store, calendar
        self._trips, self._readings = Rows(store.open_trips), Rows(store.open_readings)

    def add(self, transaction: Transaction, trips: pl.DataFrame, readings: pl.DataFrame) -> None:
        self._trips.add(transaction, trips)
        self._readings.add(transaction, readings)

    def unseen(self, readings: pl.DataFrame, now: float) -> pl.DataFrame:
        """Live traffic knows a repeated reading for some hours. One that is older is looked up in the store."""
        slots = readings["slot"].to_numpy()
        if old := set(slots[slots < (now - HINDSIGHT_S) // SLOT_S].tolist()):
            for stored in chain(self._readings.frames(), self._store.readings_of(old)):
                readings = readings.join(stored, on=["slot", "link"], how="anti", maintain_order="left")
        return readings

    def close(self, transaction: Transaction, end: int, profile: Profile) -> tuple[pl.DataFrame | None, float | None]:
        """Returns its trips, if any, and the ratio to the link-time sum if that has them quarantined."""
        frames, parts = self._trips.take(transaction, math.inf), self._readings.take(transaction, math.inf)
        if not frames and not parts:
            return None, None
        today = self._calendar.day(end - 1)
        days, trips, ratio = {today: pl.DataFrame()}, None, None
        if frames:
            trips = stacked(frames)
            ratio = beyond_any_jam(trips) if profile.trips[0] >= TRUSTED_PROFILE_TRIPS else None
            # A late trip joins the day on which it arrived.
            arrived = self._calendar.days(trips["depart"].to_numpy() + trips["duration_s"].to_numpy() - 1).clip(
                max=today
            )
            days |= {day: trips.filter(arrived == day) for day in set(arrived.tolist())}
        for day, part in sorted(days.items()):
            readings = pl.concat(parts) if parts and day == today else None
            self._store.add(transaction, Segment(end, day, len(part), ratio is not None), part, readings)
        return trips, ratio


def reverse_quarantine(store: Store, transaction: Transaction) -> bool:
    """A feed that was broken at first would keep all later hours in quarantine. So two trips in three outvote it."""
    segments = store.segments()
    if 3 * trip_count(segment for segment in segments if segment.quarantined) <= 2 * trip_count(segments):
        return False
    for segment in segments:
        store.flag(transaction, replace(segment, quarantined=not segment.quarantined))
    return True
