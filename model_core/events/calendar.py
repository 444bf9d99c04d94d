"""The city's local time: its days, hours, holidays and the slots of its week."""

import logging
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime
from functools import cache, cached_property
from importlib import import_module, resources
from typing import Self, get_args
from zoneinfo import ZoneInfo

import numpy as np

from dseta.model_core.arrays import Flags, Floats, Ints
from dseta.model_core.arrays.kernels import kernel
from dseta.model_core.errors import InputError
from dseta.model_core.events.records import SLOT_S
from dseta.model_core.settings import Weekend

log = logging.getLogger(__name__)

HOUR_S = 3600
DAY_S = 86_400
DAY_SLOTS = DAY_S // SLOT_S
HOLIDAY = 7  # the eighth kind of day, after Monday to Sunday
WEEK_SLOTS = (HOLIDAY + 1) * DAY_SLOTS
SUNDAY = 6
YEARS = range(1970, 2101)
EPOCH = date(1970, 1, 1)


@dataclass(frozen=True, eq=False)
class Calendar:
    """Days are numbered from 1 January 1970, local time."""

    zone: ZoneInfo
    holidays: Ints  # sorted days
    last_rest_day: int = SUNDAY  # of the weekend; the week's slots take it for a Sunday

    @classmethod
    def of(
        cls, zone: ZoneInfo, country: str | None = None, extra: Iterable[date] = (), weekend: Weekend | None = None
    ) -> Self:
        """With the public holidays and the weekend of `country`: by default the zone's own, and none for ""."""
        public, last_rest_day = _customs(_country_of(zone.key) if country is None else country)
        days = np.array(sorted((day - EPOCH).days for day in {*public, *extra}), np.int64)
        return cls(zone, days, get_args(Weekend).index(weekend) if weekend else last_rest_day)

    @cached_property
    def _offsets(self) -> tuple[Ints, Ints]:
        return _utc_offsets(self.zone)

    def days(self, times: Floats) -> Ints:
        changes, offsets = self._offsets
        days: Ints = ((times + offsets[np.searchsorted(changes, times, "right")]) // DAY_S).astype(np.int64)
        return days

    def day(self, time: float) -> int:
        return int(self.days(np.array([time]))[0])

    def on_holiday(self, times: Floats) -> Flags:
        return self.week_slots(times) >= HOLIDAY * DAY_SLOTS

    def week_slots(self, times: Floats) -> Ints:
        """The kind of day times `DAY_SLOTS`, plus the slot of the day."""
        return _week_slots(times, *self._offsets, self.holidays, SUNDAY - self.last_rest_day)

    def hour_after(self, time: float) -> int:
        """The next time at which the city's clocks show a whole hour."""
        local = datetime.fromtimestamp(int(time), self.zone)
        return int(time) + HOUR_S - 60 * local.minute - local.second

    def timestamp(self, moment: datetime) -> float:
        """Epoch seconds; a moment without an offset is local."""
        return moment.replace(tzinfo=moment.tzinfo or self.zone).timestamp()


def weekday(day: int) -> int:
    """Monday is 0."""
    return (day + EPOCH.weekday()) % 7


def date_of(day: int) -> date:
    return date.fromordinal(EPOCH.toordinal() + day)


@cache
def _country_of(zone: str) -> str:
    """An older name, such as US/Eastern, is a link to a listed zone."""

    def rows(name: str) -> list[list[str]]:
        return [line.split() for line in resources.files("tzdata.zoneinfo").joinpath(name).read_text().split("\n")]

    countries = {row[2]: row[0] for row in rows("zone.tab") if len(row) > 2 and row[0] != "#"}
    links = {row[2]: row[1] for row in rows("tzdata.zi") if row[:1] == ["L"]}
    country = countries.get(zone) or countries.get(links.get(zone, ""), "")
    return country if hasattr(import_module("holidays"), country) else ""


@cache
def _customs(country: str) -> tuple[list[date], int]:
    """Its public holidays, and the last day of its weekend."""
    import holidays  # slow to import, and a worker is sent the dates

    if not country:
        return [], SUNDAY
    code, _, region = country.partition("-")
    try:
        dates = list(holidays.country_holidays(code, region or None, range(2000, 2061)))
    except NotImplementedError as error:
        raise InputError(f"setting learning.country: {error}; give a code such as PT or US-CA") from None
    rest = holidays.country_holidays(code, years=2025).weekend  # some countries have moved theirs
    last = max(day for day in rest if (day + 1) % 7 not in rest)
    log.info("the public holidays of %s apply, and its weekend is %s", country, get_args(Weekend)[last])
    return dates, last


@cache
def _utc_offsets(zone: ZoneInfo) -> tuple[Ints, Ints]:
    """When the zone's offset changes, and the offsets before, between and after those times."""

    def offset(time: int) -> int:
        return int(datetime.fromtimestamp(time, zone).utcoffset().total_seconds())  # type: ignore[union-attr]

    changes, offsets, step = [], [offset(0)], 7 * DAY_S
    for start in range(0, len(YEARS) * 365 * DAY_S, step):
        if offset(start + step) != offsets[-1]:
            week = range(start, start + step + 1)
            changes.append(week[bisect_left(week, True, key=lambda time: offset(time) != offsets[-1])])
            offsets.append(offset(start + step))
    return np.array(changes, np.int64), np.array(offsets, np.int64)


@kernel
def _week_slots(times: Floats, changes: Ints, offsets: Ints, holidays: Ints, shift: int) -> Ints:
    slots = np.empty(len(times), np.int64)
    for i, time in enumerate(times):
        day, second = divmod(int(time) + offsets[np.searchsorted(changes, int(time), "right")], DAY_S)
        at = np.searchsorted(holidays, day)
        kind = HOLIDAY if at < len(holidays) and holidays[at] == day else (day + 3 + shift) % 7
        slots[i] = kind * DAY_SLOTS + second // SLOT_S
    return slots
