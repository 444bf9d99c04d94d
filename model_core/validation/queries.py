"""From queries to routes. This is the serving hot path.

A query whose values are plainly good is read here, without polars. Any other goes to the column rules, as an Arrow
table does, so that only they refuse a value.
"""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any, cast
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pyarrow as pa

from dseta.model_core.arrays import offsets_of
from dseta.model_core.errors import InputError, QueryError
from dseta.model_core.events.fields import FIELDS, MAX_ROUTE_LINKS, POINTS, QUERY, Features, context
from dseta.model_core.events.records import Question, Routes, label_key
from dseta.model_core.roads.link_index import keys_of_texts, pack_keys
from dseta.model_core.roads.network import Network
from dseta.model_core.validation.checks import Checks
from dseta.model_core.validation.ids import MAX_ID_BYTES
from dseta.model_core.validation.points import on_map
from dseta.model_core.validation.raw import NOT_AN_OBJECT, column_of, from_arrow
from dseta.model_core.validation.routes import ROUTE_FAULTS, TOO_MANY, check_query, resolve, route_faults
from dseta.model_core.validation.times import seconds_of

Parsed = tuple[Routes, dict[int, QueryError]]
_PLANNED, _POINTS, _DRIVEN = map(int, Question)
_MOST_DEGREES, _HEADING = FIELDS["origin"].high, FIELDS["heading"]


def parse_queries(
    queries: Sequence[object] | pa.Table, network: Network, zone: ZoneInfo, now: float, features: Features = ()
) -> Parsed:
    """The routes of the good queries in their order, and the errors of the others by position."""
    if isinstance(queries, pa.Table):
        names = queries.column_names
        columns = {f.name: queries.column(names.index(f.key)) for f in (*QUERY, *features) if f.key in names}
        columns["links"] = _with_keys(columns["links"]) if "links" in columns else pa.nulls(len(queries))
        return _parse_frame(pl.DataFrame([from_arrow(*each) for each in columns.items()]), network, zone, now, features)
    errors: dict[int, QueryError] = {}
    plain, positions = _Plain(features), []
    odd: dict[int, Mapping[str, Any]] = {}
    for position, given in enumerate(queries):
        try:
            links = given.get("links") if type(given) is dict else None
            query: Any = given if type(links) is list and links else _with_links(given, network)
        except QueryError as error:
            errors[position] = error
            continue
        if type(query["links"]) is list and len(query["links"]) > MAX_ROUTE_LINKS:
            errors[position] = QueryError("links", TOO_MANY)  # before any work is spent on it
        elif plain.add(query, zone, now):
            positions.append(position)
        else:
            odd[position] = query

    routes = plain.routes(network)
    codes = route_faults(routes.links, routes.offsets, routes.numbers, network.length_m).tolist()
    if routes.points is not None:
        usable = on_map(network, routes.points[:, :4].reshape(-1, 2)).tolist()
        for row in (routes.question == _POINTS).nonzero()[0].tolist():
            codes[row] = 0
            if not (usable[2 * row] and usable[2 * row + 1]):  # the column rules say why
                odd[positions[row]], positions[row] = cast(Mapping[str, Any], queries[positions[row]]), -1
    if not odd and not any(codes):
        return routes, errors

    errors |= {at: QueryError(*ROUTE_FAULTS[code - 1]) for at, code in zip(positions, codes, strict=True) if code}
    if odd:
        raw = {f.name: column_of([_native(query.get(f.key)) for query in odd.values()]) for f in (*QUERY, *features)}
        more, faults = _parse_frame(pl.DataFrame(raw), network, zone, now, features)
        odd_positions = list(odd)
        errors |= {odd_positions[row]: error for row, error in faults.items()}
        routes, positions = Routes.joined([routes, more]), positions + [at for at in odd if at not in errors]
    rows = sorted((row for row, at in enumerate(positions) if at >= 0 and at not in errors), key=positions.__getitem__)
    return routes.take(np.array(rows, np.int64)), dict(sorted(errors.items()))


@lru_cache(maxsize=8)
def _context(features: Features) -> tuple[list[tuple[str, str]], list[tuple[str, float, float]]]:
    labels = [(field.key, field.name) for field in context("label", features)]
    return labels, [(field.key, field.low, field.high) for field in context("number", features)]


