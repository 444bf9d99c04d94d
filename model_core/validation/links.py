"""The rules for a network's links. One bad link is an error: a map with a hole in it would serve wrong answers."""

from collections.abc import Iterable

import numpy as np
import polars as pl
import pyarrow as pa
import shapely

from dseta.model_core.arrays import Array, Flags, Floats, Ints, flatten, nest_or_null
from dseta.model_core.errors import InputError
from dseta.model_core.roads.network import LINKS, Network
from dseta.model_core.validation.checks import Checks, require_columns
from dseta.model_core.validation.ids import rows_with
from dseta.model_core.validation.raw import JSON_MARK, TEXT, is_text, present, trimmed
from dseta.model_core.validation.routes import single

REQUIRED = ("link_id", "from_node", "to_node", "length_m")
MIN_LENGTH_M = 0.1  # maps do hold links of no length, and the models divide by it

NOT_A_LINE = "must be a WKT line, like LINESTRING (-8.61 41.14, -8.62 41.15)"
NOT_DEGREES = "must be in degrees, longitude then latitude"
SUMMARY = "names a spreadsheet's summary and not a link; delete the row"

_POINT = r"-?[0-9]+(\.[0-9]+)? -?[0-9]+(\.[0-9]+)?"
_PLAIN_LINE = rf"^LINESTRING ?\({_POINT}(, ?{_POINT})+\)$"
_WKB_LINE = 2
_WKB_HEADER = np.dtype([("little_endian", "u1"), ("type", "<u4"), ("points", "<u4")])
_SUMMARY = r"(?i)^((grand |sub-?)?totals?|sum|average|mean):?$"


def network_of(raw: pl.DataFrame, source: str = "the network") -> Network:
    """The network of a link table in the public layout."""
    return network_of_slices([raw], source)


def network_of_slices(slices: Iterable[pl.DataFrame], source: str) -> Network:
    parts = [_check_links(raw, source) for raw in slices]
    links = pl.concat([LINKS.to_frame(), *(links for links, _ in parts)])
    if links.is_empty():
        raise InputError(f"{source} has no links")
    repeats = (~links["link_id"].is_first_distinct()).arg_true()
    if len(repeats):
        name = links["link_id"][repeats[0]]
        places = [checks.where(row) for part, checks in parts for row in (part["link_id"] == name).arg_true().head(2)]
        raise InputError(
            f"{source}, {places[1]}: link_id {name!r} is already on {places[0]}; each direction needs an id of its own"
        )
    return Network.of(links)


def _check_links(raw: pl.DataFrame, source: str) -> tuple[pl.DataFrame, Checks]:
    """The links, and what is needed to name their places."""
    require_columns(raw, REQUIRED, source)
    checks = Checks(raw)
    columns = {
        **{name: checks.id(name, required=True).cast(pl.String) for name in ("link_id", "from_node", "to_node")},
        "length_m": single(np.maximum(checks.number("length_m", required=True), MIN_LENGTH_M)),
        "speed_limit_kmh": single(checks.number("speed_limit_kmh")),
        "road_class": checks.id("road_class").cast(pl.String).str.strip_chars().str.to_lowercase(),
        "lanes": single(checks.number("lanes")),
        "geometry": _check_geometry(checks),
        "banned_next": _check_ids(checks, "banned_next", pl.String()),
        "osm_nodes": _check_ids(checks, "osm_nodes", pl.Int64()),
    }
    links = pl.DataFrame(columns, nan_to_null=True)
    checks.refuse("link_id", {SUMMARY: links["link_id"].str.contains(_SUMMARY).fill_null(False).to_numpy()})
    for row, field, reason in checks.faults():
        value = raw[field or TEXT][row] if (field or TEXT) in raw else None
        found = "" if value is None else f"; found {str(value).removeprefix(JSON_MARK)[:80]!r}"
        raise InputError(f"{source}, {checks.where(row)}: {field or 'the line'} {reason}{found}")
    return links, Checks(raw.select("^#(line|row)$"))


def _check_ids(checks: Checks, field: str, dtype: pl.DataType) -> pl.Series:
    if field not in checks:
        return checks.nulls(pl.List(dtype))
    ids, offsets = checks.id_list(field)
    ids = ids.cast(dtype, strict=False)
    checks.refuse(field, {"must hold only integers": rows_with(~present(ids), offsets)})
    return nest_or_null(ids.to_arrow(compat_level=pl.CompatLevel.oldest()), offsets)


def _check_geometry(checks: Checks) -> pl.Series:
    """WKB, from WKT or from the WKB of GeoParquet."""
    if "geometry" not in checks:
        return checks.nulls(pl.Binary())
    column = checks.raw["geometry"]
    if column.dtype == pl.String and column.str.contains(_PLAIN_LINE).all(ignore_nulls=False):
        return _plain_lines(checks, column)
    lines: Array = np.full(len(column), None)
    with np.errstate(invalid="ignore"):
        if is_text(column):
            column = trimmed(column).replace("", None)
            lines = shapely.from_wkt(column.to_numpy(), on_invalid="ignore")
        elif column.dtype == pl.Binary:
            lines = shapely.from_wkb(column.to_numpy(), on_invalid="ignore")
    pieces = shapely.get_type_id(lines) == shapely.GeometryType.MULTILINESTRING  # as GIS tools export even one line
    lines[pieces] = shapely.line_merge(lines[pieces], directed=True)
    is_line = (shapely.get_type_id(lines) == shapely.GeometryType.LINESTRING) & ~shapely.is_empty(lines)
    points = shapely.get_coordinates(lines)
    offsets = np.concatenate([[0], np.cumsum(shapely.get_num_coordinates(lines))])
    checks.refuse("geometry", {NOT_A_LINE: present(column) & ~is_line, NOT_DEGREES: _outside(points, offsets)})
    return pl.Series(shapely.to_wkb(lines, output_dimension=2).tolist(), dtype=pl.Binary)


def _plain_lines(checks: Checks, texts: pl.Series) -> pl.Series:
    """The WKB that shapely would give. Its object for each link would take most of the time of reading a map."""
    words = texts.str.strip_chars("LINESTRING ()").str.replace_many([", ", ","], [" "], leftmost=True).str.split(" ")
    numbers, offsets = flatten(words.cast(pl.List(pl.Float64)))
    offsets //= 2
    checks.refuse("geometry", {NOT_DEGREES: _outside(numbers.reshape(-1, 2), offsets)})
    headers = np.ones(len(texts), _WKB_HEADER)
    headers["type"], headers["points"] = _WKB_LINE, np.diff(offsets)
    at_byte = offsets * 2 * numbers.itemsize
    data = np.insert(numbers.view(np.uint8), at_byte[:-1].repeat(headers.itemsize), headers.view(np.uint8))
    starts = at_byte + headers.itemsize * np.arange(len(offsets))
    return pl.Series(pa.Array.from_buffers(pa.large_binary(), len(texts), [None, *map(pa.py_buffer, (starts, data))]))


def _outside(points: Floats, offsets: Ints) -> Flags:
    return rows_with(~(abs(points) <= (180, 90)).ravel(), 2 * offsets)
