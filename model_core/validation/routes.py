"""The rules that queries and trips share: a route in any of its forms, and its context."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, TypeIs

import numpy as np
import polars as pl

from dseta.model_core.arrays import Floats, Ints, nest_or_null, offsets_of
from dseta.model_core.arrays.kernels import kernel
from dseta.model_core.errors import QueryError
from dseta.model_core.events.fields import END, MAX_ROUTE_LINKS, POINTS, ROUTE_FORMS, START, Features, context
from dseta.model_core.matching.route_formats import Route, route_of
from dseta.model_core.roads.network import Network
from dseta.model_core.validation.checks import Checks
from dseta.model_core.validation.ids import split_list
from dseta.model_core.validation.points import check_points, has_points
from dseta.model_core.validation.raw import JSON_MARK, parse_json

# Two maps give the same road slightly different lengths.
OFFSET_SLACK, OFFSET_SLACK_M = 1.1, 25.0

EMPTY = "is missing or empty; give a route, or an origin and a destination"
TOO_MANY = f"must hold at most {MAX_ROUTE_LINKS} links"
MOSTLY_UNKNOWN = "is mostly links that the network lacks"
# The field and reason for each code of `route_faults`, from 1.
ROUTE_FAULTS = (
    ("links", EMPTY),
    ("links", TOO_MANY),
    ("links", MOSTLY_UNKNOWN),
    ("start_offset_m", "lies beyond the end of the first link"),
    ("end_offset_m", "lies beyond the end of the last link"),
)


def check_query(checks: Checks, network: Network, features: Features) -> dict[str, Any]:
    """The columns of `QUERIES` but `depart`, and those of the features; and a trip's `planned_links`."""
    labels = {field.name: checks.label(field.name) for field in context("label", features)}
    numbers = {field.name: single(checks.number(field.name)) for field in context("number", features)}
    start_m, end_m = numbers["start_offset_m"], numbers["end_offset_m"]
    links = check_route(checks, network, start_m, end_m)
    unrouted = links.is_null().to_numpy()
    # Without a route as driven, the offsets are those of the plan.
    of_plan = [np.where(unrouted, each, np.nan) for each in (start_m, end_m)]
    plans = check_route(checks, network, of_plan[0], of_plan[1], "planned_")
    start_m[unrouted], end_m[unrouted] = of_plan[0][unrouted], of_plan[1][unrouted]
    unrouted = unrouted & plans.is_null().to_numpy()
    pointed = has_points(checks)
    checks.refuse("links", {EMPTY: unrouted & ~pointed})
    points = check_points(checks, network, unrouted) if pointed.any() else np.full((len(checks), len(POINTS)), np.nan)
    return {"links": links, "planned_links": plans, **labels, **numbers, **dict(zip(POINTS, points.T, strict=True))}


def check_route(checks: Checks, network: Network, start_m: Floats, end_m: Floats, prefix: str = "") -> pl.Series:
    """Each route as rows of the network. A shape fills in the offsets that are missing."""
    ids, offsets = checks.id_list(f"{prefix}links")
    links = network.index.of_column(ids)
    if forms := {form: checks.raw[prefix + form] for form in ROUTE_FORMS[1:] if prefix + form in checks}:
        routes, faults = np.split(links, offsets[1:-1]), defaultdict[tuple[str, str], list[int]](list)
        for row in np.flatnonzero((np.diff(offsets) == 0) & checks.good).tolist():
            record = {form: column[row] for form, column in forms.items()}
            try:
                if found := resolve(record | {"start_offset_m": start_m[row], "end_offset_m": end_m[row]}, network):
                    routes[row], start_m[row], end_m[row] = found
            except QueryError as error:
                faults[prefix + error.field, error.reason].append(row)
        for (field, reason), rows in faults.items():
            checks.refuse(field, {reason: np.bincount(rows, minlength=len(checks)) > 0})
        links, offsets = np.concatenate(routes, dtype=np.int32), offsets_of(np.array([*map(len, routes)]))
    numbers = np.full((len(checks), max(START, END) + 1), np.nan, np.float32)
    numbers[:, START], numbers[:, END] = start_m, end_m
    if (codes := route_faults(links, offsets, numbers, network.length_m)).any():
        for code, (field, reason) in enumerate(ROUTE_FAULTS, 1):
            if reason != EMPTY:
                checks.refuse(prefix * (field == "links") + field, {reason: codes == code})
    return nest_or_null(links, offsets)


def resolve(record: Mapping[str, Any], network: Network) -> Route | None:
    """The route of a trip or a query that has no `links`, if it has another form. The offsets that it gives win."""
    if (found := route_of({form: _decoded(form, record.get(form)) for form in ROUTE_FORMS[1:]}, network)) is None:
        return None
    start_m, end_m = record.get("start_offset_m"), record.get("end_offset_m")
    return found[0], found[1] if _is_blank(start_m) else start_m, found[2] if _is_blank(end_m) else end_m


def _is_blank(value: object) -> TypeIs[None]:
    return value is None or value != value


def _decoded(form: str, value: Any) -> Any:
    """A table may hold a list or an object as text."""
    if not isinstance(value, str):
        return value.to_list() if isinstance(value, pl.Series) else value
    if form == "osm_nodes":
        return split_list(value) or value or None
    return (form == "geojson" and parse_json(value.removeprefix(JSON_MARK))) or value or None


def single(values: Floats) -> Floats:
    """As float32. Only a value that has been refused can overflow."""
    with np.errstate(over="ignore"):
        return values.astype(np.float32)


@kernel
def route_faults(links: Ints, offsets: Ints, numbers: Floats, length_m: Floats) -> Ints:
    """For each route, 0 or the code of the first of `ROUTE_FAULTS` that it has."""
    codes = np.zeros(len(offsets) - 1, np.int8)
    for i in range(len(codes)):
        route = links[offsets[i] : offsets[i + 1]]
        known = 0
        for at in range(len(route)):
            known += route[at] != 0
        if len(route) == 0:
            codes[i] = 1
        elif len(route) > MAX_ROUTE_LINKS:
            codes[i] = 2
        elif 2 * known < len(route):
            codes[i] = 3
        elif route[0] and numbers[i, START] > length_m[route[0]] * OFFSET_SLACK + OFFSET_SLACK_M:
            codes[i] = 4
        elif route[-1] and numbers[i, END] > length_m[route[-1]] * OFFSET_SLACK + OFFSET_SLACK_M:
            codes[i] = 5
    return codes


@kernel
def inner_length_m(links: Ints, offsets: Ints, length_m: Floats) -> Floats:
    """What each route surely drives: its known links but the first and the last."""
    total = np.zeros(len(offsets) - 1)
    for i in range(len(total)):
        for link in links[offsets[i] + 1 : max(offsets[i + 1] - 1, 0)]:
            total[i] += length_m[link] if link else 0.0
    return total
