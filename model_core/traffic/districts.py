"""Shocks in a part of the city, found by a spatial scan of how far recent trips were from their answers.

The regions are squares of several sizes, the smaller ones also for each direction of travel. The one whose trips
agree most clearly on a large error takes a factor, and the scan goes on with the error that is left.
"""

from collections.abc import Callable

import numpy as np
import scipy  # which imports `sparse` on first use, as no worker needs it

from dseta.model_core.arrays import Array, Flags, Floats, Index, Ints
from dseta.model_core.arrays.kernels import inlined, kernel
from dseta.model_core.events.records import SLOT_S, Routes
from dseta.model_core.roads.network import Network, per_network
from dseta.model_core.roads.places import CELLS, cells, places
from dseta.model_core.roads.route_shape import end_shares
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
FITTED = 2.0  # and on that of one which this scan has chosen
LEAST_ERROR = 0.15  # with many trips, even a slight one is significant
LOUDEST = 2.3  # in standard deviations, so one wild trip is no shock
CITY_MOVED = 0.35  # a trip that left under quite another level of the whole city says nothing of a part
OWN_TRIPS = 4  # of one driver, beyond which they are not independent
STEPS, STEP_SIZE = 100, 0.35
SETTLED = 1e-4  # after a step this small, the same region would be chosen again and again
QUICKEST = 0.25  # of the model's own time
WIDENING = 0.8  # of the interval, for each unit of slowdown

Sparse = tuple[Ints, Ints, Floats]  # compressed rows: offsets, columns and values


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


@per_network
def _present_patches(network: Network) -> tuple[Ints, Ints]:
    return np.unique_inverse(patches(network))


def _free_s(network: Network, routes: Routes) -> Floats:
    return np.asarray(end_shares(routes, network) * _whole_free_s(network).take(routes.links) + 1e-3)


@per_network
def _whole_free_s(network: Network) -> Floats:
    return np.asarray(network.length_m / network.free_speed_kmh)


def evidence_of(network: Network, routes: Routes, heads: Array) -> Array:
    """Journal entries: each trip's head, and then its share in each patch that it drove.

    A head has the driver as its key, the slot of the departure, the logarithm of the trip's time over its answer less
    any shock, and as its weight minus the standard deviation that the answer allowed. They come in order of `known`.
    """
    seconds, trips = _free_s(network, routes), np.arange(len(routes))
    driven = scipy.sparse.csr_array(
        (seconds, patches(network)[routes.links], routes.offsets.copy()), (len(routes), PATCHES)
    )
    driven.sum_duplicates()
    rows = trips.repeat(np.diff(driven.indptr) + 1)
    entries, is_part = heads.take(rows), np.diff(rows, prepend=-1) == 0
    entries["key"][is_part], entries["weight"][is_part] = (
        driven.indices,
        driven.data / driven.sum(axis=1)[rows[is_part]],
    )
    return entries


