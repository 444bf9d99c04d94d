import numpy as np
import pytest

from dseta.model_core.accuracy import metrics

ACTUAL = np.array([100.0, 1000.0, 2000.0, 500.0])
ETA = np.array([220.0, 1400.0, 1650.0, 500.0])  # off by 120, 400, 350 and 0


@pytest.mark.parametrize(
    ("score", "expected"),
    [
        (metrics.mae_s, 217.5),
        (metrics.mape_pct, (120 + 40 + 17.5) / 4),
        (metrics.rmse_s, (296_900 / 4) ** 0.5),
        (metrics.r2, 1 - 296_900 / 2_020_000),
        (metrics.bad_case_pct, 25),  # 120% off is under 5 minutes, and 350 s off is under a fifth
        (metrics.within_2min_pct, 25),  # exactly 2 minutes is not within
    ],
)
def test_scores_match_a_worked_example(score, expected):
    assert score(ACTUAL, ETA) == pytest.approx(expected)


def test_r2_is_undefined_when_the_actual_times_do_not_vary():
    assert metrics.r2(np.full(3, 0.1), ETA[:3]) is None


def test_an_interval_holds_its_ends_and_a_miss_costs_nine_times_as_much():
    p10, p90 = np.full(4, 500.0), np.full(4, 1000.0)
    assert metrics.coverage_pct(ACTUAL, p10, p90) == 50
    assert metrics.pinball_s(ACTUAL, p10, p90) == pytest.approx((360 + 50 + 150 + 0) / 4 + (90 + 0 + 900 + 50) / 4)


def test_the_interval_of_a_difference_holds_the_truth_95_times_in_100_although_hours_share_their_luck():
    rng, held = np.random.default_rng(0), 0
    for _ in range(400):
        depart = rng.uniform(0, 4 * 86_400, 2000)
        luck = np.convolve(rng.normal(size=97), [1, 1], "valid")[(depart // 3600).astype(int)]
        difference = metrics.paired_difference(3 + luck + rng.normal(size=2000), np.zeros(2000), depart)
        held += difference.low < 3 < difference.high
    assert 0.90 < held / 400 < 0.98


def test_one_block_of_time_gives_a_mean_but_no_interval():
    assert metrics.paired_difference(ETA, ACTUAL, np.arange(4.0)) == metrics.Difference(42.5, None, None)
