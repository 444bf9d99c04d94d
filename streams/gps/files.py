"""Matching a GPS file, which has a row for each fix, or a row for each trip with arrays or a polyline."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from zoneinfo import ZoneInfo

import msgspec
import polars as pl

from dseta.model_core.errors import InputError
from dseta.model_core.events.records import Reject
from dseta.model_core.matching.matcher import CARRIED, Matcher
from dseta.model_core.validation.checks import Checks, require_columns
from dseta.model_core.validation.events import record_text
from dseta.model_core.validation.fixes import FIELDS, NO_ZONE, REQUIRED, check_fixes
from dseta.model_core.validation.raw import LINE, ROW, UNREADABLE, is_text, parse_json, trimmed
from dseta.streams.files.tables import read_slices

# The names of Porto's taxi data, and others that mean the same.
ALIASES = {"timestamp": "time", "taxi_id": "driver_id", "longitude": "lon", "lng": "lon", "latitude": "lat"}
ARRAYS = ("time", "lon", "lat")

NOT_POINTS = "has a polyline that is not a JSON list of [lon, lat] pairs"
NO_POINTS = "has no fixes"
HOLES = "has missing_data, so the times of its fixes are unknown"
UNEVEN = "has time, lon and lat lists of different lengths"


def match_file(matcher: Matcher, gps: Path, out: Path, zone: ZoneInfo | None, interval_s: float) -> str:
    """Write the trips to `out` and the rejects beside it, and sum up. Raises InputError if no trip comes of it."""
    out.parent.mkdir(parents=True, exist_ok=True)
    rejected, reasons, trips = out.with_suffix(".rejected.jsonl"), Counter[str](), 0
    with rejected.open("wb") as rejects_file:

        def reject(rejects: list[Reject]) -> None:
            rejects_file.write(msgspec.json.Encoder().encode_lines(rejects))
            reasons.update(f"{reject.field or 'the record'} {reject.reason}" for reject in rejects)

        fixes = read_fixes(gps, zone, interval_s, reject)
        with out.open("wb") as trips_file:
            for matched in matcher.match(fixes):
                trips_file.write(matched.json_lines())
                trips += len(matched.trips)
                reject(matched.rejects(str(gps), fixes.columns[-1]))
    lines = [f"{reasons.total():,} records were refused or split; see {rejected}"] if reasons else []
    lines += [f"{count:>10,}  {reason}" for reason, count in reasons.most_common()]
    if not trips:
        raise InputError("\n".join([f"no trip could be made of {gps}", *lines]))
    return "\n".join([f"wrote {trips:,} trips from {len(fixes):,} fixes to {out}", *lines])


def read_fixes(
    path: Path, zone: ZoneInfo | None, interval_s: float, reject: Callable[[list[Reject]], None]
) -> pl.DataFrame:
    """The good fixes, with the columns of `FIELDS` and then their `line` or `row`. `interval_s` times a polyline."""
    parts = []
    for raw in read_slices(path, (*FIELDS, *ALIASES, "polyline")):
        for alias, name in ALIASES.items():
            raw = raw if name in raw else raw.rename({alias: name}, strict=False)
        polylines = "polyline" in raw and "lon" not in raw
        require_columns(raw, ("trip_id", "time") if polylines else REQUIRED, str(path))
        raw = _spread_polylines(raw) if polylines else _spread_arrays(raw)
        checks = Checks(raw)
        fixes = check_fixes(checks, zone)
        reject(_rejects(checks, str(path)))
        place = raw[LINE if LINE in raw else ROW].cast(pl.UInt32)
        if polylines:
            point = raw.select(pl.int_range(pl.len()).over(place.name)).to_series()
            fixes = fixes.with_columns(pl.col("time") + interval_s * point.filter(checks.good))
        labels = pl.col("trip_id", *CARRIED).cast(pl.Categorical)  # a quarter of the memory
        parts.append(fixes.with_columns(labels, place.filter(checks.good).alias(place.name.removeprefix("#"))))
    if not parts:
        raise InputError(f"{path} is empty")
    return pl.concat(parts)


def _rejects(checks: Checks, source: str) -> list[Reject]:
    """One for each bad line, however many fixes it holds."""
    rejects: list[Reject] = []
    records = checks.raw.filter(~checks.good).iter_rows(named=True)
    for (row, field, reason), record in zip(checks.faults(), records, strict=True):
        if reason == NO_ZONE:
            raise InputError(f"{source}, {checks.where(row)}: {field} {reason}")
        if not rejects or rejects[-1].place != checks.place(row):
            rejects.append(Reject(source, checks.place(row), field, reason, record_text(record)))
    return rejects


def _spread_arrays(raw: pl.DataFrame) -> pl.DataFrame:
    if not all(isinstance(raw.schema[name], pl.List) for name in ARRAYS):
        return raw
    times, lons, lats = (raw[name].list.len().fill_null(0) for name in ARRAYS)
    return _explode(raw, ARRAYS, {UNEVEN: (times != lons) | (lons != lats), NO_POINTS: times == 0})


def _spread_polylines(raw: pl.DataFrame) -> pl.DataFrame:
    lines = list(map(_points, trimmed(raw["polyline"]) if is_text(raw["polyline"]) else raw["polyline"].to_list()))
    lists = {
        name: pl.Series([[point[axis] for point in line or ()] for line in lines], dtype=pl.List(pl.Float64))
        for axis, name in enumerate(("lon", "lat"))
    }
    faults = {
        NOT_POINTS: pl.Series([line is None for line in lines], dtype=pl.Boolean),
        NO_POINTS: lists["lon"].list.len() == 0,
    }
    if "missing_data" in raw:
        faults[HOLES] = trimmed(raw["missing_data"]).str.to_lowercase().is_in(["true", "1"])
    return _explode(raw.drop("polyline").with_columns(**lists), ("lon", "lat"), faults)


def _points(value: object) -> list[tuple[float, float]] | None:
    with suppress(msgspec.ValidationError):
        if isinstance(value, list):  # a reader leaves a list within a list as text
            value = [parse_json(point.strip()) if isinstance(point, str) else point for point in value]
        return msgspec.convert(parse_json(value) if isinstance(value, str) else value, list[tuple[float, float]])
    return None


def _explode(raw: pl.DataFrame, lists: tuple[str, ...], faults: dict[str, pl.Series]) -> pl.DataFrame:
    """A row for each fix. A trip with one of the `faults` stays one row, marked as unreadable."""
    earlier = pl.col(UNREADABLE) if UNREADABLE in raw else pl.lit(None, pl.String)
    reason = pl.coalesce(earlier, *(pl.when(rows).then(pl.lit(reason)) for reason, rows in faults.items()))
    marked = raw.with_columns(reason.alias(UNREADABLE))
    return marked.with_columns(pl.when(pl.col(UNREADABLE).is_null()).then(pl.col(lists))).explode(lists)
