"""Routes and their inputs as the tensors that every model reads."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Self

import numpy as np
import torch
from torch import Tensor

from dseta.model_core.arrays import Floats, Ints
from dseta.model_core.arrays.kernels import fetch_ahead, kernel
from dseta.model_core.events.calendar import Calendar
from dseta.model_core.events.records import Routes
from dseta.model_core.roads.network import Network
from dseta.model_core.roads.places import ATTRIBUTES, CELLS, places
from dseta.model_core.roads.route_shape import (
    BENDING,
    CROW_M,
    EARLY_U_TURNS,
    FIRST_SHARE,
    GAPS,
    JUNCTIONS,
    LAST_SHARE,
    LATE_U_TURNS,
    LENGTH_M,
    REACH_M,
    REVISITS,
    TURNS,
    U_TURN_M,
    Shape,
    shape_of,
)
from dseta.model_core.traffic.inputs import STEP, Inputs, Link, Route, link_seconds
from dseta.model_core.traffic.week import CLOCK, LINK_CLOCK

LINK_FEATURES = len(Link) + ATTRIBUTES + LINK_CLOCK
_CLOCK_AT, _TURNS_AT, _ENDS_AT, _DESCRIBED_AT, ROUTE_FEATURES = accumulate(
    (len(Route) - 1, CLOCK.shape[1], TURNS, 2 * ATTRIBUTES, 16)
)
# Where those hold the time and the weather.
CLOCK_COLUMNS = range(_CLOCK_AT, _TURNS_AT)
WEATHER_COLUMNS = range(ROUTE_FEATURES - 2, ROUTE_FEATURES)

END_CELLS = 4 * CELLS

_GIVEN = len(Link)
# These bring each input to about unit size.
_LINK_CENTRE = np.array([-2, 4, 0, 0, 0, 0, 0, 0, 0], np.float32)
_LINK_SCALE = np.array([2, 0.7, 5, 5, 1, 8, 8, 10, 1], np.float32)
_ROUTE_SCALE = np.array([15, 10, 10, 15, 15, 10, 12, 1], np.float32)
_TURN_CENTRE = np.array([3, 1, 1, 0], np.float32)


@dataclass(frozen=True)
class LinkBatch:
    """Links, each at some departure time. Nothing here depends on the route that a link is part of."""

    links: Tensor  # [links]
    seconds: Tensor  # [links] the terms of the link-time sum
    features: Tensor  # [links, LINK_FEATURES]

    @classmethod
    def of(cls, network: Network, links: Ints, inputs: Ints, week_slots: Ints) -> Self:
        features = _link_features(links, inputs, week_slots, places(network).attributes, CLOCK)
        return cls(*map(torch.from_numpy, (links, link_seconds(network, links, inputs), features)))


@dataclass(frozen=True)
class RouteBatch:
    labels: Ints  # [routes, LABELS]
    offsets: Tensor  # [routes + 1]
    share: Tensor  # [links of all routes]
    moves: Tensor  # [links of all routes] the line graph's move out of each, or -1
    stretches: Tensor  # [links of all routes]
    cells: Tensor  # [routes, 4] the block and the area of the origin, then of the destination; each below `END_CELLS`
    overhead_s: Tensor  # [routes, 1]
    habit: Tensor  # [routes, 1] the driver's usual slowdown
    features: Tensor  # [routes, ROUTE_FEATURES]

    @classmethod
    def of(cls, network: Network, routes: Routes, shape: Shape, inputs: Floats, week_slots: Ints) -> Self:
        where = places(network)
        ends, cells = _ends(routes.links, routes.offsets, where.block, where.area)
        features = _route_features(
            routes.offsets, ends, routes.numbers, shape.measures, inputs, week_slots, where.attributes, CLOCK
        )
        arrays = (
            routes.offsets,
            shape.share,
            shape.moves,
            shape.stretches,
            cells,
            inputs[:, :1],
            inputs[:, 1:2],
            features,
        )
        return cls(routes.labels, *map(torch.from_numpy, arrays))


def batches_of(network: Network, calendar: Calendar, inputs: Inputs) -> tuple[LinkBatch, RouteBatch]:
    routes, week_slots = inputs.routes, calendar.week_slots(inputs.routes.depart)
    return (
        LinkBatch.of(network, routes.links, inputs.of_links, np.repeat(week_slots, np.diff(routes.offsets))),
        RouteBatch.of(network, routes, shape_of(routes, network), inputs.of_routes, week_slots),
    )


@kernel
def _link_features(links: Ints, inputs: Ints, week_slots: Ints, attributes: Floats, clock: Floats) -> Floats:
    features = np.empty((len(links), LINK_FEATURES), np.float32)
    for i in range(len(links)):
        fetch_ahead(attributes, links, i)
        link, slot = np.uint32(links[i]), np.uint32(week_slots[i])
        for column in range(_GIVEN):
            features[i, column] = (inputs[i, column] * np.float32(STEP) - _LINK_CENTRE[column]) * _LINK_SCALE[column]
        for column in range(ATTRIBUTES):
            features[i, _GIVEN + column] = attributes[link, column]
        for column in range(LINK_CLOCK):
            features[i, _GIVEN + ATTRIBUTES + column] = clock[slot, column]
    return features


@kernel
def _ends(links: Ints, offsets: Ints, block: Ints, area: Ints) -> tuple[Ints, Ints]:
    """Each route's first and last link in turn, and their cells."""
    ends, cells = np.empty(2 * len(offsets) - 2, np.int32), np.empty((len(offsets) - 1, 4), np.int64)
    for route in range(len(cells)):
        for side in range(2):
            link = ends[2 * route + side] = links[offsets[route + side] - side]
            cells[route, 2 * side] = 4 * block[link] + 2 * side
            cells[route, 2 * side + 1] = 4 * area[link] + 2 * side + 1
    return ends, cells


