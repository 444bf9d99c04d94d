"""Live traffic: recent readings and recent trips' slowdowns, fading into the weekly profile as they age."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dseta.model_core.arrays import Array, Flags, Floats, Ints
from dseta.model_core.arrays.kernels import kernel
from dseta.model_core.events.calendar import HOUR_S, Calendar
from dseta.model_core.events.fields import DRIVER
from dseta.model_core.events.records import SLOT_S, Routes
from dseta.model_core.roads.network import Network
from dseta.model_core.roads.places import CELLS, places
from dseta.model_core.roads.route_shape import Shape
from dseta.model_core.traffic import districts
from dseta.model_core.traffic.inputs import LIVE_OF_LINKS, LIVE_OF_ROUTES, SHOCK_INPUTS, STEP, Inputs, Link, Route
from dseta.model_core.traffic.journal import SLOT_MIN, Journal
from dseta.model_core.traffic.profile import Profile
from dseta.model_core.traffic.trust import WINDOW_MIN, Shock

Entries = Mapping[str, Array]  # for each journal
Shared = tuple[Floats, Floats]  # [AREA_INPUTS, areas] and [CORRIDOR_INPUTS, corridors]

CITY = CELLS  # the key of the whole city, after those of its areas
AREA_INPUTS = np.array([Link.AREA_FEED_SLOWDOWN, Link.AREA_TRIP_SLOWDOWN, Link.AREA_TRIP_WEIGHT])
CORRIDOR_INPUTS = np.array([Link.CORRIDOR_SLOWDOWN_NOW, Link.CORRIDOR_SLOWDOWN])
DRIVERS = 1 << 18
FEED_PRIOR = 3  # the weight, in readings, of the belief that a link is as usual


def _fading(short_min: float, long_min: float, gone_min: int) -> Floats:
    """[slots of age, 2] weights that halve in the given times and taper to nothing."""
    age_min = np.arange(0, gone_min, SLOT_S / 60)[:, None]
    return np.asarray(0.5 ** (age_min / [short_min, long_min]) * (1 - (age_min / gone_min) ** 2), np.float32)


FADING = {
    "link_feed": _fading(5, 20, 60),
    "area_feed": _fading(5, 20, 60),
    "link_trips": _fading(10, 30, 60),
    "area_trips": _fading(15, 60, 120),
    "corridor_trips": _fading(25, 240, 180),
    "city_trips": _fading(120, 480, 600),
    "drivers": _fading(45, 360, 600),
    "drivers_votes": _fading(np.inf, np.inf, WINDOW_MIN),  # only its length matters
    "shocks": np.interp(np.arange(0, 180, SLOT_MIN), [120, 180], [1, 0]),  # of the latest alone
    "drivers_errors": _fading(np.inf, np.inf, districts.WINDOW_MIN),  # only its length matters
    "regions": districts.FADING,
}
MEMORY_S = {name: len(fading) * SLOT_S for name, fading in FADING.items()}
# A trip that is reported within this time of its departure gets exactly the inputs and the model that it had then.
HINDSIGHT_S = 4 * HOUR_S


@dataclass(frozen=True, eq=False)
class LiveTraffic:
    """Immutable. Every read is as of a departure time, so what became known later never reaches it."""

    network: Network
    calendar: Calendar
    journals: Mapping[str, Journal]

    @classmethod
    def empty(cls, network: Network, calendar: Calendar) -> Self:
        keys = {
            "link": len(network),
            "area": CELLS + 1,
            "corridor": 4 * CELLS,
            "city": 1,
            "drivers": DRIVERS,
            "shocks": len(Shock),
            "regions": districts.REGIONS,
        }
        return cls(network, calendar, {name: Journal.empty(keys[name.split("_")[0]]) for name in FADING})

    def extended(self, entries: Entries, earliest_read: float) -> LiveTraffic:
        """With `entries` added. What no departure from `earliest_read` on would see may be forgotten."""
        grown = {
            name: self.journals[name].extended(added, earliest_read - MEMORY_S[name] - SLOT_S)
            for name, added in entries.items()
        }
        return replace(self, journals={**self.journals, **grown})

    def entries(self, earliest_read: float) -> Entries:
        return {name: self.since(name, earliest_read) for name in FADING}

    def unshocked(self) -> LiveTraffic:
        return replace(self, journals={**self.journals, "shocks": Journal.empty(len(Shock))})

    def only(self, *names: str) -> LiveTraffic:
        """With the other journals as they stood before their first entry."""
        blank = {name: replace(journal, size=0) for name, journal in self.journals.items() if name not in names}
        return replace(self, journals={**self.journals, **blank})

    def has_read(self, links: Ints, slots: Ints) -> Flags:
        return self.journals["link_feed"].holds(links, slots)

    def shocks(self, times: Floats) -> Floats | None:
        """[times, Shock]; None, and at once, where there has lately been none."""
        fading = FADING["shocks"]
        if not self.journals["shocks"].size or not len(
            entries := self.since("shocks", float(times.min(initial=np.inf)))
        ):
            return None
        minutes, values = entries["known"][:: len(Shock)], entries["value"].reshape(-1, len(Shock))
        latest = np.searchsorted(minutes, times / 60, "right") - 1
        age = (times // SLOT_S - minutes[latest] // SLOT_MIN).astype(np.int64)
        share = np.where(latest < 0, 0, np.append(fading, 0)[age.clip(0, len(fading))])
        return np.asarray(values[latest] * share[:, None], np.float32)

    def district_effect(self, routes: Routes) -> Floats | None:
        """[routes, 3], to add to a model's outputs; None, and at once, where there has lately been no shock."""
        if not self.journals["regions"].size or not len(shocks := self.since("regions", float(routes.depart.min()))):
            return None
        return districts.effect(shocks, self.network, routes)

    def since(self, name: str, earliest_read: float) -> Array:
        return self.journals[name].since(earliest_read - MEMORY_S[name] - SLOT_S)

    def sight(self, times: Floats) -> Floats:
        """The share of the live inputs that counts."""
        shocks = self.shocks(times)
        return np.ones(len(times), np.float32) if shocks is None else 1 - shocks[:, Shock.BLINDNESS]

    def shared_inputs(self, time: float) -> Shared:
        """Those of every area and of every corridor, for encoding a whole city."""
        keys, times = np.arange(4 * CELLS, dtype=np.int32), np.full(4 * CELLS, time, float)
        return self._area_inputs(keys[:CELLS], times[:CELLS]), self._corridor_inputs(keys, times)

    def _corridor_inputs(self, corridors: Ints, times: Floats) -> Floats:
        now, now_weight, lately, weight = self.read("corridor_trips", corridors, times)
        return np.array([now / (now_weight + 1), lately / (weight + 1)])

    def _area_inputs(self, areas: Ints, times: Floats) -> Floats:
        """[AREA_INPUTS, areas]: what the links of an area have in common."""
        now, now_weight, *_ = self.read("area_feed", areas, times)
        *_, lately, weight = self.read("area_trips", areas, times)
        return np.array([now / (now_weight + 15), lately / (weight + 1), np.log1p(weight)])

    def link_inputs(
        self, profile: Profile, links: Ints, times: Floats, week_slots: Ints, shared: Shared | None = None
    ) -> Ints:
        """[links, Link], each for a departure at its time. With `shared`, that is the same for all."""
        area, corridor = places(self.network).area[links], places(self.network).corridor[links]
        inputs = np.empty((len(Link), len(links)), np.float32)
        feed_pace, inputs[Link.USUAL_PACE] = profile.paces(self.network, links, week_slots)
        inputs[Link.USAGE] = profile.usage[links]

        now, now_weight, lately, weight = self.read("link_feed", links, times)
        inputs[Link.FEED_SLOWDOWN_NOW] = (now - now_weight * feed_pace) / (now_weight + 1.5)
        inputs[Link.FEED_SLOWDOWN] = (lately - weight * feed_pace) / (weight + FEED_PRIOR)
        inputs[Link.FEED_WEIGHT] = np.log1p(weight)
        *_, lately, weight = self.read("link_trips", links, times)
        inputs[Link.TRIP_SLOWDOWN] = lately / (weight + 3)
        inputs[AREA_INPUTS] = shared[0].take(area, axis=1) if shared else self._area_inputs(area, times)
        inputs[CORRIDOR_INPUTS] = shared[1].take(corridor, axis=1) if shared else self._corridor_inputs(corridor, times)
        if (shocks := self.shocks(times)) is not None:
            inputs[LIVE_OF_LINKS] *= 1 - shocks[:, Shock.BLINDNESS]
        return np.ascontiguousarray(np.rint(inputs / STEP).astype(np.int16).T)

    def route_inputs(self, profile: Profile, routes: Routes, shape: Shape, week_slots: Ints) -> Floats:
        """[routes, Route]"""
        city = np.full(len(routes), CITY, np.int32)
        keys = {"area_feed": city, "area_trips": city, "city_trips": city - CITY, "drivers": driver_keys(routes.labels)}
        reads = (self.journals[name].read(keys[name], routes.depart, FADING[name]) for name in keys)
        inputs = _route_inputs(profile.of_routes(routes, shape, week_slots), *reads)
        if (shocks := self.shocks(routes.depart)) is not None:
            inputs[:, LIVE_OF_ROUTES] *= 1 - shocks[:, [Shock.BLINDNESS]]
            inputs[:, SHOCK_INPUTS] = shocks[:, [Shock.LEVEL, Shock.WIDENING, Shock.WIDENING]]
        return inputs

    def inputs(self, profile: Profile, routes: Routes, shape: Shape) -> Inputs:
        counts, week_slots = np.diff(routes.offsets), self.calendar.week_slots(routes.depart)
        of_links = self.link_inputs(profile, routes.links, routes.depart.repeat(counts), week_slots.repeat(counts))
        return Inputs(routes, of_links, self.route_inputs(profile, routes, shape, week_slots))

    def read(self, name: str, keys: Ints, times: Floats) -> Floats:
        return self.journals[name].read(keys, times, FADING[name]).T


