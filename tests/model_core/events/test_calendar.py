from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from dseta.model_core.errors import InputError
from dseta.model_core.events.calendar import DAY_SLOTS, Calendar, date_of, weekday


@pytest.mark.parametrize("name", ["America/Los_Angeles", "Asia/Kathmandu", "Australia/Lord_Howe", "Africa/Casablanca"])
def test_days_and_slots_agree_with_the_zones_own_rules(name):
    zone = ZoneInfo(name)
    calendar, times = Calendar.of(zone, country=""), np.random.default_rng(0).uniform(4e8, 4e9, 3000)
    local = [datetime.fromtimestamp(time, zone) for time in times]
    assert [date_of(day) for day in calendar.days(times)] == [moment.date() for moment in local]
    slots = [moment.weekday() * DAY_SLOTS + moment.hour * 12 + moment.minute // 5 for moment in local]
    assert calendar.week_slots(times).tolist() == slots
    assert [weekday(day) for day in calendar.days(times)] == [moment.weekday() for moment in local]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [True, False, False]),
        ({"country": ""}, [False, False, False]),
        ({"country": "DE"}, [False, False, True]),
        ({"extra": [date(2014, 6, 24)]}, [True, True, False]),
    ],
)
def test_holidays_are_those_of_the_zones_country_unless_set(settings, expected):
    calendar = Calendar.of(ZoneInfo("Europe/Lisbon"), **settings)
    days = ("2014-06-10", "2014-06-24", "2014-10-03")
    noons = np.array([calendar.timestamp(datetime.fromisoformat(f"{day}T12:00")) for day in days])
    assert calendar.on_holiday(noons).tolist() == expected


def test_a_zone_without_a_country_has_no_holidays():
    assert not len(Calendar.of(ZoneInfo("UTC")).holidays)


def test_an_unknown_country_is_refused_by_name():
    with pytest.raises(InputError, match=r"learning\.country"):
        Calendar.of(ZoneInfo("UTC"), "Atlantis")


@pytest.mark.parametrize(("old", "new"), [("Asia/Calcutta", "Asia/Kolkata"), ("US/Eastern", "America/New_York")])
def test_a_zone_has_its_holidays_under_an_older_name(old, new):
    assert Calendar.of(ZoneInfo(old)).holidays.tolist() == Calendar.of(ZoneInfo(new)).holidays.tolist() != []


def test_a_subdivision_has_holidays_of_its_own():
    zone, easter_monday = ZoneInfo("Europe/London"), np.array([datetime(2025, 4, 21, 12, tzinfo=UTC).timestamp()])
    assert [Calendar.of(zone, country).on_holiday(easter_monday)[0] for country in ("GB-ENG", "GB-SCT")] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("zone", "weekend", "days"),
    [("Asia/Riyadh", None, [4, 5]), ("Asia/Dubai", None, [5, 6]), ("Europe/Lisbon", "thu-fri", [3, 4])],
)
def test_the_days_of_rest_are_the_countrys_or_the_settings(zone, weekend, days):
    calendar = Calendar.of(ZoneInfo(zone), weekend=weekend)
    noons = datetime(2025, 1, 13, 9, tzinfo=UTC).timestamp() + 86_400 * np.arange(7)  # from a Monday
    assert np.flatnonzero(calendar.week_slots(noons) // DAY_SLOTS >= 5).tolist() == days
