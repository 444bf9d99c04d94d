"""Event time: how far the stream has got, and which records are not to be believed. Wall time is passed in."""

import base64
import math
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from dseta.model_core.arrays import Flags, Floats
from dseta.model_core.events.records import Events, Reject, stacked
from dseta.streams.settings import StreamSettings

MAX_STEP_S = 3600  # one record may move the watermark this far
JUMP_S = 5 * 86400  # a record further ahead is held aside
ERA_S = 365 * 86400  # a record this far from the rest is not of the same stream
WITNESSES = 3  # distinct times in a row that confirm a jump; the readings of one slot count once
MAX_HELD = 500_000  # rows in a partition; so many that agree are believed
NEVER = -math.inf


@dataclass
class _Partition:
    moved_at: float  # the wall time at which it last showed a new time
    time: float = NEVER
    unconfirmed: set[float] = field(default_factory=set)
    held: pl.DataFrame | None = None
    at_end: float = NEVER  # the wall time as of which nothing was left to read


class Admitted(NamedTuple):
    """Any other rows are held aside."""

    passed: pl.DataFrame
    strays: pl.DataFrame  # to reject
    earlier: int  # so many of those, the first, had been held aside


class Watermark:
    """The minimum event time over the active partitions, less a grace period. It never passes the wall clock."""

    def __init__(self, settings: StreamSettings, state: dict[str, Any] | None = None, now: float | None = None) -> None:
        """`state` is an earlier watermark's; `now` is event time that is closed already."""
        self._settings = settings
        self._partitions: dict[str, _Partition] = {}
        self.now = NEVER if now is None else now
        self._latest, self._latest_at = NEVER, NEVER  # the latest time of any partition, and the wall time it came at
        if state and state["latest"]:
            self._latest, self._latest_at = state["latest"]
        self._stored: dict[str, Any] = dict(state["partitions"]) if state else {}

    def state(self) -> dict[str, Any]:
        """What a restart needs, fit for JSON."""
        latest = None if self._latest == NEVER else [self._latest, self._latest_at]
        return {"latest": latest, "partitions": self._stored | {n: _dump(p) for n, p in self._partitions.items()}}

    def watch(self, name: str, wall: float) -> None:
        """From now on the watermark waits for this partition."""
        if name not in self._partitions:
            self._partitions[name] = _load(self._stored.pop(name), wall) if name in self._stored else _Partition(wall)

    def admit(self, name: str, rows: pl.DataFrame | None, wall: float) -> Admitted:
        """Take a partition's next rows, or with None look again at those held aside."""
        partition, earlier = self._partitions[name], 0 if (waiting := self.held_in(name)) is None else len(waiting)
        rows = stacked(part for part in (waiting, rows) if part is not None)
        times = rows["time"].to_numpy()
        paused = all(map(self._idle, self._partitions.values()))
        before = partition.time, set(partition.unconfirmed)
        refused = self._follow(partition, times, wall)
        if before != (partition.time, partition.unconfirmed):
            # When a replay goes on after a pause, the topic that shows it first must not run off with the watermark.
            for woken in self._partitions.values() if paused else [partition]:
                woken.moved_at = wall
        if partition.time > self._latest:
            self._latest, self._latest_at = partition.time, wall

        held = ~refused & (times > max(partition.time, self.now) + JUMP_S)
        if held.sum() > MAX_HELD:
            held[:] = False
        partition.held = rows.filter(held) if held.any() else None
        return Admitted(rows.filter(~refused & ~held), rows.filter(refused), int(refused[:earlier].sum()))

    def _follow(self, partition: _Partition, times: Floats, wall: float) -> Flags:
        """Move the partition's time along `times`, and flag the rows that cannot be right."""
        if len(times) and not partition.unconfirmed and self._is_steady(partition, times, wall):
            partition.time = min(max(partition.time, float(times.max())), wall)
            return np.zeros(len(times), bool)
        starts = np.flatnonzero(np.diff(times, prepend=NEVER))
        runs: list[float] = times[starts].tolist()
        refused = np.zeros(len(runs), bool)
        waiting: list[int] = []  # the runs whose times are unconfirmed
        unconfirmed, reached = partition.unconfirmed, partition.time
        for run, time in enumerate(runs):
            known = max(reached, self.now)
            if not known - ERA_S <= time <= wall + MAX_STEP_S:
                refused[run] = True
            elif time <= known + MAX_STEP_S or (
                time >= wall - MAX_STEP_S and (known == NEVER or time <= known + JUMP_S)
            ):
                reached = max(reached, time)
                if unconfirmed:  # the stream goes on where it was, so it did not jump
                    refused[[other for other in waiting if abs(runs[other] - reached) > JUMP_S]] = True
                    unconfirmed.clear()
                    waiting.clear()
            else:
                unconfirmed.add(time)
                waiting.append(run)
                if len(unconfirmed) == WITNESSES:
                    ordered = sorted(unconfirmed)
                    floor = ordered[WITNESSES // 2] - JUMP_S if known == NEVER else NEVER  # a stray first record
                    refused[[other for other in waiting if runs[other] < floor]] = True
                    reached = min(other for other in ordered if other >= floor)
                    for other in ordered:
                        reached = max(reached, other) if other <= reached + MAX_STEP_S else reached
                    unconfirmed -= {other for other in ordered if other <= reached}
                    waiting = [other for other in waiting if runs[other] > reached]
        partition.time = min(reached, wall)
        return np.repeat(refused, np.diff(starts, append=len(times)))

    def _is_steady(self, partition: _Partition, times: Floats, wall: float) -> bool:
        """Whether each time is within a step of those before it, as in nearly every batch."""
        known = np.maximum.accumulate(np.append(max(partition.time, self.now), times[:-1]))
        return bool(((times >= known - ERA_S) & (times <= np.minimum(known, wall) + MAX_STEP_S)).all())

    def advance(self, at_end: dict[str, float]) -> None:
        """Move on. `at_end` names the partitions that have been read to the end, and as of which wall time."""
        for name, partition in self._partitions.items():
            partition.at_end = at_end.get(name, NEVER)
        if active := [partition.time for partition in self._partitions.values() if not self._idle(partition)]:
            reached = min(active)
        elif self._latest > NEVER:
            elapsed = min(at_end.values()) - self._latest_at
            live = self._latest_at - self._latest <= MAX_STEP_S
            # A recording may go on at any moment from where it stopped: close its last hour, and no more.
            reached = self._latest + (elapsed if live else min(elapsed, MAX_STEP_S + self._settings.grace_s))
        else:
            return
        self.now = max(self.now, reached - self._settings.grace_s)

    def ahead(self) -> set[str]:
        """The partitions to put under backpressure, so that the others catch up."""
        behind = [partition.time for partition in self._partitions.values() if partition.at_end == NEVER]
        limit = max(min(behind, default=math.inf), self.now + self._settings.grace_s) + MAX_STEP_S
        return {name for name, partition in self._partitions.items() if partition.time > limit}

    def overtaken(self) -> list[str]:
        """The partitions that hold aside rows which the watermark has come near to."""
        return [
            name
            for name, partition in self._partitions.items()
            if partition.held is not None and (partition.held["time"] <= self.now + JUMP_S).any()
        ]

    def held_in(self, name: str) -> pl.DataFrame | None:
        return self._partitions[name].held

    def held(self) -> int:
        """How many rows are held aside."""
        return sum(len(partition.held) for partition in self._partitions.values() if partition.held is not None)

    def _idle(self, partition: _Partition) -> bool:
        return partition.at_end - partition.moved_at >= self._settings.idle_s


def set_aside(events: Events) -> Events:
    """The same rule for whole files: reject the few records that lie far before or far after all the rest."""
    times = np.union1d(events.trips["time"].unique().to_numpy(), events.readings["time"].unique().to_numpy())
    kept = without_strays(times)
    if len(kept) == len(times):
        return events
    inside = pl.col("time").is_between(kept[0], kept[-1])
    rejects = [
        reject_stray(row, source, {})
        for source, rows in (("trips", events.trips), ("traffic", events.readings))
        for row in rows.filter(~inside).iter_rows(named=True)
    ]
    return Events(events.trips.filter(inside), events.readings.filter(inside), events.rejects + rejects)


def without_strays(times: Floats) -> Floats:
    """`times` are sorted and distinct."""
    return _trim(_trim(times, ERA_S, len(times) // 10), JUMP_S, WITNESSES - 1)


def _trim(times: Floats, gap_s: float, most: int) -> Floats:
    """`times` without those at either end, `most` at the most, that a gap of over `gap_s` parts from the others."""
    most = min(most, (len(times) - 1) // 2)
    cuts = np.flatnonzero(np.diff(times) > gap_s) + 1
    return times[cuts[cuts <= most].max(initial=0) : cuts[len(times) - cuts <= most].min(initial=len(times))]


def reject_stray(row: dict[str, Any], source: str, place: dict[str, int], wall: float = math.inf) -> Reject:
    """The reject for a decoded trip or reading whose time is not believed."""
    fault = "in the future" if row["time"] > wall + MAX_STEP_S else "far from the records around it"
    reason = f"puts the record at {datetime.fromtimestamp(row['time'], UTC):%Y-%m-%dT%H:%M:%SZ}, which is {fault}"
    if "trip_id" in row:
        return Reject(source, place, "depart", reason, f"trip {row['trip_id']}")
    return Reject(source, place, "slot_start", reason, f"a reading of {row['speed_kmh']:g} km/h")


def _dump(partition: _Partition) -> dict[str, Any]:
    held = partition.held
    return {
        "time": None if partition.time == NEVER else partition.time,
        "unconfirmed": sorted(partition.unconfirmed),
        "held": None if held is None else base64.b64encode(held.write_ipc(None, compression="lz4").getvalue()).decode(),
    }


def _load(state: dict[str, Any], wall: float) -> _Partition:
    held = None if state["held"] is None else pl.read_ipc(base64.b64decode(state["held"]))
    return _Partition(wall, NEVER if state["time"] is None else state["time"], set(state["unconfirmed"]), held)