_ROUTE_WIDTH = len(Route)


@kernel
def _route_inputs(usual: Floats, feed: Floats, trips: Floats, today: Floats, driver: Floats) -> Floats:
    """Each mean is shrunk by the weight of the belief that all is as usual."""
    inputs = np.zeros((len(usual), _ROUTE_WIDTH), np.float32)
    for at, row in enumerate(inputs):
        row[Route.OVERHEAD_S], row[Route.DRIVER_HABIT] = usual[at, 0], usual[at, 1]
        row[Route.CITY_FEED_SLOWDOWN_NOW] = feed[at, 0] / (feed[at, 1] + 100)
        row[Route.CITY_FEED_SLOWDOWN] = feed[at, 2] / (feed[at, 3] + 200)
        row[Route.CITY_TRIP_SLOWDOWN_NOW] = trips[at, 0] / (trips[at, 1] + 8)
        row[Route.CITY_TRIP_SLOWDOWN] = trips[at, 2] / (trips[at, 3] + 8)
        row[Route.DRIVER_SLOWDOWN_NOW] = driver[at, 0] / (driver[at, 1] + 3)
        row[Route.DRIVER_SLOWDOWN] = driver[at, 2] / (driver[at, 3] + 5)
        row[Route.CITY_TRIP_WEIGHT] = trips[at, 3] / (trips[at, 3] + 30)
        current = trips[at, 3] / (trips[at, 3] + 0.3)  # so that it too is gone from a departure some hours ahead
        row[Route.CITY_TRIP_SLOWDOWN_TODAY] = current * today[at, 2] / (today[at, 3] + 15)
    return inputs


@kernel
def driver_keys(labels: Ints) -> Ints:
    """Key 0, which is never written, for a route without a driver."""
    keys = np.zeros(len(labels), np.int32)
    for route, key in enumerate(labels[:, DRIVER]):
        keys[route] = key and key % (DRIVERS - 1) + 1
    return keys
