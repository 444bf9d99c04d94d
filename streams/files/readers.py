"""The user's files as a network and as events."""

import math
from collections.abc import Iterator
from pathlib import Path
from zoneinfo import ZoneInfo

import polars as pl

from dseta.model_core.events.layout import STANDARD, Kind, LayoutSettings, column_name
from dseta.model_core.events.records import Events
from dseta.model_core.roads.network import LINKS, Network
from dseta.model_core.validation.events import EventRules, RawTable
from dseta.model_core.validation.links import network_of_slices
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
        _table(trips, layout, "trips", rows), _table(traffic, layout, "traffic", rows)
    )


def expected_columns(layout: LayoutSettings, kind: Kind) -> list[str]:
    paths = layout.paths(kind)
    return [*paths, *(column_name(name) for dotted in paths.values() for name in (dotted, dotted.split(".")[0]))]


def _table(path: Path | None, layout: LayoutSettings, kind: Kind, rows: float) -> RawTable | None:
    return None if path is None else RawTable(str(path), _head(read_slices(path, expected_columns(layout, kind)), rows))


def _head(slices: Iterator[pl.DataFrame], rows: float) -> Iterator[pl.DataFrame]:
    for raw in slices:
        yield raw.head(int(min(rows, len(raw))))
        if (rows := rows - len(raw)) <= 0:
            return
