"""Taking in trips and readings: each trip becomes examples, with their inputs as they stood when it left."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from dseta.model_core.arrays import Flags, Floats, Ints
from dseta.model_core.events.calendar import Calendar
from dseta.model_core.events.records import Question, Routes, stacked
from dseta.model_core.roads.route_shape import shape_of
from dseta.model_core.routing.questions import examples_of
from dseta.model_core.settings import Ask
from dseta.model_core.traffic.entries import (
    Arrivals,
    district_entries,
    error_entries,
    feed_entries,
    trip_entries,
    vote_entries,
)
from dseta.model_core.traffic.inputs import SHOCK_INPUTS, Inputs, link_time_sum
from dseta.model_core.traffic.live import HINDSIGHT_S, Entries, LiveTraffic
from dseta.model_core.traffic.profile import Profile, Profiles

TRUSTED_PROFILE_TRIPS = 100  # speed limits alone can be too far out to judge a trip by


@dataclass(frozen=True)
class Observed:
    traffic: LiveTraffic  # with the new entries
    entries: Entries
    examples: pl.DataFrame  # with their inputs and `link_sum_s`

    def extended(self, entries: Entries, since: float) -> Observed:
        traffic = self.traffic.extended(entries, since - HINDSIGHT_S)
        return Observed(traffic, {**self.entries, **entries}, self.examples)


class _Part(NamedTuple):
    """The rows of the examples that one profile serves."""

    profile: Profile
    rows: Ints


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
    seen = Observed(traffic, {}, pl.DataFrame()).extended(
        feed_entries(traffic, readings, profiles[-1][1].driven), since
    )
    if trips.is_empty():
        return seen
    examples, parts = _examples(seen.traffic, profiles, trips.sort("depart", "trip_id"), ask)
    arrivals, closest = _arrivals(examples, Routes.of(examples)), _closest(examples)

    # Some trips left after others here had arrived, so what they all say of the traffic is noted first.
    trusted = np.ones(len(examples), bool)
    if judged := [part for part in _among(parts, closest) if part.profile.trips[0] >= TRUSTED_PROFILE_TRIPS]:
        usual_s = np.concatenate([_usual_s(traffic, profile, arrivals.routes.take(rows)) for profile, rows in judged])
        votes, believed = vote_entries(seen.traffic, arrivals.take(voters := _rows(judged)), usual_s)
        seen, trusted = seen.extended(votes, since), ~_same_trip(examples, voters[~believed])
    if not (witnesses := _among(parts, closest & trusted)):
        return seen
    _, link_sum_s = _inputs(seen.traffic.only("link_feed", "shocks"), arrivals, witnesses)
    seen = seen.extended(trip_entries(seen.traffic, arrivals.take(_rows(witnesses)), link_sum_s), since)

    inputs, link_sum_s = _inputs(seen.traffic, arrivals, _among(parts, trusted))
    examples = examples if trusted.all() else examples.filter(trusted)
    return replace(seen, examples=examples.hstack([*inputs.columns(), pl.Series("link_sum_s", link_sum_s)]))


def observe_errors(
    observed: Observed, outputs: Callable[[Inputs, Calendar], Floats], since: float
) -> tuple[Observed, Inputs]:
    """With the shocks of districts that the examples reveal, by how far they were from a model's `outputs`."""
    examples, inputs = observed.examples, Inputs.of(observed.examples)
    arrivals = _arrivals(examples, inputs.routes)
    on_record = within_hindsight(inputs.routes.depart, arrivals.known)
    if len(rows := np.flatnonzero(_closest(examples) & on_record)):
        rows = rows[examples["trip_id"].gather(rows).arg_sort().to_numpy()]
        telling = inputs.take(rows := rows[arrivals.known[rows].argsort(kind="stable")])
        unshocked = outputs(telling, observed.traffic.calendar) - telling.of_routes[:, SHOCK_INPUTS]
        if errors := error_entries(observed.traffic, arrivals.take(rows), unshocked):
            observed = observed.extended(errors, since)
            observed = observed.extended(district_entries(observed.traffic, errors["drivers_errors"]), since)
    if (effect := observed.traffic.district_effect(inputs.routes)) is not None:
        inputs = inputs.shocked(effect * on_record[:, None])
        observed = replace(observed, examples=examples.with_columns(inputs.columns()))
    return observed, inputs