def scan(evidence: Array, since: int, shocks: Array, city_level: Callable[[Floats], Floats]) -> Array:
    """What follows `shocks`: a scan at the first arrival of each slot, of the evidence from the position `since` on.

    It has an entry for each region with a shock, of its factor less 1. A lone 0 says that they are all over.
    """
    starts = np.flatnonzero(evidence["weight"] < 0)
    known, slots, errors, deviations = (evidence[name][starts] for name in ("known", "slot", "value", "weight"))
    minutes = known[(np.diff(known // SLOT_MIN, prepend=0) > 0) & (starts >= since)]
    sources, source = np.unique(evidence["key"][starts], return_inverse=True)
    levels, levels_now = city_level(slots * float(SLOT_S)), city_level(minutes * 60.0).tolist()

    def weighed(minute: int, level: float) -> tuple[Ints, Floats, Floats]:
        """The trips that count, their weights, and how far each is one of too many from its driver."""
        first, stop = np.searchsorted(known, [minute - WINDOW_MIN, minute], "right")
        age_min = minute - (known[first:stop] + slots[first:stop] * SLOT_MIN) / 2
        half_lives = age_min / max(HALF_LIFE_MIN, minute - known[max(first, stop - HALF_LIFE_TRIPS)])
        telling = (age_min < WINDOW_MIN) & (half_lives < 4.5) & (abs(levels[first:stop] - level) < CITY_MOVED)
        trips, counts = first + np.flatnonzero(telling), np.bincount(source[first:stop], minlength=len(sources))
        crowding = np.where(sources, np.maximum(counts / OWN_TRIPS, 1), 1)[source[trips]]
        return trips, np.exp2(-half_lives[telling]) / crowding, crowding

    scans = list(map(weighed, minutes.tolist(), levels_now, strict=True))
    oldest = min((trips[0] for trips, *_ in scans if len(trips)), default=len(starts) - 1)
    keys, shares = _shares(evidence[starts[oldest] :], len(starts) - oldest, REGIONS_OF)
    found, latest = [], shocks[(shocks["known"] == shocks["known"][-1:]) & (shocks["value"] != 0)]["key"]
    for minute, level, (trips, weights, crowding) in zip(minutes.tolist(), levels_now, scans, strict=True):
        given = errors[trips].astype(float) - level, -deviations[trips], weights, crowding
        factors = _fit(shares, trips - oldest, *given, np.isin(keys, latest))
        regions = [(keys[at], factors[at]) for at in np.flatnonzero(factors)] or [(0, 0)] * min(len(latest), 1)
        found += [(key, minute, minute // SLOT_MIN, factor, 1) for key, factor in regions]
        latest = keys[factors != 0]
    return np.array(found, ENTRY)


@kernel
def _shares(evidence: Array, trips: int, regions_of: Ints) -> tuple[Ints, Sparse]:
    """The regions that were driven, in order; and [trips, those regions], each trip's share in each."""
    driven, column = np.zeros(PATCHES, np.bool_), np.zeros(REGIONS, np.uint32)
    for entry in evidence:
        if entry.weight >= 0 and not driven[entry.key]:
            driven[entry.key] = True
            for region in regions_of[entry.key]:
                column[region] = 1
    keys = np.flatnonzero(column)
    for at, key in enumerate(keys):
        column[key] = at

    room = len(SCALES) * len(evidence)
    offsets, regions, shares = np.empty(trips + 1, np.int64), np.empty(room, np.uint32), np.empty(room, np.float32)
    place, trip, used = np.full(len(keys), -1), -1, 0
    for entry in evidence:
        if entry.weight < 0:
            trip += 1
            offsets[trip] = used
            continue
        for scale in range(len(SCALES)):
            region = column[np.uint32(regions_of[np.uint32(entry.key), scale])]
            if place[region] < offsets[trip]:
                place[region], regions[used], shares[used], used = used, region, 0, used + 1
            shares[np.uint64(place[region])] += entry.weight
    offsets[trips] = used
    return keys, (offsets, regions, shares)


@kernel
def _transposed(matrix: Sparse, rows: Ints, width: int) -> Sparse:
    """Of those rows alone, which are numbered anew."""
    (offsets, columns, values), ends = matrix, np.zeros(width + 2, np.int64)
    for row in rows:
        for column in columns[offsets[row] : offsets[row + 1]]:
            ends[column + 2] += 1
    ends = ends.cumsum()
    numbers, moved = np.empty(ends[-1], np.uint32), np.empty(ends[-1], np.float32)
    for number, row in enumerate(rows):
        for at in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            place = np.uint64(ends[columns[at] + 1])
            numbers[place], moved[place] = number, values[at]
            ends[columns[at] + 1] += 1
    return ends, numbers, moved


@kernel
def _fit(
    matrix: Sparse, trips: Ints, errors: Floats, deviations: Floats, weights: Floats, crowding: Floats, suspected: Flags
) -> Floats:
    """Forward stagewise regression of the errors on the shares. A step revisits only the trips that it has moved."""
    (offsets, regions, shares), count = matrix, len(suspected)
    factors, explained = np.zeros(count), np.ones(len(trips))
    moved: Ints = np.arange(len(trips)).astype(np.uint32)
    sums, terms, by_region = np.zeros((count, 4)), np.zeros((len(trips), 4)), matrix
    for step in range(STEPS):
        for trip in moved:
            scale, loudest = max(explained[trip], QUICKEST), LOUDEST * deviations[trip]
            left, weight = errors[trip] - np.log(scale), weights[trip] / scale
            evidence = weight * min(max(left, -loudest), loudest) / deviations[trip] ** 2 - terms[trip, 0]
            variance = crowding[trip] * (weight / deviations[trip]) ** 2 - terms[trip, 1]
            pull, mass = weight * min(max(left, -0.7), 0.7) - terms[trip, 2], weight / scale - terms[trip, 3]
            _add(terms, trip, evidence, variance, pull, mass)
            for at in range(np.uint64(offsets[trips[trip]]), np.uint64(offsets[trips[trip] + 1])):
                share = np.float64(shares[at])
                _add(sums, regions[at], evidence * share, variance * share**2, pull * share, mass * share**2)
        best = _clearest(sums, factors, suspected, step > 0)
        if best < 0:
            break
        if not step:
            by_region = _transposed(matrix, trips, count)
        (starts, owners, parts), move = by_region, STEP_SIZE * sums[best, 2] / (sums[best, 3] + 0.05)
        factors[best] += move
        if abs(move) < SETTLED:
            break
        moved = owners[starts[best] : starts[best + 1]]
        for at, trip in enumerate(moved):
            explained[trip] += move * parts[starts[best] + at]
    return factors


@inlined
def _add(sums: Floats, row: Index, evidence: float, variance: float, pull: float, mass: float) -> None:
    sums[row, 0] += evidence
    sums[row, 1] += variance
    sums[row, 2] += pull
    sums[row, 3] += mass


@kernel
def _clearest(sums: Floats, factors: Floats, suspected: Flags, further: bool) -> int:
    """The region whose error is the most significant, or -1. Squares are compared, which spares the roots."""
    best, bar = -1, (FURTHER if further else SIGNIFICANT) ** 2
    for region in range(len(sums)):
        square, variance = sums[region, 0] ** 2, sums[region, 1] + 1e-9
        if FITTED**2 * square <= bar * variance:
            continue
        # The last is the whole city, which makes up for what the others take.
        fitted = further if region == len(sums) - 1 else factors[region] != 0
        large = abs(sums[region, 2]) > LEAST_ERROR * (sums[region, 3] + 0.05)
        bonus = FITTED if fitted else large * (LINGERING if suspected[region] else 1.0)
        score = bonus**2 * square / variance
        if score > bar:
            best, bar = region, score
    return best


def link_factors(journal: Journal, network: Network, end: int) -> Floats:
    """Each link's factor against the typical link's, on average over the half hour before `end`."""
    shocks = journal.since(end - 6 * SLOT_S)
    shocks = shocks[shocks["known"] <= end // 60]
    if not len(shocks):
        return np.ones(len(network))
    extra, (present, of_links) = np.bincount(shocks["key"], shocks["value"], REGIONS) / 6, _present_patches(network)
    factors = np.maximum(1 + extra[REGIONS_OF[present]].sum(axis=1), QUICKEST)[of_links]
    return np.asarray(factors / np.median(factors))


def effect(shocks: Array, network: Network, routes: Routes) -> Floats:
    """[routes, 3]: what to add to a model's outputs."""
    given = routes.depart, routes.offsets, patches(network).take(routes.links), _free_s(network, routes)
    return _effect(*given, shocks["known"].copy(), shocks["key"].copy(), shocks["value"].copy(), REGIONS_OF)


@kernel
def _effect(
    depart: Floats,
    offsets: Ints,
    patches: Ints,
    seconds: Floats,
    known: Ints,
    keys: Ints,
    values: Floats,
    regions: Ints,
) -> Floats:
    found = np.zeros((len(depart), 3), np.float32)
    stops = np.searchsorted(known, depart / 60, side="right")  # of the shocks that the latest scan found
    firsts = np.searchsorted(known, known[np.maximum(stops - 1, 0)])
    for route in range(len(depart)):
        first, stop = firsts[route], stops[route]
        age = int(depart[route] // SLOT_S) - known[first] // SLOT_MIN
        if first == stop or age >= len(FADING):
            continue
        patch, factor, extra_s, total_s = -1, 0.0, 0.0, 0.0
        for at in range(offsets[route], offsets[route + 1]):
            if patches[at] != patch:
                patch, factor = patches[at], 0.0
                for shock in range(first, stop):
                    factor += values[shock] * (regions[patch, np.uint32(keys[shock]) // PATCHES] == keys[shock])
            extra_s, total_s = extra_s + factor * seconds[at], total_s + seconds[at]
        found[route, 0] = level = np.log(max(1 + extra_s / total_s * FADING[max(age, 0)], QUICKEST))
        found[route, 1:] = WIDENING * min(abs(level), 1)
    return found
