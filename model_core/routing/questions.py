"""The route that a question about a trip is timed on. Only `DRIVEN` sees more of the route driven than its two ends."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from dseta.model_core.arrays import Array, Flags, Floats, Ints, flatten, nest, take_rows
from dseta.model_core.arrays.kernels import positions
from dseta.model_core.events.fields import END, START, features_among
from dseta.model_core.events.records import EXAMPLES, Question, Routes, Ways, label_keys
from dseta.model_core.matching.snapping import nearest_offset_m, places_at, point_of, snap_ends
from dseta.model_core.roads.network import Network
from dseta.model_core.routing.holes import without_holes
from dseta.model_core.routing.router import by_map, quickest
from dseta.model_core.settings import Ask
from dseta.model_core.traffic.live import LiveTraffic
from dseta.model_core.traffic.profile import Profile, line_keys

SECOND_ONE_IN = 5  # trips that also teach the other of the two questions asked before a trip
# A trip that drove this much further than its ends called for went somewhere on purpose, and was not a detour.
ROUND_TRIP, ROUND_TRIP_M = 2.5, 500


@dataclass(frozen=True)
class Logged:
    """What some trips say of their routes. Either may have no links."""

    driven: Routes
    plans: Routes

    @classmethod
    def of(cls, trips: pl.DataFrame, network: Network) -> Self:
        """A plan ends where its trip did. Were its offset unknown on another link, that would give a detour away."""
        driven, (links, offsets) = Routes.of(trips), flatten(trips["planned_links"])
        plans = replace(driven, links=links, offsets=offsets, numbers=driven.numbers.copy())
        both = np.flatnonzero(has_links(driven) & has_links(plans))
        for side, column in enumerate((START, END)):
            own, other = (routes.links[routes.offsets[both + side] - side] for routes in (driven, plans))
            moved = (own != other) & ~np.isnan(driven.numbers[both, column])
            share = driven.numbers[both[moved], column] / network.length_m[own[moved]]
            plans.numbers[both[moved], column] = nearest_offset_m(network, places_at(own[moved], share), other[moved])
        return cls(driven, plans)

    def take(self, rows: Ints) -> Logged:
        return Logged(self.driven.take(rows), self.plans.take(rows))

    def asked(self, ask: Ask | None) -> Ints:
        """Each trip's question. By default, and where it cannot be asked `driven`, the most that was known before."""
        routed = has_links(self.driven)
        usual = np.where(routed | has_links(self.plans), Question.PLANNED, Question.POINTS)
        if ask is None or ask == "driven":
            return np.where(routed & (ask == "driven"), Question.DRIVEN, usual).astype(np.int8)
        return np.full(len(usual), Question[ask.upper()], np.int8)


def routes_for(logged: Logged, question: Ints, traffic: LiveTraffic, profile: Profile) -> Routes:
    """As things stood at each departure. A route is empty where the trip's ends have no way between them."""
    plans, driven = logged.plans, logged.driven
    rows = np.flatnonzero(has_links(plans) & ((question == Question.PLANNED) | ~has_links(driven)))
    routes = replace(driven.with_ways(rows, plans.take(rows).ways()), question=question)
    found = (question == Question.POINTS) | ((question == Question.PLANNED) & ~has_links(plans))
    if len(rows := np.flatnonzero(found)):
        routes = routes.with_ways(rows, _between_ends(routes.take(rows), traffic, profile).ways())
    routes, rows = replace(routes, points=None), np.flatnonzero(~found)
    whole, _, matched = without_holes(traffic, profile, routes.take(rows))
    return routes if matched is None else routes.with_ways(rows, whole.ways())


def between_points(routes: Routes, traffic: LiveTraffic, profile: Profile) -> Routes:
    """With the quickest way for each that has points and no links."""
    assert routes.points is not None
    if len(routes) and not len(routes.links):
        return routes.along(quickest(traffic, profile, *snap_ends(traffic.network, routes.points), routes.depart))
    if not len(rows := np.flatnonzero(~has_links(routes))):
        return routes
    return routes.with_ways(rows, between_points(routes.take(rows), traffic, profile).ways())


