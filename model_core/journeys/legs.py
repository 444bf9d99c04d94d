"""The legs of journeys: each leaves when the one before it has ended, and the first may be under way."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import msgspec
import numpy as np

from dseta.model_core.arrays import Floats, Ints, offsets_of, take_rows
from dseta.model_core.errors import QueryError
from dseta.model_core.events.records import Question, Routes, Ways
from dseta.model_core.journeys import along
from dseta.model_core.journeys.timing import Leg, timed
from dseta.model_core.releases.snapshot import Snapshot
from dseta.model_core.roads.network import Network
from dseta.model_core.routing.holes import without_holes
from dseta.model_core.validation.journeys import Journey, Point
from dseta.model_core.validation.points import faults_of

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
        journeys, cut = list(journeys), dict[int, Ways]()
        for row, journey in enumerate(journeys):
            if not journey.stops or row in errors:
                continue
            first, last = offsets[row], offsets[row + 1] - 1
            dwell_s[first:last] = [stop.dwell_s or 0 for stop in journey.stops]
            if legs.points is not None and routes.question[row] == Question.POINTS:
                legs.points[first:last, 2:4] = legs.points[first + 1 : last + 1, :2] = [s.at for s in journey.stops]
                legs.points[first + 1 : last + 1, 4] = np.nan  # the heading is that at the origin
                if journey.progress_m is not None:
                    errors[row] = QueryError("progress_m", "needs a route where there are stops; give a position")
                continue
            route, _, share = without_holes(snapshot.traffic, snapshot.release.profiles.driven, routes[row : row + 1])
            matched[row] = 1 if share is None else share[0]
            try:
                cut[row], journeys[row] = _cut(snapshot.network, route, journey)
            except QueryError as error:
                errors[row] = error
        if cut:
            legs = legs.with_ways(take_rows(offsets, np.array([*cut]))[0], Ways.joined([*cut.values()]))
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
            timings[at], routes = timed(self.snapshot, routes, journeys, first=number == 0)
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
