"""A trip under way. Its time left is a share of the whole route's ETA, so it can only fall along the route."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dseta.model_core.arrays import Flags, Floats, Ints
from dseta.model_core.events.records import Question, Routes
from dseta.model_core.journeys.along import locate
from dseta.model_core.matching.snapping import point_of
from dseta.model_core.releases.snapshot import Snapshot
from dseta.model_core.roads.route_shape import shape_of
from dseta.model_core.routing.questions import between_points, ends_of, has_links
from dseta.model_core.traffic.inputs import Route, link_seconds
from dseta.model_core.validation.journeys import Journey

END_M = 100.0  # over which a vehicle pulls out, and comes to a stop
DETOURS_AHEAD = 1.07  # a power on the share of a plan that is left, since the chances of a detour run out sooner
SHARED = 0.3  # the part of a trip's variance that all its stretches share
LASTING = 0.2  # the part that the time so far reveals
FURTHEST_PACE = 1.0  # as a logarithm; a longer delay was a stop, and says little of the rest
WIDEST = 2.0  # of a half interval, as a logarithm


@dataclass(frozen=True)
class Progress:
    routes: Routes  # as they are known from their start
    ahead: Routes  # the same, or a new way for a vehicle that has left its route
    done_m: Floats  # of that; NaN for a trip that is not under way
    started: Flags  # `ahead` begins at the vehicle, which need not pull out
    elapsed_s: Floats

    @classmethod
    def of(
        cls, snapshot: Snapshot, given: Routes, routes: Routes, journeys: Sequence[Journey], eta_s: Floats
    ) -> Self | None:
        """`routes` are the `given` ones with their ways found. None if no journey is under way."""
        if not any(journey.under_way for journey in journeys):
            return None
        position = np.array([journey.position or (np.nan, np.nan) for journey in journeys])
        done_m, elapsed_s, heading = np.array([(j.progress_m, j.elapsed_s, j.heading) for j in journeys], float).T
        placed, started = ~np.isnan(position[:, 0]), np.array([journey.started for journey in journeys])
        done_m[started], ahead = 0, routes
        if len(rows := np.flatnonzero(placed & has_links(routes) & ~started)):
            least_m, expected = np.zeros(len(rows)), np.nan_to_num(elapsed_s[rows] / eta_s[rows]).clip(max=1)
            done_m[rows] = locate(snapshot.network, routes.take(rows), position[rows], heading[rows], least_m, expected)
        if len(off := np.flatnonzero(placed & np.isnan(done_m))):
            anew = rerouted(snapshot, given.take(off), position[off], heading[off])
            ahead = routes.with_ways(
                off, between_points(anew, snapshot.traffic, snapshot.release.profiles.driven).ways()
            )
            done_m[off], started[off] = 0, True
        return cls(routes, ahead, done_m, started, elapsed_s)

    def rest(self, snapshot: Snapshot, rows: Ints) -> tuple[Floats, Floats]:
        """What is left of these trips, all as driven or none: as a share of their whole time, and in metres."""
        ahead, done_m, started = self.ahead.take(rows), self.done_m[rows], self.started[rows]
        left_s, whole_s, left_m = _left(snapshot, ahead, done_m, started)
        if self.ahead is not self.routes:  # a model knows whole trips better than their last stretches
            whole_s = _left(snapshot, self.routes.take(rows), done_m, started)[1]
        return (left_s / whole_s) ** np.where(started | (ahead.question == Question.DRIVEN), 1, DETOURS_AHEAD), left_m


def rerouted(snapshot: Snapshot, routes: Routes, position: Floats, heading: Floats) -> Routes:
    """From each position to where its route ends."""
    ends = point_of(snapshot.network, ends_of(routes, snapshot.network)[1])
    if routes.points is not None:
        ends = np.where(has_links(routes)[:, None], ends, routes.points[:, 2:4])
    points = np.column_stack([position, ends, heading])
    return replace(routes, links=routes.links[:0], offsets=np.zeros_like(routes.offsets), points=points)


def _left(snapshot: Snapshot, routes: Routes, done_m: Floats, started: Flags) -> tuple[Floats, Floats, Floats]:
    """What is left of each route's link-time sum, all of that, and the metres left."""
    network, inputs, first = snapshot.network, snapshot.inputs(routes), routes.offsets[:-1]
    share, counts = shape_of(routes, network).share.astype(float), np.diff(routes.offsets)
    metres = share * network.length_m[routes.links]
    seconds = share * link_seconds(network, routes.links, inputs.of_links)
    length_m, before_m = np.add.reduceat(metres, first), metres.cumsum() - metres
    before_m -= before_m[first].repeat(counts)
    passed = np.clip((done_m.repeat(counts) - before_m) / (metres + 1e-9), 0, 1)

    ends_s = snapshot.release.estimator(Question.DRIVEN in routes.question[:1]).profile.ends_s
    start_s, end_s = ends_s[routes.links[first], 0].clip(0), ends_s[routes.links[first + counts - 1], 1].clip(0)
    moving_s = np.add.reduceat(seconds, first) + 1e-9
    turning_s = np.maximum(inputs.of_routes[:, Route.OVERHEAD_S] - start_s - end_s, 0)
    end_m = np.minimum(END_M, length_m) + 1e-9
    done_s = np.add.reduceat(passed * seconds, first) * (1 + turning_s / moving_s)
    done_s += start_s * np.maximum(np.minimum(done_m / end_m, 1), started)
    done_s += end_s * np.clip(1 - (length_m - done_m) / end_m, 0, 1)
    whole_s = start_s + moving_s + turning_s + end_s
    left_m = np.maximum(length_m - done_m, 0)
    return np.maximum(whole_s - done_s, 0) * (left_m > 0.1), whole_s, left_m


def time_left(whole: Floats, rest: Floats, elapsed_s: Floats) -> Floats:
    """From the eta, p10 and p90 of whole routes, those of the rest. `elapsed_s` may be NaN.

    A stretch's error is the trip's pace and its own luck, which evens out over a longer one.
    """
    eta_s, done = whole[:, 0], np.maximum(1 - rest, 0)
    trust = np.where(np.isnan(elapsed_s), 0, LASTING * done / (LASTING * done + 1 - LASTING))
    pace = np.log((np.nan_to_num(elapsed_s) + 1e-9) / (eta_s * done + 1e-9)).clip(-FURTHEST_PACE, FURTHEST_PACE)
    scale = np.sqrt(SHARED * (1 - trust) + (1 - SHARED) / np.maximum(rest, 1e-9))
    widths = np.clip(np.log(whole / whole[:, :1]) * scale[:, None], -WIDEST, WIDEST)
    return np.asarray((eta_s * rest * np.exp(trust * pace))[:, None] * np.exp(widths))
