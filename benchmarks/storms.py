"""Real trips on bad days: `python -m benchmarks.storms [porto] [san-francisco] [manhattan]`.

Those of the first two are slowed, with no feed to say so. Manhattan had a blizzard of its own.
"""

import sys
from datetime import datetime

import polars as pl
from rich.progress import Progress

from benchmarks.real_cities import real_city
from dseta.evaluation.backtest import backtest
from dseta.model_core.events.calendar import DAY_S, HOUR_S
from dseta.model_core.events.records import Events
from dseta.model_core.settings import LearningSettings

STARTS = {"porto": "2014-06-10", "san-francisco": "2008-05-27", "manhattan": "2016-01-23"}
SLOWED = {0: 1.5, 2: 3, 4: 2}  # by day, from 06:00 until midnight
DAYS = {"porto": 6, "san-francisco": 6, "manhattan": 9}


def leaving(start, day, first_hour, last_hour):
    return pl.col("depart").is_between(*(start + day * DAY_S + hour * HOUR_S for hour in (first_hour, last_hour)))


def tested(city):
    """The start of the test, and its trips with everyone's answers."""
    network, zone, trips = real_city(city)
    test_from, real = datetime.fromisoformat(STARTS[city]).replace(tzinfo=zone), city == "manhattan"
    start = test_from.timestamp()
    trips = trips.filter(pl.col("depart") < start + DAYS[city] * DAY_S).with_columns(
        pl.col("link_times_s").shift(len(trips))
    )
    for day, factor in () if real else SLOWED.items():
        trips = trips.with_columns(
            pl.col("duration_s") * pl.when(leaving(start, day, 6, 24)).then(factor).otherwise(1).cast(pl.Float32)
        )
    events = Events(trips.with_columns(time=pl.col("depart") + pl.col("duration_s")).sort("time"))
    result = backtest(network, zone, events, test_from, LearningSettings(), Progress(disable=True), peers=real).result
    return start, result.trips.with_columns(**result.comparisons)


def main():
    ratio = (pl.col("eta_s") / pl.col("duration_s")).median().alias("ratio")
    inside = pl.col("duration_s").is_between("p10_s", "p90_s").mean().alias("inside")
    for city in sys.argv[1:] or STARTS:
        start, trips = tested(city)
        slices = {f"{factor}x, from the third hour": leaving(start, day, 8, 24) for day, factor in SLOWED.items()}
        slices |= {f"the morning after {factor}x": leaving(start, day + 1, 6, 12) for day, factor in SLOWED.items()}
        errors = (pl.col("^(eta_s|frozen|lightgbm|river|link_sum)$") - pl.col("duration_s")).abs().mean()
        for name, rows in (
            {"25 to 31 January": leaving(start, 2, 0, 7 * 24)} if city == "manhattan" else slices
        ).items():
            found = trips.filter(rows).select(ratio, inside, errors, trips=pl.len()).row(0, named=True)
            print(f"{city}, {name}:", *(f"{key} {value:.4g}" for key, value in found.items()), sep="  ", flush=True)


if __name__ == "__main__":
    main()
