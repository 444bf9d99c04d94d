"""What happens in a simulated city, and when. Days are numbered from 0."""

import math
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from dseta.model_core.errors import InputError


@dataclass(frozen=True)
class Incident:
    """A blocked main road, with a queue that grows upstream and then clears. Roadworks are one that lasts for days."""

    day: int
    hour: float
    hours: float
    slowdown: float = 4.0  # the factor on travel time at the head of the queue
    reach_m: float = 2500.0  # the length of the queue at its worst


@dataclass(frozen=True)
class Storm:
    """Every road is slowed alike. It sets in, and lifts, over half an hour."""

    day: int
    hour: float
    hours: float
    slowdown: float = 2.5  # the factor on the time spent moving


@dataclass(frozen=True)
class Scenario:
    links: int  # roughly: the streets form a square grid
    days: int
    trips_per_day: int
    start: date = date(2024, 9, 9)
    zone: str = "Europe/Berlin"  # the city keeps the public holidays of this zone's country
    test_day: int = 0  # the first day that is meant for scoring
    route_links: int = 24  # the mean length of a route, where the city is wide enough
    feed_coverage: float = 0.25  # the share of links in the traffic feed, main roads first
    rain_share: float = 0.12  # the share of the time that it rains
    season_per_week: float = 0.015  # how much slower the whole city gets in a week
    new_road_day: int | None = None  # when a diagonal expressway opens; it is on the map from the start
    incidents: tuple[Incident, ...] = ()
    plans: bool = False  # trips carry `planned_links`: a router's way, which drivers leave at times
    lines: int = 0  # of buses, which are fixed and winding; with any, every trip drives one
    storms: tuple[Storm, ...] = ()

    def __post_init__(self) -> None:
        for name, least in (("links", 100), ("days", 1), ("trips_per_day", 1), ("route_links", 4), ("lines", 0)):
            if getattr(self, name) < least:
                raise InputError(f"scenario: {name} must be at least {least}, not {getattr(self, name)}")
        for name in ("feed_coverage", "rain_share"):
            if not 0 <= getattr(self, name) <= 1:
                raise InputError(f"scenario: {name} must be between 0 and 1, not {getattr(self, name)}")
        try:
            ZoneInfo(self.zone)
        except KeyError, ValueError:
            raise InputError(f"scenario: zone must be a name such as Europe/Berlin, not {self.zone!r}") from None

    @property
    def test_from(self) -> date:
        return self.start + timedelta(self.test_day)

    def time_of(self, day: int, hour: float = 0) -> float:
        """A local time, in epoch seconds."""
        midnight = datetime.combine(self.start, time(), ZoneInfo(self.zone))
        return (midnight + timedelta(days=day, hours=hour)).timestamp()


# All three hold Thursday 3 October 2024, a public holiday in Germany.
TINY = Scenario(
    links=300,
    days=4,
    trips_per_day=600,
    start=date(2024, 9, 30),
    test_day=2,
    route_links=10,
    incidents=(Incident(day=2, hour=15, hours=3, reach_m=1000),),
)
DEMO = Scenario(
    links=1500,
    days=14,
    trips_per_day=2500,
    start=date(2024, 9, 21),
    test_day=9,
    route_links=18,
    feed_coverage=0.15,
    new_road_day=9,
    plans=True,
    incidents=(Incident(day=10, hour=6, hours=90, slowdown=2.2, reach_m=1500), Incident(day=11, hour=15, hours=4)),
)
BENCH = Scenario(
    links=4000,
    days=35,
    trips_per_day=4000,
    test_day=21,
    new_road_day=14,
    incidents=(
        Incident(day=21, hour=7, hours=4),
        Incident(day=22, hour=14.5, hours=5, slowdown=5, reach_m=3000),
        Incident(day=23, hour=10, hours=3, slowdown=3.5),
        Incident(day=25, hour=13, hours=6, slowdown=4.5, reach_m=3000),
        Incident(day=26, hour=11, hours=4),
    ),
    storms=(Storm(day=27, hour=7, hours=11),),
)


def city_of_size(links: int, days: int = 1) -> Scenario:
    """A city in proportion: 1.8M links have 750,000 trips of 90 links and 34M readings a day."""
    return Scenario(
        links=links,
        days=days,
        trips_per_day=links * 5 // 12,
        route_links=min(90, math.isqrt(max(links, 100)) // 2),
        feed_coverage=0.082,
    )