def examples_of(trips: pl.DataFrame, ask: Ask | None, traffic: LiveTraffic, profile: Profile) -> pl.DataFrame:
    """What the trips teach, with the columns of `EXAMPLES`: the route driven, and what was known before they left."""
    logged, each = Logged.of(trips, traffic.network), np.arange(len(trips))
    asked, routed = logged.asked(ask), np.flatnonzero(has_links(logged.driven))
    first = np.where(asked == Question.DRIVEN, Question.PLANNED, asked)
    twice = np.flatnonzero(label_keys("second", trips["trip_id"]) % SECOND_ONE_IN == 0)
    rows = np.concatenate([each, twice, routed])
    second = np.where(first[twice] == Question.PLANNED, Question.POINTS, Question.PLANNED)
    question = np.concatenate([first, second, np.full(len(routed), Question.DRIVEN)]).astype(np.int8)
    routes = routes_for(logged.take(rows), question, traffic, profile)

    timed_m, driven_m = _length_m(routes, traffic.network), np.zeros(len(trips))
    driven_m[routed] = timed_m[question == Question.DRIVEN]
    guessed = (question == Question.POINTS) | ~has_links(logged.plans)[rows]
    round_trip = guessed & (driven_m[rows] > ROUND_TRIP * timed_m + ROUND_TRIP_M)
    # Its plan was much like the route driven. That teaches such plans, but was not known beforehand, so is not scored.
    if len(own := np.flatnonzero(round_trip & (question == Question.PLANNED))):
        routes = routes.with_ways(own, routes.take(len(rows) - len(routed) + routed.searchsorted(rows[own])).ways())
    kept = np.flatnonzero(has_links(routes) & ~(round_trip & (question == Question.POINTS)))
    scored = (question == asked[rows]) & ~round_trip
    examples = with_routes(trips[rows[kept]], routes.take(kept)).with_columns(asked=scored[kept])
    return examples.select(*EXAMPLES, *(field.name for field in features_among(trips.columns)))


def with_routes(trips: pl.DataFrame, routes: Routes) -> pl.DataFrame:
    offsets_m = {"start_offset_m": routes.numbers[:, START], "end_offset_m": routes.numbers[:, END]}
    columns = (pl.Series(name, values, nan_to_null=True) for name, values in offsets_m.items())
    return trips.with_columns(nest("links", routes.links, routes.offsets), *columns, question=routes.question)


def _between_ends(routes: Routes, traffic: LiveTraffic, profile: Profile) -> Routes:
    """Stand-ins for plans, and ways between points. They start and end where `routes` do, or at their points."""
    assert routes.points is not None
    network, routed, planned = traffic.network, has_links(routes), routes.question == Question.PLANNED
    starts, ends = ends_of(routes, network)
    of_ends = np.hstack([point_of(network, starts), point_of(network, ends), routes.points[:, 4:]])
    points = np.where(np.isnan(routes.points[:, :4]).any(axis=1, keepdims=True), of_ends, routes.points)
    found = replace(routes, links=routes.links[:0], offsets=np.zeros_like(routes.offsets), points=points)

    lines = np.where(planned, positions(profile.lines, line_keys(starts["link"], ends["link"])), 0)
    at, offsets = take_rows(profile.line_offsets, lines[rows := np.flatnonzero(lines)])
    found = found.with_ways(rows, Ways(profile.line_links[at], offsets, routes.numbers[rows][:, [START, END]]))
    # Half of the plans are made in each way, so that the model is at home with the plans of most routers.
    by_limits = (routes.depart // 60 + starts["link"]) % 2 == 1
    for limits in (False, True):
        wanted = planned & (by_limits == limits)
        if len(rows := np.flatnonzero(wanted & routed & ~has_links(found))):
            first, last = (places_at(each["link"][rows], each["share"][rows]) for each in (starts, ends))
            found = found.with_ways(rows, by_map(network, first, last, limits))
        if network.drawn and len(rows := np.flatnonzero(wanted & ~has_links(found))):
            found = found.with_ways(rows, by_map(network, *snap_ends(network, points[rows]), limits))
    return between_points(found, traffic, profile) if network.drawn else found


def ends_of(routes: Routes, network: Network) -> tuple[Array, Array]:
    """The place at which each route starts and ends, on links that the network has; on row 0 if it has none."""
    known = np.append(np.flatnonzero(routes.links), len(routes.links))
    first, last = (
        known[np.searchsorted(known, routes.offsets[:-1])],
        known[np.searchsorted(known, routes.offsets[1:]) - 1],
    )
    has_any, links = first < routes.offsets[1:], np.append(routes.links, 0)

    def place(at: Ints, outermost: Ints, offset_m: Floats, otherwise: float) -> Array:
        link = np.where(has_any, links[at], 0)
        share = np.minimum(offset_m / network.length_m[link], 1)
        return places_at(link, np.where((at == outermost) & ~np.isnan(share), share, otherwise)).places

    return (
        place(first, routes.offsets[:-1], routes.numbers[:, START], 0),
        place(last, routes.offsets[1:] - 1, routes.numbers[:, END], 1),
    )


def has_links(routes: Routes) -> Flags:
    return routes.offsets[1:] > routes.offsets[:-1]


def _length_m(routes: Routes, network: Network) -> Floats:
    return np.diff(np.append(0, network.length_m[routes.links].cumsum(dtype=float))[routes.offsets])
