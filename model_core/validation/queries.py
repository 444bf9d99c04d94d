"""From queries to routes. This is the serving hot path.

A plain query is read here, without polars. One that is odd in any way goes to the column rules of `validation`, as an
Arrow table does, so each rule and its wording exist once.
"""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pyarrow as pa

from dseta.model_core.arrays import offsets_of
from dseta.model_core.errors import InputError
from dseta.model_core.events.records import LABELS, NUMBERS, Routes, label_key, label_keys
from dseta.model_core.roads.link_index import keys_of_texts, pack_keys
from dseta.model_core.roads.network import Network
from dseta.model_core.validation.checks import Checks
from dseta.model_core.validation.ids import MAX_ID_BYTES
from dseta.model_core.validation.numbers import RANGES
from dseta.model_core.validation.raw import NOT_AN_OBJECT, column_of, from_arrow
from dseta.model_core.validation.routes import (
    MAX_ROUTE_LINKS,
    ROUTE_FAULTS,
    TOO_MANY,
    check_context,
    check_route,
    route_faults,
)
from dseta.model_core.validation.times import seconds_of

FIELDS = ("links", "depart", *LABELS, *NUMBERS)
FOREIGN_ROUTES = ("osm_nodes", "geojson", "polyline")

_NUMBER_RANGES = [(name, *RANGES[name]) for name in NUMBERS]


class QueryError(InputError):
    """A query breaks a rule. `field` is "" when the query as a whole does."""

    def __init__(self, field: str, reason: str) -> None:
        super().__init__(field, reason)
        self.field, self.reason = field, reason

    def __str__(self) -> str:
        return f"{self.field or 'the query'} {self.reason}"


class _Plain(NamedTuple):
    """Plain queries, gathered as Python values."""

    positions: list[int]
    keys: list[bytes]
    offsets: list[int]
    depart: list[float]
    labels: list[int]
    numbers: list[float]


def parse_queries(
    queries: Sequence[object] | pa.Table, network: Network, zone: ZoneInfo, now: float
) -> tuple[Routes, dict[int, QueryError]]:
    """The routes of the good queries in their order, and the errors of the others by position."""
    if isinstance(queries, pa.Table):
        return _parse_table(queries, network, zone, now)
    errors: dict[int, QueryError] = {}
    plain = _Plain([], [], [0], [], [], [])
    odd: dict[int, Mapping[str, Any]] = {}
    for position, given in enumerate(queries):
        try:
            query = given if type(given) is dict and type(given.get("links")) is list else _with_links(given, network)
        except QueryError as error:
            errors[position] = error
            continue
        if type(query["links"]) is list and len(query["links"]) > MAX_ROUTE_LINKS:
            errors[position] = QueryError("links", TOO_MANY)  # before any work is spent on it
        elif _add_plain(plain, query, zone, now):
            plain.positions.append(position)
        else:
            odd[position] = query

    routes = Routes(
        network.index.of_keys(np.frombuffer(b"".join(plain.keys), np.int64)),
        np.array(plain.offsets, np.int64),
        np.array(plain.depart, np.float64),
        np.array(plain.labels, np.int64).reshape(-1, len(LABELS)),
        np.array(plain.numbers, np.float32).reshape(-1, len(NUMBERS)),
    )
    codes = route_faults(routes.links, routes.offsets, routes.numbers, network.length_m).tolist()
    if not odd and not any(codes):
        return routes, errors

    positions = plain.positions
    errors |= {at: QueryError(*ROUTE_FAULTS[code - 1]) for at, code in zip(positions, codes, strict=True) if code}
    if odd:
        raw = pl.DataFrame({name: column_of([_native(query.get(name)) for query in odd.values()]) for name in FIELDS})
        more, faults = _parse_frame(Checks(raw), network, zone, now)
        odd_positions = list(odd)
        errors |= {odd_positions[row]: error for row, error in faults.items()}
        routes, positions = _joined(routes, more), positions + [at for at in odd if at not in errors]
    rows = sorted((row for row, at in enumerate(positions) if at not in errors), key=positions.__getitem__)
    return routes.take(np.array(rows, np.int64)), dict(sorted(errors.items()))


