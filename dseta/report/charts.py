"""The report's charts. They hold none of the user's text."""

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, DateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from dseta.model_core.accuracy.metrics import absolute_errors_s
from dseta.model_core.arrays import Array, Floats
from dseta.model_core.events.calendar import DAY_S, HOUR_S
from dseta.report.drawing import ALARM, COLOURS, INK, MUTED, OURS
from dseta.report.result import Result
from dseta.report.scores import Metrics
from dseta.report.wording import LEARNING, MODELS

MAX_STEPS = 130
TRIPS_PER_STEP = 150  # on average; with fewer, a line shows only noise


def error_over_time(result: Result) -> Figure:
    figure = Figure((11, 5.4))
    level, lead, events = figure.subplots(3, sharex=True, height_ratios=[5, 3.2, 1.6])
    depart, actual = result.trips["depart"].to_numpy(), result.trips["duration_s"].to_numpy()
    step_h = _step_hours(depart)
    start = depart.min() // HOUR_S * HOUR_S
    step = ((depart - start) // (step_h * HOUR_S)).astype(np.int64)
    edges = start + np.arange(step.max() + 2) * step_h * HOUR_S
    middles = _moments((edges[:-1] + edges[1:]) / 2)

    def by_step(values: Floats) -> Floats:
        known = np.isfinite(values)
        counts = np.bincount(step, known)
        return np.bincount(step, np.where(known, values, 0)) / np.where(counts > 0, counts, np.nan)

    ours = absolute_errors_s(actual, result.trips["eta_s"].to_numpy())
    level.plot(middles, by_step(ours), ".-", color=OURS, label=LEARNING, linewidth=2, markersize=3, zorder=3)
    for name, eta in result.comparisons.items():
        theirs = absolute_errors_s(actual, eta)
        level.plot(middles, by_step(theirs), ".-", color=COLOURS[name], label=MODELS[name], markersize=2)
        lead.plot(middles, by_step(ours - theirs), ".-", color=COLOURS[name], markersize=2)
    level.set_title(f"MAE in seconds, by {step_h} h of departures")
    lead.set_title("The learning model's MAE minus each of the others: below zero, it is ahead")
    lead.axhline(0, color=OURS, linewidth=1)
    figure.legend(loc="outside upper right", ncols=6)

    _mark_events(events, result)
    label = "%a %d %b" if edges[-1] - edges[0] > 3 * DAY_S else "%d %b %H:%M"
    events.xaxis.set_major_locator(AutoDateLocator(result.zone, 3, 9))  # type: ignore[no-untyped-call]
    events.xaxis.set_major_formatter(DateFormatter(label, result.zone))  # type: ignore[no-untyped-call]
    events.set_xlim(*_moments(edges[[0, -1]] + [-HOUR_S, HOUR_S]))
    return figure


def _step_hours(depart: Floats) -> int:
    needed = np.ptp(depart) / HOUR_S / np.clip(len(depart) / TRIPS_PER_STEP, 4, MAX_STEPS)
    return next((hours for hours in (1, 2, 3, 6, 12) if hours >= needed), 24 * int(np.ceil(needed / 24)))


def _moments(times: Floats | list[float]) -> Array:
    return np.array(times).astype(np.int64).astype("datetime64[s]")


def _mark_events(axes: Axes, result: Result) -> None:
    rows = {
        "hourly": (OURS, [v.time for v in result.verdicts if v.accepted and v.stage == "hourly"]),
        "nightly": (INK, [v.time for v in result.verdicts if v.accepted and v.stage != "hourly"]),
        "refused": (COLOURS["frozen"], [v.time for v in result.verdicts if not v.accepted]),
        "alerts": (ALARM, [alert.time for alert in result.alerts]),
    }
    for row, (colour, times) in enumerate(rows.values()):
        axes.plot(
            _moments(times), [row] * len(times), "|", color=colour, markersize=7, markeredgewidth=1.3 if row else 0.7
        )
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.set_title("Updates")


def error_by_hour(metrics: Metrics) -> Figure:
    figure = Figure((11, 3))
    hours = list(metrics["by_hour"].values())
    for axes, score, title in zip(
        figure.subplots(1, 2), ("mae_s", "mape_pct"), ("MAE, seconds", "MAPE, %"), strict=True
    ):
        ours = np.array([hour[score] for hour in hours], float)
        axes.plot(ours, ".-", color=OURS, label=LEARNING, linewidth=2, zorder=3)
        for name in metrics["overall"]["others"]:
            theirs = np.array([hour["others"][name][score] for hour in hours], float)
            axes.plot(theirs, ".-", color=COLOURS[name], label=MODELS[name], markersize=3)
        axes.set_xticks(range(0, 24, 3), [f"{hour:02}:00" for hour in range(0, 24, 3)])
        axes.set_title(title)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper right", ncols=6)
    return figure


def calibration(result: Result) -> Figure:
    actual, eta = pl.col("duration_s"), pl.col("eta_s")
    scale = eta.median() / eta / 60  # as if all trips of a group had the same ETA, in minutes
    groups = int(np.clip(len(result.trips) // 200, 1, 15))
    table = (
        result.trips.group_by(group=(eta.rank("ordinal").cast(pl.Int64) - 1) * groups // pl.len())
        .agg(
            (pl.col("eta_s", "p10_s", "p90_s", "duration_s") * scale).median(),
            low=(actual * scale).quantile(0.1),
            high=(actual * scale).quantile(0.9),
            early=(actual < pl.col("p10_s")).mean(),
            late=(actual > pl.col("p90_s")).mean(),
        )
        .sort("group")
    )
    figure = Figure((11, 3.3))
    times, misses = figure.subplots(1, 2)
    minutes = table["eta_s"]
    times.fill_between(
        minutes, table["p10_s"], table["p90_s"], color=OURS, alpha=0.14, lw=0, label="Predicted p10 to p90"
    )
    times.plot(minutes, minutes, color=OURS, label="Predicted")
    times.vlines(minutes, table["low"], table["high"], color=INK, linewidth=1)
    times.plot(minutes, table["duration_s"], "o", color=INK, markersize=3.5, label="Actual: median, p10 to p90")
    times.set_title("Travel time, minutes")
    misses.axhline(0.1, color=MUTED, linestyle="--", linewidth=1, label="Aim")
    misses.plot(minutes, table["early"], "o-", color=OURS, markersize=3.5, label="Quicker than p10")
    misses.plot(minutes, table["late"], "o-", color=ALARM, markersize=3.5, label="Slower than p90")
    misses.set_ylim(0, max(0.25, 1.3 * table["early", "late"].to_numpy().max()))
    misses.yaxis.set_major_formatter(PercentFormatter(1, 0))
    misses.set_title("Trips outside the interval")
    times.legend(loc="upper left")
    misses.legend(loc="upper left", ncols=3)
    for axes in (times, misses):
        axes.set_xlabel("ETA, minutes")
    return figure
