import numpy as np
import polars as pl
import pytest

from dseta.streams.engine.stats import LiveError


def scored(noise, trips, seed=0, baseline=None):
    eta = np.full(trips, 500.0)
    actual = eta * np.exp(np.random.default_rng(seed).normal(0, noise, trips))
    columns = {
        "duration_s": actual,
        "eta_s": eta,
        "p10_s": 0.8 * eta,
        "p90_s": 1.25 * eta,
        "scored_link_sum_s": eta + 50,
    }
    return pl.DataFrame(columns).with_columns(baseline_eta_s=pl.lit(baseline, pl.Float32))


def test_a_lasting_rise_in_the_error_is_drift_and_the_swing_of_a_day_is_not():
    error = LiveError()
    assert not any(error.add(scored(0.19 + 0.03 * np.sin(hour / 3.8), 400, hour)) for hour in range(240))
    assert error.add(scored(0.4, 1000))


def test_the_baseline_is_compared_on_the_trips_that_have_one():
    error, shadowed = LiveError(), scored(0.2, 100, baseline=700)
    error.add(scored(0.2, 100, seed=1))
    assert "baseline_difference_s" not in error.means()
    error.add(shadowed)
    actual = shadowed["duration_s"].to_numpy()
    assert error.means()["baseline_difference_s"] == pytest.approx((abs(500 - actual) - abs(700 - actual)).mean())
