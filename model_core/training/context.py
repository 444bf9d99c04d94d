"""What one round of training works from: the stored days up to its time, served as batches."""

import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import numpy as np
import polars as pl

from dseta.model_core.arrays import Floats, Ints
from dseta.model_core.events.calendar import Calendar
from dseta.model_core.events.fields import Features, Transform, context, features_among
from dseta.model_core.events.records import EXAMPLES, label_key, stacked
from dseta.model_core.models.base import Model
from dseta.model_core.models.batch import batches_of
from dseta.model_core.roads.network import Network
from dseta.model_core.settings import LearningSettings
from dseta.model_core.traffic.inputs import Inputs
from dseta.model_core.training import distributed
from dseta.model_core.training.history import (
    BUFFER_TRIPS,
    History,
    Segment,
    example_count,
    latest,
    mixed_groups,
    trip_count,
)
from dseta.model_core.training.optimizer import TrainingBatch

HELD_OUT_ONE_IN = 10
# This share of trips is trained on without live inputs, which is how a departure some hours ahead is asked about.
BLIND = 0.05


@dataclass(frozen=True)
class TrainingContext:
    network: Network
    calendar: Calendar
    history: History
    segments: Sequence[Segment]  # in order, and none quarantined
    time: float
    settings: LearningSettings
    tick: Callable[[], None] = field(default=lambda: None)  # called often; raises to stop the training
    device: str = "cpu"
    features: Features = ()  # of the model that is being trained
    driven: bool = False  # it is the estimator for routes as driven
    # Trains a first model of some kind, or tonight's from last night's, in other processes.
    delegate: Callable[[TrainingContext, str | Model], Model] | None = None

    def random(self) -> np.random.Generator:
        """Seeded by the time alone, so that a round is the same live and replayed."""
        return np.random.default_rng(int(self.time))

    def side_by_side[Result](self, function: Callable[..., Result], *arguments: Iterable[Any]) -> list[Result]:
        """`map` on the threads that the settings allow. Two models would only take turns at the GIL."""
        if self.settings.threads == 1:
            return list(map(function, *arguments, strict=True))
        pool = ThreadPoolExecutor(self.settings.threads, "dseta-training")
        try:
            return list(pool.map(function, *arguments))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)  # after an error or Ctrl-C, `tick` stops the others

    def count(self, segments: Iterable[Segment]) -> int:
        return example_count(segments, self.driven)

    def frames(self, segments: Iterable[Segment], columns: Sequence[str] | None = None) -> Iterator[pl.DataFrame]:
        return (self.history.examples(each, self.driven, columns) for each in segments if self.count([each]))

    def trips(self, segments: Sequence[Segment], withheld: Collection[Segment] = ()) -> pl.DataFrame:
        """The segments' examples, less the held-out ones of those in `withheld`."""
        whole = list(self.frames(segment for segment in segments if segment not in withheld))
        if parts := list(self.frames(segment for segment in segments if segment in withheld)):
            trips = stacked(parts)
            whole.append(trips.filter(~held_out(trips)))
        return stacked(whole) if whole else EXAMPLES.to_frame()

    def latest(self, trips: int) -> list[Segment]:
        """The last segments with examples for this estimator, as few as hold this many trips."""
        return latest([segment for segment in self.segments if self.count([segment])], trips)

    def holdout(self, trips: int) -> pl.DataFrame:
        """The held-out ones among this many of the latest trips."""
        recent = self.trips(self.latest(trips))
        return recent.filter(held_out(recent))

    def with_features(self, known: Features = ()) -> TrainingContext:
        """With those that the newest trips have. A number that is not yet `known` is standardised by recent trips."""
        newest = self.latest(1)
        offered = features_among(self.trips(newest).columns) if newest else ()
        features, kept = [], {field.name: field for field in known}
        for each in offered:
            if each.kind == "label" or each.name in kept:
                features.append(kept.get(each.name, each))
            elif len(values := self.trips(self.latest(BUFFER_TRIPS))[each.name].drop_nulls().to_numpy()):
                logs = np.sign(values) * np.log1p(abs(values), dtype=float)
                transform = Transform(log=True, centre=float(logs.mean()), scale=1 / float(logs.std() + 0.01))
                features.append(msgspec.structs.replace(each, transform=transform))
        return replace(self, features=tuple(features))

    def labels(self, segments: Sequence[Segment]) -> Ints:
        """The keys of the labels that occur, and of the features themselves."""
        names, found = [field.name for field in context("label", self.features)], {(f.name, "") for f in self.features}
        for frame in self.frames(segments, names):
            found.update(
                (column.name, value) for column in frame if column.name in names for value in set(column.to_list())
            )
        return np.array([label_key(*label) for label in found], np.int64)

    def replay(self, passes: Sequence[Sequence[Segment]], withheld: Sequence[Segment] = ()) -> Iterator[TrainingBatch]:
        """Each pass's trips in random order, one pass after another. Memory holds one group of segments at a time."""
        random, withholding = self.random(), frozenset(withheld)
        batch_trips = batch_for(self.count(set().union(*passes)))
        for segments in passes:
            for group in mixed_groups(segments, random):
                for trips in self._buffers(group, withholding):
                    yield from self.shuffled(trips, batch_trips, random)

    def _buffers(self, group: Sequence[Segment], withheld: Collection[Segment]) -> Iterator[pl.DataFrame]:
        """The group's trips in parts, each with a share of every segment."""
        count = round(trip_count(group) / BUFFER_TRIPS)
        if count <= 1:
            yield self.trips(group, withheld)
            return
        frames = [self.trips([segment], withheld) for segment in group]
        for part in range(count):
            yield stacked(frame.gather_every(count, part) for frame in frames)

    def shuffled(self, trips: pl.DataFrame, batch_trips: int, random: np.random.Generator) -> Iterator[TrainingBatch]:
        if trips.is_empty():
            return
        batches = np.array_split(random.permutation(len(trips)), -(-len(trips) // batch_trips))
        yield from self.batched(trips, batches, random)

    def batched(
        self, trips: pl.DataFrame, batches: Iterable[Ints], random: np.random.Generator, counting: Floats | float = 1.0
    ) -> Iterator[TrainingBatch]:
        """One for each group of rows. `counting` is a factor on each trip's weight."""
        inputs, duration_s = Inputs.of(trips), trips["duration_s"].to_numpy()
        # Halfway between minding relative errors and minding seconds. A short route can still be a long trip.
        weight = (counting * np.sqrt(np.maximum(trips["link_sum_s"].to_numpy() / 500, 1))).astype(np.float32)
        for batch in batches:
            self.tick()
            rows, blind = map(distributed.own_share, (batch, random.random(len(batch)) < BLIND))
            links, routes = batches_of(
                self.network, self.calendar, inputs.take(rows).without_live(blind), self.features
            )
            yield TrainingBatch(links, routes, duration_s[rows], weight[rows], len(batch))


def held_out(trips: pl.DataFrame) -> pl.Series:
    return pl.Series(
        [zlib.crc32(name.encode()) % HELD_OUT_ONE_IN == 0 for name in trips["trip_id"].to_list()], dtype=pl.Boolean
    )


def batch_for(trips: int) -> int:
    """More trips allow larger steps, and need them to finish in time."""
    return int(np.clip(trips**0.5, 32, 1024))
