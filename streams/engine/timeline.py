"""What was being served at each recent moment, so that a trip meets the version that was live when it left."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import cast

import numpy as np
import polars as pl

from dseta.model_core.accuracy.calibration import Calibration
from dseta.model_core.arrays import Floats, Ints
from dseta.model_core.arrays.bundle import unpack
from dseta.model_core.errors import InputError
from dseta.model_core.events.calendar import DAY_S, Calendar
from dseta.model_core.events.messages import Stage, Verdict
from dseta.model_core.events.records import Question, label_keys
from dseta.model_core.releases.release import UNTRAINED, Release
from dseta.model_core.roads.network import Network
from dseta.model_core.routing.observation import spans, within_hindsight
from dseta.model_core.traffic.inputs import Inputs
from dseta.model_core.traffic.live import HINDSIGHT_S
from dseta.model_core.traffic.profile import Profiles
from dseta.replay_store.keyspaces import Transaction
from dseta.replay_store.state import StoredPeriod
from dseta.replay_store.store import Store

KEEP_CHECKPOINTS_S = 7 * DAY_S  # for rolling back to
KEEP_HOURLY_S = DAY_S
OUTPUT_STEP = 1 / 256  # of a logarithm


@dataclass(frozen=True)
class Period:
    start: float
    release: Release
    calibration: Calibration


class Timeline:
    def __init__(self, store: Store, network: Network) -> None:
        self._store, self._network = store, network
        load = cache(self.load)
        stored = store.timeline() or [StoredPeriod(0, UNTRAINED, ())]
        self._periods = [Period(start, load(version), Calibration.of(factors)) for start, version, factors in stored]

    @property
    def live(self) -> Period:
        return self._periods[-1]

    def profiles(self) -> list[tuple[float, Profiles]]:
        return [(first.start, first.release.profiles) for first in self._checkpoints()]

    def _checkpoints(self) -> list[Period]:
        """The first period of each."""
        return [next(run) for _, run in groupby(self._periods, lambda period: period.release.checkpoint)]

    def serve(self, transaction: Transaction, start: float, release: Release, calibration: Calibration) -> None:
        if release is not self.live.release and release.version != UNTRAINED:
            transaction.put(self._store.releases, release.version, release.encode())
        periods = [*(period for period in self._periods if period.start < start), Period(start, release, calibration)]
        oldest = max(sum(period.start <= start - HINDSIGHT_S for period in periods) - 1, 0)
        self._periods = periods[oldest:]
        stored = [(period.start, period.release.version, period.calibration.stored) for period in self._periods]
        transaction.put(self._store.state, "timeline", stored)

    def adopt(
        self,
        transaction: Transaction,
        start: float,
        release: Release,
        calibration: Calibration,
        reason: str = "trained elsewhere",
    ) -> None:
        """Serve a release from elsewhere. It may replace a checkpoint of its name, so no hourly version stays."""
        for name, verdict in self._store.verdicts.items():
            if verdict.stage == "hourly":
                self._forget(transaction, name)
        checkpoint = Release.decode(release.checkpoint.encode(), self._network)
        adopted = checkpoint.changed(release.encode()) if release.parent else checkpoint
        for each in {checkpoint, adopted}:
            if each.version != UNTRAINED:
                stage = cast(Stage, each.version.partition("-")[0])
                verdict = Verdict(each.trained_at, stage, each.version, each.model.kind, 0, True, reason)
                transaction.put(self._store.verdicts, each.version, verdict)
                transaction.put(self._store.releases, each.version, each.encode())
        self._periods = [Period(start, adopted, calibration)]
        self.serve(transaction, start, adopted, calibration)

    def load(self, version: str) -> Release:
        if version == UNTRAINED:
            return Release.untrained(self._network)
        payload = self._store.releases.get(version)
        if payload is None:
            raise InputError(f"the store has no version {version}; see `dseta models list`")
        checkpoint = unpack(payload)[0]["base"]
        return (
            Release.decode(payload, self._network) if checkpoint == version else self.load(checkpoint).changed(payload)
        )

    def expire(self, transaction: Transaction, now: float) -> None:
        """Forget old versions and their verdicts, but for any that a kept one needs."""
        kept = {release.version for p in self._periods for release in (p.release, p.release.checkpoint)}
        for name, verdict in self._store.verdicts.items():
            if now - verdict.time <= (KEEP_HOURLY_S if verdict.stage == "hourly" else KEEP_CHECKPOINTS_S):
                kept.add(name)
                if verdict.stage == "hourly" and (payload := self._store.releases.get(name)):
                    kept.add(unpack(payload)[0]["base"])
        for name in set(self._store.verdicts.names()) - kept:
            self._forget(transaction, name)

    def _forget(self, transaction: Transaction, version: str) -> None:
        transaction.delete(self._store.verdicts, version)
        transaction.delete(self._store.releases, version)

    def score(self, examples: pl.DataFrame, inputs: Inputs, calendar: Calendar) -> pl.DataFrame:
        """With the answers that they would have been given; NaN for those that left too long ago."""
        answers = np.empty((len(examples), len(SCORES)), np.float32)
        for period, rows, asked, driven in _as_they_left(self._periods, inputs):
            output = period.release.estimator(driven).model.answer(asked, calendar)
            answers[rows] = period.calibration.seconds(output, asked.routes.question)
        answers[~within_hindsight(inputs.routes.depart, examples["time"].to_numpy())] = np.nan
        return examples.hstack(list(map(pl.Series, SCORES, answers.T, strict=True)))

    def checkpoint_outputs(self, inputs: Inputs, calendar: Calendar) -> Floats:
        """Without the hourly updates, so that what is stored from them leaves a night independent of those."""
        outputs = np.empty((len(inputs), len(SCORES)), np.float32)
        for period, rows, asked, driven in _as_they_left(self._checkpoints(), inputs):
            outputs[rows] = period.release.checkpoint.estimator(driven).model.answer(asked, calendar)
        # Their last digits depend on how the rows were batched, which a restart changes.
        return (outputs / OUTPUT_STEP).round() * OUTPUT_STEP

    def calibrate(self, transaction: Transaction, end: int, examples: pl.DataFrame) -> None:
        """On the scored examples of the hour that ends."""
        if len(scored := examples.filter(pl.col("eta_s").is_not_nan())):
            drivers, answers = label_keys("driver_id", scored["driver_id"]), scored.select(SCORES).to_numpy()
            given = scored["question"].to_numpy(), drivers, scored["duration_s"].to_numpy(), answers
            self.serve(transaction, end, self.live.release, self.live.calibration.after(*given))

    def with_answers(self, trips: pl.DataFrame, scored: pl.DataFrame) -> pl.DataFrame:
        """The trips, and as `answer` what they were just scored with."""
        if scored.is_empty():
            return trips.drop("time")
        scored = scored.filter("asked", pl.col("eta_s").is_not_nan())
        versions = np.empty(len(scored), object)
        for at, rows in spans([period.start for period in self._periods], scored["depart"].to_numpy()):
            versions[rows] = self._periods[at].release.version
        answer = pl.struct(*SCORES, model_version=pl.Series(versions.tolist(), dtype=pl.String))
        return trips.drop("time").join(
            scored.select("trip_id", answer=answer), "trip_id", "left", maintain_order="left"
        )


SCORES = ("eta_s", "p10_s", "p90_s")


def _as_they_left(periods: list[Period], inputs: Inputs) -> Iterator[tuple[Period, Ints, Inputs, bool]]:
    """The rows and inputs of each period, those as driven apart."""
    as_driven = inputs.routes.question == Question.DRIVEN
    for at, span in spans([period.start for period in periods], inputs.routes.depart):
        for driven in set(as_driven[span].tolist()):
            yield periods[at], (rows := span[as_driven[span] == driven]), inputs.take(rows), driven
