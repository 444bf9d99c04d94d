"""Fitting the weekly profile: first to the traffic feed, if there is one, and then to trips."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import polars as pl
from scipy import sparse

from dseta.model_core.arrays import Floats, Ints
from dseta.model_core.arrays.kernels import kernel
from dseta.model_core.events.calendar import DAY_S, HOUR_S, WEEK_SLOTS, Calendar
from dseta.model_core.events.fields import DRIVER
from dseta.model_core.events.records import SLOT_S, Routes
from dseta.model_core.roads.network import Network, pace_of
from dseta.model_core.roads.places import cells, places
from dseta.model_core.roads.route_shape import TURNS, shape_of
from dseta.model_core.traffic.profile import END_S, Profile, line_keys
from dseta.model_core.traffic.ridge import Term, solve
from dseta.model_core.traffic.trust import SURGE
from dseta.model_core.traffic.week import CURVES, KNOTS

# Weights, in readings, of the belief that a link is like its class and that a knot is like its link.
LINK_PRIOR, KNOT_PRIOR = 2.0, 12.0
WAIT_S = 1.4  # at the end of a link, before any trip is seen
HALF_LIFE_DAYS = 40  # of a trip's weight
LINE_TRIPS = 3  # drive a route before it counts as a fixed line


def reading_weights(flow: Floats) -> Floats:
    """Vehicles on one link in one slot share their luck, so each further one says less."""
    return np.sqrt(np.clip(flow, 0.25, 9))


def fit_feed(network: Network, calendar: Calendar, readings: Iterable[pl.DataFrame]) -> Profile:
    """In one pass over the readings, and in memory that does not grow with their number."""
    blank = Profile.blank(network)
    links = np.zeros((2, len(network), KNOTS.shape[1]), np.float32)  # weighted sums, and weights
    slots = np.zeros((2, WEEK_SLOTS))
    for frame in readings:
        link = frame["link"].to_numpy(writable=True)
        slot = frame["slot"].to_numpy()
        first = slot.min(initial=np.iinfo(np.int32).max)
        distinct, which = np.unique(slot - first, return_inverse=True)
        week_slots = calendar.week_slots((distinct + first) * float(SLOT_S))[which]
        pace = pace_of(frame["speed_kmh"].to_numpy()) - network.free_pace[link]
        _accumulate(links, slots, link, week_slots, pace, reading_weights(frame["flow"].to_numpy()), KNOTS)
    sums, weights = links
    if not weights.any():
        return blank

    # The knots follow the city's rhythm only roughly; the curve adds the detail.
    rhythm = sums.sum(axis=0, dtype=float) + KNOT_PRIOR * sums.sum(dtype=float) / weights.sum(dtype=float)
    rhythm /= weights.sum(axis=0, dtype=float) + KNOT_PRIOR
    seen = np.minimum(slots[1], 100) / 100 / 0.05**2
    observed = slots[0] / np.maximum(slots[1], 1e-6) - KNOTS @ rhythm
    detail = np.linalg.solve((CURVES.T * seen) @ CURVES + np.eye(CURVES.shape[1]), (CURVES.T * seen) @ observed)

    sums = sums - weights * rhythm.astype(np.float32)
    link_sums, link_weights = sums.sum(axis=1), weights.sum(axis=1)
    # Busy links are faster than the unseen ones that lean on these means, so each link counts at most once.
    vote = 1 / (link_weights + LINK_PRIOR)
    level = np.zeros(len(network))
    for group in (_road_kinds(network), places(network).area):
        votes = np.bincount(group, vote * (link_sums - level * link_weights))
        level += (votes / (np.bincount(group, vote * link_weights) + 5))[group]
    level = ((link_sums + LINK_PRIOR * level) * vote).astype(np.float32)
    feed = (sums + KNOT_PRIOR * level[:, None]) / (weights + KNOT_PRIOR)
    return replace(blank, feed=feed, feed_curve=(KNOTS @ rhythm + CURVES @ detail).astype(np.float32))


def fit_trips(
    profile: Profile, network: Network, calendar: Calendar, routes: Routes, duration_s: Floats, trips: int
) -> Profile:
    """A robust ridge regression of log durations. What one link shows is shared with similar links and times."""
    shape, week_slots = shape_of(routes, network), calendar.week_slots(routes.depart)
    pace = profile.paces(network, routes.links, np.repeat(week_slots, np.diff(routes.offsets)))[0]

    def by_link(values: Floats) -> sparse.csr_array:
        return sparse.csr_array((values, routes.links, routes.offsets.astype(np.int32)), (len(routes), len(network)))

    where, each, road = places(network), np.arange(len(network), dtype=np.int32), network.road_class
    area_road, district_road = where.area * 16 + road, where.district * 16 + road
    # A feed has already said most of how each link changes through the day.
    doubt = 0.5 if profile.feed.any() else 1.0
    # A trip's seconds are driving, waiting at the end of each link, and overhead. Beside each grouping of links
    # stands how widely the logarithms of its groups are expected to differ.
    driving = Term.of(
        by_link(np.exp(pace) * network.length_m[routes.links] * shape.share),
        always=[
            (_road_kinds(network), 0.3),
            (where.district, 0.05),
            (where.area, 0.05),
            (area_road, 0.14),
            (area_road * 4 + where.heading, 0.1),
            (cells(where.middle, 150), 0.08),
            (each, 0.35),
        ],
        knots=KNOTS[week_slots],
        at_each_knot=[
            (road, 0.1 * doubt),
            (where.district, 0.05 * doubt),
            (area_road, 0.1 * doubt),
            (district_road * 4 + where.heading, 0.1 * doubt),
            (each, 0.15 * doubt),
        ],
    )
    waiting = Term.of(
        by_link(shape.share * np.float32(WAIT_S)),
        [(0 * each, 1.0), (road * 5 + where.exits, 0.5), (where.area, 0.2), (each, 0.5)],
    )
    turning = Term.of(sparse.csr_array(shape.measures[:, :TURNS] * profile.turn_s), [(np.arange(TURNS), 1.0)])
    around = [(0 * each, 0.1), (road, 0.05), (where.area, 0.06), (where.block, 0.06), (each, 0.09)]
    starting, stopping = (
        Term.of(2 * END_S * _one_each(routes.links[at], len(network)), around)
        for at in (routes.offsets[:-1], routes.offsets[1:] - 1)
    )
    drivers, driver = np.unique(np.append(0, routes.labels[:, DRIVER]), return_inverse=True)
    own = np.arange(len(drivers))
    habit = Term.of(_one_each(driver[1:], len(drivers)), [(own, 0.02)], KNOTS[week_slots], [(own, 0.02)])

    del shape, pace  # 200 MB in a large city
    terms = [driving, waiting, turning, starting, stopping]
    recency = np.exp2((routes.depart - routes.depart.max()) / (HALF_LIFE_DAYS * DAY_S), dtype=np.float32)
    _, hour, counts = np.unique(routes.depart // HOUR_S, return_inverse=True, return_counts=True)
    counting = recency * np.minimum(SURGE * (np.median(counts) + 10) / counts, 1)[hour]  # no hour outvotes the rest
    logarithms, curve = solve(terms, [habit], CURVES, week_slots, np.log(duration_s), counting)
    correction, waits, turns, *ends, habits = logarithms
    usual = np.average(habits[driver[1:]].mean(axis=1), weights=counting).astype(
        np.float32
    )  # so that the sum is that of a usual driver
    level = curve[week_slots].mean() + usual
    return replace(
        profile,
        correction=correction,
        delay_s=WAIT_S * np.exp(waits[:, 0]),
        trip_curve=curve + usual,
        turn_s=profile.turn_s * np.exp(turns[:, 0] + level),
        ends_s=2 * END_S * np.exp(np.hstack(ends) + level),
        usage=np.log1p(np.bincount(routes.links, minlength=len(network)), dtype=np.float32),
        drivers=drivers,
        habits=(habits - usual) * (drivers != 0)[:, None],
        trips=np.array([trips]),
    )


def with_lines(profile: Profile, routes: Routes) -> Profile:
    """With the fixed lines among these routes as driven."""
    keys = line_keys(routes.links[routes.offsets[:-1]], routes.links[routes.offsets[1:] - 1])
    sums = np.add.reduceat(routes.links.astype(np.int64) ** 2, routes.offsets[:-1])  # tells routes apart well enough
    trips = pl.DataFrame({"key": keys, "sum": sums}).with_row_index("row").filter(pl.col("key") > 0)
    alike = (
        trips.with_columns(between=pl.len().over("key")).group_by("key", "sum").agg(pl.min("row", "between"), pl.len())
    )
    found = alike.filter(pl.col("len") >= LINE_TRIPS, 2 * pl.col("len") > pl.col("between")).sort("key")
    lines = routes.take(found["row"].to_numpy().astype(np.int64))
    return replace(
        profile, lines=np.append(0, found["key"]), line_links=lines.links, line_offsets=np.append(0, lines.offsets)
    )


def _one_each(items: Ints, count: int) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(items), np.float32), items, np.arange(len(items) + 1)), (len(items), count))


def _road_kinds(network: Network) -> Ints:
    """Class and speed limit together, since a map's limits are often far from the speeds driven."""
    return network.road_class * 16 + np.minimum(network.free_speed_kmh // 10, 15).astype(np.int32)


@kernel
def _accumulate(
    links: Floats, slots: Floats, link: Ints, week_slots: Ints, pace: Floats, weight: Floats, knots: Floats
) -> None:
    for i, slot in enumerate(week_slots):
        slots[0, slot] += weight[i] * pace[i]
        slots[1, slot] += weight[i]
        for knot in range(knots.shape[1]):
            links[0, link[i], knot] += weight[i] * knots[slot, knot] * pace[i]
            links[1, link[i], knot] += weight[i] * knots[slot, knot]
