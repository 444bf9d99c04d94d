import numpy as np
import polars as pl
import pytest

from dseta.streams.engine.stats import Stats


def scored(noise, trips, seed=0, baseline=None):
    eta = np.full(trips, 500.0)
    actual = eta * np.exp(np.random.default_rng(seed).normal(0, noise, trips))
    columns = {
        "duration_s": actual,
        "eta_s": eta,
        "p10_s": 0.8 * eta,
        "p90_s": 1.25 * eta,
        "link_sum_s": eta + 50,
    }
    return pl.DataFrame(columns).with_columns(baseline_eta_s=pl.lit(baseline, pl.Float32), question=0, asked=True)


def test_a_lasting_rise_in_the_error_is_drift_and_the_swing_of_a_day_is_not():
    stats = Stats()
    assert not any(stats.add(scored(0.19 + 0.03 * np.sin(hour / 3.8), 400, hour)) for hour in range(240))
    assert stats.add(scored(0.4, 1000))


def test_the_baseline_is_compared_on_the_trips_that_have_one():
    stats, shadowed = Stats(), scored(0.2, 100, baseline=700)
    stats.add(scored(0.2, 100, seed=1))
    assert "baseline_difference_s" not in stats.error.means()
    stats.add(shadowed)
    actual = shadowed["duration_s"].to_numpy()
    assert stats.error.means()["baseline_difference_s"] == pytest.approx((abs(500 - actual) - abs(700 - actual)).mean())


def test_each_question_has_an_error_of_its_own_and_a_trip_counts_once():
    stats, points = Stats(), scored(0.4, 100).with_columns(question=1, asked=False)
    stats.add(pl.concat([scored(0.1, 100), points]))
    assert stats.error.means() == stats.by_question["planned"].means()
    assert stats.by_question["points"].means()["mae_s"] == pytest.approx((points["duration_s"] - 500).abs().mean())
