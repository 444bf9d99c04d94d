"""Routes and their inputs as the arrays that every model reads."""

from collections import namedtuple
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import msgspec
import numpy as np

from dseta.model_core.arrays import Floats, Ints
from dseta.model_core.arrays.kernels import fetch_ahead, kernel
from dseta.model_core.events.calendar import Calendar
from dseta.model_core.events.fields import Features, context
from dseta.model_core.events.records import Question, Routes
from dseta.model_core.roads.line_graph import Turn
from dseta.model_core.roads.network import Network
from dseta.model_core.roads.places import CELLS, Attributes, places
from dseta.model_core.roads.route_shape import Measure, Shape, shape_of
from dseta.model_core.traffic.inputs import SHOCK_INPUTS, STEP, Inputs, Link, Route, link_seconds
from dseta.model_core.traffic.week import CLOCK, TIME_OF_DAY, WHICH_DAY

END_CELLS = 4 * CELLS
Described = namedtuple(
    "Described",
    "length density directness reach bending junctions revisits gaps first_unused last_unused u_turning early_u_turn "
    "late_u_turn links from_points doubling_back turning crow_length",
)

LINK_FEATURES = [*Link.names(), *Attributes._fields, *TIME_OF_DAY]
_READ = np.flatnonzero(Route.each("scale"))
_OF_EVERY_ROUTE = [
    *(Route.names()[column] for column in _READ),
    *TIME_OF_DAY,
    *WHICH_DAY,
    *(f"turns/{turn.name.lower()}" for turn in Turn),
    *(f"{name}/{end}" for end in ("origin", "destination") for name in Attributes._fields),
    *Described._fields,
]
_LINK_WIDTH, _ROUTE_WIDTH, _TIMES = len(LINK_FEATURES), len(_OF_EVERY_ROUTE), len(TIME_OF_DAY)
_GIVEN, _ATTRIBUTES = len(Link), len(Attributes._fields)
_LINK_CENTRE, _LINK_SCALE = Link.each("centre"), Link.each("scale")
_ROUTE_CENTRE, _ROUTE_SCALE = Route.each("centre"), Route.each("scale")
_TURN_CENTRE = np.array([3, 1, 1, 0], np.float32)


def route_features(features: Features) -> list[str]:
    """The columns of `RouteBatch.features`."""
    return [*_OF_EVERY_ROUTE, *(field.name for field in context("number", features) if field.transform)]


@lru_cache(maxsize=8)
def _transforms(features: Features) -> Floats:
    """For each number that a model reads: its column, and the parts of its `Transform`."""
    numbers = enumerate(context("number", features))
    return np.array([(at, *msgspec.structs.astuple(f.transform)) for at, f in numbers if f.transform], np.float64)


@dataclass(frozen=True)
class LinkBatch:
    """Links, each at some departure time. Nothing here depends on the route that a link is part of."""

    links: Ints  # [links]
    seconds: Floats  # [links] the terms of the link-time sum
    features: Floats  # [links, LINK_FEATURES]

    @classmethod
    def of(cls, network: Network, links: Ints, inputs: Ints, week_slots: Ints) -> Self:
        features = _link_features(links, inputs, week_slots, places(network).attributes, CLOCK)
        return cls(links, link_seconds(network, links, inputs), features)


@dataclass(frozen=True)
class RouteBatch:
    labels: Ints  # [routes, labels]
    offsets: Ints  # [routes + 1]
    share: Floats  # [links of all routes]
    moves: Ints  # [links of all routes] the line graph's move out of each, or -1
    stretches: Ints  # [links of all routes]
    cells: Ints  # [routes, 4] the block and the area of the origin, then of the destination; each below `END_CELLS`
    overhead_s: Floats  # [routes, 1]
    habit: Floats  # [routes, 1] the driver's usual slowdown
    features: Floats  # [routes, route_features]
    shock: Floats  # [routes, 3]

    @classmethod
    def of(cls, network: Network, routes: Routes, shape: Shape, inputs: Floats, week_slots: Ints) -> Self:
        where = places(network)
        ends, cells = _ends(routes.links, routes.offsets, where.block, where.area)
        given = routes.offsets, routes.question, ends, routes.numbers, shape.measures, inputs, week_slots
        features = _route_features(*given, where.attributes, CLOCK, _transforms(routes.features))
        overhead_s, habit = inputs[:, Route.OVERHEAD_S, None], inputs[:, Route.DRIVER_HABIT, None]
        arrays = routes.offsets, shape.share, shape.moves, shape.stretches, cells, overhead_s, habit, features
        return cls(routes.labels, *arrays, inputs[:, SHOCK_INPUTS])


