"""The learner's loop: store batches, let the engine follow the watermark, train in a thread, deliver the outbox."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import polars as pl

from dseta.model_core.events.records import Events, Reject
from dseta.replay_store.store import OutboxMessage
from dseta.serving.kafka import BrokerError
from dseta.streams.duplicates import screen
from dseta.streams.engine import Engine, Job, Outcome
from dseta.streams.messages.batches import MessageBatch, Receipt, admit
from dseta.streams.messages.decoding import Decoder
from dseta.streams.service.control import answer_commands
from dseta.streams.settings import StreamSettings
from dseta.streams.status.history import StatusHistory
from dseta.streams.threads import Serial
from dseta.streams.watermark import NEVER, Watermark

log = logging.getLogger(__name__)

BACKLOG_S = 600  # events this far ahead of a job, beyond the time that it has run, are a backlog
HUNG_S = 60  # past its timeout, a job that has not stopped itself is given up
STOP_S = 60  # at the end, for a job to stop
STALLED_S = 600
STEP_EVERY_S = 0.2
RETRY_S = 2


class Training:
    """A job on a thread of its own, which is left behind if it hangs."""

    def __init__(self, job: Job, event_time: float, on_end: Callable[[], object]) -> None:
        self.job, self.event_time = job, event_time
        self.outcome: Outcome | None = None
        self._started = time.monotonic()

        def run() -> None:
            self.outcome = job.run()
            with suppress(RuntimeError):  # the event loop has closed
                on_end()

        self.thread = threading.Thread(target=run, name="dseta-training", daemon=True)
        self.thread.start()

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._started

    @property
    def over(self) -> bool:
        return self.job.overdue_s > HUNG_S or self.outcome is not None or not self.thread.is_alive()


class Learner:
    """The watermark and the offsets are touched only in the event loop, and the engine only on its own thread."""

    def __init__(
        self,
        engine: Engine,
        decoder: Decoder,
        deliver: Callable[[Sequence[OutboxMessage]], None],
        settings: StreamSettings,
    ) -> None:
        self.engine, self.decoder, self.history = engine, decoder, StatusHistory(engine)
        self.watermark = Watermark(settings, engine.position.get("clock"), engine.now)
        self.offsets: dict[str, int] = dict(engine.position.get("offsets", {}))
        self.newest = NEVER  # the latest event time at the ends of the topics
        self.training: Training | None = None
        self.has_room = asyncio.Event()  # backpressure: sources read only while it is set
        self._deliver, self._settings = deliver, settings
        self._thread = Serial("dseta-engine")
        self._decoding = Serial("dseta-decoding")  # each thread of a pool would keep memory of its own
        self._woken = asyncio.Event()
        self._stepped_at = time.monotonic()
        self._undelivered: str | None = None
        self._stopping = False

    async def store(self, batch: MessageBatch) -> Receipt:
        """Rows, rejects and the position after them become durable together."""
        partitions, rejects = await self._decoding.call(batch.decode, self.decoder)
        duplicates = 0
        if batch.offsets is None:
            for name, rows in partitions.items():
                if batch.kind == "trips":  # now, since the receipt cannot wait for trips that are held aside
                    rows, conflicts, duplicates = await self._thread.call(self._new, rows, self.watermark.held_in(name))
                    rejects += conflicts
                partitions[name] = rows.sort("time", maintain_order=True)  # the order within a request says nothing
        events, receipt = admit(self.watermark, dict(partitions), rejects, time.time())
        self.offsets |= batch.next_offsets()
        await self._ingest(events)
        return replace(receipt, duplicates=duplicates)

    def _new(self, trips: pl.DataFrame, held: pl.DataFrame | None) -> tuple[pl.DataFrame, list[Reject], int]:
        """Those that are neither stored nor `held`, the rejects of conflicts, and the number of duplicates."""
        screened = screen(trips, self.engine.network, self.engine.store.seen, held)
        self.engine.stats.counts["duplicate_trips"] += screened.duplicates
        return trips.filter(screened.new), screened.rejects, screened.duplicates

    async def tick(self, at_end: dict[str, float]) -> None:
        """Move the watermark; see `Watermark.advance`. A source calls it when all that it has read is stored."""
        self.watermark.advance(at_end)
        if overtaken := self.watermark.overtaken():
            await self._ingest(admit(self.watermark, dict.fromkeys(overtaken), [], time.time())[0])
        self._woken.set()

    async def move(self, partition: str, offset: int) -> None:
        self.offsets[partition] = offset
        await self._ingest(Events())

    async def alert(self, kind: str, message: str) -> None:
        await self._thread.call(self.engine.alert, kind, message)

    def _ingest(self, events: Events) -> asyncio.Future[None]:
        position: dict[str, Any] = {"clock": self.watermark.state(), "offsets": dict(self.offsets)}
        return self._thread.call(self.engine.ingest, events, position)

    async def run(self) -> None:
        """Returns after `stop`, with the outbox delivered. A job that is cut short is due again at the next start."""
        try:
            while not self._stopping:
                self._woken.clear()
                await self._step()
                self._stepped_at = time.monotonic()
                with suppress(TimeoutError):
                    async with asyncio.timeout(RETRY_S if self._undelivered else STEP_EVERY_S):
                        await self._woken.wait()
            if not self._undelivered:
                await self.empty_outbox()
        finally:
            if self.training:
                self.training.job.cancel()
                await asyncio.to_thread(self.training.thread.join, STOP_S)
            self._decoding.close()
            self._thread.close()

    def stop(self) -> None:
        self._stopping = True
        self._woken.set()

    def fault(self) -> str | None:
        """Why the learner is making no progress, if it is not."""
        if time.monotonic() - self._stepped_at > STALLED_S:
            return f"the learner has not moved for over {STALLED_S} s"
        return self._undelivered

    async def _step(self) -> None:
        await self._thread.call(answer_commands, self.engine)
        if self.engine.backlogs:
            await self._thread.call(self.engine.commit_backlogs)
        if self.training and self.training.over:
            self.training.job.cancel()
            await self._thread.call(self.engine.finish, self.training.job, self.training.outcome)
            self.training = None
        # Behind a backlog the engine waits for training, as in a backtest. A replay needs a moment to show itself one.
        settling = self.training is not None and self.training.elapsed_s < self._settings.idle_s
        if self.watermark.now > NEVER and not settling and not self._in_backlog():
            newest = max(self.newest, self.watermark.now)
            if job := await self._thread.call(self.engine.advance, self.watermark.now, newest):
                loop = asyncio.get_running_loop()
                due = max(job.time, self.engine.now or NEVER)  # later than its time if it waited for another job
                self.training = Training(job, due, lambda: loop.call_soon_threadsafe(self._woken.set))
        if self._in_backlog():
            self.has_room.clear()
        await self.empty_outbox()
        (self.has_room.clear if self._undelivered or self._in_backlog() else self.has_room.set)()

    def _in_backlog(self) -> bool:
        if self.training is None:
            return False
        return max(self.watermark.now, self.newest) > self.training.event_time + self.training.elapsed_s + BACKLOG_S

    async def empty_outbox(self) -> None:
        if messages := await self._thread.call(self.engine.outbox):
            try:
                await asyncio.to_thread(self._deliver, list(messages.values()))
            except BrokerError as error:
                self._undelivered = str(error)
                log.warning("%s; trying again", error)
                return
            await asyncio.to_thread(self.history.note, list(messages.values()))
            await self._thread.call(self.engine.delivered, messages)
        self._undelivered = None
