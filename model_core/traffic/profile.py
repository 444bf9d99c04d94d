"""The weekly profile: each link's usual time at each time of the week, in factors that stay small for a large city."""

from dataclasses import dataclass, field, fields, replace
from typing import NamedTuple, Self

import numpy as np

from dseta.model_core.arrays import Array, Floats, Index, Ints
from dseta.model_core.arrays.kernels import kernel, positions, vectorised
from dseta.model_core.events.calendar import WEEK_SLOTS
from dseta.model_core.events.fields import DRIVER
from dseta.model_core.events.records import Routes, Ways
from dseta.model_core.roads.line_graph import Turn
from dseta.model_core.roads.network import Network
from dseta.model_core.roads.route_shape import Shape
from dseta.model_core.roads.successors import Inheritance, carried_ways, outdated
from dseta.model_core.traffic.week import KNOTS

OF_FEED = ("feed", "feed_curve")
PER_LINK = ("feed", "correction", "delay_s", "ends_s", "usage")
END_S = 10  # to pull out, and to stop, before any trip is seen
KNOT_COUNT = KNOTS.shape[1]


class Usual(NamedTuple):
    """What a kernel needs of the network and the profile."""

    length_m: Floats
    free_pace: Floats
    feed: Floats
    feed_curve: Floats
    correction: Floats
    delay_s: Floats
    trip_curve: Floats
    knots: Floats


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
    # Fixed lines: routes that most trips between their first and last link drive exactly.
    lines: Ints = field(default_factory=lambda: np.zeros(1, np.int64))  # sorted `line_keys`, from 0 for none
    line_links: Ints = field(default_factory=lambda: np.zeros(0, np.int32))
    line_offsets: Ints = field(default_factory=lambda: np.zeros(2, np.int64))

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
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def covering(self, network: Network) -> Profile:
        """With rows for the links that the network has gained. Those that replaced others take as long as they did."""
        if (known := len(self.feed)) == len(network):
            return self
        own, blank = self.arrays(), Profile.blank(network).arrays()
        grown = replace(self, **{name: np.concatenate([own[name], blank[name][known:]]) for name in PER_LINK})
        gained = Inheritance.since(known, network)
        heirs, free_pace = gained.heirs, network.free_pace[:, None]
        feed, trip = (np.log(gained.mean(np.exp(free_pace + grown.feed + more))) for more in (0, grown.correction))
        grown.feed[heirs], grown.correction[heirs] = feed - free_pace[heirs], trip - feed
        straight_s = self.turn_s[Turn.STRAIGHT]  # a split adds such a move, and a join takes one away
        grown.delay_s[heirs] = np.maximum(gained.shares @ (grown.delay_s + straight_s) - straight_s, 0)
        grown.ends_s[heirs], grown.usage[heirs] = gained.mean(grown.ends_s), gained.mean(grown.usage)
        lines = Ways(self.line_links, self.line_offsets, np.full((len(self.lines), 2), np.nan))
        while outdated(network, lines.links):
            lines, _ = carried_ways(network, lines)
        return replace(grown, line_links=lines.links, line_offsets=lines.offsets)

    def on(self, network: Network) -> Usual:
        own = self.feed, self.feed_curve, self.correction, self.delay_s, self.trip_curve
        return Usual(network.length_m, network.free_pace, *own, KNOTS)

    def paces(self, network: Network, links: Ints, week_slots: Ints) -> Floats:
        """[2, links]: each link's `usual_paces` at its time."""
        return _paces(self.on(network), links, week_slots)

    def usual_s(self, network: Network, routes: Routes, shape: Shape, week_slots: Ints) -> Floats:
        """The link-time sum without live speeds."""
        pace = self.paces(network, routes.links, week_slots.repeat(np.diff(routes.offsets)))[1]
        seconds = np.add.reduceat(shape.share * network.length_m[routes.links] * np.exp(pace), routes.offsets[:-1])
        return np.asarray(seconds + self.of_routes(routes, shape, week_slots)[:, 0])

    def of_routes(self, routes: Routes, shape: Shape, week_slots: Ints) -> Floats:
        """[routes, 2]: the seconds of each route's turns and ends, and its driver's usual slowdown."""
        given = routes.links, routes.offsets, routes.labels, shape.measures, week_slots
        return _of_routes(*given, self.turn_s, self.ends_s, self.drivers, self.habits, KNOTS)


class Profiles(NamedTuple):
    planned: Profile  # fitted to routes as they are known before a trip, so with what detours add
    driven: Profile  # the links' own times; the other one, where few trips have a route as driven


def line_keys(first: Ints, last: Ints) -> Ints:
    return first.astype(np.int64) << 32 | last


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


@vectorised
def usual_paces(usual: Usual, link: Index, week_slot: Index) -> tuple[np.float32, np.float32]:
    """The pace that a reading is expected to have; and a trip's seconds a metre, with the wait at the link's end."""
    feed, correction = usual.free_pace[link] + usual.feed_curve[week_slot], np.float32(0)
    for knot in range(KNOT_COUNT):
        feed += usual.feed[link, knot] * usual.knots[week_slot, knot]
        correction += usual.correction[link, knot] * usual.knots[week_slot, knot]
    return feed, np.exp(feed + correction) + usual.delay_s[link] / usual.length_m[link]


@vectorised
def _paces(usual: Usual, links: Ints, week_slots: Ints) -> Floats:
    paces = np.empty((2, len(links)), np.float32)
    for at in range(len(links)):
        feed, trip = usual_paces(usual, np.uint32(links[at]), np.uint32(week_slots[at]))
        paces[0, at], paces[1, at] = feed, np.log(trip) + usual.trip_curve[week_slots[at]]
    return paces
