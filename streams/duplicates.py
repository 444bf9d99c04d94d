"""Trips under an id that is in use: a duplicate is dropped, and a different trip is a conflict, which is rejected.

A fingerprint tells them apart. It holds numbers and not one hash, since formats round them differently.
"""

import zlib
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

import numpy as np
import polars as pl

from dseta.model_core.arrays import Flags, Ints, flatten
from dseta.model_core.arrays.kernels import kernel
from dseta.model_core.events.fields import POINTS
from dseta.model_core.events.records import Events, Reject, label_keys, place_of
from dseta.model_core.roads.network import Network, per_network
from dseta.replay_store.keyspaces import Keyspace

# Stores hold fingerprints in this order, an int32 for each part and then one for the map. 0 is a part not given.
SCALES = {"depart": 1e3, "duration_s": 1e3} | dict.fromkeys(POINTS[:4], 1e7)
PARTS = (*SCALES, "driver_id", "links", "planned_links")
ROUTES, MAP, BYTES = slice(-3, -1), -1, 4 * (len(PARTS) + 1)
TOLERANCE = 1000  # a second, or 11 m


@dataclass(frozen=True)
class Screened:
    new: Flags
    conflicting: Flags
    rejects: list[Reject]  # one for each conflict
    ids: pl.Series  # of the new trips, sorted
    fingerprints: list[bytes]  # one for each of those

    @property
    def duplicates(self) -> int:
        return int((~self.new & ~self.conflicting).sum())


def screen(
    trips: pl.DataFrame, network: Network, seen: Keyspace[bytes] | None = None, held: pl.DataFrame | None = None
) -> Screened:
    """Each trip is set against the first under its id: among those `seen`, then those `held` aside, then these."""
    prints = _fingerprints(trips, network)
    by_id = trips.select("trip_id").with_row_index().sort("trip_id", maintain_order=True)  # as RocksDB likes its keys
    order, first = by_id["index"].to_numpy(), by_id["trip_id"].ne_missing(by_id["trip_id"].shift()).to_numpy()
    ids, rows = by_id["trip_id"].filter(first), order[first]
    originals, fresh = prints[rows], np.ones(len(ids), bool)
    stored = seen.raws(ids) if seen else [None] * len(ids)
    if held is not None:
        waiting = dict(zip(held["trip_id"], _as_bytes(_fingerprints(held, network)), strict=True))
        stored = [waiting.get(name) if value is None else value for name, value in zip(ids, stored, strict=True)]
    if stored.count(None) < len(ids):
        fresh = np.array([value is None for value in stored])
        # An id from before there were fingerprints has no parts, so any trip under it is a duplicate.
        padded = b"".join(value.ljust(BYTES, b"\0") for value in stored if value is not None)
        originals[~fresh] = np.frombuffer(padded, np.int32).reshape(-1, prints.shape[1])

    new, differing = np.zeros(len(trips), bool), np.zeros(prints.shape, bool)
    new[rows[fresh]] = True
    again = ~new[order]
    differing[order[again]] = _differing(prints[order[again]], originals[first.cumsum()[again] - 1])
    conflicting = differing.any(axis=1)
    conflicts = trips.filter(conflicting).drop(pl.selectors.list()).iter_rows(named=True) if conflicting.any() else ()
    rejects = [
        _reject(trip, PARTS[part]) for trip, part in zip(conflicts, differing[conflicting].argmax(1), strict=True)
    ]
    return Screened(new, conflicting, rejects, ids.filter(fresh), _as_bytes(originals[fresh]))


def without_conflicts(events: Events, network: Network, seen: Keyspace[bytes] | None = None) -> Events:
    screened = screen(events.trips, network, seen)
    return replace(events, trips=events.trips.filter(~screened.conflicting), rejects=events.rejects + screened.rejects)


def _fingerprints(trips: pl.DataFrame, network: Network) -> Ints:
    parts = [np.nan_to_num(trips[name].to_numpy().astype(float) * scale).round() for name, scale in SCALES.items()]
    parts += [label_keys("driver_id", trips["driver_id"])]
    parts += [_hashes(*flatten(trips[name]), network.open) for name in PARTS[-2:]]
    parts += [np.full(len(trips), _map_checksum(network))]
    return np.column_stack(parts).astype(np.int64).astype(np.int32)  # they wrap round, which differences survive


def _as_bytes(prints: Ints) -> list[bytes]:
    return list(prints.view(f"V{BYTES}").ravel().tolist())


def _differing(ours: Ints, theirs: Ints) -> Flags:
    """Of the parts that both have. On another map the same route may be other links."""
    differing: Flags = (ours != 0) & (theirs != 0) & (abs((ours - theirs).astype(np.int64)) >= TOLERANCE)
    differing[:, ROUTES] &= (ours[:, MAP] == theirs[:, MAP])[:, None]
    differing[:, MAP] = False
    return differing


@per_network
def _map_checksum(network: Network) -> int:
    return zlib.crc32((network.length_m * network.open).tobytes())


@kernel
def _hashes(links: Ints, offsets: Ints, on_map: Flags) -> Ints:
    """0 for a route with links that the map lacks: its producer has another map, and may soon have this one."""
    hashes = np.zeros(len(offsets) - 1, np.int64)
    for route in range(len(hashes)):
        value, known = 0, True
        for link in links[offsets[route] : offsets[route + 1]]:
            value = (value + link + 1) * 0x2545F491 & 0xFFFFFFFF
            known &= on_map[link]
        hashes[route] = value * known
    return hashes


def _reject(trip: dict[str, Any], part: str) -> Reject:
    depart = datetime.fromtimestamp(trip["depart"], UTC)
    record = f"trip {trip['trip_id']}, of {trip['duration_s']:g} s from {depart:%Y-%m-%dT%H:%M:%SZ}"
    reason = f"is already that of another trip, which differs in {part}"
    return Reject(trip.get("source") or "trips", place_of(trip), "trip_id", reason, record)
