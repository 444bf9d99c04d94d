"""What the engine counts, and the error of what it served."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from river import drift

from dseta.model_core.accuracy.metrics import absolute_errors_s, percentage_errors, within_interval
from dseta.model_core.arrays import Floats
from dseta.model_core.events.records import Question

WINDOW_TRIPS = 2000
DRIFT_TRIPS = 100  # to each value that the detector sees


class LiveError:
    """Means over the latest trips, each against the version that was live when it left."""

    def __init__(self) -> None:
        self._latest: dict[str, Floats] = {}
        # Errors swing with the hour of the day, so only a rise that is large or that lasts is drift.
        self._detector = drift.PageHinkley(min_instances=10, delta=0.04, threshold=0.3, alpha=1, mode="up")
        self._unseen: list[float] = []
        self.settled = False  # there have been trips enough for the means to say something

    def means(self) -> dict[str, float]:
        """mae_s, mape, coverage and link_sum_mae_s; in shadow mode, baseline_mae_s and baseline_difference_s too."""
        return {name: float(values.mean()) for name, values in list(self._latest.items())}

    def add(self, columns: Floats) -> bool:
        """True if the error has drifted upwards."""
        actual, eta, p10, p90, link_sum, baseline = columns[:, ~np.isnan(columns[1])]
        error = absolute_errors_s(actual, eta)
        for name, values in {
            "mae_s": error,
            "mape": percentage_errors(actual, eta) / 100,
            "coverage": within_interval(actual, p10, p90),
            "link_sum_mae_s": absolute_errors_s(actual, link_sum),
            "baseline_mae_s": absolute_errors_s(actual, baseline),
            "baseline_difference_s": error - absolute_errors_s(actual, baseline),
        }.items():
            if len(known := np.asarray(values[~np.isnan(values)], np.float64)):
                self._latest[name] = np.append(self._latest.get(name, known[:0]), known)[-WINDOW_TRIPS:]

        self._unseen += np.minimum(abs(np.log(eta / actual)), 1).tolist()
        drifted = False
        while len(self._unseen) >= DRIFT_TRIPS:
            self._detector.update(sum(self._unseen[:DRIFT_TRIPS]) / DRIFT_TRIPS)
            del self._unseen[:DRIFT_TRIPS]
            self.settled = True
            drifted |= self._detector.drift_detected
        return drifted


@dataclass
class Stats:
    """Since this process started."""

    # trips, readings, duplicate_trips, duplicate_readings, late_trips, unknown_route_links, unknown_link_readings
    counts: Counter[str] = field(default_factory=Counter)
    rejects: Counter[str] = field(default_factory=Counter)  # by the field at fault
    alerts: Counter[str] = field(default_factory=Counter)  # by kind
    rounds: Counter[tuple[str, bool]] = field(default_factory=Counter)  # by stage, and whether accepted
    error: LiveError = field(default_factory=LiveError)  # of the question that each trip is taken to have asked
    by_question: dict[str, LiveError] = field(default_factory=dict)

    def add(self, scored: pl.DataFrame) -> bool:
        """True if `error` has drifted upwards."""
        names = "duration_s", "eta_s", "p10_s", "p90_s", "link_sum_s", "baseline_eta_s"
        columns, questions = np.array([scored[name].to_numpy() for name in names], float), scored["question"].to_numpy()
        for question in set(questions.tolist()):
            self.by_question.setdefault(Question(question).name.lower(), LiveError()).add(
                columns[:, questions == question]
            )
        return self.error.add(columns[:, scored["asked"].to_numpy()])
