"""Profiles from the stored days, and inputs for a history that no profile was serving when it happened."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby

import polars as pl

from dseta.model_core.events.calendar import HOUR_S, Calendar
from dseta.model_core.events.records import QUERIES, Routes, stacked
from dseta.model_core.roads.network import Network
from dseta.model_core.traffic.live import LiveTraffic
from dseta.model_core.traffic.observation import beyond_any_jam, observe
from dseta.model_core.traffic.profile import Profile
from dseta.model_core.traffic.profile_fit import fit_feed, fit_trips
from dseta.model_core.training.history import History, Segment, latest, trip_count

FOLDS = 8
FEED_DAYS = 28
FEWEST_TRIPS, PROFILE_TRIPS = 20, 150_000  # with fewer, one odd trip would set the pace of the whole city


def fit_profile(network: Network, calendar: Calendar, history: History, segments: Sequence[Segment]) -> Profile:
    sound = [segment for segment in segments if not segment.quarantined]
    recent = (segment for segment in sound if segment.day > sound[-1].day - FEED_DAYS)
    profile = fit_feed(network, calendar, map(history.readings, recent))
    # Where a week has more trips than that, a share of each hour's stands for them.
    week = [segment for segment in sound if segment.day > sound[-1].day - 7]
    chosen = max(week, latest(sound, PROFILE_TRIPS), key=len)
    every = max(round(trip_count(chosen) / PROFILE_TRIPS), 1)
    frames = (history.trips(each, [*QUERIES, "duration_s"]).gather_every(every) for each in chosen if each.trips)
    if trip_count(chosen) < FEWEST_TRIPS:
        return profile
    trips = stacked(frames)
    routes, duration_s = Routes.of(trips), trips["duration_s"].to_numpy()
    del trips
    return fit_trips(profile, network, calendar, routes, duration_s)


def cross_fit(
    network: Network, calendar: Calendar, history: History, segments: Sequence[Segment], tick: Callable[[], None]
) -> list[Segment]:
    """Live through the history again, each day under a profile that was fitted without it, and store the new inputs.

    Inputs from a profile that holds a trip's own duration would teach the model to trust the profile too much.
    Returns the segments, with those that now prove to be broken quarantined.
    """
    by_day = len({segment.day for segment in segments}) > 3

    def fold(segment: Segment) -> int:
        return (calendar.day(segment.end - 1) if by_day else segment.end // HOUR_S) % FOLDS

    profiles = {}
    for left_out in sorted(set(map(fold, segments))):
        tick()
        profiles[left_out] = fit_profile(network, calendar, history, [s for s in segments if fold(s) != left_out])

    traffic, judged = LiveTraffic.empty(network, calendar), []
    for end, hour in groupby(segments, lambda segment: segment.end):
        tick()
        *late, current = parts = list(hour)
        frames = [history.trips(part).with_columns(day=part.day) for part in parts if part.trips]
        trips = stacked(frames) if frames else pl.DataFrame()
        observed = observe(traffic, [(0, profiles[fold(current)])], trips, history.readings(current), end - HOUR_S)
        traffic = observed.traffic
        for part in (*late, current):
            if part.trips:
                trips = observed.trips.filter(day=part.day).drop("day")
                part = replace(part, quarantined=part.quarantined or beyond_any_jam(trips) is not None)
                history.rewrite(part, trips)
            judged.append(part)
    return judged
