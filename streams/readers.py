"""The user's files as a network and as events."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from model_core.layout import STANDARD, LayoutSettings
from model_core.network import LINKS, Network
from model_core.records import Events
from model_core.validation.events import TRAFFIC_FIELDS, TRIP_FIELDS, EventRules, Table
from model_core.validation.links import network_of_slices
from model_core.validation.raw import column_name
from streams.tables import read_slices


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
) -> Events:
    """The good rows in the order in which they became known, and a reject for each of the others."""
    return EventRules(network, zone, traffic_lag_s, layout).events(
        _table(trips, TRIP_FIELDS, layout.trips), _table(traffic, TRAFFIC_FIELDS, layout.traffic)
    )


def _table(path: Path | None, fields: Collection[str], paths: Mapping[Any, str]) -> Table | None:
    expected = [*fields, *(column_name(name) for dotted in paths.values() for name in (dotted, dotted.split(".")[0]))]
    return None if path is None else Table(str(path), read_slices(path, expected))
