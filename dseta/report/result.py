"""What a backtest found: all that the metrics and the report are made from."""

from dataclasses import dataclass, field
from zoneinfo import ZoneInfo

import polars as pl

from model_core.arrays import Floats
from model_core.messages import Alert, Verdict
from model_core.network import Network


@dataclass(frozen=True, eq=False)
class Result:
    """Every array of predictions is in seconds, aligned with the rows of `trips`, with NaN for none."""

    # The columns of TRIPS with `links` as scored; the answer (eta_s, p10_s, p90_s, model_version); and the flags
    # `planned` (scored on the planned route) and `holiday`.
    trips: pl.DataFrame
    others: dict[str, Floats]  # "link_sum" and "frozen"; with --compare, "river" and "lightgbm" too
    network: Network
    zone: ZoneInfo
    title: str
    simulated: bool = False
    ablations: dict[str, Floats] = field(default_factory=dict)  # by the variant's name, in the order to show them
    failure_sweep: dict[float, Floats] = field(default_factory=dict)  # by the share of hourly updates that fail
    verdicts: list[Verdict] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)
    rejected: int = 0  # records
