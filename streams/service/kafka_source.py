"""Events from the trips and traffic topics, read in time order from the offsets in the store."""

import asyncio
import gc
import logging
import time

from confluent_kafka import KafkaException

from dseta.model_core.events.layout import Kind
from dseta.serving.kafka import Cluster
from dseta.streams.kafka.survey import Extent, Surveyor
from dseta.streams.kafka.topic_reader import TopicReader
from dseta.streams.messages.agents import Agents
from dseta.streams.messages.batches import MessageBatch, partition_name
from dseta.streams.service.learner import Learner
from dseta.streams.threads import Serial

log = logging.getLogger(__name__)

SURVEY_EVERY_S = 0.5
PEEK_EVERY_S = 10
COMMIT_EVERY_S = 2
UNREACHABLE_S = 30
LINGER_S = 0.05  # after a small batch, so that a trickle does not cost a synced write for each message
SMALL_BATCH = 1000


class KafkaSource:
    def __init__(self, learner: Learner, agents: Agents, cluster: Cluster) -> None:
        self._learner, self._agents, self._cluster = learner, agents, cluster
        self._surveyor = Surveyor(cluster, learner.decoder)
        kinds: tuple[Kind, ...] = ("trips", "traffic")
        self._readers = {kind: TopicReader(cluster, kind) for kind in kinds}
        self._thread = Serial("dseta-consumer")
        self._extents: dict[str, Extent] = {}
        self._surveyed_at = time.time()
        self._positions: dict[str, int] = {}

    def lag(self) -> dict[str, int]:
        """The messages left to read in each partition."""
        return {name: max(at.end - self._positions.get(name, at.start), 0) for name, at in self._extents.items()}

    def fault(self) -> str | None:
        silent_s = time.time() - self._surveyed_at
        if silent_s > UNREACHABLE_S:
            return f"Kafka has not answered for {silent_s:.0f} s"
        return next(filter(None, (reader.fault for reader in self._readers.values())), None)

    async def watch(self) -> None:
        """Keeps up with the topics' partitions and ends."""
        peeked_at = 0.0
        while True:
            wall = time.time()
            try:
                extents = await asyncio.to_thread(self._surveyor.extents)
                offsets = self._learner.offsets
                unread = [at for name, at in extents.items() if at.end > max(at.start, offsets.get(name, 0))]
                if unread and wall - peeked_at > PEEK_EVERY_S:
                    self._learner.newest, peeked_at = await asyncio.to_thread(self._surveyor.newest, unread), wall
                self._extents, self._surveyed_at = extents, wall
            except KafkaException as error:
                log.warning("cannot find the ends of the topics: %s", error.args[0].str())
            await asyncio.sleep(SURVEY_EVERY_S)

    async def run(self) -> None:
        committed_at = time.monotonic()
        try:
            while True:
                await self._learner.has_room.wait()
                messages = await self._read_round()
                if time.monotonic() - committed_at > COMMIT_EVERY_S:
                    for reader in self._readers.values():
                        await self._thread.call(reader.commit, dict(self._learner.offsets))
                    committed_at = time.monotonic()
                if messages < SMALL_BATCH:
                    await asyncio.sleep(LINGER_S)
        finally:
            self._thread.close()
            for reader in self._readers.values():
                reader.close()

    async def _read_round(self) -> int:
        extents, surveyed_at = self._extents, self._surveyed_at
        for name in extents.keys() - self._positions.keys():
            await self._start(name, extents[name])
        # A batch is many short-lived objects with no cycles, and looking through them would triple its cost.
        gc.disable()
        try:
            batches, positions = await self._thread.call(self._read, self._learner.watermark.ahead())
            await asyncio.gather(*map(self._agents.submit, batches))
        finally:
            gc.enable()
        self._positions |= {name: position for name, position in positions.items() if position >= 0}
        for reader in self._readers.values():
            while reader.lost:
                await self._recover(reader, reader.lost.pop())
        if extents:
            await self._learner.tick(
                {name: surveyed_at for name, at in extents.items() if self._positions[name] >= at.end}
            )
        return sum(len(batch.values) for batch in batches)

    def _read(self, ahead: set[str]) -> tuple[list[MessageBatch], dict[str, int]]:
        batches = [batch for reader in self._readers.values() if (batch := reader.read(ahead))]
        return batches, {name: at for reader in self._readers.values() for name, at in reader.positions().items()}

    async def _start(self, name: str, extent: Extent) -> None:
        self._positions[name] = self._learner.offsets.get(name, extent.start)
        self._learner.watermark.watch(name, time.time())
        await self._thread.call(self._readers[extent.kind].start, extent.number, self._positions[name])

    async def _recover(self, reader: TopicReader, number: int) -> None:
        """Go on from the first message that a partition still has, and say what was lost."""
        name, wall = partition_name(reader.topic, number), time.time()
        while self._surveyed_at < wall:
            await asyncio.sleep(SURVEY_EVERY_S)
        wanted, extent = self._positions[name], self._extents[name]
        if wanted < extent.start:
            cause = f"offsets {wanted} to {extent.start - 1} were deleted before they were read"
        else:
            cause = f"it no longer reaches offset {wanted}, so it was truncated or made anew"
        message = f"{reader.topic} partition {number}: {cause}; reading on from offset {extent.start}"
        await self._learner.alert("offsets-lost", message)
        await self._learner.move(name, extent.start)
        await self._start(name, extent)
