"""The legs of journeys: each leaves when the one before it has ended, and the first may be under way."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Self

import msgspec
import numpy as np

from dseta.model_core.arrays import Floats, Ints, offsets_of
from dseta.model_core.errors import QueryError
from dseta.model_core.events.records import Question, Routes, Ways
from dseta.model_core.journeys import along
from dseta.model_core.journeys.time_left import DETOURS_AHEAD, rerouted, seconds_ahead, time_left
from dseta.model_core.releases.snapshot import Snapshot
from dseta.model_core.roads.network import Network
from dseta.model_core.roads.route_shape import Measure, shape_of
from dseta.model_core.routing.holes import bridged
from dseta.model_core.routing.questions import between_points, has_links
from dseta.model_core.traffic.inputs import link_time_sum
from dseta.model_core.validation.journeys import Journey, Point
from dseta.model_core.validation.points import faults_of

Leg = IntEnum("Leg", "ETA_S P10_S P90_S DISTANCE_M MATCHED_SHARE USUAL_S MODEL_S", start=0)  # the columns of a timing
NOT_ON_ROUTE = f"lies over {along.ON_ROUTE_M:g} m from the rest of the route"


@dataclass(frozen=True)
class Legs:
    snapshot: Snapshot
    journeys: Sequence[Journey]
    routes: Routes  # those of journey `i` are `offsets[i]:offsets[i + 1]`
    offsets: Ints
    dwell_s: Floats  # after each
    matched: Floats  # the share of each journey's route that was given, where that has been cut into legs
    errors: dict[int, QueryError]  # by journey

    @classmethod
    def of(cls, snapshot: Snapshot, routes: Routes, journeys: Sequence[Journey]) -> Self:
        offsets = offsets_of(np.array([1 + len(journey.stops or ()) for journey in journeys]))
        legs = routes.take(np.arange(len(routes)).repeat(np.diff(offsets)))
        dwell_s, matched, errors = np.zeros(len(legs)), np.ones(len(routes)), _point_errors(snapshot, journeys)
        cut, journeys = [], list(journeys)
        for row, journey in enumerate(journeys):
            if not journey.stops or row in errors:
                continue
            first, last = offsets[row], offsets[row + 1] - 1
            dwell_s[first:last] = [stop.dwell_s or 0 for stop in journey.stops]
            if legs.points is not None and routes.question[row] == Question.POINTS:
                legs.points[first:last, 2:4] = legs.points[first + 1 : last + 1, :2] = [
                    stop.at for stop in journey.stops
                ]
                legs.points[first + 1 : last + 1, 4] = np.nan
                if journey.progress_m is not None:
                    errors[row] = QueryError("progress_m", "needs a route where there are stops; give a position")
                continue
            route, matched[row : row + 1] = _whole(snapshot, routes[row : row + 1])
            try:
                ways, journeys[row] = _cut(snapshot.network, route, journey)
                cut.append((np.arange(first, last + 1), ways))
            except QueryError as error:
                errors[row] = error
        if cut:
            rows, ways = zip(*cut, strict=True)
            legs = legs.with_ways(np.concatenate(rows), Ways.joined(ways))
        return cls(snapshot, journeys, legs, offsets, dwell_s, matched, errors)

    def timed(self, rows: Ints, depart: Floats) -> tuple[Floats, dict[int, Ints], Floats]:
        """[all legs, Leg], NaN but for these journeys' ways; the links of legs to explain; and the arrivals."""
        timings, links, clock = np.full((len(self.routes), len(Leg)), np.nan), {}, depart.astype(float)
        counts = np.diff(self.offsets)[rows]
        for number in range(counts.max(initial=0)):
            if not len(going := np.flatnonzero((number < counts) & ~np.isnan(clock))):
                break
            at, journeys = self.offsets[rows[going]] + number, [self.journeys[row] for row in rows[going]]
            routes = replace(self.routes.take(at), depart=clock[going])
            timings[at], routes = _timed(self.snapshot, routes, journeys, first=number == 0)
            for row, journey in enumerate(journeys):
                if journey.explain:
                    links[at[row]] = routes.links[routes.offsets[row] : routes.offsets[row + 1]]
            clock[going] += timings[at, Leg.ETA_S] + self.dwell_s[at]
        return timings, links, clock


def _point_errors(snapshot: Snapshot, journeys: Sequence[Journey]) -> dict[int, QueryError]:
    named = [(row, "position", journey.position) for row, journey in enumerate(journeys) if journey.position]
    for row, journey in enumerate(journeys):
        named += [(row, f"stops[{number}].at", stop.at) for number, stop in enumerate(journey.stops or ())]
    faults = faults_of(snapshot.network, np.array([point for *_, point in named])) if named else {}
    return {named[at][0]: QueryError(named[at][1], reason) for at, reason in reversed(faults.items())}


