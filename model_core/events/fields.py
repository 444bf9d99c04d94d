"""Each field of a trip, a query and a reading, declared once. Rules, schemas and model inputs derive from these."""

from collections.abc import Iterable
from typing import Final, Literal

import msgspec

MAX_DURATION_S = 86_400
MAX_SPEED_KMH = 300
MAX_LENGTH_M = 500_000
MAX_ROUTE_LINKS = 20_000
MAX_NUMBER = 10**15
RECORD_CHARS = 500  # of a rejected record that are kept


class Transform(msgspec.Struct, frozen=True):
    """From a number to a model input of about unit size: `(min(x, cap) - centre) * scale`. No number gives 0."""

    log: bool = False  # of one plus its size, with its sign, after the cap
    cap: float = MAX_NUMBER
    centre: float = 0
    scale: float = 1


class Field(msgspec.Struct, frozen=True):
    name: str  # of its column
    kind: Literal[
        "id",
        "label",
        "flag",
        "time",
        "number",
        "numbers",
        "point",
        "degrees",
        "links",
        "osm_nodes",
        "geojson",
        "polyline",
    ]
    low: float = -MAX_NUMBER
    high: float = MAX_NUMBER
    required: bool = False
    transform: Transform | None = None  # for a number that a model reads; it reads every label

    @property
    def key(self) -> str:
        """What users call it."""
        return self.name.removeprefix(f"{self.kind}.")


# A team's own labels and numbers. Their columns are named `label.vendor` and `number.load`, and so clash with none.
type Features = tuple[Field, ...]

ROUTE_FORMS: Final = ("links", "osm_nodes", "geojson", "polyline")  # the first that is given counts
CONTEXT = (
    Field("driver_id", "label"),
    Field("vehicle_type", "label"),
    Field("weather", "label"),
    Field("rain_mm", "number", 0, 1000, transform=Transform(log=True)),
    Field("visibility_km", "number", 0, 500, transform=Transform(cap=10, centre=10, scale=-0.1)),
    Field("start_offset_m", "number", 0, MAX_LENGTH_M),
    Field("end_offset_m", "number", 0, MAX_LENGTH_M),
)
ENDS: Final = ("origin", "destination")
# The columns of `Routes.points`. A table may give a point as two of these.
POINTS = [*(f"{end}_{axis}" for end in ENDS for axis in ("lon", "lat")), "heading"]
_ROUTE = (
    *(Field(form, form) for form in ROUTE_FORMS),
    *(Field(end, "point", -180, 180) for end in ENDS),
    *(Field(name, "degrees", -180, 180) for name in POINTS[:-1]),
    Field("heading", "degrees", 0, 360),
)
QUERY = (*_ROUTE, Field("depart", "time"), Field("as_driven", "flag"), *CONTEXT)
TRIP = (
    Field("trip_id", "id", required=True),
    Field("depart", "time", required=True),
    Field("duration_s", "number", 1, MAX_DURATION_S, required=True),
    Field("arrive", "time"),  # in place of that, where the layout says so
    Field("received_at", "time"),
    *_ROUTE,
    *CONTEXT,
    Field("link_times_s", "numbers", 0, MAX_DURATION_S),
    *(Field(f"planned_{form}", form) for form in ROUTE_FORMS),
    Field("baseline_eta_s", "number", 0, MAX_DURATION_S),
)
READING = (
    Field("link_id", "id", required=True),
    Field("slot_start", "time", required=True),
    Field("speed_kmh", "number", 0, MAX_SPEED_KMH, required=True),
    Field("flow", "number", 0, 100_000),
    Field("received_at", "time"),
)
_OF_LINKS = (
    Field("length_m", "number", 0, MAX_LENGTH_M),
    Field("speed_limit_kmh", "number", 1, MAX_SPEED_KMH),
    Field("lanes", "number", 0, 50),
)
FIELDS = {field.name: field for field in (*TRIP, *QUERY, *READING, *_OF_LINKS)}


def context(kind: Literal["label", "number"], features: Features = ()) -> list[Field]:
    """The columns of `Routes.labels`, or of `Routes.numbers`."""
    return [field for field in (*CONTEXT, *features) if field.kind == kind]


def features_among(columns: Iterable[str]) -> Features:
    own = (name for name in columns if name.startswith(("label.", "number.")))
    return tuple(Field(name, "label" if name.startswith("label.") else "number") for name in own)


LABELS, NUMBERS = [field.name for field in context("label")], [field.name for field in context("number")]
DRIVER, START, END = LABELS.index("driver_id"), NUMBERS.index("start_offset_m"), NUMBERS.index("end_offset_m")
