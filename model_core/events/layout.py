"""How the user's own messages and files differ from the standard layout."""

from typing import Literal

from pydantic import Field

from dseta.model_core.settings import Section

TripField = Literal[
    "trip_id",
    "depart",
    "duration_s",
    "links",
    "arrive",
    "received_at",
    "driver_id",
    "vehicle_type",
    "weather",
    "rain_mm",
    "visibility_km",
    "start_offset_m",
    "end_offset_m",
    "link_times_s",
    "planned_links",
    "baseline_eta_s",
]
TrafficField = Literal["link_id", "slot_start", "speed_kmh", "flow", "received_at"]

SECONDS_PER = {"ms": 0.001, "s": 1.0, "min": 60.0}
KMH_PER = {"km/h": 1.0, "mph": 1.609344, "m/s": 3.6}


class LayoutSettings(Section):
    """A path names a column or a key, and with dots a key within it: `depart = "pickup.ts"`."""

    # the path of each field of a trip; one for `arrive` takes the place of `duration_s`
    trips: dict[TripField, str] = Field(default_factory=dict)
    traffic: dict[TrafficField, str] = Field(default_factory=dict)  # the path of each field of a reading
    duration_unit: Literal["ms", "s", "min"] = "s"  # of `duration_s`, `link_times_s` and `baseline_eta_s`
    speed_unit: Literal["km/h", "mph", "m/s"] = "km/h"  # of `speed_kmh`


STANDARD = LayoutSettings()
