"""The city's local time: its days, hours, holidays and the slots of its week."""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime
from functools import cache, cached_property
from importlib import resources
from typing import Self
from zoneinfo import ZoneInfo

import numpy as np

from dseta.model_core.arrays import Flags, Floats, Ints
from dseta.model_core.arrays.kernels import kernel
from dseta.model_core.errors import InputError
from dseta.model_core.events.records import SLOT_S

HOUR_S = 3600
DAY_S = 86_400
DAY_SLOTS = DAY_S // SLOT_S
HOLIDAY = 7  # the eighth kind of day, after Monday to Sunday
WEEK_SLOTS = (HOLIDAY + 1) * DAY_SLOTS
YEARS = range(1970, 2101)
EPOCH = date(1970, 1, 1)


@dataclass(frozen=True, eq=False)
class Calendar:
    """Days are numbered from 1 January 1970, local time."""

    zone: ZoneInfo
    holidays: Ints  # sorted days

    @classmethod
    def of(cls, zone: ZoneInfo, country: str | None = None, extra: Iterable[date] = ()) -> Self:
        """With the public holidays of `country`: by default the zone's own, and none for ""."""
        dates = {*_public_holidays(zone.key, country), *extra}
        return cls(zone, np.array(sorted((day - EPOCH).days for day in dates), np.int64))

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
        return _week_slots(times, *self._offsets, self.holidays)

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
def _public_holidays(zone: str, country: str | None) -> list[date]:
    import holidays  # slow to import, and a worker is sent the dates

    if country is None:
        rows = (
            line.split("\t") for line in resources.files("tzdata.zoneinfo").joinpath("zone.tab").read_text().split("\n")
        )
        country = next((row[0] for row in rows if row[2:3] == [zone] and hasattr(holidays, row[0])), "")
    if not country:
        return []
    code, _, region = country.partition("-")
    try:
        return list(holidays.country_holidays(code, region or None, range(2000, 2061)))
    except NotImplementedError as error:
        raise InputError(f"setting learning.country: {error}; give a code such as PT or US-CA") from None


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
def _week_slots(times: Floats, changes: Ints, offsets: Ints, holidays: Ints) -> Ints:
    slots = np.empty(len(times), np.int64)
    for i, time in enumerate(times):
        day, second = divmod(int(time) + offsets[np.searchsorted(changes, int(time), "right")], DAY_S)
        at = np.searchsorted(holidays, day)
        kind = HOLIDAY if at < len(holidays) and holidays[at] == day else (day + 3) % 7
        slots[i] = kind * DAY_SLOTS + second // SLOT_S
    return slots
