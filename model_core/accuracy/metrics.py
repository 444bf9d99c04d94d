"""How good predictions are. Every function takes aligned, non-empty arrays of seconds, the actual times first."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from dseta.model_core.arrays import Flags, Floats

BLOCK_S = 6 * 3600  # longer than a rush hour, a shower or most incidents


def absolute_errors_s(actual: Floats, eta: Floats) -> Floats:
    return np.abs(np.subtract(eta, actual, dtype=np.float64))


def percentage_errors(actual: Floats, eta: Floats) -> Floats:
    return 100 * absolute_errors_s(actual, eta) / actual


def mae_s(actual: Floats, eta: Floats) -> float:
    return float(absolute_errors_s(actual, eta).mean())


def mape_pct(actual: Floats, eta: Floats) -> float:
    return float(percentage_errors(actual, eta).mean())


def rmse_s(actual: Floats, eta: Floats) -> float:
    return float(np.sqrt(np.square(absolute_errors_s(actual, eta)).mean()))


def r2(actual: Floats, eta: Floats) -> float | None:
    """The share of the variance that is explained; None where the actual times do not vary."""
    return 1 - rmse_s(actual, eta) ** 2 / float(actual.var(dtype=np.float64)) if np.ptp(actual) else None


def bad_case_pct(actual: Floats, eta: Floats) -> float:
    """Trips that are off by more than 5 minutes and by more than a fifth (DSETA eq. 11)."""
    errors = absolute_errors_s(actual, eta)
    return 100 * float(np.mean((errors > 300) & (errors / actual > 0.2)))


def within_2min_pct(actual: Floats, eta: Floats) -> float:
    """DSETA eq. 12."""
    return 100 * float(np.mean(absolute_errors_s(actual, eta) < 120))


def within_interval(actual: Floats, p10: Floats, p90: Floats) -> Flags:
    return (p10 <= actual) & (actual <= p90)


def coverage_pct(actual: Floats, p10: Floats, p90: Floats) -> float:
    return 100 * float(np.mean(within_interval(actual, p10, p90)))


def pinball_s(actual: Floats, p10: Floats, p90: Floats) -> float:
    """The sum of the two quantiles' pinball losses: least for an interval that is both honest and narrow."""
    losses = ((actual - guess) * (level - (actual < guess)) for guess, level in ((p10, 0.1), (p90, 0.9)))
    return sum(float(loss.mean()) for loss in losses)


@dataclass(frozen=True)
class Difference:
    """A mean with its 95% confidence interval, which is None when all trips fall in one block of time."""

    mean: float
    low: float | None
    high: float | None


def paired_difference(losses: Floats, other_losses: Floats, depart: Floats) -> Difference:
    """The mean of `losses - other_losses` over the same trips.

    Trips close in time share their luck, so the independent unit is a block of hours: this is the delete-one-block
    jackknife, which stays cautious when the blocks are few or uneven.
    """
    differences = losses - other_losses
    mean = float(differences.mean())
    block = np.unique(depart // BLOCK_S, return_inverse=True)[1]
    sums, counts = np.bincount(block, differences), np.bincount(block)
    if len(counts) < 2:
        return Difference(mean, None, None)
    without = (sums.sum() - sums) / (counts.sum() - counts)
    margin = float(stdtrit(len(counts) - 1, 0.975) * np.sqrt((len(counts) - 1) * without.var()))
    return Difference(mean, mean - margin, mean + margin)