@kernel
def _route_features(
    offsets: Ints,
    ends: Ints,
    numbers: Floats,
    measures: Floats,
    inputs: Floats,
    week_slots: Ints,
    attributes: Floats,
    clock: Floats,
) -> Floats:
    features = np.empty((len(measures), ROUTE_FEATURES), np.float32)
    for route, measure in enumerate(measures):
        count, km = offsets[route + 1] - offsets[route], measure[LENGTH_M] / 1000 + 0.1
        rain_mm, visibility_km = numbers[route, 0], numbers[route, 1]
        described = (
            1.5 * _log(km / 2.5),
            2 * _log(count / km / 20),
            4 * (min(measure[CROW_M] / 1000 / km, 1.0) - 0.7),
            4 * (min(measure[REACH_M] / 1000 / km, 1.0) - 0.7),
            _log(1 + measure[BENDING] / km) - 1.0,
            _log(1 + measure[JUNCTIONS] / km) - 2.0,
            _log(1 + measure[REVISITS]),
            _log(1 + measure[GAPS]),
            1.0 - measure[FIRST_SHARE],
            1.0 - measure[LAST_SHARE],
            _log(1 + measure[U_TURN_M] / km / 30),
            min(measure[EARLY_U_TURNS], 1.0),
            min(measure[LATE_U_TURNS], 1.0),
            _log(1 + count) - 4.0,
            0.0 if np.isnan(rain_mm) else _log(1 + rain_mm),
            0.0 if np.isnan(visibility_km) else max(1.0 - visibility_km / 10.0, 0.0),
        )
        for column in range(_CLOCK_AT):
            features[route, column] = inputs[route, 1 + column] * _ROUTE_SCALE[column]
        for column in range(_TURNS_AT - _CLOCK_AT):
            features[route, _CLOCK_AT + column] = clock[week_slots[route], column]
        for turn in range(TURNS):
            features[route, _TURNS_AT + turn] = _log(1 + measure[turn]) - _TURN_CENTRE[turn]
        for side in range(2):
            fetch_ahead(attributes, ends, 2 * route + side)
            for column in range(ATTRIBUTES):
                features[route, _ENDS_AT + side * ATTRIBUTES + column] = attributes[ends[2 * route + side], column]
        features[route, _DESCRIBED_AT:] = described
    return features


@kernel
def _log(value: float) -> np.float64:
    """In single precision, which is several times as quick."""
    return np.float64(np.log(np.float32(value)))
