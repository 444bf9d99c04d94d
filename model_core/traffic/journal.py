"""A log of keyed observations that can be read as it stood at any recent moment.

A trip is reported when it arrives, but must be given the inputs that it had when it left. So nothing is overwritten:
each entry says when it became known and points to the one before it with the same key, and a read skips those that
came later. Workers and the learner read it the same way, and so agree to the bit.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from model_core.arrays import Array, Flags, Floats, Ints, kernel
from model_core.records import SLOT_S

ENTRY = np.dtype(
    [
        ("key", np.int32),
        ("known", np.int32),  # epoch minutes
        ("slot", np.int32),  # when it happened
        ("value", np.float32),
        ("weight", np.float32),
    ]
)


@dataclass(eq=False)
class _Log:
    """Append-only arrays, shared by a journal and the ones that grew from it."""

    entries: Array
    previous: Ints
    latest: Ints  # by key
    used: int = 0


@dataclass(frozen=True, eq=False)
class Journal:
    """Immutable: appending gives a new journal, and other threads may go on reading this one."""

    log: _Log
    size: int = 0

    @classmethod
    def empty(cls, keys: int, capacity: int = 0) -> Self:
        return cls(_Log(np.empty(capacity, ENTRY), np.empty(capacity, np.int32), np.full(keys, -1, np.int32)))

    def since(self, time: float) -> Array:
        """The entries that became known after `time`."""
        entries = self.log.entries[: self.size]
        return entries[entries["known"] > time / 60]

    def extended(self, entries: Array, forget_before: float) -> "Journal":
        """`entries` come in order of `known`, and none before the last one here."""
        log, size = self.log, self.size + len(entries)
        if (entries["key"].astype(np.uint32) >= len(log.latest)).any():  # the kernels check no bounds
            raise IndexError("an entry's key is outside the journal")
        if log.used != self.size or size > len(log.entries):
            kept = np.concatenate([self.since(forget_before), entries])
            return Journal.empty(len(log.latest), len(kept) * 3 // 2 + 1024).extended(kept, forget_before)
        log.entries[self.size : size], log.used = entries, size
        _chain(log.entries, log.previous, log.latest, self.size, size)
        return Journal(log, size)

    def read(self, keys: Ints, times: Floats, fading: Floats) -> Floats:
        """[keys, 4]: the weighted sum of values and the sum of weights, with a short memory and then with a long one.

        `fading` is [slots of age, 2]. Each key is read as it stood at its time.
        """
        return _read(self.log.entries, self.log.previous, self.log.latest, self.size, keys, times, fading)

    def holds(self, keys: Ints, slots: Ints) -> Flags:
        return _holds(self.log.entries, self.log.previous, self.log.latest, keys, slots)


def entries_of(keys: Ints, known_s: Floats, slots: Ints, values: Floats, weights: Floats) -> Array:
    """One entry for each key, slot and time known, with the weighted mean of its values."""
    known = (known_s // 60).astype(np.int64)
    order = np.lexsort((keys, slots, known))
    columns = np.stack([keys, known, slots])[:, order]
    first = np.flatnonzero(np.diff(columns, prepend=-1).any(axis=0))
    entries = np.empty(len(first), ENTRY)
    entries["key"], entries["known"], entries["slot"] = columns[:, first]
    entries["weight"] = np.add.reduceat(weights[order], first)
    entries["value"] = np.add.reduceat((values * weights)[order], first) / entries["weight"]
    return entries


@kernel
def _chain(entries: Array, previous: Ints, latest: Ints, start: int, stop: int) -> None:
    for at in range(start, stop):
        previous[at] = latest[entries[at].key]
        # Readers follow `latest`, so it moves only once the entry behind it is whole.
        latest[entries[at].key] = at


@kernel
def _read(entries: Array, previous: Ints, latest: Ints, size: int, keys: Ints, times: Floats, fading: Floats) -> Floats:
    sums = np.zeros((len(keys), 4), np.float32)
    for i, key in enumerate(keys):
        minute, slot = int(times[i] / 60), int(times[i] / SLOT_S)
        if i and key == keys[i - 1] and minute == int(times[i - 1] / 60):  # a route stays in one area for many links
            for column in range(4):
                sums[i, column] = sums[i - 1, column]
            continue
        oldest = (slot - len(fading)) * (SLOT_S // 60)
        at = latest[key]
        while at >= 0 and entries[at].known > oldest:
            entry = entries[at]
            age = slot - 1 - entry.slot
            if at < size and entry.known <= minute and age < len(fading):
                for memory in range(2):
                    weight = entry.weight * fading[max(age, 0), memory]
                    sums[i, 2 * memory] += weight * entry.value
                    sums[i, 2 * memory + 1] += weight
            at = previous[at]
    return sums


@kernel
def _holds(entries: Array, previous: Ints, latest: Ints, keys: Ints, slots: Ints) -> Flags:
    found = np.zeros(len(keys), np.bool_)
    for i, key in enumerate(keys):
        at = latest[key]
        while at >= 0 and entries[at].known > slots[i] * (SLOT_S // 60):
            found[i] |= entries[at].slot == slots[i]
            at = previous[at]
    return found
