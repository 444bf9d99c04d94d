"""A scenario played out as tables in the public layout. Times are epoch seconds."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import polars as pl

from dseta.model_core.arrays import Flags, Ints, flatten, nest, take_rows
from dseta.model_core.events.records import SLOT_S
from dseta.simulator.gps import trace_trips
from dseta.simulator.routes import draw_detours, draw_ends, draw_lines, find_routes, plan_routes, through
from dseta.simulator.scenario import Scenario
from dseta.simulator.streets import Streets, lay_streets, to_degrees
from dseta.simulator.timeline import draw_timeline
from dseta.simulator.traffic import draw_traffic, drive, measure

TRIPS_PER_DRIVER = 12  # a day
OF_ROUTES = "links", "planned_links", "link_times_s", "start_offset_m", "end_offset_m"
VEHICLES = pl.DataFrame(
    {
        "vehicle_type": ["car", "van", "motorcycle"],
        "share": [0.75, 0.18, 0.07],
        "pace": [1.0, 1.1, 0.95],
        "queueing": [1.0, 1.05, 0.5],
    }
)


@dataclass(frozen=True, eq=False)
class City:
    network: pl.DataFrame
    trips: pl.DataFrame  # in order of departure
    traffic: pl.DataFrame  # in order of time
    truth: pl.DataFrame  # a row per trip: trip_id, expected_s, and whether it departs in `incident` or `holiday` hours
    zone: str
    _streets: Streets = field(repr=False)

    def gps(self, every_s: float = 15, noise_m: float = 8, seed: int = 0) -> pl.DataFrame:
        """Fixes along every trip, from its departure to its arrival."""
        return trace_trips(self._streets, self.trips, every_s, noise_m, np.random.default_rng(seed))

    def between_points(self) -> City:
        """As logged by a fleet that knows only where each trip began and ended."""
        (ids, offsets), streets, ends = flatten(self.trips["links"]), self._streets, {}
        for side, (end, offset) in enumerate([("origin", "start_offset_m"), ("destination", "end_offset_m")]):
            links = ids[offsets[side : len(offsets) - 1 + side] - side] - 1
            places = streets.along(links, self.trips[offset].to_numpy() / streets.length_m[links])
            ends[end] = to_degrees(places).select(pl.concat_list("lon", "lat")).to_series()
        return replace(self, trips=self.trips.drop(OF_ROUTES, strict=False).with_columns(**ends))

    def write(self, folder: Path | str, gps: bool = False) -> None:
        """Write links.csv, trips.parquet, traffic.parquet and, if asked, gps.parquet."""
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        self.network.write_csv(folder / "links.csv")
        self.trips.write_parquet(folder / "trips.parquet")
        self.traffic.write_parquet(folder / "traffic.parquet")
        if gps:
            self.gps().write_parquet(folder / "gps.parquet")


def simulate(scenario: Scenario, seed: int) -> City:
    """The whole scenario. The same seed gives the same city."""
    days = list(simulate_days(scenario, seed))
    return replace(
        days[0],
        trips=pl.concat([day.trips for day in days], rechunk=True),
        traffic=pl.concat([day.traffic for day in days], rechunk=True),
        truth=pl.concat([day.truth for day in days], rechunk=True),
    )


def simulate_days(scenario: Scenario, seed: int) -> Iterator[City]:
    """The same city a local day at a time, in memory that does not grow with the days."""
    world = _World(scenario, seed)
    network = world.streets.table()
    for day in range(scenario.days):
        trips, truth = world.trips(day)
        yield City(network, trips, world.readings(day), truth, scenario.zone, world.streets)


class _World:
    """What lasts from day to day. Each part has its own random stream, so that changing one leaves the others alone."""

    def __init__(self, scenario: Scenario, seed: int) -> None:
        self.scenario = scenario
        streets, timeline, traffic, drivers, self.feed_rng, self.trip_rng = np.random.default_rng(seed).spawn(6)
        self.streets = lay_streets(scenario, streets)
        self.timeline = draw_timeline(scenario, timeline)
        self.traffic = draw_traffic(scenario, self.streets, self.timeline, traffic)

        count = scenario.trips_per_day // TRIPS_PER_DRIVER + 1
        self.drivers = VEHICLES[drivers.choice(len(VEHICLES), count, p=VEHICLES["share"])].with_columns(
            driver_id=pl.format("d{}", pl.row_index()), pace=pl.col("pace") * drivers.lognormal(0, 0.07, count)
        )
        prominence = self.streets.road_class + self.feed_rng.normal(0, 1, len(self.streets))
        self.in_feed = np.zeros(len(self.streets), bool)
        self.in_feed[np.argsort(-prominence)[: round(scenario.feed_coverage * len(self.streets))]] = True
        # Each link's readings are off by a steady factor, as well as by noise.
        self.apparent_m = self.streets.length_m * self.feed_rng.lognormal(0, 0.05, len(self.streets))
        self.lines = draw_lines(self.streets, scenario.lines, drivers) if scenario.lines else None

    def slots(self, day: int) -> range:
        return range(*(int(self.scenario.time_of(d) - self.traffic.start) // SLOT_S for d in (day, day + 1)))

    def open_links(self, day: int) -> Flags:
        return ~self.streets.new_road | (day >= (self.scenario.new_road_day or 0))

    def routes(self, day: int, inbound: Flags) -> tuple[Ints, Ints]:
        if self.lines:
            at, offsets = take_rows(self.lines[1], self.trip_rng.integers(0, self.scenario.lines, len(inbound)))
            return self.lines[0][at], offsets
        ends = draw_ends(self.streets.side, self.scenario.route_links, inbound, self.trip_rng)
        if not self.scenario.plans:
            return find_routes(self.streets, self.open_links(day), *ends, self.trip_rng)
        places = np.column_stack([ends[0], draw_detours(self.streets.side, *ends, self.trip_rng), ends[1]])
        return through(self.streets, self.open_links(day), places, self.trip_rng)

    def trips(self, day: int) -> tuple[pl.DataFrame, pl.DataFrame]:
        rng, count, streets = self.trip_rng, self.scenario.trips_per_day, self.streets
        slots = self.timeline[self.slots(day)]
        elapsed = rng.choice(len(slots), count, p=slots["demand"] / slots["demand"].sum()) * SLOT_S
        elapsed = np.sort(elapsed + rng.integers(0, SLOT_S, count))
        depart, moments = self.scenario.time_of(day) + elapsed, slots[elapsed // SLOT_S]
        drivers = self.drivers[rng.integers(0, len(self.drivers), count)]

        inbound = rng.random(count) < moments["inbound_share"].to_numpy()
        links, offsets = self.routes(day, inbound)
        end_shares = rng.uniform(0.1, 1, (count, 2))
        pace, queueing = (drivers[name].to_numpy(writable=True) for name in ("pace", "queueing"))
        expected_s, link_times_s = drive(self.traffic, links, offsets, depart, end_shares, pace, queueing, rng)

        trips = pl.select(
            trip_id=pl.format("t{}", pl.int_range(day * count, (day + 1) * count)),
            depart=depart,
            duration_s=np.add.reduceat(link_times_s, offsets[:-1]).astype(np.float64).round(1),
            links=nest("links", links + 1, offsets),
            start_offset_m=(streets.length_m[links[offsets[:-1]]] * (1 - end_shares[:, 0])).round(1),
            end_offset_m=(streets.length_m[links[offsets[1:] - 1]] * end_shares[:, 1]).round(1),
            link_times_s=nest("link_times_s", link_times_s, offsets),
        ).hstack([*drivers["driver_id", "vehicle_type"], *moments["weather", "rain_mm", "visibility_km"]])
        if self.scenario.plans:
            plans, offsets = plan_routes(streets, self.open_links(day), links, offsets)
            trips = trips.with_columns(nest("planned_links", plans + 1, offsets))
        starts, stops = self.traffic.incidents[:, :2].T
        incident = ((starts <= depart[:, None]) & (depart[:, None] < stops)).any(axis=1)
        return trips, trips.select("trip_id", expected_s=expected_s, incident=incident, holiday=moments["holiday"])

    def readings(self, day: int) -> pl.DataFrame:
        slots, links = self.slots(day), np.flatnonzero(self.in_feed & self.open_links(day))
        counts, seen, speed_kmh = measure(self.traffic, links, self.apparent_m, slots.start, slots.stop, self.feed_rng)
        slot_start = np.repeat(self.timeline["slot_start"][slots].to_numpy(), counts)
        return pl.DataFrame({"link_id": seen + 1, "slot_start": slot_start, "speed_kmh": speed_kmh.round(1)})