class _Plain:
    """Plain queries, gathered as Python values."""

    def __init__(self, features: Features) -> None:
        self._features, (self._label_fields, self._number_fields) = features, _context(features)
        self._keys, self._offsets, self._depart = list[bytes](), [0], list[float]()
        self._labels, self._numbers, self._questions = list[int](), list[float](), list[int]()
        self._points: dict[int, list[float]] = {}

    def add(self, query: Mapping[str, Any], zone: ZoneInfo, now: float) -> bool:
        """Add the query if each of its values is of the usual type and within its limits."""
        links, depart = query["links"], query.get("depart")
        if type(links) is not list or (keys := pack_keys(links)) is None:
            return False
        as_driven, points = query.get("as_driven"), None if links else _plain_points(query)
        if not (as_driven is None or as_driven is False or (as_driven is True and links)) or not (links or points):
            return False
        if depart is not None and type(depart) not in (str, float, int, datetime):
            return False
        try:
            depart = now if depart is None else seconds_of(depart, zone)
        except InputError, OverflowError:
            return False
        labels, numbers = [], []
        for key, name in self._label_fields:
            label = query.get(key)
            if type(label) is int and -(2**63) <= label < 2**63:
                label = str(label)
            if label is None:
                labels.append(0)
            elif type(label) is str and 0 < len(label) <= MAX_ID_BYTES and label.isascii() and label.isprintable():
                labels.append(label_key(name, label))
            else:
                return False
        for key, low, high in self._number_fields:
            number = query.get(key)
            if number is not None and not (type(number) in (float, int) and low <= number <= high):
                return False
            numbers.append(math.nan if number is None else number)
        if points:
            self._points[len(self._depart)] = points
        self._questions.append(_POINTS if points else _DRIVEN if as_driven else _PLANNED)
        self._keys.append(keys)
        self._offsets.append(self._offsets[-1] + len(links))
        self._depart.append(now if math.isnan(depart) else depart)
        self._labels += labels
        self._numbers += numbers
        return True

    def routes(self, network: Network) -> Routes:
        points = np.full((len(self._depart), len(POINTS)), np.nan) if self._points else None
        if points is not None:
            points[list(self._points)] = list(self._points.values())
        return Routes(
            network.index.of_keys(np.frombuffer(b"".join(self._keys), np.int64)),
            np.array(self._offsets, np.int64),
            np.array(self._depart, np.float64),
            np.array(self._labels, np.int64).reshape(-1, len(self._label_fields)),
            np.array(self._numbers, np.float32).reshape(-1, len(self._number_fields)),
            np.array(self._questions, np.int8),
            self._features,
            points,
        )


def _plain_points(query: Mapping[str, Any]) -> list[float] | None:
    origin, destination, heading = query.get("origin"), query.get("destination"), query.get("heading")
    if not (type(origin) is list and type(destination) is list and len(origin) == len(destination) == 2):
        return None
    if not query.keys().isdisjoint(POINTS[:-1]):
        return None
    if not all(type(degrees) is float and abs(degrees) <= _MOST_DEGREES for degrees in origin + destination):
        return None
    if heading is not None and not (type(heading) in (int, float) and _HEADING.low <= heading <= _HEADING.high):
        return None
    return [*origin, *destination, math.nan if heading is None else heading]


def _with_links(query: object, network: Network) -> Mapping[str, Any]:
    """The query with its route under `links`, as a list where it is any kind of sequence."""
    if not isinstance(query, Mapping):
        raise QueryError("", NOT_AN_OBJECT)
    links = _native(query.get("links"))
    if links not in (None, [], "") or (found := resolve(query, network)) is None:
        return {**query, "links": [] if links is None else links}
    ids = network.links["link_id"].gather(found[0]).fill_null("").to_list()
    return {**query, "links": ids, "start_offset_m": found[1], "end_offset_m": found[2]}


def _native(value: object) -> object:
    """numpy's values, and tuples, as JSON would give them."""
    if isinstance(value, np.datetime64):
        return str(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, tuple | list):
        return [item.item() if isinstance(item, np.generic) else item for item in value]
    return value


def _with_keys(links: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Lists of text as lists of keys, which saves copying every id into polars and back."""
    if not isinstance(links.type, pa.ListType | pa.LargeListType):
        return links
    if links.type.value_type not in (pa.string(), pa.large_string(), pa.string_view()):
        return links
    lists = links.chunk(0) if links.num_chunks == 1 else links.combine_chunks()
    texts = lists.flatten()
    keys = pa.array(keys_of_texts(texts), mask=texts.is_null().to_numpy(False) if texts.null_count else None)
    return pa.LargeListArray.from_arrays(offsets_of(lists.value_lengths().fill_null(0).to_numpy()), keys)


def _parse_frame(raw: pl.DataFrame, network: Network, zone: ZoneInfo, now: float, features: Features) -> Parsed:
    checks = Checks(raw)
    columns = {"depart": np.nan_to_num(checks.time("depart", zone), nan=now), **check_query(checks, network, features)}
    as_driven, unrouted = checks.flag("as_driven"), columns["links"].is_null().to_numpy()
    checks.refuse("as_driven", {"needs a route": as_driven & unrouted})
    columns["question"] = np.where(unrouted, _POINTS, np.where(as_driven, _DRIVEN, _PLANNED)).astype(np.int8)
    errors = {row: QueryError(field, reason) for row, field, reason in checks.faults()}
    unused = ["planned_links", *(() if (unrouted & checks.good).any() else POINTS)]
    routes = Routes.of(checks.good_rows({name: column for name, column in columns.items() if name not in unused}))
    return routes.having(features), errors
