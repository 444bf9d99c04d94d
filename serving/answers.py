"""What the library returns and the HTTP API sends."""

from typing import Any, NotRequired, TypedDict


class Arrival(TypedDict):
    """Each time counts from the departure, or from now for a trip under way."""

    eta_s: float
    p10_s: float
    p90_s: float
    quantiles_s: NotRequired[list[float]]


class Parts(TypedDict):
    """They add up to `eta_s`."""

    usual: float
    live: float
    model: float
    dwell: NotRequired[float]


class Answer(Arrival):
    distance_m: float
    matched_share: float
    model_version: str
    stops: NotRequired[list[Arrival]]
    depart: NotRequired[Any]  # for `arrive_by`, and of its type
    parts_s: NotRequired[Parts]
    links: NotRequired[list[str]]


class ErrorDetail(TypedDict):
    field: str
    reason: str


class Refusal(TypedDict):
    """Why a query or a request got no answer."""

    error: ErrorDetail


class Matrix(TypedDict):
    """A row for each origin. A cell is null where there is no way; `errors` names the points off the map."""

    eta_s: list[list[float | None]]
    p10_s: list[list[float | None]]
    p90_s: list[list[float | None]]
    distance_m: list[list[float | None]]
    model_version: str
    errors: list[ErrorDetail]


class Readiness(TypedDict):
    model_version: str
    model_age_s: float
    traffic_age_s: float | None
