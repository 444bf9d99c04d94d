"""What lies between and beyond p10 and p90: any quantile of an answer, and of several in a row."""

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from dseta.model_core.arrays import Floats, Ints
from dseta.model_core.events.records import Question

# A trip's score is the logarithm of its time over its ETA, scaled so that p10 is -1 and p90 is 1.
LEVELS = np.array([0.001, 0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99, 0.999])
USUAL_SCORES = np.array([-3.4, -2.0, -1.32, -1, -0.52, 0, 0.49, 1, 1.38, 2.3, 3.8])
MEMORY_TRIPS = 3000
FORECAST_CORRELATION = 0.03  # later legs are answered before their traffic is known, and share that error
MOST_CORRELATION = 0.9
FURTHEST = 3.0  # the logarithm of a quantile over its ETA
SAMPLES, MOST_LEGS = 1024, 101

_normal_at = np.vectorize(NormalDist().inv_cdf, otypes=[float])  # scipy's would add to every worker's start
_NORMAL, _FIXED = _normal_at(LEVELS), abs(USUAL_SCORES) == 1
_SLOPES = np.gradient(USUAL_SCORES, _NORMAL) * np.sqrt(2 * np.pi) * np.exp(_NORMAL**2 / 2)  # of a score, by its level
_BOUNDS = np.array([[-8, -1.05]] * 3 + [[-1, -1]] + [[-0.95, 0.95]] * 3 + [[1, 1]] + [[1.05, 8]] * 3).T
# The same stratified draws for every query, so that an answer depends on nothing else.
_DRAWS = np.random.default_rng(0).permuted(
    np.tile(_normal_at((np.arange(SAMPLES) + 0.5) / SAMPLES), (MOST_LEGS + 1, 1)), axis=1
)


@dataclass(frozen=True)
class Distribution:
    """An answer is a row of eta, p10 and p90."""

    scores: tuple[float, ...] = tuple(USUAL_SCORES.tolist()) * len(Question)  # at `LEVELS`, for each question in turn
    correlation: float = 0.05  # of the errors of one driver's trips in a row

    @cached_property
    def _table(self) -> Floats:
        return np.array(self.scores).reshape(len(Question), len(LEVELS))

    @property
    def sound(self) -> bool:
        return 0 <= self.correlation <= MOST_CORRELATION and bool(
            (np.clip(self._table, *_BOUNDS) == np.sort(self._table)).all()
        )

    def quantiles(self, answers: Floats, question: Ints, levels: Floats) -> Floats:
        """[answers, levels]"""
        return _seconds(
            answers, np.array([np.interp(_normal_at(levels), _NORMAL, each) for each in self._table])[question]
        )

    def of_sums(self, legs: Floats, question: Ints, levels: Floats) -> Floats:
        """[legs, levels]: quantiles of the time that the legs up to each take together."""
        found = self.quantiles(legs[:1], question[:1], levels)
        if len(legs) == 1:
            return found
        shared = self.correlation + FORECAST_CORRELATION
        draws = shared**0.5 * _DRAWS[0] + (1 - shared) ** 0.5 * _DRAWS[1 : len(legs) + 1]
        totals = np.sort(_seconds(legs, np.interp(draws, _NORMAL, self._table[question[0]])).cumsum(axis=0)[1:])
        later = (np.interp(levels * SAMPLES - 0.5, np.arange(SAMPLES), total) for total in totals)
        return np.maximum.accumulate(np.vstack([found, *later]))

    def after(self, question: Ints, drivers: Ints, duration_s: Floats, answers: Floats) -> Distribution:
        """Moved towards these trips, which are in order of arrival."""
        errors, widths = np.log(duration_s / answers[:, 0]), _half_widths(answers)
        scores, table = errors / np.where(errors < 0, *widths.T), self._table.copy()
        for each in np.unique(question):
            own = scores[question == each, None]
            # p10 and p90 are calibrated apart, so what they miss today is not for the other levels to make up.
            below = (own <= table[each]).mean(axis=0)
            wanted = np.interp(LEVELS, [0, *LEVELS[_FIXED], 1], [0, *below[_FIXED], 1])
            step = np.clip(_SLOPES * (wanted - below) * len(own) / (len(own) + MEMORY_TRIPS), -0.1, 0.1)
            table[each] = np.sort(np.clip(table[each] + step, *_BOUNDS))
        order = np.lexsort((drivers, question))
        normal = np.interp(scores[order], USUAL_SCORES, _NORMAL)
        paired = (np.diff(drivers[order]) == 0) & (np.diff(question[order]) == 0)
        products = (normal[1:] * normal[:-1])[paired]
        correlation = self.correlation + (products - self.correlation).sum() / (len(products) + MEMORY_TRIPS)
        return Distribution(tuple(table.ravel().tolist()), float(np.clip(correlation, 0, MOST_CORRELATION)))


def _half_widths(answers: Floats) -> Floats:
    """[answers, 2]: below and above, as logarithms."""
    return np.asarray(abs(np.log((answers[:, 1:] + 1e-12) / (answers[:, :1] + 1e-12))) + 1e-12)


def _seconds(answers: Floats, scores: Floats) -> Floats:
    below, above = _half_widths(answers).T[:, :, None]
    return np.asarray(
        answers[:, :1] * np.exp(np.minimum(scores * np.where(scores < 0, below, above), np.maximum(above, FURTHEST)))
    )
