"""Events on their way in: duplicates dropped, each stamped with the step of the watermark that will make it known."""

import math
from collections import Counter

import numpy as np
import polars as pl

from dseta.model_core.arrays import Floats, exploded
from dseta.model_core.events.records import PROVENANCE, READINGS, SLOT_S, TRIPS, Events, Reject, stacked
from dseta.model_core.roads.network import Network
from dseta.model_core.traffic.live import LiveTraffic
from dseta.replay_store.keyspaces import Transaction
from dseta.replay_store.queues import Rows
from dseta.replay_store.store import Store
from dseta.streams.duplicates import screen

# Traffic is passed on within a minute, so that a feed that runs a little late loses little. Trips wait for the slot.
TICK_S = 60


class Intake:
    def __init__(self, store: Store, network: Network, now: float | None, counts: Counter[str]) -> None:
        self._store, self._network, self._counts = store, network, counts
        self._trips = Rows(store.waiting_trips, -math.inf if now is None else now)
        self._readings = Rows(store.waiting_readings, -math.inf if now is None else now)

    def earliest(self) -> float:
        return min(self._trips.earliest(), self._readings.earliest())

    def add(self, transaction: Transaction, events: Events, now: float | None) -> list[Reject]:
        """Returns the events' rejects, and its own."""
        conflicts: list[Reject] = []
        if len(events.trips):
            trips, conflicts = self.admitted(transaction, events.trips)
            self._trips.add(transaction, trips.with_columns(time=stamps(trips, SLOT_S, now)))
            links = exploded(trips["links"]).to_numpy()
            self._counts.update(
                late_trips=0 if now is None else int((trips["time"] <= now).sum()),
                unknown_route_links=len(links) - int(np.count_nonzero(links)),
            )
        if len(events.readings):
            known = events.readings if events.readings["link"].min() else events.readings.filter(pl.col("link") > 0)
            readings = countable(known)
            self._readings.add(transaction, readings.with_columns(time=stamps(readings, TICK_S, now)))
            self._counts.update(readings=len(known), unknown_link_readings=len(events.readings) - len(known))
        return events.rejects + conflicts

    def admitted(self, transaction: Transaction, offered: pl.DataFrame) -> tuple[pl.DataFrame, list[Reject]]:
        """The trips that are new, which are noted as seen, and the rejects of those that conflict with others."""
        screened = screen(offered, self._network, self._store.seen)
        transaction.put_all(self._store.seen, screened.ids, screened.fingerprints)
        self._counts.update(trips=len(screened.ids), duplicate_trips=screened.duplicates)
        return offered.drop(PROVENANCE, strict=False).filter(screened.new), screened.rejects

    def take(self, transaction: Transaction, until: float, traffic: LiveTraffic) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The trips and the readings that are due. Of several readings of one link and slot, the first stands."""
        trips, parts = self._trips.take(transaction, until), self._readings.take(transaction, until)
        readings = _NO_READINGS
        if parts:
            due = pl.concat(parts, rechunk=True)
            time, slot, link = (due[name].to_numpy() for name in ("time", "slot", "link"))
            key = slot.astype(np.int64) << 32 | link
            order = np.lexsort((time, key))
            first = order[np.diff(key[order], prepend=-1) != 0]
            first = first[~traffic.has_read(link[first], slot[first])]
            readings = due[first[np.argsort(time[first], kind="stable")]]
            self._counts["duplicate_readings"] += len(due) - len(readings)
        return stacked(trips) if trips else _NO_TRIPS, readings


def countable(readings: pl.DataFrame) -> pl.DataFrame:
    """A detector that saw no vehicle saw no speed."""
    return readings if readings["flow"].min() else readings.filter(pl.col("flow") > 0)


def stamps(rows: pl.DataFrame, step_s: int, now: float | None = None) -> Floats:
    times = rows["time"].to_numpy()
    return np.asarray(np.ceil((times if now is None else np.maximum(times, now + 1)) / step_s) * step_s)


_NO_TRIPS, _NO_READINGS = TRIPS.to_frame(), READINGS.to_frame()
