"""What the whole city goes through, slot by slot: rush hours, holidays, rain, storms and the season."""

from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
from scipy.signal import lfilter
from scipy.stats import norm

from dseta.model_core.arrays import Floats
from dseta.model_core.events.calendar import DAY_S, DAY_SLOTS, HOLIDAY, HOUR_S, Calendar
from dseta.model_core.events.records import SLOT_S
from dseta.simulator.scenario import Scenario


def draw_timeline(scenario: Scenario, rng: np.random.Generator) -> pl.DataFrame:
    """A row per slot, with a spare day for the last trips to end in.

    `inbound` and `outbound` are the load on roads to and from the centre, about 1 in their rush hour; `demand` is the
    rate of departures; `level` multiplies every travel time.
    """
    starts = np.arange(scenario.time_of(0), scenario.time_of(scenario.days + 1), SLOT_S).astype(np.int64)
    kind, slot = np.divmod(Calendar.of(ZoneInfo(scenario.zone)).week_slots(starts.astype(np.float64)), DAY_SLOTS)
    hour = slot * SLOT_S / HOUR_S
    workday, friday, saturday, holiday = kind < 5, kind == 4, kind == 5, kind == HOLIDAY

    def around(peak: Floats | float, hours: float) -> Floats:
        bump: Floats = np.exp(-0.5 * ((hour - peak) / hours) ** 2)
        return bump

    morning = workday * around(8, 1.1) * np.where(friday, 0.8, 1.0)
    evening = workday * around(np.where(friday, 16, 17.25), 1.5) * np.where(friday, 1.15, 1.0)
    daytime = around(13.5, 4.5) * np.select([workday, saturday], [0.3, 0.38], 0.15)
    outings = holiday * 0.35 * around(11, 1.5)  # a holiday is like a Sunday, but people leave town
    swell = np.exp(0.12 * wander(len(starts), 6, rng)[:, 0])

    wetness = wander(len(starts), 4, rng)[:, 0] - norm.ppf(1 - min(scenario.rain_share, 0.999))
    rain_mm = (5 * np.maximum(wetness, 0)).round(1)
    level = 1 + 0.2 * rain_mm / (rain_mm + 3)
    for storm in scenario.storms:
        since_h = (starts - scenario.time_of(storm.day, storm.hour)) / HOUR_S
        level *= storm.slowdown ** np.clip(2 * np.minimum(since_h, storm.hours - since_h), 0, 1)
    weeks = (starts - starts[0]) / (7 * DAY_S)
    return pl.DataFrame(
        {
            "slot_start": starts,
            "holiday": holiday,
            "inbound_share": np.where(hour < 13, 0.7, 0.3),
            "inbound": swell * (daytime + 0.9 * morning + 0.4 * evening),
            "outbound": swell * (daytime + 0.3 * morning + 0.85 * evening + outings),
            "demand": 0.1 + 0.7 * around(14, 5) + 0.7 * morning + 0.6 * evening,
            "level": (1 + scenario.season_per_week) ** weeks * level,
            "rain_mm": rain_mm,
            "visibility_km": (20 / (1 + 1.5 * rain_mm)).round(1),
        }
    ).with_columns(weather=pl.when(pl.col("rain_mm") > 0).then(pl.lit("rain")).otherwise(pl.lit("clear")))


def wander(slots: int, hours: float, rng: np.random.Generator, series: int = 1) -> Floats:
    """[slots, series] of standard normal noise that forgets its past over about `hours`."""
    keep = np.exp(-SLOT_S / (HOUR_S * hours))
    shocks = rng.standard_normal((slots, series))
    shocks[1:] *= np.sqrt(1 - keep**2)
    noise: Floats = lfilter([1], [1, -keep], shocks, axis=0)
    return noise
