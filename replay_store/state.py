"""The engine's own records in the store."""

from typing import Any, NamedTuple

import msgspec

from dseta.model_core.events.messages import Stage


class EngineState(msgspec.Struct):
    """What a restart needs, beside the rows. It is written with every transaction."""

    zone: str
    now: float | None = None  # event time is closed up to here
    position: dict[str, Any] = {}  # the source's
    sequence: int = 0  # of the last update
    due: list[tuple[Stage, float]] = []
    night: int | None = None  # the day that the last night led into
    heard_at: float = 0  # the last step with any event
    feed_at: float | None = None  # when the traffic feed was last heard from
    traffic_at: float | None = None
    imported_until: float = 0  # history was filed in the hours up to here, and live traffic knows nothing of it
    holding: bool = False  # a rollback is in force
    nights_from: float = 0  # until then the store holds too little to refit the profile that was taken over


class StoredPeriod(NamedTuple):
    """What was served from `start` on."""

    start: float
    version: str
    calibration: tuple[float, ...]
