"""A hierarchical ridge regression for durations that are sums of many positive parts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import optimize, sparse

from model_core.arrays import Floats, Ints, release_memory

NOISE = 0.17  # of the logarithm of a duration
ITERATIONS = 45

# Each item's group, and the spread of the groups' effects.
Grouping = tuple[Ints, float]


@dataclass(frozen=True)
class Term:
    """Adds `seconds @ exp(sharing @ effects)` to each trip. Every effect is a standard normal before the trips."""

    seconds: sparse.csr_array  # [trips, cells]: a cell is an item at a knot, if some trip met it then
    sharing: sparse.csr_array  # [cells, effects]
    groups: list[tuple[Ints, Ints, float]]  # each item's group; [groups, 1 or knots] their effects, or -1; the spread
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
        knot, item = np.divmod(np.flatnonzero(met >= 0), items)

        groups, columns, total = [], [], 0
        for width, (labels, spread) in [*((1, each) for each in always), *((count, each) for each in at_each_knot)]:
            numbers, group = _compact(labels, labels.max() + 1)
            effects, found = _compact(group[item] * width + knot % width, (numbers.max() + 1) * width)
            groups.append((group, np.where(effects < 0, -1, effects + total).reshape(-1, width), spread))
            columns.append(found + total)
            total += effects.max() + 1
        spreads = np.tile(np.array([spread for *_, spread in groups], np.float32), len(item))
        starts = np.arange(len(item) + 1, dtype=np.int32) * len(groups)  # or scipy widens every index
        sharing = sparse.csr_array((spreads, np.column_stack(columns).ravel(), starts), (len(item), total))
        by_cell = sparse.csr_array((seconds.data, column, seconds.indptr), (seconds.shape[0], len(item)))
        return cls(by_cell, sharing, groups, count)

    def logarithms(self, effects: Floats) -> Floats:
        """[items, knots], of the items that no trip met too."""
        padded = np.append(effects, 0).astype(np.float32)
        found = np.zeros((len(self.groups[0][0]), self.knots), np.float32)
        for group, columns, spread in self.groups:
            found += (spread * padded[columns])[group]
        return found


def solve(
    terms: Sequence[Term], factor: Term, basis: Floats, rows: Ints, target: Floats
) -> tuple[list[Floats], Floats]:
    """Fit `log(factor * sum of the terms) + curve[rows]` to `target`.

    Returns the logarithms of each term and of the factor, and the curve.
    """
    every = [*terms, factor]
    parts = np.cumsum([term.sharing.shape[1] for term in every])
    # Scaling each unknown by its curvature lets rare links and whole classes converge together.
    scale = 1 / np.sqrt(1 + _curvature(terms, factor, basis, rows) / NOISE**2)

    def loss(scaled: Floats) -> tuple[float, Floats]:
        unknowns = scaled * scale
        *effects, curve = np.split(unknowns.astype(np.float32), parts)
        cells = [np.exp(np.clip(term.sharing @ each, -9, 9)) for term, each in zip(every, effects, strict=True)]
        *seconds, times = (term.seconds @ each for term, each in zip(every, cells, strict=True))
        total_s = sum(seconds)
        error = (np.log(total_s * times) + (basis @ curve)[rows] - target) / NOISE
        softened = np.sqrt(1 + error**2)  # pseudo-Huber, so that a few wild trips count for little
        slope = 2 * error / softened / NOISE
        slopes = [(slope / total_s).astype(np.float32)] * len(terms) + [(slope / times).astype(np.float32)]
        gradient = [(each * (by @ t.seconds)) @ t.sharing for t, each, by in zip(every, cells, slopes, strict=True)]
        gradient.append(np.bincount(rows, slope, len(basis)) @ basis)
        return 2 * softened.sum() + unknowns @ unknowns / 2, (np.concatenate(gradient) + unknowns) * scale

    release_memory()  # the optimiser's own arrays are the peak of a night
    options = {"maxiter": ITERATIONS, "maxcor": 5}
    found = optimize.minimize(loss, np.zeros(len(scale)), jac=True, method="L-BFGS-B", options=options)
    *effects, curve = np.split(found.x * scale, parts)
    logarithms = [term.logarithms(each) for term, each in zip(every, effects, strict=True)]
    return logarithms, (basis @ curve).astype(np.float32)


def _curvature(terms: Sequence[Term], factor: Term, basis: Floats, rows: Ints) -> Floats:
    """Of each unknown, from a sample of the trips."""
    sample = slice(None, None, len(rows) // 5000 + 1)
    per_trip = 1 / np.sum([term.seconds[sample].sum(axis=1) for term in terms], axis=0)[:, None]
    shares = [*((t.seconds[sample] * per_trip) @ t.sharing for t in terms), factor.seconds[sample] @ factor.sharing]
    of_effects = [share.power(2).sum(axis=0) * sample.step for share in shares]
    return np.concatenate([*of_effects, np.bincount(rows, minlength=len(basis)) @ basis**2])


def _spread_over_knots(seconds: sparse.csr_array, knots: Floats) -> sparse.csr_array:
    """[trips, knots * items]"""
    trip, knot = np.nonzero(knots)
    parts = seconds[trip]
    counts = np.diff(parts.indptr)
    columns = parts.indices + np.repeat((knot * seconds.shape[1]).astype(np.int32), counts)
    offsets = parts.indptr[np.searchsorted(trip, np.arange(len(knots) + 1))]
    return sparse.csr_array((parts.data * np.repeat(knots[trip, knot], counts), columns, offsets))


def _compact(labels: Ints, size: int) -> tuple[Ints, Ints]:
    """Numbers for the labels that occur, in a table of `size` with -1 for the others; and each label's number."""
    numbers = np.full(size, -1, np.int32)
    numbers[labels] = 0
    occurring = numbers == 0
    numbers[occurring] = np.arange(occurring.sum())
    return numbers, numbers[labels]