def _cut(network: Network, route: Routes, journey: Journey) -> tuple[Ways, Journey]:
    """A route's legs. The stops lie ahead of any vehicle, whose position the journey then has as its progress."""

    def mark_m(point: Point, least_m: float = 0, heading: float | None = None) -> float:
        given = np.array([point]), np.array([heading], float), np.array([least_m], float), np.zeros(1)
        return float(along.locate(network, route, *given)[0])

    if journey.position and not np.isnan(done_m := mark_m(journey.position, heading=journey.heading)):
        journey = msgspec.structs.replace(journey, position=None, progress_m=done_m)
    marks_m = [journey.progress_m or 0]
    for number, stop in enumerate(journey.stops or ()):
        marks_m.append(mark_m(stop.at, marks_m[-1]))
        if np.isnan(marks_m[-1]):
            raise QueryError(f"stops[{number}].at", NOT_ON_ROUTE)
    return along.pieces(network, route, np.array(marks_m[1:])), journey


def _whole(snapshot: Snapshot, routes: Routes) -> tuple[Routes, Floats]:
    """The routes without holes, and the share of each that was given."""
    if not (shape := shape_of(routes, snapshot.network)).measures[:, Measure.GAPS].any():
        return routes, np.ones(len(routes))
    routes, given_m = bridged(snapshot.traffic, snapshot.release.profiles.driven, routes, shape)
    return routes, np.minimum(
        (given_m + 1e-6) / (shape_of(routes, snapshot.network).measures[:, Measure.LENGTH_M] + 1e-6), 1
    )


def _timed(snapshot: Snapshot, given: Routes, journeys: Sequence[Journey], first: bool) -> tuple[Floats, Routes]:
    """One leg of each journey, and the route that was timed."""
    blank = np.nan, np.nan
    position = np.array([(first and journey.position) or blank for journey in journeys], float)
    done_m, elapsed_s = np.array([(j.progress_m, j.elapsed_s) if first else blank for j in journeys], float).T
    placed, heading = ~np.isnan(position[:, 0]), np.array([journey.heading for journey in journeys], float)
    started = np.array([first and journey.started for journey in journeys])

    routes, timings = _found(snapshot, given)
    if len(rows := np.flatnonzero(placed & has_links(routes) & ~started)):
        expected = np.nan_to_num(elapsed_s[rows] / timings[rows, Leg.ETA_S]).clip(max=1)
        done_m[rows] = along.locate(
            snapshot.network, routes.take(rows), position[rows], heading[rows], np.zeros(len(rows)), expected
        )
    done_m[started] = 0
    ahead = routes
    if len(off := np.flatnonzero(placed & np.isnan(done_m))):
        anew = rerouted(snapshot, given.take(off), position[off], heading[off])
        ahead = routes.with_ways(off, between_points(anew, snapshot.traffic, snapshot.release.profiles.driven).ways())
        done_m[off], started[off], timings[~has_links(ahead)] = 0, True, np.nan

    explain = np.array([bool(journey.explain) for journey in journeys])
    for driven in (False, True):
        alike = ~np.isnan(timings[:, Leg.ETA_S]) & ((routes.question == Question.DRIVEN) == driven)
        if len(rows := np.flatnonzero(alike & explain)):
            timings[rows, Leg.USUAL_S :] = _parts_s(snapshot, routes.take(rows))
        if len(rows := np.flatnonzero(alike & ~np.isnan(done_m))):
            left_s, whole_s = seconds_ahead(snapshot, way := ahead.take(rows), done_m[rows], started[rows])
            if ahead is not routes:  # a model knows whole trips better than their last stretches
                whole_s = seconds_ahead(snapshot, routes.take(rows), done_m[rows], started[rows])[1]
            rest = (left_s / whole_s) ** np.where(started[rows] | driven, 1, DETOURS_AHEAD)
            timings[rows, : Leg.DISTANCE_M] = time_left(timings[rows, : Leg.DISTANCE_M], rest, elapsed_s[rows])
            length_m = shape_of(way, snapshot.network).measures[:, Measure.LENGTH_M]
            timings[rows, Leg.DISTANCE_M] = np.maximum(length_m - done_m[rows], 0)
            timings[rows, Leg.USUAL_S :] *= rest[:, None]
    return timings, ahead


def _found(snapshot: Snapshot, routes: Routes) -> tuple[Routes, Floats]:
    """With a way between each two points and across each hole, and timed from the start."""
    timings = np.zeros((len(routes), len(Leg)))
    if routes.points is not None:
        routes = replace(between_points(routes, snapshot.traffic, snapshot.release.profiles.driven), points=None)
    whole, matched = _whole(snapshot, routes.take(rows := np.flatnonzero(has_links(routes))))
    routes = routes.with_ways(rows, whole.ways())
    timings[:, : Leg.USUAL_S] = snapshot.predict(routes)
    timings[rows, Leg.MATCHED_SHARE] = matched
    return routes, timings


def _parts_s(snapshot: Snapshot, routes: Routes) -> Floats:
    """[routes, 2]: the weekly profile's time, and what the model adds to it before any live traffic."""
    usual, shape = snapshot.inputs(routes).without_live(np.ones(len(routes), bool)), shape_of(routes, snapshot.network)
    usual_s = link_time_sum(snapshot.network, usual, shape.share)
    parts_s = np.column_stack([usual_s, snapshot.answer(usual)[:, 0] - usual_s])
    return np.where(shape.measures[:, [Measure.LENGTH_M]] < 1, (1, 0), parts_s)  # as its ETA is
