"""The map: a warped grid of two-way streets, with main roads every few blocks."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from dseta.model_core.arrays import Array, Flags, Floats, Ints
from dseta.model_core.roads.network import METRES_PER_DEGREE
from dseta.simulator.scenario import Scenario

BLOCK_M = 220.0
CENTRE = (10.0, 51.0)  # lon, lat
EAST, WEST, NORTH, SOUTH, NORTH_EAST, SOUTH_WEST = range(6)
BEARINGS = np.radians([0, 180, 90, 270, 45, 225])
RESIDENTIAL, SECONDARY, PRIMARY, TRUNK = range(4)
CLASS_NAMES = ("residential", "secondary", "primary", "trunk")
LIMITS_KMH = np.array([30.0, 50.0, 60.0, 80.0])
LANES = np.array([1, 1, 2, 2])


@dataclass(frozen=True, eq=False)
class Streets:
    """Node `row * side + column` lies at `places[node]`: metres east and north of the centre, as a complex number."""

    side: int
    places: Array
    tail: Ints
    head: Ints
    heading: Ints
    road_class: Ints
    length_m: Floats

    def __len__(self) -> int:
        return len(self.tail)

    @property
    def new_road(self) -> Flags:
        return np.asarray(self.road_class == TRUNK)

    @property
    def middles(self) -> Array:
        return np.asarray((self.places[self.tail] + self.places[self.head]) / 2)

    @property
    def limit_s(self) -> Floats:
        """Each link's time at the speed limit."""
        return np.asarray(self.length_m * 3.6 / LIMITS_KMH[self.road_class])

    def along(self, links: Ints, share: Floats) -> Array:
        """The place that lies this share of the way along each link."""
        tail, head = self.places[self.tail[links]], self.places[self.head[links]]
        return np.asarray(tail + (head - tail) * share)

    def table(self) -> pl.DataFrame:
        """The network in the public layout. Link `i` has the id `i + 1`."""
        points = to_degrees(self.places).select(pl.format("{} {}", "lon", "lat")).to_series()
        return pl.select(
            link_id=np.arange(1, len(self) + 1, dtype=np.int32),
            from_node=self.tail,
            to_node=self.head,
            length_m=self.length_m,
            speed_limit_kmh=LIMITS_KMH[self.road_class],
            road_class=pl.Series(CLASS_NAMES).gather(self.road_class),
            lanes=LANES[self.road_class],
            geometry="LINESTRING (" + points.gather(self.tail) + ", " + points.gather(self.head) + ")",
        )


def lay_streets(scenario: Scenario, rng: np.random.Generator) -> Streets:
    side = round(np.sqrt(scenario.links) / 2 + 0.5)
    nodes = np.arange(side * side).reshape(side, side)
    from_centre = np.arange(side) - side // 2
    line_class = np.select([from_centre % 8 == 0, from_centre % 4 == 0], [PRIMARY, SECONDARY], RESIDENTIAL)
    diagonal = nodes.diagonal()[side // 6 : side - side // 6] if scenario.new_road_day is not None else nodes[0, :1]
    roads: list[tuple[Ints, Ints, Ints | int, int, int]] = [
        (nodes[:, :-1], nodes[:, 1:], line_class[:, None], EAST, WEST),
        (nodes[:-1], nodes[1:], line_class[None, :], NORTH, SOUTH),
        (diagonal[:-1], diagonal[1:], TRUNK, NORTH_EAST, SOUTH_WEST),
    ]
    tail, head, road_class, heading = np.concatenate(
        [
            np.reshape(np.broadcast_arrays(*way), (4, -1))
            for first, last, kind, there, back in roads
            for way in ((first, last, kind, there), (last, first, kind, back))
        ],
        axis=1,
    )
    places = _place_nodes(side, rng)
    return Streets(side, places, tail, head, heading, road_class, abs(places[head] - places[tail]).round(1))


def _place_nodes(side: int, rng: np.random.Generator) -> Array:
    lines = np.cumsum(rng.uniform(0.6, 1.4, (2, side)), axis=1)
    x, y = np.meshgrid(*(lines - lines[:, [side // 2]]))
    jitter = rng.normal(0, 0.06, (2, side, side))
    places: Array = BLOCK_M * (x + 0.8 * np.sin(y / 5) + jitter[0] + 1j * (y + 0.8 * np.sin(x / 6) + jitter[1]))
    return places.ravel()


def to_degrees(places: Array) -> pl.DataFrame:
    lon = CENTRE[0] + places.real / (METRES_PER_DEGREE * np.cos(np.radians(CENTRE[1])))
    return pl.DataFrame({"lon": lon.round(6), "lat": (CENTRE[1] + places.imag / METRES_PER_DEGREE).round(6)})
