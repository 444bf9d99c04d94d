"""LightGBM, trained afresh every night: the job that a team would otherwise write."""

from datetime import datetime, time

import numpy as np
import polars as pl

from dseta.model_core.arrays import Floats
from dseta.model_core.events.calendar import Calendar, date_of
from dseta.peers.features import categories, slowdown

MIN_TRIPS = 50  # with fewer, the link-time sum stands
ROUNDS = 700


def boost_nightly(trips: pl.DataFrame, table: pl.DataFrame, test_from: float, calendar: Calendar) -> Floats:
    """The slowdown of each test trip, from the trips known at the midnight before it. `trips` is sorted by `time`."""
    import lightgbm  # an extra

    inputs, target, depart = table.to_numpy(order="c"), slowdown(trips), trips["depart"].to_numpy()
    weights = np.sqrt(trips["link_sum_s"].to_numpy())  # halfway between minimising MAPE and MAE
    tested = np.flatnonzero(depart >= test_from)
    days, predicted = calendar.days(depart[tested]), np.zeros(len(tested))
    for day in np.unique(days):
        midnight = calendar.timestamp(datetime.combine(date_of(day), time()))
        known = trips["time"].search_sorted(max(midnight, test_from), "right")
        if known >= MIN_TRIPS:
            data = lightgbm.Dataset(
                inputs[:known],
                target[:known],
                weight=weights[:known] / weights[:known].mean(),
                categorical_feature=[table.get_column_index(name) for name in categories(table)],
            )
            model = lightgbm.train(parameters(known), data, ROUNDS)
            predicted[days == day] = model.predict(inputs[tested[days == day]], num_threads=1)
    return predicted


def parameters(trips: int) -> dict[str, object]:
    """Chosen on San Francisco's and Porto's validation days. Trees and steps grow with the data."""
    return {
        "objective": "huber",  # so narrow that it is as accurate as L1, in 60% of the time
        "alpha": 0.1,
        "learning_rate": min(0.07, trips**0.5 / 3000),
        "num_leaves": int(np.clip(trips**0.5 / 4, 6, 80)),
        "min_data_in_leaf": int(np.clip(trips / 1000, 20, 100)),
        "extra_trees": True,
        "feature_fraction": 0.5,
        "bagging_fraction": 0.7,
        "bagging_freq": 1,
        "max_bin": 63,
        "force_col_wise": True,
        "deterministic": True,
        "num_threads": 1,
        "verbosity": -1,
    }
