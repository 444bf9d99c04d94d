"""From fixes to trips in the public layout."""

from collections.abc import Iterator
from dataclasses import dataclass
from threading import Lock
from typing import NamedTuple

import numpy as np
import polars as pl

from dseta.model_core.arrays import Flags, Floats, Ints, nest, offsets_of
from dseta.model_core.arrays.kernels import kernel
from dseta.model_core.events.fields import MAX_ROUTE_LINKS, MAX_SPEED_KMH, RECORD_CHARS
from dseta.model_core.events.records import Reject
from dseta.model_core.matching.roads import RADIUS_M, Roads, roads_of
from dseta.model_core.matching.search import Workspace, workspace
from dseta.model_core.matching.timing import time_route
from dseta.model_core.matching.viterbi import SPACING, Break, follow
from dseta.model_core.roads.network import Network

GPS_NOISE_M = 15.0
SHORTEST_TRIP_M = 100.0
SHORTEST_TRIP_S = 1.0
BATCH_FIXES = 100_000
CARRIED = ("driver_id", "vehicle_type")

SWAPPED = "lies off the map, but would lie on it with lon and lat exchanged: they look swapped"
ONE_FIX = "has only one fix"
TOO_SHORT = f"moves less than {SHORTEST_TRIP_M:g} m along the roads"
BREAKS = {
    Break.OFF_MAP: f"has fixes over {RADIUS_M:g} m from any link",
    Break.NO_ROUTE: "has fixes that no route joins",
    Break.GAP: "has a gap that driving does not explain",
    Break.STOP: "stands still for over 10 minutes",
    Break.TOO_LONG: "is too long for one trip",
    Break.TOO_FAST: f"would be driven at over {MAX_SPEED_KMH} km/h",
}


class Parts(NamedTuple):
    """The unbroken parts of some traces. `links` and `link_times_s` are flat, with `counts` items for each part."""

    trace: Ints
    depart: Floats
    duration_s: Floats
    start_offset_m: Floats
    end_offset_m: Floats
    counts: Ints
    links: Ints
    link_times_s: Floats
    breaks: Ints  # for each trace, its first `Break`


@dataclass(frozen=True)
class Matched:
    trips: pl.DataFrame
    faults: pl.DataFrame  # the first fix of each trace that was refused or split, and the `reason`

    def json_lines(self) -> bytes:
        """The trips, without the labels that none of them has."""
        return self.trips.drop(name for name in CARRIED if self.trips[name].is_null().all()).write_ndjson().encode()

    def rejects(self, source: str, *place: str) -> list[Reject]:
        """`place` names the columns that say where each fix came from."""
        first_fix = pl.struct("trip_id", "time", "lon", "lat").struct.json_encode().str.head(RECORD_CHARS)
        rows = self.faults.select("reason", first_fix, *place).iter_rows()
        return [Reject(source, dict(zip(place, at, strict=True)), "", reason, record) for reason, record, *at in rows]


