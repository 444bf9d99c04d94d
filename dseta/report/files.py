"""The files that a backtest leaves."""

from pathlib import Path

import orjson
import polars as pl

from dseta.report.page import render_page
from dseta.report.result import Result
from dseta.report.scores import Metrics, measure
from dseta.report.spreadsheets import as_text


def write_report(result: Result, out: Path) -> Metrics:
    """Write metrics.json and report.html into the folder `out`, and return the metrics."""
    metrics = measure(result)
    out.mkdir(parents=True, exist_ok=True)
    (out / "metrics.json").write_bytes(orjson.dumps(metrics, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))
    (out / "report.html").write_text(render_page(result, metrics), encoding="utf-8")
    return metrics


def write_predictions(trips: pl.DataFrame, path: Path) -> None:
    """Write each trip's id and answer as CSV."""
    trips.select(as_text("trip_id"), "eta_s", "p10_s", "p90_s", "model_version").write_csv(path, float_precision=2)
