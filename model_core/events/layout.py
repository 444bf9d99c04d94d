"""How the user's own messages and files differ from the standard layout."""

from collections import Counter
from typing import Annotated, Literal, Self

import pydantic

from dseta.model_core.events.fields import ENDS, READING, TRIP, Features, features_among
from dseta.model_core.settings import Section

Kind = Literal["trips", "traffic"]
Name = Annotated[str, pydantic.Field(pattern=r"^\w[\w -]{0,63}$")]

SECONDS_PER = {"ms": 0.001, "s": 1.0, "min": 60.0}
KMH_PER = {"km/h": 1.0, "mph": 1.609344, "m/s": 3.6}


def column_name(name: str) -> str:
    """How a header or a key is spelt in a raw frame: `Trip ID` is `trip_id`."""
    return "_".join(name.lower().replace("-", " ").replace("#", " ").split())


class FeatureSettings(Section):
    """A team's own fields of trips and queries, as [model inputs](data.md#your-own-fields)."""

    categorical: tuple[Name, ...] = pydantic.Field((), max_length=32)  # the names of those that hold labels
    numeric: tuple[Name, ...] = pydantic.Field((), max_length=32)  # and of those that hold numbers


class LayoutSettings(Section):
    """A path names a column or a key, and with dots a key within it: `depart = "pickup.ts"`."""

    # the path of each field of a trip, or of a point's lon and lat; one for `arrive` takes the place of `duration_s`
    trips: dict[str, str | tuple[str, str]] = pydantic.Field(default_factory=dict)
    traffic: dict[str, str] = pydantic.Field(default_factory=dict)  # the path of each field of a reading
    duration_unit: Literal["ms", "s", "min"] = "s"  # of `duration_s`, `link_times_s` and `baseline_eta_s`
    speed_unit: Literal["km/h", "mph", "m/s"] = "km/h"  # of `speed_kmh`
    features: FeatureSettings = pydantic.Field(FeatureSettings(), repr=False)  # the top-level section of that name

    @pydantic.model_validator(mode="after")
    def _check_names(self) -> Self:
        keys = [field.key for field in (*TRIP, *self.own)]
        if taken := [key for key, count in Counter(map(column_name, keys)).items() if count > 1]:
            raise ValueError(f"[features] names {taken[0]}, which is a field already")
        for paths, known in ((self.trips, keys), (self.traffic, [field.key for field in READING])):
            if unknown := paths.keys() - known:
                raise ValueError(f"there is no field {min(unknown)}; there are {', '.join(known)}")
        if pairs := [key for key, path in self.trips.items() if not isinstance(path, str) and key not in ENDS]:
            raise ValueError(f"{pairs[0]} has one path; only {' and '.join(ENDS)} may have two")
        return self

    @property
    def own(self) -> Features:
        labels, numbers = self.features.categorical, self.features.numeric
        return features_among([*(f"label.{key}" for key in labels), *(f"number.{key}" for key in numbers)])

    def paths(self, kind: Kind) -> dict[str, str]:
        """Of every field, by its column."""
        fields, given = ((*TRIP, *self.own), self.trips) if kind == "trips" else (READING, self.traffic)
        paths: dict[str, str] = {}
        for key, path in given.items():
            paths |= {key: path} if isinstance(path, str) else {f"{key}_lon": path[0], f"{key}_lat": path[1]}
        return {field.name: paths.get(field.key, field.key) for field in fields}

    def required(self, kind: Kind) -> list[str]:
        names = [field.name for field in (TRIP if kind == "trips" else READING) if field.required]
        return ["arrive" if name == "duration_s" and "arrive" in self.trips else name for name in names]


STANDARD = LayoutSettings()
