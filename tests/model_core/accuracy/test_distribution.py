import numpy as np
import pytest
from scipy.stats import t

from dseta.model_core.accuracy.distribution import FORECAST_CORRELATION, Distribution

LEVELS = np.array([0.02, 0.3, 0.5, 0.8, 0.95, 0.98])


def test_each_quantile_comes_to_hold_its_share_of_trips_with_a_long_tail():
    random, distribution = np.random.default_rng(0), Distribution()
    answer = 600 * np.exp([0, -0.1 * t.ppf(0.9, 3), 0.2 * t.ppf(0.9, 3)])

    def hour(trips):
        luck = random.standard_t(3, trips)
        return (
            np.zeros(trips, int),
            np.arange(trips),
            600 * np.exp(luck * np.where(luck < 0, 0.1, 0.2)),
            np.tile(answer, (trips, 1)),
        )

    for _ in range(60):
        distribution = distribution.after(*hour(400))
    question, _, actual_s, answers = hour(100_000)
    assert (actual_s[:, None] <= distribution.quantiles(answers, question, LEVELS)).mean(axis=0) == pytest.approx(
        LEVELS, abs=0.012
    )
    assert distribution.sound


@pytest.mark.parametrize("correlation", [0, 0.4])
def test_legs_add_up_as_one_drivers_trips_in_a_row_do(correlation):
    random, distribution, answer = np.random.default_rng(1), Distribution(), 300 * np.exp([0, -0.256, 0.256])

    def tours(count, shared):
        luck = shared**0.5 * random.normal(size=(count, 1)) + (1 - shared) ** 0.5 * random.normal(size=(count, 6))
        return 300 * np.exp(0.2 * luck)

    for _ in range(40):
        given = np.zeros(600, int), np.arange(600) // 6, tours(100, correlation).ravel(), np.tile(answer, (600, 1))
        distribution = distribution.after(*given)
    sums_s = distribution.of_sums(np.tile(answer, (6, 1)), np.zeros(6, int), LEVELS)
    within = tours(50_000, correlation + FORECAST_CORRELATION).cumsum(axis=1)[:, :, None] <= sums_s
    assert abs(within.mean(axis=0) - LEVELS).max() < 0.03
