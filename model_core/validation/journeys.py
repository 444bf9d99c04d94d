"""What a query may ask beyond one route from its start, and the request for a matrix."""

import math
from collections.abc import Collection, Mapping
from datetime import datetime
from functools import lru_cache
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
from msgspec import Meta

from dseta.model_core.errors import InputError, QueryError
from dseta.model_core.events.fields import ENDS, MAX_DURATION_S, POINTS, QUERY, ROUTE_FORMS, TRIP, Features
from dseta.model_core.validation.near_misses import meant, refuse_near_misses
from dseta.model_core.validation.times import NOT_A_TIME, seconds_of

MAX_STOPS, MAX_QUANTILES = 100, 100
MAX_SIDE, MAX_CELLS = 10_000, 250_000  # of a matrix

Degrees = Annotated[float, Meta(ge=-180, le=180)]
Point = Annotated[tuple[Degrees, Degrees], Meta(description="[lon, lat]")]
Points = Annotated[list[Point], Meta(min_length=1, max_length=MAX_SIDE)]
Seconds = Annotated[float, Meta(ge=0, le=MAX_DURATION_S)]


class Stop(msgspec.Struct):
    """A place on the way."""

    at: Point
    dwell_s: Seconds | None = None


class Journey(msgspec.Struct):
    stops: Annotated[list[Stop], Meta(max_length=MAX_STOPS)] | None = None
    position: Point | None = None
    progress_m: Annotated[float, Meta(ge=0, le=1e8)] | None = None
    elapsed_s: Seconds | None = None
    arrive_by: Any = None
    quantiles: Annotated[list[Annotated[float, Meta(ge=0.001, le=0.999)]], Meta(max_length=MAX_QUANTILES)] | None = None
    explain: bool | None = None
    # These follow from the others.
    heading: Annotated[float, Meta(ge=0, le=360)] | None = None  # at the position
    started: bool = False  # its route begins at the position
    since_depart_s: float = 0  # to the moment that is asked about

    @property
    def under_way(self) -> bool:
        return self.position is not None or self.progress_m is not None


class Sides(msgspec.Struct):
    origins: Points
    destinations: Points


JOURNEY = frozenset(Journey.__struct_fields__) - {"heading", "started", "since_depart_s"}
_OF_STOP = frozenset(Stop.__struct_fields__)
ROUTE_KEYS = frozenset({*ROUTE_FORMS, *ENDS, *POINTS, "as_driven", "start_offset_m", "end_offset_m"})


@lru_cache(maxsize=8)
def plain_keys(features: Features) -> frozenset[str]:
    """A query with no others, such as a whole trip, is no journey and misspells nothing."""
    return frozenset(field.key for field in (*QUERY, *TRIP, *features))


@lru_cache(maxsize=8)
def _query_keys(features: Features) -> frozenset[str]:
    return JOURNEY | {field.key for field in (*QUERY, *features)}


def beyond_plain(columns: Collection[str], features: Features) -> set[str]:
    """The columns of a table that ask for a journey, or look like a field."""
    others = set(columns) - plain_keys(features)
    return {name for name in others if name in JOURNEY or meant(name, _query_keys(features))}


def journey_of(
    query: Mapping[str, Any], zone: ZoneInfo, features: Features
) -> tuple[Mapping[str, Any], Journey | None]:
    """The query for its route, which leaves at any `arrive_by`; and what else it asks, if anything."""
    # The names of a whole trip's fields are its team's affair.
    refuse_near_misses(
        query, JOURNEY | {"depart"} if "trip_id" in query else _query_keys(features), plain_keys(features)
    )
    if not (given := {key: query[key] for key in JOURNEY - plain_keys(features) if _is_given(query.get(key))}):
        return query, None
    if "position" in given:  # the heading is then the vehicle's present one
        heading, query = query.get("heading"), {**query, "heading": None}
        given["heading"] = heading if _is_given(heading) else None
    journey = _converted(given, Journey)
    for stop in given.get("stops", ()):
        refuse_near_misses(stop if isinstance(stop, Mapping) else {}, _OF_STOP, _OF_STOP)
    given |= {"depart": query["depart"]} if _is_given(query.get("depart")) else {}
    for field, others in {"position": ["progress_m"], "arrive_by": ["depart", "position", "progress_m"]}.items():
        if field in given and (other := next((name for name in others if name in given), None)):
            raise QueryError(field, f"cannot be given with {other}")
    if journey.elapsed_s is not None and not journey.under_way:
        raise QueryError("elapsed_s", "needs a position or progress_m")
    if "depart" in given:
        journey.since_depart_s = journey.elapsed_s or 0
    if journey.stops:
        journey.elapsed_s = None  # it holds the dwells so far, so says nothing of the pace
    if journey.arrive_by is not None:
        return {**query, "depart": _seconds(journey.arrive_by, zone)}, journey
    if journey.position and all(query.get(key) is None for key in (*ROUTE_FORMS, "origin", "origin_lon")):
        journey.elapsed_s, journey.started = None, True  # the first says nothing without the way so far
        return {**query, "origin": list(journey.position), "heading": journey.heading}, journey
    return query, journey


def sides_of(request: Mapping[str, Any], features: Features) -> Sides:
    refuse_near_misses(request, _query_keys(features) | set(Sides.__struct_fields__), plain_keys(features))
    unanswerable = "heading", *sorted(JOURNEY - plain_keys(features))
    if other := next((key for key in unanswerable if _is_given(request.get(key))), None):
        raise QueryError(other, "cannot be asked of a matrix")
    sides = _converted({key: request.get(key) for key in Sides.__struct_fields__}, Sides)
    if (cells := len(sides.origins) * len(sides.destinations)) > MAX_CELLS:
        raise QueryError(
            "destinations", f"make {cells:,} cells with the origins, which is over the limit of {MAX_CELLS:,}"
        )
    return sides


def _is_given(value: object) -> bool:
    return value is not None and not (isinstance(value, float) and math.isnan(value))


def _converted[Struct](given: Mapping[str, Any], kind: type[Struct]) -> Struct:
    try:
        plain = {
            key: value if key == "arrive_by" else msgspec.to_builtins(value, enc_hook=_listed)
            for key, value in given.items()
        }
        return msgspec.convert(plain, kind)
    except (msgspec.ValidationError, TypeError, ValueError, RecursionError) as error:
        reason, _, place = str(error).partition(" - at `$.")
        raise QueryError(
            place.removesuffix("`"), f"is not valid: {reason[0].lower()}{reason[1:].replace('`', '')}"
        ) from None


def _listed(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} is not a JSON value")


def _seconds(time: object, zone: ZoneInfo) -> float:
    time = str(time) if isinstance(time, np.datetime64) else time.item() if isinstance(time, np.generic) else time
    try:
        if (
            isinstance(time, bool)
            or not isinstance(time, str | int | float | datetime)
            or np.isnan(seconds := seconds_of(time, zone))
        ):
            raise InputError(NOT_A_TIME)
    except (InputError, OverflowError) as error:
        raise QueryError("arrive_by", str(error)) from None
    return seconds
