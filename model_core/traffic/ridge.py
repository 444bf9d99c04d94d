"""A hierarchical ridge regression for durations that are sums of many positive parts."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Self

import numpy as np
from scipy import sparse

from dseta.model_core.arrays import Flags, Floats, Ints
from dseta.model_core.arrays.kernels import vectorised
from dseta.model_core.arrays.lbfgs import dot, minimum
from dseta.model_core.arrays.memory import release_memory

NOISE = 0.17  # of the logarithm of a duration
WEIGHING = 0.7  # a trip counts by this power of its time: a long one has less luck in it, and its error is larger
ITERATIONS = 35  # of L-BFGS

# Each item's group, and the spread of the groups' effects.
Grouping = tuple[Ints, float]


@dataclass(frozen=True)
class Term:
    """Adds `seconds @ exp(sharing @ effects)` to each trip. Every effect is a standard normal before the trips."""

    seconds: sparse.csr_array  # [trips, cells]: a cell is an item at a knot, if some trip met it then
    sharing: sparse.csr_array  # [cells, effects]
    groupings: list[tuple[Grouping, Flags]]  # with [groups, 1 or knots]: which have an effect
    knots: int

    @classmethod
    def of(
        cls,
        seconds: sparse.csr_array,
        always: Sequence[Grouping],
        knots: Floats | None = None,
        at_each_knot: Sequence[Grouping] = (),
    ) -> Self:
        """`seconds` is [trips, items]. `knots` is [trips, knots]: how much of each trip belongs to each."""
        items, count = seconds.shape[1], 1 if knots is None else knots.shape[1]
        if knots is not None:
            seconds = _spread_over_knots(seconds, knots)
        met, column = _compact(seconds.indices, items * count)
        knot, item = np.divmod(np.flatnonzero(met), items)

        groupings, columns, total = [], np.empty((len(item), len(always) + len(at_each_knot)), np.int32), 0
        for at, (labels, spread) in enumerate([*always, *at_each_knot]):
            width, group = 1 if at < len(always) else count, _groups(labels)
            met, found = _compact(group[item] * width + knot % width, (group.max() + 1) * width)
            groupings.append(((labels, spread), met.reshape(-1, width)))
            columns[:, at], total = found + total, total + int(met.sum())
        spreads = np.tile(np.array([spread for (_, spread), _ in groupings], np.float32), len(item))
        starts = np.arange(len(item) + 1, dtype=np.int32) * len(groupings)  # or scipy widens every index
        sharing = sparse.csr_array((spreads, columns.ravel(), starts), (len(item), total))
        by_cell = sparse.csr_array((seconds.data, column, seconds.indptr), (seconds.shape[0], len(item)))
        return cls(by_cell, sharing, groupings, count)

    def logarithms(self, effects: Floats) -> Floats:
        """[items, knots], of the items that no trip met too."""
        (labels, _), _ = self.groupings[0]
        found = np.zeros((len(labels), self.knots), np.float32)
        for (labels, spread), met in self.groupings:
            of_groups = np.zeros(met.shape, np.float32)
            of_groups[met], effects = np.split(effects, [np.count_nonzero(met)])
            found += (spread * of_groups)[_groups(labels)]
        return found


def solve(
    terms: Sequence[Term], factors: Sequence[Term], basis: Floats, rows: Ints, target: Floats, counting: Floats
) -> tuple[list[Floats], Floats]:
    """Fit `log(sum of the terms * product of the factors) + curve[rows]` to `target`. `counting` weighs each trip.

    Returns the logarithms of each term and of each factor, and the curve.
    """
    every = [*terms, *factors]
    parts = np.cumsum([term.sharing.shape[1] for term in every])
    # Scaling each unknown by its curvature lets rare links and whole classes converge together.
    scale = (1 / np.sqrt(1 + _curvature(terms, factors, basis, rows) / NOISE**2)).astype(np.float32)
    prior_s = np.sum([term.seconds.sum(axis=1) for term in terms], axis=0)
    # From the right level, so that a city far slower than its speed limits converges as soon.
    level = np.quantile(target - np.log(prior_s), 0.5, weights=counting, method="inverted_cdf")
    weights = counting * (prior_s / np.median(prior_s)) ** WEIGHING

    def loss(scaled: Floats) -> tuple[float, Floats]:
        unknowns = scaled * scale
        *effects, curve = np.split(unknowns, parts)
        cells = [np.exp(np.clip(_times(t.sharing, each), -9, 9)) for t, each in zip(every, effects, strict=True)]
        values = [_times(term.seconds, each) for term, each in zip(every, cells, strict=True)]
        total_s, multipliers = sum(values[: len(terms)]), values[len(terms) :]
        error = (np.log(total_s * prod(multipliers)) + (basis @ curve)[rows] + level - target) / NOISE
        softened = np.sqrt(1 + error**2)  # pseudo-Huber, so that a few wild trips count for little
        of_trips = 2 * weights * error / softened / NOISE
        gradient = [
            (each * ((of_trips / whole).astype(np.float32) @ term.seconds)) @ term.sharing
            for term, each, whole in zip(every, cells, [total_s] * len(terms) + multipliers, strict=True)
        ]
        gradient.append(np.bincount(rows, of_trips, len(basis)) @ basis)
        value = 2 * (weights * softened).sum(dtype=float) + dot(unknowns, unknowns) / 2
        return value, (np.concatenate(gradient, dtype=np.float32) + unknowns) * scale

    release_memory()  # the optimiser's own arrays are the peak of a night
    *effects, curve = np.split(minimum(loss, np.zeros_like(scale), ITERATIONS) * scale, parts)
    logarithms = [term.logarithms(each) for term, each in zip(every, effects, strict=True)]
    return logarithms, (basis @ curve + level).astype(np.float32)


def _times(matrix: sparse.csr_array, vector: Floats) -> Floats:
    """`matrix @ vector`. scipy's adds up each row in order, and so cannot use vector instructions."""
    return _row_sums(matrix.indptr, matrix.indices, matrix.data, vector)


