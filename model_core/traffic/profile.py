"""The weekly profile: each link's usual time at each time of the week, in factors that stay small for a large city."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from dseta.model_core.arrays import Array, Floats, Ints
from dseta.model_core.arrays.kernels import kernel, positions
from dseta.model_core.events.calendar import WEEK_SLOTS
from dseta.model_core.events.fields import DRIVER
from dseta.model_core.events.records import Routes
from dseta.model_core.roads.network import Network
from dseta.model_core.roads.route_shape import Shape
from dseta.model_core.traffic.week import KNOTS

PER_LINK = ("feed", "correction", "delay_s", "ends_s", "usage")
END_S = 10  # to pull out, and to stop, before any trip is seen


@dataclass(frozen=True, eq=False)
class Profile:
    """Paces are logarithms of seconds per metre. Each term adds to the pace at the speed limit."""

    # What the traffic feed usually reads.
    feed: Floats  # [links, KNOTS]
    feed_curve: Floats  # [WEEK_SLOTS]
    # How trips differ from that.
    correction: Floats  # [links, KNOTS]
    delay_s: Floats  # [links] at the link's end
    trip_curve: Floats  # [WEEK_SLOTS]
    turn_s: Floats  # for each kind of turn
    ends_s: Floats  # [links, 2] to start a trip there, and to end one
    usage: Floats  # [links] the logarithm of one plus the times that each was driven
    # How drivers differ from each other. This is for the models: the link-time sum knows no driver.
    drivers: Ints  # sorted keys, from 0 for any other
    habits: Floats  # [drivers, KNOTS]
    trips: Ints  # [1] how many trips it was fitted to

    @classmethod
    def blank(cls, network: Network) -> Self:
        """Speed limits, slowed as town traffic is."""
        return cls(
            feed=np.zeros((len(network), KNOTS.shape[1]), np.float32),
            feed_curve=np.full(WEEK_SLOTS, 0.45, np.float32),
            correction=np.zeros((len(network), KNOTS.shape[1]), np.float32),
            delay_s=np.zeros(len(network), np.float32),
            trip_curve=np.zeros(WEEK_SLOTS, np.float32),
            turn_s=np.array([0.3, 4, 3, 12], np.float32),
            ends_s=np.full((len(network), 2), END_S, np.float32),
            usage=np.zeros(len(network), np.float32),
            drivers=np.zeros(1, np.int64),
            habits=np.zeros((1, KNOTS.shape[1]), np.float32),
            trips=np.zeros(1, np.int64),
        )

    def arrays(self) -> dict[str, Array]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def covering(self, network: Network) -> Profile:
        """With rows for the links that the network has gained."""
        if (known := len(self.feed)) == len(network):
            return self
        own, blank = self.arrays(), Profile.blank(network).arrays()
        return replace(self, **{name: np.concatenate([own[name], blank[name][known:]]) for name in PER_LINK})

    def feed_pace(self, network: Network, links: Ints, week_slots: Ints) -> Floats:
        """What a reading of each link at each time is expected to say."""
        usual = network.free_pace[links] + self.feed_curve[week_slots]
        return np.asarray(usual + _between_knots(self.feed, links, KNOTS, week_slots))

    def trip_pace(self, network: Network, links: Ints, week_slots: Ints, feed_pace: Floats) -> Floats:
        """How slowly a trip usually covers each link, with the wait at its end."""
        pace = (
            np.exp(feed_pace + _between_knots(self.correction, links, KNOTS, week_slots))
            + self.delay_s[links] / network.length_m[links]
        )
        return np.asarray(np.log(pace) + self.trip_curve[week_slots])

    def of_routes(self, routes: Routes, shape: Shape, week_slots: Ints) -> Floats:
        """[routes, 2]: the seconds of each route's turns and ends, and its driver's usual slowdown."""
        given = routes.links, routes.offsets, routes.labels, shape.measures, week_slots
        return _of_routes(*given, self.turn_s, self.ends_s, self.drivers, self.habits, KNOTS)


@kernel
def _of_routes(
    links: Ints,
    offsets: Ints,
    labels: Ints,
    measures: Floats,
    week_slots: Ints,
    turn_s: Floats,
    ends_s: Floats,
    drivers: Ints,
    habits: Floats,
    knots: Floats,
) -> Floats:
    found = np.zeros((len(labels), 2), np.float32)
    for route in range(len(found)):  # a short loop, so that its cache misses overlap
        found[route, 0] = ends_s[links[offsets[route]], 0] + ends_s[links[offsets[route + 1] - 1], 1]
    for route, driver in enumerate(positions(drivers, labels[:, DRIVER])):
        for turn in range(len(turn_s)):
            found[route, 0] += turn_s[turn] * measures[route, turn]
        habit = np.float32(0)
        for knot in range(habits.shape[1]):
            habit += habits[driver, knot] * knots[week_slots[route], knot]
        found[route, 1] = habit if drivers[driver] == labels[route, DRIVER] else 0
    return found


@kernel
def _between_knots(table: Floats, links: Ints, knots: Floats, week_slots: Ints) -> Floats:
    values = np.zeros(len(links), np.float32)
    for i, link in enumerate(links):
        for knot in range(table.shape[1]):
            values[i] += table[link, knot] * knots[week_slots[i], knot]
    return values
