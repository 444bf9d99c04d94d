"""Reading all of a store, to find damage before the learner meets it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from dseta.model_core.arrays.bundle import unpack
from dseta.model_core.errors import DsetaError, FormatError
from dseta.replay_store.queues import Rows
from dseta.replay_store.store import Store


@dataclass(frozen=True)
class Contents:
    trips: int
    readings: int
    days: int
    quarantined_hours: int
    versions: int

    def __str__(self) -> str:
        return (
            f"{self.trips:,} trips and {self.readings:,} readings, {self.days} days with {self.quarantined_hours} "
            f"hours in quarantine, {self.versions} versions"
        )


def check(path: Path) -> Contents:
    """Raises FormatError at the first fault. RocksDB verifies the checksum of whatever is read."""
    try:
        with Store(path) as store:
            keyspaces = store.state, store.blobs, store.slots, store.verdicts, store.open_examples, store.outbox
            for keyspace in (*keyspaces, *store.backlogs.values()):
                for _ in keyspace.items():
                    pass
            segments = store.segments()
            return Contents(
                _count_trips(store),
                sum(map(len, stored_readings(store))),
                len({segment.day for segment in segments}),
                len({segment.end for segment in segments if segment.quarantined}),
                _count_versions(store),
            )
    except Exception as error:  # rocksdict raises nothing more specific
        cause = str(error if isinstance(error, DsetaError) else repr(error)).removeprefix(f"{path}: ")
        raise FormatError(f"the store fails the check: {cause}") from error


def stored_trips(store: Store) -> Iterator[pl.DataFrame]:
    """Those of the closed hours, of the open hour, and ahead of the watermark."""
    for segment in store.segments():
        if segment.trips:
            if len(trips := store.trips(segment)) != segment.trips:
                raise FormatError(f"the hour to {segment.end} has {len(trips)} trips, and should have {segment.trips}")
            for driven, count in enumerate(segment.examples or ()):
                if count and len(store.examples(segment, bool(driven))) != count:
                    raise FormatError(f"the hour to {segment.end} should have {count} examples")
            yield trips
    yield from Rows(store.open_trips).frames() + Rows(store.waiting_trips, _now(store)).frames()


def stored_readings(store: Store) -> Iterator[pl.DataFrame]:
    yield from map(store.readings, store.segments())
    yield from Rows(store.open_readings).frames() + Rows(store.waiting_readings, _now(store)).frames()


def _now(store: Store) -> float:
    return (state.now or 0) if (state := store.engine_state()) else 0


def _count_trips(store: Store) -> int:
    hashes = pl.Series(dtype=pl.UInt64)
    for trips in stored_trips(store):
        if not all(store.seen.has(trips["trip_id"])):
            raise FormatError("a stored trip is missing from the index of trip ids")
        hashes.append(trips["trip_id"].hash())
    if twice := len(hashes) - hashes.n_unique():
        raise FormatError(f"{twice} trips are stored twice")
    if lost := sum(1 for _ in store.seen.scan()) - len(hashes):
        raise FormatError(f"{lost} trips were taken in, but are missing")
    return len(hashes)


def _count_versions(store: Store) -> int:
    checkpoints = {version: unpack(payload)[0]["base"] for version, payload in store.releases.items()}
    served = {period.version for period in store.timeline() if store.verdicts.raw(period.version)}
    if missing := {*checkpoints.values(), *served} - checkpoints.keys():
        raise FormatError(f"the version {min(missing)} is missing")
    return len(checkpoints)
