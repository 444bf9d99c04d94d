"""What a model is told about the traffic that a route meets: the columns, and the link-time sum that they give."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import Self

import numpy as np
import polars as pl

from dseta.model_core.arrays import Flags, Floats, Ints, flatten, nest
from dseta.model_core.arrays.kernels import take_runs
from dseta.model_core.events.records import Routes
from dseta.model_core.roads.network import Network

# Link inputs are whole numbers of this step: half the bytes, and what is stored is exactly what was served.
STEP = 1 / 256


class Link(IntEnum):
    """All but the first two are live. A slowdown is a logarithm of actual over usual time, shrunk towards 0."""

    USUAL_PACE = 0
    USAGE = auto()  # the logarithm of how many of the profile's trips drove it
    FEED_SLOWDOWN_NOW = auto()
    FEED_SLOWDOWN = auto()
    FEED_WEIGHT = auto()
    AREA_FEED_SLOWDOWN = auto()
    TRIP_SLOWDOWN = auto()
    AREA_TRIP_SLOWDOWN = auto()
    AREA_TRIP_WEIGHT = auto()


class Route(IntEnum):
    """Here too, all but the first two are live."""

    OVERHEAD_S = 0
    DRIVER_HABIT = auto()
    CITY_FEED_SLOWDOWN_NOW = auto()
    CITY_FEED_SLOWDOWN = auto()
    CITY_TRIP_SLOWDOWN_NOW = auto()
    CITY_TRIP_SLOWDOWN = auto()
    DRIVER_SLOWDOWN_NOW = auto()
    DRIVER_SLOWDOWN = auto()
    CITY_TRIP_WEIGHT = auto()


@dataclass(frozen=True)
class Inputs:
    """Routes with the traffic as it stood at their departure."""

    routes: Routes
    of_links: Ints  # [links of all routes, Link] int16
    of_routes: Floats  # [routes, Route]

    @classmethod
    def of(cls, stored: pl.DataFrame) -> Self:
        """From trips with the columns that `columns` gave them."""
        of_links, of_routes = flatten(stored["link_inputs"])[0], flatten(stored["route_inputs"])[0]
        return cls(Routes.of(stored), of_links.reshape(-1, len(Link)), of_routes.reshape(-1, len(Route)))

    @classmethod
    def blank(cls, routes: Routes) -> Self:
        return cls(
            routes, np.zeros((len(routes.links), len(Link)), np.int16), np.zeros((len(routes), len(Route)), np.float32)
        )

    def columns(self) -> list[pl.Series]:
        return [
            nest("link_inputs", self.of_links.ravel(), self.routes.offsets * len(Link)),
            nest("route_inputs", self.of_routes.ravel(), np.arange(len(self) + 1) * len(Route)),
        ]

    def __len__(self) -> int:
        return len(self.routes)

    def take(self, rows: Ints) -> Inputs:
        routes = self.routes.take(rows)  # first, since the kernel checks no bounds
        of_links = take_runs(self.of_links.ravel(), self.routes.offsets, rows, len(Link))
        return Inputs(routes, of_links.reshape(-1, len(Link)), self.of_routes[rows])

    def pieces(self, links: int) -> Iterator[Inputs]:
        """In order, each with about this many links."""
        offsets = self.routes.offsets
        for run in self.routes.runs(links):
            yield Inputs(self.routes[run], self.of_links[offsets[run.start] : offsets[run.stop]], self.of_routes[run])

    def without_live(self, which: Flags) -> Inputs:
        """With the routes flagged in `which` as if they left hours from now."""
        of_links, of_routes = self.of_links.copy(), self.of_routes.copy()
        of_links[np.repeat(which, np.diff(self.routes.offsets)), Link.FEED_SLOWDOWN_NOW :] = 0
        of_routes[which, Route.CITY_FEED_SLOWDOWN_NOW :] = 0
        return Inputs(self.routes, of_links, of_routes)


def link_seconds(network: Network, links: Ints, of_links: Ints) -> Floats:
    """The weekly profile blended with live speeds."""
    pace = of_links[:, Link.USUAL_PACE] + of_links[:, Link.FEED_SLOWDOWN]
    return np.asarray(network.length_m.take(links) * np.exp(pace * np.float32(STEP)))


def link_time_sum(network: Network, inputs: Inputs, share: Floats) -> Floats:
    seconds = share * link_seconds(network, inputs.routes.links, inputs.of_links)
    return np.asarray(np.add.reduceat(seconds, inputs.routes.offsets[:-1]) + inputs.of_routes[:, Route.OVERHEAD_S])
