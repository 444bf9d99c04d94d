"""The user's files as a network and as events."""

import math
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl

from dseta.model_core.events.layout import STANDARD, LayoutSettings
from dseta.model_core.events.records import Events
from dseta.model_core.roads.network import LINKS, Network
from dseta.model_core.validation.events import TRAFFIC_FIELDS, TRIP_FIELDS, EventRules, RawTable
from dseta.model_core.validation.links import network_of_slices
from dseta.model_core.validation.raw import column_name
from dseta.streams.files.tables import read_slices


def read_network(path: Path) -> Network:
    """Raises InputError, with the line and the cause, for the first link that breaks a rule."""
    return network_of_slices(read_slices(path, LINKS.names()), str(path))


def read_events(
    network: Network,
    zone: ZoneInfo,
    trips: Path | None = None,
    traffic: Path | None = None,
    traffic_lag_s: float = 0.0,
    layout: LayoutSettings = STANDARD,
    rows: float = math.inf,
) -> Events:
    """The good rows in the order in which they became known, and a reject for each of the others.

    `rows` is the most to read of each file.
    """
    return EventRules(network, zone, traffic_lag_s, layout).events(
        _table(trips, TRIP_FIELDS, layout.trips, rows), _table(traffic, TRAFFIC_FIELDS, layout.traffic, rows)
    )


def _table(path: Path | None, fields: Collection[str], paths: Mapping[Any, str], rows: float) -> RawTable | None:
    expected = [*fields, *(column_name(name) for dotted in paths.values() for name in (dotted, dotted.split(".")[0]))]
    return None if path is None else RawTable(str(path), _head(read_slices(path, expected), rows))


def _head(slices: Iterator[pl.DataFrame], rows: float) -> Iterator[pl.DataFrame]:
    for raw in slices:
        yield raw.head(int(min(rows, len(raw))))
        if (rows := rows - len(raw)) <= 0:
            return
