"""The stored days, as training sees them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import polars as pl

from dseta.model_core.events.calendar import weekday
from dseta.model_core.roads.network import Network
from dseta.model_core.traffic.carry_over import carried_examples, carried_readings, carried_trips

# Training shuffles this many trips at a time.
BUFFER_TRIPS = 30_000
# A run of batches from one hour would teach that hour's offset, so a large city holds this much to draw them from.
MIXED_SEGMENTS, MOST_HELD_TRIPS = 24, 600_000
REPLAYED_TRIPS = 25_000  # at the least, of the earlier days of other weekdays
# Where trips are few, the profile still needs days that the nightly replay has left behind.
THIN_TRIPS, THIN_DAYS = 100_000, 180


@dataclass(frozen=True, order=True)
class Segment:
    """What became known in one hour, of the trips that arrived on one local day."""

    end: int  # of that hour
    day: int
    trips: int
    quarantined: bool = False
    examples: tuple[int, ...] | None = None  # how many for each estimator; None until they are made
    level: float = 0  # the logarithm of how much slower it was than is now usual, if beyond `BAND`
    feed_contradicted: bool = False

    @property
    def usable(self) -> int:
        """Its trips, less about as many as were distrusted or have no way."""
        return min(self.trips, max(self.examples)) if self.examples else self.trips


class History(Protocol):
    def trips(self, segment: Segment) -> pl.DataFrame: ...

    def readings(self, segment: Segment) -> pl.DataFrame: ...

    def examples(self, segment: Segment, driven: bool, columns: Sequence[str] | None = None) -> pl.DataFrame:
        """Of a segment that has some. Given `columns`, at least those of them that it has."""

    def rewrite(self, segment: Segment, examples: pl.DataFrame) -> Segment:
        """Replace a segment's examples and what was found of it."""


@dataclass(frozen=True)
class CarriedHistory:
    """A history on the network's present links, whichever map each day was stored under."""

    stored: History
    network: Network

    def trips(self, segment: Segment) -> pl.DataFrame:
        return carried_trips(self.stored.trips(segment), self.network)

    def readings(self, segment: Segment) -> pl.DataFrame:
        return carried_readings(self.stored.readings(segment), self.network)

    def examples(self, segment: Segment, driven: bool, columns: Sequence[str] | None = None) -> pl.DataFrame:
        return carried_examples(self.stored.examples(segment, driven, columns), self.network)

    def rewrite(self, segment: Segment, examples: pl.DataFrame) -> Segment:
        return self.stored.rewrite(segment, examples)


def example_count(segments: Iterable[Segment], driven: bool) -> int:
    return sum(segment.examples[driven] for segment in segments if segment.examples)


def estimator_count(segments: Sequence[Segment]) -> int:
    """Routes as driven get one of their own if a tenth of the trips have one."""
    return 1 + (10 * example_count(segments, driven=True) > trip_count(segments))


def lack_examples(segments: Iterable[Segment]) -> bool:
    return any(segment.trips and segment.examples is None for segment in segments)


def trip_count(segments: Iterable[Segment]) -> int:
    return sum(segment.usable for segment in segments)


def latest(segments: Sequence[Segment], trips: int) -> list[Segment]:
    """The fewest of the last segments that hold this many trips."""
    held = np.cumsum([segment.usable for segment in reversed(segments)])
    return list(segments[-int(np.searchsorted(held, trips)) - 1 :])


def worth_keeping(segments: Sequence[Segment], day: int, window_days: int) -> list[Segment]:
    thin = set(latest(segments, THIN_TRIPS))
    return [s for s in segments if s.day >= day - window_days or (s.day >= day - THIN_DAYS and s in thin)]


def replay_order(segments: Sequence[Segment], day: int, window_days: int) -> tuple[list[Segment], list[Segment]]:
    """DSETA §3.5.1: of the window before `day`, the other weekdays first, and the weekday about to be served last."""
    window = [segment for segment in segments if day - window_days <= segment.day < day]
    return (
        [segment for segment in window if weekday(segment.day) != weekday(day)],
        [segment for segment in window if weekday(segment.day) == weekday(day)],
    )


def sample(segments: Sequence[Segment], day: int, random: np.random.Generator) -> list[Segment]:
    """What a night replays of these: the day before `day`, and hours drawn from the rest. Other nights draw others."""
    new, old = ([each for each in segments if (each.day == day - 1) == wanted] for wanted in (True, False))
    shuffled = [old[at] for at in random.permutation(len(old))]
    return sorted([*new, *latest(shuffled, max(REPLAYED_TRIPS, 2 * trip_count(new)))])


def mixed_groups(segments: Sequence[Segment], random: np.random.Generator) -> Iterator[list[Segment]]:
    """The segments in random groups of about equal size, each small enough to hold in memory."""
    filled = [segments[at] for at in random.permutation(len(segments)) if segments[at].usable]
    total = trip_count(filled)
    if total:
        before = np.cumsum([0] + [segment.usable for segment in filled[:-1]])
        count = min(-(-total // BUFFER_TRIPS), max(-(-len(filled) // MIXED_SEGMENTS), -(-total // MOST_HELD_TRIPS)))
        group = before * count // total
        for each in np.unique(group):
            yield [filled[at] for at in np.flatnonzero(group == each)]
