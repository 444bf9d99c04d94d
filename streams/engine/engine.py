"""The engine: events in, updates out. It reads no wall clock, so the same events always teach it the same things.

A trip goes `ingest` → `_step` (inputs as at its departure, scored, stored) → `_close_hour` (a segment of its day, and
`Schedule` makes a round due) → `finish` (a new version is published). Each of those is one transaction in the store.
"""

import logging
import math
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, takewhile
from typing import Any, Literal
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
import polars as pl

from dseta.model_core.accuracy.calibration import Calibration
from dseta.model_core.errors import InputError
from dseta.model_core.events.calendar import DAY_S, HOUR_S, Calendar
from dseta.model_core.events.messages import Alert, Stage, Update
from dseta.model_core.events.records import SLOT_S, Events
from dseta.model_core.releases.release import UNTRAINED, Release
from dseta.model_core.releases.snapshot import Snapshot, encode_network
from dseta.model_core.roads.network import Network
from dseta.model_core.routing.observation import observe, observe_errors
from dseta.model_core.settings import LearningSettings
from dseta.model_core.traffic.carry_over import carried_readings, carried_traffic, carried_trips
from dseta.model_core.traffic.entries import annulling_entries
from dseta.model_core.traffic.live import HINDSIGHT_S, MEMORY_S, Entries, LiveTraffic
from dseta.model_core.traffic.probes import readings_from
from dseta.model_core.training.context import TrainingContext
from dseta.model_core.training.history import CarriedHistory, worth_keeping
from dseta.model_core.training.quarantine import Findings
from dseta.model_core.training.rounds import Outcome
from dseta.replay_store.keyspaces import Transaction, numbered
from dseta.replay_store.queues import Backlog, Outbox
from dseta.replay_store.state import EngineState
from dseta.replay_store.store import OutboxMessage, Store
from dseta.streams.duplicates import without_conflicts
from dseta.streams.engine import alerts
from dseta.streams.engine.backfill import file_events, split_events
from dseta.streams.engine.hours import OpenHour
from dseta.streams.engine.intake import TICK_S, Intake
from dseta.streams.engine.jobs import Job
from dseta.streams.engine.new_map import keep_answers, updated
from dseta.streams.engine.schedule import Schedule
from dseta.streams.engine.stats import Stats
from dseta.streams.engine.takeover import BEHIND, known_network
from dseta.streams.engine.timeline import Timeline
from dseta.streams.trainer import delegate

log = logging.getLogger(__name__)


