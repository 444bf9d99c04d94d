"""Taking in trips and readings: each trip is given its inputs as they stood when it left."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from dseta.model_core.arrays import Flags, Floats, Ints
from dseta.model_core.events.records import Routes
from dseta.model_core.roads.route_shape import shape_of
from dseta.model_core.traffic.inputs import Inputs, link_time_sum
from dseta.model_core.traffic.live import BEYOND_ANY_JAM, HINDSIGHT_S, Entries, LiveTraffic
from dseta.model_core.traffic.profile import Profile

FEWEST_TO_JUDGE = 5


@dataclass(frozen=True)
class Observed:
    traffic: LiveTraffic  # with the new entries
    entries: Entries
    trips: pl.DataFrame  # in order of departure, with their inputs and `link_sum_s`


def observe(
    traffic: LiveTraffic,
    profiles: Sequence[tuple[float, Profile]],
    trips: pl.DataFrame,
    readings: pl.DataFrame,
    since: float,
) -> Observed:
    """Take in what became known after `since`. `profiles` says from when each one was served.

    The result is the same whether a span is taken in at once or a slot at a time.
    """
    entries = traffic.feed_entries(readings, profiles[-1][1])
    traffic = traffic.extended(entries, since - HINDSIGHT_S)
    if trips.is_empty():
        return Observed(traffic, entries, trips)

    trips = trips.sort("depart", "trip_id")
    routes = Routes.of(trips)
    inputs, share = _inputs(traffic, profiles, routes, trips["time"].to_numpy())
    trips = trips.with_columns(link_sum_s=link_time_sum(traffic.network, inputs, share))
    slowdowns = traffic.trip_entries(trips, routes, share)
    traffic = traffic.extended(slowdowns, since - HINDSIGHT_S)
    if routes.depart[-1] >= trips["time"].to_numpy().min():  # some left after others here had arrived
        inputs, _ = _inputs(traffic, profiles, routes, trips["time"].to_numpy())
    return Observed(traffic, {**entries, **slowdowns}, trips.with_columns(inputs.columns()))


def within_hindsight(depart: Floats, known: Floats) -> Flags:
    """Flags the trips whose moment of departure is still on record."""
    return np.asarray(known - depart <= HINDSIGHT_S)


def beyond_any_jam(trips: pl.DataFrame) -> float | None:
    """The median ratio of an hour's durations to their link-time sums, if no real traffic could explain it."""
    if len(trips) < FEWEST_TO_JUDGE:
        return None
    ratio = float(np.median(trips["duration_s"].to_numpy() / trips["link_sum_s"].to_numpy()))
    return ratio if abs(np.log(ratio)) > BEYOND_ANY_JAM else None


def spans(starts: Sequence[float], depart: Floats) -> list[tuple[int, Ints]]:
    """For each of `starts` that was the latest at some departure, its position and those rows."""
    which = np.maximum(np.searchsorted(starts, depart, "right") - 1, 0)
    return [(at, np.flatnonzero(which == at)) for at in np.unique(which)]


def _inputs(
    traffic: LiveTraffic, profiles: Sequence[tuple[float, Profile]], routes: Routes, known: Floats
) -> tuple[Inputs, Floats]:
    parts, shares = [], []
    for at, rows in spans([start for start, _ in profiles], routes.depart):
        part = routes if len(rows) == len(routes) else routes.take(rows)
        shape = shape_of(part, traffic.network)
        parts.append(traffic.inputs(profiles[at][1], part, shape))
        shares.append(shape.share)
    inputs = Inputs(routes, np.concatenate([p.of_links for p in parts]), np.concatenate([p.of_routes for p in parts]))
    forgotten = ~within_hindsight(routes.depart, known)
    return inputs.without_live(forgotten) if forgotten.any() else inputs, np.concatenate(shares)
