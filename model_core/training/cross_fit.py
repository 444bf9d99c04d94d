"""Profiles from the stored days, and examples for a history that no profile was serving when it happened."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import polars as pl

from dseta.model_core.events.calendar import HOUR_S
from dseta.model_core.events.fields import LABELS, NUMBERS
from dseta.model_core.events.records import READINGS, Routes, stacked
from dseta.model_core.routing.observation import observe
from dseta.model_core.traffic.live import LiveTraffic
from dseta.model_core.traffic.profile import Profile, Profiles
from dseta.model_core.traffic.profile_fit import fit_feed, fit_trips, with_lines
from dseta.model_core.training.context import TrainingContext
from dseta.model_core.training.history import Segment, estimator_count, example_count, lack_examples, trip_count
from dseta.model_core.training.quarantine import Findings

FOLDS, FEWER_FOLDS, PLENTY_TRIPS = 8, 4, 50_000  # with plenty of trips, three quarters give nearly the same profile
FEED_DAYS = 28
FEWEST_TRIPS, PROFILE_TRIPS = 20, 150_000  # with fewer, one odd trip would set the pace of the whole city
SPAN_TRIPS = 500  # hours with fewer are lived through together
_COLUMNS = ["depart", "duration_s", "links", *LABELS, *NUMBERS]


def fit_profiles(context: TrainingContext, count: int) -> list[Profile]:
    """For each of `count` estimators."""
    feed = _fit_feed(context)
    return context.side_by_side(lambda driven: _fit_trips(replace(context, driven=bool(driven)), feed), range(count))


def _fit_feed(context: TrainingContext) -> Profile:
    recent = (segment for segment in context.segments if segment.day > context.segments[-1].day - FEED_DAYS)
    typical = (segment for segment in recent if not (segment.level or segment.feed_contradicted))
    return fit_feed(context.network, context.calendar, map(context.history.readings, typical))


def _fit_trips(context: TrainingContext, feed: Profile) -> Profile:
    context.tick()
    # Where a week has more trips than that, a share of each hour's stands for them.
    week = [segment for segment in context.segments if segment.day > context.segments[-1].day - 7]
    chosen = max(week, context.latest(PROFILE_TRIPS), key=context.count)
    if context.count(chosen) < FEWEST_TRIPS or trip_count(chosen) < FEWEST_TRIPS:
        return feed
    every = max(round(trip_count(chosen) / PROFILE_TRIPS), 1)
    examples = stacked(frame.gather_every(every) if every > 1 else frame for frame in context.frames(chosen, _COLUMNS))
    routes, duration_s = Routes.of(examples.select(_COLUMNS)), examples["duration_s"].to_numpy()
    del examples
    profile = fit_trips(feed, context.network, context.calendar, routes, duration_s, trip_count(chosen) // every)
    return with_lines(profile, routes) if context.driven else profile


def rerouted(context: TrainingContext) -> TrainingContext:
    """With examples made anew, on routes that are found as the stored days suggest. Format 1 gains its first ones."""
    context = replace(context, driven=estimator_count(context.segments) > 1)
    profile = _fit_trips(context, _fit_feed(context))
    return replace(context, segments=list(_relived(context, lambda _: Profiles(profile, profile))), driven=False)


def cross_fit(context: TrainingContext) -> TrainingContext:
    """Live through the history again, each day under profiles that were fitted without it, and store the new examples.

    Inputs from a profile that holds a trip's own duration would teach the model to trust the profile too much.
    The segments that now prove to be unusual are quarantined, and left out.
    """
    # Examples from two points were routed before anything was known of the roads, which would mislead the profiles.
    mostly_driven = 2 * example_count(context.segments, driven=True) > trip_count(context.segments)
    if lack_examples(context.segments) or context.settings.ask == "points" or not mostly_driven:
        context = rerouted(context)
    by_day, count = len({segment.day for segment in context.segments}) > 3, estimator_count(context.segments)
    folds = FOLDS if trip_count(context.segments) < PLENTY_TRIPS else FEWER_FOLDS

    def fold(segment: Segment) -> int:
        return (context.calendar.day(segment.end - 1) if by_day else segment.end // HOUR_S) % folds

    def without(left_out: int) -> Profiles:
        others = replace(context, segments=[segment for segment in context.segments if fold(segment) != left_out])
        feed = _fit_feed(others)
        fitted = [_fit_trips(replace(others, driven=bool(driven)), feed) for driven in range(count)]
        return Profiles(fitted[0], fitted[-1])

    present = sorted(set(map(fold, context.segments)))
    profiles = dict(zip(present, context.side_by_side(without, present), strict=True))
    judged = _relived(context, lambda segment: profiles[fold(segment)], judging=True)
    return replace(context, segments=[segment for segment in judged if not segment.quarantined])


def _relived(
    context: TrainingContext, served: Callable[[Segment], Profiles], judging: bool = False
) -> Iterator[Segment]:
    history, traffic = context.history, LiveTraffic.empty(context.network, context.calendar)
    stored_s = context.segments[-1].end - context.segments[0].end if context.segments else 0
    for span in _spans(context.segments, served):
        context.tick()
        trips = stacked([_at_usual_level(history.trips(each), each) for each in span if each.trips] or [pl.DataFrame()])
        readings = stacked([READINGS.to_frame(), *(_at_usual_level(history.readings(each), each) for each in span)])
        observed = observe(traffic, [(0, served(span[0]))], trips, readings, span[0].end - HOUR_S, context.settings.ask)
        traffic, parts = observed.traffic, {}
        if len(examples := observed.examples):
            owners = pl.Series([at for at, segment in enumerate(span) for _ in range(segment.trips)])
            owner = examples["trip_id"].replace_strict(trips["trip_id"], owners)
            parts = {at: part for (at,), part in examples.group_by(owner.alias("segment"))}
        for at, segment in enumerate(span):
            part = parts.get(at, examples.clear())
            judged = Findings.of(traffic, segment.end).marked(segment, stored_s) if judging else segment
            yield history.rewrite(judged, part) if segment.trips else segment


def _at_usual_level(rows: pl.DataFrame, segment: Segment) -> pl.DataFrame:
    """Trips or readings from before a lasting change, as they would be now."""
    if not segment.level:
        return rows
    slower = math.exp(segment.level)
    return rows.with_columns(pl.col("duration_s") / slower if "duration_s" in rows else pl.col("speed_kmh") * slower)


def _spans(segments: Sequence[Segment], served: Callable[[Segment], Profiles]) -> Iterator[list[Segment]]:
    """Whole hours under one pair of profiles, and at most a day of them."""
    span: list[Segment] = []
    for _, group in groupby(segments, lambda segment: segment.end):
        hour = list(group)
        full = trip_count(span) >= SPAN_TRIPS or len(span) >= 24
        if span and (full or served(hour[0]).driven is not served(span[0]).driven):
            yield span
            span = []
        span += hour
    if span:
        yield span
