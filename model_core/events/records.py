"""Validated records, as columns. Times are epoch seconds; links are rows of the network."""

import math
import zlib
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import polars as pl

from dseta.model_core.arrays import Array, Floats, Ints, by_name, flatten, offsets_of, text_buffers
from dseta.model_core.arrays.kernels import kernel, take_runs
from dseta.model_core.events.fields import END, POINTS, QUERY, START, TRIP, Features, context, features_among

SLOT_S = 300

_DTYPES = {"id": pl.String(), "label": pl.String(), "number": pl.Float32(), "numbers": pl.List(pl.Float32())}
_DTYPES |= {"links": pl.List(pl.Int32()), "degrees": pl.Float64()}
QUERIES = pl.Schema({"depart": pl.Float64()} | {f.name: _DTYPES[f.kind] for f in QUERY if f.kind in _DTYPES})
# `time` is when a record became known: its `received_at`, but no sooner than a trip's arrival or a slot's end.
TRIPS = pl.Schema({"time": pl.Float64(), **QUERIES} | {f.name: _DTYPES[f.kind] for f in TRIP if f.kind in _DTYPES})
# A trip as one question about it: `links` is the route that was, or would have been, asked about.
EXAMPLES = pl.Schema(
    {name: dtype for name, dtype in TRIPS.items() if name not in (*POINTS, "link_times_s", "planned_links")}
    | {"question": pl.Int8(), "asked": pl.Boolean()}  # each trip's error is reported for one of its examples
)
READINGS = pl.Schema(
    {
        "time": pl.Float64(),
        "link": pl.Int32(),
        "slot": pl.Int32(),  # slot_start // SLOT_S
        "speed_kmh": pl.Float32(),
        "flow": pl.Float32(),
    }
)


class Question(IntEnum):
    """What is known of a trip's route when its time is asked for."""

    PLANNED = 0  # a plan, which the driver may leave
    POINTS = 1  # only its two ends
    DRIVEN = 2  # the very route


@dataclass(frozen=True)
class Reject:
    """A record that broke a rule."""

    source: str  # a topic or a file
    place: dict[str, int]  # partition and offset, or line, or row; and the item, within a message of arrays
    field: str  # the field at fault, or "" when the record as a whole is
    reason: str
    record: str  # the start of the record, as text


# Rows from messages have these columns too until they are stored, so that a reject can say where its record was.
PROVENANCE = "source", "partition", "offset", "item"


def place_of(row: Mapping[str, Any]) -> dict[str, int]:
    return {name: row[name] for name in PROVENANCE[1:] if row.get(name) is not None}


@dataclass(frozen=True)
class Events:
    """What a source hands to the engine."""

    trips: pl.DataFrame = field(default_factory=TRIPS.to_frame)
    readings: pl.DataFrame = field(default_factory=READINGS.to_frame)
    rejects: list[Reject] = field(default_factory=list)

    def spans(self, length_s: float) -> Iterator[tuple[float, Events]]:
        """Sorted events a span of time at a time, each with its end. Spans that hold nothing are left out."""
        frames = self.trips, self.readings
        while any(map(len, frames)):
            end = math.ceil(min(frame["time"][0] for frame in frames if len(frame)) / length_s) * length_s
            trips, readings = (bisect_right(frame["time"], end) for frame in frames)
            yield end, Events(frames[0][:trips], frames[1][:readings])
            frames = frames[0][trips:], frames[1][readings:]


