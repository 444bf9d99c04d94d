"""What a model is told about the traffic that a route meets: the columns, and the link-time sum that they give."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from dseta.model_core.arrays import Flags, Floats, Ints, by_name, flatten, nest
from dseta.model_core.arrays.kernels import take_runs
from dseta.model_core.events.records import Routes
from dseta.model_core.roads.network import Network

# Link inputs are whole numbers of this step: half the bytes, and what is stored is exactly what was served.
STEP = 1 / 256


class _Input(NamedTuple):
    scale: float  # a model reads `(value - centre) * scale`, which is of about unit size
    centre: float = 0
    live: bool = True  # it is 0 for a departure some hours ahead


class _Columns(IntEnum):
    """Inputs, numbered in the order of their declaration. They are stored, and their weights kept, by name."""

    declared: _Input

    def __new__(cls, *declared: Any) -> Self:
        member = int.__new__(cls, len(cls.__members__))
        member._value_, member.declared = int(member), _Input(*declared)
        return member

    @classmethod
    def names(cls) -> list[str]:
        return [member.name.lower() for member in cls]

    @classmethod
    def each(cls, part: str) -> Floats:
        return np.array([getattr(member.declared, part) for member in cls], np.float32)


class Link(_Columns):
    """A slowdown is a logarithm of actual over usual time, shrunk towards 0."""

    USUAL_PACE = _Input(2, centre=-2, live=False)
    USAGE = _Input(0.7, centre=4, live=False)  # the logarithm of how many of the profile's trips drove it
    FEED_SLOWDOWN_NOW = _Input(5)
    FEED_SLOWDOWN = _Input(5)
    FEED_WEIGHT = _Input(1)
    AREA_FEED_SLOWDOWN = _Input(8)
    TRIP_SLOWDOWN = _Input(8)
    AREA_TRIP_SLOWDOWN = _Input(10)
    AREA_TRIP_WEIGHT = _Input(1)
    CORRIDOR_SLOWDOWN_NOW = _Input(12)
    CORRIDOR_SLOWDOWN = _Input(12)


class Route(_Columns):
    OVERHEAD_S = _Input(0, live=False)  # of turns and ends; a model adds it up and does not read it
    DRIVER_HABIT = _Input(15, live=False)
    CITY_FEED_SLOWDOWN_NOW = _Input(10)
    CITY_FEED_SLOWDOWN = _Input(10)
    CITY_TRIP_SLOWDOWN_NOW = _Input(15)
    CITY_TRIP_SLOWDOWN = _Input(15)
    DRIVER_SLOWDOWN_NOW = _Input(10)
    DRIVER_SLOWDOWN = _Input(12)
    CITY_TRIP_WEIGHT = _Input(1)
    CITY_TRIP_SLOWDOWN_TODAY = _Input(20)
    # These are added to a model's three outputs.
    SHOCK_LEVEL = _Input(0)
    SHOCK_BELOW = _Input(0)
    SHOCK_ABOVE = _Input(0)


# A stored column names the inputs that it holds.
OF_LINKS, OF_ROUTES = f"link_inputs({' '.join(Link.names())})", f"route_inputs({' '.join(Route.names())})"
SHOCK_INPUTS = slice(Route.SHOCK_LEVEL, Route.SHOCK_ABOVE + 1)
LIVE_OF_LINKS, LIVE_OF_ROUTES = Link.each("live") > 0, Route.each("live") > 0


def with_present_inputs(stored: pl.DataFrame) -> pl.DataFrame:
    """Examples that another version stored, with the inputs of this one. An input that it lacked is 0."""
    for name in stored.columns:
        kind, _, listed = name.removesuffix(")").partition("(")
        if kind in ("link_inputs", "route_inputs") and name not in (OF_LINKS, OF_ROUTES):
            present, wanted = (OF_LINKS, Link.names()) if kind == "link_inputs" else (OF_ROUTES, Route.names())
            names, (values, offsets) = listed.split(), flatten(stored[name])
            values = by_name(values.reshape(-1, len(names)), names, wanted).ravel()
            stored = stored.with_columns(nest(name, values, offsets // len(names) * len(wanted))).rename(
                {name: present}
            )
    return stored


@dataclass(frozen=True)
class Inputs:
    """Routes with the traffic as it stood at their departure."""

    routes: Routes
    of_links: Ints  # [links of all routes, Link] int16
    of_routes: Floats  # [routes, Route]

    @classmethod
    def of(cls, stored: pl.DataFrame) -> Self:
        """From trips with the columns that `columns` gave them."""
        of_links, of_routes = flatten(stored[OF_LINKS])[0], flatten(stored[OF_ROUTES])[0]
        return cls(Routes.of(stored), of_links.reshape(-1, len(Link)), of_routes.reshape(-1, len(Route)))

    @classmethod
    def joined(cls, parts: Sequence[Inputs]) -> Self:
        of_links, of_routes = np.concatenate([p.of_links for p in parts]), np.concatenate([p.of_routes for p in parts])
        return cls(Routes.joined([part.routes for part in parts]), of_links, of_routes)

    def columns(self) -> list[pl.Series]:
        return [
            nest(OF_LINKS, self.of_links.ravel(), self.routes.offsets * len(Link)),
            nest(OF_ROUTES, self.of_routes.ravel(), np.arange(len(self) + 1) * len(Route)),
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

    def shocked(self, effect: Floats) -> Inputs:
        of_routes = self.of_routes.copy()
        of_routes[:, SHOCK_INPUTS] += effect
        return Inputs(self.routes, self.of_links, of_routes)

    def without_live(self, which: Flags) -> Inputs:
        """With the routes flagged in `which` as if they left hours from now."""
        of_links, of_routes = self.of_links.copy(), self.of_routes.copy()
        of_links[np.flatnonzero(np.repeat(which, np.diff(self.routes.offsets)))] *= ~LIVE_OF_LINKS
        of_routes[which] *= ~LIVE_OF_ROUTES
        return Inputs(self.routes, of_links, of_routes)


def link_seconds(network: Network, links: Ints, of_links: Ints) -> Floats:
    """The weekly profile blended with live speeds."""
    pace = of_links[:, Link.USUAL_PACE] + of_links[:, Link.FEED_SLOWDOWN]
    return np.asarray(network.length_m.take(links) * np.exp(pace * np.float32(STEP)))


def link_time_sum(network: Network, inputs: Inputs, share: Floats) -> Floats:
    seconds = share * link_seconds(network, inputs.routes.links, inputs.of_links)
    return np.asarray(np.add.reduceat(seconds, inputs.routes.offsets[:-1]) + inputs.of_routes[:, Route.OVERHEAD_S])
