"""The times of legs, from their start or from where a vehicle is, and their parts."""

from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum

import numpy as np

from dseta.model_core.arrays import Floats
from dseta.model_core.events.records import Question, Routes
from dseta.model_core.journeys.time_left import Progress, time_left
from dseta.model_core.releases.snapshot import Snapshot
from dseta.model_core.roads.route_shape import Measure, shape_of
from dseta.model_core.routing.holes import without_holes
from dseta.model_core.routing.questions import between_points, has_links
from dseta.model_core.traffic.inputs import link_time_sum
from dseta.model_core.validation.journeys import Journey

Leg = IntEnum("Leg", "ETA_S P10_S P90_S DISTANCE_M MATCHED_SHARE USUAL_S MODEL_S", start=0)  # the columns of a timing


def timed(snapshot: Snapshot, given: Routes, journeys: Sequence[Journey], first: bool) -> tuple[Floats, Routes]:
    """[routes, Leg] for one leg of each journey, and the ways that were timed. Only a `first` leg can be under way."""
    routes, timings = _found(snapshot, given)
    progress = Progress.of(snapshot, given, routes, journeys, timings[:, Leg.ETA_S]) if first else None
    if progress:
        timings[~has_links(progress.ahead)] = np.nan
        # A route of no length, or with no way, says nothing of the way back to its end.
        if len(rows := np.flatnonzero(progress.started & ~(timings[:, Leg.DISTANCE_M] >= 1))):
            anew, timings[rows] = _found(snapshot, progress.ahead.take(rows))
            routes, progress.elapsed_s[rows] = routes.with_ways(rows, anew.ways()), np.nan
            progress = replace(progress, routes=routes)
    explain = np.array([bool(journey.explain) for journey in journeys])
    for driven in (False, True):
        alike = ~np.isnan(timings[:, Leg.ETA_S]) & ((routes.question == Question.DRIVEN) == driven)
        if len(rows := np.flatnonzero(alike & explain)):
            timings[rows, Leg.USUAL_S :] = _parts_s(snapshot, routes.take(rows))
        if progress and len(rows := np.flatnonzero(alike & ~np.isnan(progress.done_m))):
            rest, timings[rows, Leg.DISTANCE_M] = progress.rest(snapshot, rows)
            timings[rows, : Leg.DISTANCE_M] = time_left(timings[rows, : Leg.DISTANCE_M], rest, progress.elapsed_s[rows])
            timings[rows, Leg.USUAL_S :] *= rest[:, None]
    return timings, progress.ahead if progress else routes


def _found(snapshot: Snapshot, routes: Routes) -> tuple[Routes, Floats]:
    """With a way between each two points and across each hole, and timed from the start."""
    timings, profile = np.zeros((len(routes), len(Leg))), snapshot.release.profiles.driven
    if routes.points is not None:
        routes = replace(between_points(routes, snapshot.traffic, profile), points=None)
    rows = np.flatnonzero(has_links(routes))
    whole, _, matched = without_holes(snapshot.traffic, profile, routes.take(rows))
    routes = routes if matched is None else routes.with_ways(rows, whole.ways())
    timings[:, : Leg.USUAL_S] = snapshot.predict(routes)
    timings[rows, Leg.MATCHED_SHARE] = 1 if matched is None else matched
    return routes, timings


def _parts_s(snapshot: Snapshot, routes: Routes) -> Floats:
    """[routes, 2]: the weekly profile's time, and what the model adds to it before any live traffic."""
    usual, shape = snapshot.inputs(routes).without_live(np.ones(len(routes), bool)), shape_of(routes, snapshot.network)
    usual_s = link_time_sum(snapshot.network, usual, shape.share)
    parts_s = np.column_stack([usual_s, snapshot.answer(usual)[:, 0] - usual_s])
    return np.where(shape.measures[:, [Measure.LENGTH_M]] < 1, (1, 0), parts_s)  # as its ETA is
