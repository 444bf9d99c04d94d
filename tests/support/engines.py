"""Running the engine on the tiny city."""

import shutil
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from dseta.model_core.events.records import stacked
from dseta.model_core.models.weights import weights_of
from dseta.replay_store.store import Store
from dseta.simulator import TINY
from dseta.streams.engine import Engine
from tests.support.updates import SETTINGS, ZONE, tiny_city


@contextmanager
def open_engine(path, network=None, served=None, **settings):
    with Store(path) as store:
        yield Engine(network or tiny_city()[1], ZONE, store, SETTINGS.model_copy(update=settings), served), store


@cache
def _trained():
    folder, start = TemporaryDirectory(), TINY.time_of(TINY.test_day)
    with open_engine(Path(folder.name)) as (engine, _):
        engine.ingest(between(tiny_city()[2], stop=start))
        engine.run_until(start)
        engine.drain()
    return folder


def trained_store(path):
    """Make `path` a store that has lived until the test day, and holds a first model."""
    return shutil.copytree(_trained().name, path, dirs_exist_ok=True)


def between(events, start=-np.inf, stop=np.inf):
    inside = pl.col("time").is_between(start, stop, closed="right")
    return replace(events, trips=events.trips.filter(inside), readings=events.readings.filter(inside))


def in_outbox(engine, kind):
    return [message for message in engine.outbox().values() if isinstance(message, kind)]


def stored_trips(store):
    return pl.concat([store.trips(segment) for segment in store.segments() if segment.trips])


def stored_examples(store):
    counts = [(segment, driven, count) for segment in store.segments() for driven, count in enumerate(segment.examples)]
    return stacked(store.examples(segment, bool(driven)) for segment, driven, count in counts if count)


def same_weights(model, other):
    ours, theirs = weights_of(model), weights_of(other)
    return ours.keys() == theirs.keys() and all(np.array_equal(ours[name], theirs[name]) for name in ours)
