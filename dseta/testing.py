"""A recording, replayed through the real engine with no broker and no sleeping."""

import math
import os
from bisect import bisect_right
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, get_args

from dseta.model_core.errors import InputError
from dseta.model_core.events.calendar import date_of
from dseta.model_core.events.fields import features_among
from dseta.model_core.events.messages import Alert, Stage, Verdict
from dseta.model_core.events.records import QUERIES, Reject
from dseta.model_core.settings import LearningSettings, Weekend
from dseta.options import time_of
from dseta.replay_store.store import Store
from dseta.serving.predictor import Served
from dseta.serving.subscriber import LivePredictor
from dseta.settings import validated
from dseta.streams.engine import Engine
from dseta.streams.messages.encoding import trip_records
from dseta.streams.recordings.recording import Recording

__all__ = ["Alert", "Reject", "Replay", "Verdict"]


class Replay(LivePredictor):
    """Answers as a `Subscriber` would, at a time that moves only when it is told to.

    It starts at the recording's start, with the recorded model. `learning` are settings of the section of that name.
    """

    def __init__(
        self, recording: str | os.PathLike[str], *, on_swap: Callable[[str], object] | None = None, **learning: Any
    ) -> None:
        super().__init__(on_swap)
        recorded = Recording.load(Path(recording))
        served = recorded.served
        calendar = served.traffic.calendar
        holidays = {"country": "", "holidays": list(map(date_of, calendar.holidays.tolist()))}
        holidays["weekend"] = get_args(Weekend)[calendar.last_rest_day]
        settings = validated(LearningSettings, holidays | learning)
        self.start, self.end = (datetime.fromtimestamp(time, served.zone) for time in (recorded.start, recorded.end))
        self.versions: list[str] = []  # each that has been served, in order
        self.verdicts: list[Verdict] = []
        self.alerts: list[Alert] = []
        self._events, self._reject_times = recorded.events()
        self._now, self._failures = recorded.start, list[Stage | None]()
        self._cleanup = ExitStack()
        folder = self._cleanup.enter_context(TemporaryDirectory(prefix="dseta-"))
        store = self._cleanup.enter_context(Store(Path(folder), durable=False))
        self._engine = Engine(served.network, served.zone, store, settings)
        self._engine.adopt(served)
        self._engine.ingest(replace(self._events, rejects=[]))
        self._take_outbox()

    @property
    def now(self) -> datetime:
        return datetime.fromtimestamp(self._now, self.start.tzinfo)

    @property
    def rejects(self) -> list[Reject]:
        """Of the messages that have been received by now."""
        return self._events.rejects[: bisect_right(self._reject_times, self._now)]

    def trips(self) -> list[dict[str, Any]]:
        """The recording's valid trips in order of departure. Each will do as a query, and has its `duration_s`."""
        trips = self._events.trips.sort("depart", maintain_order=True)
        trips = trips.with_columns(trips["links"].fill_null(trips["planned_links"]))
        own = (field.name for field in features_among(trips.columns))
        return trip_records(trips.select("trip_id", *QUERIES, "duration_s", *own), self._engine.network)

    def advance_to(self, time: datetime | str | float) -> None:
        """Take in the events and run the training that are due by `time`, which is local if it has no offset."""
        until = time_of(str(time), self._engine.calendar.zone, f"the time {time!r}")
        if until < self._now:
            raise InputError(f"{time} is before the replay's time, {self.now}; to go back, start another replay")
        while job := self._engine.advance(until, newest=self._engine.now):
            failing = [stage for stage in self._failures if stage in (job.stage, None)]
            if failing:
                self._failures.remove(failing[0])
            self._engine.finish(job, job.failure("the test made it fail") if failing else job.run())
            self._now = max(self._now, job.time)
            self._take_outbox()
        self._take_outbox()
        self._now = until

    def advance(self, **duration: float) -> None:
        """By a duration, as in `advance(hours=2, minutes=30)`."""
        self.advance_to(self._now + timedelta(**duration).total_seconds())

    def fail_next_update(self, stage: Stage | None = None) -> None:
        """The next round of training, or the next of this stage, is refused: an alert, and the old model serves on."""
        if stage and stage not in get_args(Stage):
            raise InputError(f"the stage must be one of {', '.join(get_args(Stage))}")
        self._failures.append(stage)

    def served(self) -> Served:
        return Served(replace(self._engine.snapshot(), clock=self._now), published_at=math.inf)

    @property
    def ready(self) -> bool:
        return True

    def wait_until_ready(self, timeout_s: float = 60) -> None:
        """It has the recorded model from the start."""

    def close(self) -> None:
        self._cleanup.close()

    def _take_outbox(self) -> None:
        messages = self._engine.drain()
        self.verdicts += [message for message in messages if isinstance(message, Verdict)]
        self.alerts += [message for message in messages if isinstance(message, Alert)]
        if (version := self.version) not in self.versions[-1:]:
            self.versions.append(version)
        self._note_served(version)