class Engine:
    """For one thread at a time."""

    def __init__(
        self, network: Network, zone: ZoneInfo, store: Store, settings: LearningSettings, served: Snapshot | None = None
    ) -> None:
        """`served` is what workers hold, if the store is behind it. Nothing is published until it has caught up."""
        self._served = served
        self.settings, self.stats, self.store = settings, Stats(), store
        self._state = store.engine_state() or EngineState(zone.key)
        if self._state.zone != zone.key:
            raise InputError(f"{store.path}: the store's days are those of {self._state.zone}, not of {zone.key}")
        known = known_network(store, served)
        self.network = network if known is None else updated(known, network, store)
        self.calendar = Calendar.of(zone, settings.country, settings.holidays, settings.weekend)
        self._schedule = Schedule(self._state, store, self.calendar, settings)
        self._intake = Intake(store, self.network, self.now, self.stats.counts)
        self._hour = OpenHour(store, self.network, self.calendar)
        self._timeline = Timeline(store, self.network)
        self._outbox = Outbox(store)
        self.backlogs: dict[str, Backlog] = {}  # of the streams that a team's agents read
        self._job: Job | None = None
        self._spans: Iterator[tuple[float, Events]] | None = None  # of the history that is being fed
        self._fed_until = -math.inf
        if known and known.drawn != self.network.drawn and self._timeline.live.release.grown_on:
            self._state.due = [("initial", self._state.now or 0)]  # all that the model knew of places has changed
        self._counted = self.stats.counts.copy()  # as the open hour began

        self._traffic = LiveTraffic.empty(self.network, self.calendar)
        for _, payload in store.slots.items():
            self._traffic = self.snapshot().with_slot(payload).traffic
        self._traffic = carried_traffic(self._traffic)
        with self._transaction() as transaction:
            transaction.put(store.blobs, "network", encode_network(self.network))
            if known:
                keep_answers(transaction, store, self._timeline, known, self.context("nightly", self.now or 0))
            if served:
                self._state.sequence = 0  # so that it is still seen to be behind after a restart
                self._alert(transaction, "store-behind", BEHIND.format(served.version))
            self._publish(transaction, "base")

    @property
    def now(self) -> float | None:
        return self._state.now

    @property
    def position(self) -> dict[str, Any]:
        return self._state.position

    @property
    def training(self) -> bool:
        return self._job is not None

    def snapshot(self) -> Snapshot:
        """What a worker that has every update holds."""
        live = self._timeline.live
        return Snapshot(live.release, self._traffic, live.calibration, self.now or 0, self._state.traffic_at)

    def ingest(self, events: Events, position: dict[str, Any] | None = None) -> None:
        """Store events, in any order, together with the source's position after them."""
        with self._transaction() as transaction:
            rejects = self._intake.add(transaction, events, self.now)
            for reject in rejects:
                self._outbox.add(transaction, reject)
                self.stats.rejects[reject.field] += reject.place.get("count", 1)
            if backlog := self.backlogs.get("rejects"):
                backlog.add(transaction, rejects)
            if position is not None:
                self._state.position = position

    def advance(self, until: float, newest: float | None = None) -> Job | None:
        """Close event time up to `until`, but stop to hand out a round of training when one is due.

        `newest` is how far the stream has got: hourly rounds more than a day behind it are skipped.
        """
        state = self._state
        if state.now is None:
            if self._intake.earliest() > until:
                return None
            state.now = self._intake.earliest() - TICK_S
        while not (job := self._next_job(newest or until)):
            state.now = self._schedule.past_silence(state.now, min(until, self._intake.earliest()))
            hour = self.calendar.hour_after(state.now)
            stop = min(hour, int(until // TICK_S) * TICK_S)
            if stop <= state.now:
                return None
            if stop < min(hour, self._intake.earliest()):
                state.now = stop
                continue
            with self._transaction() as transaction:
                entries = self._step(transaction, state.now, stop)
                if stop == hour:
                    self._close_hour(transaction, hour)
                transaction.put(self.store.slots, numbered(stop), self._publish(transaction, "slot", entries))
                release, alert = self._timeline.live.release, partial(self._alert, transaction)
                idle_night = stop == hour and self._schedule.plan(transaction, hour, release, alert)
            if idle_night:
                with self._transaction() as transaction:
                    self._expire(transaction, hour)
                self._publish_checkpoint()
        return job

    def finish(self, job: Job, outcome: Outcome | None) -> None:
        """Take the outcome of the job that is out; None if it hung."""
        outcome = outcome or job.failure("it hung")
        self._job = None
        if (job.stage, job.time) not in self._state.due:  # a rollback came between
            return
        with self._transaction() as transaction:
            self._state.due = [due for due in self._state.due if due != (job.stage, job.time)]
            if verdict := outcome.verdict:
                self._outbox.add(transaction, verdict)
                transaction.put(self.store.verdicts, verdict.version, verdict)
                if backlog := self.backlogs.get("verdicts"):
                    backlog.add(transaction, [verdict])
                self.stats.rounds[verdict.stage, verdict.accepted] += 1
                if not verdict.accepted:
                    serving = self._timeline.live.release.version
                    self._alert(
                        transaction, "update-refused", f"{verdict.version}: {verdict.reason}; {serving} serves on"
                    )
            if outcome.release:
                self._serve(transaction, outcome.release)
            if job.stage != "hourly":
                self._expire(transaction, job.time)
            elif outcome.release:
                self._publish(transaction, "hourly")
        if job.stage != "hourly":
            self._publish_checkpoint()

    def feed(self, events: Events) -> None:
        """Have `run_until` take in these sorted events as it reaches them. No worker follows, so no update is made."""
        self._spans, self._fed_until = events.spans(6 * HOUR_S), -math.inf

    def run_until(self, until: float) -> None:
        """Advance, with event time waiting for training."""
        while self._spans and self._fed_until < until and (span := next(self._spans, None)):
            if self._fed_until > -math.inf:
                self._run(self._fed_until)
            self._fed_until, events = span
            self.ingest(events)
        self._run(until)

    def _run(self, until: float) -> None:
        while job := self.advance(until):
            self.finish(job, job.run())

    def learn_history(self, events: Events) -> None:
        """Take in the past, and train once at its end. What the store has already is skipped."""
        if self.now is not None:
            events, summary = self._backfill(events)
            log.info("history: %s", summary)
            self._run(self.now)
        end = max((frame["time"][-1] for frame in (events.trips, events.readings) if len(frame)), default=None)
        if end is None or (self.now or 0) >= end // TICK_S * TICK_S:
            # The rejects of files that bring no new trip would be sent again at every restart.
            self.ingest(events if self.stats.counts["trips"] else replace(events, rejects=[]))
            return
        train_from = self._schedule.train_from
        self._schedule.train_from = max(train_from, self.calendar.hour_after(end - HOUR_S))
        self.ingest(Events(rejects=events.rejects))
        self.feed(events)
        self.run_until(end)
        self._spans, self._schedule.train_from = None, train_from
        self._publish_checkpoint()

    def add_history(self, events: Events) -> str:
        """Add sorted events of any age, and say what became of them. Not while it is `training`."""
        later, summary = self._backfill(events)
        self.ingest(later)
        return f"{summary}; {len(later.trips):,} trips and {len(later.readings):,} readings are of hours still open"

    def _backfill(self, events: Events) -> tuple[Events, str]:
        """File those of the closed hours, and return the others."""
        now, counts, rejects = self.now or 0, Counter[str](), list(events.rejects)
        past, later = split_events(self.store, self.calendar, events, now, self.settings.replay_days)
        for _, span in past.spans(DAY_S):
            with self._transaction() as transaction:
                trips, conflicts = self._intake.admitted(transaction, span.trips)
                rejects += conflicts
                new = Events(trips, self._hour.unseen(span.readings))
                readings = file_events(self.store, transaction, self.calendar, new)
                self._state.imported_until = self.calendar.hour_after(now) - HOUR_S
                counts.update(trips=len(trips), readings=readings, known=len(span.trips) - len(trips) - len(conflicts))
                if len(trips) and (backlog := self.backlogs.get("trips")):
                    backlog.add(transaction, trips.drop("time"))
        with self._transaction():
            self._schedule.after_backfill(now, self._timeline.live.release)
        expired = len(events.trips) - len(past.trips) - len(later.trips)
        later = without_conflicts(replace(later, rejects=rejects), self.network, self.store.seen)
        added = f"added {counts['trips']:,} trips and {counts['readings']:,} readings"
        skipped = f"skipped {counts['known']:,} trips that the store has, and {expired:,} too old to keep"
        return later, f"{added}; {skipped}; rejected {len(later.rejects):,} records"

    def adopt(self, snapshot: Snapshot) -> None:
        """Start an empty store from what was being served elsewhere. The engine must have the snapshot's network."""
        self._traffic, self._state.traffic_at = snapshot.traffic, snapshot.traffic_at
        self._state.now = self._state.heard_at = snapshot.clock
        with self._transaction() as transaction:
            live = snapshot.traffic.entries(snapshot.clock - HINDSIGHT_S)
            transaction.put(self.store.slots, numbered(snapshot.clock), snapshot.slot_payload(live))
            self._timeline.adopt(transaction, snapshot.clock, snapshot.release, snapshot.calibration)
            self._publish(transaction, "base")

    def hold(self, version: str | None) -> None:
        """Roll back: serve a stored version and learn nothing, until called with None. Learning goes on from it."""
        release = None if version is None else self._timeline.load(version)
        with self._transaction() as transaction:
            self._state.holding = release is not None
            if release:
                self._state.due.clear()
                self._serve(transaction, release)
                self._publish(transaction, "base")
        if release and self._job:
            self._job.cancel()

    def alert(self, kind: str, message: str) -> None:
        with self._transaction() as transaction:
            self._alert(transaction, kind, message)

    def outbox(self) -> dict[str, OutboxMessage]:
        """Oldest first. They stay, across restarts too, until they are `delivered` or a checkpoint supersedes them."""
        return dict(self._outbox.messages)

    def delivered(self, keys: Collection[str]) -> None:
        if keys:
            with self.store.transaction() as transaction:
                self._outbox.remove(transaction, keys)

    def drain(self) -> list[OutboxMessage]:
        """Empty the outbox, for a caller whose delivery cannot fail."""
        self.delivered(messages := self.outbox())
        return list(messages.values())

    def commit_backlogs(self) -> None:
        for backlog in self.backlogs.values():
            backlog.commit()

    def _step(self, transaction: Transaction, since: float, stop: float) -> Entries:
        """Make known what is due by `stop`."""
        trips, taken = self._intake.take(transaction, stop, self._traffic)
        trips, taken = carried_trips(trips, self.network), carried_readings(taken, self.network)
        readings = self._hour.unseen(taken, max(since - HINDSIGHT_S, self._state.imported_until))
        self.stats.counts["duplicate_readings"] += len(taken) - len(readings)
        readings = self._with_probes(trips, readings)
        observed = observe(self._traffic, self._timeline.profiles(), trips, readings, since, self.settings.ask)
        if len(examples := observed.examples):
            observed, inputs = observe_errors(observed, self._timeline.checkpoint_outputs, since)
            examples = self._timeline.score(observed.examples, inputs, self.calendar)
        self._traffic, self._state.now = observed.traffic, stop
        if len(trips) or len(readings):
            self._state.heard_at = stop
        if len(readings):
            newest = float(readings["slot"].to_numpy().max() + 1) * SLOT_S
            self._state.traffic_at = max(self._state.traffic_at or 0, newest)
        trained = self._timeline.live.release.version != UNTRAINED
        if len(examples) and trained and self.stats.add(examples):
            mean_s = self.stats.error.means()["mae_s"]
            self._alert(
                transaction, "drift", f"the live error has risen, and is now {mean_s:.0f} s on the latest trips"
            )
        if len(trips) and (backlog := self.backlogs.get("trips")):
            backlog.add(transaction, self._timeline.with_answers(trips, examples))
        self._hour.add(transaction, trips, examples, readings)
        return observed.entries

    def _with_probes(self, trips: pl.DataFrame, readings: pl.DataFrame) -> pl.DataFrame:
        """Once the feed has been silent for a day, or where there is none, trips' link times stand in for it."""
        heard = np.append(self._state.feed_at or -math.inf, readings["time"].to_numpy())
        self._state.feed_at = float(heard[-1]) if len(readings) else self._state.feed_at
        if trips["link_times_s"].null_count() == len(trips):
            return readings
        known = trips["time"].to_numpy()
        unfed = trips.filter(known - heard[np.searchsorted(heard, known, "right") - 1] > DAY_S)
        probes = readings_from(unfed, self.network, self.settings.probe_vehicle_types)
        return pl.concat([probes, readings])

    def _close_hour(self, transaction: Transaction, end: int) -> None:
        live, findings = self._timeline.live, Findings.of(self._traffic, end)
        trips, examples = self._hour.close(transaction, end, findings)
        if len(examples) and not findings.level:
            self._timeline.calibrate(transaction, end, examples)

        counts, self._counted = self.stats.counts - self._counted, self.stats.counts.copy()
        for kind, message in chain(
            alerts.of_trust(findings, Findings.of(self._traffic, end - HOUR_S), trips),
            alerts.of_districts(self._traffic, live.release, end),
            alerts.of_silence(self.store.segments(), end),
            alerts.of_links(counts),
        ):
            self._alert(transaction, kind, message)
        oldest = end - HINDSIGHT_S - max(MEMORY_S.values()) - SLOT_S
        for name in takewhile(lambda name: int(name) < oldest, self.store.slots.scan()):  # a scan reads the values too
            transaction.delete(self.store.slots, name)

    def _take_over(self, served: Snapshot, now: float) -> None:
        """The store has caught up. Learning goes on from the served model, which saw more than the topics kept."""
        self._served = None
        with self._transaction() as transaction:
            if not self._state.holding:
                self._timeline.adopt(transaction, now, served.release, served.calibration)
                self._schedule.start_from(served.release, now)
            self._publish(transaction, "base")

    def _next_job(self, newest: float) -> Job | None:
        state = self._state
        if self._job:
            return None
        if self._served and state.now and state.now >= self._served.clock:
            self._take_over(self._served, state.now)
        if due := self._schedule.next_round(newest):
            stage, time = due
            self._job = Job(stage, self.context(stage, time), self._timeline.live.release)
        return self._job

    def context(self, stage: Stage, time: float) -> TrainingContext:
        """What a round at `time` has to learn from."""
        segments = [segment for segment in self.store.segments() if segment.end <= time]
        if stage != "initial" or self._timeline.live.release.grown_on:
            segments = worth_keeping(segments, self.calendar.day(time), self.settings.replay_days)
        sound = [segment for segment in segments if not segment.quarantined]
        elsewhere = partial(delegate, self.store) if self.settings.trainer else None
        history = CarriedHistory(self.store, self.network)
        return TrainingContext(self.network, self.calendar, history, sound, time, self.settings, delegate=elsewhere)

    def _serve(self, transaction: Transaction, release: Release) -> None:
        live = self._timeline.live
        # A model of its own has an interval of its own.
        calibration = live.calibration if release.grown_on == live.release.grown_on else Calibration()
        now, old, new = self.now or 0, live.release.profile, release.profile
        self._timeline.serve(transaction, now, release, calibration)
        if new is not old and (entries := annulling_entries(self._traffic, old, new, now)):  # a checkpoint follows
            self._traffic = self._traffic.extended(entries, now - HINDSIGHT_S)
            transaction.put(self.store.slots, numbered(now + 1), self.snapshot().slot_payload(entries))

    def _expire(self, transaction: Transaction, time: float) -> None:
        segments = self.store.segments()
        kept = set(worth_keeping(segments, self.calendar.day(time), self.settings.replay_days))
        self.store.expire(transaction, [segment for segment in segments if segment not in kept])
        self._timeline.expire(transaction, time)

    def _publish_checkpoint(self) -> None:
        """With a new release or without, a checkpoint each day bounds the serving topic.

        Its transaction is its own, as RocksDB copies each. A crash before it loses nothing: every start publishes one.
        """
        with self._transaction() as transaction:
            self._publish(transaction, "base")

    def _publish(
        self, transaction: Transaction, kind: Literal["base", "hourly", "slot"], entries: Entries | None = None
    ) -> bytes:
        snapshot = self.snapshot()
        if kind == "slot":
            payload = snapshot.slot_payload(entries or {})
        else:
            payload = snapshot.checkpoint_payload() if kind == "base" else snapshot.release.encode()
        if kind == "base":
            self._outbox.remove(transaction, [key for key, old in self.outbox().items() if isinstance(old, Update)])
        if not (self._served or self._spans):
            self._state.sequence += 1
            self._outbox.add(transaction, Update(kind, self._state.sequence, snapshot.version, snapshot.clock, payload))
        return payload

    def _alert(self, transaction: Transaction, kind: str, message: str) -> None:
        self.stats.alerts[kind] += 1
        self._outbox.add(transaction, Alert(self.now or 0, kind, message))

    @contextmanager
    def _transaction(self) -> Iterator[Transaction]:
        with self.store.transaction() as transaction:
            yield transaction
            transaction.put(self.store.state, "engine", msgspec.structs.asdict(self._state))
