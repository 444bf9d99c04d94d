"""From a model's output to an answer in seconds, with an interval that is kept honest as trips arrive."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from dseta.model_core.accuracy.distribution import Distribution
from dseta.model_core.arrays import Floats, Ints
from dseta.model_core.arrays.kernels import kernel
from dseta.model_core.events.records import Question

TAIL = 0.1  # the share of trips that should fall below p10, and above p90
GAIN = 2.0  # about the change in log width that moves a tail's share by one
MEMORY_TRIPS = 600


@dataclass(frozen=True)
class Calibration:
    """For each question in turn, factors on the lower and the upper half of the model's interval."""

    factors: tuple[float, ...] = (1.0, 1.0) * len(Question)
    distribution: Distribution = field(default_factory=Distribution)

    @classmethod
    def of(cls, stored: Sequence[float]) -> Self:
        """Format 1 had one pair of factors, and no more."""
        if len(stored) <= 2 * len(Question):
            return cls((*stored, *stored, *stored)[: 2 * len(Question)]) if stored else cls()
        factors, (*scores, correlation) = stored[: 2 * len(Question)], stored[2 * len(Question) :]
        return cls(tuple(factors), Distribution(tuple(scores), correlation))

    @property
    def stored(self) -> tuple[float, ...]:
        return *self.factors, *self.distribution.scores, self.distribution.correlation

    def seconds(self, output: Floats, question: Ints) -> Floats:
        """[routes, 3]: eta, p10 and p90."""
        return _seconds(output, question, self._table)

    @cached_property
    def _table(self) -> Floats:
        return np.array(self.factors, float).reshape(len(Question), 2)

    def after(self, question: Ints, drivers: Ints, duration_s: Floats, answers: Floats) -> Calibration:
        """Widen the half that too many of these trips fell outside, and narrow the one that too few did."""
        _, p10_s, p90_s = answers.T
        counts = np.bincount(question, minlength=len(Question))[:, None]
        outside = np.stack(
            [np.bincount(question, each, len(Question)) for each in (duration_s < p10_s, duration_s > p90_s)], 1
        )
        missed, step = outside / np.maximum(counts, 1), GAIN * counts / (counts + MEMORY_TRIPS)
        factors = self._table * np.exp(step * (np.minimum(missed, 3 * TAIL) - TAIL))
        distribution = self.distribution.after(question, drivers, duration_s, answers)
        return Calibration(tuple(np.clip(factors, 0.2, 5).ravel().tolist()), distribution)


@kernel
def _seconds(output: Floats, question: Ints, factors: Floats) -> Floats:
    seconds = np.empty((len(output), 3))
    for row, (eta, down, up) in enumerate(output):
        seconds[row, 0] = np.exp(np.maximum(eta, 0.0))
        seconds[row, 1] = seconds[row, 0] * np.exp(-factors[question[row], 0] * np.minimum(np.exp(down), 2.0))
        seconds[row, 2] = seconds[row, 0] * np.exp(factors[question[row], 1] * np.minimum(np.exp(up), 2.0))
    return seconds
