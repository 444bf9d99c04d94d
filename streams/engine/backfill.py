"""Events of hours that have closed, filed as if they had come in order. The next training makes their examples."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from dseta.model_core.events.calendar import HOUR_S, Calendar
from dseta.model_core.events.records import READINGS, SLOT_S, TRIPS, Events, stacked
from dseta.model_core.traffic.live import HINDSIGHT_S
from dseta.model_core.training.history import Segment, trip_count, worth_keeping
from dseta.replay_store.keyspaces import Transaction
from dseta.replay_store.store import Store
from dseta.streams.engine.intake import TICK_S, countable, stamps

FEWEST_IN_LUMP, LUMP_SHARE = 100, 0.1  # of the stored trips


def split_events(
    store: Store, calendar: Calendar, events: Events, now: float, window_days: int
) -> tuple[Events, Events]:
    """Those of the closed hours, but for any that would expire tonight; and the later ones."""
    closed, today = pl.col("time") <= calendar.hour_after(now) - HOUR_S, calendar.day(now)
    trips, readings = events.trips.filter(closed), countable(events.readings.filter(closed, pl.col("link") > 0))
    stored = Counter[int]()
    for segment in store.segments():
        stored[segment.day] += segment.trips
    days = stored | Counter(calendar.days(trips["time"].to_numpy()).tolist())  # a day in both is mostly the same trips
    kept = worth_keeping([Segment(day, day, days[day]) for day in sorted(days)], today, window_days)
    first = min([today - window_days, *(segment.day for segment in kept)])
    trips, readings = (rows.filter(calendar.days(rows["time"].to_numpy() - 1) >= first) for rows in (trips, readings))
    return Events(trips, readings), Events(events.trips.filter(~closed), events.readings.filter(~closed))


def file_events(store: Store, transaction: Transaction, calendar: Calendar, events: Events) -> int:
    """They must be new to the store. Returns how many of the readings are distinct."""
    stored, added = {(segment.end, segment.day): segment for segment in store.segments()}, 0
    trips = dict(_by_hour(events.trips.with_columns(time=stamps(events.trips, SLOT_S)), calendar))
    readings = dict(_by_hour(events.readings.with_columns(time=stamps(events.readings, TICK_S)), calendar))
    for end in sorted({*trips, *readings}):
        segment = stored.get((end, day := calendar.day(end - 1)), Segment(end, day, 0))
        new = readings.get(end, READINGS.to_frame()).unique(["slot", "link"], keep="first", maintain_order=True)
        if end in trips or len(new):
            old = store.trips(segment) if segment.trips else TRIPS.to_frame()
            its_trips = stacked([old, trips.get(end, old.clear())]).sort("time", "trip_id")
            its_readings = stacked([store.readings(segment), new]).sort("time", maintain_order=True)
            store.add(transaction, replace(segment, trips=len(its_trips)), its_trips, None, its_readings)
            added += len(new)
    return added


def file_lump(store: Store, transaction: Transaction, calendar: Calendar, trips: pl.DataFrame) -> pl.DataFrame:
    """Of an hour's trips, files a lump of history under its own hours, and returns the others.

    Hours that the store has are left alone, since a round of training may be at work on them.
    """
    arrived = trips.with_columns(time=pl.col("depart") + pl.col("duration_s"))
    stale = arrived.filter(arrived["time"] < trips["time"] - HINDSIGHT_S)
    if len(stale) < max(FEWEST_IN_LUMP, LUMP_SHARE * trip_count(store.segments())):
        return trips
    held = {segment.end for segment in store.segments()}
    hours = _by_hour(stale.with_columns(time=stamps(stale, SLOT_S)), calendar)
    lump = stacked([stale.clear(), *(part for end, part in hours if end not in held)])
    file_events(store, transaction, calendar, Events(lump))
    return trips.join(lump, on="trip_id", how="anti", maintain_order="left")


def _by_hour(rows: pl.DataFrame, calendar: Calendar) -> Iterator[tuple[int, pl.DataFrame]]:
    times, which = np.unique(rows["time"].to_numpy(), return_inverse=True)
    ends = pl.Series("end", np.array([calendar.hour_after(time - 1) for time in times], np.int64)[which])
    return ((end, part) for (end,), part in rows.group_by(ends))
