"""Durable queues: of rows that wait for event time, of messages to deliver, and of records for a team's agents."""

import math
from collections import deque
from collections.abc import Iterable, Sized
from typing import Any

import polars as pl

from dseta.replay_store.keyspaces import Keyspace, Transaction, numbered
from dseta.replay_store.store import OutboxMessage, Store


class Rows:
    """Frames with a `time` column, taken out in order of it."""

    def __init__(self, keyspace: Keyspace[pl.DataFrame], taken_until: float = -math.inf) -> None:
        self._keyspace = keyspace
        # A frame stays on the keyspace, whole, until its last row is taken.
        self._frames = {name: frame.filter(pl.col("time") > taken_until) for name, frame in keyspace.items()}
        self._count = max(map(int, self._frames), default=0)

    def __len__(self) -> int:
        return sum(map(len, self._frames.values()))

    def frames(self) -> list[pl.DataFrame]:
        return list(self._frames.values())

    def earliest(self) -> float:
        return min((frame["time"][0] for frame in self._frames.values()), default=math.inf)

    def add(self, transaction: Transaction, rows: pl.DataFrame) -> None:
        if len(rows):
            self._count += 1
            rows = rows if rows["time"].is_sorted() else rows.sort("time", maintain_order=True)
            self._frames[numbered(self._count)] = rows
            transaction.put(self._keyspace, numbered(self._count), rows)

    def take(self, transaction: Transaction, until: float) -> list[pl.DataFrame]:
        """The rows up to `until`, in the frames that they came in."""
        taken = []
        for name, frame in list(self._frames.items()):
            due = int(frame["time"].to_numpy().searchsorted(until, "right"))
            if due:
                taken.append(frame[:due])
                self._frames[name] = frame[due:]
            if due == len(frame):
                del self._frames[name]
                transaction.delete(self._keyspace, name)
        return taken


class Outbox:
    """Messages have keys, since those before them may be discarded while they are being delivered."""

    def __init__(self, store: Store) -> None:
        self._keyspace = store.outbox
        self.messages = dict(store.outbox.items())  # oldest first
        self._count = max(map(int, self.messages), default=0)

    def add(self, transaction: Transaction, message: OutboxMessage) -> None:
        self._count += 1
        self.messages[numbered(self._count)] = message
        transaction.put(self._keyspace, numbered(self._count), message)

    def remove(self, transaction: Transaction, keys: Iterable[str]) -> None:
        for key in keys:
            if self.messages.pop(key, None):
                transaction.delete(self._keyspace, key)


class Backlog:
    """One stream's batches, kept until each of a team's agents has passed them. Offsets count records.

    An agent's thread calls `at` and moves its own offset. The rest is for the engine's thread.
    """

    def __init__(self, store: Store, stream: str, agents: Iterable[str]) -> None:
        self._store, self._keyspace, self._name = store, store.backlogs[stream], f"offsets/{stream}"
        self._committed: dict[str, int] = store.state.get(self._name) or {}
        self._starts = deque(map(int, self._keyspace.scan()))
        first = self._starts[0] if self._starts else max(self._committed.values(), default=0)
        self.end = self._starts[-1] + len(self.at(self._starts[-1])) if self._starts else first
        self.offsets = {agent: self._committed.get(agent, first) for agent in agents}

    def at(self, offset: int) -> Any:
        """The batch that starts there, or None."""
        return self._keyspace.get(numbered(offset))

    def add(self, transaction: Transaction, records: Sized) -> None:
        if len(records):
            transaction.put(self._keyspace, numbered(self.end), records)
            self._starts.append(self.end)
            self.end += len(records)

    def commit(self) -> None:
        if (offsets := dict(self.offsets)) != self._committed:
            with self._store.transaction() as transaction:
                transaction.put(self._store.state, self._name, offsets)
                while self._starts and self._starts[0] < min(offsets.values(), default=self.end):
                    transaction.delete(self._keyspace, numbered(self._starts.popleft()))
            self._committed = offsets
