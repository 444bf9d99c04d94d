"""What the library returns and the HTTP API sends."""

from typing import TypedDict


class Answer(TypedDict):
    eta_s: float
    p10_s: float
    p90_s: float
    distance_m: float
    matched_share: float
    model_version: str


class ErrorDetail(TypedDict):
    field: str
    reason: str


class Refusal(TypedDict):
    """Why a query or a request got no answer."""

    error: ErrorDetail


class Readiness(TypedDict):
    model_version: str
    model_age_s: float
    traffic_age_s: float | None