def batches_of(
    network: Network, calendar: Calendar, inputs: Inputs, features: Features
) -> tuple[LinkBatch, RouteBatch]:
    routes, week_slots = inputs.routes.having(features), calendar.week_slots(inputs.routes.depart)
    return (
        LinkBatch.of(network, routes.links, inputs.of_links, np.repeat(week_slots, np.diff(routes.offsets))),
        RouteBatch.of(network, routes, shape_of(routes, network), inputs.of_routes, week_slots),
    )


@kernel
def _link_features(links: Ints, inputs: Ints, week_slots: Ints, attributes: Floats, clock: Floats) -> Floats:
    features = np.empty((len(links), _LINK_WIDTH), np.float32)
    for i in range(len(links)):
        fetch_ahead(attributes, links, i)
        link, slot = np.uint32(links[i]), np.uint32(week_slots[i])
        for column in range(_GIVEN):
            features[i, column] = (inputs[i, column] * np.float32(STEP) - _LINK_CENTRE[column]) * _LINK_SCALE[column]
        for column in range(_ATTRIBUTES):
            features[i, _GIVEN + column] = attributes[link, column]
        for column in range(_TIMES):
            features[i, _GIVEN + _ATTRIBUTES + column] = clock[slot, column]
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
    question: Ints,
    ends: Ints,
    numbers: Floats,
    measures: Floats,
    inputs: Floats,
    week_slots: Ints,
    attributes: Floats,
    clock: Floats,
    transforms: Floats,
) -> Floats:
    features = np.empty((len(measures), _ROUTE_WIDTH + len(transforms)), np.float32)
    for route, measure in enumerate(measures):
        row, at = features[route], 0
        for read in _READ:
            row[at], at = (inputs[route, read] - _ROUTE_CENTRE[read]) * _ROUTE_SCALE[read], at + 1
        for column in range(clock.shape[1]):
            row[at], at = clock[week_slots[route], column], at + 1
        for turn in range(len(_TURN_CENTRE)):
            row[at], at = _log(1 + measure[turn]) - _TURN_CENTRE[turn], at + 1
        for end in range(2 * route, 2 * route + 2):
            fetch_ahead(attributes, ends, end)
            for column in range(_ATTRIBUTES):
                row[at], at = attributes[ends[end], column], at + 1
        for value in _described(measure, offsets[route + 1] - offsets[route], question[route]):
            row[at], at = value, at + 1
        for each in range(len(transforms)):
            column, log, cap, centre, scale = transforms[each]
            given = numbers[route, int(column)]
            value = np.sign(given) * _log(1 + abs(min(given, cap))) if log else min(given, cap)
            row[at + each] = 0.0 if np.isnan(given) else (value - centre) * scale
    return features


@kernel
def _described(measure: Floats, links: int, question: int) -> Described:
    km = measure[Measure.LENGTH_M] / 1000 + 0.1
    return Described(
        length=1.5 * _log(km / 2.5),
        density=2 * _log(links / km / 20),
        directness=4 * (min(measure[Measure.CROW_M] / 1000 / km, 1.0) - 0.7),
        reach=4 * (min(measure[Measure.REACH_M] / 1000 / km, 1.0) - 0.7),
        bending=_log(1 + measure[Measure.BENDING] / km) - 1.0,
        junctions=_log(1 + measure[Measure.JUNCTIONS] / km) - 2.0,
        revisits=_log(1 + measure[Measure.REVISITS]),
        gaps=_log(1 + measure[Measure.GAPS]),
        first_unused=1.0 - measure[Measure.FIRST_SHARE],
        last_unused=1.0 - measure[Measure.LAST_SHARE],
        u_turning=_log(1 + measure[Measure.U_TURN_M] / km / 30),
        early_u_turn=min(measure[Measure.EARLY_U_TURNS], 1.0),
        late_u_turn=min(measure[Measure.LATE_U_TURNS], 1.0),
        links=_log(1 + links) - 4.0,
        from_points=np.float64(question == Question.POINTS),
        doubling_back=5 * (1 - measure[Measure.CROW_M] / (measure[Measure.REACH_M] + 1)),
        turning=_log(0.3 + (measure[Turn.LEFT] + measure[Turn.RIGHT]) / km),
        crow_length=_log(measure[Measure.CROW_M] / 2000 + 0.01),
    )


@kernel
def _log(value: float) -> np.float64:
    """In single precision, which is several times as quick."""
    return np.float64(np.log(np.float32(value)))