def _examples(
    traffic: LiveTraffic, profiles: Sequence[tuple[float, Profiles]], trips: pl.DataFrame, ask: Ask | None
) -> tuple[pl.DataFrame, list[_Part]]:
    """The trips come in order of departure. The parts' rows, one part after another, are in order too."""
    frames: list[pl.DataFrame] = []
    parts: list[_Part] = []
    for at, rows in spans([start for start, _ in profiles], trips["depart"].to_numpy()):
        served, first = profiles[at][1], sum(map(len, frames))
        frames.append(examples_of(trips[rows[0] : rows[-1] + 1], ask, traffic, served.driven))
        driven = frames[-1]["question"].to_numpy() == Question.DRIVEN  # these come last
        parts += map(_Part, served, (first + np.flatnonzero(which) for which in (~driven, driven)), strict=True)
    return stacked(frames), parts


def _arrivals(examples: pl.DataFrame, routes: Routes) -> Arrivals:
    return Arrivals(routes, examples["time"].to_numpy(), examples["duration_s"].to_numpy())


def _closest(examples: pl.DataFrame) -> Flags:
    """Each trip's example that says most of the roads: the route driven, or else the one that it was asked about."""
    driven = examples["question"].to_numpy() == Question.DRIVEN
    return np.asarray(driven | (examples["asked"].to_numpy() & ~_same_trip(examples, np.flatnonzero(driven))))


def _same_trip(examples: pl.DataFrame, rows: Ints) -> Flags:
    """Flags the examples of the trips that `rows` are of."""
    if not len(rows):
        return np.zeros(len(examples), bool)
    return examples["trip_id"].is_in(examples["trip_id"].gather(rows).implode()).to_numpy()


def within_hindsight(depart: Floats, known: Floats) -> Flags:
    """Flags the trips whose moment of departure is still on record."""
    return np.asarray(known - depart <= HINDSIGHT_S)


def spans(starts: Sequence[float], depart: Floats) -> list[tuple[int, Ints]]:
    """For each of `starts` that was the latest at some departure, its position and those rows."""
    which = np.maximum(np.searchsorted(starts, depart, "right") - 1, 0)
    return [(at, np.flatnonzero(which == at)) for at in np.unique(which)]


def _among(parts: Sequence[_Part], which: Flags) -> list[_Part]:
    return [_Part(profile, rows[which[rows]]) for profile, rows in parts if which[rows].any()]


def _rows(parts: Sequence[_Part]) -> Ints:
    return np.concatenate([part.rows for part in parts])


def _usual_s(traffic: LiveTraffic, profile: Profile, routes: Routes) -> Floats:
    shape = shape_of(routes, traffic.network)
    return profile.usual_s(traffic.network, routes, shape, traffic.calendar.week_slots(routes.depart))


def _inputs(traffic: LiveTraffic, arrivals: Arrivals, parts: Sequence[_Part]) -> tuple[Inputs, Floats]:
    """With their link-time sums."""
    found, sums = [], []
    for profile, rows in parts:
        shape = shape_of(routes := arrivals.routes.take(rows), traffic.network)
        inputs, forgotten = (
            traffic.inputs(profile, routes, shape),
            ~within_hindsight(routes.depart, arrivals.known[rows]),
        )
        found.append(inputs.without_live(forgotten) if forgotten.any() else inputs)
        sums.append(link_time_sum(traffic.network, found[-1], shape.share))
    return Inputs.joined(found), np.concatenate(sums)
