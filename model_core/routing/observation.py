"""Taking in trips and readings: each trip becomes examples, with their inputs as they stood when it left."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from dseta.model_core.arrays import Flags, Floats, Ints
from dseta.model_core.events.calendar import Calendar
from dseta.model_core.events.records import Question, Routes, by_estimator, stacked
from dseta.model_core.roads.route_shape import shape_of
from dseta.model_core.routing.questions import examples_of
from dseta.model_core.settings import Ask
from dseta.model_core.traffic.entries import district_entries, feed_entries, trip_entries, vote_entries
from dseta.model_core.traffic.inputs import SHOCK_INPUTS, Inputs, link_time_sum
from dseta.model_core.traffic.live import HINDSIGHT_S, Entries, LiveTraffic
from dseta.model_core.traffic.profile import Profile, Profiles

TRUSTED_PROFILE_TRIPS = 100  # speed limits alone can be too far out to judge a trip by
Parts = list[tuple[Profile, pl.DataFrame]]


@dataclass(frozen=True)
class Observed:
    traffic: LiveTraffic  # with the new entries
    entries: Entries
    examples: pl.DataFrame  # with their inputs and `link_sum_s`


def observe(
    traffic: LiveTraffic,
    profiles: Sequence[tuple[float, Profiles]],
    trips: pl.DataFrame,
    readings: pl.DataFrame,
    since: float,
    ask: Ask | None = None,
) -> Observed:
    """Take in what became known after `since`. `profiles` says from when each pair was served.

    The result is the same whether a span is taken in at once or a slot at a time.
    """
    entries = feed_entries(traffic, readings, profiles[-1][1].driven)
    traffic = traffic.extended(entries, since - HINDSIGHT_S)
    if trips.is_empty():
        return Observed(traffic, entries, pl.DataFrame())
    trips, parts, telling = trips.sort("depart", "trip_id"), [], []
    for at, rows in spans([start for start, _ in profiles], trips["depart"].to_numpy()):
        served = profiles[at][1]
        examples = examples_of(trips[rows], ask, traffic, served.driven)
        parts += _with_profiles(examples, served)
        telling += _with_profiles(_closest(examples), served)
    if not telling:
        return Observed(traffic, entries, pl.DataFrame())

    # Some trips left after others here had arrived, so what they all say of the traffic is noted first.
    votes, distrusted = _votes(traffic, telling)
    traffic = traffic.extended(votes, since - HINDSIGHT_S)
    parts, telling = _without(parts, distrusted), _without(telling, distrusted)
    if not telling:
        return Observed(traffic, {**entries, **votes}, pl.DataFrame())
    witnesses = stacked(_with_inputs(traffic, *part) for part in telling)
    routes = Routes.of(witnesses)
    slowdowns = trip_entries(traffic, witnesses, routes, shape_of(routes, traffic.network).share)
    traffic = traffic.extended(slowdowns, since - HINDSIGHT_S)
    return Observed(traffic, {**entries, **votes, **slowdowns}, stacked(_with_inputs(traffic, *part) for part in parts))


def observe_errors(observed: Observed, outputs: Callable[[Inputs, Calendar], Floats], since: float) -> Observed:
    """With the shocks of districts that the examples reveal, by how far they were from a model's `outputs`."""
    traffic, entries, examples = observed.traffic, dict(observed.entries), observed.examples
    on_record = within_hindsight(examples["depart"].to_numpy(), examples["time"].to_numpy())
    if len(telling := _closest(examples.filter(on_record)).sort("time", "trip_id")):
        inputs = Inputs.of(telling)
        added = district_entries(
            traffic, telling, inputs.routes, outputs(inputs, traffic.calendar) - inputs.of_routes[:, SHOCK_INPUTS]
        )
        traffic, entries = traffic.extended(added, since - HINDSIGHT_S), {**entries, **added}
    if traffic.journals["regions"].size:
        inputs = Inputs.of(examples)
        if (effect := traffic.district_effect(inputs.routes)) is not None:
            examples = examples.with_columns(inputs.shocked(effect * on_record[:, None]).columns())
    return Observed(traffic, entries, examples)


def _closest(examples: pl.DataFrame) -> pl.DataFrame:
    """Each trip's example that says most of the roads: the route driven, or else the one that it was asked about."""
    driven = examples["question"] == Question.DRIVEN
    unrouted = examples["asked"] & ~examples["trip_id"].is_in(examples["trip_id"].filter(driven).implode())
    return examples.filter(driven | unrouted)


def within_hindsight(depart: Floats, known: Floats) -> Flags:
    """Flags the trips whose moment of departure is still on record."""
    return np.asarray(known - depart <= HINDSIGHT_S)


def spans(starts: Sequence[float], depart: Floats) -> list[tuple[int, Ints]]:
    """For each of `starts` that was the latest at some departure, its position and those rows."""
    which = np.maximum(np.searchsorted(starts, depart, "right") - 1, 0)
    return [(at, np.flatnonzero(which == at)) for at in np.unique(which)]


def _with_profiles(examples: pl.DataFrame, served: Profiles) -> Parts:
    return [(profile, part) for profile, part in zip(served, by_estimator(examples), strict=True) if len(part)]


def _votes(traffic: LiveTraffic, witnesses: Parts) -> tuple[Entries, pl.Series]:
    """With the ids of the trips that are distrusted."""
    judged = [(profile, part) for profile, part in witnesses if profile.trips[0] >= TRUSTED_PROFILE_TRIPS]
    if not judged:
        return {}, pl.Series(dtype=pl.String)
    usual_s, routes = [], [Routes.of(part) for _, part in judged]
    for (profile, _), each in zip(judged, routes, strict=True):
        shape, week_slots = shape_of(each, traffic.network), traffic.calendar.week_slots(each.depart)
        usual_s.append(profile.usual_s(traffic.network, each, shape, week_slots))
    trips = stacked(part for _, part in judged)
    entries, trusted = vote_entries(traffic, trips, Routes.joined(routes), np.concatenate(usual_s))
    return entries, trips["trip_id"].filter(~trusted)


def _without(parts: Parts, ids: pl.Series) -> Parts:
    if ids.is_empty():
        return parts
    left = ((profile, part.filter(~pl.col("trip_id").is_in(ids.implode()))) for profile, part in parts)
    return [(profile, part) for profile, part in left if len(part)]


def _with_inputs(traffic: LiveTraffic, profile: Profile, examples: pl.DataFrame) -> pl.DataFrame:
    shape = shape_of(routes := Routes.of(examples), traffic.network)
    inputs, forgotten = (
        traffic.inputs(profile, routes, shape),
        ~within_hindsight(routes.depart, examples["time"].to_numpy()),
    )
    inputs = inputs.without_live(forgotten) if forgotten.any() else inputs
    return examples.hstack(
        [*inputs.columns(), pl.Series("link_sum_s", link_time_sum(traffic.network, inputs, shape.share))]
    )