class Matcher:
    """Matches one batch at a time; threads take turns."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._roads = roads_of(network)
        self._work, self._turn = workspace(self._roads), Lock()
        self._stretch = network.length_m / self._roads.links["length"]
        points = network.shapes[0]
        self._corners = points.min(axis=0) - RADIUS_M, points.max(axis=0) + RADIUS_M
        ids = network.links["link_id"]
        integers = ids.cast(pl.Int64, strict=False)
        self._ids = integers if integers.cast(pl.String).equals(ids) else ids

    def covers(self, points: Floats) -> Flags:
        """Whether each projected point is within the bounds of the map."""
        return np.asarray(((self._corners[0] <= points) & (points <= self._corners[1])).all(axis=1))

    def parts(self, fixes: Floats, offsets: Ints, noise_m: float, shortest_m: float) -> Parts:
        """Match traces of projected x, y and rising time."""
        with self._turn:
            rows, links, times, breaks = _match(self._roads, self._work, fixes, offsets, noise_m, shortest_m)
        trace, depart, duration_s, start_m, end_m, counts = rows.reshape(-1, 6).T
        ends = offsets_of(counts.astype(np.int64))
        start_m = (start_m * self._stretch[links[ends[:-1]]]).round(1)
        end_m = (end_m * self._stretch[links[ends[1:] - 1]]).round(1)
        return Parts(trace.astype(np.int64), depart, duration_s, start_m, end_m, np.diff(ends), links, times, breaks)

    def match(self, fixes: pl.DataFrame) -> Iterator[Matched]:
        """`fixes` has `trip_id`, `time`, `lon`, `lat` and `CARRIED`, in any order. Trips come in the order of time."""
        traces = fixes.select("trip_id", "time").with_row_index("row").group_by("trip_id")
        ordered = traces.agg("row", pl.min("time"), pl.len()).sort("time", pl.col("trip_id").cast(pl.String))
        batches = ordered.with_row_index("trace").with_columns(batch=pl.col("len").cum_sum() // BATCH_FIXES)
        for _, batch in batches.group_by("batch", maintain_order=True):
            rows = batch.select("trace", "row").explode("row")
            taken = fixes[rows["row"]].with_columns(rows["trace"]).sort("trace", "time", "lon", "lat")
            repeated = (pl.col("trace", "time").diff() == 0).fill_null(False)
            yield self._match_sorted(taken.filter(~pl.all_horizontal(repeated)))

    def _match_sorted(self, fixes: pl.DataFrame) -> Matched:
        offsets = offsets_of(fixes["trace"].rle().struct.field("len").to_numpy())
        lon_lat = fixes.select("lon", "lat").to_numpy(order="c")
        points = self._network.project(lon_lat)
        parts = self.parts(np.column_stack([points, fixes["time"].to_numpy()]), offsets, GPS_NOISE_M, SHORTEST_TRIP_M)

        labels = fixes.group_by("trace", maintain_order=True).agg(pl.col(CARRIED).first(ignore_nulls=True))
        traces = fixes[offsets[:-1]].with_columns(labels).with_columns(pl.col("trip_id", *CARRIED).cast(pl.String))
        number = pl.Series(np.arange(len(parts.trace)) - np.searchsorted(parts.trace, parts.trace) + 1)
        split, ends = pl.Series(parts.breaks[parts.trace] > 0), offsets_of(parts.counts)
        trips = traces[parts.trace].select(
            pl.when(split).then(pl.format("{}#{}", "trip_id", number)).otherwise("trip_id").alias("trip_id"),
            *CARRIED,
            depart=_iso_time(pl.Series(parts.depart)),
            duration_s=parts.duration_s,
            start_offset_m=parts.start_offset_m,
            end_offset_m=parts.end_offset_m,
            links=nest("", self._ids.gather(parts.links).to_arrow(compat_level=pl.CompatLevel.oldest()), ends),
            link_times_s=nest("", parts.link_times_s, ends),
        )

        kept = np.bincount(parts.trace, minlength=len(traces))
        off_map = ~np.logical_or.reduceat(self.covers(points), offsets[:-1])
        swapped = off_map & self.covers(self._network.project(lon_lat[offsets[:-1], ::-1]))
        faulty = np.flatnonzero((kept == 0) | (parts.breaks > 0))
        facts = (values[faulty].tolist() for values in (parts.breaks, kept, np.diff(offsets), swapped))
        reasons = pl.Series("reason", list(map(_reason, *facts, strict=True)), pl.String)
        return Matched(trips, traces[faulty].with_columns(reasons))


def _iso_time(seconds: pl.Series) -> pl.Series:
    return (seconds * 1000).round().cast(pl.Int64).cast(pl.Datetime("ms")).dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ")


def _reason(cause: int, kept: int, fixes: int, swapped: bool) -> str:
    if kept:
        return f"{BREAKS[Break(cause)]}; it was split, and what could be matched was kept"
    return SWAPPED if swapped else ONE_FIX if fixes == 1 else BREAKS[Break(cause)] if cause else TOO_SHORT


@kernel
def _match(
    roads: Roads, work: Workspace, fixes: Floats, offsets: Ints, noise_m: float, shortest_m: float
) -> tuple[Floats, Ints, Floats, Ints]:
    rows, links, times = [0.0][:0], [0][:0], [0.0][:0]  # empty, but of a type that numba can tell
    breaks = np.zeros(len(offsets) - 1, np.int8)
    for trace in range(len(breaks)):
        start = offsets[trace]
        while start < offsets[trace + 1]:
            last, start, cause = follow(roads, work, fixes, start, offsets[trace + 1], noise_m)
            breaks[trace] = breaks[trace] or cause
            if last < 0:
                continue
            route, crossed, start_m, end_m = time_route(roads, work, fixes, last, SPACING * noise_m)
            driven_m = end_m - start_m
            for link in route[:-1]:
                driven_m += roads.links[link].length
            if len(route) > MAX_ROUTE_LINKS:
                breaks[trace] = Break.TOO_LONG.value
                continue
            if driven_m < shortest_m or crossed[-1] - crossed[0] < SHORTEST_TRIP_S:
                continue
            # The search allows for noise, which over a second or two can add up to any speed.
            if driven_m * (3.6 / MAX_SPEED_KMH) > crossed[-1] - crossed[0] - 0.01:
                breaks[trace] = Break.TOO_FAST.value
                continue
            before = 0
            for i in range(len(route)):  # in whole hundredths, so that the times add up
                after = round(100 * (crossed[i + 1] - crossed[0]))
                links.append(route[i])
                times.append((after - before) / 100)
                before = after
            for value in (float(trace), crossed[0], before / 100, start_m, end_m, float(len(route))):
                rows.append(value)
    return np.array(rows), np.array(links), np.array(times), breaks
