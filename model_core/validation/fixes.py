"""The rules for GPS fixes."""

from datetime import datetime, tzinfo
from typing import NoReturn, cast
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from dseta.model_core.arrays import Floats
from dseta.model_core.errors import InputError
from dseta.model_core.matching.matcher import CARRIED
from dseta.model_core.validation.checks import Checks
from dseta.model_core.validation.numbers import parse_numbers
from dseta.model_core.validation.raw import MISSING

REQUIRED = ("trip_id", "time", "lon", "lat")
FIELDS = (*REQUIRED, *CARRIED)

NO_ZONE = "has no UTC offset; give the city's time zone with --timezone, such as Europe/Lisbon"
NOT_DEGREES = "must be in degrees"


class _NoZone(tzinfo):
    """Stands in for the city's zone where none was given, and objects only if a time needs it."""

    def utcoffset(self, _: datetime | None) -> NoReturn:
        raise InputError(NO_ZONE)

    dst = tzname = utcoffset


def check_fixes(checks: Checks, zone: ZoneInfo | None) -> pl.DataFrame:
    """The good rows, with the columns of `FIELDS`; `checks` is left knowing the others."""
    columns = {
        "trip_id": checks.id("trip_id", required=True).cast(pl.String),
        "time": checks.time("time", zone or cast(ZoneInfo, _NoZone()), required=True),
        "lon": _degrees(checks, "lon"),
        "lat": _degrees(checks, "lat"),
        **{name: checks.label(name) for name in CARRIED},
    }
    return checks.good_rows(columns)


def _degrees(checks: Checks, field: str) -> Floats:
    """A latitude may be as large as a longitude: the matcher can tell whether the two are swapped."""
    values, broken = parse_numbers(checks.raw[field] if field in checks else checks.nulls(pl.Float64()))
    checks.refuse(field, broken | {MISSING: np.isnan(values), NOT_DEGREES: abs(values) > 180})
    return values
