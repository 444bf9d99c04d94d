"""What a backtest found: all that the metrics and the report are made from."""

from dataclasses import dataclass, field
from functools import cached_property
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from dseta.model_core.arrays import Floats
from dseta.model_core.events.calendar import SUNDAY
from dseta.model_core.events.messages import Alert, Verdict
from dseta.model_core.events.records import Routes
from dseta.model_core.roads.network import Network
from dseta.model_core.roads.route_shape import Measure, shape_of

CHUNK_TRIPS = 50_000


@dataclass(frozen=True, eq=False)
class Result:
    """Every array of predictions is in seconds, aligned with the rows of `trips`, with NaN for none."""

    # The columns of TRIPS with `links` as scored; the answer (eta_s, p10_s, p90_s, model_version); the
    # `question` that it was asked; and the flag `holiday`.
    trips: pl.DataFrame
    others: dict[str, Floats]  # "link_sum" and "frozen"; with --compare, "river" and "lightgbm" too
    network: Network
    zone: ZoneInfo
    title: str
    simulated: bool = False
    last_rest_day: int = SUNDAY
    ablations: dict[str, Floats] = field(default_factory=dict)  # by the variant's name, in the order to show them
    failure_sweep: dict[float, Floats] = field(default_factory=dict)  # by the share of hourly updates that fail
    quantiles: dict[float, Floats] = field(default_factory=dict)  # by level
    # A row for a trip and a `share` of its way: `left_s`, the answer, and the simpler `scaled_s` and `new_trip_s`.
    time_left: pl.DataFrame = field(default_factory=pl.DataFrame)
    verdicts: list[Verdict] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)
    rejected: int = 0  # records
    unanswered: int = 0  # test trips whose ends have no way between them

    @cached_property
    def comparisons(self) -> dict[str, Floats]:
        """`others`, and the user's own ETA as "baseline"; but only those that answered some trip."""
        everyone = {**self.others, "baseline": self.trips["baseline_eta_s"].to_numpy()}
        return {name: eta for name, eta in everyone.items() if np.isfinite(eta).any()}

    @cached_property
    def local_depart(self) -> pl.Series:
        moments = pl.from_epoch(self.trips["depart"].cast(pl.Int64))
        return moments.dt.replace_time_zone("UTC").dt.convert_time_zone(self.zone.key)

    @cached_property
    def length_m(self) -> Floats:
        shapes = (shape_of(Routes.of(part), self.network) for part in self.trips.iter_slices(CHUNK_TRIPS))
        return np.concatenate([np.empty(0), *(shape.measures[:, Measure.LENGTH_M] for shape in shapes)])
