"""The contents of metrics.json."""

from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

import numpy as np
import polars as pl

from dseta.model_core.accuracy import metrics
from dseta.model_core.arrays import Flags, Floats
from dseta.model_core.events.records import Question
from dseta.report.result import Result

Metrics = dict[str, Any]

SCORED_PEAK_HOURS = (7, 8, 9, 16, 17, 18)  # on working days; DAGRN's training samples by a narrower peak
SCORED_ON = "planned_route", "two_points", "driven_route"  # for each `Question`
MAX_VEHICLE_TYPES = 20  # the most common ones get a slice
POINT_SCORES = (
    metrics.mae_s,
    metrics.mape_pct,
    metrics.rmse_s,
    metrics.r2,
    metrics.bad_case_pct,
    metrics.within_2min_pct,
)
INTERVAL_SCORES = (metrics.coverage_pct, metrics.pinball_s)
PAIRED_LOSSES = {"mae_s": metrics.absolute_errors_s, "mape_pct": metrics.percentage_errors}


def measure(result: Result) -> Metrics:
    """Plain JSON values. A score that is not defined, as in an empty slice, is None."""
    trips = result.trips
    answers = _Answers(*(trips[name].to_numpy() for name in ("depart", "duration_s", "eta_s", "p10_s", "p90_s")))
    everything, asked = np.ones(len(trips), bool), np.bincount(trips["question"], minlength=len(Question)).tolist()
    unplanned = (trips["question"] == Question.PLANNED) & trips["planned_links"].is_null()
    accepted = [verdict for verdict in result.verdicts if verdict.accepted]

    def local(time: float) -> str:
        return datetime.fromtimestamp(int(time), result.zone).isoformat()

    return {
        "title": result.title,
        "simulated": result.simulated,
        "timezone": result.zone.key,
        "first_departure": local(float(answers.depart.min())) if len(trips) else None,
        "last_departure": local(float(answers.depart.max())) if len(trips) else None,
        "model": accepted[-1].model if accepted else None,
        "scored_on": dict(zip(SCORED_ON, asked, strict=True)),
        "stand_in_plans": unplanned.sum(),
        "unanswered": result.unanswered,
        "rejected_records": result.rejected,
        "overall": answers.score(everything, result.comparisons),
        **{
            group: {name: answers.score(rows, result.comparisons) for name, rows in slices.items()}
            for group, slices in _slices(result).items()
        },
        "within_quantile_pct": {
            f"{level:g}": 100 * float((answers.actual <= seconds).mean()) for level, seconds in result.quantiles.items()
        },
        "time_left": _time_left(result.time_left) if len(result.time_left) else {},
        "ablations": {name: answers.compare(everything, eta) for name, eta in result.ablations.items()},
        "failure_sweep": {
            f"{share:g}": answers.compare(everything, eta) for share, eta in sorted(result.failure_sweep.items())
        },
        "updates": {
            stage: {
                "accepted": sum(verdict.stage == stage for verdict in accepted),
                "refused": sum(verdict.stage == stage and not verdict.accepted for verdict in result.verdicts),
            }
            for stage in ("initial", "hourly", "nightly")
        },
        "verdicts": [asdict(verdict) | {"time": local(verdict.time)} for verdict in result.verdicts],
        "alerts": [asdict(alert) | {"time": local(alert.time)} for alert in result.alerts],
    }


def _time_left(answers: pl.DataFrame) -> Metrics:
    def scores(part: pl.DataFrame) -> Metrics:
        actual, eta, p10, p90, scaled, new_trip = (
            part["left_s", "eta_s", "p10_s", "p90_s", "scaled_s", "new_trip_s"].to_numpy().T
        )
        return {
            "trips": len(part),
            "mae_s": metrics.mae_s(actual, eta),
            "coverage_pct": metrics.coverage_pct(actual, p10, p90),
            "scaled_mae_s": metrics.mae_s(actual, scaled),
            "new_trip_mae_s": metrics.mae_s(actual, new_trip),
        }

    return {
        f"{share:g}": scores(part) for (share,), part in sorted(answers.partition_by("share", as_dict=True).items())
    }


def _slices(result: Result) -> dict[str, dict[str, Flags]]:
    hour, holiday = result.local_depart.dt.hour().to_numpy(), result.trips["holiday"].to_numpy()
    weekend = ((result.last_rest_day + 1 - result.local_depart.dt.weekday().to_numpy()) % 7 < 2) & ~holiday
    workday = ~weekend & ~holiday
    vehicles = result.trips["vehicle_type"]
    counts = vehicles.drop_nulls().value_counts().sort("count", "vehicle_type", descending=[True, False])
    return {
        "by_kind_of_trip": {
            "peak": workday & np.isin(hour, SCORED_PEAK_HOURS),
            "long": _top_tenth(result.length_m),
            "congested": _top_tenth(-result.length_m / result.trips["duration_s"].to_numpy()),
        },
        "by_kind_of_day": {"weekday": workday, "weekend": weekend, "holiday": holiday},
        "by_vehicle_type": {
            name: vehicles.eq_missing(name).to_numpy() for name in counts["vehicle_type"].head(MAX_VEHICLE_TYPES)
        },
        "by_hour": {str(h): hour == h for h in range(24)},
    }


def _top_tenth(values: Floats) -> Flags:
    chosen = np.zeros(len(values), bool)
    chosen[np.argsort(-values, kind="stable")[: len(values) // 10]] = True
    return chosen


@dataclass(frozen=True)
class _Answers:
    depart: Floats
    actual: Floats
    eta: Floats
    p10: Floats
    p90: Floats

    def score(self, rows: Flags, others: dict[str, Floats]) -> Metrics:
        actual, p10, p90 = self.actual[rows], self.p10[rows], self.p90[rows]
        return {
            **_point_scores(actual, self.eta[rows]),
            **{score.__name__: score(actual, p10, p90) if len(actual) else None for score in INTERVAL_SCORES},
            "others": {name: self.compare(rows, eta) for name, eta in others.items()},
        }

    def compare(self, rows: Flags, other: Floats) -> Metrics:
        """The scores of `other` where it has an answer, and ours minus its on those very trips."""
        both = np.flatnonzero(rows & np.isfinite(other))
        actual, ours, theirs, depart = self.actual[both], self.eta[both], other[both], self.depart[both]
        differences = {
            name: asdict(metrics.paired_difference(loss(actual, ours), loss(actual, theirs), depart))
            if len(both)
            else None
            for name, loss in PAIRED_LOSSES.items()
        }
        return {**_point_scores(actual, theirs), "difference": differences}


def _point_scores(actual: Floats, eta: Floats) -> Metrics:
    scores = {score.__name__: score(actual, eta) if len(actual) else None for score in POINT_SCORES}
    return {"trips": len(actual), **scores}
