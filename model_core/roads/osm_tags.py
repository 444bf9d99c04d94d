"""What OpenStreetMap's tags mean for a car."""

import re
from collections.abc import Mapping

from dseta.model_core.events.fields import FIELDS
from dseta.model_core.events.layout import KMH_PER
from dseta.model_core.roads.network import CLASS_SPEEDS_KMH

Tags = Mapping[str, str]

HIGHWAYS = (*CLASS_SPEEDS_KMH, "road")
MODES = ("motorcar", "motor_vehicle", "vehicle")  # the most specific first
CLOSED = {"no", "agricultural", "forestry", "emergency", "military", "psv", "bus"}
# Limits that the law implies, by zone or by country and zone. Any other is left to the road's class.
IMPLIED_KMH = {"walk": 7, "urban": 50, "living_street": 15, "ru:urban": 60, "ru:rural": 90, "ru:living_street": 20}
IMPLIED_KMH |= {"at:rural": 100, "de:rural": 100, "fr:rural": 80, "at:motorway": 130, "ru:motorway": 110}

_SPEED = re.compile(r"(?:[a-z]{2}:zone:?)?(\d+(?:\.\d+)?) ?(mph|knots|km/h|kmh|kph)?")
_KMH_PER = {"mph": KMH_PER["mph"], "knots": 1.852}


def directions(tags: Tags) -> tuple[str, ...]:
    """Which of "forward" and "backward" a car may drive."""
    if tags.get("area") == "yes":
        return ()
    implied = tags["highway"] == "motorway" or tags.get("junction") in ("roundabout", "circular")
    oneway = _first(tags, *(f"oneway:{mode}" for mode in MODES), "oneway") or ("yes" if implied else "no")
    drawn = ("forward",) if oneway in ("yes", "true", "1") else ("backward",) if oneway in ("-1", "reverse") else None
    return tuple(direction for direction in drawn or ("forward", "backward") if _is_open(tags, direction))


def _is_open(tags: Tags, direction: str) -> bool:
    access = _first(tags, *(key for mode in (*MODES, "access") for key in (f"{mode}:{direction}", mode)))
    return not CLOSED.issuperset(access.split(";"))


def speed_limit_kmh(tags: Tags, direction: str) -> float | None:
    """Of several limits, the first."""
    limit = _first(tags, f"maxspeed:{direction}", "maxspeed", "maxspeed:type", "source:maxspeed")
    limit = re.split("[;|]", limit.lower())[0].strip()
    if found := _SPEED.fullmatch(limit):
        return _within("speed_limit_kmh", round(float(found[1]) * _KMH_PER.get(found[2], 1.0), 1))
    return IMPLIED_KMH.get(limit, IMPLIED_KMH.get(limit.partition(":")[2]))


def lanes(tags: Tags, direction: str, two_way: bool) -> float | None:
    """In this direction alone."""
    for key, share in ((f"lanes:{direction}", 1), ("lanes", 2 if two_way else 1)):
        if tags.get(key, "").isdecimal():
            return _within("lanes", max(float(tags[key]) / share, 1))
    return None


def restriction(tags: Tags) -> str | None:
    """The kind, such as `no_left_turn` or `only_straight_on`, if it binds a car at all hours."""
    kind = _first(tags, *(f"restriction:{mode}" for mode in MODES), "restriction")
    excepted = {mode.strip() for mode in tags.get("except", "").split(";")}
    at_times = any(key in tags for key in ("hour_on", "day_on", "time")) or kind.endswith("_on_red")
    return kind if kind.startswith(("no_", "only_")) and excepted.isdisjoint(MODES) and not at_times else None


def _first(tags: Tags, *keys: str) -> str:
    return next((tags[key] for key in keys if key in tags), "")


def _within(field: str, value: float) -> float | None:
    return value if FIELDS[field].low <= value <= FIELDS[field].high else None
