"""Fitting the weekly profile: first to the traffic feed, if there is one, and then to trips."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
from scipy import optimize, sparse

from model_core.arrays import Floats, Ints, kernel
from model_core.calendar import WEEK_SLOTS, Calendar
from model_core.network import Network, pace_of
from model_core.places import cells, places
from model_core.profile import Profile
from model_core.records import SLOT_S, Routes
from model_core.route_shape import TURNS, shape_of
from model_core.week import CURVES, KNOTS

# Weights, in readings, of the belief that a link is like its class and that a knot is like its link.
LINK_PRIOR, KNOT_PRIOR = 2.0, 12.0
TRIP_NOISE = 0.18  # of the logarithm of a duration
ITERATIONS = 60
SD = dict(cls=0.3, d=0.06, a=0.06, ac=0.18, f=0.1, link=0.38, delay=0.5, ld=0.45, wn=0.45, wa=0.15, w0=0.7, o=1.0)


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


def fit_trips(profile: Profile, network: Network, calendar: Calendar, routes: Routes, duration_s: Floats) -> Profile:
    """A robust ridge regression of log durations. Each link's correction is shared with similar links nearby."""
    if not len(routes):
        return profile
    shape, week_slots = shape_of(routes, network), calendar.week_slots(routes.depart)
    used, columns = np.unique(routes.links, return_inverse=True)
    pace = profile.feed_pace(network, routes.links, np.repeat(week_slots, np.diff(routes.offsets)))

    def by_link(values: Floats) -> sparse.csr_array:
        return sparse.csr_array(
            (values, columns.astype(np.int32), routes.offsets.astype(np.int32)), (len(routes), len(used))
        )

    # A trip's seconds are driving, waiting at the end of each link, and overhead. Each is a sum of log-normal terms.
    where, each = places(network), np.arange(len(network))
    driving = _Term.of(
        by_link(np.exp(pace) * network.length_m[routes.links] * shape.share),
        used,
        (_road_kinds(network), SD["cls"]),
        (where.district, SD["d"]),
        (where.area, SD["a"]),
        (where.area * 16 + network.road_class, SD["ac"]),
        (cells(where.middle, 150), SD["f"]),
        (each, SD["link"]),
    )
    waiting = _Term.of(
        by_link(shape.share * np.float32(SD["w0"])),
        used,
        (each * 0, 1.0),
        (network.road_class * 5 + where.exits, SD["delay"]),
        (where.area, SD["wa"]),
        (network.nodes[1], SD["wn"]),
        (each, SD["ld"]),
    )
    counts = np.column_stack([shape.measures[:, :TURNS], np.ones(len(routes), np.float32)])
    usual_s, kinds = profile.overhead_s + 0.3, np.arange(TURNS + 1)
    overhead = _Term.of(sparse.csr_array(counts * usual_s), kinds, (kinds, SD["o"]))
    terms = [driving, waiting, overhead]

    *effects, curve = _solve(terms, week_slots, np.log(duration_s))
    correction, waits, overheads = (term.groups @ effect for term, effect in zip(terms, effects, strict=True))
    trip_curve = (CURVES @ curve).astype(np.float32)
    return replace(
        profile,
        correction=correction.astype(np.float32),
        delay_s=(SD["w0"] * np.exp(waits)).astype(np.float32),
        trip_curve=trip_curve,
        overhead_s=(usual_s * np.exp(overheads + trip_curve[week_slots].mean())).astype(np.float32),
        trips=np.array([len(routes)]),
    )


@dataclass(frozen=True)
class _Term:
    """Adds `seconds @ exp(sharing @ effects)` to each trip, where each effect is a standard normal a priori."""

    seconds: sparse.csr_array  # [trips, used items]
    groups: sparse.csr_array  # [all items, effects]
    sharing: sparse.csr_array  # [used items, effects]

    @classmethod
    def of(cls, seconds: sparse.csr_array, used: Ints, *groupings: tuple[Ints, float]) -> Self:
        """Each grouping gives every item's group, and how widely the logarithms of such groups differ."""
        blocks = []
        for group, spread in groupings:
            block = sparse.csr_array((np.full(len(group), spread), group, np.arange(len(group) + 1)))
            blocks.append(block[:, np.unique(group[used])])
        groups = sparse.hstack(blocks, format="csr")
        return cls(seconds, groups, groups[used])


def _solve(terms: list[_Term], week_slots: Ints, target: Floats) -> list[Floats]:
    """The likeliest effects of each term, and last the coefficients of the weekly curve."""
    parts = np.cumsum([term.sharing.shape[1] for term in terms])
    # Scaling each unknown by its curvature lets rare links and whole classes converge together.
    sample = slice(None, None, len(target) // 10_000 + 1)
    per_trip = 1 / sum(term.seconds[sample].sum(axis=1) for term in terms)[:, None]
    curvature = [
        ((term.seconds[sample] * per_trip) @ term.sharing).power(2).sum(axis=0) * sample.step for term in terms
    ]
    curvature.append(np.bincount(week_slots, minlength=WEEK_SLOTS) @ CURVES**2)
    scale = 1 / np.sqrt(1 + np.concatenate(curvature) / TRIP_NOISE**2)

    def loss(scaled: Floats) -> tuple[float, Floats]:
        unknowns = scaled * scale
        *effects, curve = np.split(unknowns, parts)
        factors = [
            np.exp(np.clip(t.sharing @ e, -9, 9)).astype(np.float32) for t, e in zip(terms, effects, strict=True)
        ]
        total_s = sum(term.seconds @ factor for term, factor in zip(terms, factors, strict=True))
        error = (np.log(total_s) + (CURVES @ curve)[week_slots] - target) / TRIP_NOISE
        softened = np.sqrt(1 + error**2)  # pseudo-Huber, so that a few wild trips count for little
        slope = 2 * error / softened / TRIP_NOISE
        per_second = (slope / total_s).astype(np.float32)
        gradient = [(f * (per_second @ t.seconds)) @ t.sharing for t, f in zip(terms, factors, strict=True)]
        gradient.append(np.bincount(week_slots, slope, WEEK_SLOTS) @ CURVES)
        return 2 * softened.sum() + unknowns @ unknowns / 2, (np.concatenate(gradient) + unknowns) * scale

    found = optimize.minimize(loss, np.zeros(len(scale)), jac=True, method="L-BFGS-B", options={"maxiter": ITERATIONS})
    return np.split(found.x * scale, parts)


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
