"""Running the engine on the tiny city."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import polars as pl

from model_core.models.weights import weights_of
from replay_store.store import Store
from streams.engine import Engine
from tests.support.updates import SETTINGS, ZONE, tiny_city


@contextmanager
def open_engine(path, network=None, **settings):
    with Store(path) as store:
        yield Engine(network or tiny_city()[1], ZONE, store, SETTINGS.model_copy(update=settings)), store


def between(events, start=-np.inf, stop=np.inf):
    inside = pl.col("time").is_between(start, stop, closed="right")
    return replace(events, trips=events.trips.filter(inside), readings=events.readings.filter(inside))


def letters(engine, kind):
    return [letter for letter in engine.outbox() if isinstance(letter, kind)]


def stored_trips(store):
    return pl.concat([store.trips(segment) for segment in store.segments() if segment.trips])


def same_weights(model, other):
    ours, theirs = weights_of(model), weights_of(other)
    return ours.keys() == theirs.keys() and all(np.array_equal(ours[name], theirs[name]) for name in ours)