def stacked(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Rows from before a field was added have none of it."""
    parts = list(frames)
    alike = all(part.columns == parts[0].columns for part in parts[1:])  # which is much quicker
    return pl.concat(parts, how="vertical" if alike else "diagonal", rechunk=True)


def by_estimator(examples: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Those of the two questions that are asked before a trip, and those of the route driven."""
    driven = examples["question"] == Question.DRIVEN
    return examples.filter(~driven), examples.filter(driven)


def label_key(name: str, value: str | None) -> int:
    """A number for one driver, vehicle type or kind of weather, the same in every process; 0 for none."""
    return 0 if value is None else zlib.crc32(f"{name}={value}".encode())


def label_keys(name: str, labels: pl.Series) -> Ints:
    """`label_key` for a column."""
    if labels.null_count() == len(labels):
        return np.zeros(len(labels), np.int64)
    texts = labels.to_arrow(compat_level=pl.CompatLevel.oldest())
    keys = _continued_crc32(label_key(name, ""), *text_buffers(texts), _CRC_STEPS)
    return keys * labels.is_not_null().to_numpy() if labels.has_nulls() else keys


_CRC_STEPS = np.array([zlib.crc32(bytes([byte]), 0xFFFFFFFF) ^ 0xFFFFFFFF for byte in range(256)], np.int64)


@kernel
def _continued_crc32(start: int, data: Array, offsets: Ints, steps: Ints) -> Ints:
    sums = np.empty(len(offsets) - 1, np.int64)
    for row in range(len(sums)):
        crc = start ^ 0xFFFFFFFF
        for at in range(offsets[row], offsets[row + 1]):
            crc = steps[(crc ^ data[at]) & 255] ^ (crc >> 8)
        sums[row] = crc ^ 0xFFFFFFFF
    return sums


class Ways(NamedTuple):
    """The links of some routes. Where there is no way, there are none."""

    links: Ints
    offsets: Ints
    ends_m: Floats  # [routes, 2] how far into the first and the last link each starts and ends

    @classmethod
    def joined(cls, parts: Sequence[Ways]) -> Self:
        offsets = offsets_of(np.concatenate([np.diff(part.offsets) for part in parts]))
        return cls(np.concatenate([part.links for part in parts]), offsets, np.vstack([part.ends_m for part in parts]))


@dataclass(frozen=True)
class Routes:
    """A ragged batch of queries: route `i` drives `links[offsets[i]:offsets[i + 1]]`. A model takes no empty one."""

    links: Ints  # int32
    offsets: Ints  # int64
    depart: Floats  # float64
    labels: Ints  # [routes, labels] int64, from `label_key`
    numbers: Floats  # [routes, numbers] float32, NaN for none
    question: Ints  # int8
    features: Features = ()  # whose columns follow those of `LABELS` and `NUMBERS`
    points: Floats | None = None  # [routes, POINTS], NaN for none; while some route has yet to be found

    @classmethod
    def of(cls, frame: pl.DataFrame) -> Self:
        """The routes of a frame with the columns of `QUERIES` or of `EXAMPLES`."""
        features = features_among(frame.columns)
        labels = np.stack([label_keys(f.name, frame[f.name]) for f in context("label", features)], axis=1)
        numbers = np.stack([frame[f.name].to_numpy() for f in context("number", features)], axis=1)
        question = frame["question"].to_numpy(writable=True) if "question" in frame else np.zeros(len(frame), np.int8)
        depart, pointed = frame["depart"].to_numpy(writable=True), POINTS[0] in frame
        points = np.stack([frame[name].to_numpy() for name in POINTS], axis=1) if pointed else None
        return cls(*flatten(frame["links"]), depart, labels, numbers, question, features, points)

    @classmethod
    def joined(cls, parts: Sequence[Routes]) -> Self:
        names = "links", "depart", "labels", "numbers", "question"
        links, depart, labels, numbers, question = (np.concatenate([getattr(p, name) for p in parts]) for name in names)
        offsets, points = offsets_of(np.concatenate([np.diff(part.offsets) for part in parts])), None
        if any(part.points is not None for part in parts):
            blank = np.full((len(depart), len(POINTS)), np.nan)
            points = np.concatenate([blank[: len(part)] if part.points is None else part.points for part in parts])
        return cls(links, offsets, depart, labels, numbers, question, parts[0].features, points)

    def having(self, features: Features) -> Routes:
        """With the columns of these features, which are blank where it lacks one."""
        if features == self.features:
            return self

        def columns(kind: Literal["label", "number"], values: Array, blank: float) -> Array:
            held, wanted = ([field.name for field in context(kind, each)] for each in (self.features, features))
            return by_name(values, held, wanted, blank)

        labels, numbers = columns("label", self.labels, 0), columns("number", self.numbers, np.nan)
        return replace(self, labels=labels, numbers=numbers, features=features)

    def __len__(self) -> int:
        return len(self.depart)

    def __getitem__(self, rows: slice) -> Routes:
        """A run of them, without a copy."""
        first, stop, _ = rows.indices(len(self))
        offsets = self.offsets[first : stop + 1]
        links = self.links[offsets[0] : offsets[-1]]
        return self._rows(rows, links, offsets - offsets[0])

    def runs(self, links: int) -> list[slice]:
        """Rows in order, with about this many links in each run. No routes make one empty run."""
        marks = np.arange(0, len(self.links) or 1, links)
        starts = np.unique(self.offsets.searchsorted(marks, "right") - 1).tolist()
        return list(map(slice, starts, [*starts[1:], len(self)], strict=True))

    def take(self, rows: Ints) -> Routes:
        offsets = offsets_of(self.offsets[rows + 1] - self.offsets[rows])
        return self._rows(rows, take_runs(self.links, self.offsets, rows, 1), offsets)

    def _rows(self, rows: slice | Ints, links: Ints, offsets: Ints) -> Routes:
        points = None if self.points is None else self.points[rows]
        return Routes(
            links,
            offsets,
            self.depart[rows],
            self.labels[rows],
            self.numbers[rows],
            self.question[rows],
            self.features,
            points,
        )

    def ways(self) -> Ways:
        return Ways(self.links, self.offsets, self.numbers[:, [START, END]])

    def along(self, ways: Ways) -> Routes:
        """With other links, and other offsets into their first and last."""
        numbers = self.numbers.copy()
        numbers[:, START], numbers[:, END] = ways.ends_m[:, 0], ways.ends_m[:, 1]
        return replace(self, links=ways.links, offsets=ways.offsets, numbers=numbers)

    def with_ways(self, rows: Ints, ways: Ways) -> Routes:
        """As `along`, in `rows` alone."""
        which, numbers = np.arange(len(self)), self.numbers.copy()
        which[rows], numbers[rows[:, None], [START, END]] = len(self) + np.arange(len(rows)), ways.ends_m
        offsets = np.concatenate([self.offsets[:-1], len(self.links) + ways.offsets])
        links = take_runs(np.concatenate([self.links, ways.links]), offsets, which, 1)
        return replace(self, links=links, offsets=offsets_of(np.diff(offsets)[which]), numbers=numbers)
