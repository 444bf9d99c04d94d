from datetime import date, datetime
from itertools import product
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest

from dseta.model_core.validation.numbers import NOT_A_NUMBER, parse_numbers
from dseta.model_core.validation.raw import MISSING
from dseta.model_core.validation.times import AMBIGUOUS, NONEXISTENT, NOT_A_TIME, OUT_OF_SPAN, parse_times
from tests.support.street import NOON, ZONE


def with_reasons(name, values, broken):
    """Required values, as a column with nulls and a column that says why."""
    reasons = np.where(np.isnan(values), MISSING, None)
    for reason, rows in broken.items():
        reasons[rows] = reason
    return pl.Series(name, np.where(reasons, np.nan, values), nan_to_null=True), pl.Series(reasons.tolist(), dtype=str)


def numbers(column):
    return with_reasons(column.name, *parse_numbers(column))


def epoch_seconds(column, zone):
    return with_reasons(column.name, *parse_times(column, zone))


@pytest.mark.parametrize(
    "time",
    [
        "2024-05-17T11:00:00Z",
        "2024-05-17 12:00",
        "2024-05-17T16:45:00.000+05:45",
        "2024-05-17 13:00:00 +0200",
        "2024-05-17 11:00:00+00",
        "2024-05-17 11:00:00 UTC",
        "20240517T110000Z",
        " 1715943600 ",
        1_715_943_600,
        1_715_943_600_000,
        datetime.fromisoformat("2024-05-17T12:00"),
        datetime.fromisoformat("2024-05-17T11:00Z"),
    ],
)
def test_each_spelling_of_a_time_gives_the_same_second(time):
    seconds, reasons = epoch_seconds(pl.Series([time, None]), ZONE)
    assert (seconds.to_list(), reasons.to_list()) == ([NOON, None], [None, MISSING])


@pytest.mark.parametrize(
    ("time", "reason"),
    [
        ("2024-10-27T01:30:00", AMBIGUOUS),
        (datetime.fromisoformat("2024-10-27T01:30"), AMBIGUOUS),
        ("2024-03-31T01:30:00", NONEXISTENT),
        ("01/02/2024 10:00", NOT_A_TIME),
        ("2024-05-17", NOT_A_TIME),
        ("2024-05-17+01:00", NOT_A_TIME),
        (date(2024, 5, 17), NOT_A_TIME),
        (45_429.5, OUT_OF_SPAN),  # a spreadsheet's day number
        (202405171200, OUT_OF_SPAN),
        (NOON * 1e6, OUT_OF_SPAN),
        ("", MISSING),
    ],
)
def test_a_doubtful_time_is_refused_by_name(time, reason):
    seconds, reasons = epoch_seconds(pl.Series([time]), ZONE)
    assert (seconds[0], reasons[0]) == (None, reason)


def test_a_usual_time_is_read_alike_whatever_its_neighbours():
    days = "2024-02-29", "2023-02-29", "2024-13-01", "1979-12-31", "0000-01-01", "2024-05-1\u0667"
    times = "T23:59:59.123456", " 00:00:00.1", "T24:00:00", "T12:60:00", "T23:59:60"
    for text in map("".join, product(days, times, ("Z", "-05:45", "+23:59", "+24:00", "+01:60"))):
        alone, mixed = (epoch_seconds(pl.Series([text, other]), ZONE) for other in (None, "noon"))
        assert [column[0] for column in alone] == [column[0] for column in mixed], text


def test_a_local_time_is_read_in_a_zone_with_an_odd_offset():
    assert epoch_seconds(pl.Series(["2024-05-17T16:45"]), ZoneInfo("Asia/Kathmandu"))[0][0] == NOON


def test_a_datetime_beyond_any_calendar_is_refused():
    assert epoch_seconds(pl.Series([2**62]).cast(pl.Datetime("ms")), ZONE)[1][0] == NOT_A_TIME


def test_numbers_are_finite_or_have_a_reason():
    values, reasons = numbers(pl.Series([" 1.5", "1e3", "1,234", "inf", "", None, "NaN"]))
    assert values.to_list() == [1.5, 1000, *[None] * 5]
    assert reasons.to_list() == [None, None, NOT_A_NUMBER, NOT_A_NUMBER, *[MISSING] * 3]
    assert numbers(pl.Series([True]))[1][0] == NOT_A_NUMBER
