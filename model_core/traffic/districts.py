"""Shocks in a part of the city, found by a spatial scan of how far recent trips were from their answers.

The regions are squares of several sizes, the smaller ones also for each direction of travel. The one whose trips
agree most clearly on a large error takes a factor, and the scan goes on with the error that is left.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from dseta.model_core.arrays import Array, Flags, Floats, Ints
from dseta.model_core.arrays.kernels import kernel
from dseta.model_core.events.records import SLOT_S, Routes
from dseta.model_core.roads.network import Network, per_network
from dseta.model_core.roads.places import CELLS, cells, places
from dseta.model_core.roads.route_shape import shape_of
from dseta.model_core.traffic.journal import ENTRY, SLOT_MIN, Journal

PATCHES = 4 * CELLS  # each is an area and a heading
# The side of a square and its shift, in areas; and whether it is for one heading.
SCALES = (1, 0, 1), (1, 0, 0), (2, 0, 1), (2, 0, 0), (2, 1, 0), (4, 0, 0), (4, 2, 0), (8, 0, 0), (128, 0, 0)
REGIONS = len(SCALES) * PATCHES

WINDOW_MIN = 180
HALF_LIFE_MIN, HALF_LIFE_TRIPS = 20, 80  # of a trip's evidence: the longer of the two
FADING = np.interp(np.arange(0, 120, SLOT_MIN), [45, 120], [1, 0])  # of the latest scan
SIGNIFICANT, FURTHER = 5.0, 3.0  # in standard errors: for the first region, and for the others
LINGERING = 1.25  # a factor on the significance of a region that the last scan chose
LEAST_ERROR = 0.15  # with many trips, even a slight one is significant
LOUDEST = 2.3  # in standard deviations, so one wild trip is no shock
CITY_MOVED = 0.35  # a trip that left under quite another level of the whole city says nothing of a part
OWN_TRIPS = 4  # of one driver, beyond which they are not independent
STEPS, STEP_SIZE = 100, 0.35
QUICKEST = 0.25  # of the model's own time
WIDENING = 0.8  # of the interval, for each unit of slowdown


def _regions() -> Ints:
    """[PATCHES, SCALES]"""
    area, heading = np.divmod(np.arange(PATCHES), 4)
    corner = np.stack(np.divmod(area, 128), axis=1)
    squares = (4 * cells(corner + shift, side) + heading * directed for side, shift, directed in SCALES)
    return np.stack([scale * PATCHES + square for scale, square in enumerate(squares)], axis=1, dtype=np.int32)


REGIONS_OF = _regions()


@per_network
def patches(network: Network) -> Ints:
    return 4 * places(network).area + places(network).heading


def _free_s(network: Network, routes: Routes) -> Floats:
    return np.asarray(
        shape_of(routes, network).share * network.length_m[routes.links] / network.free_speed_kmh[routes.links] + 1e-3
    )


def evidence_of(network: Network, routes: Routes, heads: Array) -> Array:
    """Journal entries: each trip's head, and then its share in each patch that it drove.

    A head has the driver as its key, the slot of the departure, the logarithm of the trip's time over its answer less
    any shock, and as its weight minus the standard deviation that the answer allowed. They come in order of `known`.
    """
    seconds, trips = _free_s(network, routes), np.arange(len(routes))
    driven = csr_array((seconds, patches(network)[routes.links], routes.offsets.copy()), (len(routes), PATCHES))
    driven.sum_duplicates()
    owner = trips.repeat(np.diff(driven.indptr))
    entries = heads[owner]
    entries["key"], entries["weight"] = driven.indices, driven.data / driven.sum(axis=1)[owner]
    return np.insert(entries, driven.indptr[:-1], heads)


def scan(earlier: Array, added: Array, shocks: Array, city_level: Callable[[Floats], Floats]) -> Array:
    """What follows `shocks`: a scan at the first arrival of each slot, of the `added` evidence.

    It has an entry for each region with a shock, of its factor less 1. A lone 0 says that they are all over.
    """
    evidence = np.concatenate([earlier, added])
    is_head = evidence["weight"] < 0
    heads, parts, owner = evidence[is_head], evidence[~is_head], is_head.cumsum()[~is_head] - 1
    keys, columns = np.unique(REGIONS_OF[parts["key"]], return_inverse=True)
    shares = csr_array((parts["weight"].repeat(len(SCALES)), (owner.repeat(len(SCALES)), columns.ravel())))
    known, levels = heads["known"].copy(), city_level(heads["slot"] * float(SLOT_S))
    minutes = known[(np.diff(known // SLOT_MIN, prepend=0) > 0) & (np.flatnonzero(is_head) >= len(earlier))]
    found, latest = [], shocks[(shocks["known"] == shocks["known"][-1:]) & (shocks["value"] != 0)]["key"]
    for minute, level in zip(minutes.tolist(), city_level(minutes * 60.0).tolist(), strict=True):
        first, stop = np.searchsorted(known, [minute - WINDOW_MIN, minute], "right")
        trips = heads[first:stop]
        age_min = minute - (trips["known"] + trips["slot"] * SLOT_MIN) / 2
        half_lives = age_min / max(HALF_LIFE_MIN, minute - trips["known"][-HALF_LIFE_TRIPS:][0])
        telling = (age_min < WINDOW_MIN) & (half_lives < 4.5) & (abs(levels[first:stop] - level) < CITY_MOVED)
        drivers, driver, counts = np.unique(trips["key"], return_inverse=True, return_counts=True)
        crowding = np.where(drivers, np.maximum(counts / OWN_TRIPS, 1), 1)[driver]
        weights = telling * np.exp2(-half_lives) / crowding
        given = shares.indptr[first : stop + 1], shares.indices, shares.data
        factors = _fit(
            *given, trips["value"].astype(float) - level, -trips["weight"], weights, crowding, np.isin(keys, latest)
        )
        regions = [(keys[at], factors[at]) for at in np.flatnonzero(factors)] or [(0, 0)] * min(len(latest), 1)
        found += [(key, minute, minute // SLOT_MIN, factor, 1) for key, factor in regions]
        latest = keys[factors != 0]
    return np.array(found, ENTRY)


@kernel
def _fit(
    offsets: Ints,
    regions: Ints,
    shares: Floats,
    errors: Floats,
    deviations: Floats,
    weights: Floats,
    crowding: Floats,
    suspected: Flags,
) -> Floats:
    """Forward stagewise regression of the errors on the shares."""
    factors, explained = np.zeros(len(suspected)), np.ones(len(errors))
    for step in range(STEPS):
        evidence, variance, pull, mass = np.zeros((4, len(suspected)))
        for trip, error in enumerate(errors):
            left, loudest = error - np.log(max(explained[trip], QUICKEST)), LOUDEST * deviations[trip]
            for at in range(offsets[trip], offsets[trip + 1]):
                region, share = regions[at], shares[at] / max(explained[trip], QUICKEST)
                weight = weights[trip] * share
                evidence[region] += weight * min(max(left, -loudest), loudest) / deviations[trip] ** 2
                variance[region] += crowding[trip] * (weight / deviations[trip]) ** 2
                pull[region] += weight * min(max(left, -0.7), 0.7)
                mass[region] += weight * share
        moves = pull / (mass + 0.05)
        fitted = factors != 0
        fitted[-1] = step > 0  # the last is the whole city, which makes up for what the others take
        bonus = np.where(fitted, 2.0, np.where(suspected, LINGERING, 1.0) * (np.abs(moves) > LEAST_ERROR))
        scores = bonus * np.abs(evidence) / np.sqrt(variance + 1e-9)
        best = np.argmax(scores)
        if scores[best] < (FURTHER if step else SIGNIFICANT):
            break
        factors[best] += STEP_SIZE * moves[best]
        for trip in range(len(errors)):
            for at in range(offsets[trip], offsets[trip + 1]):
                if regions[at] == best:
                    explained[trip] += STEP_SIZE * moves[best] * shares[at]
    return factors


def link_factors(journal: Journal, network: Network, end: int) -> Floats:
    """Each link's factor against the typical link's, on average over the half hour before `end`."""
    shocks = journal.since(end - 6 * SLOT_S)
    shocks = shocks[shocks["known"] <= end // 60]
    if not len(shocks):
        return np.ones(len(network))
    extra = np.bincount(shocks["key"], shocks["value"], REGIONS) / 6
    factors = np.maximum(1 + extra[REGIONS_OF].sum(axis=1), QUICKEST)[patches(network)]
    return np.asarray(factors / np.median(factors))


def effect(shocks: Array, network: Network, routes: Routes) -> Floats:
    """[routes, 3]: what to add to a model's outputs."""
    scans, starts = np.unique(shocks["known"], return_index=True)
    latest = np.searchsorted(scans, routes.depart / 60, "right") - 1
    age = (routes.depart // SLOT_S - scans[latest] // SLOT_MIN).astype(np.int64).clip(0, len(FADING))
    given = routes.offsets, patches(network)[routes.links], _free_s(network, routes)
    found = shocks["key"].copy(), shocks["value"].copy(), np.append(starts, len(shocks))
    extra = _extra_shares(*given, latest, *found, REGIONS_OF) * np.append(FADING, 0)[age]
    level = np.log(np.maximum(1 + extra, QUICKEST))
    widening = WIDENING * np.minimum(abs(level), 1)
    return np.stack([level, widening, widening], axis=1, dtype=np.float32)


@kernel
def _extra_shares(
    offsets: Ints, patches: Ints, seconds: Floats, scans: Ints, keys: Ints, values: Floats, starts: Ints, regions: Ints
) -> Floats:
    extra = np.zeros(len(scans))
    for route, scan in enumerate(scans):
        if scan < 0:
            continue
        first, shocked, patch, factor = starts[scan], keys[starts[scan] : starts[scan + 1]], -1, 0.0
        for at in range(offsets[route], offsets[route + 1]):
            if patches[at] != patch:
                patch, factor = patches[at], 0.0
                for region in regions[patch]:
                    place = min(np.searchsorted(shocked, region), len(shocked) - 1)
                    factor += values[first + place] * (shocked[place] == region)
            extra[route] += factor * seconds[at]
        extra[route] /= seconds[offsets[route] : offsets[route + 1]].sum()
    return extra
