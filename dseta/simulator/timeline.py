"""What the whole city goes through, slot by slot: rush hours, holidays, rain and the season."""

import holidays
import numpy as np
import polars as pl
from scipy.signal import lfilter
from scipy.stats import norm

from dseta.simulator.scenario import Scenario
from model_core.arrays import Floats
from model_core.records import SLOT_S


def draw_timeline(scenario: Scenario, rng: np.random.Generator) -> pl.DataFrame:
    """A row per slot, with a spare day for the last trips to end in.

    `inbound` and `outbound` are the load on roads to and from the centre, about 1 in their rush hour; `demand` is the
    rate of departures; `level` multiplies every travel time.
    """
    starts = np.arange(scenario.time_of(0), scenario.time_of(scenario.days + 1), SLOT_S).astype(np.int64)
    local = pl.from_epoch(pl.Series(starts)).dt.replace_time_zone("UTC").dt.convert_time_zone(scenario.zone)
    hour = (local.dt.hour() + local.dt.minute() / 60).to_numpy()
    weekday = local.dt.weekday().to_numpy() - 1
    calendar = holidays.country_holidays(scenario.country, years=local.dt.year().unique().to_list())
    holiday = local.dt.date().is_in(list(calendar)).to_numpy()
    workday = (weekday < 5) & ~holiday

    def around(peak: Floats | float, hours: float) -> Floats:
        bump: Floats = np.exp(-0.5 * ((hour - peak) / hours) ** 2)
        return bump

    friday = weekday == 4
    morning = workday * around(8, 1.1) * np.where(friday, 0.8, 1.0)
    evening = workday * around(np.where(friday, 16, 17.25), 1.5) * np.where(friday, 1.15, 1.0)
    daytime = around(13.5, 4.5) * np.select([workday, holiday | (weekday == 6)], [0.3, 0.15], 0.38)
    outings = holiday * 0.35 * around(11, 1.5)  # a holiday is like a Sunday, but people leave town
    swell = np.exp(0.12 * wander(len(starts), 6, rng)[:, 0])

    wetness = wander(len(starts), 4, rng)[:, 0] - norm.ppf(1 - min(scenario.rain_share, 0.999))
    rain_mm = (5 * np.maximum(wetness, 0)).round(1)
    weeks = (starts - starts[0]) / (7 * 86_400)
    return pl.DataFrame(
        {
            "slot_start": starts,
            "holiday": holiday,
            "inbound_share": np.where(hour < 13, 0.7, 0.3),
            "inbound": swell * (daytime + 0.9 * morning + 0.4 * evening),
            "outbound": swell * (daytime + 0.3 * morning + 0.85 * evening + outings),
            "demand": 0.1 + 0.7 * around(14, 5) + 0.7 * morning + 0.6 * evening,
            "level": (1 + scenario.season_per_week) ** weeks * (1 + 0.2 * rain_mm / (rain_mm + 3)),
            "rain_mm": rain_mm,
            "visibility_km": (20 / (1 + 1.5 * rain_mm)).round(1),
        }
    ).with_columns(weather=pl.when(pl.col("rain_mm") > 0).then(pl.lit("rain")).otherwise(pl.lit("clear")))


def wander(slots: int, hours: float, rng: np.random.Generator, series: int = 1) -> Floats:
    """[slots, series] of standard normal noise that forgets its past over about `hours`."""
    keep = np.exp(-SLOT_S / (3600 * hours))
    shocks = rng.standard_normal((slots, series))
    shocks[1:] *= np.sqrt(1 - keep**2)
    noise: Floats = lfilter([1], [1, -keep], shocks, axis=0)
    return noise