@vectorised
def _row_sums(offsets: Ints, columns: Ints, values: Floats, vector: Floats) -> Floats:
    sums = np.empty(len(offsets) - 1, np.float32)
    for row in range(len(sums)):
        total = np.float32(0)
        for at in range(np.uint32(offsets[row]), np.uint32(offsets[row + 1])):
            total += values[at] * vector[np.uint32(columns[at])]
        sums[row] = total
    return sums


def _curvature(terms: Sequence[Term], factors: Sequence[Term], basis: Floats, rows: Ints) -> Floats:
    """Of each unknown, from a sample of the trips."""
    sample = slice(None, None, len(rows) // 2500 + 1)
    per_trip = 1 / np.sum([term.seconds[sample].sum(axis=1) for term in terms], axis=0)[:, None]
    shares = [sparse.csr_array(term.seconds[sample] * per_trip) @ term.sharing for term in terms]
    shares += [factor.seconds[sample] @ factor.sharing for factor in factors]
    of_effects = [np.bincount(share.indices, share.data**2, share.shape[1]) * sample.step for share in shares]
    return np.concatenate([*of_effects, np.bincount(rows, minlength=len(basis)) @ basis**2])


def _spread_over_knots(seconds: sparse.csr_array, knots: Floats) -> sparse.csr_array:
    """[trips, knots * items]"""
    trip, knot = np.nonzero(knots)
    parts = seconds[trip]
    counts = np.diff(parts.indptr)
    columns = parts.indices + np.repeat((knot * seconds.shape[1]).astype(np.int32), counts)
    offsets = parts.indptr[np.searchsorted(trip, np.arange(len(knots) + 1))]
    return sparse.csr_array((parts.data * np.repeat(knots[trip, knot], counts), columns, offsets))


def _groups(labels: Ints) -> Ints:
    return _compact(labels, labels.max() + 1)[1]


def _compact(labels: Ints, size: int) -> tuple[Flags, Ints]:
    """Which of `size` labels occur, and each label's number among those."""
    occurring = np.zeros(size, bool)
    occurring[labels] = True
    return occurring, (occurring.cumsum(dtype=np.int32) - 1)[labels]
