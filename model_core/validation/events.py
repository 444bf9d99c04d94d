"""The rules for trips and traffic readings."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
import polars as pl

from dseta.model_core.arrays import Floats, Ints, flatten, nest_or_null
from dseta.model_core.errors import InputError
from dseta.model_core.events.fields import ENDS, FIELDS, MAX_DURATION_S, MAX_SPEED_KMH, RECORD_CHARS, ROUTE_FORMS
from dseta.model_core.events.layout import KMH_PER, SECONDS_PER, STANDARD, Kind, LayoutSettings
from dseta.model_core.events.records import READINGS, SLOT_S, TRIPS, Events, Reject, stacked
from dseta.model_core.roads.network import Network
from dseta.model_core.validation.checks import Checks, require_columns
from dseta.model_core.validation.numbers import out_of_range
from dseta.model_core.validation.raw import JSON_MARK, TEXT, follow_paths
from dseta.model_core.validation.routes import check_query, inner_length_m, single

MAX_REJECTS = 500_000  # in one table; past this the table as a whole is wrong

_WHERE = (*ROUTE_FORMS, *(f"planned_{form}" for form in ROUTE_FORMS), "origin", "origin_lon")  # a table needs one
TOO_FAST = f"is too short: the route would be driven at over {MAX_SPEED_KMH} km/h"
BAD_ARRIVAL = f"must be from 1 to {MAX_DURATION_S} seconds after depart"
NOT_ONE_EACH = "must hold one time for each link"
ROUTES = "links", "planned_links"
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
        unit, features = SECONDS_PER[self.layout.duration_unit], self.layout.own
        trip_id = checks.id("trip_id", required=True).cast(pl.String)
        depart, duration_s, time = trip_times(checks, self.zone, self.layout)
        columns = check_query(checks, self.network, features)
        columns |= {"trip_id": trip_id, "time": time, "depart": depart, "duration_s": single(duration_s)}
        _, offsets = flatten(columns["links"])
        ends = (self.network.project(np.column_stack([columns[f"{end}_lon"], columns[f"{end}_lat"]])) for end in ENDS)
        driven_m = np.select(
            [columns[name].is_not_null().to_numpy() for name in ROUTES],
            [inner_length_m(*flatten(columns[name]), self.network.length_m) for name in ROUTES],
            np.hypot(*np.subtract(*ends).T),
        )
        too_fast = driven_m * (3.6 / MAX_SPEED_KMH) > duration_s
        checks.refuse("arrive" if "arrive" in self.layout.trips else "duration_s", {TOO_FAST: too_fast})
        columns |= {
            "link_times_s": nest_or_null(*_check_link_times(checks, offsets, duration_s, unit)),
            "baseline_eta_s": single(checks.number("baseline_eta_s", unit=unit)),
        }
        return checks.good_rows({name: columns[name] for name in (*TRIPS, *(field.name for field in features))})

    def readings(self, checks: Checks) -> pl.DataFrame:
        """The good rows; `checks` is left knowing the others."""
        link = self.network.index.of_column(checks.id("link_id", required=True))
        slot, time = reading_times(checks, self.zone, self.traffic_lag_s)
        speed_kmh = checks.number("speed_kmh", required=True, unit=KMH_PER[self.layout.speed_unit])
        flow = np.nan_to_num(checks.number("flow"), nan=1)
        return checks.good_rows(dict(zip(READINGS, (time, link, slot, single(speed_kmh), single(flow)), strict=True)))

    def events(self, trips: RawTable | None, traffic: RawTable | None) -> Events:
        """Both tables, each sorted by when its rows became known."""
        rejects: list[Reject] = []
        checked = map(self.trips, _checked(trips, self.layout, "trips", rejects))
        return Events(
            stacked([TRIPS.to_frame(), *checked]).sort("time", maintain_order=True),
            _sorted_readings(map(self.readings, _checked(traffic, self.layout, "traffic", rejects))),
            rejects,
        )


def trip_times(checks: Checks, zone: ZoneInfo, layout: LayoutSettings) -> tuple[Floats, Floats, Floats]:
    """When each trip left, how long it took, and when it became known."""
    depart = checks.time("depart", zone, required=True)
    duration_s: Floats
    if "arrive" in layout.trips:
        duration_s = checks.time("arrive", zone, required=True) - depart
        (outside,) = out_of_range(FIELDS["duration_s"], duration_s).values()
        checks.refuse("arrive", {BAD_ARRIVAL: outside})
    else:
        duration_s = checks.number("duration_s", required=True, unit=SECONDS_PER[layout.duration_unit])
    return depart, duration_s, np.fmax(depart + duration_s, checks.time("received_at", zone))


def reading_times(checks: Checks, zone: ZoneInfo, lag_s: float) -> tuple[Ints, Floats]:
    """Each reading's slot, and when it became known."""
    slot = np.floor(np.nan_to_num(checks.time("slot_start", zone, required=True)) / SLOT_S)
    end, received = (slot + 1) * SLOT_S, checks.time("received_at", zone)
    return slot.astype(np.int32), np.where(np.isnan(received), end + lag_s, np.maximum(received, end))


def in_layout(raw: pl.DataFrame, layout: LayoutSettings, kind: Kind, source: str | None) -> pl.DataFrame:
    """With each field under its own name. Given its `source`, it must have the required ones."""
    rows = follow_paths(raw, layout.paths(kind))
    if source:
        require_columns(rows, layout.required(kind), source, _WHERE if kind == "trips" else ())
    return rows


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


def _checked(table: RawTable | None, layout: LayoutSettings, kind: Kind, rejects: list[Reject]) -> Iterator[Checks]:
    """Hand out each slice to be checked, then add what it broke to `rejects`."""
    if table is None:
        return
    before = len(rejects)
    for number, raw in enumerate(table.slices):
        checks = Checks(in_layout(raw, layout, kind, table.source if number == 0 else None))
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