def _add_plain(plain: _Plain, query: Mapping[str, Any], zone: ZoneInfo, now: float) -> bool:
    """Add the query if each of its values is of the usual type and within its limits."""
    links, depart = query["links"], query.get("depart")
    keys = pack_keys(links) if type(links) is list else None
    if keys is None:
        return False
    if depart is None:
        depart = now
    elif type(depart) in (str, float, int, datetime):
        try:
            depart = seconds_of(depart, zone)
        except InputError, OverflowError:
            return False
    else:
        return False
    labels, numbers = [], []
    for name in LABELS:
        label = query.get(name)
        if type(label) is int and -(2**63) <= label < 2**63:
            label = str(label)
        if label is None:
            labels.append(0)
        elif type(label) is str and 0 < len(label) <= MAX_ID_BYTES and label.isascii() and label.isprintable():
            labels.append(label_key(name, label))
        else:
            return False
    for name, low, high in _NUMBER_RANGES:
        number = query.get(name)
        if number is None:
            numbers.append(math.nan)
        elif type(number) in (float, int) and low <= number <= high:
            numbers.append(number)
        else:
            return False
    plain.keys.append(keys)
    plain.offsets.append(plain.offsets[-1] + len(links))
    plain.depart.append(now if math.isnan(depart) else depart)
    plain.labels.extend(labels)
    plain.numbers.extend(numbers)
    return True


def _with_links(query: object, network: Network) -> Mapping[str, Any]:
    """The query with its route under `links`, as a list where it is any kind of sequence."""
    if not isinstance(query, Mapping):
        raise QueryError("", NOT_AN_OBJECT)
    if query.get("links") is not None:
        return {**query, "links": _native(query["links"])}
    if all(query.get(name) is None for name in FOREIGN_ROUTES):
        return {**query, "links": []}
    from dseta.model_core.matching.route_formats import links_of

    rows, start_offset_m, end_offset_m = links_of(dict(query), network)
    ids = network.links["link_id"].gather(rows).fill_null("").to_list()
    offsets = {"start_offset_m": float(start_offset_m), "end_offset_m": float(end_offset_m)}
    return {**query, "links": ids, **{name: offset for name, offset in offsets.items() if not math.isnan(offset)}}


def _native(value: object) -> object:
    """numpy's values, and tuples, as JSON would give them."""
    if isinstance(value, np.datetime64):
        return str(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, tuple | list):
        return [item.item() if isinstance(item, np.generic) else item for item in value]
    return value


def _parse_table(table: pa.Table, network: Network, zone: ZoneInfo, now: float) -> tuple[Routes, dict[int, QueryError]]:
    names = table.column_names
    if "links" not in names:
        return parse_queries(table.to_pylist(), network, zone, now)
    columns = {name: table.column(names.index(name)) for name in FIELDS if name in names}
    columns["links"] = _with_keys(columns["links"])
    raw = pl.DataFrame([from_arrow(name, column) for name, column in columns.items()])
    return _parse_frame(Checks(raw), network, zone, now)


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


def _parse_frame(checks: Checks, network: Network, zone: ZoneInfo, now: float) -> tuple[Routes, dict[int, QueryError]]:
    depart = checks.time("depart", zone)
    labels, numbers = check_context(checks)
    links, offsets = check_route(checks, network, numbers)
    keys = np.stack([label_keys(name, labels[name]) for name in LABELS], axis=1)
    routes = Routes(links, offsets, np.where(np.isnan(depart), now, depart), keys, numbers)
    errors = {row: QueryError(field, reason) for row, field, reason in checks.faults()}
    return routes.take(np.flatnonzero(checks.good)) if errors else routes, errors


def _joined(first: Routes, second: Routes) -> Routes:
    return Routes(
        np.concatenate([first.links, second.links]),
        np.concatenate([first.offsets, first.offsets[-1] + second.offsets[1:]]),
        np.concatenate([first.depart, second.depart]),
        np.concatenate([first.labels, second.labels]),
        np.concatenate([first.numbers, second.numbers]),
    )
