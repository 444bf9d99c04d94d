"""A log of keyed observations that can be read as it stood at any recent moment.

A trip is reported when it arrives, but must be given the inputs that it had when it left. So nothing is overwritten:
each entry says when it became known and points to the one before it with the same key, and a read skips those that
came later. Workers and the learner read it the same way, and so agree to the bit.
"""

from bisect import bisect_right
from dataclasses import dataclass
from typing import Self

import numpy as np

from dseta.model_core.arrays import Array, Flags, Floats, Ints
from dseta.model_core.arrays.kernels import kernel, prefetch, publish_writes, vectorised
from dseta.model_core.events.records import SLOT_S

SLOT_MIN = SLOT_S // 60
WALKERS = 256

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
        """The entries that became known after `time`, not copied."""
        entries = self.log.entries[: self.size]
        return entries[bisect_right(entries["known"], time / 60) :]

    def extended(self, entries: Array, forget_before: float) -> Journal:
        """`entries` come in order of `known`, and none before the last one here."""
        log, size = self.log, self.size + len(entries)
        if entries["key"].view(np.uint32).max(initial=0) >= len(log.latest):  # the kernels check no bounds
            raise IndexError("an entry's key is outside the journal")
        kept = self.since(forget_before)
        room = (len(kept) + len(entries)) * 5 // 4 + 1024
        if log.used != self.size or size > min(len(log.entries), room):
            roomy = Journal.empty(len(log.latest), room)
            return roomy.extended(kept, forget_before).extended(entries, forget_before)
        log.used = size
        _chain(log.entries, log.previous, log.latest, self.size, entries)
        return Journal(log, size)

    def read(self, keys: Ints, times: Floats, fading: Floats) -> Floats:
        """[keys, 4]: the weighted sum of values and the sum of weights, with a short memory and then with a long one.

        `fading` is [slots of age, 2]. Each key is read as it stood at its time.
        """
        if not self.size:
            return np.zeros((len(keys), 4), np.float32)
        return _read(self.log.entries, self.log.previous, self.log.latest, self.size, keys, times, fading)

    def holds(self, keys: Ints, slots: Ints) -> Flags:
        return _holds(self.log.entries, self.log.previous, self.log.latest, self.size, keys, slots)


def entries_of(keys: Ints, known_s: Floats, slots: Ints, values: Floats, weights: Floats) -> Array:
    """One entry for each key, slot and time known, with the weighted mean of its values."""
    if not len(keys):
        return np.empty(0, ENTRY)
    columns = {"known": (known_s / 60).astype(np.int64), "slot": slots, "key": keys}
    least = [int(column.min()) for column in columns.values()]
    shifted = [column - low for column, low in zip(columns.values(), least, strict=True)]
    sizes = [int(column.max()) + 1 for column in shifted]
    packed = np.ravel_multi_index(shifted, sizes)  # one number sorts far quicker than three
    changes = np.diff(packed, prepend=-1) != 0  # and a route stays in one area for many links
    distinct, run = np.unique_inverse(packed[changes])
    entries, entry = np.empty(len(distinct), ENTRY), run[changes.cumsum() - 1]
    for name, column, low in zip(columns, np.unravel_index(distinct, sizes), least, strict=True):
        entries[name] = column + low
    entries["weight"] = np.bincount(entry, weights)
    entries["value"] = np.bincount(entry, values * weights) / entries["weight"]
    return entries


@kernel
def _chain(entries: Array, previous: Ints, latest: Ints, start: int, added: Array) -> None:
    for at in range(start, start + len(added)):
        entries[at] = added[at - start]
        previous[at] = latest[entries[at].key]
        # Readers follow `latest`, so it moves only once the entry behind it is whole.
        publish_writes()
        latest[entries[at].key] = at


@kernel
def _read(entries: Array, previous: Ints, latest: Ints, size: int, keys: Ints, times: Floats, fading: Floats) -> Floats:
    """Each step along a key's entries misses the cache. So many keys take a step in turn, and the misses overlap."""
    sums, minutes = np.zeros((len(keys), 4), np.float32), np.empty(len(keys), np.int32)
    walkers, places = np.empty(WALKERS, np.uint32), np.empty(WALKERS, np.int32)
    repeats = np.zeros(len(keys), np.bool_)  # a route stays in one area for many links
    for i in range(len(keys)):
        minutes[i] = times[i] / 60
    for i in range(1, len(keys)):
        repeats[i] = (keys[i] == keys[i - 1]) & (minutes[i] == minutes[i - 1])
    for first in range(0, len(keys), WALKERS):
        block, count = range(first, min(first + WALKERS, len(keys))), 0
        for i in block:
            walkers[count], places[count] = i, latest[keys[i]]
            count += (places[count] >= 0) & ~repeats[i]
        while count:
            walking, count = count, 0
            for walker in range(walking):
                i, at = walkers[walker], np.uint32(places[walker])
                entry, slot = entries[at], minutes[i] // SLOT_MIN
                if entry.known <= (slot - len(fading)) * SLOT_MIN:
                    continue
                age = slot - 1 - entry.slot
                if at < size and entry.known <= minutes[i] and age < len(fading):
                    for memory in range(2):
                        weight = entry.weight * fading[np.uint32(max(age, 0)), memory]
                        sums[i, 2 * memory] += weight * entry.value
                        sums[i, 2 * memory + 1] += weight
                walkers[count], places[count] = i, previous[at]
                prefetch(entries, previous[at])
                prefetch(previous, previous[at])
                count += previous[at] >= 0
        for i in block:
            if repeats[i]:
                for column in range(4):
                    sums[i, column] = sums[i - 1, column]
    return sums


@vectorised
def read_lately(entries: Array, previous: Ints, at: int, size: int, minute: int, fading: Floats) -> tuple[float, float]:
    """The sums with the long memory, of the one key whose latest entry is `at`."""
    total, weights, slot = 0.0, 0.0, minute // SLOT_MIN
    while at >= 0 and entries[at].known > (slot - len(fading)) * SLOT_MIN:
        entry, age = entries[at], slot - 1 - entries[at].slot
        if at < size and entry.known <= minute and age < len(fading):
            weight = entry.weight * fading[max(age, 0), 1]
            total, weights = total + weight * entry.value, weights + weight
        at = previous[at]
    return total, weights


@kernel
def _holds(entries: Array, previous: Ints, latest: Ints, size: int, keys: Ints, slots: Ints) -> Flags:
    found = np.zeros(len(keys), np.bool_)
    for i, key in enumerate(keys):
        at = latest[key]
        while at >= 0 and entries[at].known > slots[i] * SLOT_MIN:
            found[i] |= at < size and entries[at].slot == slots[i]
            at = previous[at]
    return found
