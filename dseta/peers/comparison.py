"""Each peer corrects the link-time sum from the same features."""

from importlib.util import find_spec

import numpy as np
import polars as pl

from dseta.model_core.arrays import Floats
from dseta.model_core.errors import DsetaError
from dseta.model_core.events.calendar import Calendar
from dseta.model_core.roads.network import Network
from dseta.peers.boosting import boost_nightly
from dseta.peers.features import features
from dseta.peers.hoeffding import grow_tree


def require_lightgbm() -> None:
    """Lets a command fail before its long work, not after."""
    if find_spec("lightgbm") is None:
        raise DsetaError("--compare needs LightGBM; in dseta's folder, run: pip install '.[compare]'")


def compare(trips: pl.DataFrame, test_from: float, network: Network, calendar: Calendar) -> dict[str, Floats]:
    """Each peer's ETAs for the rows of `trips` that depart from `test_from` on.

    `trips` holds the history too. Beside the columns of `TRIPS` it has, for the route asked about as things stood at
    departure: `link_sum_s`, `profile_s` (the same without live speeds) and `live_share` (how much of the route had a
    recent reading).
    """
    require_lightgbm()
    trips = trips.with_row_index("row").sort("time", "trip_id")
    tested = trips.filter(pl.col("depart") >= test_from)
    if tested.is_empty():
        return {"river": np.empty(0), "lightgbm": np.empty(0)}
    table = features(trips, network, calendar)
    slowdowns = {
        "river": grow_tree(trips, table, test_from),
        "lightgbm": boost_nightly(trips, table, test_from, calendar),
    }
    link_sum_s, given_order = tested["link_sum_s"].to_numpy(), tested["row"].arg_sort().to_numpy()
    return {name: (link_sum_s * np.exp(slowdown))[given_order] for name, slowdown in slowdowns.items()}
