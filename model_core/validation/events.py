"""The rules for trips and traffic readings."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, get_args
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
import polars as pl
import pyarrow as pa

from dseta.model_core.arrays import Array, Floats, Ints
from dseta.model_core.errors import InputError
from dseta.model_core.events.layout import KMH_PER, SECONDS_PER, STANDARD, LayoutSettings, TrafficField, TripField
from dseta.model_core.events.records import NUMBERS, READINGS, SLOT_S, TRIPS, Events, Reject
from dseta.model_core.roads.network import Network
from dseta.model_core.validation.checks import Checks, require_columns
from dseta.model_core.validation.numbers import MAX_DURATION_S, MAX_SPEED_KMH, out_of_range
from dseta.model_core.validation.raw import JSON_MARK, RECORD_CHARS, TEXT, follow_paths
from dseta.model_core.validation.routes import check_context, check_planned_route, check_route, inner_length_m, single

TRIP_FIELDS: tuple[str, ...] = get_args(TripField)
TRAFFIC_FIELDS: tuple[str, ...] = get_args(TrafficField)
MAX_REJECTS = 500_000  # in one table; past this the table as a whole is wrong

TOO_FAST = f"is too short: the route would be driven at over {MAX_SPEED_KMH} km/h"
BAD_ARRIVAL = f"must be from 1 to {MAX_DURATION_S} seconds after depart"
NOT_ONE_EACH = "must hold one time for each link"
NOT_THE_DURATION = "must add up to about duration_s"


@dataclass(frozen=True)
class EventRules:
    """Turns raw frames into the rows of `TRIPS` and `READINGS`."""

    network: Network
    zone: ZoneInfo
    traffic_lag_s: float = 0.0
    layout: LayoutSettings = STANDARD

    def trips(self, checks: Checks) -> pl.DataFrame:
        """The good rows; `checks` is left knowing the others."""
        unit = SECONDS_PER[self.layout.duration_unit]
        trip_id = checks.id("trip_id", required=True).cast(pl.String)
        depart = checks.time("depart", self.zone, required=True)
        duration_s: Floats
        if "arrive" in self.layout.trips:
            timed_by, duration_s = "arrive", checks.time("arrive", self.zone, required=True) - depart
            (outside,) = out_of_range("duration_s", duration_s).values()
            checks.refuse(timed_by, {BAD_ARRIVAL: outside})
        else:
            timed_by, duration_s = "duration_s", checks.number("duration_s", required=True, unit=unit)
        labels, numbers = check_context(checks)
        links, offsets = check_route(checks, self.network, numbers)
        driven_m = inner_length_m(links, offsets, self.network.length_m)
        checks.refuse(timed_by, {TOO_FAST: driven_m * (3.6 / MAX_SPEED_KMH) > duration_s})
        columns = {
            "trip_id": trip_id,
            "time": np.fmax(depart + duration_s, checks.time("received_at", self.zone)),
            "depart": depart,
            "links": _lists(links, offsets),
            **labels,
            **{name: np.ascontiguousarray(numbers[:, column]) for column, name in enumerate(NUMBERS)},
            "duration_s": single(duration_s),
            "link_times_s": _lists(*_check_link_times(checks, offsets, duration_s, unit)),
            "planned_links": _lists(*check_planned_route(checks, self.network)),
            "baseline_eta_s": single(checks.number("baseline_eta_s", unit=unit)),
        }
        return _good_rows(pl.DataFrame(columns, nan_to_null=True), checks)

    def readings(self, checks: Checks) -> pl.DataFrame:
        """The good rows; `checks` is left knowing the others."""
        link = self.network.index.of_column(checks.id("link_id", required=True))
        start = checks.time("slot_start", self.zone, required=True)
        speed_kmh = checks.number("speed_kmh", required=True, unit=KMH_PER[self.layout.speed_unit])
        flow = checks.number("flow")
        received = checks.time("received_at", self.zone)
        slot = np.floor(np.where(checks.good, start, 0) / SLOT_S)
        end = (slot + 1) * SLOT_S
        columns = {
            "time": np.where(np.isnan(received), end + self.traffic_lag_s, np.maximum(received, end)),
            "link": link,
            "slot": slot.astype(np.int32),
            "speed_kmh": single(speed_kmh),
            "flow": single(np.where(np.isnan(flow), 1, flow)),
        }
        return _good_rows(pl.DataFrame(columns), checks)

    def events(self, trips: RawTable | None, traffic: RawTable | None) -> Events:
        """Both tables, each sorted by when its rows became known."""
        rejects: list[Reject] = []
        timed_by = "arrive" if "arrive" in self.layout.trips else "duration_s"
        trip_checks = _checked(trips, self.layout.trips, ("trip_id", "depart", timed_by, "links"), rejects)
        traffic_checks = _checked(traffic, self.layout.traffic, ("link_id", "slot_start", "speed_kmh"), rejects)
        return Events(
            _sorted_trips(map(self.trips, trip_checks)),
            _sorted_readings(map(self.readings, traffic_checks)),
            rejects,
        )


@dataclass(frozen=True)
class RawTable:
    """A raw table, in slices so that a large one is never in memory whole."""

    source: str
    slices: Iterable[pl.DataFrame]


def events_of(
    network: Network,
    zone: ZoneInfo,
    trips: pl.DataFrame | None = None,
    traffic: pl.DataFrame | None = None,
    traffic_lag_s: float = 0.0,
) -> Events:
    """The events of two tables in the public layout."""
    return EventRules(network, zone, traffic_lag_s).events(
        None if trips is None else RawTable("trips", [trips]),
        None if traffic is None else RawTable("traffic", [traffic]),
    )


def _checked(
    table: RawTable | None,
    paths: Mapping[Any, str],
    required: Iterable[str],
    rejects: list[Reject],
) -> Iterator[Checks]:
    """Hand out each slice to be checked, then add what it broke to `rejects`."""
    if table is None:
        return
    before = len(rejects)
    for number, raw in enumerate(table.slices):
        checks = Checks(follow_paths(raw, paths))
        if number == 0:
            require_columns(checks.raw, required, table.source)
        yield checks
        faults = list(checks.faults())
        if len(rejects) - before + len(faults) > MAX_REJECTS:
            row, field, reason = faults[0]
            raise InputError(
                f"{table.source} has over {MAX_REJECTS} bad rows, such as {checks.where(row)}: {field} {reason}"
            )
        if faults:
            records = raw.filter(~checks.good).iter_rows(named=True)
            rejects += [
                Reject(table.source, checks.place(row), field, reason, record_text(record))
                for (row, field, reason), record in zip(faults, records, strict=True)
            ]


def record_text(record: dict[str, object]) -> str:
    fields = {
        name: value.removeprefix(JSON_MARK) if isinstance(value, str) else value
        for name, value in record.items()
        if value is not None and not name.startswith("#")
    }
    return str(record.get(TEXT) or msgspec.json.encode(fields, enc_hook=str).decode())[:RECORD_CHARS]


def _check_link_times(checks: Checks, route_offsets: Ints, duration_s: Floats, unit: float) -> tuple[Floats, Ints]:
    times, offsets = checks.number_list("link_times_s", unit)
    if len(times):
        counts = np.diff(offsets)
        total = np.bincount(np.repeat(np.arange(len(counts)), counts), times, len(counts))
        # Wide enough for rounding and for whole first and last links; a wrong unit does not pass.
        apart = (total / 2 > duration_s + counts) | (total < duration_s / 2 - counts)
        broken = {NOT_ONE_EACH: counts != np.diff(route_offsets), NOT_THE_DURATION: apart}
        checks.refuse("link_times_s", {reason: rows & (counts > 0) for reason, rows in broken.items()})
    return single(times), offsets


def _lists(values: Array, offsets: Ints) -> pl.Series:
    """A list column in which an empty list is null."""
    return pl.Series(pa.LargeListArray.from_arrays(offsets, values, mask=pa.array(offsets[1:] == offsets[:-1])))


def _good_rows(rows: pl.DataFrame, checks: Checks) -> pl.DataFrame:
    good = checks.good
    return rows if good.all() else rows.filter(good)


def _sorted_trips(slices: Iterable[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat([TRIPS.to_frame(), *slices]).sort("time", maintain_order=True).rechunk()


def _sorted_readings(slices: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """There can be tens of millions, so the columns grow in place and are sorted one at a time."""
    buffers = {name: bytearray() for name in READINGS}
    for rows in slices:
        for name, buffer in buffers.items():
            buffer += rows[name].to_numpy().data
    empty = READINGS.to_frame()
    columns = {name: np.frombuffer(buffers.pop(name), empty[name].to_numpy().dtype) for name in READINGS}
    if (columns["time"][1:] < columns["time"][:-1]).any():
        order = np.argsort(columns["time"], kind="stable")
        for name in columns:
            columns[name] = columns[name][order]
    return pl.DataFrame(columns)
